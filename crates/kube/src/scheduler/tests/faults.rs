//! Seeded work under late news, failed writes, lost answers, expired watches and new leaders.

use std::collections::BTreeSet;

use allot_model::Span;
use fastrand::Rng;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::critical::daemon;
use super::gangs::driver;
use super::objects::{Edit, HOST, budget, namespace, node, pod, soft_spread};
use super::operators::{leader_worker_set, set_member, volcano_group, volcano_pod};
use super::overruling::guaranteed;
use super::placement::{toward, with_port};
use crate::names::ON_TRIAL;
use crate::scheduler::Scheduler;
use crate::scheduler::pods::State;

const NODES: [&str; 3] = ["n0", "n1", "n2"];
const CPUS: u32 = 6;
const GANG_SIZE: usize = 3;

struct Run {
    seed: u64,
    cluster: Cluster,
    random: Rng,
    /// Gangs of which a pod has finished, been evicted or lost its node, and which need not be whole.
    thinned: BTreeSet<String>,
}

#[test]
fn no_node_is_overfilled_and_all_ends_well() {
    let seeds = std::env::var("ALLOT_TEST_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let reservations = seed % 2 * 8;
        let has_trials = seed % 4 == 3;
        let more = if has_trials { "backfill: evictable, reservation_delay: 0s" } else { "" };
        let config = format!(
            "scheduling: {{preemption_delay: 1s, max_reservations: {reservations}, {more}}}"
        );
        // The max keeps out nothing that fits, but pods ask for nodes under it.
        let max =
            if has_operators(seed) { "queues: [{name: default, max: {cpu: 18}}]" } else { "" };
        let mut cluster = Cluster::new(&format!("{config}\n{max}"), &[CPUS; NODES.len()]);
        if has_operators(seed) {
            cluster.has_autoscaler = true;
            cluster.add([leader_worker_set("LeaderReady")]);
            cluster.add([volcano_group("etl", json!({"minResources": {"cpu": 7}}))]);
            cluster.hand_over();
        }
        if seed % 3 == 2 {
            cluster.declare("[{name: repair, nodes: [n0], from: 1150s, until: 1250s}]");
        }
        if is_contested(seed) {
            cluster.scheduler.settings.disruption_budget_timeout = Some(Span::from_seconds(1100));
            cluster.add([namespace("team").with(guaranteed(CPUS)), budget("db")]);
        }
        let mut run = Run { seed, cluster, random: Rng::with_seed(seed), thinned: BTreeSet::new() };
        for turn in 0..400 {
            run.take_turn(turn);
            run.assert_nodes_hold();
            run.cluster.scheduler.assert_no_pod_is_lost();
        }
        run.heal();
        run.assert_all_is_counted();
        run.assert_every_wait_is_explained();
        run.assert_marks_are_true();
        run.assert_gangs_are_whole();
        if reservations == 0 {
            run.assert_nothing_that_fits_waits();
        }
    }
}

impl Run {
    fn take_turn(&mut self, turn: u32) {
        let (cluster, random) = (&mut self.cluster, &mut self.random);
        match random.u32(0..100) {
            0..8 => self.create(turn),
            8..11 => self.remove(|_| true),
            11..17 => self.remove(is_terminating),
            17 => cluster.restart(),
            19 => cluster.save(),
            18 => cluster.relist(),
            20..26 => cluster.now = cluster.now + Span::from_milliseconds(random.u64(0..3000)),
            26 => cluster.now = cluster.now + Span::from_seconds(70),
            27 => {
                let name = NODES[random.usize(..NODES.len())];
                cluster.settle();
                match cluster.objects.contains_key(name) {
                    true => cluster.remove(name),
                    false => cluster.add([node(name, CPUS)]),
                }
                let stranded = self.pods_on(name).filter_map(gang_of).map(str::to_owned);
                self.thinned.extend(Vec::from_iter(stranded));
            }
            28..55 => cluster.deliver_some_news(random),
            55..80 => cluster.perform_some_write(random),
            80.. => cluster.deliver_some_answer(random),
        }
    }

