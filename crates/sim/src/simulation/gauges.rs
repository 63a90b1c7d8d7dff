//! Tells the shortfalls and the timeline, where they are kept, of each change in a level.

use allot_model::{AttemptId, JobId};

use super::Simulation;
use crate::record::Stage;
use crate::workload::index;

impl Simulation<'_> {
    fn is_gauged(&self) -> bool {
        self.shortfalls.is_some() || self.timeline.is_some()
    }

    /// A node has come up (1) or gone down (-1).
    pub(super) fn gauge_node(&mut self, node: usize, sign: i128) {
        let node = &self.workload.nodes[node].spec;
        if let Some(gauge) = &mut self.shortfalls {
            gauge.count_node(self.now, node, sign);
        }
        if let Some(gauge) = &mut self.timeline {
            gauge.count_node(self.now, node, sign);
        }
    }

    /// An attempt has started (1) or ended (-1).
    pub(super) fn gauge_task(&mut self, AttemptId { job, task, .. }: AttemptId, sign: i128) {
        if !self.is_gauged() {
            return;
        }
        let (now, spec) = (self.now, &self.workload.job(job).spec);
        let Some(place) = &self.records[index(job)].place else { return };
        let Some(asked) = self.records[index(job)].demands(spec).nth(spec.group_of(task).0) else {
            return;
        };
        if let Some(gauge) = &mut self.shortfalls {
            gauge.count_task(now, place, asked, sign);
        }
        if let Some(gauge) = &mut self.timeline {
            gauge.count_task(now, place, asked, sign);
        }
    }

    /// Counts the job's waiting tasks anew. Only those that wait for room are a backlog.
    pub(super) fn gauge_backlog(&mut self, job: JobId) {
        if !self.is_gauged() {
            return;
        }
        let (now, record) = (self.now, &mut self.records[index(job)]);
        let is_ready = record.stage == Stage::Accepted
            && record.awaited == 0
            && !record.is_held
            && record.ready <= now;
        let cap = self.workload.job(job).spec.max_running.unwrap_or(u32::MAX);
        let waiting = self
            .engine
            .task_counts(job)
            .filter(|_| is_ready)
            .map_or(0, |counts| counts.waiting.min(cap.saturating_sub(counts.running)));
        let more =
            i128::from(waiting) - i128::from(std::mem::replace(&mut record.waiting, waiting));
        let Some(place) = record.place.as_ref().filter(|_| more != 0) else { return };
        if let Some(gauge) = &mut self.shortfalls {
            gauge.count_waiting(now, place, more);
        }
        if let Some(gauge) = &mut self.timeline {
            gauge.count_waiting(now, place, more);
        }
    }
}
