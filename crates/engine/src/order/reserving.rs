//! Who is next to reserve.
//!
//! Thousands of jobs may want the same few nodes or the same max. The search passes over all of
//! them at once while that is held, so they need not be refused, and later woken, one by one.

use super::family::FamilySet;
use super::{Demand, Waiting};
use crate::place;
use crate::state::queues::Account;
use crate::state::{AccountKey, JobKey, LaneKey, NodeKey, PartitionKey, State};

/// What a sleeping lane's first job would reserve before work behind it starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ToReserve {
    Nodes,
    /// Room under the max of its queue, or of those above.
    Maxes(Depths),
}

/// Some of the accounts on the way from the root to a job, with one bit for each depth.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Depths(pub(super) u32);

impl Depths {
    pub(super) const NONE: Self = Self(0);
    /// Stands for a max that the job wants although it is reserved, since the holder would yield.
    pub(crate) const DISPLACING: Self = Self(1 << 31);

    pub(crate) fn with(self, account: &Account) -> Self {
        Self(self.0 | 1 << account.depth.min(30))
    }

    fn are_reserved(self, state: &State, leaf: AccountKey) -> bool {
        let held = state
            .queues
            .ancestry(leaf)
            .filter(|(key, _)| state.holds.holder_of_max(*key).is_some());
        self.0 & !held.fold(Self::NONE, |all, (_, account)| all.with(account)).0 == 0
    }
}

/// Why a job got no reservation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    /// Others hold what it needs.
    Denied,
    /// Today's nodes or limits could never serve it.
    Hopeless,
}

struct Search<'a> {
    waiting: &'a Waiting,
    state: &'a State,
    /// When every node is reserved, only a job that displaces a holder can get one.
    priority_to_beat: Option<i32>,
    /// When all reservations are taken, only a queue with no more than this takes one over.
    most_held: Option<usize>,
}

impl Search<'_> {
    fn would_reserve(&self, demand: &Demand, reserved: Depths, denied: &FamilySet) -> bool {
        let now = self.state.now;
        demand.reserves_max <= now && demand.maxes.0 & !reserved.0 != 0
            || demand.reserves_node <= now
                && self.priority_to_beat.is_none_or(|lowest| demand.reserving_priority > lowest)
                && (demand.reserves_unlisted || demand.families.without(denied) != FamilySet::NONE)
    }

    /// `reserved` has the accounts above this one whose max is reserved, and `denied` the families
    /// that a limit there hides, or for which every node is reserved.
    fn first_under(
        &self,
        key: AccountKey,
        mut reserved: Depths,
        mut denied: FamilySet,
    ) -> Option<LaneKey> {
        let (line, holds) = (self.waiting.lines.get(key)?, &self.state.holds);
        let account = self.state.queues.account(key);
        if holds.holder_of_max(key).is_some() {
            reserved = reserved.with(account);
        }
        if let Some(hidden) = line.hidden.as_ref().filter(|hidden| !hidden.would_reserve) {
            denied = denied.with(&hidden.families);
        }
        let promising = |demand: &Demand| self.would_reserve(demand, reserved, &denied);
        let held = || holds.in_partition(account.partition).count_in(key);
        if !line.lanes.is_empty()
            && self.most_held.is_none_or(|most| held() <= most)
            && let Some(lane) = line.lanes.find(&promising, &mut |order| Some(order.lane))
        {
            return Some(lane);
        }
        line.children.find(&promising, &mut |rank| self.first_under(rank.account, reserved, denied))
    }
}

impl Waiting {
    /// The first lane in the order whose job has waited long enough and would reserve.
    pub(crate) fn first_to_reserve(&self, state: &State, at: PartitionKey) -> Option<LaneKey> {
        let (own, holders) = (self.partitions.get(at)?, state.holds.in_partition(at));
        let mut most_held = None;
        if holders.jobs.len() >= state.scheduling.max_reservations as usize {
            // A job that holds room under a max may still add a node, or another max.
            let would_add = |key: &&LaneKey| {
                self.lanes.get(**key).is_some_and(|lane| {
                    lane.to_reserve.is_some() && holders.jobs.contains(&lane.head())
                })
            };
            if let Some(lane) = own.adding.iter().find(would_add) {
                return Some(*lane);
            }
            most_held = Some(holders.most_in_one_queue.checked_sub(2)?);
        }
        let is_full = holders.reserved_nodes >= state.nodes.partition(at).index.members().len();
        let priorities = holders.by_account.values().filter_map(|own| Some(own.first()?.0));
        let priority_to_beat = is_full.then(|| priorities.min().unwrap_or(i32::MAX));
        let search = Search { waiting: self, state, priority_to_beat, most_held };
        search.first_under(state.queues.root_account(at)?, Depths::NONE, own.families.denied())
    }

