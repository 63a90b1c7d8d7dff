//! What the engine reports about jobs, queues and nodes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{EvictionReason, JobId, Name, NodeSpec, NodeState, Period, Resources, Time, Weight};

/// Why a job waits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Why {
    /// The most telling first. Empty if no task waits, or if the next round will start it.
    pub reasons: Vec<Reason>,
    /// How each node was ruled out, in one sentence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub funnel: Option<String>,
    /// When its next task starts at the latest, where a hold and time limits tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_start: Option<Time>,
    /// When it may be expected to start, by the run times learnt so far. It is no promise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_start: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    pub code: ReasonCode,
    pub message: String,
    /// What would remove this obstacle.
    pub remedy: String,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum ReasonCode {
    Dependency,
    QueueMax,
    UserMax,
    MaxRunningJobs,
    NoMatchingNode,
    NoNodeLargeEnough,
    NoReadySlot,
    InsufficientResources,
    ReservedForOther,
    WaitingForEviction,
    LocalityWait,
    /// A driver's own check, such as a pod's affinity or ports, refuses the nodes that have room.
    Constraint,
    Held,
    NotBefore,
    /// The job's own cap on its running tasks.
    MaxRunning,
    /// The budget of its queue or user is spent.
    Budget,
    /// A window keeps the nodes that have room.
    Window,
    /// It may not be evicted, and would take such work of its queue past the guarantee.
    BeyondGuarantee,
}

/// What a waiting job may expect of its queue, whatever room the nodes have.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entitlement {
    /// A limit would keep it waiting even if nothing else ran, and this says which.
    Barred(String),
    /// Its queue's guarantee covers it, on top of what the queue has.
    WithinGuarantee,
    Ordinary,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TaskCounts {
    pub waiting: u32,
    /// Includes those that have been told to stop.
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// One queue in one partition, with percentages worked out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueStatus {
    /// The dotted path.
    pub name: Name,
    pub partition: Name,
    /// It has left the configuration: it takes no new job, and goes when its jobs have ended.
    pub draining: bool,
    /// It or a queue above it is configured to take no new job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    pub weight: Weight,
    pub guaranteed: Resources,
    pub max: Resources,
    pub used: Resources,
    /// The part of `used` that is on other partitions' nodes, by partition.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub on_lent_room: BTreeMap<Name, Resources>,
    pub running_tasks: u64,
    pub waiting_tasks: u64,
    /// The mean of its dominant share over the past, from 0 to 1. It fades with `usage_half_life`.
    #[serde(default)]
    pub recent_use: f64,
    /// It spans all partitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
}

/// One user in a queue that shares among its users, or gives them budgets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserStatus {
    /// The dotted path, or `root`.
    pub queue: Name,
    pub user: Name,
    /// By partition, where the queue has `share_among_users`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub recent_use: BTreeMap<Name, f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
}

/// A budget in the present period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    pub per: Period,
    /// When the next period begins.
    pub renews: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_hours: Option<Allowance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_hours: Option<Allowance>,
}

/// In hours. Work that runs goes on, so more than the `total` may be `spent`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allowance {
    pub total: f64,
    pub spent: f64,
    pub left: f64,
}

/// What a window means for the work that runs on its nodes now, and may still do so when it opens.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WindowEffect {
    /// How many of today's nodes it keeps.
    pub nodes: u32,
    /// This is evicted, unless it has ended by then.
    pub evicts: Vec<WindowedJob>,
    /// This may not be evicted, and runs on into the window.
    pub cannot_move: Vec<WindowedJob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WindowedJob {
    pub job: JobId,
    pub user: Name,
    pub queue: Name,
    pub tasks: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    #[serde(flatten)]
    pub spec: NodeSpec,
    pub state: NodeState,
    pub ready_slots: u32,
    pub used: Resources,
    pub running_tasks: u32,
    pub reserved_for: Option<JobId>,
    pub claimed_for: Vec<JobId>,
}

/// What a job would meet if it were submitted now.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DryRun {
    pub queue: Name,
    pub partition: Name,
    /// Tasks that would start at once.
    pub starts: Vec<PlannedTasks>,
    /// Tasks that would start on a claim, after the queue's preemption delay.
    pub claims: Vec<PlannedTasks>,
    pub evictions: Vec<PlannedEviction>,
    /// Why the tasks that do not start at once would wait.
    pub why: Why,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedTasks {
    pub node: Name,
    pub tasks: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedEviction {
    pub job: JobId,
    pub task: u32,
    pub node: Name,
    pub reason: EvictionReason,
}

/// What a new configuration would change, if no job came or ended meanwhile.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigDryRun {
    pub queues: Vec<QueueChange>,
    /// Beyond those that today's configuration would bring.
    pub starts: Vec<PlannedStart>,
    pub evictions: Vec<PlannedEviction>,
    pub stranded: Vec<StrandedJob>,
}

/// A queue in one partition that comes, goes or gets other shares.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueChange {
    pub before: Option<QueueStatus>,
    pub after: Option<QueueStatus>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedStart {
    pub job: JobId,
    pub tasks: u32,
}

/// A waiting job that could run today, and then could not even on an idle cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StrandedJob {
    pub job: JobId,
    pub message: String,
}
