//! The nodes, their partitions, and each partition's index of its open nodes.

mod index;
pub(crate) mod mix;
mod node;
mod partition;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use allot_model::{Config, DEFAULT, Name, NodeSpec, Placement};
use slotmap::SlotMap;

pub(crate) use self::index::{NodeOrder, Reach, Scope, in_turn};
pub(crate) use self::node::Node;
pub(crate) use self::partition::Partition;
use super::job::Job;
use super::ledger::Ledger;
use super::{NodeKey, PartitionKey};
use crate::base::amounts::Amounts;
use crate::base::labels::Words;
use crate::base::outline::Outline;
use crate::change::{Change, Changes};
use crate::{Rejection, Thresholds};

/// A partition's index and total have exactly its open nodes. The index orders them by the free
/// room that they had at the last `reindex`, which differs from today's only for those `behind`.
#[derive(Debug, Clone)]
pub(crate) struct Nodes {
    nodes: SlotMap<NodeKey, Node>,
    keys: BTreeMap<Name, NodeKey>,
    partitions: SlotMap<PartitionKey, Partition>,
    partition_keys: BTreeMap<Name, PartitionKey>,
    default_partition: PartitionKey,
    /// The partitions whose idle room the default one may borrow.
    lenders: Vec<PartitionKey>,
    behind: Vec<NodeKey>,
}

impl Default for Nodes {
    fn default() -> Self {
        let (nodes, keys, partitions, partition_keys, lenders, behind) = Default::default();
        let default_partition = PartitionKey::default();
        let mut all =
            Self { nodes, keys, partitions, partition_keys, default_partition, lenders, behind };
        all.default_partition = all.partition_for(DEFAULT);
        all
    }
}

impl Index<NodeKey> for Nodes {
    type Output = Node;

    fn index(&self, key: NodeKey) -> &Node {
        &self.nodes[key]
    }
}

impl Nodes {
    pub(crate) fn get(&self, key: NodeKey) -> Option<&Node> {
        self.nodes.get(key)
    }

