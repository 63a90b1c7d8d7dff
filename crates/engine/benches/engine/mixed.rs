//! A large cluster of unlike nodes, queues and jobs, kept full as its tasks end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use allot_engine::{Decision, Input, Outcome, Steps};
use allot_model::{AttemptId, JobSpec, MEMORY, Span, Time};
use fastrand::Rng;
use serde_json::{Value, from_value, json};

use crate::Result;
use crate::cluster::{Cluster, job, started};

/// CPUs, gibibytes, GPUs and their model.
const NODE_KINDS: [(u32, u32, u32, &str); 10] = [
    (32, 128, 0, ""),
    (48, 192, 0, ""),
    (64, 256, 0, ""),
    (64, 512, 0, ""),
    (96, 384, 0, ""),
    (128, 512, 0, ""),
    (128, 1024, 0, ""),
    (32, 256, 4, "T4"),
    (96, 768, 8, "A100"),
    (128, 1024, 8, "H100"),
];
const SHAPES: usize = 200;
const USERS_PER_LEAF: u32 = 3;
const JOBS_PER_URGENT_JOB: u32 = 20;
const JOBS_PER_PROTECTED_JOB: u64 = 50;
const JOBS_PER_WIDE_GANG: u32 = 1000;
/// Each keeps one rack for a minute, for nobody or for one queue.
const WINDOWS: usize = 6;
/// The ends within this span come in one round.
const TICK: Span = Span::from_milliseconds(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variant {
    Plain,
    /// Each job asks for up to a quarter less memory than its shape, by the byte.
    Unlike,
    /// With guarantees, maxes, user limits, priorities, all preemption, and some wide gangs.
    Contended,
    /// That, with trials, short work first, past fairness among users, budgets, a minimum run time,
    /// protected work and windows.
    Everything,
}

impl Variant {
    fn is_contended(self) -> bool {
        matches!(self, Self::Contended | Self::Everything)
    }
}

/// What some time of [`Mixed::churn`] brought.
#[derive(Default)]
pub(crate) struct Churn {
    pub(crate) placements: usize,
    pub(crate) evictions: usize,
    /// How long each round took, with the ends that led to it.
    pub(crate) rounds: Vec<Duration>,
}

impl Churn {
    pub(crate) fn rate(&self) -> f64 {
        self.placements as f64 / self.rounds.iter().sum::<Duration>().as_secs_f64()
    }
}

pub(crate) struct Mixed {
    pub(crate) cluster: Cluster,
    random: Rng,
    shapes: Vec<JobSpec>,
    variant: Variant,
    leaves: Vec<String>,
    /// How long each job's tasks run.
    runtimes: Vec<Span>,
    /// With whether it was told to stop. Such an attempt is here twice, and its second end is ignored.
    ends: BinaryHeap<Reverse<(Time, AttemptId, bool)>>,
}

impl Mixed {
    /// It has one leaf queue for every 50 nodes, three deep, and is nearly full.
    pub(crate) fn full(nodes: usize, variant: Variant) -> Result<Self> {
        let leaf = |at| format!("q{}.q{}.q{}", at / 100, at / 10 % 10, at % 10);
        let mut random = Rng::with_seed(1);
        let mut mixed = Self {
            cluster: Cluster::new(config(nodes, variant))?,
            shapes: (0..SHAPES).map(|_| shape(&mut random)).collect::<Result<_>>()?,
            random,
            variant,
            leaves: (0..nodes / 50).map(leaf).collect(),
            runtimes: Vec::new(),
            ends: BinaryHeap::new(),
        };
        for index in 0..nodes {
            mixed.cluster.add_node(node(index))?;
        }
        for rack in (0..WINDOWS).filter(|_| variant == Variant::Everything) {
            let (from, queues) = (60 + 30 * rack, &mixed.leaves[..rack % 2]);
            let window = json!({
                "name": format!("w{rack}"), "selector": {"rack": format!("r{rack}")},
                "from": from, "until": from + 60, "queues": queues,
            });
            mixed.cluster.tell(Input::AddWindow(&from_value(window)?))?;
        }
        mixed.add_waiting(nodes * 8)?;
        // As in a cluster that has long been running, the first tasks are part of the way through.
        for attempt in mixed.cluster.schedule() {
            let runtime = mixed.runtimes[attempt.job.0 as usize].milliseconds();
            let left = Span::from_milliseconds(Rng::with_seed(attempt.job.0).u64(..runtime));
            mixed.ends.push(Reverse((Time::ZERO + left, attempt, false)));
        }
        Ok(mixed)
    }

    pub(crate) fn add_waiting(&mut self, jobs: usize) -> Result<()> {
        for _ in 0..jobs {
            let mut spec = self.shapes[self.random.usize(..SHAPES)].clone();
            let leaf = self.random.usize(..self.leaves.len());
            spec.queue = Some(self.leaves[leaf].clone());
            let mut user = "user".to_owned();
            if self.variant.is_contended() {
                user = format!("u{leaf}-{}", self.random.u32(..USERS_PER_LEAF));
                spec.priority = (self.random.u32(..JOBS_PER_URGENT_JOB) == 0).into();
                spec.preemptible = self.variant != Variant::Everything
                    || !self.cluster.jobs.is_multiple_of(JOBS_PER_PROTECTED_JOB);
                if self.random.u32(..JOBS_PER_WIDE_GANG) == 0 {
                    (spec.gang, spec.tasks, spec.same) = (true, 16 << self.random.u32(..6), None);
                    spec.resources = from_value(json!({"cpu": 4, "memory": "16Gi"}))?;
                }
            } else if self.variant == Variant::Unlike {
                let memory = spec.resources.get(MEMORY).unwrap_or_default();
                spec.resources.set(MEMORY, memory - self.random.u64(..memory / 4));
            }
            let longest = spec.time_limit.map_or(1_200_000, Span::milliseconds);
            self.runtimes.push(Span::from_milliseconds(self.random.u64(longest / 10..longest)));
            self.cluster.submit_as(&user, &spec)?;
        }
        Ok(())
    }

    /// Lets time pass. A new job arrives for each that is done.
    pub(crate) fn churn(&mut self, span: Span) -> Result<Churn> {
        let (until, mut churn) = (self.cluster.now + span, Churn::default());
        while self.cluster.now < until {
            let (now, mut ended) = (self.cluster.now + TICK, Vec::new());
            while self.ends.peek().is_some_and(|Reverse((at, ..))| *at <= now) {
                ended.extend(
                    self.ends.pop().map(|Reverse((_, attempt, is_told))| (attempt, is_told)),
                );
            }
            self.cluster.now = now;
            let (mut unfinished, mut done) = (true, 0);
            while unfinished {
                let began = Instant::now();
                for (attempt, is_told) in ended.drain(..) {
                    let outcome = if is_told { Outcome::Stopped } else { Outcome::Succeeded };
                    self.cluster.tell(Input::Ended { attempt, outcome })?;
                }
                let batch = self.cluster.engine.schedule(now, Steps::LIVE);
                churn.rounds.push(began.elapsed());
                for attempt in batch.decisions.iter().flat_map(started) {
                    self.ends.push(Reverse((
                        now + self.runtimes[attempt.job.0 as usize],
                        attempt,
                        false,
                    )));
                    churn.placements += 1;
                }
                for decision in &batch.decisions {
                    if let Decision::Stop { attempt, grace, .. } = decision {
                        self.ends.push(Reverse((now + *grace, *attempt, true)));
                        churn.evictions += 1;
                    }
                }
                let is_final = |decision: &&Decision| matches!(decision, Decision::Final { .. });
                done += batch.decisions.iter().filter(is_final).count();
                unfinished = batch.unfinished;
            }
            self.add_waiting(done)?;
        }
        Ok(churn)
    }
}

pub(crate) fn config(nodes: usize, variant: Variant) -> Value {
    let is_contended = variant.is_contended();
    let level = |count: usize, limits: Value, beneath: Vec<Value>| {
        let queue = |at| {
            let mut queue = if is_contended { limits.clone() } else { json!({}) };
            (queue["name"], queue["weight"]) = (json!(format!("q{at}")), json!(1 + at % 3));
            queue["queues"] = json!(beneath);
            queue
        };
        (0..count).map(queue).collect::<Vec<_>>()
    };
    let (mut leaf, mut config) = (json!({"guaranteed": "0.4%", "max": {"cpu": "2%"}}), json!({}));
    if variant == Variant::Everything {
        (leaf["order"], leaf["budget"]) = (json!("short"), json!({"cpu_hours": 400, "per": "day"}));
        config["scheduling"] = json!({"backfill": "evictable", "fairness": "past"});
        config["root"] = json!({
            "share_among_users": true,
            "min_run_time": "1m",
            "allow_non_preemptible": "within_guarantee",
            "user_budget": {"gpu_hours": 5, "per": "week"},
        });
    }
    let leaves = level(10, leaf, Vec::new());
    let teams = level(10, json!({"max": {"cpu": "11%"}}), leaves);
    let reasons = ["guarantee", "fair_share", "priority"];
    let top = json!({"user_max": {"cpu": "0.6%"}, "preempt_for": reasons});
    config["queues"] = json!(level(nodes / 5000, top, teams));
    config
}

/// Racks of 40 like nodes, in five zones. The GPU nodes are tainted.
fn node(index: usize) -> Value {
    let rack = index / 40;
    let (cpu, memory, gpu, model) = NODE_KINDS[rack % 10];
    let mut node = json!({
        "resources": {"cpu": cpu, "memory": format!("{memory}Gi"), "gpu": gpu},
        "labels": {"rack": format!("r{rack}"), "zone": format!("z{}", rack / 10 % 5)},
    });
    if gpu > 0 {
        (node["labels"]["model"], node["taints"]) = (json!(model), json!(["gpu"]));
    }
    node
}

/// A fifth need GPUs, a quarter a zone, a tenth are gangs, and half have a time limit.
fn shape(random: &mut Rng) -> Result<JobSpec> {
    let (cpu, per_cpu) =
        ([1, 2, 3, 4, 6, 8, 12, 16, 24, 32][random.usize(..10)], random.u32(1..=8));
    let mut spec = json!({"resources": {"cpu": cpu, "memory": format!("{}Gi", cpu * per_cpu)}});
    if random.u32(..5) == 0 {
        spec["resources"]["gpu"] = json!([0.25, 0.5, 1.0, 1.0, 2.0, 4.0, 8.0][random.usize(..7)]);
        spec["tolerate"] = json!(["gpu"]);
        if random.bool() {
            spec["selector"]["model"] = json!(["A100", "H100"][random.usize(..2)]);
        }
    }
    if random.u32(..4) == 0 {
        spec["selector"]["zone"] = json!(format!("z{}", random.u32(..5)));
    }
    if random.u32(..10) == 0 {
        (spec["gang"], spec["tasks"]) = (json!(true), json!(2 << random.u32(..3)));
        match random.u32(..4) {
            0 => spec["same"] = json!("rack"),
            1 => spec["max_per_node"] = json!(1),
            _ => {}
        }
    }
    if random.bool() {
        spec["time_limit"] = json!(300 * random.u32(1..=6));
    }
    job(spec)
}
