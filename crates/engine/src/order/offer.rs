//! Freed room wakes nobody. It is offered, until the round has found no more use for it.

use allot_model::Time;
use rustc_hash::FxHashMap;

use super::family::{Family, FamilyKey, FamilySet};
use super::sleep::Sleep;
use super::{Demand, Waiting};
use crate::base::outline::Outline;
use crate::base::tree::{Summary, Tree};
use crate::place;
use crate::state::holds::{Asker, Usable};
use crate::state::nodes::NodeOrder;
use crate::state::{AccountKey, LaneKey, NodeKey, PartitionKey, State};

/// What freed nodes have for sleeping lanes.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Offer {
    room: Outline,
    /// The families that have a member of which one task would fit.
    families: FamilySet,
}

impl Summary for Offer {
    const EMPTY: Self = Self { room: Outline::NOTHING, families: FamilySet::NONE };

    fn join(&self, other: &Self) -> Self {
        Self { room: self.room.most(&other.room), families: self.families.with(&other.families) }
    }
}

impl Offer {
    fn may_serve(&self, demand: &Demand) -> bool {
        self.families.meets(&demand.families) && self.room.covers(&demand.least)
    }
}

/// All that is on offer in one partition.
#[derive(Debug, Clone, Default)]
pub(super) struct Offers {
    /// Best for the placement first.
    by_room: Tree<NodeOrder, Offer>,
    by_node: FxHashMap<NodeKey, (NodeOrder, FamilySet)>,
    /// Families of gangs, for which all the room together is too little.
    spent: FamilySet,
    /// Lanes that found no use for it, although others of their family may.
    tried: Vec<(LaneKey, FamilyKey)>,
}

impl Offers {
    fn sum(&self) -> Offer {
        let all = self.by_room.summary();
        Offer { families: all.families.without(&self.spent), ..*all }
    }

    /// Those to which any of it may be of use.
    pub(super) fn families(&self) -> FamilySet {
        self.sum().families
    }

    pub(super) fn for_each_node(&self, mut visit: impl FnMut(NodeKey)) {
        self.by_room.for_each(|order| visit(order.node()));
    }

    fn remove(&mut self, node: NodeKey) {
        self.by_room.replace(self.by_node.remove(&node).map(|(order, _)| order), None);
    }
}

/// The offers as one lane sees them. The lane is known to have no room on any other node.
#[derive(Clone, Copy)]
pub(crate) struct Offered<'a>(&'a Offers, FamilyKey);

impl Offered<'_> {
    /// The first answer that `visit` gives, best node first, among those that may fit `ask`.
    pub(crate) fn find<T>(
        self,
        ask: &Outline,
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        let promising = |offer: &Offer| offer.families.contains(self.1) && offer.room.covers(ask);
        self.0.by_room.find(&promising, &mut |order| visit(order.node()))
    }
}

impl Waiting {
    /// The first lane that is awake, that is to try a claim, or that an offer may serve.
    pub(crate) fn next_to_try(&self, state: &State, partition: PartitionKey) -> Option<LaneKey> {
        let offer = self.partitions.get(partition).map_or(Offer::EMPTY, |own| own.offers.sum());
        self.first_to_try(state.queues.root_account(partition)?, offer)
    }

    fn first_to_try(&self, key: AccountKey, mut offer: Offer) -> Option<LaneKey> {
        let line = self.lines.get(key)?;
        offer.families = offer.families.without(&line.hidden_families());
        let may_start =
            |demand: &Demand| demand.awake || demand.claiming.is_named || offer.may_serve(demand);
        let own = line.lanes.find(&may_start, &mut |order| Some(order.lane));
        own.or_else(|| {
            line.children.find(&may_start, &mut |rank| self.first_to_try(rank.account, offer))
        })
    }

