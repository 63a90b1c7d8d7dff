//! What the parts report. Only [`wake`](crate::wake) knows whom each report concerns.

use std::sync::Arc;

use allot_model::{Name, Party};

use crate::state::holds::ClaimKey;
use crate::state::job::Owner;
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey, QueueKey};

pub(crate) type Changes = Vec<Change>;

/// A change names what to look at, and not how it now stands. So reporting one twice is harmless,
/// and so is reporting a job that has gone since.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    /// The node has more room free or unclaimed, or will have it sooner.
    RoomFreed(NodeKey),
    /// Room on the node is taken, claimed or reserved.
    RoomTaken(NodeKey),
    /// The node's reservation has gone or has another start, so other work may be backfilled there.
    CalendarChanged(NodeKey),
    /// More may fit under the limits that bind this owner in the account and those above it.
    UsageFell(AccountKey, Arc<Owner>),
    /// The account's usage or quotas changed, and so may its place in the order.
    ShareChanged(AccountKey),
    /// The number of jobs that count toward a queue's limit on running jobs, or toward a party's
    /// there, has changed.
    RunningJobsChanged(QueueKey, Option<Party>),
    /// The application now counts as running, which lets its other jobs past limits on running
    /// jobs.
    ApplicationStarted(Name),
    /// The job has come or gone, or has other tasks waiting than before.
    JobChanged(JobKey),
    /// What blocked the job may not apply to it any more: a task is back, or its holds changed.
    JobUnblocked(JobKey),
    /// The job has started a task, claimed or reserved, so nobody has to hold back for it.
    JobServed(JobKey),
    /// The job has reserved room, which yields to higher priorities in its queue.
    Reserved(JobKey),
    MaxReserved(JobKey),
    /// Another job may reserve the node now.
    NodeUnreserved(NodeKey),
    MaxUnreserved(PartitionKey),
    ClaimMade(PartitionKey, ClaimKey),
    /// The driver's check may answer otherwise, since a task or a claim has gone.
    CheckEased,
    /// The partition's nodes or the configuration changed, so quotas and holds are to be judged
    /// again.
    PartitionChanged(PartitionKey),
    /// Any setting may have changed, so every job tries again.
    Reconfigured,
}
