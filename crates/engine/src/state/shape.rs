//! All that decides where a job's tasks can go. Like jobs share one.

use std::collections::BTreeSet;

use allot_model::{CPU, Name, Span, Time, WHOLE};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::NodeKey;
use super::constraints::Constraints;
use super::nodes::Node;
use crate::base::amounts::{Amounts, Resource, SOLE_TENANCY};
use crate::base::labels::{Selector, Word, Words};
use crate::base::outline::Outline;
use crate::{Class, Devices, Submission};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    /// What one task of each group asks for, its slot included.
    pub(crate) asks: SmallVec<[Amounts; 1]>,
    /// The size of each group, if they start together.
    pub(crate) gang: Option<Vec<u32>>,
    pub(crate) constraints: Constraints,
    pub(crate) prefer: Selector,
    pub(crate) max_per_node: Option<u32>,
    pub(crate) time_limit: Option<Span>,
    pub(crate) preemptible: bool,
    /// A task that is evicted or lost runs again, and does not count as failed.
    pub(crate) restarts: bool,
    pub(crate) may_evict: bool,
    pub(crate) is_critical: bool,
    pub(crate) goes_first: bool,
    /// What the driver's check knows each group as. Empty if it has no say.
    pub(crate) classes: Box<[Class]>,
}

impl Shape {
    pub(crate) fn of(submission: Submission<'_>, words: &Words) -> Self {
        let spec = submission.spec;
        let asks = spec.demands().map(|(_, resources)| {
            let mut ask = Amounts::from(resources);
            if resources.get(CPU).is_none() {
                ask.set(&Resource::CPU, WHOLE as i64);
            }
            ask.set(&Resource::SLOT, 1);
            ask.set(&Resource::TENANCY, if spec.whole_node { SOLE_TENANCY } else { 1 });
            ask
        });
        Self {
            asks: asks.collect(),
            gang: spec.gang.then(|| spec.demands().map(|(tasks, _)| tasks).collect()),
            constraints: Constraints {
                selector: words.selector(&spec.selector),
                same: spec.same.as_deref().map(|label| words.word(label)),
                tolerate: spec.tolerate.iter().map(|taint| words.word(taint)).collect(),
                needs: submission.needs,
                only: sorted(&spec.only_nodes),
                barred: sorted(&spec.avoid_nodes),
                avoided: ThinVec::new(),
            },
            prefer: words.selector(&spec.prefer),
            max_per_node: spec.max_per_node,
            time_limit: spec.time_limit,
            preemptible: spec.preemptible,
            restarts: spec.restart,
            // A critical job claims in a way of its own.
            may_evict: submission.may_evict && !submission.is_critical,
            is_critical: submission.is_critical,
            goes_first: submission.goes_first,
            classes: submission.classes.into(),
        }
    }

    /// The same, kept off these nodes and no others.
    pub(crate) fn avoiding(&self, mut nodes: Vec<Name>) -> Self {
        nodes.sort_unstable();
        let constraints = Constraints { avoided: nodes.into(), ..self.constraints.clone() };
        Self { constraints, ..self.clone() }
    }

    /// About how much memory its lists take.
    pub(crate) fn bytes(&self) -> usize {
        let others: usize = self.asks.iter().map(|ask| ask.iter().count()).sum();
        let Constraints { selector, tolerate, only, barred, avoided, .. } = &self.constraints;
        let labels = selector.labels().len() + self.prefer.labels().len();
        let nodes = only.len() + barred.len() + avoided.len();
        (others + labels + tolerate.len() + nodes) * size_of::<(Word, Word)>()
    }

    pub(crate) fn is_gang(&self) -> bool {
        self.gang.is_some()
    }

    /// Whether evicting a task costs no more than its work so far.
    pub(crate) fn is_evictable(&self) -> bool {
        self.preemptible && self.restarts
    }

    pub(crate) fn admits(&self, node: &Node) -> bool {
        self.constraints.admit(node)
    }

