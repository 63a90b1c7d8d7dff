//! Starts, stops and ends attempts.

use allot_model::{AttemptId, Name, Span, Time};
use smallvec::SmallVec;

use crate::base::sign::Sign;
use crate::change::Change;
use crate::state::holds::{Cause, ClaimKey};
use crate::state::job::Phase;
use crate::state::ledger::{Attempt, KILL_WAIT, Life};
use crate::state::shape::{Seat, Seats};
use crate::state::tasks::Tasks;
use crate::state::{AttemptKey, JobKey, State};
use crate::{Decision, Ending, Engine, Fate, Outcome, StopCause, TaskStart};

/// On what ground a request starts.
#[derive(Clone, Copy)]
pub(crate) enum Basis {
    /// In free room, perhaps in place of a claim that it has elsewhere.
    Ordinary(Option<ClaimKey>),
    Claim(ClaimKey, Cause),
    Trial,
}

impl Engine {
    /// Starts one request in these seats, and lets go of what the job held for it.
    pub(crate) fn start(&mut self, key: JobKey, mut seats: Seats, basis: Basis) {
        let (claim, shield, won_for) = match basis {
            Basis::Ordinary(claim) => (claim, None, None),
            Basis::Claim(claim, cause) => (Some(claim), cause.shield, cause.won_for),
            Basis::Trial => (None, None, None),
        };
        let on_trial = matches!(basis, Basis::Trial);
        seats.sort_by_key(|seat| seat.group);
        let Some(group) = seats.first().map(|seat| seat.group) else { return };
        let job = &self.state.jobs[key];
        if job.first_only {
            // People expect a script on the first of its nodes by name, and `n2` before `n10`.
            let name = |seat: &Seat| &self.state.nodes[seat.node].spec.name;
            seats.sort_by_key(|seat| (seat.group, name(seat).len(), name(seat)));
        }
        // A gang's tasks share their retries.
        let most_failures =
            || job.groups.iter().flat_map(Tasks::returned).map(|(_, past)| past.failures).max();
        let shared = if job.shape.is_gang() { most_failures() } else { None };
        let (id, logged) = (job.id, claim.is_none().then(|| self.log.next_position()));
        let mut tasks = SmallVec::new();
        for seat in seats {
            let job = self.state.jobs.change(key, &mut self.changes);
            job.phase = Phase::Started;
            let (task, mut history) = job.groups[seat.group].take();
            history.attempts += 1;
            history.failures = shared.unwrap_or(history.failures);
            tasks.push(TaskStart {
                attempt: AttemptId { job: id, task, attempt: history.attempts },
                node: self.state.nodes[seat.node].spec.name.clone(),
                gpus: seat.devices.clone(),
            });
            let attempt = Attempt::new((key, job), (task, history), seat, self.state.now);
            self.charge(Attempt { on_trial, shield, won_for, logged, ..attempt });
        }
        let [shield, won_for] =
            [shield, won_for].map(|at| Some(self.state.queues.path_of(at?).clone()));
        self.log.push(Decision::Start { job: id, tasks, on_trial, shield, won_for });
        if let Some(claim) = claim {
            self.release_claim(claim);
        }
        let reserved = self.state.holds.reservation(key).map(|held| &held.request.parts);
        // After a trial, the job's next task needs the reservation as much as before.
        if !on_trial && reserved.is_some_and(|parts| parts.iter().any(|part| part.0 == group)) {
            self.release_reservation(key);
        }
        if on_trial || self.state.jobs[key].max_running < u32::MAX {
            self.trim_holds(key);
        }
        self.changes.push(Change::JobServed(key));
    }

    /// Enters an attempt in the ledger, and in the driver's check.
    pub(crate) fn charge(&mut self, attempt: Attempt) -> AttemptKey {
        self.meter(&attempt, Sign::Plus);
        let key = self.state.ledger.charge(attempt, &self.state.queues, &mut self.changes);
        self.agenda.is_check_due |= self.state.tell_check_of_entry(key);
        key
    }

