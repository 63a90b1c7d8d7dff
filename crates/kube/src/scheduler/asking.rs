//! The jobs whose pods are `Unschedulable`, and so ask an autoscaler for nodes: no more of them than
//! their queues' limits would let run.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{Demand, Prospect};
use allot_model::{JobId, Name};

use super::Scheduler;

#[derive(Default)]
pub(super) struct Asking {
    demand: Demand,
    /// The jobs in `demand`. No set is empty.
    by_queue: BTreeMap<Name, BTreeSet<JobId>>,
    /// Work that had not asked has started there, so those that have may now be too many.
    overtaken: BTreeSet<Name>,
}

impl Asking {
    /// Returns whether the job had asked under some limit.
    pub(super) fn withdraw(&mut self, job: JobId, queue: &Name) -> bool {
        let had_asked = self.demand.withdraw(job);
        self.unlist(job, queue);
        had_asked
    }

    pub(super) fn note_start(&mut self, job: JobId, queue: &Name) {
        if !self.withdraw(job, queue) && self.by_queue.contains_key(queue) {
            self.overtaken.insert(queue.clone());
        }
    }

    fn unlist(&mut self, job: JobId, queue: &Name) {
        if let Some(jobs) = self.by_queue.get_mut(queue)
            && jobs.remove(&job)
            && jobs.is_empty()
        {
            self.by_queue.remove(queue);
        }
    }
}

impl Scheduler {
    pub(super) fn ask_for_nodes(&mut self, job: JobId) -> Prospect {
        let (asking, queue) = (&mut self.asking, &self.jobs[&job].route.queue);
        let prospect = self.engine.ask_for_nodes(job, &mut asking.demand);
        match asking.demand.includes(job) {
            true => _ = asking.by_queue.entry(queue.clone()).or_default().insert(job),
            false => asking.unlist(job, queue),
        }
        prospect
    }

    /// Has the jobs that were overtaken ask again. At most once a second, as that walks them all.
    pub(super) fn review_asking(&mut self) {
        for queue in std::mem::take(&mut self.asking.overtaken) {
            let jobs = self.asking.by_queue.remove(&queue).unwrap_or_default();
            for job in jobs {
                self.asking.demand.withdraw(job);
                let pods = self.jobs.get(&job).map(|job| job.waiting.clone());
                for (pod, _) in pods.unwrap_or_default() {
                    self.report_soon(pod);
                }
            }
        }
    }
}