    fn create(&mut self, turn: u32) {
        let (name, cpu) = (format!("p{turn}"), self.random.u32(1..=3));
        let named = |name: &str| json!({"metadata": {"name": name}});
        let one = pod(&name, cpu)
            .controlled_by("ReplicaSet", &name)
            .spec(json!({"priority": self.random.u32(0..3)}));
        let one = if is_contested(self.seed) { contesting(one, turn) } else { one };
        let pods = match self.random.u32(0..8) {
            0..3 if has_operators(self.seed) => vec![volcano_pod(&name, cpu, "etl")],
            7 if has_operators(self.seed) => vec![set_member(&name, cpu, "0")],
            6 if is_contested(self.seed) => vec![
                daemon(&name, cpu, NODES[turn as usize % NODES.len()])
                    .annotate("allot/restart", "false"),
            ],
            0 => vec![with_port(one)],
            1 => vec![
                one.within("default")
                    .label("app", "loner")
                    .spec(toward("podAntiAffinity", "loner")),
            ],
            2 | 3 => {
                let member = |index| one.clone().with(named(&format!("{name}-{index}")));
                (0..GANG_SIZE).map(|index| member(index).in_gang(&name, GANG_SIZE)).collect()
            }
            4 => vec![driver("placeholderTimeoutInSeconds=60").with(named(&name))],
            5 => {
                let executor = one.label("spark-app-selector", "pi");
                vec![executor.annotate("yunikorn.apache.org/task-group-name", "executor")]
            }
            _ => vec![one],
        };
        for pod in pods {
            if pod["metadata"]["labels"]["app"] == "db" {
                self.cluster.guarded.extend(pod["metadata"]["name"].as_str().map(str::to_owned));
            }
            self.cluster.store(pod);
        }
    }

    fn pods(&self) -> impl Iterator<Item = &Value> {
        let is_placeholder = |pod: &Value| pod["metadata"]["namespace"] == "allot";
        self.cluster.objects.values().filter(move |it| it["kind"] == "Pod" && !is_placeholder(it))
    }

    fn pods_on(&self, node: &str) -> impl Iterator<Item = &Value> {
        self.pods().filter(move |pod| pod["spec"]["nodeName"] == node)
    }

    fn remove(&mut self, is_meant: fn(&Value) -> bool) {
        let meant = Vec::from_iter(self.pods().filter(|pod| is_meant(pod)).cloned());
        if let Some(pod) = self.random.choice(meant) {
            self.thinned.extend(gang_of(&pod).map(str::to_owned));
            let name = pod["metadata"]["name"].as_str().unwrap();
            self.cluster.erase(name);
            if let Some(gang) = gang_of(&pod).filter(|_| self.random.u32(0..4) > 0) {
                let (spec, metadata) = (&pod["spec"], json!({"name": format!("{name}+")}));
                let same = json!({"containers": spec["containers"], "priority": spec["priority"]});
                let new = super::objects::pod("", 0).spec(same).with(json!({"metadata": metadata}));
                self.cluster.store(new.controlled_by("ReplicaSet", gang).in_gang(gang, GANG_SIZE));
            }
        }
    }

    fn heal(&mut self) {
        // Longer than seats are kept.
        let a_while = if has_operators(self.seed) { "1000s" } else { "100s" };
        for _ in 0..20 {
            self.cluster.wait(a_while);
            self.assert_nodes_hold();
            if !self.pods().any(is_terminating) {
                return self.cluster.wait(a_while);
            }
            while self.pods().any(is_terminating) {
                self.remove(is_terminating);
            }
        }
        panic!("evictions do not stop");
    }

    fn assert_nodes_hold(&self) {
        for node in NODES {
            assert!(fit_together(self.pods_on(node)), "{node} is overfilled");
        }
    }

    fn assert_all_is_counted(&self) {
        for shown in self.cluster.scheduler.nodes() {
            let name = &shown.status.spec.name;
            assert_eq!(
                shown.status.running_tasks as usize,
                self.pods_on(name).count(),
                "on {name}"
            );
        }
    }

