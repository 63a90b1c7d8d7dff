//! Turns what the watches see into the engine's inputs, and its decisions into writes.
//!
//! Like the engine it has no clock and no I/O. News and timers only mark a node, pod, gang or job as
//! in need of attention. What is then done follows from how things stand, not from what happened,
//! so a repeated, late or lost message does no harm and a restart is no special case.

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
mod nodes;
mod overruling;
mod past;
mod placeholders;
mod pods;
mod protection;
mod queue_rights;
mod recording;
mod repair;
mod report;
mod restarts;
mod resume;
mod seats;
mod task_list;
#[cfg(test)]
mod tests;
mod trials;
mod view;
mod windows;
mod writing;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::{Discriminant, discriminant, take};
use std::sync::Arc;

use allot_api::Metrics;
use allot_engine::{Engine, Input, Steps};
use allot_model::{Config, Event, JobId, Name, PastUse, Span, Time, Window};
use strum::EnumCount;

use crate::config::Parsed;
use crate::devices::{DeviceResource, Devices};
use crate::object::{
    BatchJob, Budget, Change, CsiNode, DeviceClaim, DeviceClass, LeaderWorkerSet, Namespace, Node,
    Pod, PodGroup, PriorityClass, Slice, StorageClass, Table, Volume, VolumeClaim,
};
use crate::past::Past;
use crate::rules::{SharedRules, Storage};
use crate::write::{Refusal, Subject, Write};
use applications::Applications;
use asking::Asking;
use devices::DeviceUsers;
use errands::Errands;
use finished::Successes;
pub(crate) use gang_shape::NEXT_IN_GANG;
use gang_shape::{GangKey, GroupApi, PodGroups};
use gangs::Gang;
pub(crate) use job_header::QUEUE;
pub(crate) use job_header::job_name;
use jobs::Job;
use kept_nodes::KeptNodes;
use nodes::Usage;
use placeholders::Placeholders;
pub(crate) use pods::PodId;
use pods::Tracked;
use recording::Recording;
use restarts::Controllers;
use trials::LostTrials;
pub(crate) use trials::ON_TRIAL;
use windows::Windows;

const ROUND: Steps = Steps(2000);
/// The kinds of [`News`] that have to come before anything is decided: all but `Written` and `Ran`.
const SOURCES: usize = News::COUNT - 2;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The `schedulerName` of the pods to schedule. It also names the Lease.
    pub name: String,
    /// More values of `schedulerName` to answer to.
    pub other_names: Vec<String>,
    /// The label that names a node's partition.
    pub partition_label: String,
    /// How long a gang may be bound only in part.
    pub bind_timeout: Span,
    /// How long a borrower's disruption budget may delay a guarantee. Absent: for ever.
    pub disruption_budget_timeout: Option<Span>,
    /// How long a gang's replacements may wait before the rest of it lets go of its room.
    pub repair_timeout: Span,
    /// Whether each pod gets an Event when it is bound.
    pub scheduled_events: bool,
    /// What the devices of some drivers count as.
    pub device_resources: Vec<DeviceResource>,
    /// Whether autoscalers are shown the pods that a waiting gang has yet to make.
    pub makes_placeholders: bool,
    /// Whether autoscalers are told to leave the nodes on which room is kept.
    pub annotates_nodes: bool,
    /// The scheduler's own. The driver fills it in.
    pub namespace: String,
    /// The name and uid of the pod in which it runs, if it does.
    pub own_pod: Option<(String, String)>,
}

impl Settings {
    fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.other_names.iter().any(|other| other == name)
    }
}

#[derive(EnumCount)]
pub(crate) enum News {
    Pods(Change<Pod>),
    Nodes(Change<Node>),
    Namespaces(Change<Namespace>),
    Budgets(Change<Budget>),
    PodGroups(Change<PodGroup>),
    OlderPodGroups(Change<PodGroup>),
    VolcanoGroups(Change<PodGroup>),
    LeaderWorkerSets(Change<LeaderWorkerSet>),
    PriorityClasses(Change<PriorityClass>),
    Claims(Change<VolumeClaim>),
    Volumes(Change<Volume>),
    StorageClasses(Change<StorageClass>),
    CsiNodes(Change<CsiNode>),
    BatchJobs(Change<BatchJob>),
    Slices(Change<Slice>),
    DeviceClasses(Change<DeviceClass>),
    DeviceClaims(Change<DeviceClaim>),
    Config(Arc<Parsed>),
    /// Absent while there has been no valid list.
    Windows(Option<Vec<Window>>),
    Written(Box<Write>, Result<(), Refusal>),
    Ran(Subject, Result<(), Refusal>),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pod(PodId),
    Gang(GangKey),
    Job(JobId),
    Report(PodId),
    DeviceClaim(Name),
    Errand(Subject),
    KeptNodes,
    Asking,
    /// A volume claim, the first name, may try this node again.
    RetryVolumeOn(Name, Name),
}

