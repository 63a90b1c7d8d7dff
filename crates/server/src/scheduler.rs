//! The server's core: the engine, and what a live cluster must know besides.
//!
//! It is pure. It is told the time and what has happened, and gives [`Round`]s: records to store,
//! and orders to send once they are stored. It has no clock, I/O, lock or random source, so
//! reconnecting, adopting and failing over can be replayed from a seed.
//!
//! A driver restores it from the store, and then repeats: [`Scheduler::set_time`], any number of
//! commands and reports, and [`Scheduler::advance`]. It takes a round whenever it can store one.

#![deny(clippy::disallowed_types, clippy::disallowed_methods)]

mod accounting;
mod admin;
mod admission;
mod advice;
mod change;
mod concerns;
mod decisions;
mod ending;
mod gpus;
mod health;
mod idle_gpus;
mod inside;
mod jobs;
mod launch_faults;
mod measures;
mod moment;
mod nodes;
mod notices;
mod outgoing;
mod pace;
mod past;
mod ranges;
mod reports;
mod restore;
mod retries;
mod round;
mod steps;
mod submit;
mod unusable;
mod update;
mod windows;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allot_engine::{Engine, Input, Rejection, Steps};
use allot_model::api::{Concern, Error, ErrorCode};
use allot_model::{AttemptId, Config, JobId, Name, Time};
use allot_store::{AttemptRecord, Counters};

pub(crate) use self::admission::{Admission, Arrival};
use self::jobs::Job;
use self::measures::{Diary, Present};
pub(crate) use self::moment::{Moment, Now};
use self::nodes::Node;
pub(crate) use self::outgoing::{Assignment, Outgoing};
pub(crate) use self::reports::News;
pub(crate) use self::round::{Connection, Effect, Observation, Presence, Round};
use self::unusable::Unusable;
use crate::footprint::Footprints;

pub(crate) struct Scheduler {
    engine: Engine,
    now: Time,
    moment: Moment,
    config: Arc<Config>,
    /// Jobs that have not settled, and those that settled in this round.
    jobs: BTreeMap<JobId, Box<Job>>,
    /// Jobs with higher ids are in no round yet, and their records may be half filled in.
    last_saved_job: JobId,
    footprints: Footprints,
    /// The attempts in the engine's ledger.
    attempts: BTreeMap<AttemptId, AttemptRecord>,
    nodes: BTreeMap<Name, Node>,
    /// What those attempts are measured to use: now, and over time.
    present: Present,
    diary: Diary,
    /// When to look at a node or a job again. A needless alarm is harmless, so none is removed.
    alarms: BTreeSet<(Moment, Alarm)>,
    /// The engine has only part of the cluster, and must not schedule.
    restoring: bool,
    has_notifier: bool,
    /// Jobs that could not be restored, until all others have been.
    unusable: Vec<Unusable>,
    concerns: Vec<Concern>,
    /// Jobs whose records go into this round when it is taken.
    touched: BTreeSet<JobId>,
    /// When to ask the engine again for the part of its past that is not stored.
    past_due: Moment,
    round: Round,
    interlude: Interlude,
}

/// Is called between the steps of a long change, so that a driver can answer reads meanwhile. It
/// must change nothing.
pub(crate) type Interlude = Rc<dyn Fn(&mut Scheduler)>;

/// What [`Scheduler::advance`] has done.
pub(crate) struct Advance {
    /// The engine has decided something, or has used up its budget.
    pub(crate) was_busy: bool,
    /// How long it is until there is more to do, if nothing happens.
    pub(crate) idle: Option<Duration>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Node(Name),
    Job(JobId),
}

impl Scheduler {
    pub(crate) fn new(counters: Counters, interlude: Interlude) -> Self {
        Self {
            engine: Engine::default(),
            now: counters.time,
            moment: Moment::default(),
            config: Arc::default(),
            jobs: BTreeMap::new(),
            last_saved_job: JobId(counters.last_job),
            footprints: Footprints::default(),
            attempts: BTreeMap::new(),
            nodes: BTreeMap::new(),
            present: Present::default(),
            diary: Diary::default(),
            alarms: BTreeSet::new(),
            restoring: true,
            has_notifier: false,
            unusable: Vec::new(),
            concerns: Vec::new(),
            touched: BTreeSet::new(),
            past_due: Moment::default(),
            round: Round::new(counters),
            interlude,
        }
    }

