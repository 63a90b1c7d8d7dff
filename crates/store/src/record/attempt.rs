//! An attempt, as it is stored.

use std::ops::Range;

use allot_engine::{Fate, StopCause};
use allot_model::api::AttemptState;
use allot_model::{AttemptId, EvictionReason, JobId, Name, Span, Time};
use serde::{Deserialize, Serialize};

use super::{Tally, formats};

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
    /// Until its node reports its end, the look up to which its use is among the stored hours.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally: Option<Box<Tally>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_stop: Option<IdleStop>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_working_memory: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_time: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory: Option<u64>,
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

/// The server's own order to stop, for GPUs that stayed idle. The engine only hears of a failure.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleStop {
    /// Its queue's `max_gpu_idle_time`.
    pub limit: Span,
    /// When its grace period is over.
    pub deadline: Time,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFate(#[serde(with = "formats::FateFormat")] pub Fate);

fn is_zero(count: &u32) -> bool {
    *count == 0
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
            peak_working_memory: None,
            gpu_time: None,
            peak_gpu_memory: None,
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
            tally: None,
            idle_stop: None,
        }
    }

    /// When its grace period is over, if it has been told to stop.
    pub fn stops_by(&self) -> Option<Time> {
        let deadlines =
            [self.stop.map(|stop| stop.time + stop.grace), self.idle_stop.map(|it| it.deadline)];
        deadlines.into_iter().flatten().min()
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
