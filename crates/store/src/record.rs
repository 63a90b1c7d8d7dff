//! The stored formats. A field may be added, with a default; none may change.
//!
//! No type of the API is stored as it is, so that a change to an answer cannot change a store. A
//! job's spec, a node's, the configuration, windows and events are stored as their files have them,
//! since those formats only grow.

mod answers;
mod attempt;
mod formats;
mod job;
mod measures;
mod ranges;
mod series;

use std::sync::Arc;

use allot_model::api::{NodeChange, Role};
use allot_model::{Capabilities, JobId, Milestone, Name, NodeSpec, Time};
use serde::{Deserialize, Serialize};

pub use self::attempt::{
    AttemptDetails, AttemptRecord, EvictionRecord, IdleStop, Stop, StoredFate,
};
pub use self::job::{JobRecord, Launch, PackedLaunch, StoredClaim, Summary};
pub use self::measures::{Peaks, Tally};
pub use self::ranges::TaskRanges;
pub use self::series::Series;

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
