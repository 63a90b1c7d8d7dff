//! Like tasks that start one after another fill a node with no search.

use std::sync::Arc;

use allot_model::Placement;
use smallvec::smallvec;

use crate::Engine;
use crate::state::shape::Seats;
use crate::state::{JobKey, NodeKey};

/// The latest start in a partition, as long as no room has been freed since.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Streak {
    pub(crate) job: JobKey,
    pub(crate) node: NodeKey,
}

impl Engine {
    /// What a search would find, if the streak tells that. Its node was the fullest that had room,
    /// and is fuller now. So while it has room, it is the best for any task that sees nodes alike.
    pub(crate) fn continue_streak(&self, key: JobKey, streak: Streak) -> Option<Seats> {
        let (job, home) = (&self.jobs[key], self.partition_of(key));
        let (shape, partition) = (&job.shape, &self.partitions[home]);
        let sees_alike = streak.job == key
            || Arc::ptr_eq(shape, &self.jobs[streak.job].shape)
                && shape.max_per_node.is_none()
                && partition.holders.is_empty();
        let [ask] = &shape.asks[..] else { return None };
        let is_choosy = !shape.prefer.is_empty() || !job.failed_on.is_empty();
        let is_plain = !shape.is_gang() && !is_choosy && !self.is_checked(shape);
        let node = &self.nodes[streak.node];
        let is_packed = partition.placement == Placement::Pack && node.partition == home;
        if !(sees_alike && is_plain && is_packed && node.free.fits(ask)) {
            return None;
        }
        let seat = self.seat_on(key, 0, streak.node)?;
        let is_within_limits = |request| self.limits_on_start(key, &request).is_empty();
        job.requests().all(is_within_limits).then(|| smallvec![seat])
    }
}
