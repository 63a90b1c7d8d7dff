//! What users and admins ask, and the programs that they run.

use allot_api::{NodeCommand, Person, Sight};
use allot_model::api::{Change, NewDrain, NewTerms, NewWindow, Submit};
use allot_model::{Config, JobId, Name, Span, TaskSet};
use allot_store::JobRecord;
use serde_json::json;

use super::store::Store;
use super::world::{Clock, NODE_TIMEOUT, World};
use crate::scheduler::Scheduler;
use crate::submission::{PreparedSubmit, States};

/// Few enough for the engine to check its invariants after each step.
const MOST_JOBS: usize = 8;
/// The name of a job that ends only when it is cancelled begins with this.
const SERVICE: &str = "service";

#[derive(Debug, Clone)]
pub(super) enum Request {
    /// By this user.
    Submit(Name, serde_json::Value),
    Cancel(JobId),
    Change(JobId, Option<TaskSet>, Change),
    Scale(JobId, u32),
    Drain(Name),
    Resume(Name),
    Remove(Name),
    CreateWindow(Box<NewWindow>),
    DeleteWindow(Name),
}

pub(super) enum Answer {
    Accepted(JobId, Name),
    Cancelled(JobId),
    Other,
}

/// It is written as a job's command.
pub(super) struct Program {
    milliseconds: u64,
    /// One run in so many fails.
    fails_in: u32,
}

/// Each queue takes its guarantee back quickly, so that stories are full of claims and evictions.
/// Every other seed also has trials, sharing among users, and a budget that is never spent.
pub(super) fn config(seed: u64) -> Config {
    let queue =
        |name| json!({"name": name, "guaranteed": "50%", "preempt_for": ["guarantee", "priority"]});
    let scheduling = json!({
        "node_timeout": NODE_TIMEOUT,
        "reservation_delay": "300ms",
        "preemption_delay": "500ms",
        "grace_period": "400ms",
    });
    let mut config = json!({"scheduling": scheduling, "queues": [queue("a"), queue("b")]});
    if seed.is_multiple_of(2) {
        config["scheduling"]["backfill"] = json!("evictable");
        config["scheduling"]["fairness"] = json!("past");
        config["scheduling"]["usage_half_life"] = json!("20s");
        config["queues"][0]["share_among_users"] = json!(true);
        config["queues"][0]["user_budget"] = json!({"cpu_hours": 1000, "per": "day"});
        config["queues"][1]["order"] = json!("short");
        config["queues"][1]["min_run_time"] = json!("700ms");
    }
    serde_json::from_value(config).unwrap()
}

impl Request {
    pub(super) fn any(nodes: &[Name], world: &mut World) -> Self {
        let World { clock, store, witness, .. } = world;
        let open = Vec::from_iter(store.jobs.values().filter(|job| !job.summary.state.is_final()));
        let (job, node) = (clock.random.choice(&open), clock.random.choice(nodes).unwrap().clone());
        match (clock.random.u32(..25), job.map(|job| &job.summary)) {
            (0, _) => Self::Drain(node),
            (23, _) => any_window(node, clock),
            (24, _) => Self::DeleteWindow(any_window_name(clock)),
            (1..=3, _) => Self::Resume(node),
            (4..=5, Some(job)) => Self::Scale(job.id, clock.random.u32(1..=job.tasks + 4)),
            (7 | 9..=11, Some(job)) => any_change(job.id, clock),
            (8, _) if witness.nodes_get_removed => Self::Remove(node),
            (6, Some(job)) => Self::Cancel(job.id),
            (_, Some(job)) if open.len() >= MOST_JOBS => Self::Cancel(job.id),
            (_, job) => {
                let user = clock.random.choice(["ada", "bob"]).unwrap();
                Self::Submit(user.into(), any_job(job.map(|job| job.id), clock))
            }
        }
    }

    /// What must be asked for all work to end.
    pub(super) fn to_wind_down(nodes: &[Name], store: &Store) -> Vec<Self> {
        let is_service = |job: &&JobRecord| {
            job.summary.name.starts_with(SERVICE) && !job.summary.state.is_final()
        };
        let services =
            store.jobs.values().filter(is_service).map(|job| Self::Cancel(job.summary.id));
        let held = store
            .jobs
            .values()
            .map(|job| &job.summary)
            .filter(|job| job.is_held || job.held_tasks.is_some());
        let releases = held.map(|job| Self::Change(job.id, None, Change::Release));
        nodes.iter().cloned().map(Self::Resume).chain(services).chain(releases).collect()
    }

    pub(super) fn make(self, scheduler: &mut Scheduler, store: &Store) -> Answer {
        let by = Person {
            token: 1,
            user: "ada".into(),
            groups: Vec::new(),
            is_admin: true,
            task: None,
            sight: Sight::Everything,
        };
        // A node may not have joined yet, and a job may have ended or be a gang.
        let _refusal = match self {
            Self::Submit(user, job) => return submit(Person { user, ..by }, job, scheduler, store),
            Self::Cancel(job) => {
                scheduler.cancel(&by, job).unwrap();
                return Answer::Cancelled(job);
            }
            Self::Change(job, tasks, change) => {
                scheduler.change_jobs(&by, vec![job], tasks.as_ref(), &change);
                Ok(())
            }
            Self::Scale(job, tasks) => scheduler.scale(&by, job, tasks),
            Self::Drain(node) => {
                scheduler.change_node(&by, &node, NodeCommand::Drain(NewDrain::default()))
            }
            Self::Resume(node) => scheduler.change_node(&by, &node, NodeCommand::Resume),
            Self::Remove(node) => scheduler.change_node(&by, &node, NodeCommand::Remove),
            Self::CreateWindow(window) => scheduler.create_window(&by, *window).map(drop),
            Self::DeleteWindow(name) => scheduler.delete_window(&by, &name),
        };
        Answer::Other
    }
}

