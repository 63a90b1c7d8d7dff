//! Trials: starts in reserved room, which end if that room is needed.
//!
//! The rest of the engine decides as if no trial ran. When it has nothing more to do, trials that
//! would have started by now are promoted, and the room that is still free is offered for new ones.

mod begin;
mod fit;
mod promote;

use std::collections::{BTreeSet, VecDeque};

use allot_model::Span;

use crate::order::TooWide;
use crate::place::Blocker;
use crate::round::Budget;
use crate::state::shape::{Request, Seat};
use crate::state::{AccountKey, AttemptKey, JobKey, LaneKey, NodeKey, PartitionKey};
use crate::{Engine, evict};

/// What has changed in a partition since trials there were last looked at.
#[derive(Debug, Clone, Default)]
pub(crate) struct TrialAgenda {
    /// Trials that may have room of their own by now.
    due: BTreeSet<AttemptKey>,
    /// Nodes and reserved maxes that may have room for new ones.
    nodes: BTreeSet<NodeKey>,
    maxes: BTreeSet<AccountKey>,
    /// Lanes that have just looked at every node in vain.
    lanes: VecDeque<LaneKey>,
    too_wide: TooWide,
}

impl Engine {
    /// Notes that more may fit on a node, or that it has been reserved.
    pub(crate) fn note_for_trials(&mut self, key: NodeKey) {
        let partition = self.state.nodes[key].partition;
        if self.state.ledger.has_trials() {
            self.agenda.of(partition).trials.due.extend(&self.state.ledger.on_node(key).trials);
        }
        if self.may_try_in(partition) {
            self.agenda.of(partition).trials.nodes.insert(key);
        }
    }

    /// Notes a change in an account, and so under each reserved max at or above it.
    pub(crate) fn note_maxes_for_trials(&mut self, leaf: AccountKey) {
        let (state, account) = (&self.state, self.state.queues.account(leaf));
        if account.limited && self.may_try_in(account.partition) {
            let reserved = state.queues.lineage(leaf).map(|(key, _)| key);
            let reserved = reserved.filter(|key| state.holds.holder_of_max(*key).is_some());
            self.agenda.of(account.partition).trials.maxes.extend(reserved);
        }
    }

    pub(crate) fn note_lane_for_trials(&mut self, partition: PartitionKey, lane: LaneKey) {
        if self.may_try_in(partition) {
            self.agenda.of(partition).trials.lanes.push_back(lane);
        }
    }

    /// Notes that any trial may have room of its own by now, as when a max is no longer reserved.
    pub(crate) fn doubt_trials(&mut self, partition: PartitionKey) {
        let (state, due) = (&self.state, &mut self.agenda.of(partition).trials.due);
        let nodes = state.ledger.nodes_with_trials().iter();
        for node in nodes.filter(|node| state.nodes[**node].partition == partition) {
            due.extend(&state.ledger.on_node(*node).trials);
        }
    }

    /// The last part of a round.
    pub(crate) fn review_trials(&mut self, partition: PartitionKey, budget: &mut Budget) {
        if !self.promote_due(partition, budget) {
            self.begin_trials(partition, budget);
        }
    }

    /// The turn of a job that could start in these seats but for trials. Returns whether it has
    /// got anywhere. If not, its lane sleeps.
    pub(crate) fn take_from_trials(&mut self, lane: LaneKey, job: JobKey, seats: &[Seat]) -> bool {
        let ledger = &self.state.ledger;
        let nodes = BTreeSet::from_iter(seats.iter().map(|seat| seat.node));
        let near =
            Vec::from_iter(nodes.iter().flat_map(|node| &ledger.on_node(*node).trials).copied());
        if self.promote_ahead_of(job, &near) {
            return true;
        }
        self.state.reindex();
        let request = Request::of_seats(&self.state.jobs[job].shape, seats);
        match evict::plan_against_trials(&self.state, job, &request, seats) {
            Some(plan) if !self.is_too_soon_for(&plan) => {
                self.carry_out(job, plan);
                return true;
            }
            Some(_) => self.waiting.wake_at(self.state.now + Span::from_milliseconds(1), job),
            // The trials cannot be evicted: the driver spares them, or they are out of the job's
            // reach. They become ordinary, so that forecasts count them.
            None if self.promote_all(&near) => return true,
            None => {}
        }
        self.waiting.put_to_sleep(&self.state, lane, &[Blocker::Room], None);
        false
    }
}
