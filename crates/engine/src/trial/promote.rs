//! A trial that would by now have started anyway becomes an ordinary attempt.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::amounts::Amounts;
use crate::order::has_earned_its_place;
use crate::place;
use crate::round::Budget;
use crate::state::holds::{Asker, Usable};
use crate::state::ledger::{Attempt, Life};
use crate::state::{AttemptKey, JobKey, LaneKey, PartitionKey, State};
use crate::{Decision, Engine};

/// The attempt, if it is on trial and has not been told to stop.
fn running_trial(state: &State, key: AttemptKey) -> Option<&Attempt> {
    state.ledger.get(key).filter(|attempt| attempt.on_trial && attempt.life == Life::Running)
}

/// Whether a trial, with the rest of its gang, could stay to its end and delay no hold.
fn fits_for_good(state: &State, key: AttemptKey) -> bool {
    let Some(&Attempt { job, deadline, .. }) = running_trial(state, key) else { return false };
    let (mut rooms, mut total) = (BTreeMap::new(), Amounts::default());
    let mut fits = |key: AttemptKey| {
        let (ask, node) = (state.ledger[key].ask(), state.ledger[key].seat.node);
        let end = state.gone_by(job, node, deadline);
        let usable = || Usable::on(state, node, Asker::Job(job)).for_task_ending(end).into_owned();
        let room = rooms.entry(node).or_insert_with(usable);
        let fits = room.fits(ask);
        room.seat(ask);
        total += ask;
        fits
    };
    let is_gang = state.ledger[key].shape.is_gang();
    // Its own node is asked first, which rules most gangs out at once.
    let others =
        state.ledger.of_job(job).attempts().take_while(|_| is_gang).filter(|it| *it != key);
    fits(key)
        && others.filter(|it| state.ledger[*it].on_trial).all(fits)
        && place::reserved_maxes(state, job, &total, deadline).next().is_none()
}

impl Engine {
    fn goes_before(&self, trial: &Attempt, job: JobKey) -> bool {
        let (state, waiting) = (&self.state, &self.state.jobs[job]);
        // A restored trial may have begun in room that this job had reserved, if the job was
        // waiting then.
        let may_have_held = trial.is_resumed && waiting.since <= trial.started;
        trial.job == job
            || !may_have_held
                && (self.waiting.precedes(state, trial.job, job)
                    || has_earned_its_place(state, trial, waiting))
    }

    /// Promotes those of `trials` whose turn would have come before the job's. Returns whether any was.
    pub(super) fn promote_ahead_of(&mut self, job: JobKey, trials: &[AttemptKey]) -> bool {
        let (mut has_promoted, mut gangs) = (false, BTreeSet::new());
        for &key in trials {
            let Some(trial) = running_trial(&self.state, key) else { continue };
            let is_new = !trial.shape.is_gang() || gangs.insert(trial.job);
            if is_new && self.goes_before(trial, job) && fits_for_good(&self.state, key) {
                has_promoted |= self.promote_all(&[key]);
            }
        }
        has_promoted
    }

    /// Promotes the due trials whose turn would have come before that of a job that is about to
    /// reserve.
    pub(crate) fn promote_due_ahead_of(&mut self, job: JobKey) -> bool {
        let (state, agenda) = (&self.state, self.agenda.of(self.state.partition_of(job)));
        agenda.trials.due.retain(|key| fits_for_good(state, *key));
        let due = Vec::from_iter(agenda.trials.due.iter().copied());
        self.promote_ahead_of(job, &due)
    }

    /// Returns whether it has changed anything, after which ordinary work has its turn again.
    pub(super) fn promote_due(&mut self, partition: PartitionKey, budget: &mut Budget) -> bool {
        let due = std::mem::take(&mut self.agenda.of(partition).trials.due);
        let with_start = |key| Some((running_trial(&self.state, key)?.started, key));
        // Where not all fit, the oldest has the most to lose.
        let mut due = BTreeSet::from_iter(due.into_iter().filter_map(with_start));
        let (mut has_changed, mut gangs, began) = (false, BTreeSet::new(), self.state.work.get());
        while let Some((_, key)) = due.pop_first() {
            let Attempt { job, ref shape, .. } = self.state.ledger[key];
            if shape.is_gang() && !gangs.insert(job) || !fits_for_good(&self.state, key) {
                continue;
            }
            has_changed = true;
            self.wake_and_rank();
            // As with any start, whoever it would overtake reserves first.
            let first = self.waiting.first_to_reserve(&self.state, partition);
            let is_overtaken = |first: &LaneKey| {
                !self.goes_before(&self.state.ledger[key], self.waiting[*first].head())
            };
            if let Some(first) = first.filter(is_overtaken) {
                let left = due.iter().map(|(_, key)| *key).chain([key]);
                self.agenda.of(partition).trials.due.extend(left);
                self.reserve(first);
                self.agenda.note_lane_change(partition);
                break;
            }
            self.promote_all(&[key]);
        }
        budget.spend_work(self.state.work.get() - began);
        has_changed
    }

    /// Promotes these, each with its gang, whether or not they fit. Returns whether any was a trial.
    pub(super) fn promote_all(&mut self, trials: &[AttemptKey]) -> bool {
        let mut has_promoted = false;
        for &key in trials {
            if running_trial(&self.state, key).is_some() {
                has_promoted = true;
                for member in self.state.stopping_with(key) {
                    self.promote(member);
                }
            }
        }
        has_promoted
    }

    pub(crate) fn promote(&mut self, key: AttemptKey) {
        let Attempt { life, deadline, on_trial: true, logged, .. } = self.state.ledger[key] else {
            return;
        };
        let State { ledger, queues, .. } = &mut self.state;
        ledger.amend(key, (life, deadline, false), queues, &mut self.changes);
        // A start that no driver has heard of may still be undone, so it is amended in place of
        // logging a promotion.
        if !logged.is_some_and(|position| self.log.make_ordinary(position)) {
            self.log.push(Decision::Promoted(self.state.attempt_id(key)));
        }
    }
}
