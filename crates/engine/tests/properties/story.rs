//! Stories: a small, crowded cluster, and what happens to it.
//!
//! Every choice shrinks towards its first option, and every setting towards being absent.

use allot_engine::Outcome;
use allot_model::api::NewTerms;
use allot_model::{Config, JobSpec, NodeSpec, Span, TaskSet, Window};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, from_value, json};

/// Most stories have up to four, where work is most crowded.
const NODES: usize = 12;

#[derive(Debug, Clone)]
pub(crate) struct Story {
    pub(crate) config: Config,
    pub(crate) nodes: Vec<NodeSpec>,
    /// With each step, whether the next comes before any scheduling.
    pub(crate) steps: Vec<(Step, bool)>,
    pub(crate) steps_per_round: u64,
    pub(crate) setup: Setup,
}

/// How the engine is made.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Setup {
    /// It takes the paths of a large cluster.
    pub(crate) has_tiny_thresholds: bool,
    pub(crate) has_check: bool,
}

/// A `usize` picks among the nodes, jobs or attempts that there are at that point.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    Wait(Span),
    Submit {
        spec: Box<JobSpec>,
        user: &'static str,
        after: Option<usize>,
    },
    End(usize, Outcome),
    Cancel(usize),
    Scale(usize, u32),
    /// The whole job, or else these of its tasks.
    Hold(usize, Option<TaskSet>),
    Release(usize, Option<TaskSet>),
    CancelTasks(usize, TaskSet),
    Update(usize, NewTerms),
    NodeUp(NodeSpec),
    NodeDown(usize),
    NodeRemove(usize),
    NodeDrain(usize, bool),
    SlotsReady(usize, u32),
    Configure(Box<Config>),
    Restart,
    /// Its times count from now.
    AddWindow(Window),
    RemoveWindow(usize),
    /// A lost attempt turns out to be running.
    Adopt(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Holds {
    On,
    Off,
}

/// Stories with every feature.
pub(crate) fn stories() -> impl Strategy<Value = Story> {
    story(Holds::On)
}

/// Stories in which nothing reserves, claims or waits for locality, so order alone decides.
pub(crate) fn stories_without_holds() -> impl Strategy<Value = Story> {
    story(Holds::Off)
}

fn story(holds: Holds) -> impl Strategy<Value = Story> {
    let nodes = prop_oneof![3 => vec(node(), 1..=4), 1 => vec(node(), 5..=NODES)];
    let nodes = nodes.prop_map(|mut nodes| {
        for (index, node) in nodes.iter_mut().enumerate() {
            node.name = format!("n{index}").into();
        }
        nodes
    });
    let steps = vec((step(holds), prop::bool::weighted(0.3)), 1..60);
    let setup = (any::<bool>(), prop::bool::weighted(0.3))
        .prop_map(|(has_tiny_thresholds, has_check)| Setup { has_tiny_thresholds, has_check });
    (config(holds), nodes, steps, select(&[1000, 1, 3][..]), setup).prop_map(
        |(config, nodes, steps, steps_per_round, setup)| Story {
            config,
            nodes,
            steps,
            steps_per_round,
            setup,
        },
    )
}

fn step(holds: Holds) -> impl Strategy<Value = Step> {
    use Outcome::{Failed, Lost, Succeeded};
    let pick = || 0..64usize;
    let submit = (job(holds), select(&["ann", "bob"][..]), prop::option::weighted(0.05, pick()));
    let outcome = select(&[Succeeded, Succeeded, Succeeded, Failed, Lost][..]);
    let rare = prop_oneof![
        pick().prop_map(Step::Cancel),
        (pick(), 1..6u32).prop_map(|(job, tasks)| Step::Scale(job, tasks)),
        node().prop_map(Step::NodeUp),
        pick().prop_map(Step::NodeDown),
        pick().prop_map(Step::NodeRemove),
        (pick(), any::<bool>()).prop_map(|(node, draining)| Step::NodeDrain(node, draining)),
        (pick(), 0..5u32).prop_map(|(node, slots)| Step::SlotsReady(node, slots)),
        config(holds).prop_map(Box::new).prop_map(Step::Configure),
        Just(Step::Restart),
        pick().prop_map(Step::Adopt),
    ];
    let tasks = || select(&["0", "1-2", "0-4:2"][..]).prop_map(|text| text.parse().unwrap());
    let terms = object(vec![
        sometimes(0.4, "priority", json!([2, 0, -1])),
        sometimes(0.3, "time_limit", json!([60, 5])),
        sometimes(0.3, "queue", json!(["b", "c", "a.x"])),
        sometimes(0.2, "max_running", json!([1, 3])),
    ]);
    let change = prop_oneof![
        1 => (pick(), prop::option::of(tasks())).prop_map(|(job, tasks)| Step::Hold(job, tasks)),
        2 => (pick(), prop::option::of(tasks())).prop_map(|(job, tasks)| Step::Release(job, tasks)),
        1 => (pick(), tasks()).prop_map(|(job, tasks)| Step::CancelTasks(job, tasks)),
        3 => (pick(), terms).prop_map(|(job, terms)| Step::Update(job, from_value(terms).unwrap())),
    ];
    prop_oneof![
        4 => select(&[1, 3, 10, 40][..]).prop_map(Span::from_seconds).prop_map(Step::Wait),
        8 => submit.prop_map(|(spec, user, after)| Step::Submit { spec: spec.into(), user, after }),
        3 => (pick(), outcome).prop_map(|(attempt, outcome)| Step::End(attempt, outcome)),
        3 => rare,
        2 => change,
        1 => prop_oneof![3 => window().prop_map(Step::AddWindow), 1 => pick().prop_map(Step::RemoveWindow)],
    ]
}

type Setting = BoxedStrategy<Option<(&'static str, Value)>>;

/// With these odds, `key` has one of the values in the array `options`.
fn sometimes(odds: f64, key: &'static str, options: Value) -> Setting {
    let value = select(options.as_array().unwrap().clone()).prop_map(move |value| (key, value));
    if odds < 1.0 { prop::option::weighted(odds, value).boxed() } else { always(value) }
}

fn always(entry: impl Strategy<Value = (&'static str, Value)> + 'static) -> Setting {
    entry.prop_map(Some).boxed()
}

fn nested(key: &'static str, value: impl Strategy<Value = Value> + 'static) -> Setting {
    always(value.prop_map(move |value| (key, value)))
}

fn object(settings: Vec<Setting>) -> BoxedStrategy<Value> {
    settings.prop_map(|entries| entries.into_iter().flatten().collect()).boxed()
}

fn node() -> impl Strategy<Value = NodeSpec> {
    let resources = object(vec![
        sometimes(1.0, "cpu", json!([4, 2, 8])),
        sometimes(0.9, "memory", json!(["8Gi", "4Gi"])),
        sometimes(0.4, "gpu", json!([1, 2, 4])),
        sometimes(0.3, "licence", json!([1, 2])),
    ]);
    object(vec![
        sometimes(1.0, "name", (0..5).map(|index| format!("n{index}")).collect()),
        sometimes(1.0, "partition", json!(["default", "default", "default", "extra"])),
        nested("resources", resources),
        sometimes(0.9, "labels", json!([{"rack": "a"}, {"rack": "b"}])),
        sometimes(0.1, "taints", json!([["repair"]])),
        sometimes(0.2, "slots", json!([4, 2])),
        sometimes(0.2, "withdrawn_gpus", json!([[0], [0, 1]])),
    ])
    .prop_map(|node| from_value(node).unwrap())
}

fn window() -> impl Strategy<Value = Window> {
    let places = json!([
        {"nodes": ["n0"]}, {"nodes": ["n0", "n1", "n2"]}, {"selector": {"rack": "a"}}
    ]);
    let settings = object(vec![
        sometimes(1.0, "name", json!(["w0", "w1", "w2"])),
        sometimes(0.5, "queues", json!([["b"], ["a", "users"]])),
    ]);
    let times = (select(&[0, 5, 15, 50][..]), select(&[4, 30][..]));
    (select(places.as_array().unwrap().clone()), settings, times).prop_map(
        |(mut window, settings, (from, span))| {
            window.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
            (window["from"], window["until"]) = (json!(from), json!(from + span));
            from_value(window).unwrap()
        },
    )
}

fn request() -> BoxedStrategy<Value> {
    object(vec![
        sometimes(0.7, "cpu", json!([2, 0.5, 3, 4])),
        sometimes(0.3, "memory", json!(["1Gi", "3Gi"])),
        sometimes(0.2, "gpu", json!([1, 0.5, 0.3, 0.6, 2])),
        sometimes(0.05, "licence", json!([1])),
    ])
}

fn job(holds: Holds) -> impl Strategy<Value = JobSpec> {
    let group = |name| {
        let (name, tasks) = (sometimes(1.0, "name", json!([name])), json!([2]));
        object(vec![name, sometimes(0.5, "tasks", tasks), nested("resources", request())])
    };
    let groups = (group("head"), group("worker")).prop_map(|groups| ("groups", json!(groups)));
    object(vec![
        sometimes(
            1.0,
            "queue",
            json!(["b", "c", "a.x", "a.y", "b", "c", "a.x", "a.y", "spare", "own", "own"]),
        ),
        sometimes(0.2, "name", json!(["port"])),
        sometimes(0.15, "partition", json!(["extra"])),
        sometimes(0.3, "priority", json!([1, 2, -1])),
        sometimes(0.6, "tasks", json!([2, 3, 5])),
        sometimes(0.25, "gang", json!([true])),
        nested("resources", request()),
        prop::option::weighted(0.1, groups).boxed(),
        sometimes(0.4, "time_limit", json!([60, 20, 5])),
        sometimes(0.2, "retries", json!([1])),
        sometimes(0.1, "preemptible", json!([false])),
        sometimes(0.1, "selector", json!([{"rack": "a"}, {"rack": ["a", "b"]}])),
        sometimes(
            0.1,
            "prefer",
            json!([if holds == Holds::On { json!({"rack": "b"}) } else { json!({}) }]),
        ),
        sometimes(0.3, "tolerate", json!([["repair"]])),
        sometimes(0.1, "max_per_node", json!([1, 2])),
        sometimes(0.3, "same", json!(["rack"])),
        sometimes(0.15, "max_running", json!([1, 2])),
        sometimes(0.05, "whole_node", json!([true])),
        sometimes(0.05, "only_nodes", json!([["n0"], ["n1", "n2"]])),
        sometimes(0.05, "avoid_nodes", json!([["n0"]])),
        sometimes(0.05, "restart", json!([false])),
    ])
    .prop_map(|job| {
        let mut job: JobSpec = from_value(job).unwrap();
        job.queue = job.queue.filter(|queue| queue != "own");
        job.same = job.same.filter(|_| job.gang);
        job.max_running = job.max_running.filter(|_| !job.gang);
        job.tasks = if job.groups.is_empty() { job.tasks } else { 1 };
        job
    })
}

fn queue(name: &str, holds: Holds) -> Vec<Setting> {
    // The rules leave open how empty a queue is whose guarantee names several resources.
    let guarantees = match holds {
        Holds::On => json!([{"cpu": 2}, {"cpu": 4}, "25%", {"cpu": 3, "gpu": 1}, {"gpu": 1}]),
        Holds::Off => json!([{"cpu": 2}, {"cpu": 4}, {"cpu": "25%"}]),
    };
    // They also leave open what work a job is expected to be.
    let orders = if holds == Holds::On { json!(["fair", "short"]) } else { json!(["fair"]) };
    let reasons =
        json!([["priority"], ["fair_share"], ["guarantee", "fair_share", "priority"], []]);
    vec![
        sometimes(1.0, "name", json!([name])),
        sometimes(0.4, "weight", json!([2, 3, 0.5])),
        sometimes(0.6, "guaranteed", guarantees),
        sometimes(0.25, "max", json!([{"cpu": 4}, {"cpu": 6, "gpu": 1}, "50%"])),
        sometimes(0.1, "user_max", json!([{"cpu": 3}, {"gpu": 1}])),
        sometimes(0.1, "max_running_jobs", json!([1, 2])),
        sometimes(0.4, "order", orders),
        sometimes(0.25, "share_among_users", json!([true, true, false])),
        sometimes(0.1, "min_run_time", json!([4, 20])),
        sometimes(
            0.06,
            "budget",
            json!([{"cpu_hours": 0.02, "per": "day"}, {"gpu_hours": 0.003, "per": "day"}]),
        ),
        sometimes(0.04, "user_budget", json!([{"cpu_hours": 0.01, "per": "day"}])),
        sometimes(0.5, "preempt_for", reasons),
        sometimes(0.05, "preemption_fence", json!([true])),
        sometimes(0.05, "preemption_exempt", json!([true])),
        sometimes(0.8, "allow_non_preemptible", json!([true, true, true, "within_guarantee"])),
        sometimes(0.1, "partitions", json!([{"extra": {"max": "50%", "weight": 4}}])),
    ]
}

/// The queues are `a.x`, `a.y`, `b` and `c`. `spare` comes and goes, and has no settings. A job
/// that names no queue gets one under `users` that is made on demand.
fn config(holds: Holds) -> impl Strategy<Value = Config> {
    let leaf = |name| object(queue(name, holds));
    let mut parent = queue("a", holds);
    parent.push(nested("queues", vec![leaf("x"), leaf("y")].prop_map(Value::from)));
    let mut users = queue("users", holds);
    users.push(nested("template", object(queue("", holds).split_off(1))));
    let queues = (vec![object(parent), leaf("b"), leaf("c"), object(users)], any::<bool>());
    let rules = json!([[{"queue": "$requested"}, {"queue": "users.$user", "create": true}]]);
    let queues = queues.prop_map(|(queues, has_spare)| {
        queues.into_iter().chain(has_spare.then(|| json!({"name": "spare"}))).collect()
    });
    let partition = |name| {
        object(vec![
            sometimes(1.0, "name", json!([name])),
            sometimes(0.6, "exclusive", json!([name == "default"])),
            sometimes(0.6, "placement", json!(["spread", "least_fragmentation"])),
        ])
    };
    let (reservations, preemption_delay) = match holds {
        Holds::On => (json!([0, 64, 64, 1]), json!([0, 5])),
        Holds::Off => (json!([0]), json!(["1000d"])),
    };
    let scheduling = object(vec![
        sometimes(1.0, "max_reservations", reservations),
        sometimes(1.0, "reservation_delay", json!([0, 5])),
        sometimes(0.3, "reservation_timeout", json!([30])),
        sometimes(1.0, "preemption_delay", preemption_delay),
        sometimes(0.5, "backfill", json!(["evictable"])),
        sometimes(0.3, "fairness", json!(["past"])),
        sometimes(0.6, "usage_half_life", json!([20, 300])),
        sometimes(1.0, "grace_period", json!([2, 0, 10])),
    ]);
    object(vec![
        nested("scheduling", scheduling),
        nested("partitions", vec![partition("default"), partition("extra")].prop_map(Value::from)),
        nested("queues", queues),
        sometimes(1.0, "placement_rules", rules),
    ])
    .prop_map(|config| from_value(config).unwrap())
}
