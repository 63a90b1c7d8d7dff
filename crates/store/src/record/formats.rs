//! Other crates' small types, spelled out so that a change to one cannot change a store unseen.

use std::collections::BTreeMap;

use allot_engine::{Claim, Fate, StopCause};
use allot_model::api::{AttemptState, NodeChange, Role};
use allot_model::{EvictionReason, JobId, JobState, Name, TaskCounts, Time};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "JobState", rename_all = "snake_case")]
pub(super) enum JobStateFormat {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "TaskCounts")]
pub(super) struct TaskCountsFormat {
    waiting: u32,
    running: u32,
    succeeded: u32,
    failed: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AttemptState", rename_all = "snake_case")]
pub(super) enum AttemptStateFormat {
    Running,
    Stopping,
    Succeeded,
    Failed,
    TimedOut,
    Lost,
    Evicted,
    Cancelled,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EvictionReason", rename_all = "snake_case")]
pub(super) enum EvictionReasonFormat {
    Reclaim,
    Guarantee,
    FairShare,
    Priority,
    Backfill,
    Window,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Role", rename_all = "snake_case")]
pub(super) enum RoleFormat {
    Admin,
    User,
    Agent,
    Login,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeChange")]
pub(super) struct NodeChangeFormat {
    partition: Option<Name>,
    labels: BTreeMap<String, Option<String>>,
    taints: BTreeMap<String, bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Claim")]
pub(super) struct ClaimFormat {
    node: Name,
    made: Time,
    tasks: Vec<u32>,
    #[serde(with = "EvictionReasonFormat")]
    reason: EvictionReason,
    shield: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    won_for: Option<Name>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Fate", rename_all = "snake_case")]
pub(super) enum FateFormat {
    Waiting,
    Succeeded,
    Failed,
    Dropped,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "StopCause", rename_all = "snake_case")]
pub(super) enum StopCauseFormat {
    Evicted {
        claimant: Option<JobId>,
        #[serde(with = "EvictionReasonFormat")]
        reason: EvictionReason,
    },
    Cancelled,
    GangBroken,
    ScaledDown,
    FirstEnded,
    Requeued,
}
