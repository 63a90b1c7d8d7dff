//! A stand-in for the API server, with the scheduler that watches it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use allot_api::Sight;
use allot_model::api::{JobFilter, JobSummary};
use allot_model::{JobId, Span, Time, Window, YamlFile};
use serde_json::{Value, from_value, json};

use super::objects::{Edit, namespace, node};
use crate::config::Parsed;
use crate::names::ON_TRIAL;
use crate::object::{Change, Kind, SELECTED_NODE};
use crate::past::Past;
use crate::scheduler::{News, Scheduler, Settings};
use crate::write::{Action, Refusal, Write};

pub(super) const NOTHING: [&str; 0] = [];
const KINDS: &[&str] = &[
    "Pod",
    "Node",
    "Namespace",
    "PodDisruptionBudget",
    "PodGroup",
    "OlderPodGroup",
    "VolcanoGroup",
    "LeaderWorkerSet",
    "PriorityClass",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
    "ResourceSlice",
    "DeviceClass",
    "ResourceClaim",
    "Job",
];

pub(super) struct Cluster {
    pub(super) scheduler: Scheduler,
    /// For the next leader.
    pub(super) has_autoscaler: bool,
    pub(super) now: Time,
    config: Arc<Parsed>,
    /// Absent: they cannot be read.
    pub(super) windows: Option<Vec<Window>>,
    /// The past, as it was last saved.
    saved: Option<Vec<u8>>,
    /// By name, which no two objects share.
    pub(super) objects: BTreeMap<String, Value>,
    made: u64,
    version: u64,
    /// What is on its way: from the watches, to the API server, and back from it.
    pub(super) changes: VecDeque<News>,
    pub(super) writes: Vec<Write>,
    pub(super) answers: Vec<News>,
    /// How many writes have reached the API server.
    pub(super) requests: usize,
    /// Writes that are refused for good, such as `bind a`.
    pub(super) forbidden: BTreeSet<String>,
    /// Pods whose eviction is refused for a disruption budget.
    pub(super) guarded: BTreeSet<String>,
    done: Vec<String>,
    pub(super) events: Vec<String>,
    /// That of each pod's last Event.
    messages: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
enum Seen {
    All,
    Put,
    Gone,
}

impl Cluster {
    /// Nodes `n0`, `n1` and so on, with so many CPUs.
    pub(super) fn new(config: &str, cpus: &[u32]) -> Self {
        let mut cluster = Self {
            scheduler: new_scheduler(Past::default(), false),
            has_autoscaler: false,
            now: Time::from_milliseconds(1_000_000),
            config: Arc::new(crate::config::parse("", config.as_bytes()).unwrap()),
            windows: Some(Vec::new()),
            saved: None,
            objects: BTreeMap::new(),
            made: 0,
            version: 0,
            changes: VecDeque::new(),
            writes: Vec::new(),
            answers: Vec::new(),
            requests: 0,
            forbidden: BTreeSet::new(),
            guarded: BTreeSet::new(),
            done: Vec::new(),
            events: Vec::new(),
            messages: BTreeMap::new(),
        };
        cluster.store(namespace("default"));
        for (index, cpu) in cpus.iter().enumerate() {
            cluster.store(node(&format!("n{index}"), *cpu));
        }
        cluster.restart();
        cluster.settle();
        cluster
    }

    /// A new leader. All that was on its way is lost.
    pub(super) fn restart(&mut self) {
        let past = self.saved.as_ref().map(|bytes| Past::unpack(bytes).unwrap());
        let timeout = self.scheduler.settings.disruption_budget_timeout;
        self.scheduler = new_scheduler(past.unwrap_or_default(), self.has_autoscaler);
        self.scheduler.settings.disruption_budget_timeout = timeout;
        (self.writes, self.answers) = (Vec::new(), Vec::new());
        self.relist();
        self.changes.push_back(News::Windows(self.windows.clone()));
        self.changes.push_back(News::Config(self.config.clone()));
    }

