//! Each task's plan needs all its victims, but a later plan may free so much that an earlier one's
//! are not needed after all. They are spared before anyone hears of their eviction.

use std::collections::BTreeSet;

use allot_model::EvictionReason;

use crate::Engine;
use crate::state::holds::ClaimKey;
use crate::state::ledger::Life;
use crate::state::{AttemptKey, JobKey, NodeKey};

/// A victim, and where the log has its order to stop.
pub(super) struct Told {
    pub(super) attempt: AttemptKey,
    pub(super) reason: EvictionReason,
    pub(super) position: u64,
}

impl Engine {
    /// Takes each claimant with its victims, in the order of their plans.
    pub(super) fn reprieve(&mut self, plans: Vec<(JobKey, Vec<Told>)>) {
        let claimants: BTreeSet<_> = plans.iter().map(|(job, _)| *job).collect();
        let mut later_nodes = BTreeSet::new();
        for (_, victims) in plans.into_iter().rev() {
            let node_of = |told: &Told| self.state.ledger[told.attempt].seat.node;
            let nodes: Vec<_> = victims.iter().map(node_of).collect();
            for (told, node) in victims.iter().zip(&nodes).rev() {
                let is_spared =
                    later_nodes.contains(node) && self.try_to_spare(told, *node, &claimants);
                if !is_spared
                    && matches!(told.reason, EvictionReason::Guarantee | EvictionReason::FairShare)
                {
                    self.state
                        .jobs
                        .change(self.state.ledger[told.attempt].job, &mut self.changes)
                        .ousted = true;
                }
            }
            later_nodes.extend(nodes);
        }
    }

    fn try_to_spare(&mut self, told: &Told, node: NodeKey, claimants: &BTreeSet<JobKey>) -> bool {
        let attempt = &self.state.ledger[told.attempt];
        let (job, life, deadline) = (&self.state.jobs[attempt.job], attempt.life, attempt.deadline);
        // Its room also bears on the limits and rights of claimants that share a queue with it.
        let top = |job: JobKey| {
            self.state.queues.lineage(self.state.jobs[job].account).last().map(|(key, _)| key)
        };
        let shares_limits =
            self.state.queues.ancestry(job.account).last().is_some_and(|(_, root)| root.limited)
                || claimants.iter().any(|other| top(*other) == top(attempt.job));
        // Nor is room all that a check may have needed it gone for.
        if job.shape.is_gang() || shares_limits || self.state.is_checked(&job.shape) {
            return false;
        }
        let unhurried = job.shape.deadline(attempt.started);
        let claims: BTreeSet<ClaimKey> =
            self.state.holds.calendar(node).claimed().iter().map(|s| s.claim).collect();
        self.set_life(told.attempt, (Life::Running, unhurried));
        // Claims that come last on a node are the first to fall short.
        let is_needless = claims.into_iter().rev().all(|claim| self.has_room_coming(claim));
        if is_needless {
            self.log.retract(told.position);
        } else {
            self.set_life(told.attempt, (life, deadline));
        }
        is_needless
    }
}
