//! One partition's open nodes, by free room and by label.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Labels, NodeSpec, Placement, Selector};
use smallvec::SmallVec;

use super::Node;
use crate::base::amounts::{Resource, Share};
use crate::base::outline::Outline;
use crate::base::room::Room;
use crate::base::tree::{Summary, Tree};
use crate::state::NodeKey;
use crate::state::ledger::Ledger;

const UNTAINTED: u64 = 1;

#[derive(Debug, Clone, Default)]
pub(crate) struct NodeIndex {
    members: BTreeSet<NodeKey>,
    by_room: Tree<NodeOrder, Supply>,
    by_label: BTreeMap<String, BTreeMap<String, Labelled>>,
    bits_given: u32,
}

/// The nodes that have one value of one label.
#[derive(Debug, Clone, Default)]
struct Labelled {
    nodes: BTreeSet<NodeKey>,
    /// They share bits when there are many, so a bit only says that a node may be in one.
    bit: u64,
}

/// Lower is better for the partition's placement. Its four measures keep 24 leading binary digits
/// each, so that they are compared as one number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeOrder(u128, NodeKey);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Supply {
    room: Outline,
    signature: u64,
}

impl Summary for Supply {
    const EMPTY: Self = Self { room: Outline::NOTHING, signature: 0 };

    fn join(&self, other: &Self) -> Self {
        Self { room: self.room.most(&other.room), signature: self.signature | other.signature }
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
                let whole = node.capacity.amounts.iter().filter(|(r, _)| *r != Resource::SLOT);
                let load = Share::largest(whole.map(|(r, all)| (all - free.get(&r), all)), 1);
                [(load.0 as f32).to_bits(), gpu, !cpu, !memory]
            }
        };
        Self(order.into_iter().fold(0, |all, measure| all << 32 | u128::from(measure)), key)
    }
}

impl NodeIndex {
    pub(crate) fn members(&self) -> &BTreeSet<NodeKey> {
        &self.members
    }

    /// A label gets a bit once more than `few` nodes have it.
    /// Returns the nodes whose signatures have changed, the new one among them.
    pub(super) fn add(&mut self, key: NodeKey, labels: &Labels, few: usize) -> Vec<NodeKey> {
        self.members.insert(key);
        let mut changed = vec![key];
        for (label, value) in labels {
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
        self.by_room.replace(node.order.take(), None);
        for (label, value) in &node.spec.labels {
            let Some(lists) = self.by_label.get_mut(label) else { continue };
            if let Some(list) = lists.get_mut(value)
                && list.nodes.remove(&key)
                && list.nodes.is_empty()
            {
                lists.remove(value);
            }
        }
    }

    pub(super) fn update(
        &mut self,
        key: NodeKey,
        node: &mut Node,
        free: &Room,
        placement: Placement,
    ) {
        let order = NodeOrder::of(key, node, free, placement);
        let supply = Supply { room: free.outline(), signature: node.signature };
        self.by_room.replace(node.order.replace(order), Some((order, supply)));
    }

    pub(super) fn signature(&self, spec: &NodeSpec) -> u64 {
        let lists = spec.labels.iter().filter_map(|(label, value)| self.list(label, value));
        let taints = if spec.taints.is_empty() { UNTAINTED } else { 0 };
        lists.fold(taints, |bits, list| bits | list.bit)
    }

    fn list(&self, label: &str, value: &str) -> Option<&Labelled> {
        self.by_label.get(label)?.get(value)
    }

    pub(crate) fn labelled(&self, label: &str, value: &str) -> impl Iterator<Item = NodeKey> {
        self.list(label, value).into_iter().flat_map(|list| &list.nodes).copied()
    }

    /// The nodes of each value of `label`.
    pub(crate) fn domains(&self, label: &str) -> impl Iterator<Item = &BTreeSet<NodeKey>> {
        self.by_label.get(label).into_iter().flat_map(BTreeMap::values).map(|list| &list.nodes)
    }

    /// As `domains`, beginning with the one that has these labels.
    pub(crate) fn domains_from<'a>(
        &'a self,
        label: &str,
        labels: Option<&'a Labels>,
    ) -> impl Iterator<Item = &'a BTreeSet<NodeKey>> + use<'a> {
        static FIRST: String = String::new();
        let value = labels.and_then(|labels| labels.get(label)).unwrap_or(&FIRST);
        let in_turn = move |lists: &'a BTreeMap<String, Labelled>| {
            lists.range::<String, _>(value..).chain(lists.range::<String, _>(..value))
        };
        self.by_label.get(label).into_iter().flat_map(in_turn).map(|(_, list)| &list.nodes)
    }

    /// The smallest set at hand that has every node which the selector matches.
    pub(crate) fn around(&self, selector: &Selector) -> &BTreeSet<NodeKey> {
        let lists = selector.exact_terms().filter_map(|(label, value)| self.list(label, value));
        lists.map(|list| &list.nodes).min_by_key(|nodes| nodes.len()).unwrap_or(&self.members)
    }

    pub(crate) fn scope(&self, selectors: &[&Selector], tolerates_taints: bool) -> Scope {
        let mut masks = SmallVec::new();
        if !tolerates_taints {
            masks.push(UNTAINTED);
        }
        for (label, values) in selectors.iter().flat_map(|selector| selector.terms()) {
            let lists = || values.iter().filter_map(|value| self.list(label, value));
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
        ask: &Outline,
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        let promising = |supply: &Supply| {
            supply.room.covers(ask) && masks.iter().all(|mask| supply.signature & mask != 0)
        };
        self.by_room.find(&promising, &mut |order| visit(order.1))
    }

    pub(super) fn check_invariants(
        &self,
        open: &[(NodeKey, &Node)],
        ledger: &Ledger,
        placement: Placement,
    ) {
        assert_eq!(self.members, open.iter().map(|(key, _)| *key).collect());
        let by_room: BTreeMap<_, _> = self.by_room.checked_entries().into_iter().collect();
        assert_eq!(by_room.len(), open.iter().filter(|(_, node)| node.order.is_some()).count());
        let mut labels = 0;
        for &(key, node) in open {
            assert_eq!(node.signature, self.signature(&node.spec));
            labels += node.spec.labels.len();
            for (label, value) in &node.spec.labels {
                assert!(self.list(label, value).is_some_and(|list| list.nodes.contains(&key)));
            }
            if !node.is_behind {
                let free = &ledger.on_node(key).free;
                let order = NodeOrder::of(key, node, free, placement);
                let supply = Supply { room: free.outline(), signature: node.signature };
                assert_eq!((node.order, by_room.get(&order)), (Some(order), Some(&supply)));
            }
        }
        let lists = self.by_label.values().flat_map(BTreeMap::values);
        assert_eq!(lists.map(|list| list.nodes.len()).sum::<usize>(), labels, "nodes by label");
    }
}
