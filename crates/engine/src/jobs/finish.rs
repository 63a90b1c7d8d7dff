//! Cancels, requeues, scales and concludes jobs.

use allot_model::{Awaited, Invalid, JobId, JobState, MAX_TASKS, TaskSet};

use super::hold::refuse_gang;
use crate::state::job::{Job, Phase};
use crate::state::{AttemptKey, JobKey};
use crate::{Decision, Engine, StopCause};

impl Engine {
    pub(crate) fn cancel(&mut self, key: JobKey) {
        let id = self.state.jobs[key].id;
        self.withdraw(key, None);
        self.tell_dependents(id, false);
    }

    /// Cancels the job without telling its dependents, which is left to the caller.
    fn withdraw(&mut self, key: JobKey, dependency: Option<JobId>) {
        let id = self.state.jobs[key].id;
        self.state.jobs.cancel(key, &mut self.changes);
        self.trim_holds(key);
        self.log.push(Decision::Final { job: id, state: JobState::Cancelled, dependency });
        self.stop_all(key, 0, StopCause::Cancelled);
        self.forget_if_over(key);
    }

    pub(crate) fn cancel_tasks(&mut self, key: JobKey, tasks: &TaskSet) -> Result<(), Invalid> {
        let tasks = self.unfinished_among(key, tasks)?;
        self.state.jobs.change(key, &mut self.changes).cancel_tasks(&tasks);
        self.trim_holds(key);
        for attempt in self.attempts_among(key, Some(&tasks)) {
            self.stop(attempt, StopCause::ScaledDown);
        }
        self.conclude(key);
        Ok(())
    }

    pub(crate) fn requeue(&mut self, key: JobKey, tasks: Option<&TaskSet>) -> Result<(), Invalid> {
        if tasks.is_some() {
            refuse_gang(&self.state.jobs[key])?;
        }
        for attempt in self.attempts_among(key, tasks) {
            if self.state.ledger[attempt].stop_cause().is_none() {
                self.stop(attempt, StopCause::Requeued);
            }
        }
        Ok(())
    }

    /// With no `tasks`, all that the job has.
    pub(super) fn attempts_among(&self, job: JobKey, tasks: Option<&TaskSet>) -> Vec<AttemptKey> {
        let ledger = &self.state.ledger;
        let is_chosen = |key: &AttemptKey| tasks.is_none_or(|it| it.contains(ledger[*key].task));
        ledger.of_job(job).attempts().filter(is_chosen).collect()
    }

    pub(crate) fn scale(&mut self, key: JobKey, tasks: u32) -> Result<(), Invalid> {
        let job = self.state.jobs.change(key, &mut self.changes);
        if job.shape.is_gang() {
            return Err(Invalid::new("a gang cannot be scaled; its tasks start and stop together"));
        } else if job.groups.len() > 1 {
            return Err(Invalid::new("a job with several groups cannot be scaled"));
        } else if job.is_listed {
            return Err(Invalid::new("a job with a list of tasks cannot be scaled"));
        } else if !(1..=MAX_TASKS).contains(&tasks) {
            return Err(Invalid::new(format!("a job has from 1 to {MAX_TASKS} tasks")));
        }
        job.groups[0].resize(tasks);
        self.trim_holds(key);
        self.stop_all(key, tasks, StopCause::ScaledDown);
        self.conclude(key);
        Ok(())
    }

    /// Ends a job if nothing of it runs or waits.
    pub(super) fn conclude(&mut self, key: JobKey) {
        let Some(job) = self.forget_if_over(key) else { return };
        let state = if job.phase == Phase::Cancelled {
            JobState::Cancelled
        } else if job.failed > 0 {
            JobState::Failed
        } else if job.cancelled_tasks().is_empty() {
            JobState::Succeeded
        } else {
            JobState::Cancelled
        };
        if job.phase != Phase::Cancelled {
            self.log.push(Decision::Final { job: job.id, state, dependency: None });
        }
        self.tell_dependents(job.id, state == JobState::Succeeded);
    }

    fn forget_if_over(&mut self, key: JobKey) -> Option<Job> {
        if self.state.ledger.of_job(key).is_running() || self.state.jobs[key].waiting() > 0 {
            return None;
        }
        let job = self.state.jobs.remove(key, &mut self.changes)?;
        self.state.queues.leave(job.account);
        Some(job)
    }

    /// Cancels the dependents that awaited another outcome, and theirs in turn. The rest go on once
    /// the job's processes are gone.
    pub(crate) fn tell_dependents(&mut self, first: JobId, has_succeeded: bool) {
        let (mut next, mut later) = (Some((first, has_succeeded)), Vec::new());
        while let Some((id, has_succeeded)) = next {
            let is_stopping = self.state.jobs.key_of(id).is_some();
            for awaited in Awaited::ALL {
                let is_met = awaited.is_met(has_succeeded);
                while !(is_met && is_stopping)
                    && let Some(key) =
                        self.state.jobs.take_dependent(id, awaited, &mut self.changes)
                {
                    if is_met {
                        self.state.jobs.change(key, &mut self.changes).since = self.state.now;
                    } else {
                        later.push((self.state.jobs[key].id, false));
                        self.withdraw(key, Some(id));
                    }
                }
            }
            next = later.pop();
        }
    }
}