    pub(crate) fn discharge(&mut self, key: AttemptKey) -> Option<Attempt> {
        self.state.tell_check_of_exit(key);
        if self.state.checker.is_present() {
            self.changes.push(Change::CheckEased);
        }
        let attempt = self.state.ledger.discharge(key, &self.state.queues, &mut self.changes)?;
        self.meter(&attempt, Sign::Minus);
        Some(attempt)
    }

    fn meter(&mut self, attempt: &Attempt, sign: Sign) {
        let State { past, queues, now, .. } = &mut self.state;
        let whose = (queues.path_of(attempt.account), &attempt.owner.user);
        past.spending.post(whose, attempt.ask(), sign, *now);
    }

    /// Gives an attempt another life and deadline.
    pub(crate) fn set_life(&mut self, key: AttemptKey, (life, deadline): (Life, Time)) {
        // Nobody may count on the room of a trial that will not die.
        let on_trial = self.state.ledger[key].on_trial && !matches!(life, Life::Stuck { .. });
        let State { ledger, queues, .. } = &mut self.state;
        ledger.amend(key, (life, deadline, on_trial), queues, &mut self.changes);
    }

    /// Takes back a start that no driver has heard of.
    pub(crate) fn undo_start(&mut self, key: AttemptKey) {
        let Some(Attempt { job, task, mut history, seat, logged, .. }) = self.discharge(key) else {
            return;
        };
        if let Some(position) = logged {
            self.log.retract(position);
        }
        history.attempts -= 1;
        self.state.jobs.change(job, &mut self.changes).groups[seat.group].put_back(task, history);
        self.changes.push(Change::JobUnblocked(job));
    }

    /// Tells an attempt to stop. Telling it again changes the cause, and gives it no more time.
    pub(crate) fn stop(&mut self, key: AttemptKey, cause: StopCause) {
        self.stop_for(key, cause, None);
    }

    pub(crate) fn stop_for(&mut self, key: AttemptKey, cause: StopCause, window: Option<Name>) {
        let attempt = &self.state.ledger[key];
        if attempt.stop_cause() == Some(cause) {
            return;
        }
        let has_work_to_save = cause != StopCause::FirstEnded;
        let grace = if has_work_to_save { self.state.scheduling.grace_period } else { Span::ZERO };
        let life = match attempt.life {
            Life::Running => stopping(cause, self.state.now, grace, attempt.deadline),
            Life::Stopping { overdue, .. } => (Life::Stopping { cause, overdue }, attempt.deadline),
            Life::Stuck { .. } => (Life::Stuck { cause }, attempt.deadline),
        };
        let node = self.state.nodes[attempt.seat.node].spec.name.clone();
        self.log.push(Decision::Stop {
            attempt: self.state.attempt_id(key),
            node,
            cause,
            window,
            grace,
        });
        self.set_life(key, life);
    }

    /// Takes an eviction back. The claims that counted on the room go at the next refresh.
    pub(crate) fn spare(&mut self, key: AttemptKey) {
        let attempt = &self.state.ledger[key];
        if let Some(StopCause::Evicted { .. }) = attempt.stop_cause() {
            let deadline = self.state.jobs[attempt.job].shape.deadline(attempt.started);
            let partition = self.state.nodes[attempt.seat.node].partition;
            self.set_life(key, (Life::Running, deadline));
            self.promote(key);
            self.changes.push(Change::PartitionChanged(partition));
        }
    }

    pub(super) fn stop_all(&mut self, job: JobKey, from_task: u32, cause: StopCause) {
        for attempt in Vec::from_iter(self.state.ledger.of_job(job).attempts_from(from_task)) {
            self.stop(attempt, cause);
        }
    }

