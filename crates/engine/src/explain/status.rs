//! Queues and nodes as they stand.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{BudgetStatus, Name, NodeStatus, QueueStatus, Resources, Time, UserStatus};

use crate::Engine;
use crate::base::amounts::{Amounts, Resource};
use crate::state::nodes::Node;
use crate::state::queues::{Origin, Queue, allows};
use crate::state::{AccountKey, NodeKey, State};

impl Engine {
    pub(crate) fn queue_statuses(&self, now: Time) -> Vec<QueueStatus> {
        // An account is listed here exactly if there are jobs at or beneath it.
        let mut beneath: BTreeMap<AccountKey, u64> = BTreeMap::new();
        let State { nodes, queues, ledger, past, .. } = &self.state;
        for (key, _) in queues.accounts() {
            let waiting = self.waiting.tasks_in(key);
            if waiting > 0 || ledger.tally(key, None).with_trials().get(&Resource::SLOT) > 0 {
                for (at, _) in queues.lineage(key) {
                    *beneath.entry(at).or_default() += waiting;
                }
            }
        }
        let mut on_lent_room = self.on_lent_room();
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
                let used =
                    account.map(|key| ledger.tally(*key, None).with_trials()).unwrap_or_default();
                statuses.push(QueueStatus {
                    name: queue.path.clone(),
                    partition: name.clone(),
                    draining,
                    stopped: queue.config.stopped,
                    weight: queue.config.quotas_in(name).weight.unwrap_or_default(),
                    guaranteed: quotas.guaranteed.to_resources(),
                    max: quotas.max.to_resources(),
                    used: used.to_resources(),
                    on_lent_room: account
                        .and_then(|key| on_lent_room.remove(key))
                        .unwrap_or_default(),
                    running_tasks: used.get(&Resource::SLOT).unsigned_abs(),
                    waiting_tasks: account.map_or(0, |key| beneath[key]),
                    recent_use: past.recent.of(&(queue.path.clone(), None, name.clone()), now),
                    budget: self.budget_status(queue, None, now),
                });
            }
        }
        statuses.sort_by(|left, right| left.name.split('.').cmp(right.name.split('.')));
        statuses
    }

    /// What each account holds on the nodes of other partitions, by their names.
    fn on_lent_room(&self) -> BTreeMap<AccountKey, BTreeMap<Name, Resources>> {
        let State { nodes, queues, ledger, .. } = &self.state;
        if !nodes.partitions().any(|(key, _)| ledger.has_guests(key)) {
            return BTreeMap::new();
        }
        let mut sums = BTreeMap::<_, Amounts>::new();
        for (key, node) in nodes.iter().filter(|(_, node)| ledger.has_guests(node.partition)) {
            for (_, attempt) in ledger.all_on(key) {
                if queues.account(attempt.account).partition != node.partition {
                    for (account, _) in queues.lineage(attempt.account) {
                        *sums.entry((account, node.partition)).or_default() += attempt.ask();
                    }
                }
            }
        }
        let mut held = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((account, lender), sum) in sums {
            let name = nodes.partition(lender).name.clone();
            held.entry(account).or_default().insert(name, sum.to_resources());
        }
        held
    }

    fn budget_status(&self, queue: &Queue, user: Option<&Name>, now: Time) -> Option<BudgetStatus> {
        let budget = queue.config.budget_of(user)?;
        Some(self.state.past.spending.status((&queue.path, user), budget, now))
    }

    pub(crate) fn user_statuses(&self, now: Time) -> Vec<UserStatus> {
        let State { queues, past, .. } = &self.state;
        let mut statuses = BTreeMap::new();
        let mut note = |path: &Name, user: &Name, recent: Option<(&Name, f64)>| {
            let Some(queue) = queues.at(path) else { return };
            let recent = recent.filter(|_| queue.shares_among_users());
            let budget = self.budget_status(queue, Some(user), now);
            if recent.is_some() || budget.is_some() {
                let (queue, recent_use) = (queue.name().into(), BTreeMap::new());
                let status = UserStatus { queue, user: user.clone(), recent_use, budget };
                let status = statuses.entry((path.clone(), user.clone())).or_insert(status);
                status.recent_use.extend(recent.map(|(partition, mean)| (partition.clone(), mean)));
            }
        };
        for (path, user, partition, mean) in past.recent.of_users(now) {
            note(path, user, Some((partition, mean)));
        }
        for (path, user) in past.spending.users().take_while(|_| queues.has_budgets()) {
            note(path, user, None);
        }
        statuses.into_values().collect()
    }

    pub(crate) fn node_statuses(&self) -> Vec<NodeStatus> {
        let State { nodes, jobs, ledger, holds, .. } = &self.state;
        let status = |(key, node): (NodeKey, &Node)| {
            let (usage, calendar) = (ledger.on_node(key), holds.calendar(key));
            let mut used = node.ready_room().amounts;
            used -= &usage.free.amounts;
            for (_, trial) in ledger.trials_on(key) {
                used += trial.ask();
            }
            let claimants: BTreeSet<_> =
                calendar.claimed().iter().map(|seat| jobs[seat.job].id).collect();
            NodeStatus {
                spec: node.spec.clone(),
                state: node.state(),
                ready_slots: node.ready_slots,
                used: if node.up { used.to_resources() } else { Default::default() },
                running_tasks: (usage.attempts.len() + usage.trials.len()) as u32,
                reserved_for: calendar.reserved_by().map(|job| jobs[job].id),
                claimed_for: claimants.into_iter().collect(),
            }
        };
        nodes.iter().map(status).collect()
    }
}