    /// The node's value of the label that the tasks have to share.
    pub(crate) fn domain_of<'a>(&self, node: &'a Node) -> Option<&'a Word> {
        node.labels.get(self.constraints.same.as_ref()?)
    }

    /// When a task that starts at `start` has ended at the latest.
    pub(crate) fn deadline(&self, start: Time) -> Time {
        Self::deadline_under(self.time_limit, start)
    }

    pub(crate) fn deadline_under(time_limit: Option<Span>, start: Time) -> Time {
        time_limit.map_or(Time::NEVER, |limit| start + limit)
    }

    /// Whether a job of this shape is sure to have no plan to claim room if one of `other` has
    /// none.
    pub(crate) fn is_at_least_as_hard_as(&self, other: &Self) -> bool {
        let ([own], [easier]) = (&self.asks[..], &other.asks[..]) else { return false };
        // A guarantee covers only what asks for one of its resources.
        let is_larger = easier.iter().all(|(resource, amount)| own.get(&resource) >= amount)
            && own.iter().all(|(resource, amount)| amount == 0 || easier.get(&resource) > 0);
        let is_longer =
            other.time_limit.is_some_and(|limit| self.time_limit.is_none_or(|own| own >= limit));
        is_larger
            && (is_longer || self.time_limit.is_none())
            && (&self.gang, &self.classes) == (&other.gang, &other.classes)
            && (!self.is_gang() || self.max_per_node == other.max_per_node)
            && self.constraints.are_at_least_as_strict_as(&other.constraints)
    }

    /// Room under a max that is smaller than this is of no use to a job of which no task is done.
    pub(crate) fn least_total(&self) -> Outline {
        match &self.gang {
            Some(sizes) => Request::new(self, sizes.iter().copied().enumerate()).total.outline(),
            None => self.least_ask(),
        }
    }

    /// Room smaller than this is of no use to any of its tasks.
    pub(crate) fn least_ask(&self) -> Outline {
        self.asks.iter().fold(Outline::EVERYTHING, |least, ask| least.least(&ask.outline()))
    }
}

fn sorted(nodes: &[String]) -> ThinVec<Name> {
    BTreeSet::from_iter(nodes).into_iter().map(|node| Name::from(&**node)).collect()
}

/// What starts at once: one task, or a whole gang.
#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// Groups with their task counts, the hardest to place first.
    pub(crate) parts: SmallVec<[(usize, u32); 1]>,
    pub(crate) total: Amounts,
}

impl Request {
    pub(crate) fn new(shape: &Shape, parts: impl IntoIterator<Item = (usize, u32)>) -> Self {
        let mut parts: SmallVec<[_; 1]> = parts.into_iter().filter(|part| part.1 > 0).collect();
        parts.sort_by_key(|(group, _)| {
            let ask = &shape.asks[*group];
            std::cmp::Reverse([Resource::GPU, Resource::CPU, Resource::MEMORY].map(|r| ask.get(&r)))
        });
        let mut total = Amounts::default();
        for (group, count) in &parts {
            total.add_times(&shape.asks[*group], (*count).into());
        }
        Self { parts, total }
    }

    /// The one that these seats are for.
    pub(crate) fn of_seats(shape: &Shape, seats: &[Seat]) -> Self {
        let mut counts = vec![0; shape.asks.len()];
        for seat in seats {
            counts[seat.group] += 1;
        }
        Self::new(shape, counts.into_iter().enumerate())
    }

    pub(crate) fn task_count(&self) -> u32 {
        self.parts.iter().map(|(_, count)| count).sum()
    }

    /// The group of each task.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().flat_map(|(group, count)| std::iter::repeat_n(*group, *count as usize))
    }
}

/// The place of one task.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) group: usize,
    pub(crate) node: NodeKey,
    pub(crate) devices: Devices,
}

pub(crate) type Seats = SmallVec<[Seat; 1]>;
