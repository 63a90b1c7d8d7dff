//! The ledger: what runs where, what is promised to claims, and every total of the two.

mod attempt;
mod census;
mod endings;
mod totals;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, Range};
use std::sync::Arc;

use allot_model::{Party, Time};
use slotmap::SlotMap;

pub(crate) use self::attempt::{Attempt, KILL_WAIT, Life};
pub(crate) use self::census::Census;
use self::totals::Totals;
pub(crate) use self::usage::{AccountUsage, JobUsage, NodeUsage, Tally};
use super::holds::ClaimKey;
use super::job::{Job, Owner};
use super::jobs::Jobs;
use super::nodes::{Node, Nodes};
use super::queues::Queues;
use super::{AccountKey, AttemptKey, JobKey, NodeKey, PartitionKey, QueueKey};
use crate::base::amounts::{Amounts, Resource};
use crate::base::sign::Sign;
use crate::change::{Change, Changes};

/// Every total is the sum of the entries in `attempts` and `promises`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Ledger {
    attempts: SlotMap<AttemptKey, Attempt>,
    promises: BTreeMap<ClaimKey, Promise>,
    totals: Totals,
    /// What a job or an account with no entry has.
    nothing: (JobUsage, AccountUsage),
}

/// What a claim keeps under its queues' limits.
#[derive(Debug, Clone)]
struct Promise {
    job: JobKey,
    account: AccountKey,
    priority: i32,
    owner: Arc<Owner>,
    total: Amounts,
    is_preemptible: bool,
    /// When forecasts may count on having it back.
    deadline: Time,
}

impl Index<AttemptKey> for Ledger {
    type Output = Attempt;

    fn index(&self, key: AttemptKey) -> &Attempt {
        &self.attempts[key]
    }
}

impl Ledger {
    pub(crate) fn len(&self) -> usize {
        self.attempts.len()
    }

    pub(crate) fn on_node(&self, node: NodeKey) -> &NodeUsage {
        &self.totals.nodes[node]
    }

    /// By deadline, and without trials.
    pub(crate) fn attempts_on(
        &self,
        node: NodeKey,
    ) -> impl Iterator<Item = (AttemptKey, &Attempt)> {
        self.on_node(node).attempts.iter().map(|(_, key)| (*key, &self.attempts[*key]))
    }

    pub(crate) fn trials_on(&self, node: NodeKey) -> impl Iterator<Item = (AttemptKey, &Attempt)> {
        self.on_node(node).trials.iter().map(|key| (*key, &self.attempts[*key]))
    }

    pub(crate) fn all_on(&self, node: NodeKey) -> impl Iterator<Item = (AttemptKey, &Attempt)> {
        self.attempts_on(node).chain(self.trials_on(node))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.values()
    }

    pub(crate) fn get(&self, key: AttemptKey) -> Option<&Attempt> {
        self.attempts.get(key)
    }

    pub(crate) fn nodes_with_trials(&self) -> &BTreeSet<NodeKey> {
        &self.totals.trials
    }

    pub(crate) fn has_trials(&self) -> bool {
        !self.totals.trials.is_empty()
    }

    pub(crate) fn of_job(&self, job: JobKey) -> &JobUsage {
        self.totals.jobs.get(job).unwrap_or(&self.nothing.0)
    }

    pub(crate) fn of_account(&self, account: AccountKey) -> &AccountUsage {
        self.totals.accounts.get(account).unwrap_or(&self.nothing.1)
    }

    /// Of the whole account, or of a party there.
    pub(crate) fn tally(&self, account: AccountKey, party: Option<&Party>) -> &Tally {
        let usage = self.of_account(account);
        party
            .map_or(&usage.tally, |party| usage.parties.get(party).unwrap_or(&self.nothing.1.tally))
    }

    /// The jobs that count toward a limit on running jobs, if there are any.
    pub(crate) fn census(&self, queue: QueueKey, party: Option<&Party>) -> Option<&Census> {
        self.totals.censuses.get(&(queue, party.cloned()))
    }

    /// Whether any attempt on the partition's nodes asked for another partition.
    pub(crate) fn has_guests(&self, partition: PartitionKey) -> bool {
        self.totals.guests.contains_key(&partition)
    }

    /// The attempts that are stopping, each with the time at which it is overdue, soonest first.
    pub(crate) fn stopping(&self) -> impl ExactSizeIterator<Item = (Time, AttemptKey)> {
        self.totals.stopping.iter().copied()
    }

