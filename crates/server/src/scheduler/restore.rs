//! Rebuilds the scheduler from the store.

use std::sync::Arc;

use allot_engine::{Input, Progress, Running, Submission, TaskProgress, TaskState};
use allot_model::api::Error;
use allot_model::{AttemptId, Config};
use allot_store::{AttemptRecord, NodeRecord, Unsettled};
use tokio::time::Instant;

use super::jobs::Job;
use super::nodes::Node;
use super::{Scheduler, refusal};
use crate::term::unreadable;

impl Scheduler {
    /// No node has a ready slot until its agent has said what it runs.
    pub(crate) fn restore_cluster(
        &mut self,
        config: Arc<Config>,
        nodes: Vec<NodeRecord>,
    ) -> Result<(), Error> {
        self.input(Input::Configure(&config)).map_err(refusal)?;
        self.config = config;
        for record in nodes {
            let name = record.spec.name.clone();
            self.nodes.insert(name.clone(), Node::new(record));
            self.announce(&name);
        }
        Ok(())
    }

    pub(crate) fn restore_jobs(&mut self, jobs: Vec<Unsettled>) -> Result<(), Error> {
        jobs.into_iter().try_for_each(|job| self.restore_job(job))
    }

    /// However long the server was away, each node now gets a whole `node_timeout` to return.
    pub(crate) fn finish_restoring(&mut self) {
        let deadline = Instant::now() + self.config.scheduling.node_timeout.into();
        let awaited = self.nodes.iter().filter(|(_, node)| !node.record.down);
        for name in awaited.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.await_node(&name, deadline);
        }
        self.restoring = false;
    }

    fn restore_job(&mut self, job: Unsettled) -> Result<(), Error> {
        let Unsettled { record, launch: packed, after, attempts } = job;
        let launch = packed.unpack().map_err(unreadable)?;
        let (id, summary) = (record.summary.id, &record.summary);
        let progress = Progress {
            submitted: summary.submitted,
            queue: summary.queue.clone(),
            partition: summary.partition.clone(),
            scaled_to: Some(summary.tasks).filter(|tasks| *tasks != launch.spec.task_count()),
            cancelled: summary.state.is_final(),
            tasks: attempts.iter().map(task_progress).collect(),
            claims: record.claims.iter().map(|claim| claim.0.clone()).collect(),
            ..Progress::default()
        };
        let submission = Submission {
            after: &after,
            groups: &launch.groups,
            ..Submission::new(id, &launch.user, &launch.spec)
        };
        self.engine.handle(self.now, Input::Restore(submission, progress)).map_err(refusal)?;

        let mut job = Job::new(record, packed, &launch.spec);
        for attempt in attempts {
            let (task, node) = (attempt.details.task, self.nodes.get_mut(&attempt.details.node));
            let id = AttemptId { job: id, task, attempt: attempt.details.attempt };
            if attempt.fate.is_none() {
                node.into_iter().for_each(|node| node.attempts.extend([id]));
                self.attempts.insert(id, attempt);
            } else {
                node.into_iter().for_each(|node| node.remember_if_lost(id, &attempt));
                job.remember(&attempt);
            }
        }
        self.hold_job(job);
        Ok(())
    }
}

fn task_progress(attempt: &AttemptRecord) -> TaskProgress {
    TaskProgress {
        task: attempt.details.task,
        attempt: attempt.details.attempt,
        failures: attempt.failures,
        state: match attempt.fate {
            Some(fate) => TaskState::Ended(fate.0),
            None => TaskState::Running(running(attempt)),
        },
    }
}

pub(super) fn running(attempt: &AttemptRecord) -> Running {
    Running {
        node: attempt.details.node.clone(),
        gpus: attempt.details.gpus.as_slice().into(),
        started: attempt.details.started,
        shield: attempt.shield.clone(),
        won_for: None,
        stopping: attempt.stop.map(|stop| (stop.time, stop.cause)),
    }
}
