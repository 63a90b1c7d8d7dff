//! Which sleeping lanes could use reserved room on trial.

use super::family::{Family, FamilySet};
use super::{Demand, Waiting};
use crate::base::outline::Outline;
use crate::state::{AccountKey, LaneKey, NodeKey, PartitionKey, State};

/// Room that is in fact free, and the families that could use it.
pub(crate) struct TrialRoom {
    room: Outline,
    families: FamilySet,
}

/// Families of gangs that have found too little room for a trial.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TooWide(FamilySet);

impl Waiting {
    /// `None` if no sleeper could use this `room` on a node.
    pub(crate) fn trial_room_on(
        &self,
        state: &State,
        key: NodeKey,
        room: Outline,
        too_wide: TooWide,
    ) -> Option<TrialRoom> {
        let node = &state.nodes[key];
        let total = free_in(state, node.partition);
        let all = &self.partitions.get(node.partition)?.families;
        let fitting =
            all.with_task_in(&room).within(&all.with_request_in(&total)).without(&too_wide.0);
        // One task that fits on a node which nobody has reserved needs no trial.
        let is_reserved = state.holds.calendar(key).reserved_by().is_some();
        let families = all.select(fitting, |Family { easiest, .. }| {
            (is_reserved || easiest.is_gang()) && easiest.admits(node)
        });
        (families != FamilySet::NONE).then_some(TrialRoom { room, families })
    }

    /// The first answer that `visit` gives, in order, among the lanes that the room may serve.
    pub(crate) fn find_for_trial<T>(
        &self,
        top: AccountKey,
        TrialRoom { room, families }: &TrialRoom,
        visit: &mut impl FnMut(LaneKey) -> Option<T>,
    ) -> Option<T> {
        let may_serve =
            |demand: &Demand| families.meets(&demand.families) && room.covers(&demand.least);
        self.find_account(top, &may_serve, &mut |account| {
            self.find_lane(account, &may_serve, visit)
        })
    }

    /// About `most` lanes that may be kept out of their room only by a reservation under this max.
    pub(crate) fn kept_out_by_max(
        &self,
        state: &State,
        key: AccountKey,
        most: usize,
    ) -> Vec<LaneKey> {
        let (account, mut lanes) =
            (state.queues.account(key), self.behind_reserved_max(state, key, most));
        let (Some(own), Some(line)) = (self.partitions.get(account.partition), self.lines.get(key))
        else {
            return lanes;
        };
        let tally = state.ledger.tally(key, None);
        let headroom =
            account.quotas.max.outline_beside(|it| tally.committed(it) + tally.on_trial(it));
        let families = own.families.with_request_in(&headroom).within(&line.hidden_families());
        self.find_for_trial(key, &TrialRoom { room: Outline::EVERYTHING, families }, &mut |lane| {
            lanes.push(lane);
            (lanes.len() >= most).then_some(())
        });
        lanes
    }

    pub(crate) fn note_too_wide(&self, lane: LaneKey, too_wide: &mut TooWide) {
        if let Some(family) = self.lanes[lane].family {
            too_wide.0.insert(family);
        }
    }

    pub(crate) fn is_too_wide(&self, lane: LaneKey, too_wide: TooWide) -> bool {
        let lane = &self.lanes[lane];
        lane.shape.is_gang() && lane.family.is_some_and(|family| too_wide.0.contains(family))
    }

    /// Whether the lane is still there, and sleeps.
    pub(crate) fn is_asleep(&self, lane: LaneKey) -> bool {
        self.lanes.get(lane).is_some_and(|lane| !lane.is_awake())
    }
}

/// No less than all the room that is free in the partition.
fn free_in(state: &State, partition: PartitionKey) -> Outline {
    let root = state.queues.root_account(partition);
    // Work on lent room counts for its own partition though it takes none of that one's room, so
    // the sum below would be too low.
    let Some(root) = root.filter(|_| state.nodes.lenders().is_empty()) else {
        return Outline::EVERYTHING;
    };
    let mut free = state.nodes.partition(partition).total.clone();
    free -= &state.ledger.tally(root, None).with_trials();
    free.outline()
}
