//! Holds and releases jobs, or some of their tasks.

use allot_model::{Invalid, TaskSet};

use crate::change::Change;
use crate::state::JobKey;
use crate::state::job::Job;
use crate::{Decision, Engine};

impl Engine {
    /// What runs is left to run.
    pub(crate) fn hold(&mut self, key: JobKey, tasks: Option<&TaskSet>) -> Result<(), Invalid> {
        let job = &self.state.jobs[key];
        let held = match tasks {
            None if job.is_held => return Ok(()),
            None => None,
            Some(tasks) => Some(self.unfinished_among(key, tasks)?),
        };
        let job = self.state.jobs.change(key, &mut self.changes);
        match &held {
            Some(tasks) => job.set_held_tasks(&job.held_tasks().union(tasks)),
            None => job.is_held = true,
        }
        self.log.push(Decision::Held { job: job.id, tasks: held });
        self.trim_holds(key);
        Ok(())
    }

    pub(crate) fn release(&mut self, key: JobKey, tasks: Option<&TaskSet>) -> Result<(), Invalid> {
        let job = &self.state.jobs[key];
        let (mut held, released) = (job.held_tasks(), tasks.cloned());
        if !job.is_held && held.is_empty() {
            return Ok(());
        }
        match tasks {
            None => held = TaskSet::default(),
            Some(tasks) => {
                self.unfinished_among(key, tasks)?;
                // The job's other tasks stay held, but now each by itself.
                let all = if job.is_held { self.unfinished_tasks(key) } else { held };
                held = all.without(tasks);
            }
        }
        let had_request = self.state.has_request(key);
        let job = self.state.jobs.change(key, &mut self.changes);
        job.set_held_tasks(&held);
        job.is_held = false;
        if !had_request {
            // Its wait begins now, or holding would be a way to earn a reservation or a claim.
            job.since = self.state.now;
        }
        self.log.push(Decision::Unheld { job: job.id, tasks: released });
        self.changes.push(Change::JobUnblocked(key));
        Ok(())
    }

    /// Those of `tasks` that wait or run, of which there has to be one.
    pub(super) fn unfinished_among(
        &self,
        key: JobKey,
        tasks: &TaskSet,
    ) -> Result<TaskSet, Invalid> {
        refuse_gang(&self.state.jobs[key])?;
        let found = self.unfinished_tasks(key).intersection(tasks);
        if found.is_empty() {
            return Err(Invalid::new("none of those tasks waits or runs"));
        }
        Ok(found)
    }

    fn unfinished_tasks(&self, key: JobKey) -> TaskSet {
        let ledger = &self.state.ledger;
        let attempts = ledger.of_job(key).attempts().map(|attempt| &ledger[attempt]);
        let running =
            attempts.flat_map(|it| [it.task..it.task + 1, it.followers.clone()]).collect();
        let job = &self.state.jobs[key];
        let all =
            job.groups.iter().fold(running, |all: TaskSet, tasks| all.union(&tasks.unfinished()));
        all.without(&job.cancelled_tasks())
    }
}

pub(super) fn refuse_gang(job: &Job) -> Result<(), Invalid> {
    match job.shape.is_gang() {
        true => Err(Invalid::new("a gang's tasks start and stop together, so choose all of it")),
        false => Ok(()),
    }
}
