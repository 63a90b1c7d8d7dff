//! What the engine tells a driver.

use allot_model::{
    AttemptId, EventKind, EvictionReason, JobId, JobState, Name, Span, TaskSet, Time,
};
use smallvec::SmallVec;

use crate::Terms;

/// Indexes of GPU devices on one node.
pub type Devices = SmallVec<[u16; 8]>;

/// All that was decided since the last batch, in order. Store it before acting on it.
#[derive(Debug, Default)]
pub struct Batch {
    pub decisions: Vec<Decision>,
    /// The budget ran out: schedule again.
    pub unfinished: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Decision {
    Accepted {
        job: JobId,
        queue: Name,
        partition: Name,
        terms: Terms,
        /// The job's handicap under `order: short`, which the driver has to store. Absent in other
        /// queues.
        handicap: Option<Span>,
    },
    /// The whole job is held, or these of its tasks are. `Unheld` has the same fields.
    Held {
        job: JobId,
        tasks: Option<TaskSet>,
    },
    Unheld {
        job: JobId,
        tasks: Option<TaskSet>,
    },
    /// Where the job is after an update, and what limit it has there.
    Updated {
        job: JobId,
        queue: Name,
        time_limit: Option<Span>,
    },
    /// Run these attempts: one task's, or those of a whole gang in task order.
    Start {
        job: JobId,
        tasks: SmallVec<[TaskStart; 1]>,
        /// They are in reserved room, and are evicted if that is needed.
        on_trial: bool,
        /// The queue whose guarantee the job claimed this room under.
        shield: Option<Name>,
        /// The queue for which it won this room from another, by guarantee or fair share.
        won_for: Option<Name>,
    },
    /// The next task of a range has taken the room of the attempt `after`, whose `End` came just
    /// before. Its node knows already.
    Follow {
        after: AttemptId,
        start: TaskStart,
    },
    /// A trial has become an ordinary attempt.
    Promoted(AttemptId),
    /// Ask this attempt to stop, kill it after `grace`, and then report that it `Ended`.
    Stop {
        attempt: AttemptId,
        node: Name,
        cause: StopCause,
        /// The window that it is evicted for.
        window: Option<Name>,
        grace: Span,
    },
    /// The attempt has left the ledger.
    End {
        attempt: AttemptId,
        node: Name,
        ending: Ending,
        fate: Fate,
        /// Retries that its task has used up so far.
        failures: u32,
    },
    /// The job has reached a final state. If it was cancelled, `Stop`s for its attempts follow.
    Final {
        job: JobId,
        state: JobState,
        /// The job that did not end as this one awaited, if that is why it was cancelled.
        dependency: Option<JobId>,
    },
    /// `node` is absent for room under a queue's max.
    Reserved {
        job: JobId,
        node: Option<Name>,
    },
    Claimed {
        job: JobId,
        claim: Claim,
        /// The job had a claim on this node already, and only its size has changed.
        renewed: bool,
    },
    Released {
        job: JobId,
        node: Option<Name>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TaskStart {
    pub attempt: AttemptId,
    pub node: Name,
    pub gpus: Devices,
}

/// A job's claim on one node. A later one for the same job and node replaces it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub node: Name,
    /// When it was made. Older claims are served first.
    pub made: Time,
    /// How many tasks of each of the job's groups it keeps room for.
    pub tasks: Vec<u32>,
    pub reason: EvictionReason,
    /// The queue whose guarantee covers it.
    pub shield: Option<Name>,
    /// The queue for which it takes room from another.
    pub won_for: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopCause {
    Evicted {
        /// Absent for a window.
        claimant: Option<JobId>,
        reason: EvictionReason,
    },
    Cancelled,
    /// Another task of its gang failed or was lost.
    GangBroken,
    /// Its task is no longer wanted: the job was scaled down, or the task cancelled.
    ScaledDown,
    /// It was room for the first task of its gang, which has succeeded.
    FirstEnded,
    /// It is to run again, however it ends.
    Requeued,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Failed,
    TimedOut,
    Lost,
    Evicted,
    /// Its job was cancelled or scaled down.
    Withdrawn,
}

/// What becomes of a task when its attempt ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It will run again.
    Waiting,
    Succeeded,
    Failed,
    /// It is no longer wanted.
    Dropped,
}

impl Decision {
    pub fn job(&self) -> JobId {
        match self {
            Self::Stop { attempt, .. }
            | Self::End { attempt, .. }
            | Self::Promoted(attempt)
            | Self::Follow { after: attempt, .. } => attempt.job,
            Self::Accepted { job, .. }
            | Self::Held { job, .. }
            | Self::Unheld { job, .. }
            | Self::Updated { job, .. }
            | Self::Start { job, .. }
            | Self::Final { job, .. }
            | Self::Reserved { job, .. }
            | Self::Claimed { job, .. }
            | Self::Released { job, .. } => *job,
        }
    }

    /// The tasks that it starts, if it is a start.
    pub fn started(&self) -> &[TaskStart] {
        match self {
            Self::Start { tasks, .. } => tasks,
            Self::Follow { start, .. } => std::slice::from_ref(start),
            _ => &[],
        }
    }

    /// Its public events: one for each task of a start, and otherwise one or none. `name_of` names
    /// a claimant.
    pub fn events<F: FnOnce(JobId) -> Name>(
        &self,
        name_of: F,
    ) -> impl Iterator<Item = EventKind> + use<'_, F> {
        let on_trial = matches!(self, Self::Start { on_trial: true, .. });
        let starts = self.started().iter().map(move |TaskStart { attempt, node, gpus }| {
            let AttemptId { task, attempt, .. } = *attempt;
            EventKind::Started { task, attempt, node: node.clone(), gpus: gpus.to_vec(), on_trial }
        });
        starts.chain(self.only_event(name_of))
    }

    fn only_event(&self, name_of: impl FnOnce(JobId) -> Name) -> Option<EventKind> {
        if let Self::Start { .. } | Self::Follow { .. } = self {
            return None;
        }
        Some(match self.clone() {
            Self::Accepted { .. } => EventKind::Submitted,
            Self::Held { tasks, .. } => EventKind::Held { tasks },
            Self::Unheld { tasks, .. } => EventKind::Unheld { tasks },
            Self::Stop {
                attempt: AttemptId { task, attempt, .. },
                node,
                cause: StopCause::Evicted { claimant, reason },
                window,
                ..
            } => {
                let claimant = claimant.map(name_of).or(window)?;
                EventKind::Evicting { task, attempt, node, claimant, reason }
            }
            Self::End { attempt: AttemptId { task, attempt, .. }, node, ending, .. } => {
                match ending {
                    Ending::Finished => EventKind::Finished { task, attempt, node },
                    Ending::Failed => EventKind::Failed { task, attempt, node },
                    Ending::TimedOut => EventKind::TimedOut { task, attempt, node },
                    Ending::Lost => EventKind::Lost { task, attempt, node },
                    Ending::Evicted => EventKind::Evicted { task, attempt, node },
                    Ending::Withdrawn => return None,
                }
            }
            Self::Final { state: JobState::Cancelled, .. } => EventKind::Cancelled,
            Self::Reserved { node, .. } => EventKind::Reserved { node },
            Self::Claimed { renewed: true, .. } => return None,
            Self::Claimed { claim, .. } => EventKind::Claimed { node: Some(claim.node) },
            Self::Released { node, .. } => EventKind::Released { node },
            Self::Start { .. }
            | Self::Follow { .. }
            | Self::Stop { .. }
            | Self::Promoted(_)
            | Self::Updated { .. }
            | Self::Final { .. } => {
                return None;
            }
        })
    }
}