/// What needs attention.
#[derive(Default)]
struct Agenda {
    nodes: BTreeSet<Name>,
    pods: BTreeSet<PodId>,
    gangs: BTreeSet<GangKey>,
    jobs: BTreeSet<JobId>,
    reports: BTreeSet<PodId>,
    device_claims: BTreeSet<Name>,
    /// The rules may give other answers than before, so the engine must ask them again.
    recheck: bool,
    /// The engine has more to decide.
    round: bool,
}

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

    pub(crate) fn handle(&mut self, news: News) {
        if self.phase == Phase::Listing {
            self.heard.insert(discriminant(&news));
        }
        let changed = match news {
            News::Pods(change) => return self.hear_of_pods(change),
            News::Written(write, outcome) => return self.hear_of_write(*write, outcome),
            News::Ran(subject, outcome) => return self.hear_of_errand(subject, outcome),
            News::BatchJobs(change) => return self.hear_of_batch_jobs(change),
            News::Slices(change) => return self.hear_of_slices(change),
            News::DeviceClasses(change) => return self.hear_of_device_classes(change),
            News::DeviceClaims(change) => return self.hear_of_device_claims(change),
            News::Windows(declared) => return self.windows.declare(declared),
            News::Config(config) => return self.configure(&config),
            News::Nodes(change) => {
                let changed = change.apply(&mut self.rules.lock().nodes);
                self.agenda.nodes.extend(changed.iter().cloned());
                for node in &changed {
                    self.errands.review(Subject::Node(node.clone()));
                }
                changed
            }
            News::Namespaces(change) => {
                let changed = change.apply(&mut self.rules.lock().namespaces);
                if !changed.is_empty() && self.is_ready() {
                    self.resubmit(|pod| changed.contains(&pod.metadata.namespace));
                    self.leave_recovery(|pod| changed.contains(&pod.metadata.namespace));
                }
                changed
            }
            News::Budgets(change) => {
                let rules = &mut *self.rules.lock();
                let changed = change.apply(&mut rules.budgets);
                let budgets = changed.iter().filter_map(|key| rules.budgets.get(key));
                rules.profiles.track_keys_of(budgets.filter_map(Budget::selector));
                changed
            }
            News::PodGroups(change) => self.hear_of_pod_groups(GroupApi::Coscheduling, change),
            News::OlderPodGroups(change) => {
                self.hear_of_pod_groups(GroupApi::OlderCoscheduling, change)
            }
            News::VolcanoGroups(change) => self.hear_of_pod_groups(GroupApi::Volcano, change),
            News::LeaderWorkerSets(change) => change.apply(&mut self.leader_worker_sets),
            News::PriorityClasses(change) => change.apply(&mut self.priority_classes),
            News::Claims(change) => self.change_storage(|all| change.apply(&mut all.claims)),
            News::Volumes(change) => self.change_storage(|all| change.apply(&mut all.volumes)),
            News::StorageClasses(change) => {
                self.change_storage(|all| change.apply(&mut all.classes))
            }
            News::CsiNodes(change) => self.change_storage(|all| change.apply(&mut all.csi_nodes)),
        };
        if !changed.is_empty() {
            self.rules.lock().forget_survey();
            self.agenda.recheck = true;
            self.wake_awaiting_objects();
        }
    }

    fn change_storage(&mut self, change: impl FnOnce(&mut Storage) -> Vec<Name>) -> Vec<Name> {
        let storage = &mut self.rules.lock().storage;
        let changed = change(storage);
        storage.drop_shown();
        changed
    }

    fn wake_awaiting_objects(&mut self) {
        self.agenda.pods.extend(take(&mut self.awaiting_objects));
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
        // No reservation is recorded. So all that waits has to be ahead of the trials before the
        // first round, or they would be promoted in the room that it is about to reserve again.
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

    fn pass_timers(&mut self) {
        while self.timers.first().is_some_and(|(at, _)| *at <= self.now) {
            match self.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Pod(pod)) => _ = self.agenda.pods.insert(pod),
                Some(Timer::Gang(gang)) => _ = self.agenda.gangs.insert(gang),
                Some(Timer::Job(job)) => _ = self.agenda.jobs.insert(job),
                Some(Timer::DeviceClaim(claim)) => _ = self.agenda.device_claims.insert(claim),
                Some(Timer::Report(pod)) => _ = self.agenda.reports.insert(pod),
                Some(Timer::Errand(subject)) => self.errands.review(subject),
                Some(Timer::Asking) => self.review_asking(),
                Some(Timer::KeptNodes) => self.survey_kept_nodes(),
                Some(Timer::RetryVolumeOn(claim, node)) => {
                    self.agenda.recheck |=
                        self.rules.lock().storage.refusals.remove(&(claim, node));
                }
                None => {}
            }
        }
    }

    /// Whether a time has come. If not, the timer is set for it.
    fn has_come(&mut self, time: Time, timer: Timer) -> bool {
        if self.now < time {
            self.timers.insert((time, timer));
        }
        time <= self.now
    }

    fn attend(&mut self) {
        self.attend_to_applications();
        self.reclassify_by_new_labels();
        while !self.agenda.is_clear() {
            for node in &take(&mut self.agenda.nodes) {
                self.attend_to_node(node);
            }
            for pod in take(&mut self.agenda.pods) {
                self.attend_to_pod(pod);
                self.recording.look_at(pod);
            }
            for claim in &take(&mut self.agenda.device_claims) {
                self.attend_to_device_claim(claim);
            }
            for gang in &take(&mut self.agenda.gangs) {
                self.attend_to_gang(gang);
                self.time_wait_for_owner(gang);
                self.review_phase(gang);
            }
            for job in take(&mut self.agenda.jobs) {
                self.attend_to_job(job);
                self.note_seats(job);
            }
            self.reclassify_by_new_labels();
        }
        if take(&mut self.agenda.recheck) {
            self.tell(Input::Recheck { node: None });
        }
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

impl Agenda {
    fn is_clear(&self) -> bool {
        self.nodes.is_empty()
            && self.pods.is_empty()
            && self.gangs.is_empty()
            && self.jobs.is_empty()
            && self.device_claims.is_empty()
    }
}
