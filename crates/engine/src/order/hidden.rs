//! Work that sleeps on room, and that a queue's limit holds back as well.
//!
//! A queue may reach its max and fall below it many times a minute. Moving its lanes from the one
//! sleep to the other each time would cost a try for each. So they stay, and the limit hides whole
//! families of them from the offers.

use super::family::{Family, FamilySet};
use super::sleep::Sleep;
use super::{Demand, Waiting};
use crate::place::ReservedMax;
use crate::state::ledger::Census;
use crate::state::{AccountKey, PartitionKey, State};

/// What one account's max, or its limit on running jobs, hides.
#[derive(Debug, Clone, Default)]
pub(super) struct Hidden {
    pub(super) families: FamilySet,
    /// One of them would reserve room under the max, if it were asked.
    pub(super) would_reserve: bool,
    /// Those among them for which room was left when offers were withdrawn.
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

    /// Notes that there is still room for these families, which hidden lanes have not seen.
    pub(super) fn note_room_left(&mut self, partition: PartitionKey, left: FamilySet) {
        let Some(own) = self.partitions.get(partition).filter(|_| left != FamilySet::NONE) else {
            return;
        };
        for key in &own.hiding {
            if let Some(hidden) = self.lines.get_mut(*key).and_then(|line| line.hidden.as_mut()) {
                hidden.missed = hidden.missed.with(&hidden.families.within(&left));
            }
        }
    }

    /// Wakes the lanes that are no longer hidden and have missed room. Returns whether there are any.
    pub(crate) fn wake_uncovered(&mut self, partition: PartitionKey) -> bool {
        let mut lanes = Vec::new();
        while let Some((key, families)) = self.in_partition(partition).uncovered.pop() {
            // A queue's summary leaves out the families that its own limits hide.
            let has_any = |demand: &Demand| demand.families.meets(&families) || demand.has_hidden;
            self.find_account(key, &has_any, &mut |account| {
                self.find_lane(account, &has_any, &mut |lane| {
                    lanes.push(lane);
                    None::<()>
                })
            });
        }
        lanes.retain(|lane| self.lanes[*lane].sleep == Sleep::OnRoom);
        let has_woken = !lanes.is_empty();
        self.wake_all(lanes);
        has_woken
    }
}
