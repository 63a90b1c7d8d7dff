//! Nodes that come, change and go, and a configuration that changes under running work.

use std::sync::Arc;

use allot_model::{Config, Invalid, NodeSpec};

use crate::change::Change;
use crate::state::nodes::Node;
use crate::state::{NodeKey, PartitionKey, State};
use crate::{Engine, Rejection};

/// Far above any real node, and low enough that no sum over nodes overflows in practice.
const MAX_NODE_AMOUNT: u64 = 1 << 50;

impl Engine {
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
        let node = &self.state.nodes[key];
        if !node.up || node.spec != *spec {
            self.change_node(key, |node| (node.spec, node.up) = (spec.clone(), true));
        }
        self.set_ready_slots(key, ready_slots);
        Ok(())
    }

    /// The node of this name. A new one is down.
    pub(crate) fn node_for(&mut self, spec: &NodeSpec) -> NodeKey {
        let state = &mut self.state;
        state.nodes.named(&spec.name).unwrap_or_else(|_| {
            let key = state.nodes.insert(spec);
            state.ledger.fit_node(key, &state.nodes[key], &state.queues);
            state.windows.fit_node(key, &state.nodes[key]);
            key
        })
    }

    pub(crate) fn set_ready_slots(&mut self, key: NodeKey, count: u32) {
        let more = i64::from(count) - i64::from(self.state.nodes[key].ready_slots);
        self.state.nodes.set_ready_slots(key, count, &mut self.changes);
        self.state.ledger.add_slots(key, more);
    }

    pub(crate) fn node_down(&mut self, key: NodeKey) {
        self.change_node(key, |node| (node.up, node.ready_slots) = (false, 0));
        let mut lost = self.state.ledger.keys_on(key);
        lost.sort_by_key(|attempt| self.state.attempt_id(*attempt));
        for attempt in lost {
            self.lose(attempt);
        }
    }

    pub(crate) fn remove_node(&mut self, key: NodeKey) {
        self.node_down(key);
        self.waiting.forget_node(key);
        self.state.nodes.remove(key);
    }

    pub(crate) fn change_node(&mut self, key: NodeKey, change: impl FnOnce(&mut Node)) {
        let state = &mut self.state;
        let before = state.nodes[key].partition;
        state.nodes.change(key, change, &state.words, &state.thresholds, &mut self.changes);
        let node = &state.nodes[key];
        state.ledger.fit_node(key, node, &state.queues);
        state.windows.fit_node(key, node);
        if !node.is_open() || node.partition != before {
            self.release_holds_on(key);
        }
    }

    pub(crate) fn renumber(&mut self, key: NodeKey) {
        self.state.ledger.renumber(key, &self.state.nodes[key], &self.state.queues);
        self.change_node(key, |_| {});
    }

    /// `config` is valid.
    pub(crate) fn configure(&mut self, config: &Arc<Config>) {
        let kept = self.state.queues.totals_to_keep();
        self.state.scheduling = config.scheduling;
        self.state.past.recent.set_half_life(config.scheduling.usage_half_life, self.state.now);
        self.state.windows.replan(config.scheduling.grace_period);
        self.state.nodes.configure(config, &mut self.changes);
        self.state.queues.configure(config);
        for key in Vec::from_iter(self.state.nodes.partitions().map(|(key, _)| key)) {
            self.resolve_partition(key);
        }
        let State { ledger, nodes, queues, .. } = &mut self.state;
        // Most new configurations change only amounts, and the totals then stand.
        if queues.totals_to_keep() != kept {
            ledger.sum_anew(nodes, queues);
        }
        ledger.review_shields(queues);
        self.regroup_users();
        self.changes.push(Change::Reconfigured);
    }

    /// Works out the partition's percentages and shares anew.
    pub(crate) fn resolve_partition(&mut self, key: PartitionKey) {
        self.state.nodes.remeasure(key);
        self.state.queues.resolve(key, &self.state.nodes, &mut self.changes);
        self.waiting.reconsider(&self.state, key);
    }

    /// Judges again all that depends on a partition's nodes. Many changes cost one refresh.
    pub(crate) fn refresh(&mut self, key: PartitionKey) {
        if std::mem::take(&mut self.agenda.of(key).is_stale) {
            self.resolve_partition(key);
            self.release_void_claims(key);
            self.release_void_reservations(key);
        }
    }

    /// Any answer of the driver's check may have changed, so claims and evictions are judged again.
    pub(crate) fn recheck(&mut self) {
        self.changes.push(Change::CheckEased);
        let has_claims = self.state.holds.claims().next().is_some();
        for (partition, _) in self.state.nodes.partitions() {
            self.agenda.note_change(partition).is_stale |= has_claims;
        }
    }
}
