//! Workloads that keep a cluster overfull while they use any mix of the costly features.

use allot_model::{Span, Time};
use fastrand::Rng;
use serde_json::{Value, from_value, json};

use crate::play::{Arrival, Workload};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    /// One for each user, made on demand. Otherwise there are four.
    QueuePerUser,
    Guarantees,
    FairShare,
    PriorityPreemption,
    Priorities,
    QueueMax,
    /// One max over all queues.
    ParentMax,
    UserMax,
    RunningJobs,
    FairOrder,
    NoReservations,
    TimeLimits,
    /// No two jobs ask for the same memory.
    Unlike,
    GpuShares,
    ManyTasks,
    Gangs,
    Selectors,
    /// Some jobs that no node could run.
    Misfits,
    Trials,
    ShortFirst,
    PastFairness,
    UserSharing,
    MinRunTime,
    /// One for each user, which the busier ones use up.
    Budgets,
    /// A third of the nodes are kept for nobody for a while.
    Windows,
}

use Feature::*;

const ALL: [Feature; 25] = [
    QueuePerUser,
    Guarantees,
    FairShare,
    PriorityPreemption,
    Priorities,
    QueueMax,
    ParentMax,
    UserMax,
    RunningJobs,
    FairOrder,
    NoReservations,
    TimeLimits,
    Unlike,
    GpuShares,
    ManyTasks,
    Gangs,
    Selectors,
    Misfits,
    Trials,
    ShortFirst,
    PastFairness,
    UserSharing,
    MinRunTime,
    Budgets,
    Windows,
];

const NODES_PER_RACK: u32 = 10;
const USERS_PER_NODE: u32 = 2;
const JOBS_PER_NODE: u32 = 15;
/// The jobs arrive within so many seconds, and the workload goes on for as many again.
const ARRIVALS: u64 = 600;

pub(crate) fn features(seed: u64) -> Vec<Feature> {
    let mut random = Rng::with_seed(seed);
    ALL.into_iter().filter(|_| random.u32(..5) < 2).collect()
}

/// Users and jobs grow with the nodes, and the jobs arrive in the same time.
pub(crate) fn workload(features: &[Feature], nodes: u32) -> Workload {
    let mut random = Rng::with_seed(1);
    let node = |at: u32| {
        let labels =
            json!({"rack": format!("r{}", at / NODES_PER_RACK), "zone": format!("z{}", at % 3)});
        let resources = json!({"cpu": 32, "memory": "256Gi", "gpu": 4});
        let spec = json!({"name": format!("n{at}"), "partition": "default", "resources": resources, "labels": labels});
        from_value(spec).unwrap()
    };
    let mut jobs: Vec<_> =
        (0..nodes * JOBS_PER_NODE).map(|_| arrival(features, nodes, &mut random)).collect();
    jobs.sort_by_key(|job| job.at);
    let config = from_value(config(features, nodes)).unwrap();
    let window = || {
        from_value(json!({"name": "w", "selector": {"zone": "z0"}, "from": 500, "until": 800}))
            .unwrap()
    };
    Workload {
        config,
        nodes: (0..nodes).map(node).collect(),
        jobs,
        windows: Vec::from_iter(features.contains(&Windows).then(window)),
        until: Time::ZERO + Span::from_seconds(2 * ARRIVALS),
    }
}

