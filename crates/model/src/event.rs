//! What happened to a job, as `--events` writes it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, Name, Signal, Span, TaskSet, Time};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    pub time: Time,
    #[serde(flatten)]
    pub kind: EventKind,
    /// The job's name.
    pub job: Name,
    pub id: JobId,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum EventKind {
    Submitted,
    Cancelled,
    Rejected {
        reason: String,
    },
    Started {
        task: u32,
        attempt: u32,
        node: Name,
        gpus: Vec<u16>,
        /// It is in reserved room, and is evicted if that is needed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        on_trial: bool,
    },
    Finished {
        task: u32,
        attempt: u32,
        node: Name,
    },
    Failed {
        task: u32,
        attempt: u32,
        node: Name,
    },
    TimedOut {
        task: u32,
        attempt: u32,
        node: Name,
    },
    Lost {
        task: u32,
        attempt: u32,
        node: Name,
    },
    Evicted {
        task: u32,
        attempt: u32,
        node: Name,
    },
    Evicting {
        task: u32,
        attempt: u32,
        node: Name,
        /// The name of the job that claims the room, or of the window.
        #[serde(rename = "for")]
        claimant: Name,
        reason: EvictionReason,
    },
    /// `node` is absent for room under a queue's max, here and in the next two.
    Reserved {
        node: Option<Name>,
    },
    Claimed {
        node: Option<Name>,
    },
    Released {
        node: Option<Name>,
    },
    /// `tasks` is absent if it befell the whole job, here and in those that follow.
    Held {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tasks: Option<TaskSet>,
    },
    Unheld {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tasks: Option<TaskSet>,
    },
    Requeued {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tasks: Option<TaskSet>,
    },
    Signalled {
        signal: Signal,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tasks: Option<TaskSet>,
    },
    /// It has only what was set.
    Updated {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        priority: Option<i32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        time_limit: Option<Span>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        queue: Option<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_running: Option<u32>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        not_before: Option<Time>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tasks: Option<TaskSet>,
    },
    TasksCancelled {
        tasks: TaskSet,
    },
    /// This job runs those tasks of another again.
    Retried {
        tasks: TaskSet,
        of: JobId,
    },
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum EvictionReason {
    /// A partition takes back room that it lent.
    Reclaim,
    Guarantee,
    FairShare,
    Priority,
    /// It was on trial, and its room is needed.
    Backfill,
    Window,
}