    /// In the order of their names.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (NodeKey, &Node)> {
        self.keys.values().map(|key| (*key, &self.nodes[*key]))
    }

    pub(crate) fn named(&self, name: &str) -> Result<NodeKey, Rejection> {
        self.keys.get(name).copied().ok_or_else(|| Rejection::UnknownNode(name.to_owned()))
    }

    pub(crate) fn partition(&self, key: PartitionKey) -> &Partition {
        &self.partitions[key]
    }

    /// In the order of their names.
    pub(crate) fn partitions(&self) -> impl Iterator<Item = (PartitionKey, &Partition)> {
        self.partition_keys.values().map(|key| (*key, &self.partitions[*key]))
    }

    pub(crate) fn partition_named(&self, name: &str) -> Option<PartitionKey> {
        self.partition_keys.get(name).copied()
    }

    pub(crate) fn default_partition(&self) -> PartitionKey {
        self.default_partition
    }

    pub(crate) fn lenders(&self) -> &[PartitionKey] {
        &self.lenders
    }

    /// The partitions whose work may run on this one's nodes: one that borrows, and then itself.
    pub(crate) fn users_of(&self, key: PartitionKey) -> impl Iterator<Item = PartitionKey> + use<> {
        self.partitions[key].lends.then_some(self.default_partition).into_iter().chain([key])
    }

    /// The partition of this name, which is made if it is new.
    pub(crate) fn partition_for(&mut self, name: &str) -> PartitionKey {
        self.partition_named(name).unwrap_or_else(|| {
            let name = Name::from(name);
            let key =
                self.partitions.insert(Partition { name: name.clone(), ..Default::default() });
            self.partition_keys.insert(name, key);
            key
        })
    }

    pub(crate) fn configure(&mut self, config: &Config, changes: &mut Changes) {
        for partition in self.partitions.values_mut() {
            partition.configured = &*partition.name == DEFAULT;
            (partition.lends, partition.placement) = Default::default();
        }
        self.lenders.clear();
        for written in &config.partitions {
            let key = self.partition_for(&written.name);
            let partition = &mut self.partitions[key];
            partition.configured = true;
            partition.lends = !written.exclusive && key != self.default_partition;
            partition.placement = written.placement;
            if partition.lends {
                self.lenders.push(key);
            }
        }
        // The order of nodes depends on the placement.
        for key in Vec::from_iter(self.nodes.keys()) {
            self.fall_behind(key);
        }
        changes.extend(self.partitions.keys().map(Change::PartitionChanged));
    }

    /// Works out anew what the partition's shares are measured against.
    pub(crate) fn remeasure(&mut self, key: PartitionKey) {
        let mut measure = self.partitions[key].total.clone();
        if key == self.default_partition {
            let mut lent = Amounts::default();
            for lender in &self.lenders {
                lent += &self.partitions[*lender].total;
            }
            for (resource, amount) in lent.iter() {
                if measure.get(&resource) == 0 {
                    measure.set(&resource, amount);
                }
            }
        }
        self.partitions[key].measure = measure;
    }

    /// Adds a node that is down.
    pub(crate) fn insert(&mut self, spec: &NodeSpec) -> NodeKey {
        let partition = self.partition_for(&spec.partition);
        let key = self.nodes.insert(Node::new(spec.clone(), partition));
        self.keys.insert(spec.name.clone(), key);
        key
    }

    /// Forgets a node that is down.
    pub(crate) fn remove(&mut self, key: NodeKey) {
        self.fall_behind(key);
        if let Some(node) = self.nodes.remove(key) {
            self.keys.remove(&node.spec.name);
        }
    }

    pub(crate) fn set_ready_slots(&mut self, key: NodeKey, count: u32, changes: &mut Changes) {
        self.nodes[key].ready_slots = count;
        changes.push(Change::RoomFreed(key));
    }

    /// Takes a node out of its partition, changes it, and puts it in the one that it then names.
    pub(crate) fn change(
        &mut self,
        key: NodeKey,
        change: impl FnOnce(&mut Node),
        words: &Words,
        thresholds: &Thresholds,
        changes: &mut Changes,
    ) {
        let node = &mut self.nodes[key];
        changes.push(Change::PartitionChanged(node.partition));
        if node.is_open() {
            let partition = &mut self.partitions[node.partition];
            partition.total -= &node.capacity.amounts;
            partition.index.remove(key, node);
        }
        change(node);
        let name = node.spec.partition.clone();
        let at = self.partition_for(&name);
        let (node, partition) = (&mut self.nodes[key], &mut self.partitions[at]);
        node.partition = at;
        node.labels = words.labels(&node.spec.labels);
        node.taints = node.spec.taints.iter().map(|taint| words.word(taint)).collect();
        node.capacity = node.empty_room(node.spec.slots.unwrap_or(u32::MAX));
        if node.is_open() {
            partition.total += &node.capacity.amounts;
            for changed in partition.index.add(key, node, thresholds.few_nodes) {
                let node = &mut self.nodes[changed];
                node.signature = self.partitions[at].index.signature(node);
                self.fall_behind(changed);
            }
        }
        changes.extend([Change::PartitionChanged(at), Change::RoomFreed(key)]);
    }

    /// Notes that a node's free or spare room has changed. Many changes cost one update of the index.
    pub(crate) fn fall_behind(&mut self, key: NodeKey) {
        if self.nodes.get_mut(key).is_some_and(|node| !std::mem::replace(&mut node.is_behind, true))
        {
            self.behind.push(key);
        }
    }

    /// The nodes whose entries in the index are out of date. Some may have been removed since.
    pub(super) fn behind(&self) -> &[NodeKey] {
        &self.behind
    }

    /// Indexes the node that fell behind last, with the room that is free and spare on it.
    pub(super) fn catch_up(&mut self, ledger: &Ledger, spare: Option<Outline>) {
        let Some(key) = self.behind.pop() else { return };
        let Some(node) = self.nodes.get_mut(key) else { return };
        node.is_behind = false;
        if node.is_open() {
            let (partition, free) =
                (&mut self.partitions[node.partition], &ledger.on_node(key).free);
            partition.index.update(key, node, (free, spare), partition.placement);
        }
    }

    /// Lets the partition's mix learn from `count` tasks of a job that have begun to wait.
    pub(crate) fn observe(&mut self, at: PartitionKey, job: &Job, count: u32) {
        let partition = &mut self.partitions[at];
        if partition.placement == Placement::LeastFragmentation {
            partition.mix.observe(job, count);
        }
    }

    pub(super) fn check_invariants(
        &self,
        ledger: &Ledger,
        spare_on: impl Fn(NodeKey) -> Option<Outline>,
    ) {
        assert_eq!(self.keys.len(), self.nodes.len(), "nodes by name");
        let behind = BTreeSet::from_iter(&self.behind);
        for (key, node) in self.iter() {
            assert_eq!(node.is_behind, behind.contains(&key), "nodes behind");
            assert_eq!(&*self.partitions[node.partition].name, &*node.spec.partition);
        }
        for (at, partition) in &self.partitions {
            let open = self.iter().filter(|(_, node)| node.is_open() && node.partition == at);
            let open: Vec<_> = open.collect();
            let mut total = Amounts::default();
            for (_, node) in &open {
                total += &node.capacity.amounts;
            }
            assert_eq!(partition.total, total, "total of partition {}", partition.name);
            partition.index.check_invariants(&open, (ledger, &spare_on), partition.placement);
        }
    }
}