    pub(crate) fn charge(
        &mut self,
        attempt: Attempt,
        queues: &Queues,
        changes: &mut Changes,
    ) -> AttemptKey {
        changes.push(Change::RoomTaken(attempt.seat.node));
        changes.push(Change::ShareChanged(attempt.account));
        let key = self.attempts.insert(attempt);
        let entry = (key, &self.attempts[key]);
        self.totals.post_to_job(entry, Sign::Plus, queues, changes);
        self.totals.post_to_node(entry, Sign::Plus, queues);
        self.totals.post_to_accounts(entry, Sign::Plus, queues);
        key
    }

    /// Discharging twice is harmless.
    pub(crate) fn discharge(
        &mut self,
        key: AttemptKey,
        queues: &Queues,
        changes: &mut Changes,
    ) -> Option<Attempt> {
        let attempt = self.attempts.remove(key)?;
        self.totals.post_to_node((key, &attempt), Sign::Minus, queues);
        self.totals.post_to_job((key, &attempt), Sign::Minus, queues, changes);
        self.totals.post_to_accounts((key, &attempt), Sign::Minus, queues);
        changes.push(Change::RoomFreed(attempt.seat.node));
        changes.push(usage_fell(attempt.account, &attempt.owner, queues));
        Some(attempt)
    }

    /// Gives an attempt another life and deadline, and says whether it is still on trial.
    pub(crate) fn amend(
        &mut self,
        key: AttemptKey,
        (life, deadline, on_trial): (Life, Time, bool),
        queues: &Queues,
        changes: &mut Changes,
    ) {
        let attempt = &mut self.attempts[key];
        self.totals.post_to_node((key, attempt), Sign::Minus, queues);
        self.totals.post_to_accounts((key, attempt), Sign::Minus, queues);
        (attempt.life, attempt.deadline, attempt.on_trial) = (life, deadline, on_trial);
        self.totals.post_to_node((key, attempt), Sign::Plus, queues);
        self.totals.post_to_accounts((key, attempt), Sign::Plus, queues);
        // Its new deadline bears on what may be backfilled, on the node and under a max.
        changes.push(Change::RoomFreed(attempt.seat.node));
        changes.push(usage_fell(attempt.account, &attempt.owner, queues));
    }

    pub(crate) fn set_followers(&mut self, key: AttemptKey, followers: Range<u32>) {
        let attempt = &mut self.attempts[key];
        let total = &mut self.totals.jobs[attempt.job].followers;
        *total = *total - attempt.followers.len() as u32 + followers.len() as u32;
        attempt.followers = followers;
    }

    pub(crate) fn promise(
        &mut self,
        claim: ClaimKey,
        (key, job): (JobKey, &Job),
        (total, deadline): (Amounts, Time),
        queues: &Queues,
        changes: &mut Changes,
    ) {
        let promise = Promise {
            job: key,
            account: job.account,
            priority: job.priority,
            owner: job.owner.clone(),
            total,
            is_preemptible: job.shape.preemptible,
            deadline,
        };
        self.totals.post_promise((claim, &promise), Sign::Plus, queues, changes);
        self.promises.insert(claim, promise);
        changes.push(Change::ShareChanged(job.account));
    }

    pub(crate) fn drop_promise(&mut self, claim: ClaimKey, queues: &Queues, changes: &mut Changes) {
        let Some(promise) = self.promises.remove(&claim) else { return };
        self.totals.post_promise((claim, &promise), Sign::Minus, queues, changes);
        changes.push(usage_fell(promise.account, &promise.owner, queues));
    }

    /// Takes note of a node that is new, or has another size or partition than it had.
    pub(crate) fn fit_node(&mut self, key: NodeKey, node: &Node, queues: &Queues) {
        let before =
            if self.totals.nodes.contains_key(key) { self.keys_on(key) } else { Vec::new() };
        let entries = || before.iter().map(|key| (*key, &self.attempts[*key]));
        for entry in entries() {
            self.totals.post_to_node(entry, Sign::Minus, queues);
        }
        self.totals.nodes.insert(key, unused(node));
        for entry in entries() {
            self.totals.post_to_node(entry, Sign::Plus, queues);
        }
    }