    /// Returns the attempt that follows it in its range.
    pub(crate) fn end(&mut self, key: AttemptKey, outcome: Outcome) -> Option<AttemptKey> {
        let id = self.state.attempt_id(key);
        let mut attempt = self.discharge(key)?;
        // If the node went on to the next task of the range, it had not heard the order to give the
        // room up.
        let is_unheard = |cause: &StopCause| {
            !attempt.followers.is_empty()
                && matches!(outcome, Outcome::Succeeded | Outcome::Failed)
                && matches!(cause, StopCause::Requeued | StopCause::Evicted { .. })
        };
        let ending = ending(outcome, attempt.stop_cause().filter(|cause| !is_unheard(cause)));
        let job = self.state.jobs.change(attempt.job, &mut self.changes);
        let has_failed = matches!(ending, Ending::Failed | Ending::TimedOut);
        let ran = self.state.now - attempt.started;
        if attempt.on_trial && ending == Ending::Evicted {
            job.lost_trial = job.lost_trial.max(ran);
        } else if (has_failed || ending == Ending::Finished)
            && (attempt.task == 0 || !job.shape.is_gang())
        {
            self.state.past.run_times.learn(&attempt.owner, &attempt.shape, ran);
        }
        let is_by_design =
            matches!(attempt.stop_cause(), Some(StopCause::GangBroken | StopCause::Requeued));
        let is_cut_short =
            matches!(ending, Ending::Evicted | Ending::Lost) && outcome != Outcome::NeverRan;
        let is_failure = has_failed || is_cut_short && !is_by_design && !job.shape.restarts;
        attempt.history.failures += u32::from(is_failure);
        let fate = if ending == Ending::Finished {
            job.succeeded += 1;
            Fate::Succeeded
        } else if is_failure && attempt.history.failures > job.retries {
            job.failed += 1;
            job.phase = if job.shape.is_gang() { Phase::Ending } else { job.phase };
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
        if matches!(fate, Fate::Succeeded | Fate::Failed) {
            job.groups[attempt.seat.group].note_finished(attempt.task);
        }
        let others_cause = if job.first_only && attempt.task == 0 && fate == Fate::Succeeded {
            job.phase = Phase::Ending;
            Some(StopCause::FirstEnded)
        } else {
            let breaks_gang = job.shape.is_gang() && (has_failed || ending == Ending::Lost);
            (breaks_gang && !is_by_design).then_some(StopCause::GangBroken)
        };
        let node = self.state.nodes[attempt.seat.node].spec.name.clone();
        let failures = attempt.history.failures;
        self.log.push(Decision::End { attempt: id, node, ending, fate, failures });
        if let Some(cause) = others_cause {
            self.stop_all(attempt.job, 0, cause);
        }
        if fate == Fate::Waiting {
            self.changes.push(Change::JobUnblocked(attempt.job));
        }
        let (job, follower) = (attempt.job, self.hand_over(id, attempt));
        self.conclude(job);
        follower
    }
}

/// The life and deadline of an attempt that was `told` to stop.
pub(super) fn stopping(cause: StopCause, told: Time, grace: Span, deadline: Time) -> (Life, Time) {
    (Life::Stopping { cause, overdue: told + grace + KILL_WAIT }, deadline.min(told + grace))
}

fn ending(outcome: Outcome, told: Option<StopCause>) -> Ending {
    match (outcome, told) {
        (_, Some(StopCause::Cancelled)) => Ending::Withdrawn,
        // A script that requeues its own job may exit before the order reaches it.
        (_, Some(StopCause::Requeued)) => Ending::Lost,
        (Outcome::Succeeded, _) | (_, Some(StopCause::FirstEnded)) => Ending::Finished,
        (_, Some(StopCause::ScaledDown)) => Ending::Withdrawn,
        (Outcome::TimedOut, _) => Ending::TimedOut,
        (Outcome::Failed, None) => Ending::Failed,
        (
            Outcome::Failed | Outcome::Stopped | Outcome::NeverRan,
            Some(StopCause::Evicted { .. }),
        ) => Ending::Evicted,
        _ => Ending::Lost,
    }
}