fn config(features: &[Feature], nodes: u32) -> Value {
    let has = |feature| features.contains(&feature);
    let queues = if has(QueuePerUser) { nodes * USERS_PER_NODE } else { 4 };
    let share = |percent: u32| (nodes * 32 * percent / 100 / queues).max(1);
    let (mut leaf, mut parent) = (json!({}), json!({"name": "all"}));
    if has(Guarantees) {
        leaf["guaranteed"] = json!({"cpu": share(100)});
        if has(GpuShares) {
            leaf["guaranteed"]["gpu"] = json!(nodes * 4 / queues);
        }
    }
    if has(QueueMax) {
        leaf["max"] = json!({"cpu": share(120).max(32)});
    }
    if has(ParentMax) {
        parent["max"] = json!({"cpu": "80%"});
    }
    if has(UserMax) {
        parent["user_max"] = json!({"cpu": 24});
    }
    if has(RunningJobs) {
        parent["max_running_jobs"] = json!(nodes * 5);
    }
    if has(FairOrder) {
        leaf["order"] = json!("fair");
    }
    if has(ShortFirst) {
        leaf["order"] = json!("short");
    }
    parent["share_among_users"] = json!(has(UserSharing));
    if has(MinRunTime) {
        parent["min_run_time"] = json!("2m");
    }
    if has(Budgets) {
        parent["user_budget"] = json!({"cpu_hours": 3, "per": "day"});
    }
    let reasons =
        [(Guarantees, "guarantee"), (FairShare, "fair_share"), (PriorityPreemption, "priority")];
    parent["preempt_for"] =
        reasons.iter().filter(|(feature, _)| has(*feature)).map(|it| it.1).collect();
    let mut config =
        json!({"scheduling": {"max_reservations": if has(NoReservations) { 0 } else { 64 }}});
    if has(Trials) {
        config["scheduling"]["backfill"] = json!("evictable");
    }
    if has(PastFairness) {
        config["scheduling"]["fairness"] = json!("past");
    }
    if has(QueuePerUser) {
        parent["template"] = leaf;
        config["placement_rules"] = json!([{"queue": "all.$user", "create": true}]);
    } else {
        let named = |at| {
            leaf["name"] = json!(format!("q{at}"));
            leaf.clone()
        };
        parent["queues"] = (0..queues).map(named).collect();
    }
    config["queues"] = json!([parent]);
    config
}

fn arrival(features: &[Feature], nodes: u32, random: &mut Rng) -> Arrival {
    let has = |feature| features.contains(&feature);
    let (second, user) = (random.u64(..ARRIVALS), random.u32(..nodes * USERS_PER_NODE));
    let (cpu, runtime) = ([1, 2, 4, 8, 16][random.usize(..5)], random.u64(100..800));
    let mut spec = json!({"resources": {"cpu": cpu}});
    if !has(QueuePerUser) {
        // The queues come one after another, so each finds the others borrowing.
        spec["queue"] = json!(format!("all.q{}", (second * 4 / ARRIVALS + random.u64(..2)) % 4));
    }
    if has(Unlike) {
        spec["resources"]["memory"] = json!(random.u64(1 << 30..cpu << 33));
    }
    if has(GpuShares) && random.bool() {
        spec["resources"]["gpu"] = json!([0.1, 0.25, 0.33, 0.5, 0.7, 1.0, 2.0][random.usize(..7)]);
    }
    if has(Priorities) {
        spec["priority"] = json!(random.u32(..4));
    }
    if has(TimeLimits) {
        spec["time_limit"] = json!(runtime + random.u64(1..400));
    }
    if has(Selectors) && random.u32(..3) == 0 {
        spec["selector"] = match random.bool() {
            true => json!({"zone": format!("z{}", random.u32(..3))}),
            false => json!({"rack": format!("r{}", random.u32(..nodes / NODES_PER_RACK))}),
        };
    }
    if has(Gangs) && random.u32(..10) == 0 {
        (spec["gang"], spec["tasks"]) = (json!(true), json!(2 << random.u32(..3)));
        if random.bool() {
            spec["same"] = json!("rack");
        }
    } else if has(ManyTasks) {
        spec["tasks"] = json!(random.u32(1..=4));
    }
    if has(Misfits) && random.u32(..20) == 0 {
        spec["resources"]["memory"] = json!(random.u64(257 << 30..512 << 30));
    }
    Arrival {
        at: Time::ZERO + Span::from_milliseconds(second * 1000 + random.u64(..1000)),
        user: format!("u{user}"),
        spec: from_value(spec).unwrap(),
        runtime: Span::from_seconds(runtime),
    }
}