    /// `None` if the lane has to look at every node.
    pub(crate) fn offered_to(&self, key: LaneKey) -> Option<Offered<'_>> {
        let lane = &self.lanes[key];
        let family = lane.family.filter(|_| lane.sleep == Sleep::OnRoom)?;
        Some(Offered(&self.partitions.get(lane.partition)?.offers, family))
    }

    /// Notes that more may fit on a node than before.
    pub(crate) fn note_freed(&mut self, partition: PartitionKey, node: NodeKey) {
        self.in_partition(partition).freed.insert(node);
    }

    pub(crate) fn has_freed(&self, partition: PartitionKey) -> bool {
        self.partitions.get(partition).is_some_and(|own| !own.freed.is_empty())
    }

    /// A freed node that is not on offer yet.
    pub(crate) fn take_freed(&mut self, state: &State, partition: PartitionKey) -> Option<NodeKey> {
        let freed = &mut self.in_partition(partition).freed;
        let is_here =
            |key: &NodeKey| state.nodes.get(*key).is_some_and(|it| it.partition == partition);
        std::iter::from_fn(|| freed.pop_first()).find(is_here)
    }

    /// Shows a freed node to the lanes of a partition, which is its own or one that it is lent to.
    pub(crate) fn post_offer(&mut self, state: &State, partition: PartitionKey, node: NodeKey) {
        let families = self.put_on_offer(state, partition, node, None);
        let offers = &mut self.in_partition(partition).offers;
        offers.spent = offers.spent.without(&families);
        self.retry_lanes(partition, |family| families.contains(family));
    }

    /// Brings a node's offer up to date after room there was taken or held.
    pub(crate) fn reduce_offer(&mut self, state: &State, partition: PartitionKey, node: NodeKey) {
        if let Some(&(_, families)) = self.in_partition(partition).offers.by_node.get(&node) {
            self.put_on_offer(state, partition, node, Some(families));
        }
    }

    pub(crate) fn forget_node(&mut self, node: NodeKey) {
        for own in self.partitions.values_mut() {
            own.offers.remove(node);
        }
    }

    /// Returns the families, of those `among` or all, to which the node may be of use.
    fn put_on_offer(
        &mut self,
        state: &State,
        partition: PartitionKey,
        key: NodeKey,
        among: Option<FamilySet>,
    ) -> FamilySet {
        let (node, own) = (&state.nodes[key], self.in_partition(partition));
        let usable = Usable::on(state, key, Asker::Anyone);
        let room = usable.now().outline();
        let admitting =
            || if node.is_open() { own.families.admitting(node) } else { FamilySet::NONE };
        let mut families =
            own.families.with_task_in(&room).within(&among.unwrap_or_else(admitting));
        let window = state.windows.on(key).first();
        if window.is_some() {
            families = own.families.select(families, |Family { easiest, standing, .. }| {
                standing.is_booked || state.is_open_to(easiest, key)
            });
        }
        // A window may evict any task before the reservation starts.
        if usable.holder_in_the_way(window.map_or(Time::NEVER, |window| window.from)).is_some() {
            let span = usable.until().map(|until| until - state.now);
            let too_large = families.without(&own.families.with_task_in(&usable.spare().outline()));
            let may_pass = |family: &Family| family.is_privileged() || family.ends_within(span);
            families = families.without(&too_large).with(&own.families.select(too_large, may_pass));
        }
        if families == FamilySet::NONE {
            own.offers.remove(key);
            return families;
        }
        let placement = state.nodes.partition(node.partition).placement;
        let order = NodeOrder::of(key, node, &state.ledger.on_node(key).free, placement);
        let old = own.offers.by_node.insert(key, (order, families)).map(|(order, _)| order);
        own.offers.by_room.replace(old, Some((order, Offer { room, families })));
        families
    }

    /// The kind of sleep for a lane that has found no room, so that it is not shown the same offers
    /// again.
    pub(super) fn decline_offers(&mut self, state: &State, lane: LaneKey, key: FamilyKey) -> Sleep {
        let job = self.lanes[lane].head();
        let own = self.in_partition(self.lanes[lane].partition);
        if !own.offers.families().contains(key) {
            return Sleep::OnRoom;
        }
        let is_spent = |family: &Family| {
            let has_seats = |at| place::has_seats_for(state, &family.easiest, at);
            // If this job may not borrow, its failure says nothing about members of its family that
            // may.
            family.easiest.is_gang()
                && (state.jobs[job].shape.preemptible || state.nodes.lenders().is_empty())
                && !family.is_privileged()
                && !place::partitions_for(state, job).any(has_seats)
        };
        if own.families.has_own_bit(key) && own.families.get(key).is_some_and(is_spent) {
            own.offers.spent.insert(key);
            return Sleep::OnRoom;
        }
        own.offers.tried.push((lane, key));
        Sleep::Tried
    }

    pub(crate) fn withdraw_offers(&mut self, partition: PartitionKey) {
        self.note_room_left(partition);
        let offers = &mut self.in_partition(partition).offers;
        offers.by_room = Tree::default();
        offers.by_node.clear();
        offers.spent = FamilySet::NONE;
        self.retry_lanes(partition, |_| true);
    }

    /// Lets lanes that had no use for the offers so far see later ones.
    fn retry_lanes(&mut self, partition: PartitionKey, wanted: impl Fn(FamilyKey) -> bool) {
        let tried = &mut self.in_partition(partition).offers.tried;
        for (key, _) in Vec::from_iter(tried.extract_if(.., |(_, family)| wanted(*family))) {
            if let Some(lane) = self.lanes.get_mut(key).filter(|lane| lane.sleep == Sleep::Tried) {
                lane.sleep = Sleep::OnRoom;
                self.unsort(key);
            }
        }
    }
}

impl Offers {
    pub(super) fn check_invariants(&self, tried: impl Iterator<Item = LaneKey>) {
        let entries = self.by_room.checked_entries();
        assert_eq!(entries.len(), self.by_node.len(), "offers by node");
        for (order, offer) in entries {
            assert_eq!(self.by_node.get(&order.node()), Some(&(order, offer.families)));
        }
        for lane in tried {
            assert!(
                self.tried.iter().any(|(key, _)| *key == lane),
                "a lane never sees offers again"
            );
        }
    }
}
