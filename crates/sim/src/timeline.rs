//! What charts need: use and backlog over time, and waits by the size of jobs.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, Name, NodeSpec, Resources, Span, Time, WHOLE};

use crate::record::{Place, ancestors, held};
use crate::series::Series;
use crate::shortfall::Shortfalls;
use crate::summary::{Job, Waits, seconds};

#[derive(Debug, Default)]
pub struct Timeline {
    start: Time,
    /// Of the nodes that are up, by resource.
    pub capacity: BTreeMap<String, Series>,
    pub all: QueueTimeline,
    /// A parent's includes all that is under it.
    pub queues: BTreeMap<Name, QueueTimeline>,
    /// For `cpu` and `gpu`, and each power of two: the number and the waits of the started jobs that
    /// ask for at most so many in all, and for more than half that.
    pub sizes: BTreeMap<&'static str, BTreeMap<u128, (usize, Waits)>>,
}

#[derive(Debug, Default)]
pub struct QueueTimeline {
    pub used: BTreeMap<String, Series>,
    /// Tasks.
    pub waiting: Series,
    /// The queue's own guarantee, at the end of the run.
    pub guaranteed: Resources,
}

impl Timeline {
    pub(crate) fn new(start: Time) -> Self {
        Self { start, ..Self::default() }
    }

    pub(crate) fn count_node(&mut self, now: Time, node: &NodeSpec, sign: i128) {
        count(&mut self.capacity, now - self.start, node.resources.iter(), sign);
    }

    pub(crate) fn count_task(&mut self, now: Time, place: &Place, asked: &Resources, sign: i128) {
        let time = now - self.start;
        self.change(place, |queue| count(&mut queue.used, time, held(asked), sign));
    }

    pub(crate) fn count_waiting(&mut self, now: Time, place: &Place, more: i128) {
        let time = now - self.start;
        self.change(place, |queue| queue.waiting.change(time, more));
    }

    /// Makes the same change to a leaf, to each queue above it, and to the whole.
    fn change(&mut self, Place { queue, .. }: &Place, change: impl Fn(&mut QueueTimeline)) {
        for name in ancestors(queue).chain([&**queue]) {
            match self.queues.get_mut(name) {
                Some(known) => change(known),
                None => change(self.queues.entry(name.into()).or_default()),
            }
        }
        change(&mut self.all);
    }

    pub(crate) fn finish<'a>(
        &mut self,
        jobs: impl Iterator<Item = Job<'a>> + Clone,
        shortfalls: Option<&Shortfalls<'_>>,
    ) {
        for (queue, resource, amount) in shortfalls.into_iter().flat_map(Shortfalls::guarantees) {
            if let Some(QueueTimeline { guaranteed, .. }) = self.queues.get_mut(queue) {
                guaranteed
                    .set(resource, guaranteed.get(resource).unwrap_or(0).saturating_add(amount));
            }
        }
        for resource in [CPU, GPU] {
            let mut classes = BTreeMap::<u128, Vec<f64>>::new();
            for (job, record) in jobs.clone() {
                let of_group = |(tasks, asked): (u32, &Resources)| {
                    let amount = held(asked).find(|(name, _)| *name == resource);
                    u128::from(tasks) * u128::from(amount.map_or(0, |(_, amount)| amount))
                };
                let size = job.spec.demands().map(of_group).sum::<u128>().div_ceil(WHOLE.into());
                if let Some(wait) = record.wait().filter(|_| size > 0) {
                    classes.entry(size.next_power_of_two()).or_default().push(seconds(wait));
                }
            }
            let class =
                |(size, waits): (u128, Vec<f64>)| Some((size, (waits.len(), Waits::new(waits)?)));
            self.sizes.insert(resource, classes.into_iter().filter_map(class).collect());
        }
    }
}

fn count<'a>(
    levels: &mut BTreeMap<String, Series>,
    time: Span,
    amounts: impl Iterator<Item = (&'a str, u64)>,
    sign: i128,
) {
    for (resource, amount) in amounts {
        levels.entry(resource.to_owned()).or_default().change(time, sign * i128::from(amount));
    }
}
