//! Nodes that come, change and go.

use allot_model::{Invalid, NodeSpec, Order};

use super::marks::Marks;
use super::node::Node;
use super::{NodeKey, PartitionKey};
use crate::base::amounts::Resource;
use crate::{Engine, Outcome, Rejection};

/// Far above any real node, and low enough that no sum over nodes overflows in practice.
const MAX_NODE_AMOUNT: u64 = 1 << 50;

impl Engine {
    pub(crate) fn node_named(&self, name: &str) -> Result<NodeKey, Rejection> {
        self.node_keys.get(name).copied().ok_or_else(|| Rejection::UnknownNode(name.to_owned()))
    }

    /// Judges a node as [`Input::NodeUp`](crate::Input::NodeUp) would.
    pub fn check_node(spec: &NodeSpec) -> Result<(), Invalid> {
        spec.validate()?;
        match spec.resources.iter().find(|(_, amount)| *amount > MAX_NODE_AMOUNT) {
            Some((resource, _)) => Err(Invalid::new("a node has at most 1Pi of a resource")
                .at(resource)
                .at("resources")),
            None => Ok(()),
        }
    }

    pub(crate) fn node_up(&mut self, spec: &NodeSpec, ready_slots: u32) -> Result<(), Rejection> {
        Self::check_node(spec)?;
        let key = self.node_for(spec);
        if !self.nodes[key].up || self.nodes[key].spec != *spec {
            let partition = self.partition_named(&spec.partition);
            self.change_node(key, |node| {
                (node.spec, node.partition, node.up) = (spec.clone(), partition, true);
            });
        }
        self.set_ready_slots(key, ready_slots);
        Ok(())
    }

    /// The node of this name. A new one is down.
    pub(crate) fn node_for(&mut self, spec: &NodeSpec) -> NodeKey {
        self.node_keys.get(&spec.name).copied().unwrap_or_else(|| {
            let partition = self.partition_named(&spec.partition);
            let key = self.nodes.insert(Node::new(spec.clone(), partition));
            self.node_keys.insert(spec.name.clone(), key);
            key
        })
    }

    pub(crate) fn set_ready_slots(&mut self, key: NodeKey, ready_slots: u32) {
        let node = &mut self.nodes[key];
        let free = &mut node.free.amounts;
        let more = i64::from(ready_slots) - i64::from(node.ready_slots);
        free.set(&Resource::SLOT, free.get(&Resource::SLOT) + more);
        node.ready_slots = ready_slots;
        self.touch_node(key);
        self.offer(key);
    }

    pub(crate) fn node_down(&mut self, key: NodeKey) {
        self.change_node(key, |node| (node.up, node.ready_slots) = (false, 0));
        let mut lost: Vec<_> = self.nodes[key].attempts.iter().map(|(_, key)| *key).collect();
        lost.sort_by_key(|attempt| self.attempt_id(*attempt));
        for attempt in lost {
            self.end(attempt, Outcome::Lost);
        }
    }

    pub(crate) fn remove_node(&mut self, key: NodeKey) {
        self.node_down(key);
        self.touched_nodes.retain(|touched| *touched != key);
        for partition in self.partitions.values_mut() {
            partition.freed.remove(&key);
            partition.offers.remove(key);
        }
        if let Some(node) = self.nodes.remove(key) {
            self.node_keys.remove(&node.spec.name);
        }
    }

    /// Takes a node out of every total and index, changes it, and puts it back.
    pub(crate) fn change_node(&mut self, key: NodeKey, change: impl FnOnce(&mut Node)) {
        let before = self.nodes[key].partition;
        self.count_node(key, -1);
        let node = &mut self.nodes[key];
        self.partitions[before].index.remove(key, node);
        self.partitions[before].freed.remove(&key);
        change(node);
        node.marks = Marks::of(&node.spec);
        node.capacity = node.empty_room(node.spec.slots.unwrap_or(u32::MAX));
        node.free = node.empty_room(node.ready_slots);
        for (_, attempt) in &node.attempts {
            let attempt = &self.attempts[*attempt];
            let ask = &self.jobs[attempt.job].shape.asks[attempt.seat.group];
            node.free.take(ask, &attempt.seat.devices);
        }
        let after = node.partition;
        node.kinds = self.partitions[after].mix.kinds_on(&node.spec.labels);
        if node.is_open() {
            let index = &mut self.partitions[after].index;
            for changed in index.add(key, &node.spec.labels) {
                let signature = self.partitions[after].index.signature(&self.nodes[changed].spec);
                self.nodes[changed].signature = signature;
                self.touch_node(changed);
            }
        }
        self.count_node(key, 1);
        if !self.nodes[key].is_open() || before != after {
            self.release_holds_on(key);
        }
        self.mark_stale(before);
        self.mark_stale(after);
        self.offer(key);
    }

    fn count_node(&mut self, key: NodeKey, sign: i32) {
        let node = &self.nodes[key];
        let is_guest = |attempt| self.is_guest(&self.attempts[attempt]);
        let guests = node.attempts.iter().filter(|(_, attempt)| is_guest(*attempt)).count();
        let partition = &mut self.partitions[node.partition];
        partition.guests = partition.guests.saturating_add_signed(sign * guests as i32);
        if node.is_open() {
            partition.total.add_times(&node.capacity.amounts, sign.into());
        }
    }

    pub(crate) fn mark_stale(&mut self, key: PartitionKey) {
        self.partitions[key].stale = true;
        self.stir(key);
        if self.partitions[key].lends {
            self.mark_stale(self.default_partition);
        }
    }

    /// Judges again all that depends on a partition's nodes. Many changes cost one refresh.
    pub(crate) fn refresh(&mut self, key: PartitionKey) {
        if !std::mem::take(&mut self.partitions[key].stale) {
            return;
        }
        self.resolve_partition(key);
        let mut sleepers = std::mem::take(&mut self.partitions[key].hopeless);
        sleepers.append(&mut self.partitions[key].denied);
        let mut by_share = Vec::new();
        for (_, account) in &self.partitions[key].accounts {
            let account = &mut self.accounts[*account];
            sleepers.extend(std::mem::take(&mut account.sleepers).into_values().flatten());
            if self.queues[account.queue].config.order == Order::Fair {
                account.lanes.find(&|_| true, &mut |order| {
                    by_share.push(order.lane);
                    None::<()>
                });
            }
        }
        by_share.into_iter().for_each(|lane| self.refile_lane(lane));
        self.wake_all(sleepers);
        self.release_void_claims(key);
        self.release_void_reservations(key);
    }
}
