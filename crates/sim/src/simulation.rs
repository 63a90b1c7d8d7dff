//! The driver: feeds the engine, acts on its decisions, and skips the time in between.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{Engine, Input, Rejection, Steps};
use allot_model::{Config, Event, JobId, Period, QueueConfig, Span, Time, Why};

use crate::machines::Machines;
use crate::obstacles::Obstacles;
use crate::record::{Record, Stage};
use crate::shortfall::Shortfalls;
use crate::summary::Summary;
use crate::timeline::Timeline;
use crate::workload::{Change, Workload, index};

mod decisions;
mod gauges;
mod users;

/// Bounds one step, so that the caller can show progress and write events as they come.
const ROUND: Steps = Steps(10_000);
const MAX_RUNNING_TASKS: usize = 5_000_000;

#[derive(Debug, thiserror::Error)]
pub enum SimulationError {
    #[error("more than {MAX_RUNNING_TASKS} tasks run at once; give the nodes `slots`")]
    TooManyTasks,
    #[error(transparent)]
    Refused(#[from] Rejection),
}

/// One run of a workload. Call [`step`](Self::step) until it gives `None`, then ask for results.
pub struct Simulation<'a> {
    workload: &'a Workload,
    engine: Engine,
    machines: Machines<'a>,
    now: Time,
    /// The engine has more to decide in this instant.
    unfinished: bool,
    /// When anything last happened, other than to a reservation.
    last_activity: Time,
    /// How long the engine may stay quiet and still start something with no new input.
    patience: Span,
    changes_applied: usize,
    jobs_arrived: usize,
    jobs_over: usize,
    records: Vec<Record>,
    /// For a job that is not over, those that wait for it.
    dependants: BTreeMap<JobId, Vec<JobId>>,
    /// The `not_before` of each job that waits for that.
    postponed: BTreeSet<(Time, JobId)>,
    events: Vec<Event>,
    /// What held back the jobs that were cancelled. It is kept only until some job starts.
    obstacles: Option<Obstacles>,
    /// Kept only if some queue has a guarantee.
    shortfalls: Option<Shortfalls<'a>>,
    timeline: Option<Timeline>,
}

impl<'a> Simulation<'a> {
    pub fn new(workload: &'a Workload) -> Result<Self, SimulationError> {
        Self::start(workload, None)
    }

    /// A run that also keeps a [`Timeline`], at some cost in speed.
    pub fn charted(workload: &'a Workload) -> Result<Self, SimulationError> {
        let start = workload.jobs().first().map_or(Time::ZERO, |job| job.at);
        Self::start(workload, Some(Timeline::new(start)))
    }

    fn start(workload: &'a Workload, timeline: Option<Timeline>) -> Result<Self, SimulationError> {
        let mut simulation = Self {
            workload,
            engine: Engine::default(),
            machines: Machines::new(&workload.nodes),
            now: Time::ZERO,
            unfinished: false,
            last_activity: Time::ZERO,
            patience: Span::ZERO,
            changes_applied: 0,
            jobs_arrived: 0,
            jobs_over: 0,
            records: vec![Record::default(); workload.jobs().len()],
            dependants: BTreeMap::new(),
            postponed: BTreeSet::new(),
            events: Vec::new(),
            obstacles: Some(Obstacles::default()),
            shortfalls: Shortfalls::for_workload(workload),
            timeline,
        };
        simulation.configure(&workload.config)?;
        for node in 0..workload.nodes.len() {
            simulation.switch(node, true)?;
        }
        for window in workload.windows.iter().filter(|window| window.created.is_none()) {
            simulation.tell(Input::AddWindow(window))?;
        }
        Ok(simulation)
    }

