//! Turns what the watches see into the engine's inputs, and its decisions into writes.
//!
//! Like the engine it has no clock and no I/O. News and timers only mark a node, pod, gang or job as
//! in need of attention. What is then done follows from how things stand, not from what happened,
//! so a repeated, late or lost message does no harm and a restart is no special case.

mod agenda;
mod applications;
mod asking;
mod binding;
mod configuring;
mod critical;
mod devices;
mod errands;
mod evictions;
mod finished;
mod gang_shape;
mod gangs;
mod job_header;
mod job_view;
mod jobs;
mod kept_nodes;
mod news;
mod nodes;
mod overruling;
mod past;
mod placeholders;
mod placing;
mod pods;
mod protection;
mod queue_rights;
mod recording;
mod repair;
mod report;
mod restarts;
mod resume;
mod seats;
mod settings;
mod task_list;
#[cfg(test)]
mod tests;
mod trials;
mod view;
mod windows;
mod writing;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::{Discriminant, take};
use std::sync::Arc;

use allot_api::Metrics;
use allot_engine::{Engine, Input, Steps};
use allot_model::{Config, Event, JobId, Name, PastUse, Time};

use crate::devices::Devices;
use crate::names::PodId;
use crate::object::{LeaderWorkerSet, PriorityClass, Table};
use crate::past::Past;
use crate::rules::SharedRules;
use crate::write::Write;
use agenda::{Agenda, Timer};
use applications::Applications;
use asking::Asking;
use devices::DeviceUsers;
use errands::Errands;
use finished::Successes;
use gang_shape::{GangKey, PodGroups};
use gangs::Gang;
use jobs::Job;
use kept_nodes::KeptNodes;
use news::SOURCES;
pub(crate) use news::{Message, News};
use nodes::Usage;
use placeholders::Placeholders;
use pods::Tracked;
use recording::Recording;
use restarts::Controllers;
pub use settings::Settings;
use trials::LostTrials;
use windows::Windows;

const ROUND: Steps = Steps(2000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Listing,
    /// What an earlier leader left under way is taken up before anything else can take its room.
    Recovering,
    Scheduling,
}

pub(crate) struct Scheduler {
    settings: Settings,
    now: Time,
    phase: Phase,
    heard: HashSet<Discriminant<News>>,
    engine: Engine,
    config: Arc<Config>,
    rules: Arc<SharedRules>,
    metrics: Arc<Metrics>,
    pod_groups: PodGroups,
    leader_worker_sets: Table<LeaderWorkerSet>,
    priority_classes: Table<PriorityClass>,
    controllers: Controllers,
    device_users: DeviceUsers,
    successes: Successes,
    applications: Applications,
    asking: Asking,
    placeholders: Placeholders,
    kept_nodes: KeptNodes,
    errands: Errands,
    windows: Windows,
    lost_trials: LostTrials,
    /// What the last leader left, until the engine can be told.
    recalled: Vec<PastUse>,
    /// Windows or lost trials have changed since the past was last asked for.
    has_news_of_past: bool,
    recording: Recording,

    /// Pods and jobs are numbered together. A pod that is a job of its own has that job's id.
    numbered: u64,
    ids_by_uid: HashMap<Name, PodId>,
    pods: BTreeMap<PodId, Box<Tracked>>,
    jobs: BTreeMap<JobId, Box<Job>>,
    gangs: BTreeMap<GangKey, Gang>,
    /// What pods that the engine does not know take of each node.
    foreign: HashMap<Name, Usage>,
    /// Pods that wait for some object other than a pod to come or change.
    awaiting_objects: BTreeSet<PodId>,

    agenda: Agenda,
    timers: BTreeSet<(Time, Timer)>,
    writes: Vec<Write>,
}