    pub(super) fn configure(&mut self, config: &str) {
        self.config = Arc::new(crate::config::parse("", config.as_bytes()).unwrap());
        self.changes.push_back(News::Config(self.config.clone()));
        self.settle();
    }

    /// Saves the past, if the scheduler says that it has changed.
    pub(super) fn save(&mut self) {
        self.scheduler.set_time(self.now);
        if self.scheduler.is_ready() && self.scheduler.take_news_of_past() {
            self.saved = Some(self.scheduler.past().pack(&self.config.config).unwrap().bytes);
        }
    }

    /// A clean stop, and a new leader.
    pub(super) fn hand_over(&mut self) {
        self.save();
        self.restart();
        self.settle();
    }

    /// Their times are spans since 1970, as in a scenario. A cluster begins at 1000s.
    pub(super) fn declare(&mut self, windows: &str) {
        self.windows = YamlFile::read("windows", windows.as_bytes()).unwrap().parse().unwrap();
        self.changes.push_back(News::Windows(self.windows.clone()));
        self.settle();
    }

    /// The watches lose what they had yet to deliver, and list again.
    pub(super) fn relist(&mut self) {
        self.changes.retain(|news| matches!(news, News::Config(_) | News::Windows(_)));
        for &kind in KINDS {
            let all = self.objects.values().filter(|object| kind_of(object) == kind);
            self.changes.push_back(news(kind, Seen::All, all.cloned().collect()));
        }
    }

    /// Creates or replaces an object.
    pub(super) fn store(&mut self, mut object: Value) {
        if object["metadata"]["uid"].is_null() {
            self.made += 1;
            let created = k8s_openapi::jiff::Timestamp::from_second(self.made as i64).unwrap();
            let metadata = json!({"uid": self.made.to_string(), "creationTimestamp": created});
            object = object.with(json!({"metadata": metadata}));
        }
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        let kind = kind_of(&object);
        self.changes.push_back(news(kind, Seen::Put, json!([object])));
        self.objects.insert(object["metadata"]["name"].as_str().unwrap().to_owned(), object);
    }

    pub(super) fn patch(&mut self, name: &str, patch: Value) {
        self.store(self.objects[name].clone().with(patch));
    }

    pub(super) fn erase(&mut self, name: &str) {
        let object = self.objects.remove(name).unwrap();
        self.changes.push_back(news(kind_of(&object), Seen::Gone, json!([object])));
    }

