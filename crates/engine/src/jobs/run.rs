//! Starts, stops and ends attempts.

use allot_model::{AttemptId, Span, Time};

use crate::hold::{Cause, ClaimKey};
use crate::state::attempt::{Attempt, KILL_WAIT, Life};
use crate::state::job::Phase;
use crate::state::shape::Seats;
use crate::state::{AttemptKey, JobKey};
use crate::{Decision, Ending, Engine, Fate, Outcome, StopCause, TaskStart};

impl Engine {
    /// Starts one request in these seats, and lets go of what the job held for it.
    pub(crate) fn start(
        &mut self,
        key: JobKey,
        mut seats: Seats,
        claim: Option<ClaimKey>,
        cause: Option<Cause>,
    ) {
        let (shield, won_for) = cause.map_or((None, None), |cause| (cause.shield, cause.won_for));
        seats.sort_by_key(|seat| seat.group);
        let Some(group) = seats.first().map(|seat| seat.group) else { return };
        let job = &mut self.jobs[key];
        job.phase = Phase::Started;
        let (id, deadline) = (job.id, job.shape.deadline(self.now));
        // A gang's tasks share their retries.
        let returned = job.groups.iter().flat_map(|tasks| tasks.returned.values());
        let shared = job.shape.is_gang().then(|| returned.map(|history| history.failures).max());
        let (position, mut tasks) = (self.log.next_position(), smallvec::SmallVec::new());
        for seat in seats {
            let (task, mut history) = self.jobs[key].groups[seat.group].take();
            history.attempts += 1;
            history.failures = shared.flatten().unwrap_or(history.failures);
            tasks.push(TaskStart {
                attempt: AttemptId { job: id, task, attempt: history.attempts },
                node: self.nodes[seat.node].spec.name.clone(),
                gpus: seat.devices.clone(),
            });
            let (started, life) = (self.now, Life::Running);
            let logged = claim.is_none().then_some(position);
            let job = key;
            self.charge(Attempt {
                job,
                task,
                history,
                seat,
                started,
                deadline,
                life,
                shield,
                won_for,
                logged,
            });
        }
        let [shield, won_for] = [shield, won_for].map(|at| Some(self.path_of(at?).clone()));
        self.log.push(Decision::Start { job: id, tasks, shield, won_for });
        if let Some(claim) = claim {
            self.release_claim(claim);
        }
        let reserved = self.jobs[key].reservation.as_ref().map(|held| &held.request.parts);
        if reserved.is_some_and(|parts| parts.iter().any(|part| part.0 == group)) {
            self.release_reservation(key);
        }
        self.stop_passing_over(key);
        self.file(key);
    }

    /// Takes back a start that no driver has heard of.
    pub(crate) fn undo_start(&mut self, key: AttemptKey) {
        let Some(Attempt { job, task, mut history, seat, logged, .. }) = self.discharge(key) else {
            return;
        };
        logged.into_iter().for_each(|position| self.log.retract(position));
        history.attempts -= 1;
        self.jobs[job].groups[seat.group].put_back(task, history);
        self.file(job);
        self.wake_job(job);
    }

    /// Tells an attempt to stop. Telling it again changes the cause, and gives it no more time.
    pub(crate) fn stop(&mut self, key: AttemptKey, cause: StopCause) {
        let attempt = &self.attempts[key];
        if attempt.stop_cause() == Some(cause) {
            return;
        }
        let grace = self.scheduling.grace_period;
        let (life, deadline) = match attempt.life {
            Life::Running => stopping(cause, self.now, grace, attempt.deadline),
            Life::Stopping { overdue, .. } => (Life::Stopping { cause, overdue }, attempt.deadline),
            Life::Stuck { .. } => (Life::Stuck { cause }, attempt.deadline),
        };
        let node = self.nodes[attempt.seat.node].spec.name.clone();
        self.log.push(Decision::Stop { attempt: self.attempt_id(key), node, cause, grace });
        self.set_life(key, life, deadline);
    }

