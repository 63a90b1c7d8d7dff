//! One queue's quotas in one partition.

use std::collections::BTreeMap;

use allot_model::{Name, NonPreemptible, Party, PartyLimits, PreemptFor, Weight};

use super::Queues;
use crate::base::bounds::Bounds;
use crate::base::sign::Sign;
use crate::change::{Change, Changes};
use crate::state::job::Owner;
use crate::state::nodes::{Nodes, Partition};
use crate::state::{AccountKey, PartitionKey, QueueKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Account {
    pub(crate) queue: QueueKey,
    pub(crate) partition: PartitionKey,
    /// Under `share_among_users`, each user's jobs have an account beneath their queue's. It has a
    /// weight of 1 and no quotas.
    pub(crate) user: Option<Name>,
    /// Its own jobs.
    pub(super) jobs: usize,
    pub(crate) parent: Option<AccountKey>,
    pub(crate) depth: usize,
    pub(crate) quotas: Quotas,
    /// Whether it or an account above it has a limit of any kind.
    pub(crate) limited: bool,
    /// Whether it limits resources, so that the ledger has to keep its usage in detail.
    pub(crate) itemised: bool,
    /// Whether it limits the resources of any user or group.
    pub(super) limits_parties: bool,
    pub(crate) limits_running_jobs: bool,
    pub(crate) preempts_for_priority: bool,
    pub(crate) has_budgets: bool,
    /// Its work that may not be evicted has to stay within its guarantee.
    pub(crate) bounds_protected_work: bool,
}

impl Account {
    /// Those toward whose limits on resources an owner's work counts here.
    pub(crate) fn limited_parties<'a>(
        &self,
        queues: &'a Queues,
        owner: &'a Owner,
    ) -> impl Iterator<Item = Party> + use<'a> {
        self.limits_parties.then(|| queues[self.queue].parties(owner)).into_iter().flatten()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Quotas {
    /// In thousandths.
    pub(crate) weight: u32,
    pub(crate) guaranteed: Bounds,
    pub(crate) max: Bounds,
    user_max: Bounds,
    party_max: BTreeMap<Party, Bounds>,
}

impl Quotas {
    /// The account's own max, or that of a party there.
    pub(crate) fn max_of(&self, party: Option<&Party>) -> Option<&Bounds> {
        let Some(party) = party else { return Some(&self.max) };
        self.party_max.get(party).or(matches!(party, Party::User(_)).then_some(&self.user_max))
    }
}

impl Queues {
    /// The account and those above it, up to the root's.
    pub(crate) fn ancestry(
        &self,
        leaf: AccountKey,
    ) -> impl Iterator<Item = (AccountKey, &Account)> {
        let with_account = |key: AccountKey| (key, &self.accounts[key]);
        std::iter::successors(Some(with_account(leaf)), move |(_, account)| {
            account.parent.map(with_account)
        })
    }

    /// As `ancestry`, without the root's, which has no share.
    pub(crate) fn lineage(&self, leaf: AccountKey) -> impl Iterator<Item = (AccountKey, &Account)> {
        self.ancestry(leaf).filter(|(_, account)| account.parent.is_some())
    }

    pub(crate) fn path_of(&self, account: AccountKey) -> &Name {
        &self.queues[self.accounts[account].queue].path
    }

    pub(crate) fn is_within(&self, leaf: AccountKey, branch: AccountKey) -> bool {
        self.ancestry(leaf).any(|(key, _)| key == branch)
    }

    /// The accounts just below the lowest common ancestor, on each side. There are none if one
    /// account lies within the other.
    pub(crate) fn branches(
        &self,
        mut left: AccountKey,
        mut right: AccountKey,
    ) -> Option<(AccountKey, AccountKey)> {
        while left != right {
            let (one, other) = (&self.accounts[left], &self.accounts[right]);
            if one.parent == other.parent {
                return Some((left, right));
            } else if one.depth >= other.depth {
                left = one.parent?;
            } else {
                right = other.parent?;
            }
        }
        None
    }

    /// The queue's account in a partition, which is made if it is new.
    pub(super) fn account_for(
        &mut self,
        queue: QueueKey,
        partition: PartitionKey,
        nodes: &Nodes,
    ) -> AccountKey {
        if let Some(account) = self.queues[queue].accounts.get(&partition) {
            return *account;
        }
        let parent =
            self.queues[queue].parent.map(|above| self.account_for(above, partition, nodes));
        let key =
            self.add_account(Account { queue, partition, parent, ..Account::default() }, nodes);
        self.queues[queue].accounts.insert(partition, key);
        key
    }

    pub(super) fn add_account(&mut self, account: Account, nodes: &Nodes) -> AccountKey {
        let depth = account.parent.map_or(0, |parent| self.accounts[parent].depth + 1);
        let (partition, key) =
            (account.partition, self.accounts.insert(Account { depth, ..account }));
        self.by_partition.insert((partition, depth, key));
        self.resolve_account(key, nodes);
        key
    }

    pub(super) fn remove_account(&mut self, key: AccountKey) {
        if let Some(Account { partition, depth, .. }) = self.accounts.remove(key) {
            self.by_partition.remove(&(partition, depth, key));
        }
    }

    /// Parents before children.
    pub(crate) fn accounts_in(&self, partition: PartitionKey) -> impl Iterator<Item = AccountKey> {
        let root = self.root_account(partition).map(|root| (partition, 0, root));
        let from_root = root.into_iter().flat_map(|root| self.by_partition.range(root..));
        from_root.take_while(move |(at, ..)| *at == partition).map(|(.., key)| *key)
    }

    /// All that decides which totals the ledger keeps.
    pub(crate) fn totals_to_keep(&self) -> impl PartialEq + use<> {
        let of_account = |(key, account): (AccountKey, &Account)| {
            let config = &self.queues[account.queue].config;
            let parties = config
                .limits
                .iter()
                .map(|(party, own)| (party.clone(), own.max_running_jobs.is_some()));
            let counts =
                [config.max_running_jobs, config.user_max_running_jobs].map(|most| most.is_some());
            let flags = [account.itemised, account.limits_parties, account.preempts_for_priority];
            (key, flags, counts, Vec::from_iter(parties))
        };
        (self.may_preempt, Vec::from_iter(self.accounts.iter().map(of_account)))
    }

    /// Works out the partition's percentages anew.
    pub(crate) fn resolve(
        &mut self,
        partition: PartitionKey,
        nodes: &Nodes,
        changes: &mut Changes,
    ) {
        self.contested.remove(&partition);
        for account in Vec::from_iter(self.accounts_in(partition)) {
            self.resolve_account(account, nodes);
            changes.push(Change::ShareChanged(account));
        }
    }

    /// Brings an account in line with the configuration and the nodes. Its parent's goes first.
    fn resolve_account(&mut self, key: AccountKey, nodes: &Nodes) {
        let Account { queue, partition, parent, ref user, .. } = self.accounts[key];
        let preempts_for_priority = self.queues[queue].preempts_for(PreemptFor::Priority);
        if let Some(parent) = parent.filter(|_| user.is_some()) {
            let (limited, account) = (self.accounts[parent].limited, &mut self.accounts[key]);
            (account.limited, account.preempts_for_priority) = (limited, preempts_for_priority);
            account.quotas.weight = Weight::default().thousandths();
            return;
        }
        let quotas = self.quotas(queue, nodes.partition(partition));
        let config = &self.queues[queue].config;
        let written = config.quotas_in(&nodes.partition(partition).name);
        let limits_parties = written.user_max.is_some() || !quotas.party_max.is_empty();
        let bounds_protected_work = config.allow_non_preemptible == NonPreemptible::WithinGuarantee;
        let itemised = written.max.is_some() || limits_parties || bounds_protected_work;
        let has_budgets = config.budgets().next().is_some();
        let limits_running_jobs = self.queues[queue].limits_running_jobs();
        let limited = itemised
            || limits_running_jobs
            || has_budgets
            || parent.is_some_and(|parent| self.accounts[parent].limited);
        let other_rights = config.preempt_for.as_ref().is_some_and(|reasons| !reasons.is_empty());
        if parent.is_some() && (other_rights || !quotas.guaranteed.is_empty()) {
            self.contested.insert(partition);
        }
        let account = &mut self.accounts[key];
        account.preempts_for_priority = preempts_for_priority;
        (account.has_budgets, account.bounds_protected_work) = (has_budgets, bounds_protected_work);
        account.limits_parties = limits_parties;
        account.limits_running_jobs = limits_running_jobs;
        (account.quotas, account.itemised, account.limited) = (quotas, itemised, limited);
    }

    /// The partition must have been resolved since its nodes last changed.
    pub(crate) fn check_guarantees(&self, at: PartitionKey, partition: &Partition) {
        let accounts = self.accounts_in(at).map(|key| &self.accounts[key]);
        for Account { queue, quotas, .. } in accounts.filter(|account| account.user.is_none()) {
            let summed = self.guarantee(*queue, partition).to_resources();
            assert_eq!(quotas.guaranteed.to_resources(), summed, "{}", self.queues[*queue].path);
        }
    }

    pub(crate) fn quotas(&self, key: QueueKey, partition: &Partition) -> Quotas {
        let config = &self.queues[key].config;
        let written = config.quotas_in(&partition.name);
        let limits = config.limits.iter().filter(|(_, own)| own.max.is_some());
        let resolve = |(party, own): (&Party, &PartyLimits)| {
            (party.clone(), Bounds::resolve(own.max.as_ref(), &partition.total))
        };
        Quotas {
            party_max: limits.map(resolve).collect(),
            weight: written.weight.unwrap_or_default().thousandths(),
            guaranteed: self.guarantee(key, partition),
            max: Bounds::resolve(written.max.as_ref(), &partition.total),
            user_max: Bounds::resolve(written.user_max.as_ref(), &partition.total),
        }
    }

    /// A parent with no guarantee of its own has the sum of its children's.
    pub(super) fn guarantee(&self, key: QueueKey, partition: &Partition) -> Bounds {
        let queue = &self.queues[key];
        let written = queue.config.quotas_in(&partition.name).guaranteed;
        let mut guaranteed = Bounds::resolve(written.as_ref(), &partition.total);
        if written.is_none() && queue.parent.is_some() {
            for child in &queue.children {
                guaranteed.post(&self.guarantee(*child, partition), Sign::Plus);
            }
        }
        guaranteed
    }
}