    pub(super) fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.store(object);
        }
        self.settle();
    }

    pub(super) fn change(&mut self, name: &str, patch: Value) {
        self.patch(name, patch);
        self.settle();
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.erase(name);
        self.settle();
    }

    pub(super) fn step(&mut self, news: impl IntoIterator<Item = News>) {
        self.scheduler.set_time(self.now);
        for news in news {
            self.scheduler.handle(news);
        }
        self.writes.extend(self.scheduler.step());
        for errand in self.scheduler.take_errands() {
            self.run(errand);
        }
    }

    /// Until nothing is on its way, and the scheduler waits.
    pub(super) fn settle(&mut self) {
        for _ in 0..1000 {
            let news = Vec::from_iter(self.answers.drain(..).chain(self.changes.drain(..)));
            self.step(news);
            if self.writes.is_empty()
                && self.answers.is_empty()
                && self.scheduler.next_deadline().is_none_or(|at| at > self.now)
            {
                return;
            }
            for write in std::mem::take(&mut self.writes) {
                let outcome = self.perform(&write);
                self.answers.push(News::Written(Box::new(write), outcome));
            }
        }
        panic!("the scheduler does not come to rest");
    }

    pub(super) fn wait(&mut self, span: &str) {
        let until = self.now + span.parse::<Span>().unwrap();
        self.settle();
        while let Some(deadline) = self.scheduler.next_deadline().filter(|at| *at <= until) {
            self.now = deadline;
            self.settle();
        }
        self.now = until;
    }

    pub(super) fn perform(
        &mut self,
        Write { target, action, event, .. }: &Write,
    ) -> Result<(), Refusal> {
        let refuse =
            |is_final, message: &str| Err(Refusal { is_final, message: message.to_owned() });
        let name = &*target.name;
        self.requests += 1;
        if !self.objects.contains_key(name) {
            return refuse(false, "not found");
        } else if self.forbidden.contains(&format!("{} {name}", action.verb())) {
            return refuse(true, "forbidden");
        }
        let is_bound = self.node_of(name).is_some();
        let line = match action {
            Action::Bind { .. } | Action::Report { .. } if is_bound => {
                return refuse(false, "conflict");
            }
            Action::Bind { node, .. } => {
                let mut pod = self.objects[name].clone().spec(json!({"nodeName": node}));
                pod = action
                    .annotations()
                    .iter()
                    .fold(pod, |pod, (key, value)| pod.annotate(key, value));
                let at =
                    k8s_openapi::jiff::Timestamp::from_millisecond(self.now.milliseconds() as i64);
                let met = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at.unwrap()});
                self.store(pod.with(json!({"status": {"phase": "Running", "conditions": [met]}})));
                Some(format!("bind {name} {node}"))
            }
            Action::MarkTrial(on_trial) => {
                self.patch(name, json!({}).annotate(ON_TRIAL, if *on_trial { "true" } else { "" }));
                Some(format!("{} {name}", if *on_trial { "mark" } else { "unmark" }))
            }
            Action::Nominate(node) => {
                self.patch(name, json!({"status": {"nominatedNodeName": node}}));
                Some(format!("nominate {name} {}", node.as_deref().unwrap_or("none")))
            }
            Action::Evict { .. } if self.guarded.contains(name) => {
                return refuse(true, "it would violate the pod's disruption budget");
            }
            Action::Evict { .. } | Action::Delete | Action::Disrupt { .. } => {
                self.patch(
                    name,
                    json!({"metadata": {"deletionTimestamp": "1970-01-02T00:00:00Z"}}),
                );
                Some(format!("{} {name}", action.verb()))
            }
            Action::Fail { reason, .. } => {
                self.erase(name);
                Some(format!("fail {name} {reason}"))
            }
            Action::SelectNode { claim, node } => {
                self.patch(&claim.name, json!({}).annotate(SELECTED_NODE, node));
                Some(format!("select {} {node}", claim.name))
            }
            Action::KeepVolume { claim, volume } => {
                let reference = json!({"namespace": "default", "name": claim.name});
                self.patch(&volume.name, json!({"spec": {"claimRef": reference}}));
                Some(format!("keep {} {}", claim.name, volume.name))
            }
            Action::ChangeClaim { claim, change } => Some(self.change_claim(claim, change)?),
            Action::Report { condition, .. } => {
                let unmet = json!({"type": "PodScheduled", "status": "False"})
                    .with(json!({"reason": condition.reason, "message": condition.message}));
                self.patch(name, json!({"status": {"conditions": [unmet]}}));
                None
            }
        };
        self.done.extend(line);
        self.events.extend(event.iter().map(|event| format!("{name} {}", event.reason)));
        if let Some(event) = event {
            self.messages.insert(name.to_owned(), event.message.clone());
        }
        Ok(())
    }

    pub(super) fn last_message(&self, pod: &str) -> &str {
        &self.messages[pod]
    }

    /// The writes since the last call, such as `bind a n0`, without those of conditions.
    pub(super) fn done(&mut self) -> Vec<String> {
        std::mem::take(&mut self.done)
    }

    pub(super) fn node_of(&self, pod: &str) -> Option<&str> {
        self.objects[pod]["spec"]["nodeName"].as_str()
    }

    /// Lets the pod's condition be written, and checks it.
    #[track_caller]
    pub(super) fn assert_waits(&mut self, pod: &str, reason: &str, words: &str) {
        self.wait("1s");
        let condition = &self.objects[pod]["status"]["conditions"][0];
        let has_words = condition["message"].as_str().is_some_and(|text| text.contains(words));
        assert!(condition["reason"] == reason && has_words, "{pod} has {condition}");
    }

    /// Each of the engine's jobs as `NAME QUEUE USER`.
    pub(super) fn jobs(&self) -> Vec<String> {
        let jobs = self.scheduler.jobs.values();
        jobs.map(|job| format!("{} {} {}", job.name, job.route.queue, job.user)).collect()
    }

    /// As people see them. With `all`, also those that have ended.
    pub(super) fn shown_jobs(&mut self, all: bool) -> Vec<JobSummary> {
        let filter = JobFilter { all, ..JobFilter::default() };
        self.scheduler.list_jobs(&Sight::Everything, filter, JobId(0), u32::MAX)
    }
}

