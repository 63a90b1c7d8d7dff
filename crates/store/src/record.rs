//! The stored formats. A field may be added, with a default; none may change.
//!
//! No type of the API is stored as it is, so that a change to an answer cannot change a store. A
//! job's spec, a node's, the configuration, windows and events are stored as their files have them,
//! since those formats only grow.

mod answers;
mod formats;
mod ranges;

use std::ops::Range;
use std::sync::Arc;

use allot_engine::{Claim, Fate, StopCause};
use allot_model::api::{AttemptState, NodeChange, Role};
use allot_model::{
    AttemptId, Awaited, Capabilities, Dependency, EvictionReason, JobId, JobSpec, JobState,
    Milestone, Name, NodeSpec, Span, TaskCounts, TaskSet, Time,
};
use serde::{Deserialize, Serialize};

pub use self::ranges::TaskRanges;

/// A hash, as text.
pub type Digest = Arc<str>;

/// The numbers only rise, also across restarts and retention.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub last_job: u64,
    pub last_token: u64,
    pub last_action: u64,
    pub last_event: u64,
    pub last_notice: u64,
    /// Of the last commit.
    pub time: Time,
    /// The last time that is certain, while `time` rests on a date that may yet prove wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certain_time: Option<Time>,
}

/// The part of a job that changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub summary: Summary,
    /// How many attempts it has had, over all its tasks.
    pub starts: u64,
    /// The tasks that have had one, or are in a range. Format 1 lacks this.
    #[serde(default, skip_serializing_if = "TaskRanges::is_empty")]
    pub begun: TaskRanges,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<StoredClaim>,
    /// Another queue has evicted it by guarantee or fair share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ousted: bool,
    /// When it was last released as a whole. Its wait counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Time>,
    /// Somebody other than its owner has held it, or some of its tasks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held_by_admin: bool,
    /// The longest that one of its tasks has run on a trial that it then lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_trial: Option<Span>,
    /// How much later than it did it counts as having come, under `order: short`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handicap: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: JobId,
    pub name: Name,
    pub queue: Name,
    pub partition: Name,
    pub user: Name,
    pub priority: i32,
    #[serde(with = "formats::JobStateFormat")]
    pub state: JobState,
    pub tasks: u32,
    #[serde(with = "formats::TaskCountsFormat")]
    pub counts: TaskCounts,
    pub submitted: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub exit_status: Option<i32>,
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<JobId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_tasks: Option<TaskSet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_tasks: Option<TaskSet>,
}

/// The part of a job that only an update changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub user: Name,
    /// The user's groups when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_admin: bool,
    /// With what its queue and its nodes filled in, and with `not_before` as a fixed time.
    pub spec: JobSpec,
    /// These three are the dependencies of `spec` that had not been met when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_any: Vec<JobId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_failure: Vec<JobId>,
    /// Of a retry: the only tasks of `spec` that it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<TaskSet>,
    /// The priority that its owner gave it, if somebody else has changed that since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_priority: Option<i32>,
    /// Of the submitter's environment.
    pub environment: Digest,
}

/// A [`Launch`] as it is stored, which takes a fraction of the memory. A server may hold millions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackedLaunch(pub(crate) Arc<str>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub details: AttemptDetails,
    /// Its place among the starts of its job, from 1.
    pub sequence: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shield: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub won_for: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// Absent until it ends.
    pub fate: Option<StoredFate>,
    /// Retries that its task has used up.
    pub failures: u32,
    /// What its node has marked its log with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<u64>,
    /// How many bytes it printed, if it has ended and its node counted them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed: Option<u64>,
    /// Why some of them never reached its log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_fault: Option<String>,
    /// While it runs, the tasks that its node may run after it.
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub followers: Range<u32>,
    /// If it has followed another, the first task of its range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range_of: Option<u32>,
    /// Present if it has been changed since the attempt started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptDetails {
    pub task: u32,
    pub attempt: u32,
    pub node: Name,
    pub gpus: Vec<u16>,
    #[serde(with = "formats::AttemptStateFormat")]
    pub state: AttemptState,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub message: Option<String>,
    pub cpu_time: Option<Span>,
    pub peak_memory: Option<u64>,
    pub eviction: Option<EvictionRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub steps: u32,
    /// Until it is promoted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_trial: bool,
    /// It is lost only in that it was told to stop, for its gang or by a requeue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

/// The job, its name, queue and user are the claimant's. A window has only a name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EvictionRecord {
    pub time: Time,
    pub job: Option<JobId>,
    pub name: Name,
    pub queue: Option<Name>,
    pub user: Option<Name>,
    #[serde(with = "formats::EvictionReasonFormat")]
    pub reason: EvictionReason,
}

/// An order to stop, kept so that it can be given again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub time: Time,
    #[serde(with = "formats::StopCauseFormat")]
    pub cause: StopCause,
    pub grace: Span,
}

