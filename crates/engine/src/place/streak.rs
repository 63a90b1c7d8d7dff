//! Like tasks that start one after another fill a node with no search.

use std::sync::Arc;

use allot_model::Placement;
use smallvec::smallvec;

use super::{Way, is_clear_of_trials, limits_on_start};
use crate::state::State;
use crate::state::shape::Seats;
use crate::state::{JobKey, NodeKey};

/// The latest start in a partition, as long as no room has been freed since.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Streak {
    pub(crate) job: JobKey,
    pub(crate) node: NodeKey,
}

impl Streak {
    /// The next seat, if the streak tells it without a search. The streak's node was the fullest
    /// that had room, and is fuller now. So while it has room, it is the best for any task that
    /// sees nodes alike.
    pub(crate) fn next_seat(self, state: &State, key: JobKey) -> Option<Seats> {
        let (job, home) = (&state.jobs[key], state.partition_of(key));
        let (shape, partition) = (&job.shape, state.nodes.partition(home));
        let sees_alike = self.job == key
            || Arc::ptr_eq(shape, &state.jobs[self.job].shape)
                && shape.max_per_node.is_none()
                && state.windows.is_empty()
                && state.holds.in_partition(home).jobs.is_empty();
        let [ask] = &shape.asks[..] else { return None };
        let is_choosy = !shape.prefer.is_empty() || !job.failed_on.is_empty();
        let is_plain = !shape.is_gang() && !is_choosy && !state.is_checked(shape);
        let node = &state.nodes[self.node];
        let is_packed = partition.placement == Placement::Pack && node.partition == home;
        if !(sees_alike && is_plain && is_packed && state.ledger.on_node(self.node).free.fits(ask))
        {
            return None;
        }
        let seats = smallvec![Way::Ordinary.seat(state, key, 0, self.node)?];
        let is_within_limits = |request| limits_on_start(state, key, &request).is_empty();
        let may_start = job.requests().all(is_within_limits);
        Some(seats).filter(|seats: &Seats| may_start && is_clear_of_trials(state, key, seats))
    }
}
