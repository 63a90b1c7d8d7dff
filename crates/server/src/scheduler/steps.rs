//! Numbers and records the steps that a job reports. They have no part in scheduling.

use allot_model::api::{Error, ErrorCode, MAX_STEPS, NewStep, Step, StepEnd, StepId};
use allot_model::{AttemptId, JobId};

use super::Scheduler;

impl Scheduler {
    pub(crate) fn begin_step(&mut self, job: JobId, new: NewStep) -> Result<Step, Error> {
        let NewStep { task, name, rooms, processes, cpus } = new;
        let of_task =
            AttemptId { job, task, attempt: 0 }..=AttemptId { job, task, attempt: u32::MAX };
        let Some((attempt, record)) = self.attempts.range_mut(of_task).next() else {
            let message = format!("job {job} has no task {task} running");
            return Err(Error::new(ErrorCode::Conflict, message));
        };
        let id = StepId { task, attempt: attempt.attempt, number: record.details.steps };
        if id.number == MAX_STEPS {
            let message = format!("an attempt has at most {MAX_STEPS} steps");
            return Err(Error::new(ErrorCode::LimitReached, message));
        }
        record.details.steps += 1;
        self.round.changes.attempts.insert(*attempt, record.clone());
        let (started, ended, outcome) = (self.now, None, None);
        let step = Step { id, name, rooms, processes, cpus, started, ended, outcome };
        self.round.changes.steps.begin(job, step.clone());
        Ok(step)
    }

    pub(crate) fn end_step(&mut self, job: JobId, end: StepEnd) -> Result<(), Error> {
        let StepId { task, attempt, number } = end.step;
        let record = self.attempts.get(&AttemptId { job, task, attempt });
        if record.is_none_or(|record| number >= record.details.steps) {
            let message = format!("job {job} has no such step in an attempt that runs");
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        self.round.changes.steps.end(job, end.step, self.now, end.outcome);
        Ok(())
    }
}
