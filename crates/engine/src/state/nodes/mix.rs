//! The kinds of GPU task that a partition has been seeing, and what a node's room is worth to them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::base::amounts::{Amounts, Resource, leading_digits};
use crate::base::labels::{Labels, Selector};
use crate::base::room::{DEVICE, Room};
use crate::state::job::Job;

/// Only the commonest kinds count, each with a bit of its own.
const KINDS: usize = u64::BITS as usize;
/// After this many jobs, those seen before count half.
const HALF_LIFE: u64 = 4096;
/// The weights of the common kinds add up to this, less rounding.
pub(crate) const ALL_WEIGHT: i64 = 1 << 16;

#[derive(Debug, Clone, Default)]
pub(crate) struct Mix {
    tasks: BTreeMap<Kind, u64>,
    jobs: u64,
    next_review: u64,
    /// As of the last review, by their GPUs, each with its weight.
    common: Vec<(Kind, i64)>,
    /// Their selectors, each with the bits of the kinds that have it.
    selectors: Vec<(Selector, u64)>,
    /// The CPU and the memory that come with a device's worth of work, on average.
    per_device: [i64; 2],
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    gpu: i64,
    cpu: i64,
    memory: i64,
    selector: Selector,
}

impl Kind {
    /// Asks within a few percent of each other are one kind.
    fn of(ask: &Amounts, selector: &Selector) -> Self {
        let round = |resource| leading_digits(ask.get(&resource) as u64, 5) as i64;
        let [cpu, memory] = [Resource::CPU, Resource::MEMORY].map(round);
        Self { gpu: ask.get(&Resource::GPU), cpu, memory, selector: selector.clone() }
    }
}

impl Mix {
    /// Reviews come often while little is known.
    fn review_if_due(&mut self) {
        self.jobs += 1;
        if self.jobs < self.next_review {
            return;
        }
        self.next_review = self.jobs + HALF_LIFE.min(self.jobs / 2);
        let mut kinds = Vec::from_iter(&self.tasks);
        let sum = |kinds: &[(&Kind, &u64)], of: fn(&Kind) -> i64| -> i128 {
            kinds.iter().map(|(kind, tasks)| i128::from(**tasks) * i128::from(of(kind))).sum()
        };
        let gpus = sum(&kinds, |kind| kind.gpu).max(1);
        self.per_device =
            [sum(&kinds, |kind| kind.cpu), sum(&kinds, |kind| kind.memory)].map(|amount| {
                i64::try_from(amount.saturating_mul(DEVICE.into()) / gpus).unwrap_or(i64::MAX)
            });
        kinds.sort_by_key(|(_, tasks)| Reverse(**tasks));
        kinds.truncate(KINDS);
        kinds.sort();
        let all = sum(&kinds, |_| 1);
        let weight = |tasks: u64| (i128::from(tasks) * i128::from(ALL_WEIGHT) / all) as i64;
        self.common =
            kinds.iter().map(|(kind, tasks)| ((*kind).clone(), weight(**tasks))).collect();
        let mut selectors = BTreeMap::new();
        for (at, (kind, _)) in self.common.iter().enumerate() {
            *selectors.entry(kind.selector.clone()).or_default() |= 1 << at;
        }
        self.selectors = selectors.into_iter().collect();
        if self.jobs >= 2 * HALF_LIFE {
            self.tasks.retain(|_, tasks| {
                *tasks /= 2;
                *tasks > 0
            });
        }
    }

    /// A bit for each common kind that selects a node.
    pub(crate) fn kinds_on(&self, labels: &Labels) -> u64 {
        let matching = self.selectors.iter().filter(|(selector, _)| selector.matches(labels));
        matching.fold(0, |all, (_, bits)| all | bits)
    }

    /// How much idle GPU capacity the node's `kinds` could use, times their weights. It is the sum
    /// of two measures: what the next task could be seated on, and what the free CPU and memory
    /// could keep busy.
    pub(crate) fn worth(&self, room: &Room, kinds: u64) -> i64 {
        let idle: i64 = room.devices().sum();
        if idle == 0 {
            return 0;
        }
        let [cpu, memory] = [Resource::CPU, Resource::MEMORY].map(|r| room.amounts.get(&r).max(0));
        let (mut fitting_before, mut selecting) = ([0; KINDS + 1], 0);
        for (at, (kind, weight)) in self.common.iter().enumerate() {
            let weight = weight * (kinds >> at & 1) as i64;
            let fits = (kind.cpu <= cpu) & (kind.memory <= memory);
            fitting_before[at + 1] = fitting_before[at] + weight * i64::from(fits);
            selecting += weight;
        }
        let takers = |gpu| fitting_before[self.common.partition_point(|(kind, _)| kind.gpu <= gpu)];
        let whole: i64 = room.devices().filter(|left| *left == DEVICE).sum();
        let shares = room.devices().filter(|left| (1..DEVICE).contains(left));
        let seatable = whole * takers(whole) + shares.map(|left| left * takers(left)).sum::<i64>();
        let fed = [cpu, memory].into_iter().zip(self.per_device);
        let fed = fed.filter_map(|(free, each)| (free * DEVICE).checked_div(each));
        seatable + selecting * fed.fold(idle, i64::min)
    }

    /// Learns from `count` tasks of a job that have begun to wait.
    pub(super) fn observe(&mut self, job: &Job, count: u32) {
        for (ask, tasks) in job.shape.asks.iter().zip(&job.groups) {
            let count = count.min(tasks.waiting());
            if ask.get(&Resource::GPU) > 0 && count > 0 {
                *self.tasks.entry(Kind::of(ask, &job.shape.constraints.selector)).or_default() +=
                    u64::from(count);
            }
        }
        self.review_if_due();
    }
}
