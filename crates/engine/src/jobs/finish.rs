//! Cancels, requeues, scales and concludes jobs.

use allot_model::{Invalid, JobId, JobState, MAX_TASKS};

use crate::state::JobKey;
use crate::state::job::Phase;
use crate::{Decision, Engine, StopCause};

impl Engine {
    pub(crate) fn cancel(&mut self, key: JobKey) {
        let id = self.state.jobs[key].id;
        self.withdraw(key, None);
        self.tell_dependents(id, false);
    }

    fn withdraw(&mut self, key: JobKey, dependency: Option<JobId>) {
        let id = self.state.jobs[key].id;
        self.state.jobs.cancel(key, &mut self.changes);
        self.trim_holds(key);
        self.log.push(Decision::Final { job: id, state: JobState::Cancelled, dependency });
        self.stop_all(key, 0, StopCause::Cancelled);
        self.conclude(key);
    }

    pub(crate) fn requeue(&mut self, key: JobKey) {
        for attempt in Vec::from_iter(self.state.ledger.of_job(key).attempts()) {
            if self.state.ledger[attempt].stop_cause().is_none() {
                self.stop(attempt, StopCause::Requeued);
            }
        }
    }

    pub(crate) fn scale(&mut self, key: JobKey, tasks: u32) -> Result<(), Invalid> {
        let job = self.state.jobs.change(key, &mut self.changes);
        if job.shape.is_gang() {
            return Err(Invalid::new("a gang cannot be scaled; its tasks start and stop together"));
        } else if job.groups.len() > 1 {
            return Err(Invalid::new("a job with several groups cannot be scaled"));
        } else if !(1..=MAX_TASKS).contains(&tasks) {
            return Err(Invalid::new(format!("a job has from 1 to {MAX_TASKS} tasks")));
        }
        job.groups[0].resize(tasks);
        self.trim_holds(key);
        self.stop_all(key, tasks, StopCause::ScaledDown);
        self.conclude(key);
        Ok(())
    }

    /// Forgets a job if nothing of it runs or waits.
    pub(super) fn conclude(&mut self, key: JobKey) {
        if self.state.ledger.of_job(key).is_running() || self.state.jobs[key].waiting() > 0 {
            return;
        }
        let Some(job) = self.state.jobs.remove(key, &mut self.changes) else { return };
        self.state.queues.leave(self.state.queues.account(job.account).queue);
        if job.phase != Phase::Cancelled {
            let state = if job.failed == 0 { JobState::Succeeded } else { JobState::Failed };
            self.log.push(Decision::Final { job: job.id, state, dependency: None });
            self.tell_dependents(job.id, job.failed == 0);
        }
    }

    /// A failure cancels all that runs after it, however long the chain.
    fn tell_dependents(&mut self, first: JobId, succeeded: bool) {
        let (mut next, mut later) = (Some(first), Vec::new());
        while let Some(id) = next {
            while let Some(key) = self.state.jobs.take_dependent(id, &mut self.changes) {
                if succeeded {
                    self.state.jobs.change(key, &mut self.changes).since = self.state.now;
                } else {
                    later.push(self.state.jobs[key].id);
                    self.withdraw(key, Some(id));
                }
            }
            next = later.pop();
        }
    }
}
