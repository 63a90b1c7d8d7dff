//! Adds one entry of the ledger to every total, or takes it out.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Party, Time};
use slotmap::SecondaryMap;

use super::{AccountUsage, Attempt, Census, JobUsage, Life, NodeUsage, Promise, Tally};
use crate::base::amounts::{Amounts, Resource};
use crate::base::sign::Sign;
use crate::change::{Change, Changes};
use crate::state::holds::ClaimKey;
use crate::state::job::Owner;
use crate::state::queues::Queues;
use crate::state::{AccountKey, AttemptKey, JobKey, NodeKey, PartitionKey, QueueKey};

#[derive(Debug, Clone, Default)]
pub(super) struct Totals {
    pub(super) nodes: SecondaryMap<NodeKey, NodeUsage>,
    /// Those that run or claim.
    pub(super) jobs: SecondaryMap<JobKey, JobUsage>,
    pub(super) accounts: SecondaryMap<AccountKey, AccountUsage>,
    /// For each limit on running jobs that has any.
    pub(super) censuses: BTreeMap<(QueueKey, Option<Party>), Census>,
    pub(super) guests: BTreeMap<PartitionKey, u32>,
    /// The nodes that have a trial.
    pub(super) trials: BTreeSet<NodeKey>,
    /// The attempts that are stopping, by when they are overdue.
    pub(super) stopping: BTreeSet<(Time, AttemptKey)>,
}

impl Totals {
    /// What an attempt adds whether it is running or stopping.
    pub(super) fn post_to_job(
        &mut self,
        (key, attempt): (AttemptKey, &Attempt),
        sign: Sign,
        queues: &Queues,
        changes: &mut Changes,
    ) {
        let post = |job: &mut JobUsage| {
            job.post(attempt.task, key, sign);
            match sign {
                Sign::Plus => job.followers += attempt.followers.len() as u32,
                Sign::Minus => job.followers -= attempt.followers.len() as u32,
            }
            sign.add(&mut job.used, attempt.ask());
            if attempt.shape.max_per_node.is_some() {
                sign.count_under(&mut job.per_node, &attempt.seat.node);
            }
        };
        if self.change_job(attempt.job, post) {
            self.count_job(
                (attempt.account, attempt.priority),
                &attempt.owner,
                sign,
                queues,
                changes,
            );
        }
    }

    /// The attempt must be among its job's.
    pub(super) fn post_to_node(
        &mut self,
        (key, attempt): (AttemptKey, &Attempt),
        sign: Sign,
        queues: &Queues,
    ) {
        let node = &mut self.nodes[attempt.seat.node];
        if attempt.on_trial {
            sign.enter(&mut node.trials, key);
            match node.trials.is_empty() {
                true => self.trials.remove(&attempt.seat.node),
                false => self.trials.insert(attempt.seat.node),
            };
        } else {
            match sign {
                Sign::Plus => node.free.take(attempt.ask(), &attempt.seat.devices),
                Sign::Minus => node.free.give(attempt.ask(), &attempt.seat.devices),
            }
            sign.enter(&mut node.attempts, (attempt.deadline, key));
            if attempt.is_leaving() {
                sign.count(&mut node.leaving);
            }
        }
        if let Life::Stopping { overdue, .. } = attempt.life {
            sign.enter(&mut self.stopping, (overdue, key));
            let leaving = &mut self.jobs[attempt.job].leaving;
            sign.add(leaving.get_or_insert_default(), attempt.ask());
            leaving.take_if(|leaving| **leaving == Amounts::default());
        }
        if node.partition != queues.account(attempt.account).partition {
            sign.count_under(&mut self.guests, &node.partition);
        }
    }

    pub(super) fn post_to_accounts(
        &mut self,
        (key, attempt): (AttemptKey, &Attempt),
        sign: Sign,
        queues: &Queues,
    ) {
        let add = |tally: &mut Tally| tally.post(attempt, sign);
        let list = |usage: &mut AccountUsage, party: Option<&Party>| match party {
            _ if attempt.on_trial => {}
            None => usage.endings.post(attempt.deadline, attempt.ask(), sign),
            Some(party) if queues.may_preempt() => {
                sign.enter_under(&mut usage.attempts_by_party, party, key)
            }
            Some(_) => {}
        };
        self.count_if_without_cpu(attempt.account, attempt.ask(), sign, queues);
        if !attempt.shape.preemptible {
            self.post_protected(attempt.account, attempt.ask(), sign, queues);
        }
        self.change_accounts(attempt.account, &attempt.owner, queues, add, list);
        if queues.may_preempt() && attempt.life == Life::Running && !attempt.on_trial {
            let (running, entry) =
                (&mut self.accounts[attempt.account].running, (attempt.priority, key));
            match sign {
                Sign::Plus => running.insert(entry, attempt.seat.node),
                Sign::Minus => running.remove(&entry),
            };
        }
    }