fn new_scheduler(past: Past, has_autoscaler: bool) -> Scheduler {
    let settings = Settings {
        name: "allot".to_owned(),
        other_names: ["yunikorn", "volcano"].map(str::to_owned).into(),
        partition_label: "allot/partition".to_owned(),
        bind_timeout: Span::from_seconds(60),
        disruption_budget_timeout: None,
        repair_timeout: Span::from_seconds(900),
        scheduled_events: true,
        device_resources: vec!["gpu.nvidia.com/mig=mig".parse().unwrap()],
        makes_placeholders: has_autoscaler,
        annotates_nodes: has_autoscaler,
        namespace: "allot".to_owned(),
        own_pod: None,
    };
    Scheduler::new(settings, Arc::default(), past)
}

/// Three APIs have a PodGroup.
fn kind_of(object: &Value) -> &str {
    match object["apiVersion"].as_str() {
        Some("scheduling.sigs.k8s.io/v1alpha1") => "OlderPodGroup",
        Some("scheduling.volcano.sh/v1beta1") => "VolcanoGroup",
        _ => object["kind"].as_str().unwrap(),
    }
}

fn news(kind: &str, seen: Seen, objects: Value) -> News {
    fn change<K: Kind>(seen: Seen, objects: Value) -> Change<K> {
        let mut objects: Vec<K> = from_value(objects).unwrap();
        match seen {
            Seen::All => Change::All(objects),
            Seen::Put => Change::Put(Box::new(objects.remove(0))),
            Seen::Gone => Change::Gone(Box::new(objects.remove(0))),
        }
    }
    match kind {
        "Pod" => News::Pods(change(seen, objects)),
        "Node" => News::Nodes(change(seen, objects)),
        "Namespace" => News::Namespaces(change(seen, objects)),
        "PodDisruptionBudget" => News::Budgets(change(seen, objects)),
        "PodGroup" => News::PodGroups(change(seen, objects)),
        "OlderPodGroup" => News::OlderPodGroups(change(seen, objects)),
        "VolcanoGroup" => News::VolcanoGroups(change(seen, objects)),
        "LeaderWorkerSet" => News::LeaderWorkerSets(change(seen, objects)),
        "PriorityClass" => News::PriorityClasses(change(seen, objects)),
        "PersistentVolumeClaim" => News::Claims(change(seen, objects)),
        "PersistentVolume" => News::Volumes(change(seen, objects)),
        "StorageClass" => News::StorageClasses(change(seen, objects)),
        "CSINode" => News::CsiNodes(change(seen, objects)),
        "ResourceSlice" => News::Slices(change(seen, objects)),
        "DeviceClass" => News::DeviceClasses(change(seen, objects)),
        "ResourceClaim" => News::DeviceClaims(change(seen, objects)),
        "Job" => News::BatchJobs(change(seen, objects)),
        _ => panic!("no watch shows a {kind}"),
    }
}
