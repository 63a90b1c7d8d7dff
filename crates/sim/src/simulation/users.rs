//! Plays the users, who submit and cancel jobs.

use allot_engine::{Input, Rejection, Steps, Submission};
use allot_model::{EventKind, JobId, JobState, Name, Time, check_queue_path, queue_path};

use super::Simulation;
use crate::record::Stage;
use crate::workload::index;

impl Simulation<'_> {
    pub(super) fn cancel(&mut self, job: JobId) -> Result<(), Rejection> {
        if *self.stage(job) == Stage::Accepted {
            if let Some(obstacles) = &mut self.obstacles {
                obstacles.add(&mut self.engine, self.now, self.workload, &[job]);
            }
            self.tell(Input::Cancel(job))?;
            self.decide(Steps(0));
        }
        Ok(())
    }

    /// The engine knows neither rejected nor final jobs, so what waits for those is cancelled here.
    pub(super) fn submit(&mut self, id: JobId) -> Result<(), Rejection> {
        let (workload, mut after, mut is_doomed) = (self.workload, Vec::new(), false);
        let job = workload.job(id);
        for dependency in workload.dependencies(job) {
            match *self.stage(dependency.job) {
                Stage::Expected | Stage::Accepted => {
                    self.dependants.entry(dependency.job).or_default().push(id);
                    after.push(dependency);
                }
                Stage::Ended(state, _) => {
                    is_doomed |= !dependency.awaited.is_met(state == JobState::Succeeded)
                }
                Stage::Rejected(_) => is_doomed |= !dependency.awaited.is_met(false),
            }
        }
        let not_before = job.spec.not_before.and_then(|when| when.time(Time::ZERO).ok());
        let not_before = not_before.filter(|until| *until > self.now);
        let record = &mut self.records[index(id)];
        (record.awaited, record.ready) = (after.len(), not_before.unwrap_or(self.now));
        let submission = Submission {
            after: &after,
            not_before: not_before.unwrap_or_default(),
            groups: &job.groups,
            is_admin: job.is_admin,
            ..Submission::new(id, &job.user, &job.spec)
        };
        if let Err(rejection) = self.tell(Input::Submit(submission)) {
            self.records[index(id)].missed_queue = self.missed_queue(submission);
            self.log(id, EventKind::Rejected { reason: rejection.to_string() });
            self.close(id, Stage::Rejected(rejection.to_string()));
            self.tell(Input::Concluded { job: id, has_succeeded: false })?;
            self.decide(Steps(0));
            return Ok(());
        }
        if let Some(until) = not_before {
            self.postponed.insert((until, id));
        }
        self.decide(Steps(0));
        if is_doomed { self.cancel(id) } else { Ok(()) }
    }

    fn missed_queue(&self, submission: Submission<'_>) -> Option<Name> {
        if let Ok(route) = self.engine.route(submission) {
            return Some(route.queue);
        }
        let asked = queue_path(submission.spec.queue.as_deref()?);
        check_queue_path(asked).is_ok().then(|| asked.into())
    }
}
