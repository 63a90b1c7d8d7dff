//! Work that sleeps on room, and that a queue's limit holds back as well.
//!
//! A queue may reach its max and fall below it many times a minute. Moving its lanes from the one
//! sleep to the other each time would cost a try for each. So they stay, and the limit hides whole
//! families of them from the offers.

use std::collections::BTreeSet;

use super::family::{Family, FamilySet};
use super::sleep::Sleep;
use super::{Demand, Waiting};
use crate::place::ReservedMax;
use crate::state::ledger::Census;
use crate::state::{AccountKey, NodeKey, PartitionKey, State};

/// What one account's max, or its limit on running jobs, hides.
#[derive(Debug, Clone, Default)]
pub(super) struct Hidden {
    pub(super) families: FamilySet,
    /// One of the hidden lanes would reserve room under the max, if it were asked.
    pub(super) would_reserve: bool,
    /// The hidden families that could have used the room that was left when offers were withdrawn.
    missed: FamilySet,
}

impl Waiting {
    /// Works out anew what the account's limits hide.
    pub(super) fn hide_behind_limits(&mut self, state: &State, key: AccountKey) {
        let (account, line) = (state.queues.account(key), &mut self.lines[key]);
        let is_limited = !account.quotas.max.is_empty() || account.limits_running_jobs;
        let sleeping = || line.lanes.summary().families.with(&line.children.summary().families);
        if line.hidden.is_none() && (!is_limited || sleeping() == FamilySet::NONE) {
            return;
        }
        let sleeping = sleeping();
        let running = state.ledger.census(account.queue, None).map_or(0, Census::count);
        let is_full =
            state.queues[account.queue].most_running_jobs(None).is_some_and(|most| running >= most);
        let own = self.partitions.of(account.partition);
        let (max, tally) = (&account.quotas.max, state.ledger.tally(key, None));
        let headroom = max.outline_beside(|resource| tally.committed(resource));
        let reserved = ReservedMax::of(state, key).map(|reserved| {
            (reserved.spare_outline(max), reserved.start.map(|start| start - state.now))
        });
        // Under the max, a family fits, fits but would delay its reservation, or does not fit.
        let fitting = own.families.with_request_in(&headroom);
        let delaying = reserved.map_or(FamilySet::NONE, |(spare, _)| {
            fitting.without(&own.families.with_request_in(&spare))
        });
        // Only the rest need a closer look, for what would let them in all the same.
        let plainly_in = if is_full { FamilySet::NONE } else { fitting.without(&delaying) };
        let doubtful = sleeping.without(&plainly_in);
        let select = |some: FamilySet, wanted: &dyn Fn(&Family) -> bool| {
            own.families.select(some.within(&doubtful), |family| {
                (family.standing.may_be_running || !is_full) && wanted(family)
            })
        };
        let window = reserved.and_then(|(_, window)| window);
        let let_in = plainly_in
            .with(&select(fitting.without(&delaying), &|_| true))
            .with(&select(delaying, &|family| {
                family.standing.outranks || family.ends_within(window)
            }))
            .with(&own.families.holding_room());
        let (families, missed) =
            (sleeping.without(&let_in), line.hidden.take().map(|it| it.missed));
        let missed = missed.unwrap_or_default();
        let uncovered = missed.without(&families);
        if uncovered != FamilySet::NONE {
            own.uncovered.push((key, uncovered));
        }
        if families == FamilySet::NONE {
            own.hiding.remove(&key);
        } else {
            own.hiding.insert(key);
            line.hidden = Some(Box::new(Hidden {
                families,
                would_reserve: reserved.is_none() && !is_full,
                missed: missed.without(&uncovered),
            }));
        }
    }

    /// Notes the room that is still on offer, which hidden lanes have not seen.
    pub(super) fn note_room_left(&mut self, partition: PartitionKey) {
        let own = self.partitions.of(partition);
        let left = own.offers.families();
        if left == FamilySet::NONE {
            return;
        }
        let (mut had_missed, mut misses) = (!own.uncovered.is_empty(), false);
        for key in &own.hiding {
            if let Some(hidden) = self.lines.get_mut(*key).and_then(|line| line.hidden.as_mut()) {
                had_missed |= hidden.missed != FamilySet::NONE;
                misses |= hidden.families.meets(&left);
                hidden.missed = hidden.missed.with(&hidden.families.within(&left));
            }
        }
        if !had_missed {
            own.missed_nodes.clear();
        }
        if misses {
            own.offers.for_each_node(|node| _ = own.missed_nodes.insert(node));
        }
    }

    /// Lets the lanes that are no longer hidden see the room that they have missed. It wakes them,
    /// or, if the nodes are fewer, returns those to be offered again.
    pub(crate) fn uncover(&mut self, state: &State, partition: PartitionKey) -> BTreeSet<NodeKey> {
        let uncovered = std::mem::take(&mut self.in_partition(partition).uncovered);
        let nodes = &self.partitions.of(partition).missed_nodes;
        // Lent room is offered in its lender's round, which is too late for this one.
        let can_offer =
            partition != state.nodes.default_partition() || state.nodes.lenders().is_empty();
        let (most, mut lanes) = (if can_offer { nodes.len() } else { usize::MAX }, Vec::new());
        let are_too_many = uncovered.into_iter().any(|(key, families)| {
            // A queue's summary leaves out the families that its own limits hide.
            let has_any = |demand: &Demand| demand.families.meets(&families) || demand.has_hidden;
            let overflow = self.find_account(key, &has_any, &mut |account| {
                self.find_lane(account, &has_any, &mut |lane| {
                    lanes.push(lane);
                    (lanes.len() > most).then_some(())
                })
            });
            overflow.is_some()
        });
        if are_too_many {
            return std::mem::take(&mut self.in_partition(partition).missed_nodes);
        }
        lanes.retain(|lane| self.lanes[*lane].sleep == Sleep::OnRoom);
        self.wake_all(lanes);
        BTreeSet::new()
    }

    pub(crate) fn has_uncovered(&self, partition: PartitionKey) -> bool {
        self.partitions.get(partition).is_some_and(|own| !own.uncovered.is_empty())
    }
}