fn submit(by: Person, job: serde_json::Value, scheduler: &mut Scheduler, store: &Store) -> Answer {
    let request = Submit { jobs: vec![serde_json::from_value(job).unwrap()], ..Submit::default() };
    let states = States::from_iter(store.jobs.iter().map(|(id, job)| (*id, job.summary.state)));
    let accepted = scheduler.submit(&PreparedSubmit::new(by, request).unwrap(), &states).unwrap();
    let job = accepted.and_then(|mut accepted| accepted.jobs.pop());
    job.map_or(Answer::Other, |job| Answer::Accepted(job.id, job.name))
}

fn any_window_name(clock: &mut Clock) -> Name {
    format!("w{}", clock.random.u32(..3)).into()
}

/// Each soon ends by itself, so none is left to wind down.
fn any_window(node: Name, clock: &mut Clock) -> Request {
    let (name, random) = (any_window_name(clock), &mut clock.random);
    let window = json!({
        "name": name,
        "nodes": [node],
        "from": format!("{}ms", random.u32(..3000)),
        "for": format!("{}ms", random.u32(1..5000)),
        "queues": Vec::from_iter(random.bool().then_some("a")),
    });
    Request::CreateWindow(serde_json::from_value(window).unwrap())
}

fn any_change(job: JobId, clock: &mut Clock) -> Request {
    let random = &mut clock.random;
    let first = random.u32(..20);
    let some: TaskSet =
        format!("{first}-{}:{}", first + random.u32(..30), random.u32(1..=3)).parse().unwrap();
    let tasks = random.bool().then_some(some.clone());
    let terms = NewTerms {
        priority: Some(random.i32(0..2)),
        queue: random.choice(["a", "b"]).map(Into::into),
        max_running: random.bool().then(|| random.u32(..3)),
        not_before: random
            .bool()
            .then(|| allot_model::When::In(Span::from_seconds(random.u64(..5)))),
        ..NewTerms::default()
    };
    match random.u32(..8) {
        0 | 1 => Request::Change(job, tasks, Change::Requeue),
        2 => Request::Change(job, tasks, Change::Hold),
        3 | 4 => Request::Change(job, tasks, Change::Release),
        5 => Request::Change(job, Some(some), Change::Cancel),
        _ => Request::Change(job, None, Change::Update(terms)),
    }
}

fn any_job(earlier: Option<JobId>, clock: &mut Clock) -> serde_json::Value {
    let random = &mut clock.random;
    let (kind, tasks, milliseconds) = match random.u32(..10) {
        0 => (SERVICE, 1, 86_400_000),
        1..=2 => ("gang", random.u32(2..=3), random.u64(200..3000)),
        3..=5 => ("array", random.u32(10..60), random.u64(2..60)),
        _ => ("plain", random.u32(1..=4), random.u64(200..8000)),
    };
    let fails_in = random.choice([3, 30, u32::MAX, u32::MAX]).unwrap();
    let has_gaps = kind == "array" && random.u32(..3) == 0;
    let after = random.choice(["after", "after_any", "after_failure"]).unwrap();
    json!({
        "name": format!("{kind}-{}", random.u32(..)),
        "command": [milliseconds.to_string(), fails_in.to_string()],
        "queue": random.choice(["a", "b"]),
        "priority": random.i32(0..2),
        "tasks": if has_gaps { 1 } else { tasks },
        "indexes": has_gaps.then(|| format!("1-7:3,10-{tasks}")),
        "restart": random.u32(..10) > 0,
        "gang": kind == "gang",
        "resources": {"cpu": random.u32(1..=2)},
        "retries": random.u32(..3),
        "time_limit": random.bool().then(|| Span::from_milliseconds(milliseconds * 5 / 4)),
        "on_disconnect": random.choice(["continue", "stop"]),
        after: Vec::from_iter(earlier.filter(|_| random.u32(..5) == 0)),
    })
}

impl Answer {
    pub(super) fn deliver(self, world: &mut World) {
        match self {
            Self::Accepted(job, name) => world.witness.client_hears_accepted(job, name),
            Self::Cancelled(job) => world.witness.client_hears_cancelled(job, &world.store),
            Self::Other => {}
        }
    }
}

impl Program {
    pub(super) fn of(command: &[String]) -> Self {
        Self { milliseconds: command[0].parse().unwrap(), fails_in: command[1].parse().unwrap() }
    }

    /// How long one run takes, and its exit status. Now and then one is far slower than the rest.
    pub(super) fn run(&self, clock: &mut Clock) -> (Span, i32) {
        let usual = clock.random.u64(self.milliseconds / 2..=self.milliseconds * 4 / 3);
        let extra = if clock.one_in(100) { 2000 } else { 0 };
        (Span::from_milliseconds(usual + extra), clock.one_in(self.fails_in).into())
    }
}