    pub(super) fn post_promise(
        &mut self,
        (key, promise): (ClaimKey, &Promise),
        sign: Sign,
        queues: &Queues,
        changes: &mut Changes,
    ) {
        let add = |tally: &mut Tally| sign.add(&mut tally.claimed, &promise.total);
        let list = |usage: &mut AccountUsage, party: Option<&Party>| {
            sign.enter_under(&mut usage.claims, &party.cloned(), key);
            if party.is_none() {
                usage.endings.post(promise.deadline, &promise.total, sign);
            }
        };
        if !promise.is_preemptible {
            self.post_protected(promise.account, &promise.total, sign, queues);
        }
        self.count_if_without_cpu(promise.account, &promise.total, sign, queues);
        self.change_accounts(promise.account, &promise.owner, queues, add, list);
        if self.change_job(promise.job, |job| sign.count(&mut job.claims)) {
            self.count_job(
                (promise.account, promise.priority),
                &promise.owner,
                sign,
                queues,
                changes,
            );
        }
    }

    fn post_protected(&mut self, leaf: AccountKey, ask: &Amounts, sign: Sign, queues: &Queues) {
        if let Some(usage) = self.accounts.entry(queues.whole_account(leaf)) {
            sign.add(&mut usage.or_default().protected, ask);
        }
    }

    fn count_if_without_cpu(
        &mut self,
        leaf: AccountKey,
        ask: &Amounts,
        sign: Sign,
        queues: &Queues,
    ) {
        if ask.get(&Resource::CPU) > 0 {
            return;
        }
        for (key, _) in queues.ancestry(leaf) {
            if let Some(usage) = self.accounts.entry(key) {
                sign.count(&mut usage.or_default().without_cpu);
            }
        }
    }

    fn change_accounts(
        &mut self,
        leaf: AccountKey,
        owner: &Owner,
        queues: &Queues,
        add: impl Fn(&mut Tally),
        list: impl Fn(&mut AccountUsage, Option<&Party>),
    ) {
        for (key, account) in queues.ancestry(leaf) {
            let Some(usage) = self.accounts.entry(key).map(|entry| entry.or_default()) else {
                continue;
            };
            add(&mut usage.tally);
            if !account.itemised {
                continue;
            }
            list(usage, None);
            for party in account.limited_parties(queues, owner) {
                list(usage, Some(&party));
                let tally = usage.parties.entry(party.clone()).or_default();
                add(tally);
                if *tally == Tally::default() {
                    usage.parties.remove(&party);
                }
            }
        }
    }

    /// Returns whether the job has begun or ceased to count as running.
    fn change_job(&mut self, key: JobKey, change: impl FnOnce(&mut JobUsage)) -> bool {
        let Some(job) = self.jobs.entry(key).map(|entry| entry.or_default()) else { return false };
        let was_active = job.is_active();
        change(job);
        let is_active = job.is_active();
        if !is_active {
            self.jobs.remove(key);
        }
        is_active != was_active
    }

    fn count_job(
        &mut self,
        (leaf, priority): (AccountKey, i32),
        owner: &Owner,
        sign: Sign,
        queues: &Queues,
        changes: &mut Changes,
    ) {
        if queues.account(leaf).preempts_for_priority
            && let Some(usage) = self.accounts.entry(leaf)
        {
            sign.count_under(&mut usage.or_default().priorities, &priority);
        }
        let limited = queues.ancestry(leaf).take_while(|(_, account)| account.limited);
        for (_, account) in limited.filter(|(_, account)| account.limits_running_jobs) {
            for (party, _) in queues[account.queue].running_job_limits(owner) {
                let limit = (account.queue, party);
                let census = self.censuses.entry(limit.clone()).or_default();
                if !census.post(owner.application.as_ref(), sign) {
                    continue;
                }
                if census.count() == 0 {
                    self.censuses.remove(&limit);
                }
                changes.push(Change::RunningJobsChanged(limit.0, limit.1));
                if let (Sign::Plus, Some(application)) = (sign, &owner.application) {
                    changes.push(Change::ApplicationStarted(application.clone()));
                }
            }
        }
    }
}
