//! Submitting, listing and following jobs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Environment, MAX_PAGE, Measured};
use crate::{
    EvictionReason, JobId, JobSpec, JobState, Name, ReasonCode, Resources, Span, TaskCounts,
    TaskSet, Time, Why,
};

/// Jobs that are accepted together or not at all.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    #[schemars(length(min = 1))]
    pub jobs: Vec<JobSpec>,
    /// Each job's own `env` is laid over this.
    #[serde(default)]
    pub environment: Environment,
    /// For jobs that name no `workdir` and no `image`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// A repeat of a request with the same key makes no new job and gets the same ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    /// In the order of the request.
    pub jobs: Vec<SubmittedJob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SubmittedJob {
    pub id: JobId,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Today's nodes and limits could never run it, and the first warning says why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stranded: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobFilter {
    /// Include final jobs. A `state` implies it.
    pub all: bool,
    pub state: Option<JobState>,
    /// This queue and those under it.
    pub queue: Option<String>,
    pub user: Option<String>,
    pub name: Option<String>,
    /// A part of the name, in either case of its letters.
    pub search: Option<String>,
    /// The same, of the queue's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_search: Option<String>,
    /// The same, of the user's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_search: Option<String>,
    pub partition: Option<String>,
    /// Jobs with a task on this node: now, or where final jobs are included, ever.
    pub node: Option<String>,
    /// Jobs that had not ended before this time. It implies `all`.
    pub since: Option<Time>,
    /// Without `all`, still include a final job until its tasks have stopped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopping: bool,
    pub newest_first: bool,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobSummary {
    pub id: JobId,
    /// As submitted, or else the name of its program.
    pub name: Name,
    pub queue: Name,
    pub partition: Name,
    pub user: Name,
    pub priority: i32,
    /// `running` while any of its tasks runs.
    pub state: JobState,
    pub tasks: u32,
    pub counts: TaskCounts,
    /// Why its next task waits.
    pub reason: Option<ReasonCode>,
    pub submitted: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    /// 0 once it has succeeded, or a shell's status for the first task that failed for good: 128
    /// plus the signal, 124 past its time limit, 1 if it has no other.
    pub exit_status: Option<i32>,
    /// Why it failed or was cancelled.
    pub message: Option<String>,
    /// The job whose task submitted it, by `may_submit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
    /// The job whose tasks it runs again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<JobId>,
    /// All of it is held.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// Those that are held one by one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_tasks: Option<TaskSet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_tasks: Option<TaskSet>,
    /// Only in a list of jobs, and only while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    /// What its running tasks use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
}

/// What a job's running tasks have together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    /// In the order of their tasks, and each once.
    pub nodes: Vec<Name>,
    /// Its CPUs and GPUs. Empty on Kubernetes.
    pub resources: Resources,
    /// When the last of them reaches its time limit.
    pub deadline: Option<Time>,
}

impl Job {
    /// One that was scaled down may have had others.
    pub fn has_task(&self, task: u32) -> bool {
        self.indexes.as_ref().map_or(task < self.summary.tasks, |indexes| indexes.contains(task))
    }
}

impl JobFilter {
    /// Whether it lets through jobs that have ended.
    pub fn includes_final(&self) -> bool {
        self.state.map_or(self.all || self.since.is_some(), JobState::is_final)
    }
}

impl JobSummary {
    /// Of a job whose one task waits, and which has no queue or partition yet.
    pub fn new(id: JobId, name: Name, user: Name, priority: i32, submitted: Time) -> Self {
        Self {
            id,
            name,
            queue: Name::default(),
            partition: Name::default(),
            user,
            priority,
            state: JobState::Pending,
            tasks: 1,
            counts: TaskCounts { waiting: 1, ..TaskCounts::default() },
            reason: None,
            submitted,
            started: None,
            ended: None,
            exit_status: None,
            message: None,
            parent: None,
            retry_of: None,
            held: false,
            held_tasks: None,
            cancelled_tasks: None,
            allocation: None,
            measured: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    #[serde(flatten)]
    pub summary: JobSummary,
    /// Without `env` and `script`, unless its owner or an admin asks.
    pub spec: JobSpec,
    /// The numbers of its tasks, unless they are all from 0 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indexes: Option<TaskSet>,
    /// Its user's groups when it was submitted.
    #[serde(default)]
    pub groups: Vec<Name>,
    /// It was submitted with an admin's token, which queues' access lists do not bind.
    #[serde(default)]
    pub by_admin: bool,
    /// Whether the one who asks may change it.
    pub may_manage: bool,
    /// The first page, by task and attempt.
    pub attempts: Vec<Attempt>,
    /// The `page` of `/attempts` that follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_attempts: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AttemptFilter {
    pub task: Option<u32>,
    /// Only those that failed or timed out, or by which their task has failed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed: bool,
    /// Only those by which their task has failed for good, so at most one of each task.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failed_for_good: bool,
    /// The `next` of the page before.
    pub page: Option<String>,
    /// The most items to give. Absent: 1000.
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub task: u32,
    pub attempt: u32,
    pub node: Name,
    pub gpus: Vec<u16>,
    pub state: AttemptState,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// What else is known of its end, such as that it ran out of memory.
    pub message: Option<String>,
    /// This and the next three count up to now while it runs.
    pub cpu_time: Option<Span>,
    /// In bytes.
    pub peak_memory: Option<u64>,
    /// How long its GPUs computed for it, added up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_time: Option<Span>,
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory: Option<u64>,
    /// Only while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    pub eviction: Option<Eviction>,
    /// The limits that its node could not hold it to: `cpu`, `memory` or `processes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// Present if it has been changed since the attempt started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Span>,
    /// How many steps it has begun.
    #[serde(default)]
    pub steps: u32,
    /// It is in reserved room, and is evicted if that is needed. Or it was so when it ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
    /// It counts as `lost`, but was stopped on purpose: for its gang's sake, or by a requeue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AttemptState {
    Running,
    /// It has been told to stop, and still holds its room.
    Stopping,
    Succeeded,
    Failed,
    TimedOut,
    Lost,
    Evicted,
    /// Its job was cancelled or scaled down.
    Cancelled,
}

impl AttemptState {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut)
    }
}

/// Who took an attempt's room, and by what right.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Eviction {
    pub time: Time,
    /// Null for a window, as are `queue` and `user`.
    pub job: Option<JobId>,
    /// The job's, or the window's.
    pub name: Name,
    pub queue: Option<Name>,
    pub user: Option<Name>,
    pub reason: EvictionReason,
}

impl Eviction {
    /// What its victim is told.
    pub fn remark(&self) -> String {
        let Some((job, queue)) = self.job.zip(self.queue.as_ref()) else {
            return format!("evicted, to clear its node for window {}", self.name);
        };
        let trial = if self.reason == EvictionReason::Backfill { " from a trial" } else { "" };
        format!("evicted{trial}, to make room for job {job} of queue {queue}")
    }
}

/// The stream gives each job at once and again when it changes, and ends when all are final and
/// none of their tasks runs. Changes in quick succession may come as one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Watch {
    pub jobs: Vec<JobId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub state: JobState,
    #[serde(flatten)]
    pub why: Why,
    /// Its latest attempts that were evicted, newest first.
    pub evicted: Vec<Attempt>,
    /// How many more were evicted before those.
    #[serde(default)]
    pub evicted_earlier: u64,
    /// Why it failed or was cancelled.
    pub message: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub tasks: u32,
}
