//! Freed room wakes nobody. It is offered, until the round has found no more use for it.

use std::collections::BTreeSet;

use allot_model::Span;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::family::{Family, FamilyKey, FamilySet};
use super::{Demand, Sleep};
use crate::Engine;
use crate::base::outline::Outline;
use crate::base::tree::{Summary, Tree};
use crate::state::node_index::NodeOrder;
use crate::state::{LaneKey, NodeKey, PartitionKey};

/// What freed nodes have for sleeping lanes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Offer {
    room: Outline,
    /// Those that have a member of which one task would fit.
    families: FamilySet,
}

impl Summary for Offer {
    const EMPTY: Self = Self { room: Outline::NOTHING, families: FamilySet::NONE };

    fn join(&self, other: &Self) -> Self {
        Self { room: self.room.most(&other.room), families: self.families.with(&other.families) }
    }
}

impl Offer {
    pub(crate) fn may_serve(&self, demand: &Demand) -> bool {
        self.families.meets(&demand.families) && self.room.covers(&demand.least)
    }
}

/// All that is on offer in one partition.
#[derive(Debug, Clone, Default)]
pub(crate) struct Offers {
    /// Best for the placement first.
    by_room: Tree<NodeOrder, Offer>,
    by_node: IndexMap<NodeKey, (NodeOrder, FamilySet), FxBuildHasher>,
    /// Families of gangs, for which all the room together is too little.
    spent: FamilySet,
    /// Lanes that found no use for it, although others of their family may.
    tried: Vec<(LaneKey, FamilyKey)>,
}

impl Offers {
    pub(crate) fn sum(&self) -> Offer {
        let all = self.by_room.summary();
        Offer { families: all.families.without(&self.spent), ..*all }
    }

    pub(crate) fn remove(&mut self, node: NodeKey) {
        self.by_room.replace(self.by_node.swap_remove(&node).map(|(order, _)| order), None);
    }

    /// The first answer that `visit` gives, best node first, among those that may fit `ask`.
    pub(crate) fn find<T>(
        &self,
        family: FamilyKey,
        ask: &Outline,
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        let promising = |offer: &Offer| offer.families.contains(family) && offer.room.covers(ask);
        self.by_room.find(&promising, &mut |order| visit(order.node()))
    }
}

impl Engine {
    /// Notes that more may fit on a node than before.
    pub(crate) fn offer(&mut self, node: NodeKey) {
        let partition = self.nodes[node].partition;
        self.partitions[partition].freed.insert(node);
        self.stir(partition);
    }

    /// Shows a freed node to all who could use it.
    pub(crate) fn post_offer(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        let home = node.partition;
        if !node.claimed.is_empty() || node.reserved_by.is_some() {
            self.partitions[home].due_claims.extend(node.claimed.iter().map(|seat| seat.claim));
            let claimants: BTreeSet<_> = node.claimed.iter().map(|seat| seat.job).collect();
            // An offer leaves out held room, which its holder may use.
            for holder in claimants.into_iter().chain(node.reserved_by) {
                self.wake_job(holder);
            }
        }
        let borrower = self.partitions[home].lends.then_some(self.default_partition);
        for partition in borrower.into_iter().chain([home]) {
            let families = self.put_on_offer(partition, key, None);
            let offers = &mut self.partitions[partition].offers;
            offers.spent = offers.spent.without(&families);
            self.retry_lanes(partition, |family| families.contains(family));
            self.stir(partition);
        }
    }

    /// Brings a node's offer up to date after a start there.
    pub(crate) fn reduce_offer(&mut self, partition: PartitionKey, key: NodeKey) {
        if let Some((_, families)) = self.partitions[partition].offers.by_node.get(&key) {
            self.put_on_offer(partition, key, Some(*families));
        }
    }

    fn put_on_offer(
        &mut self,
        partition: PartitionKey,
        key: NodeKey,
        among: Option<FamilySet>,
    ) -> FamilySet {
        let node = &self.nodes[key];
        let offer = node.is_open().then(|| self.offer_of(partition, key, among));
        let Some(offer) = offer.filter(|offer| offer.families != FamilySet::NONE) else {
            self.partitions[partition].offers.remove(key);
            return FamilySet::NONE;
        };
        let order = NodeOrder::of(key, node, self.partitions[node.partition].placement);
        let offers = &mut self.partitions[partition].offers;
        let old = offers.by_node.insert(key, (order, offer.families));
        offers.by_room.replace(old.map(|(order, _)| order), Some((order, offer)));
        offer.families
    }

    fn offer_of(&self, partition: PartitionKey, key: NodeKey, among: Option<FamilySet>) -> Offer {
        let node = &self.nodes[key];
        let unclaimed = self.unclaimed_room(node, |_| true);
        let room = unclaimed.outline();
        let reserved = node.reserved_by.map(|holder| {
            let holder = &self.jobs[holder];
            let start = holder.reservation.as_ref().and_then(|held| held.known_start());
            (self.spare_room(key, holder, &unclaimed).outline(), start.map(|at| at - self.now))
        });
        let may_use = |family: &Family,
                       least: &Outline,
                       (spare, window): (Outline, Option<Span>)| {
            let ends_in_time = family.easiest.time_limit.is_some_and(|limit| Some(limit) <= window);
            family.is_privileged || ends_in_time || spare.covers(least)
        };
        let families = &self.partitions[partition].families;
        let families = families.select(among, (&room, node.marks), |family, least| {
            reserved.is_none_or(|reserved| may_use(family, least, reserved))
                && (among.is_some() || family.easiest.admits(node))
        });
        Offer { room, families }
    }

    /// How a lane that has found no room sleeps, so that it is not shown the same offers again.
    pub(super) fn decline_offers(&mut self, lane: LaneKey, key: FamilyKey) -> Sleep {
        let job = self.lanes[lane].head();
        let home = self.partition_of(job);
        let partition = &self.partitions[home];
        if !partition.offers.sum().families.contains(key) {
            return Sleep::OnRoom;
        }
        let is_spent = |family: &Family| {
            family.easiest.is_gang()
                && !family.is_privileged
                && !self.partitions_for(job).any(|at| self.has_seats_for(&family.easiest, at))
        };
        if partition.families.has_own_bit(key) && partition.families.get(key).is_some_and(is_spent)
        {
            self.partitions[home].offers.spent.insert(key);
            return Sleep::OnRoom;
        }
        self.partitions[home].offers.tried.push((lane, key));
        Sleep::Tried
    }

    pub(crate) fn withdraw_offers(&mut self, partition: PartitionKey) {
        let offers = &mut self.partitions[partition].offers;
        offers.by_room = Tree::default();
        offers.by_node.clear();
        offers.spent = FamilySet::NONE;
        self.retry_lanes(partition, |_| true);
    }

    /// Lets lanes that had no use for the offers so far see later ones.
    fn retry_lanes(&mut self, partition: PartitionKey, wanted: impl Fn(FamilyKey) -> bool) {
        let tried = &mut self.partitions[partition].offers.tried;
        for (key, _) in Vec::from_iter(tried.extract_if(.., |(_, family)| wanted(*family))) {
            if let Some(lane) = self.lanes.get_mut(key).filter(|lane| lane.sleep == Sleep::Tried) {
                lane.sleep = Sleep::OnRoom;
                self.refile_lane(key);
            }
        }
    }
}
