//! When and where a task runs again after it has failed.

use std::sync::Arc;

use allot_model::{Name, Time};

use crate::Engine;
use crate::state::job::Job;
use crate::state::shape::{Request, Shape};
use crate::state::{JobKey, NodeKey};

/// Of the nodes on which a task has failed.
const NODES_REMEMBERED: usize = 8;

impl Job {
    /// Where the tasks of the request have failed, the latest last.
    pub(crate) fn failures_of(&self, request: &Request) -> &[NodeKey] {
        let task = match request.parts.first() {
            Some((group, _)) if !self.shape.is_gang() => self.groups[*group].first(),
            _ => 0,
        };
        self.failed_on.get(&task).map_or(&[], Vec::as_slice)
    }
}

impl Shape {
    fn avoiding(&self, mut nodes: Vec<Name>) -> Arc<Self> {
        nodes.sort_unstable();
        Arc::new(Self { avoided: nodes.into(), ..self.clone() })
    }
}

impl Engine {
    pub(crate) fn back_off(
        &mut self,
        key: JobKey,
        task: u32,
        until: Time,
        failed_on: Option<NodeKey>,
    ) {
        let job = &mut self.jobs[key];
        let group = job.group_of(task);
        let tasks = &mut job.groups[group];
        let Some(history) = tasks.returned.get(&task).copied() else { return };
        if until > self.now {
            tasks.returned.remove(&task);
            tasks.backing_off.insert(task, (until, history));
            self.back_offs.insert((until, key, task));
        }
        if let Some(node) = failed_on {
            let task = if job.shape.is_gang() { 0 } else { task };
            let nodes = job.failed_on.entry(task).or_default();
            nodes.retain(|earlier| *earlier != node);
            nodes.push(node);
            nodes.drain(..nodes.len().saturating_sub(NODES_REMEMBERED));
        }
        self.trim_holds(key);
        self.file(key);
    }

    pub(crate) fn end_back_off(&mut self, key: JobKey, task: u32) {
        // The job may have ended or shrunk meanwhile.
        let Some(job) = self.jobs.get_mut(key) else { return };
        let group = job.group_of(task);
        if let Some((_, history)) = job.groups[group].backing_off.remove(&task) {
            job.groups[group].put_back(task, history);
            self.file(key);
            self.wake_job(key);
        }
    }

    pub(crate) fn avoid(&mut self, key: JobKey, nodes: Vec<Name>) {
        let after = self.jobs[key].shape.avoiding(nodes);
        if after == self.jobs[key].shape {
            return;
        }
        if let Some(lane) = self.jobs[key].lane {
            self.leave_lane(key, lane);
        }
        let job = &mut self.jobs[key];
        job.shape = after;
        if job.reservation.is_some() || !job.claims.is_empty() {
            self.mark_stale(self.partition_of(key));
        }
        self.file(key);
    }

    pub(crate) fn has_nodes_besides(&mut self, key: JobKey, nodes: Vec<Name>) -> bool {
        // Searches read the shape from the job, so it has another for the length of this one.
        let supposed = self.jobs[key].shape.avoiding(nodes);
        let own = std::mem::replace(&mut self.jobs[key].shape, supposed);
        let has_nodes = self.has_nodes_for(key);
        self.jobs[key].shape = own;
        has_nodes
    }

    /// Whether the gang, or a task of each group, would fit if nothing else ran.
    fn has_nodes_for(&self, key: JobKey) -> bool {
        let shape = &self.jobs[key].shape;
        let fits =
            |request| self.partitions_for(key).any(|at| self.fits_when_empty(key, &request, at));
        match &shape.gang {
            Some(sizes) => fits(Request::new(shape, sizes.iter().copied().enumerate())),
            None => (0..shape.asks.len()).all(|group| fits(Request::new(shape, [(group, 1)]))),
        }
    }
}