    fn assert_every_wait_is_explained(&mut self) {
        let shown = self.cluster.shown_jobs(false);
        for pod in self.pods().filter(|pod| !is_bound(pod)) {
            let name =
                ["namespace", "name"].map(|key| pod["metadata"][key].as_str().unwrap()).join("/");
            let name = self.cluster.scheduler.resolve_name(&name).unwrap_or(name.into());
            assert!(shown.iter().any(|job| job.name == name), "{pod}");
            assert_eq!(pod["status"]["conditions"][0]["status"], "False", "{pod}");
        }
    }

    fn assert_marks_are_true(&mut self) {
        let jobs = self.cluster.shown_jobs(false);
        let attempts = jobs.iter().flat_map(|job| self.cluster.scheduler.attempts(job.id));
        for attempt in attempts.filter(|attempt| attempt.ended.is_none()) {
            let message = attempt.message.unwrap();
            let pod = &self.cluster.objects[message.trim_start_matches("pod ")];
            assert_eq!(
                pod["metadata"]["annotations"][ON_TRIAL] == "true",
                attempt.on_trial,
                "{pod}"
            );
        }
    }

    fn assert_gangs_are_whole(&self) {
        for gang in self.pods().filter_map(gang_of).filter(|gang| !self.thinned.contains(*gang)) {
            let members = self.pods().filter(|pod| gang_of(pod) == Some(gang));
            let bound = members.filter(|pod| is_bound(pod)).count();
            assert!(bound == 0 || bound == GANG_SIZE, "{bound} pods of {gang} are bound");
        }
    }

    fn assert_nothing_that_fits_waits(&self) {
        let is_single =
            |pod: &Value| gang_of(pod).is_none() && pod["metadata"]["annotations"].is_null();
        for pod in self.pods().filter(|pod| is_single(pod) && !is_bound(pod)) {
            for node in NODES.iter().filter(|name| self.cluster.objects.contains_key(**name)) {
                assert!(!fit_together(self.pods_on(node).chain([pod])), "{pod} fits {node}");
            }
        }
    }
}

impl Scheduler {
    /// Each pod is in the engine, is kept from it for a reason, or is about to be one of these.
    fn assert_no_pod_is_lost(&self) {
        for (id, its) in self.pods.iter().filter(|_| self.is_ready()) {
            let is_due = !self.agenda.is_clear();
            let has_place = its.state != State::New || its.is_going() || is_due;
            assert!(has_place, "{id:?} is lost: {:?}", its.pod);
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("with seed {}: {}", self.seed, self.cluster.done().join(", "));
        }
    }
}

/// Whether a run has guarantees, disruption budgets, preferences and critical pods.
fn is_contested(seed: u64) -> bool {
    seed % 5 >= 3
}

/// Whether a run has gangs whose later pods are guessed, and signals for autoscalers.
fn has_operators(seed: u64) -> bool {
    seed % 5 == 2
}

fn contesting(pod: Value, turn: u32) -> Value {
    match turn % 3 {
        0 => pod.within("team"),
        _ => pod.label("app", "db").spec(soft_spread("db", HOST)),
    }
}

fn fit_together<'a>(pods: impl Iterator<Item = &'a Value>) -> bool {
    let (mut cpus, mut ports, mut loners) = (0, 0, 0);
    for pod in pods {
        let container = &pod["spec"]["containers"][0];
        cpus += container["resources"]["requests"]["cpu"].as_str().unwrap().parse::<u32>().unwrap();
        ports += u32::from(container["ports"].is_array());
        loners += u32::from(pod["metadata"]["labels"]["app"] == "loner");
    }
    cpus <= CPUS && ports <= 1 && loners <= 1
}

fn gang_of(pod: &Value) -> Option<&str> {
    pod["metadata"]["labels"]["allot/gang"].as_str()
}

fn is_bound(pod: &Value) -> bool {
    pod["spec"]["nodeName"].is_string()
}

fn is_terminating(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_string()
}
