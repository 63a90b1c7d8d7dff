//! The engine, and what a live cluster must know besides, on a thread of their own.
//!
//! Nothing here does I/O. Each change goes into the current [`Round`] as records to store and as
//! effects to carry out once they are stored.

mod accounting;
mod admin;
mod admission;
mod concerns;
mod decisions;
mod ending;
#[path = "handle.rs"]
mod handle;
mod health;
mod jobs;
mod launch_faults;
mod nodes;
mod reports;
mod restore;
mod retries;
mod submit;
#[path = "handle/turns.rs"]
mod turns;
mod unusable;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allot_api::Metrics;
use allot_engine::{Engine, Input, Rejection, Steps};
use allot_model::api::{Concern, Error, ErrorCode};
use allot_model::{AttemptId, Config, JobId, Name, Time};
use allot_store::{AttemptRecord, Changes, Counters};
use tokio::time::Instant;

pub(crate) use self::admission::Arrival;
pub(crate) use self::handle::Handle;
use self::jobs::Job;
use self::nodes::Node;
use self::turns::Turns;
use self::unusable::Unusable;
use crate::clock::Clock;
use crate::footprint::Footprints;

pub(crate) struct Scheduler {
    engine: Engine,
    clock: Arc<Clock>,
    now: Time,
    config: Arc<Config>,
    /// Jobs that have not settled, and those that settled in this round.
    jobs: BTreeMap<JobId, Box<Job>>,
    footprints: Footprints,
    /// The attempts in the engine's ledger.
    attempts: BTreeMap<AttemptId, AttemptRecord>,
    nodes: BTreeMap<Name, Node>,
    /// When to look at a node or a job again. A needless alarm is harmless, so none is removed.
    alarms: BTreeSet<(Instant, Alarm)>,
    /// The engine has only part of the cluster, and must not schedule.
    restoring: bool,
    /// Jobs that could not be restored, until all others have been.
    unusable: Vec<Unusable>,
    concerns: Vec<Concern>,
    /// Jobs whose records go into this round when it is taken.
    touched: BTreeSet<JobId>,
    round: Round,
    turns: Turns,
    metrics: Arc<Metrics>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Alarm {
    Node(Name),
    Job(JobId),
}

/// All that has been decided since the last commit began.
#[derive(Default)]
pub(crate) struct Round {
    pub(crate) changes: Changes,
    /// Orders to agents and answers to clients, in order.
    pub(crate) effects: Vec<Box<dyn FnOnce() + Send>>,
}

impl Scheduler {
    fn new(counters: Counters, clock: Arc<Clock>, metrics: Arc<Metrics>, turns: Turns) -> Self {
        Self {
            engine: Engine::default(),
            now: clock.now(),
            clock,
            config: Arc::default(),
            jobs: BTreeMap::new(),
            footprints: Footprints::default(),
            attempts: BTreeMap::new(),
            nodes: BTreeMap::new(),
            alarms: BTreeSet::new(),
            restoring: true,
            unusable: Vec::new(),
            concerns: Vec::new(),
            touched: BTreeSet::new(),
            round: Round::new(counters),
            turns,
            metrics,
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn take_round(&mut self) -> Round {
        for job in std::mem::take(&mut self.touched) {
            self.give_way();
            self.save_job(job);
        }
        self.round.changes.counters.time = self.now;
        self.round.changes.counters.certain_time = self.clock.trust().certain_time;
        let next = Round::new(self.round.changes.counters);
        std::mem::replace(&mut self.round, next)
    }

    fn has_decided(&self) -> bool {
        !(self.touched.is_empty() && self.round.effects.is_empty() && self.round.changes.is_empty())
    }

    /// Does one budget of work, and says how long it is until there is more.
    fn advance(&mut self) -> Option<Duration> {
        if self.restoring {
            return None;
        }
        self.now = self.clock.now();
        let instant = Instant::now();
        while self.alarms.first().is_some_and(|(due, _)| *due <= instant)
            && let Some((_, alarm)) = self.alarms.pop_first()
        {
            self.give_way();
            match alarm {
                Alarm::Node(node) => self.review_node(&node),
                Alarm::Job(job) => self.update_avoidance(job),
            }
        }
        self.give_way();
        let began = Instant::now();
        let batch = self.engine.schedule(self.now, Steps::LIVE);
        // Every request ends in a round. Counting the empty ones would hide the real ones in the
        // metric.
        if batch.unfinished || !batch.decisions.is_empty() {
            self.metrics.round(began.elapsed());
        }
        self.apply(batch.decisions);
        if batch.unfinished {
            return Some(Duration::ZERO);
        }
        let deadline = self.engine.next_deadline().map(|deadline| (deadline - self.now).into());
        let alarm = self.alarms.first().map(|(due, _)| *due - instant);
        deadline.into_iter().chain(alarm).min()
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

    fn collect(&mut self) {
        let batch = self.engine.schedule(self.now, Steps(0));
        self.apply(batch.decisions);
    }
}

impl Round {
    fn new(counters: Counters) -> Self {
        Self { changes: Changes { counters, ..Changes::default() }, effects: Vec::new() }
    }

    fn once_stored(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.effects.push(Box::new(effect));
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
