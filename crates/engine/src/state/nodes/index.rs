//! One partition's open nodes, by free room and by label.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use allot_model::Placement;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::Node;
use crate::base::amounts::{Resource, Share};
use crate::base::labels::{Label, Labels, Selector, Word};
use crate::base::outline::Outline;
use crate::base::room::Room;
use crate::base::rooms::Rooms;
use crate::base::tree::{Summary, Tree};
use crate::state::NodeKey;
use crate::state::ledger::Ledger;

const UNTAINTED: u64 = 1;

#[derive(Debug, Clone, Default)]
pub(crate) struct NodeIndex {
    members: BTreeSet<NodeKey>,
    by_room: Tree<NodeOrder, Supply>,
    by_capacity: Rooms<NodeKey>,
    by_label: IndexMap<Word, IndexMap<Word, Labelled, FxBuildHasher>, FxBuildHasher>,
    bits_given: u32,
}

/// The nodes that have one value of one label.
#[derive(Debug, Clone, Default)]
struct Labelled {
    nodes: BTreeSet<NodeKey>,
    /// Labels share bits when there are many, so a bit only says that a node may have the label.
    bit: u64,
}

/// Lower is better for the partition's placement. Its four measures keep 24 leading binary digits
/// each, so that they are compared as one number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeOrder(u128, NodeKey);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Supply {
    room: Outline,
    /// See [`Reach::Spare`].
    spare: Outline,
    signature: u64,
}

/// How much of a node's free room a search may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    All,
    /// None that is claimed, or reserved for a time that is unknown.
    Spare,
}

impl Supply {
    fn of(node: &Node, free: &Room, spare: Option<Outline>) -> Self {
        let room = free.outline();
        Self { room, spare: spare.unwrap_or(room), signature: node.signature }
    }
}

impl Summary for Supply {
    const EMPTY: Self = Self { room: Outline::NOTHING, spare: Outline::NOTHING, signature: 0 };

    fn join(&self, other: &Self) -> Self {
        Self {
            room: self.room.most(&other.room),
            spare: self.spare.most(&other.spare),
            signature: self.signature | other.signature,
        }
    }
}

/// Where to look for the nodes that some selectors match. It may include others.
pub(crate) enum Scope {
    Listed(Vec<NodeKey>),
    /// Nodes that have a bit of each mask.
    Masked(SmallVec<[u64; 4]>),
}

impl NodeOrder {
    pub(crate) fn node(&self) -> NodeKey {
        self.1
    }

    pub(crate) fn of(key: NodeKey, node: &Node, free: &Room, placement: Placement) -> Self {
        let free = &free.amounts;
        let digits = |amount: i64| (amount.max(0) as f32).to_bits();
        let [gpu, cpu, memory] =
            [Resource::GPU, Resource::CPU, Resource::MEMORY].map(|r| digits(free.get(&r)));
        let order = match placement {
            // GPUs first, so that work without any keeps off the nodes that have some free.
            Placement::Pack | Placement::LeastFragmentation => {
                [gpu, cpu, memory, digits(free.sum_of_others())]
            }
            Placement::Spread => {
                let whole = node.capacity.amounts.iter().filter(|(r, _)| !r.is_implied());
                let load = Share::largest(whole.map(|(r, all)| (all - free.get(&r), all)), 1);
                [(load.0 as f32).to_bits(), gpu, !cpu, !memory]
            }
        };
        Self(order.into_iter().fold(0, |all, measure| all << 32 | u128::from(measure)), key)
    }
}

/// The nodes after `last`, and then the rest.
pub(crate) fn in_turn(
    nodes: &BTreeSet<NodeKey>,
    last: Option<NodeKey>,
) -> impl Iterator<Item = NodeKey> {
    let after = nodes.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
    after.chain(last.into_iter().flat_map(|last| nodes.range(..=last))).copied()
}

impl NodeIndex {
    pub(crate) fn members(&self) -> &BTreeSet<NodeKey> {
        &self.members
    }

    /// A label gets a bit once more than `few` nodes have it.
    /// Returns the nodes whose signatures have changed, the new one among them.
    pub(super) fn add(&mut self, key: NodeKey, node: &Node, few: usize) -> Vec<NodeKey> {
        self.members.insert(key);
        self.by_capacity.set(key, Some(node.capacity.outline()));
        let mut changed = vec![key];
        for (label, value) in node.labels.iter() {
            let lists = self.by_label.entry(label.clone()).or_default();
            let list = lists.entry(value.clone()).or_default();
            list.nodes.insert(key);
            if list.bit == 0 && list.nodes.len() > few {
                list.bit = 2 << (self.bits_given % 63);
                self.bits_given = self.bits_given.wrapping_add(1);
                changed.extend(&list.nodes);
            }
        }
        changed
    }

    pub(super) fn remove(&mut self, key: NodeKey, node: &mut Node) {
        self.members.remove(&key);
        self.by_capacity.set(key, None);
        self.by_room.replace(node.order.take(), None);
        for (label, value) in node.labels.iter() {
            let Some(lists) = self.by_label.get_mut(label) else { continue };
            if let Some(list) = lists.get_mut(value)
                && list.nodes.remove(&key)
                && list.nodes.is_empty()
            {
                lists.swap_remove(value);
            }
            if lists.is_empty() {
                self.by_label.swap_remove(label);
            }
        }
    }