    /// Takes an eviction back. The claims that counted on the room go at the next refresh.
    pub(crate) fn spare(&mut self, key: AttemptKey) {
        let attempt = &self.attempts[key];
        if let Some(StopCause::Evicted { .. }) = attempt.stop_cause() {
            let deadline = self.jobs[attempt.job].shape.deadline(attempt.started);
            let partition = self.nodes[attempt.seat.node].partition;
            self.set_life(key, Life::Running, deadline);
            self.mark_stale(partition);
        }
    }

    pub(super) fn stop_all(&mut self, job: JobKey, from_task: u32, cause: StopCause) {
        let attempts = self.jobs[job].attempts.range(from_task..).map(|(_, attempt)| *attempt);
        for attempt in attempts.collect::<Vec<_>>() {
            self.stop(attempt, cause);
        }
    }

    pub(crate) fn attempt_key(&self, id: AttemptId) -> Option<AttemptKey> {
        let key = *self.jobs[*self.job_keys.get(&id.job)?].attempts.get(&id.task)?;
        (self.attempts[key].history.attempts == id.attempt).then_some(key)
    }

    pub(crate) fn end(&mut self, key: AttemptKey, outcome: Outcome) {
        let id = self.attempt_id(key);
        let Some(mut attempt) = self.discharge(key) else { return };
        let ending = ending(outcome, attempt.stop_cause());
        let job = &mut self.jobs[attempt.job];
        let is_failure = matches!(ending, Ending::Failed | Ending::TimedOut);
        attempt.history.failures += u32::from(is_failure);
        let fate = if ending == Ending::Finished {
            job.succeeded += 1;
            Fate::Succeeded
        } else if is_failure && attempt.history.failures > job.retries {
            job.failed += 1;
            job.phase = if job.shape.is_gang() { Phase::Failing } else { job.phase };
            Fate::Failed
        } else {
            let goes_on = job.phase == Phase::Started;
            let tasks = &mut job.groups[attempt.seat.group];
            let waits = goes_on && tasks.put_back(attempt.task, attempt.history);
            if waits { Fate::Waiting } else { Fate::Dropped }
        };
        if fate != Fate::Waiting && !job.shape.is_gang() {
            job.failed_on.remove(&attempt.task);
        }
        let breaks_gang = job.shape.is_gang()
            && (is_failure || ending == Ending::Lost)
            && attempt.stop_cause() != Some(StopCause::GangBroken);
        let node = self.nodes[attempt.seat.node].spec.name.clone();
        let failures = attempt.history.failures;
        self.log.push(Decision::End { attempt: id, node, ending, fate, failures });
        if breaks_gang {
            self.stop_all(attempt.job, 0, StopCause::GangBroken);
        }
        if fate == Fate::Waiting {
            self.wake_job(attempt.job);
        }
        self.conclude(attempt.job);
    }
}

/// The life and deadline of an attempt that was `told` to stop.
pub(super) fn stopping(cause: StopCause, told: Time, grace: Span, deadline: Time) -> (Life, Time) {
    (Life::Stopping { cause, overdue: told + grace + KILL_WAIT }, deadline.min(told + grace))
}

fn ending(outcome: Outcome, told: Option<StopCause>) -> Ending {
    match (outcome, told) {
        (_, Some(StopCause::Cancelled)) => Ending::Withdrawn,
        (Outcome::Succeeded, _) => Ending::Finished,
        (_, Some(StopCause::ScaledDown)) => Ending::Withdrawn,
        (Outcome::TimedOut, _) => Ending::TimedOut,
        (Outcome::Failed, None) => Ending::Failed,
        (Outcome::Failed | Outcome::Stopped, Some(StopCause::Evicted { .. })) => Ending::Evicted,
        _ => Ending::Lost,
    }
}
