//! The stored formats. A field may be added, with a default; none may change.
//!
//! No type of the API is stored as it is, so that a change to an answer cannot change a store. A
//! job's spec, a node's, the configuration and events are stored as their files have them, since
//! those formats only grow.

mod answers;
mod formats;
mod ranges;

use std::ops::Range;
use std::sync::Arc;

use allot_engine::{Claim, Fate, StopCause};
use allot_model::api::{AttemptState, NodeChange, Role};
use allot_model::{
    AttemptId, Capabilities, EvictionReason, JobId, JobSpec, JobState, Name, NodeSpec, Span,
    TaskCounts, Time,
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
}

/// The part of a job that does not change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub user: Name,
    /// The user's groups when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_admin: bool,
    /// With its queue's time limit, if it gave none.
    pub spec: JobSpec,
    /// The jobs of `spec.after` that had yet to succeed when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobId>,
    /// Of the submitter's environment.
    pub environment: Digest,
}

/// A [`Launch`] as it is stored, which takes a fraction of the memory. A server may hold millions.
#[derive(Debug, Clone, PartialEq, Eq)]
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
}

/// The job, its name, queue and user are the claimant's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EvictionRecord {
    pub time: Time,
    pub job: JobId,
    pub name: Name,
    pub queue: Name,
    pub user: Name,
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

impl Launch {
    pub fn pack(&self) -> PackedLaunch {
        PackedLaunch(serde_json::to_string(self).expect("all its maps have text for keys").into())
    }
}

impl PackedLaunch {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// [`Launch::after`], with no need to unpack the many launches that have none.
    pub fn after(&self) -> Vec<JobId> {
        let launch = self.0.contains(r#""after":"#).then(|| self.unpack());
        launch.and_then(Result::ok).map(|launch| launch.after).unwrap_or_default()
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
            message: None,
        };
        Self { summary, starts: 0, begun: TaskRanges::default(), claims: Vec::new(), ousted: false }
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
        }
    }

    /// It has ended, and has no log.
    pub fn is_silent(&self) -> bool {
        self.printed == Some(0) && self.log_fault.is_none()
    }

    /// Its task will not run again.
    pub fn has_finished_task(&self) -> bool {
        matches!(self.fate, Some(StoredFate(Fate::Succeeded | Fate::Failed)))
    }
}
