//! When and where a task runs again after it has failed.

use allot_model::{Name, Time};

use crate::Engine;
use crate::change::Change;
use crate::state::shape::Shape;
use crate::state::{JobKey, NodeKey};

impl Engine {
    pub(crate) fn back_off(
        &mut self,
        key: JobKey,
        task: u32,
        until: Time,
        failed_on: Option<NodeKey>,
    ) {
        let job = self.state.jobs.change(key, &mut self.changes);
        if job.tasks_of(task).history(task).is_none() {
            return;
        }
        if let Some(node) = failed_on {
            job.note_failure(task, node);
        }
        if until > self.state.now {
            self.state.jobs.back_off(key, task, until, &mut self.changes);
        }
        self.trim_holds(key);
    }

    pub(crate) fn avoid(&mut self, key: JobKey, nodes: Vec<Name>) {
        let shape = self.state.jobs[key].shape.avoiding(nodes);
        self.reshape(key, shape);
    }

    /// Gives the job another shape, and has what it holds judged again.
    pub(super) fn reshape(&mut self, key: JobKey, shape: Shape) {
        if shape == *self.state.jobs[key].shape {
            return;
        }
        let shape = self.state.jobs.share_shape(shape);
        self.state.jobs.change(key, &mut self.changes).shape = shape;
        if self.state.holds.holds_anything(key) {
            self.changes.push(Change::PartitionChanged(self.state.partition_of(key)));
        }
    }
}