/// The answer to a submission that had an idempotency key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub user: Name,
    pub key: String,
    pub created: Time,
    pub request: Digest,
    pub answer: Accepted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    pub jobs: Vec<AcceptedJob>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcceptedJob {
    pub id: JobId,
    pub name: Name,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stranded: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// As its agent last announced it.
    pub spec: NodeSpec,
    /// What operators have laid over that.
    #[serde(with = "formats::NodeChangeFormat")]
    pub change: NodeChange,
    pub host: String,
    /// Of the secret that tells its agent from a namesake.
    pub identity: Digest,
    /// Of the token that its agent was given on joining.
    pub credential: Option<Digest>,
    pub draining: bool,
    /// Only while `draining`. Release 0.1.0 drained nodes without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainRecord>,
    pub down: bool,
    /// Only while `down`. Format 1 lacks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub down_since: Option<Time>,
    /// These three are from its agent's last hello. Format 1 lacks them.
    #[serde(default)]
    pub release: Option<String>,
    #[serde(default)]
    pub capabilities: Capabilities,
    #[serde(default)]
    pub place: Option<String>,
    /// When an agent first came with this `identity`. Earlier attempts ran on another's disk.
    #[serde(default)]
    pub joined: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainRecord {
    pub user: Name,
    pub time: Time,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRecord {
    pub details: TokenDetails,
    /// Of the secret, which is never stored.
    pub digest: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenDetails {
    pub id: u64,
    #[serde(with = "formats::RoleFormat")]
    pub role: Role,
    pub user: Option<Name>,
    pub groups: Vec<Name>,
    pub created: Time,
    pub expires: Option<Time>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserRecord {
    pub name: Name,
    pub groups: Vec<Name>,
    pub is_removed: bool,
}

/// What the server's notifier is told, just as it gets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// A notice that comes twice has the same.
    pub sequence: u64,
    pub time: Time,
    pub event: Milestone,
    pub id: JobId,
    /// The job's name.
    pub job: Name,
    pub user: Name,
    pub queue: Name,
    pub exit_status: Option<i32>,
    pub message: Option<String>,
}

/// A line of the audit list.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionRecord {
    pub id: u64,
    pub time: Time,
    pub user: Name,
    pub token: u64,
    pub action: String,
}

/// What the cluster's servers show for TLS, in PEM.
#[derive(Serialize, Deserialize)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredClaim(#[serde(with = "formats::ClaimFormat")] pub Claim);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFate(#[serde(with = "formats::FateFormat")] pub Fate);

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Launch {
    pub fn dependencies(&self) -> Vec<Dependency> {
        let lists =
            Awaited::ALL.into_iter().zip([&self.after, &self.after_any, &self.after_failure]);
        lists
            .flat_map(|(awaited, jobs)| jobs.iter().map(move |&job| Dependency { job, awaited }))
            .collect()
    }

    /// The numbers of its tasks, unless they are all from 0 on.
    pub fn indexes(&self) -> Option<&TaskSet> {
        self.only.as_ref().or(self.spec.indexes.as_ref())
    }

    pub fn pack(&self) -> PackedLaunch {
        PackedLaunch(serde_json::to_string(self).expect("all its maps have text for keys").into())
    }
}

impl PackedLaunch {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// [`Launch::dependencies`], with no need to unpack the many launches that have none.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let launch = self.0.contains(r#""after"#).then(|| self.unpack());
        launch.and_then(Result::ok).map(|launch| launch.dependencies()).unwrap_or_default()
    }

    pub fn unpack(&self) -> Result<Launch, crate::Error> {
        Ok(serde_json::from_str(&self.0)?)
    }
}

impl JobRecord {
    /// Of a job that has no task, queue or partition yet.
    pub fn new(id: JobId, name: Name, user: Name, submitted: Time) -> Self {
        let summary = Summary {
            id,
            name,
            queue: Name::default(),
            partition: Name::default(),
            user,
            priority: 0,
            state: JobState::Pending,
            tasks: 0,
            counts: TaskCounts::default(),
            submitted,
            started: None,
            ended: None,
            exit_status: None,
            parent: None,
            retry_of: None,
            is_held: false,
            held_tasks: None,
            cancelled_tasks: None,
            message: None,
        };
        Self {
            summary,
            starts: 0,
            begun: TaskRanges::default(),
            claims: Vec::new(),
            ousted: false,
            released: None,
            is_held_by_admin: false,
            lost_trial: None,
            handicap: None,
        }
    }

    /// Whether a job that waits for this one in that way has to go on waiting.
    pub fn is_open(&self, awaited: Awaited) -> bool {
        let is_in_vain = self.summary.state.is_final() && awaited == Awaited::Success;
        !is_in_vain && !self.is_settled()
    }

    /// Nothing more will happen to it.
    pub fn is_settled(&self) -> bool {
        self.summary.state.is_final() && self.summary.counts.running == 0
    }
}

impl AttemptDetails {
    pub fn new(id: AttemptId, node: Name, gpus: Vec<u16>, started: Time) -> Self {
        Self {
            task: id.task,
            attempt: id.attempt,
            node,
            gpus,
            state: AttemptState::Running,
            started,
            ended: None,
            exit_code: None,
            signal: None,
            message: None,
            cpu_time: None,
            peak_memory: None,
            eviction: None,
            unenforced: Vec::new(),
            steps: 0,
            on_trial: false,
            stopped: false,
        }
    }
}

impl AttemptRecord {
    /// Of an attempt that runs, and has no place among its job's starts yet.
    pub fn new(details: AttemptDetails) -> Self {
        Self {
            details,
            sequence: 0,
            shield: None,
            won_for: None,
            stop: None,
            fate: None,
            failures: 0,
            stamp: None,
            printed: None,
            log_fault: None,
            followers: Range::default(),
            range_of: None,
            time_limit: None,
        }
    }

    /// It has ended, and has no log.
    pub fn is_silent(&self) -> bool {
        self.printed == Some(0) && self.log_fault.is_none()
    }

    pub(crate) fn is_failure(&self) -> bool {
        self.details.state.is_failure() || matches!(self.fate, Some(StoredFate(Fate::Failed)))
    }

    /// Its task will not run again.
    pub fn has_finished_task(&self) -> bool {
        matches!(self.fate, Some(StoredFate(Fate::Succeeded | Fate::Failed)))
    }
}
