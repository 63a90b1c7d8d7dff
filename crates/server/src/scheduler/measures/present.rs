//! What running attempts use now, each alone and summed by job, node and account.

use std::collections::{BTreeMap, BTreeSet};

use allot_api::QueueReading;
use allot_model::api::{Attempt, Measured, QueueMeasured};
use allot_model::protocol::{GpuMeasure, Usage};
use allot_model::{AttemptId, JobId, Name, Span};

use super::sum::{Sum, Summand};
use crate::scheduler::Moment;

/// A node cannot make the server keep more than this many.
const MOST_GPUS: usize = 1024;

/// Each sum is that of its `readings`, and there is none of no readings.
#[derive(Default)]
pub(in crate::scheduler) struct Present {
    readings: BTreeMap<AttemptId, Box<Reading>>,
    /// Those of `readings` whose GPUs are idle.
    idle: BTreeSet<AttemptId>,
    by_job: BTreeMap<JobId, Sum>,
    by_node: BTreeMap<Name, Sum>,
    by_account: BTreeMap<Account, Sum>,
    /// Each node's last report, until it is stale. `expiries` has exactly their moments.
    reports: BTreeMap<Name, NodeReport>,
    expiries: BTreeSet<(Moment, Name)>,
}

/// An attempt at its node's last look.
pub(super) struct Reading {
    pub(super) node: Name,
    pub(super) account: Account,
    pub(super) summand: Summand,
    pub(super) usage: Usage,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Account {
    pub(super) queue: Name,
    pub(super) partition: Name,
    pub(super) user: Name,
}

struct NodeReport {
    expires: Moment,
    gpus: Vec<GpuMeasure>,
}

impl Present {
    pub(in crate::scheduler) fn of_attempt(&self, id: AttemptId) -> Option<Measured> {
        self.readings.get(&id).map(|reading| reading.summand.measured)
    }

    pub(in crate::scheduler) fn of_job(&self, job: JobId) -> Option<Measured> {
        self.by_job.get(&job)?.measured()
    }

    pub(in crate::scheduler) fn of_node(&self, node: &str) -> Option<Measured> {
        self.by_node.get(node)?.measured()
    }

    pub(in crate::scheduler) fn of_gpus(&self, node: &str) -> &[GpuMeasure] {
        self.reports.get(node).map_or(&[], |report| &report.gpus)
    }

    /// In bytes. `None` for no GPUs, or if the size of one is unknown.
    pub(super) fn memory_of_gpus(&self, node: &str, gpus: &[u16]) -> Option<u64> {
        let size = |gpu: &u16| self.of_gpus(node).iter().find(|it| it.gpu == *gpu)?.total_memory;
        let sizes: Option<Vec<_>> = gpus.iter().map(size).collect();
        sizes?.into_iter().reduce(u64::saturating_add)
    }

    /// Each attempt whose GPUs are idle, with for how long, and how many thousandths they are.
    pub(in crate::scheduler) fn idle(&self) -> impl Iterator<Item = (AttemptId, Span, u64)> {
        self.idle.iter().filter_map(|id| {
            let Summand { measured, gpus } = self.readings.get(id)?.summand;
            Some((*id, measured.gpus_idle_for?, gpus))
        })
    }

    pub(super) fn of_accounts(&self) -> Vec<QueueReading> {
        let reading = |(account, sum): (&Account, &Sum)| {
            let Account { queue, partition, user } = account.clone();
            Some(QueueReading {
                figures: QueueMeasured { queue, partition, user, measured: sum.measured()? },
                idle_gpus: sum.idle_gpus(),
                longest_idle: sum.longest_idle(),
            })
        };
        self.by_account.iter().filter_map(reading).collect()
    }

    /// Adds what it has used up to now, if it runs and is measured.
    pub(in crate::scheduler) fn fill_in(&self, job: JobId, mut attempt: Attempt) -> Attempt {
        let id = AttemptId { job, task: attempt.task, attempt: attempt.attempt };
        if let Some(reading) = self.readings.get(&id).filter(|_| attempt.ended.is_none()) {
            let Usage { cpu_time, peak_memory, gpu_time, peak_gpu_memory, .. } = reading.usage;
            (attempt.cpu_time, attempt.peak_memory) = (Some(cpu_time), Some(peak_memory));
            (attempt.gpu_time, attempt.peak_gpu_memory) = (gpu_time, peak_gpu_memory);
            attempt.measured = Some(reading.summand.measured);
        }
        attempt
    }

    /// Replaces the attempt's reading, or with `None` withdraws it.
    pub(super) fn set(&mut self, id: AttemptId, reading: Option<Reading>) {
        if reading.as_ref().is_some_and(|it| it.summand.measured.gpus_idle_for.is_some()) {
            self.idle.insert(id);
        } else {
            self.idle.remove(&id);
        }
        let earlier = match reading {
            Some(reading) => {
                self.by_job.entry(id.job).or_default().add(&reading.summand);
                self.by_node.entry(reading.node.clone()).or_default().add(&reading.summand);
                self.by_account.entry(reading.account.clone()).or_default().add(&reading.summand);
                self.readings.insert(id, Box::new(reading))
            }
            None => self.readings.remove(&id),
        };
        if let Some(earlier) = earlier {
            take_away(&mut self.by_job, &id.job, &earlier.summand);
            take_away(&mut self.by_node, &earlier.node, &earlier.summand);
            take_away(&mut self.by_account, &earlier.account, &earlier.summand);
        }
    }

    pub(super) fn note_report(&mut self, node: &Name, gpus: &[GpuMeasure], expires: Moment) {
        self.forget_report(node);
        let bounded = |measure: &GpuMeasure| GpuMeasure {
            busy_percent: measure.busy_percent.map(|percent| percent.min(100)),
            ..*measure
        };
        let gpus = gpus.iter().take(MOST_GPUS).map(bounded).collect();
        self.reports.insert(node.clone(), NodeReport { expires, gpus });
        self.expiries.insert((expires, node.clone()));
    }

    pub(super) fn forget_report(&mut self, node: &Name) {
        if let Some(report) = self.reports.remove(node) {
            self.expiries.remove(&(report.expires, node.clone()));
        }
    }

    /// The node whose report is the first to be stale, and when.
    pub(super) fn next_expiry(&self) -> Option<(Moment, Name)> {
        self.expiries.first().cloned()
    }
}

fn take_away<K: Ord>(sums: &mut BTreeMap<K, Sum>, key: &K, summand: &Summand) {
    let Some(sum) = sums.get_mut(key) else { return };
    sum.take_away(summand);
    if sum.is_empty() {
        sums.remove(key);
    }
}