    pub(crate) fn set_time(&mut self, Now { moment, time, certain_time }: Now) {
        (self.now, self.moment) = (time, moment);
        self.round.changes.counters.certain_time = certain_time;
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn take_round(&mut self) -> Round {
        for job in std::mem::take(&mut self.touched) {
            self.give_way();
            self.save_job(job);
        }
        self.save_past();
        self.last_saved_job = JobId(self.round.changes.counters.last_job);
        self.round.changes.counters.time = self.now;
        let next = Round::new(self.round.changes.counters);
        std::mem::replace(&mut self.round, next)
    }

    pub(crate) fn has_decided(&self) -> bool {
        !(self.touched.is_empty() && self.round.effects.is_empty() && self.round.changes.is_empty())
    }

    /// Does one budget of work.
    pub(crate) fn advance(&mut self) -> Advance {
        if self.restoring {
            return Advance { was_busy: false, idle: None };
        }
        while self.alarms.first().is_some_and(|(due, _)| *due <= self.moment)
            && let Some((_, alarm)) = self.alarms.pop_first()
        {
            self.give_way();
            match alarm {
                Alarm::Node(node) => self.review_node(&node),
                Alarm::Job(job) => self.update_avoidance(job),
            }
        }
        let measures = self.review_measures();
        self.give_way();
        let batch = self.engine.schedule(self.now, Steps::LIVE);
        let was_busy = batch.unfinished || !batch.decisions.is_empty();
        self.apply(batch.decisions);
        // Granting a range may have made a hold needless.
        let has_more_work = self.collect();
        if batch.unfinished || has_more_work {
            return Advance { was_busy, idle: Some(Duration::ZERO) };
        }
        let deadline = self.engine.next_deadline().map(|deadline| (deadline - self.now).into());
        let alarm = self.alarms.first().map(|(due, _)| *due - self.moment);
        let past = self.save_past_if_due();
        Advance { was_busy, idle: [deadline, alarm, past, measures].into_iter().flatten().min() }
    }

    /// Every loop of a change whose length a user decides calls this between its steps.
    fn give_way(&mut self) {
        self.interlude.clone()(self);
    }

    /// Gives the engine an input, and takes in what follows from it at once.
    fn input(&mut self, input: Input<'_>) -> Result<(), Rejection> {
        self.engine.handle(self.now, input)?;
        self.collect();
        Ok(())
    }

    /// For an input that the engine has no ground to refuse.
    fn inform(&mut self, input: Input<'_>) {
        if let Err(rejection) = self.input(input) {
            self.disagree(format!("it refuses what the server knows: {rejection}"));
        }
    }

    /// Applies the decisions that the engine has ready, without letting it search. Returns whether
    /// it has work for a round.
    fn collect(&mut self) -> bool {
        let batch = self.engine.schedule(self.now, Steps(0));
        self.apply(batch.decisions);
        batch.unfinished
    }
}

fn refusal(rejection: Rejection) -> Error {
    match rejection {
        Rejection::Invalid(invalid) => invalid.into(),
        Rejection::Forbidden(invalid) => Error { code: ErrorCode::Forbidden, ..invalid.into() },
        Rejection::UnknownJob(_) => Error::new(ErrorCode::Conflict, rejection.to_string()),
        Rejection::UnknownNode(_) => Error::new(ErrorCode::NotFound, rejection.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use allot_api::Person;
    use allot_model::JobState;
    use serde_json::{Value, json};

    use super::*;
    use crate::submission::{PreparedSubmit, States};

    fn ada() -> Person {
        Person {
            token: 1,
            user: "ada".into(),
            groups: Vec::new(),
            is_admin: false,
            task: None,
            sight: Default::default(),
        }
    }

    fn submit(scheduler: &mut Scheduler, jobs: Value) {
        let request = serde_json::from_value(json!({"jobs": jobs})).unwrap();
        scheduler
            .submit(&PreparedSubmit::new(ada(), request).unwrap(), &States::new())
            .unwrap()
            .unwrap();
    }

    /// The values that a read sees between the steps of `change`, without repeats.
    fn seen_during(
        scheduler: &mut Scheduler,
        look: fn(&Scheduler) -> usize,
        change: impl FnOnce(&mut Scheduler),
    ) -> Vec<usize> {
        let seen = Rc::new(RefCell::new(Vec::new()));
        let shared = seen.clone();
        scheduler.interlude = Rc::new(move |scheduler| shared.borrow_mut().push(look(scheduler)));
        change(scheduler);
        let mut values = seen.take();
        values.dedup();
        values
    }

    #[test]
    fn reads_come_between_the_jobs_of_a_submission_which_one_round_stores() {
        let mut cluster = Scheduler::new(Counters::default(), Rc::new(|_| {}));
        let change = |scheduler: &mut Scheduler| submit(scheduler, json!([{}, {}, {}]));
        assert_eq!(
            seen_during(&mut cluster, |scheduler| scheduler.jobs.len(), change),
            [0, 1, 2, 3]
        );
        let saved = |scheduler: &Scheduler| scheduler.round.changes.jobs.len();
        let take =
            |scheduler: &mut Scheduler| assert_eq!(scheduler.take_round().changes.jobs.len(), 3);
        assert_eq!(seen_during(&mut cluster, saved, take), [0, 1, 2]);
    }

    #[test]
    fn reads_come_between_the_jobs_that_a_cancellation_ends() {
        let mut cluster = Scheduler::new(Counters::default(), Rc::new(|_| {}));
        submit(&mut cluster, json!([{"name": "a"}, {"after": ["a"]}, {"after": ["a"]}]));
        let cancelled = |scheduler: &Scheduler| {
            let states = scheduler.jobs.values().map(|job| job.record.summary.state);
            states.filter(|state| *state == JobState::Cancelled).count()
        };
        let cancel = |scheduler: &mut Scheduler| scheduler.cancel(&ada(), JobId(1)).unwrap();
        assert_eq!(seen_during(&mut cluster, cancelled, cancel), [0, 1, 2]);
    }
}
