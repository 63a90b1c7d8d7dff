//! The stored formats. A field may be added, with a default; none may change.

use std::sync::Arc;

use allot_engine::{Claim, Fate, StopCause};
use allot_model::api::{Attempt, JobSummary, NodeChange, Submitted, Token};
use allot_model::{EvictionReason, JobId, JobSpec, Name, NodeSpec, Span, Time};
use serde::{Deserialize, Serialize};

/// A hash, as text.
pub type Digest = Arc<str>;

/// Each of these only rises, also across restarts and retention.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub last_job: u64,
    pub last_token: u64,
    pub last_action: u64,
    pub last_event: u64,
    pub time: Time,
}

/// The part of a job that changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub summary: JobSummary,
    /// How many attempts it has had, over all its tasks.
    pub starts: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<StoredClaim>,
}

/// The part of a job that does not change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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
    pub details: Attempt,
    /// Its place among the starts of its job, from 1.
    pub sequence: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shield: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
    /// Absent until it ends.
    pub fate: Option<StoredFate>,
    /// Retries that its task has used up.
    pub failures: u32,
}

/// An order to stop, kept so that it can be given again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub time: Time,
    #[serde(with = "StopCauseFormat")]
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
    pub answer: Submitted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// As its agent last announced it.
    pub spec: NodeSpec,
    /// What operators have laid over that.
    pub change: NodeChange,
    pub host: String,
    /// Of the secret that tells its agent from a namesake.
    pub identity: Digest,
    /// Of the token that its agent was given on joining.
    pub credential: Option<Digest>,
    pub draining: bool,
    pub down: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRecord {
    pub details: Token,
    /// Of the secret, which is never stored.
    pub digest: Digest,
}

/// What the cluster's servers show for TLS, in PEM.
#[derive(Serialize, Deserialize)]
pub struct Certificate {
    pub chain: String,
    pub key: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredClaim(#[serde(with = "ClaimFormat")] pub Claim);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFate(#[serde(with = "FateFormat")] pub Fate);

// The engine's types are spelled out here, so that a change to one cannot change a store unseen.

#[derive(Serialize, Deserialize)]
#[serde(remote = "Claim")]
struct ClaimFormat {
    node: Name,
    made: Time,
    tasks: Vec<u32>,
    reason: EvictionReason,
    shield: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    won_for: Option<Name>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Fate", rename_all = "snake_case")]
enum FateFormat {
    Waiting,
    Succeeded,
    Failed,
    Dropped,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopCause", rename_all = "snake_case")]
enum StopCauseFormat {
    Evicted { claimant: JobId, reason: EvictionReason },
    Cancelled,
    GangBroken,
    ScaledDown,
}

impl Launch {
    pub fn pack(&self) -> PackedLaunch {
        PackedLaunch(serde_json::to_string(self).expect("all its maps have text for keys").into())
    }
}

impl PackedLaunch {
    /// [`Launch::after`], with no need to unpack the many launches that have none.
    pub(crate) fn after(&self) -> Result<Vec<JobId>, crate::Error> {
        Ok(if self.0.contains(r#""after":"#) { self.unpack()?.after } else { Vec::new() })
    }

    pub fn unpack(&self) -> Result<Launch, crate::Error> {
        Ok(serde_json::from_str(&self.0)?)
    }
}

impl JobRecord {
    /// Nothing more will happen to it.
    pub fn is_settled(&self) -> bool {
        self.summary.state.is_final() && self.summary.counts.running == 0
    }
}