    /// Notes that a sleeping lane could not reserve, so that it is not asked again until it can.
    pub(crate) fn refuse(&mut self, state: &State, key: LaneKey, refusal: Refusal) {
        let lane = &mut self.lanes[key];
        // The search passes over a lane for as long as the maxes that it wants are reserved.
        let is_passed_over = matches!(lane.to_reserve, Some(ToReserve::Maxes(depths)) if depths.are_reserved(state, lane.account));
        if is_passed_over && state.holds.reservation(lane.head()).is_none() {
            return;
        }
        let (job, partition, wanted) = (lane.head(), lane.partition, lane.to_reserve.take());
        let family = lane.family;
        self.unsort(key);
        let is_checked_off = state.checker.has_refused();
        if is_checked_off {
            self.on_check.insert(key);
        }
        let own = self.in_partition(partition);
        if refusal == Refusal::Hopeless {
            own.hopeless.insert(key);
            return self.stop_passing_over(key, job);
        }
        own.denied.insert(key);
        // A job that the driver's check keeps off the nodes must not keep other jobs off them.
        if wanted == Some(ToReserve::Nodes) && !is_checked_off {
            own.passed_over.insert(job);
            if let Some(family) = family {
                own.families
                    .deny_if(family, |shape| place::are_all_reserved(state, shape, partition));
            }
        }
    }

    /// The jobs that lack a reservation only because others hold the nodes.
    pub(crate) fn passed_over(&self, partition: PartitionKey) -> impl Iterator<Item = JobKey> {
        self.partitions.get(partition).into_iter().flat_map(|own| &own.passed_over).copied()
    }

    pub(crate) fn note_served(&mut self, job: JobKey) {
        if let Some(lane) = self.lane_of(job) {
            self.stop_passing_over(lane, job);
        }
    }

    pub(super) fn stop_passing_over(&mut self, lane: LaneKey, job: JobKey) {
        let partition = self.lanes[lane].partition;
        // Only a gang keeps others from reserving free nodes.
        if self.in_partition(partition).passed_over.remove(&job) && self.lanes[lane].shape.is_gang()
        {
            self.wake_denied(partition);
        }
    }

    pub(crate) fn wake_denied(&mut self, partition: PartitionKey) {
        let denied = std::mem::take(&mut self.in_partition(partition).denied);
        self.wake_all(denied);
    }

    /// A node has lost its reservation, so the lanes that could reserve it may ask again.
    pub(crate) fn note_unreserved(&mut self, state: &State, key: NodeKey) {
        let Some(node) = state.nodes.get(key) else { return };
        let families = &mut self.in_partition(node.partition).families;
        families.allow_if(|shape| place::could_use(state, shape, key));
        self.wake_denied(node.partition);
    }

    /// A job has reserved room under a max. Lanes of a higher priority in its queue may still start
    /// there, and the first of them may take the reservation over.
    pub(crate) fn note_reserved_max(&mut self, state: &State, job: JobKey) {
        let Some(job) = state.jobs.get(job) else { return };
        self.ease_maxes(state, job.account, &job.owner);
        let wants_a_max = |demand: &Demand| demand.maxes != Depths::NONE;
        let first = self.line(job.account).lanes.find(&wants_a_max, &mut |order| Some(*order));
        if let Some(first) = first.filter(|first| first.priority.0 > job.priority) {
            self.wake(first.lane);
        }
    }

    /// Wakes the lanes that a job's reservation yields to, and that went to sleep without knowing
    /// that.
    pub(crate) fn wake_those_above(&mut self, state: &State, job: JobKey) {
        let Some(job) = state.jobs.get(job) else { return };
        let mut above = Vec::new();
        self.line(job.account).lanes.find(&|demand| demand.is_bound, &mut |order| {
            if order.priority.0 <= job.priority {
                return Some(());
            }
            above.push(order.lane);
            None
        });
        self.wake_all(above);
    }
}