    pub(super) fn update(
        &mut self,
        key: NodeKey,
        node: &mut Node,
        (free, spare): (&Room, Option<Outline>),
        placement: Placement,
    ) {
        let order = NodeOrder::of(key, node, free, placement);
        let supply = Supply::of(node, free, spare);
        self.by_room.replace(node.order.replace(order), Some((order, supply)));
    }

    pub(super) fn signature(&self, node: &Node) -> u64 {
        let lists = node.labels.iter().filter_map(|label| self.list(label));
        let taints = if node.taints.is_empty() { UNTAINTED } else { 0 };
        lists.fold(taints, |bits, list| bits | list.bit)
    }

    fn list(&self, (name, value): &Label) -> Option<&Labelled> {
        self.by_label.get(name)?.get(value)
    }

    /// The nodes that have this value of a label.
    pub(crate) fn domain(&self, label: &Word, value: &Word) -> Option<&BTreeSet<NodeKey>> {
        Some(&self.by_label.get(label)?.get(value)?.nodes)
    }

    /// The nodes of each value of `label`, beginning with the value that `first` has.
    pub(crate) fn domains<'a>(
        &'a self,
        label: &Word,
        first: Option<&Labels>,
    ) -> impl Iterator<Item = &'a BTreeSet<NodeKey>> + use<'a> {
        let rotated = self.by_label.get(label).map(|lists| {
            let at = first.and_then(|labels| lists.get_index_of(labels.get(label)?));
            let (before, from) = lists.as_slice().split_at(at.unwrap_or(0));
            from.values().chain(before.values())
        });
        rotated.into_iter().flatten().map(|list| &list.nodes)
    }

    /// Includes every node that the selector matches and that could fit `ask` if it were empty.
    /// They begin after `last`, and go round.
    pub(crate) fn around(
        &self,
        selector: &Selector,
        ask: Outline,
        last: Option<NodeKey>,
    ) -> Box<dyn Iterator<Item = NodeKey> + '_> {
        let exact = selector.terms().filter(|term| term.len() == 1);
        match exact.map(|term| self.list(&term[0])).min_by_key(|it| it.map(|it| it.nodes.len())) {
            Some(list) => Box::new(list.into_iter().flat_map(move |it| in_turn(&it.nodes, last))),
            None => Box::new(self.by_capacity.fitting(ask, last)),
        }
    }

    pub(crate) fn scope(&self, selectors: &[&Selector], tolerates_taints: bool) -> Scope {
        let mut masks = SmallVec::new();
        if !tolerates_taints {
            masks.push(UNTAINTED);
        }
        for term in selectors.iter().flat_map(|selector| selector.terms()) {
            let lists = || term.iter().filter_map(|label| self.list(label));
            if lists().all(|list| list.bit == 0) {
                let nodes: BTreeSet<_> = lists().flat_map(|list| &list.nodes).collect();
                return Scope::Listed(nodes.into_iter().copied().collect());
            } else if lists().all(|list| list.bit != 0) {
                masks.push(lists().fold(0, |mask, list| mask | list.bit));
            }
        }
        Scope::Masked(masks)
    }

    /// The first answer that `visit` gives, best node first, among those that may fit `ask`.
    pub(crate) fn find<T>(
        &self,
        masks: &[u64],
        (ask, reach): (&Outline, Reach),
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        let promising = |supply: &Supply| {
            let room = if reach == Reach::All { &supply.room } else { &supply.spare };
            room.covers(ask) && masks.iter().all(|mask| supply.signature & mask != 0)
        };
        self.by_room.find(&promising, &mut |order| visit(order.1))
    }

    pub(super) fn check_invariants(
        &self,
        open: &[(NodeKey, &Node)],
        (ledger, spare_on): (&Ledger, &impl Fn(NodeKey) -> Option<Outline>),
        placement: Placement,
    ) {
        assert_eq!(self.members, open.iter().map(|(key, _)| *key).collect());
        let capacities = open.iter().map(|(key, node)| (*key, node.capacity.outline()));
        assert!(self.by_capacity.checked_entries().eq(BTreeMap::from_iter(capacities)));
        let by_room: BTreeMap<_, _> = self.by_room.checked_entries().into_iter().collect();
        assert_eq!(by_room.len(), open.iter().filter(|(_, node)| node.order.is_some()).count());
        let mut labels = 0;
        for &(key, node) in open {
            assert_eq!(node.signature, self.signature(node));
            labels += node.spec.labels.len();
            for label in node.labels.iter() {
                assert!(self.list(label).is_some_and(|list| list.nodes.contains(&key)));
            }
            if !node.is_behind {
                let free = &ledger.on_node(key).free;
                let order = NodeOrder::of(key, node, free, placement);
                let supply = Supply::of(node, free, spare_on(key));
                assert_eq!((node.order, by_room.get(&order)), (Some(order), Some(&supply)));
            }
        }
        let lists = self.by_label.values().flat_map(IndexMap::values);
        assert_eq!(lists.map(|list| list.nodes.len()).sum::<usize>(), labels, "nodes by label");
    }
}
