//! Slurm's states of a job, and its reasons for a wait.

use allot_model::ReasonCode;
use allot_model::api::{Attempt, AttemptState};

/// Among the ways to fail, a later variant is the more telling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Pending,
    Running,
    Completing,
    Completed,
    Cancelled,
    Requeued,
    NodeFail,
    Preempted,
    Failed,
    Timeout,
    OutOfMemory,
}

const NAMES: [(State, &str, &str); 11] = [
    (State::Pending, "PENDING", "PD"),
    (State::Running, "RUNNING", "R"),
    (State::Completing, "COMPLETING", "CG"),
    (State::Completed, "COMPLETED", "CD"),
    (State::Cancelled, "CANCELLED", "CA"),
    (State::Requeued, "REQUEUED", "RQ"),
    (State::NodeFail, "NODE_FAIL", "NF"),
    (State::Preempted, "PREEMPTED", "PR"),
    (State::Failed, "FAILED", "F"),
    (State::Timeout, "TIMEOUT", "TO"),
    (State::OutOfMemory, "OUT_OF_MEMORY", "OOM"),
];
/// A user may ask for these, and no job of allot's is ever in one.
const NEVER: &str = "BOOT_FAIL BF CONFIGURING CF DEADLINE DL REQUEUE_FED RF REQUEUE_HOLD RH \
    RESIZING RS RESV_DEL_HOLD RD REVOKED RV SIGNALING SI SPECIAL_EXIT SE STAGE_OUT SO STOPPED ST \
    SUSPENDED S";

impl State {
    /// Those that a word names, which may be `all`.
    pub(crate) fn read(word: &str) -> Result<Vec<Self>, String> {
        let upper = word.to_uppercase();
        let is_named = |(_, long, short): &(_, &str, &str)| ["ALL", long, short].contains(&&*upper);
        let named = Vec::from_iter(NAMES.into_iter().filter(is_named).map(|(state, ..)| state));
        if named.is_empty() && !NEVER.split_whitespace().any(|name| name == upper) {
            return Err(format!("Invalid job state specified: {word}"));
        }
        Ok(named)
    }

    pub(crate) fn long(self) -> &'static str {
        NAMES[self as usize].1
    }

    pub(crate) fn short(self) -> &'static str {
        NAMES[self as usize].2
    }

    pub(crate) fn is_over(self) -> bool {
        self > Self::Completing
    }

    pub(super) fn of(attempt: &Attempt) -> Self {
        let says = |start| attempt.message.as_ref().is_some_and(|it| it.starts_with(start));
        match attempt.state {
            AttemptState::Running => Self::Running,
            AttemptState::Stopping => Self::Completing,
            AttemptState::Succeeded => Self::Completed,
            AttemptState::Failed if says("out of memory") => Self::OutOfMemory,
            AttemptState::Failed => Self::Failed,
            AttemptState::TimedOut => Self::Timeout,
            AttemptState::Lost if says("its job was requeued") => Self::Requeued,
            AttemptState::Lost => Self::NodeFail,
            AttemptState::Evicted => Self::Preempted,
            AttemptState::Cancelled => Self::Cancelled,
        }
    }
}

pub(super) fn reason(code: ReasonCode) -> &'static str {
    match code {
        ReasonCode::Dependency => "Dependency",
        ReasonCode::QueueMax => "AssociationResourceLimit",
        ReasonCode::UserMax => "QOSResourceLimit",
        ReasonCode::MaxRunningJobs => "AssocMaxJobsLimit",
        // Slurm's reason `Reservation` would be wrong here: it means that a job waits for its own.
        ReasonCode::NoMatchingNode | ReasonCode::Window => "ReqNodeNotAvail",
        ReasonCode::NoNodeLargeEnough => "PartitionConfig",
        ReasonCode::ReservedForOther => "Priority",
        ReasonCode::Held => "JobHeldUser",
        ReasonCode::NotBefore => "BeginTime",
        ReasonCode::MaxRunning => "JobArrayTaskLimit",
        ReasonCode::Budget => "AssocGrpBillingMinutes",
        ReasonCode::BeyondGuarantee => "AssociationResourceLimit",
        ReasonCode::NoReadySlot
        | ReasonCode::InsufficientResources
        | ReasonCode::WaitingForEviction
        | ReasonCode::LocalityWait
        | ReasonCode::Constraint => "Resources",
    }
}
