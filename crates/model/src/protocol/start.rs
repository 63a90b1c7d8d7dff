//! All that a node is told of an attempt that it is to start.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Variables;
use crate::{AttemptId, Audience, JobId, Name, OnDisconnect, Resources, Signal, Span};

/// `G` lets a server fill in a gang that it has encoded already.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start<G = Arc<Gang>> {
    pub attempt: AttemptId,
    /// How many tasks the job has.
    pub tasks: u32,
    /// The task's group, in a job that has groups.
    pub group: Option<String>,
    /// The first release's servers leave these two out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<Name>,
    /// Who submitted the job.
    pub user: Name,
    pub command: Vec<String>,
    /// The id of an earlier [`Order::Environment`](super::Order::Environment).
    pub environment: Option<u64>,
    /// The job's own `env`, which overrides the submitter's.
    pub env: Variables,
    /// The job's `workdir`, or else the submitter's folder. A task in a container goes without a
    /// submitter's folder, so leave that out there.
    pub workdir: Option<String>,
    pub image: Option<String>,
    /// A file of the user's that receives the output as well.
    pub output: Option<String>,
    /// As the job wrote them: `cpu` is 1 unless named.
    pub resources: Resources,
    pub gpus: Vec<u16>,
    pub time_limit: Option<Span>,
    /// The time from SIGTERM to SIGKILL once the time limit is reached.
    pub grace: Span,
    pub on_disconnect: OnDisconnect,
    pub gang: Option<G>,
    /// Tells this attempt from one that had the same id before a store was restored.
    #[serde(default)]
    pub stamp: Option<u64>,
    /// Tasks whose first attempts are to run in the same way after this one, for as long as the
    /// node sees fit. They are above its own. Needs [`Capability::Ranges`](crate::Capability::Ranges).
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    pub followers: Range<u32>,
    /// This and the next need [`Capability::Channels`](crate::Capability::Channels).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<Console>,
    /// For the task to show the server. It lacks the server's fingerprint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// This and the rest need [`Capability::Control`](crate::Capability::Control). With it, `command` is its arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wrapper: Vec<String>,
    /// A file of the user's that receives stderr, in place of `output`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopping: Option<Stopping>,
    /// Present if only task 0 runs the command. It has an entry for each of the job's groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rooms: Vec<Rooms>,
}

/// How a task is asked to stop.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopping {
    pub signal: Signal,
    pub warn_before: Option<Span>,
    pub main_only: bool,
    /// In place of `signal` for a warning and an eviction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<(Signal, Audience)>,
}

/// Consecutive tasks of a gang with `first_only`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rooms {
    pub tasks: u32,
    /// Of each, in thousandths.
    pub cpu: u64,
}

impl Default for Stopping {
    fn default() -> Self {
        Self { signal: Signal::TERM, warn_before: None, main_only: false, warning: None }
    }
}

impl<G> Start<G> {
    /// Whether it runs no command, and is only there for the first task to use.
    pub fn is_room(&self) -> bool {
        !self.rooms.is_empty() && self.attempt.task > 0
    }
}

/// The task takes its stdin from the client that attaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Console {
    pub is_terminal: bool,
    pub detached_limit: Span,
}

/// Where a gang's tasks run. A task's rank is its number.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gang {
    /// In rank order.
    pub peers: Vec<Peers>,
    /// Where rank 0 may listen for the others.
    pub port: u16,
}

/// Tasks of consecutive ranks on one node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peers {
    pub node: Name,
    /// From the node's [`Hello`](super::Hello).
    pub host: String,
    pub tasks: u32,
}

impl Gang {
    /// From each task's node and that node's host, in rank order.
    pub fn new<'a>(job: JobId, places: impl IntoIterator<Item = (&'a Name, &'a str)>) -> Self {
        let mut peers: Vec<Peers> = Vec::new();
        for (node, host) in places {
            match peers.last_mut() {
                Some(last) if last.node == *node => last.tasks += 1,
                _ => peers.push(Peers { node: node.clone(), host: host.to_owned(), tasks: 1 }),
            }
        }
        // Below the ports that Linux hands out, and different for jobs that are close in time.
        Self { peers, port: 20_000 + (job.0 % 10_000) as u16 }
    }
}