    pub(crate) fn keys_on(&self, node: NodeKey) -> Vec<AttemptKey> {
        self.all_on(node).map(|(key, _)| key).collect()
    }

    /// Takes note that a node has so many more slots ready, or fewer.
    pub(crate) fn add_slots(&mut self, node: NodeKey, more: i64) {
        let free = &mut self.totals.nodes[node].free.amounts;
        free.set(&Resource::SLOT, free.get(&Resource::SLOT) + more);
    }

    /// Gives a node's attempts the devices that they would get if they started one after another.
    pub(crate) fn renumber(&mut self, key: NodeKey, node: &Node, queues: &Queues) {
        let mut room = node.capacity.clone();
        for key in self.keys_on(key) {
            let attempt = &mut self.attempts[key];
            self.totals.post_to_node((key, attempt), Sign::Minus, queues);
            attempt.seat.devices = room.seat(attempt.ask());
            self.totals.post_to_node((key, attempt), Sign::Plus, queues);
        }
    }

    /// Follows a new configuration, which decides what totals are kept.
    pub(crate) fn sum_anew(&mut self, nodes: &Nodes, queues: &Queues) {
        self.totals = self.sum(nodes, queues);
    }

    /// A guarantee may have been lowered, and a shield stands only within it.
    pub(crate) fn review_shields(&mut self, queues: &Queues) {
        for attempt in self.attempts.values_mut() {
            let ask = &attempt.shape.asks[attempt.seat.group];
            attempt.shield.take_if(|shield| {
                let tally = &self.totals.accounts[*shield].tally;
                let others = |resource: &_| tally.staying(resource) - ask.get(resource);
                !queues.account(*shield).quotas.guaranteed.cover(ask, others)
            });
        }
    }

    fn sum(&self, nodes: &Nodes, queues: &Queues) -> Totals {
        let (mut totals, unheard) = (Totals::default(), &mut Changes::new());
        totals.nodes.extend(nodes.iter().map(|(key, node)| (key, unused(node))));
        for entry in &self.attempts {
            totals.post_to_job(entry, Sign::Plus, queues, unheard);
            totals.post_to_node(entry, Sign::Plus, queues);
            totals.post_to_accounts(entry, Sign::Plus, queues);
        }
        for (claim, promise) in &self.promises {
            totals.post_promise((*claim, promise), Sign::Plus, queues, unheard);
        }
        totals
    }

    pub(super) fn promises(&self) -> impl Iterator<Item = (ClaimKey, JobKey, &Amounts)> {
        self.promises.iter().map(|(claim, promise)| (*claim, promise.job, &promise.total))
    }

    pub(super) fn check_invariants(&self, nodes: &Nodes, queues: &Queues, jobs: &Jobs) {
        for attempt in self.attempts.values() {
            let job = &jobs[attempt.job];
            assert_eq!((attempt.account, &attempt.owner), (job.account, &job.owner));
            assert_eq!(attempt.shape.asks, job.shape.asks);
            let is_firm =
                matches!(attempt.life, Life::Stuck { .. }) || !attempt.shape.is_evictable();
            assert!(
                !(attempt.on_trial && is_firm),
                "job {} is on trial, and cannot be evicted",
                job.id
            );
        }
        let (kept, summed) = (&self.totals, self.sum(nodes, queues));
        for (key, node) in nodes.iter() {
            assert_eq!(kept.nodes[key], summed.nodes[key], "usage of node {}", node.spec.name);
        }
        for (key, _) in queues.accounts() {
            let summed = summed.accounts.get(key).unwrap_or(&self.nothing.1);
            assert_eq!(self.of_account(key), summed, "usage of queue {}", queues.path_of(key));
        }
        assert_eq!(kept.jobs, summed.jobs);
        assert_eq!(kept.trials, summed.trials);
        assert_eq!(kept.censuses, summed.censuses);
        assert_eq!((&kept.guests, &kept.stopping), (&summed.guests, &summed.stopping));
    }
}

fn unused(node: &Node) -> NodeUsage {
    NodeUsage { free: node.ready_room(), partition: node.partition, ..NodeUsage::default() }
}

/// Where there is no limit, a fall in usage bears only on the order.
fn usage_fell(account: AccountKey, owner: &Arc<Owner>, queues: &Queues) -> Change {
    match queues.account(account).limited {
        true => Change::UsageFell(account, owner.clone()),
        false => Change::ShareChanged(account),
    }
}
