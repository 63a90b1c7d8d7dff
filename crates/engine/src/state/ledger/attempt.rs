//! One run of one task: the ledger's entry.

use std::ops::Range;
use std::sync::Arc;

use allot_model::{Span, Time};

use crate::StopCause;
use crate::base::amounts::Amounts;
use crate::state::job::{Job, Owner};
use crate::state::shape::{Seat, Shape};
use crate::state::tasks::History;
use crate::state::{AccountKey, JobKey};

/// How long after its grace period an attempt may linger before nobody counts on its room.
pub(crate) const KILL_WAIT: Span = Span::from_seconds(10);

#[derive(Debug, Clone)]
pub(crate) struct Attempt {
    pub(crate) job: JobKey,
    /// This and the next three are copied from the job, so that an entry says all that it is
    /// charged for.
    pub(crate) account: AccountKey,
    pub(crate) priority: i32,
    pub(crate) owner: Arc<Owner>,
    pub(crate) shape: Arc<Shape>,
    pub(crate) task: u32,
    /// Includes this attempt.
    pub(crate) history: History,
    /// The tasks that are to run in its room after it. They neither wait nor run.
    pub(crate) followers: Range<u32>,
    pub(crate) seat: Seat,
    pub(crate) started: Time,
    /// When it is gone at the latest, by its time limit or its grace period.
    pub(crate) deadline: Time,
    pub(crate) life: Life,
    /// It runs in room that others may count on, so the totals keep it apart.
    pub(crate) on_trial: bool,
    /// It began under an earlier engine, whose reservations are gone.
    pub(crate) is_resumed: bool,
    /// The account whose guarantee it claimed its room under.
    pub(crate) shield: Option<AccountKey>,
    /// The branch for which it won its room from another, by guarantee or fair share.
    pub(crate) won_for: Option<AccountKey>,
    /// The position of its start in the log. Absent if work was evicted for it, since that cannot
    /// be undone.
    pub(crate) logged: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Life {
    Running,
    /// Told to stop. Claims count on its room until it is `overdue`.
    Stopping {
        cause: StopCause,
        overdue: Time,
    },
    /// It will not die. Its room stays charged, and nobody counts on it.
    Stuck {
        cause: StopCause,
    },
}

impl Attempt {
    /// An attempt that runs, and that no claim was made for.
    pub(crate) fn new(
        (key, job): (JobKey, &Job),
        (task, history): (u32, History),
        seat: Seat,
        started: Time,
    ) -> Self {
        Self {
            job: key,
            account: job.account,
            priority: job.priority,
            owner: job.owner.clone(),
            shape: job.shape.clone(),
            task,
            history,
            followers: Range::default(),
            seat,
            started,
            deadline: job.shape.deadline(started),
            life: Life::Running,
            on_trial: false,
            shield: None,
            won_for: None,
            logged: None,
            is_resumed: false,
        }
    }

    pub(crate) fn ask(&self) -> &Amounts {
        &self.shape.asks[self.seat.group]
    }

    pub(crate) fn is_leaving(&self) -> bool {
        matches!(self.life, Life::Stopping { .. })
    }

    pub(crate) fn stop_cause(&self) -> Option<StopCause> {
        match self.life {
            Life::Running => None,
            Life::Stopping { cause, .. } | Life::Stuck { cause } => Some(cause),
        }
    }
}
