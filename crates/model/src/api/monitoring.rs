//! The cluster at a glance, its recent history, its events and who has used it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MAX_PAGE, Measured, MeasuredHours, OtherUse};
use crate::{Event, JobId, Name, Resources, Span, Time};

/// Use is kept by the quarter of an hour, on which the days of every time zone begin.
pub const USAGE_STEP: Span = Span::from_seconds(15 * 60);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// By the server's clock.
    pub time: Time,
    /// Those that have a node or a task, `default` first.
    pub partitions: Vec<PartitionStatus>,
    /// The most pressing first, and only the first few of each kind.
    pub attention: Vec<Concern>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PartitionStatus {
    pub name: Name,
    pub nodes_up: u32,
    pub nodes_draining: u32,
    pub nodes_down: u32,
    /// Of its nodes that are not down.
    pub capacity: Resources,
    /// On those nodes.
    pub used: Resources,
    /// The part of both that is on draining nodes, which count for no percentage of a quota.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draining: Option<DrainingRoom>,
    /// Busy slots included, and nodes that have no limit of slots not.
    pub ready_slots: u64,
    pub running_tasks: u64,
    pub waiting_tasks: u64,
    /// On Kubernetes, what other schedulers' pods take of those nodes. `capacity` is what is left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_schedulers: Option<OtherUse>,
    /// What the tasks on those nodes use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DrainingRoom {
    pub capacity: Resources,
    pub used: Resources,
}

/// Something that a person should look at. It names the node, queue or job, if it is about one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Concern {
    pub code: ConcernCode,
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    /// Present if it is about the queue in one partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
}

impl Concern {
    /// One that names no node, queue or job.
    pub fn new(code: ConcernCode, message: String) -> Self {
        Self { code, message, node: None, queue: None, partition: None, job: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ConcernCode {
    NoNodes,
    NodeDown,
    NodeProblem,
    JobCannotStart,
    QueueUnderGuarantee,
    LongWait,
    /// Reserved room stands idle that waiting work could use on trial.
    IdleReservation,
    /// One user's many jobs hold up another's in the same queue.
    UserBacklog,
    /// A job has long held GPUs without using them.
    IdleGpu,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryFilter {
    /// Absent: all together.
    pub partition: Option<String>,
    /// Give this queue's children. Absent: the queues at the top.
    pub queue: Option<String>,
    /// How far back to go, of the last day. Absent: an hour.
    pub span: Option<Span>,
}

/// Samples, of which the last is of now. There are none of times when no server led.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub times: Vec<Time>,
    /// The busiest queues by name, and then one for all the others.
    pub queues: Vec<QueueHistory>,
}

/// Each list has one figure for each of the `times`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueHistory {
    /// Null for all the other queues together.
    pub name: Option<Name>,
    pub cpu: Vec<f32>,
    pub gpu: Vec<f32>,
    /// In bytes.
    pub memory: Vec<f32>,
    pub waiting_tasks: Vec<f32>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventFilter {
    /// Go on after the event with this `sequence`. Absent: from the oldest that is kept.
    pub after: Option<u64>,
    /// Only events of this time or later.
    pub since: Option<Time>,
    /// Only this job's.
    pub job: Option<JobId>,
    /// The `next` of the page before. A stream has no pages.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NumberedEvent {
    /// Counts all the cluster's events from 1, without a gap. On Kubernetes each leader begins at
    /// a higher number than the last has reached.
    pub sequence: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UsageFilter {
    /// Is rounded down to a quarter of an hour. Absent: from the beginning.
    pub since: Option<Time>,
    /// Is rounded up to a quarter of an hour. Absent: now.
    pub until: Option<Time>,
    /// This queue and those under it.
    pub queue: Option<String>,
    pub user: Option<String>,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

/// What one user's tasks held in one queue, whether or not they kept it busy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueUsage {
    pub queue: Name,
    pub user: Name,
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    /// Absent if none of those hours was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_cpu_hours: Option<MeasuredHours>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured_gpu_hours: Option<MeasuredHours>,
}

impl UsageFilter {
    /// From when and until when use is counted.
    pub fn period(&self, now: Time) -> (Time, Time) {
        let step = USAGE_STEP.milliseconds();
        let until = self.until.unwrap_or(now).min(now).milliseconds().next_multiple_of(step);
        let until = Time::from_milliseconds(until).min(now);
        let since = self.since.unwrap_or_default().milliseconds() / step * step;
        (Time::from_milliseconds(since).min(until), until)
    }
}
