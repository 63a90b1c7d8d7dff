//! Queues and nodes as they stand.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{NodeStatus, QueueStatus};

use crate::Engine;
use crate::base::amounts::Resource;
use crate::state::nodes::Node;
use crate::state::queues::{Origin, allows};
use crate::state::{AccountKey, NodeKey, State};

impl Engine {
    pub(crate) fn queue_statuses(&self) -> Vec<QueueStatus> {
        // An account is listed here exactly if there are jobs at or beneath it.
        let mut beneath: BTreeMap<AccountKey, u64> = BTreeMap::new();
        let State { nodes, queues, ledger, .. } = &self.state;
        for (key, _) in queues.accounts() {
            let waiting = self.waiting.tasks_in(key);
            if waiting > 0 || ledger.tally(key, None).used.get(&Resource::SLOT) > 0 {
                for (at, _) in queues.lineage(key) {
                    *beneath.entry(at).or_default() += waiting;
                }
            }
        }
        let mut statuses = Vec::new();
        for (queue_key, queue) in queues.by_path().values().map(|key| (*key, &queues[*key])) {
            for (key, partition) in nodes.partitions() {
                let name = &partition.name;
                let account = queue.accounts.get(&key).filter(|key| beneath.contains_key(key));
                let draining = queue.origin == Origin::Draining;
                let is_open = !draining && partition.exists() && allows(&queue.config, name);
                if !is_open && account.is_none() {
                    continue;
                }
                let quotas = queues.quotas(queue_key, partition);
                let used = account.map(|key| &ledger.tally(*key, None).used);
                statuses.push(QueueStatus {
                    name: queue.path.clone(),
                    partition: name.clone(),
                    draining,
                    weight: queue.config.quotas_in(name).weight.unwrap_or_default(),
                    guaranteed: quotas.guaranteed.to_resources(),
                    max: quotas.max.to_resources(),
                    used: used.map(|used| used.to_resources()).unwrap_or_default(),
                    running_tasks: used.map_or(0, |used| used.get(&Resource::SLOT).unsigned_abs()),
                    waiting_tasks: account.map_or(0, |key| beneath[key]),
                });
            }
        }
        statuses.sort_by(|left, right| left.name.split('.').cmp(right.name.split('.')));
        statuses
    }

    pub(crate) fn node_statuses(&self) -> Vec<NodeStatus> {
        let State { nodes, jobs, ledger, holds, .. } = &self.state;
        let status = |(key, node): (NodeKey, &Node)| {
            let (usage, calendar) = (ledger.on_node(key), holds.calendar(key));
            let mut used = node.ready_room().amounts;
            used -= &usage.free.amounts;
            let claimants: BTreeSet<_> =
                calendar.claimed().iter().map(|seat| jobs[seat.job].id).collect();
            NodeStatus {
                spec: node.spec.clone(),
                state: node.state(),
                ready_slots: node.ready_slots,
                used: if node.up { used.to_resources() } else { Default::default() },
                running_tasks: usage.attempts.len() as u32,
                reserved_for: calendar.reserved_by().map(|job| jobs[job].id),
                claimed_for: claimants.into_iter().collect(),
            }
        };
        nodes.iter().map(status).collect()
    }
}