    /// Runs one round of the next instant, and gives its events. `None` means that nothing more
    /// can happen up to and including `until`.
    pub fn step(&mut self, until: Time) -> Result<Option<&[Event]>, SimulationError> {
        self.events.clear();
        let Some(next) = self.next_instant().filter(|next| *next <= until) else { return Ok(None) };
        self.now = next;
        self.settle()?;
        while self.postponed.first().is_some_and(|(until, _)| *until <= next)
            && let Some((_, job)) = self.postponed.pop_first()
        {
            if *self.stage(job) == Stage::Accepted {
                self.last_activity = next;
                self.gauge_backlog(job);
            }
        }
        let workload = self.workload;
        while let Some((_, change)) =
            workload.changes.get(self.changes_applied).filter(|(at, _)| *at <= next)
        {
            self.changes_applied += 1;
            self.apply(change)?;
            self.settle()?;
        }
        while workload.jobs().get(self.jobs_arrived).is_some_and(|job| job.at <= next) {
            self.jobs_arrived += 1;
            self.submit(JobId(self.jobs_arrived as u64))?;
        }
        self.unfinished = self.decide(ROUND);
        if self.machines.running().len() > MAX_RUNNING_TASKS {
            return Err(SimulationError::TooManyTasks);
        }
        Ok(Some(&self.events))
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// How many jobs have ended or were rejected.
    pub fn jobs_over(&self) -> usize {
        self.jobs_over
    }

    pub fn stage(&self, job: JobId) -> &Stage {
        &self.records[index(job)].stage
    }

    /// Why the job waits at `at`, which is the `until` that the steps have reached.
    pub fn why(mut self, at: Time, job: JobId) -> Why {
        let at = at.max(self.now);
        let estimated_start = self.engine.estimated_start(at, job);
        Why { estimated_start, ..self.engine.why(at, job).unwrap_or_default() }
    }

    /// The figures up to `until`, which the steps have reached, or to the end if that came first.
    pub fn summary(self, until: Time) -> Summary {
        self.results(until).0
    }

    /// As [`summary`](Self::summary), with the timeline of a [`charted`](Self::charted) run.
    pub fn results(mut self, until: Time) -> (Summary, Option<Timeline>) {
        let is_over = self.next_instant().is_none() && self.machines.running().len() == 0;
        let end = if is_over || until == Time::NEVER { self.last_activity } else { until };
        for (attempt, started) in self.machines.running() {
            let (group, _) = self.workload.job(attempt.job).spec.group_of(attempt.task);
            self.records[index(attempt.job)].charge(group, end - started, false);
        }
        let never_started = self.explain_waiting(end).into_list();
        let (records, shortfalls) = (&self.records[..self.jobs_arrived], self.shortfalls.as_ref());
        if let Some(timeline) = &mut self.timeline {
            timeline.finish(self.workload.jobs().iter().zip(records), shortfalls);
        }
        let below = shortfalls.map(|shortfalls| shortfalls.totals(end)).unwrap_or_default();
        let summary =
            Summary::new(self.workload, records, &self.machines, &below, never_started, end);
        (summary, self.timeline)
    }

    fn explain_waiting(&mut self, end: Time) -> Obstacles {
        let jobs = (1..).map(JobId).zip(&self.records);
        let waiting =
            jobs.filter(|(_, it)| it.stage == Stage::Accepted && it.first_start.is_none());
        let waiting = Vec::from_iter(waiting.map(|(job, _)| job));
        let mut obstacles = self.obstacles.take().unwrap_or_default();
        obstacles.add(&mut self.engine, end.max(self.now), self.workload, &waiting);
        obstacles
    }

    fn next_instant(&self) -> Option<Time> {
        if self.unfinished {
            return Some(self.now);
        }
        let change = self.workload.changes.get(self.changes_applied).map(|(at, _)| *at);
        let arrival = self.workload.jobs().get(self.jobs_arrived).map(|job| job.at);
        let postponed = self.postponed.first().map(|(until, _)| *until);
        let input =
            [self.machines.next_report(), change, arrival, postponed].into_iter().flatten().min();
        // Without a horizon, a reservation behind tasks that never end would time out and return
        // for ever.
        let last =
            || self.workload.windows.iter().map(|it| it.until).fold(self.last_activity, Time::max);
        let horizon = input.unwrap_or_else(|| last() + self.patience);
        let deadline = self.engine.next_deadline().filter(|deadline| *deadline <= horizon);
        deadline.or(input).map(|next| next.max(self.now))
    }

    fn tell(&mut self, input: Input<'_>) -> Result<(), Rejection> {
        self.last_activity = self.now;
        self.engine.handle(self.now, input)
    }

    /// Ends all that is due, and all that stops because of it, before anything new is placed.
    fn settle(&mut self) -> Result<(), Rejection> {
        loop {
            while let Some(report) = self.machines.report(self.now) {
                self.tell(report)?;
            }
            self.decide(Steps(0));
            if self.machines.next_report().is_none_or(|next| next > self.now) {
                return Ok(());
            }
        }
    }

    fn apply(&mut self, change: &'a Change) -> Result<(), Rejection> {
        match *change {
            Change::Configure(ref config) => self.configure(config),
            Change::CreateWindow(at) => self.tell(Input::AddWindow(&self.workload.windows[at])),
            Change::NodeDown(node) => self.switch(node, false),
            Change::NodeUp(node) => self.switch(node, true),
            Change::Cancel(job) => self.cancel(job),
            Change::Hold(job) | Change::Release(job) if *self.stage(job) != Stage::Accepted => {
                Ok(())
            }
            Change::Hold(job) => self.tell(Input::Hold { job, tasks: None }),
            Change::Release(job) => self.tell(Input::Release { job, tasks: None }),
        }
    }

    fn switch(&mut self, node: usize, is_up: bool) -> Result<(), Rejection> {
        let bring = if is_up { Machines::bring_up } else { Machines::bring_down };
        let Some(input) = bring(&mut self.machines, self.now, node) else { return Ok(()) };
        self.gauge_node(node, if is_up { 1 } else { -1 });
        self.tell(input)
    }

    fn configure(&mut self, config: &'a Config) -> Result<(), Rejection> {
        self.patience = self.patience.max(patience(config));
        if let Some(shortfalls) = &mut self.shortfalls {
            shortfalls.configure(self.now, config);
        }
        self.tell(Input::Configure(config))
    }
}

fn longest(period: Period) -> Span {
    let days: u64 = match period {
        Period::Day => 1,
        Period::Week => 7,
        Period::Month => 31,
        Period::Quarter => 92,
        Period::Year => 366,
    };
    Span::from_seconds(days * 24 * 3600)
}

/// Long enough for every delay and period to pass, and then for a reservation to be made and to
/// time out.
fn patience(config: &Config) -> Span {
    let scheduling = &config.scheduling;
    let spans = [
        config.longest_preemption_delay(),
        scheduling.locality_wait,
        config.all_queues().filter_map(|queue| queue.min_run_time).max().unwrap_or_default(),
        config
            .all_queues()
            .flat_map(QueueConfig::budgets)
            .map(|it| longest(it.per))
            .max()
            .unwrap_or_default(),
        scheduling.reservation_delay,
        scheduling.reservation_timeout,
    ];
    Span::from_milliseconds(spans.into_iter().map(Span::milliseconds).sum::<u64>() + 1)
}
