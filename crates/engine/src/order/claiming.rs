//! What the waiting list knows of claims: who has waited long enough, and whose turn it is.

use allot_model::Time;

use super::lane::Lane;
use super::{Demand, Waiting};
use crate::base::outline::Outline;
use crate::base::tree::Summary;
use crate::evict;
use crate::state::{AccountKey, LaneKey, PartitionKey, State};

/// What some lanes may claim. Only lanes whose first jobs have tasks without a claim count.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Claiming {
    /// One of them is to try a plan in its turn.
    pub(crate) is_named: bool,
    /// Among those that have waited long enough: the least ask, and the highest priority.
    pub(crate) least: Outline,
    pub(crate) priority: i32,
    /// When the next of the other lanes will have waited long enough.
    next_due: Time,
}

impl Summary for Claiming {
    const EMPTY: Self = Self {
        is_named: false,
        least: Outline::EVERYTHING,
        priority: i32::MIN,
        next_due: Time::NEVER,
    };

    fn join(&self, other: &Self) -> Self {
        Self {
            is_named: self.is_named | other.is_named,
            least: self.least.least(&other.least),
            priority: self.priority.max(other.priority),
            next_due: self.next_due.min(other.next_due),
        }
    }
}

impl Claiming {
    /// As of the time at which the lane was last sorted.
    pub(super) fn of(state: &State, lane: &Lane) -> Self {
        let nothing = Self { is_named: lane.is_claimant, ..Self::EMPTY };
        let from = match lane.alone() {
            _ if !lane.shape.may_evict => return nothing,
            Some(job) if !evict::has_unclaimed_tasks(state, job) => return nothing,
            Some(job) => evict::claims_from(state, job),
            None => lane.head.1.since + state.queues.queue_of(lane.account).preemption_delay(),
        };
        match from {
            from if from > lane.sorted => Self { next_due: from, ..nothing },
            _ => Self { least: lane.shape.least_ask(), priority: lane.priority, ..nothing },
        }
    }

    /// Whether any has waited long enough.
    pub(crate) fn is_due(&self) -> bool {
        self.least != Outline::EVERYTHING
    }

    pub(crate) fn next_due(&self) -> Option<Time> {
        (self.next_due != Time::NEVER).then_some(self.next_due)
    }
}

impl Waiting {
    /// Of all that waits at or beneath the account.
    pub(crate) fn claiming_in(&self, account: AccountKey) -> Claiming {
        let line = self.lines.get(account);
        line.map_or(Claiming::EMPTY, |line| {
            line.lanes.summary().claiming.join(&line.children.summary().claiming)
        })
    }

    /// Marks for sorting each lane whose preemption delay has passed, so that it counts as due.
    pub(crate) fn note_claim_delays(&mut self, state: &State, partition: PartitionKey) {
        let Some(root) = state.queues.root_account(partition) else { return };
        let (has_waited, mut lanes) =
            (|demand: &Demand| demand.claiming.next_due <= state.now, Vec::new());
        self.find_account(root, &has_waited, &mut |account| {
            self.find_lane(account, &has_waited, &mut |lane| {
                lanes.push(lane);
                None::<()>
            })
        });
        for lane in lanes {
            self.unsort(lane);
        }
    }

    /// Gives a lane a turn even if it sleeps, in which its first job tries to claim.
    pub(crate) fn name_claimant(&mut self, lane: LaneKey) {
        self.lanes[lane].is_claimant = true;
        self.unsort(lane);
    }

    /// Returns whether the lane was named.
    pub(crate) fn begin_claimants_turn(&mut self, lane: LaneKey) -> bool {
        let was_named = std::mem::take(&mut self.lanes[lane].is_claimant);
        if was_named {
            self.unsort(lane);
        }
        was_named
    }
}