impl Scheduler {
    pub(crate) fn new(settings: Settings, metrics: Arc<Metrics>, past: Past) -> Self {
        let rules = Arc::new(SharedRules::default());
        rules.lock().devices = Devices::new(settings.device_resources.clone());
        Self {
            settings,
            now: Time::ZERO,
            phase: Phase::Listing,
            heard: HashSet::new(),
            engine: Engine::with_check(rules.clone()),
            config: Arc::default(),
            rules,
            metrics,
            pod_groups: PodGroups::default(),
            leader_worker_sets: Table::new(),
            priority_classes: Table::new(),
            controllers: Controllers::default(),
            device_users: DeviceUsers::default(),
            successes: Successes::default(),
            applications: Applications::default(),
            asking: Asking::default(),
            placeholders: Placeholders::default(),
            kept_nodes: KeptNodes::default(),
            errands: Errands::default(),
            windows: Windows::recalled(past.windows),
            lost_trials: LostTrials::recalled(past.lost_trials),
            recalled: past.uses,
            has_news_of_past: false,
            recording: Recording::new(past.usage),
            numbered: 0,
            ids_by_uid: HashMap::new(),
            pods: BTreeMap::new(),
            jobs: BTreeMap::new(),
            gangs: BTreeMap::new(),
            foreign: HashMap::new(),
            awaiting_objects: BTreeSet::new(),
            agenda: Agenda::default(),
            timers: BTreeSet::new(),
            writes: Vec::new(),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.phase == Phase::Scheduling
    }

    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Decides what there is to decide, up to a bound, and gives the writes that follow.
    pub(crate) fn step(&mut self) -> Vec<Write> {
        match self.phase {
            Phase::Listing if self.heard.len() < SOURCES => return Vec::new(),
            Phase::Listing => self.recover(),
            _ => {}
        }
        self.pass_timers();
        self.attend();
        self.attend_to_windows();
        self.run_round(ROUND);
        self.attend();
        self.run_round(Steps(0));
        if !self.agenda.round {
            self.report();
        }
        self.plan_errands();
        self.record();
        take(&mut self.writes)
    }

    /// When to `step` next if no news comes.
    pub(crate) fn next_deadline(&self) -> Option<Time> {
        if !self.is_ready() {
            return None;
        } else if self.agenda.round || !self.agenda.is_clear() || !self.agenda.reports.is_empty() {
            return Some(self.now);
        }
        self.timers.first().map(|(at, _)| *at).into_iter().chain(self.engine.next_deadline()).min()
    }

    fn recover(&mut self) {
        self.phase = Phase::Recovering;
        self.recall();
        self.recover_devices();
        let pod = |id: &PodId| self.pods.get(id).map(|tracked| &tracked.pod);
        let (trials, others): (BTreeSet<_>, _) = take(&mut self.agenda.pods)
            .into_iter()
            .partition(|id| pod(id).is_some_and(trials::is_marked));
        // No reservation is recorded. So all waiting pods must reach the engine before the trials
        // do. Otherwise the first round would promote trials in the room that those pods are about
        // to reserve again.
        let goes_first = |id: &PodId| {
            !trials.is_empty()
                || pod(id).is_some_and(|pod| pod.node.is_some() || pod.nominated.is_some())
        };
        let (first, rest) = others.into_iter().partition(goes_first);
        self.agenda.pods = first;
        self.agenda.gangs.clear();
        self.attend();
        self.agenda.pods = trials;
        self.attend();
        self.attend_to_windows();
        self.run_round(Steps(u64::MAX));
        self.agenda.pods.extend(rest);
        self.phase = Phase::Scheduling;
    }

    fn run_round(&mut self, budget: Steps) {
        let batch = self.engine.schedule(self.now, budget);
        self.agenda.round = batch.unfinished;
        let events = batch.decisions.iter().flat_map(|decision| {
            let (time, id) = (self.now, decision.job());
            let kinds = decision.events(|_| Name::default());
            kinds.map(move |kind| Event { time, kind, job: Name::default(), id })
        });
        let events = Vec::from_iter(events);
        self.metrics.observe(&events);
        self.recording.note_holds(&events);
        for decision in batch.decisions {
            self.note_holds(&decision);
            self.follow(decision);
        }
    }

    /// For inputs that the engine has no cause to refuse.
    fn tell(&mut self, input: Input<'_>) {
        if let Err(rejection) = self.engine.handle(self.now, input) {
            tracing::error!("the engine refused an input: {rejection}");
        }
    }

    fn next_number(&mut self) -> u64 {
        self.numbered += 1;
        self.numbered
    }
}
