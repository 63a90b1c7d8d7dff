//! The tree of queues, and each queue's account in each partition.

mod account;
mod configure;
mod members;
mod on_demand;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;
use std::sync::Arc;

use allot_model::{Config, Name};
use slotmap::SlotMap;

pub(crate) use self::account::Account;
pub(crate) use self::queue::{Origin, Queue, allows};
use super::jobs::Jobs;
use super::{AccountKey, PartitionKey, QueueKey};

/// An account's parent is the account of its queue's parent in the same partition. A user's
/// has the account of its own queue.
#[derive(Debug, Clone)]
pub(crate) struct Queues {
    config: Arc<Config>,
    queues: SlotMap<QueueKey, Queue>,
    root: QueueKey,
    /// All but the root.
    keys: BTreeMap<Name, QueueKey>,
    /// Each configured leaf by its own name, unless another has that name too.
    leaves_by_name: BTreeMap<String, Option<QueueKey>>,
    /// Includes every queue that is idle.
    idle: Vec<QueueKey>,
    accounts: SlotMap<AccountKey, Account>,
    /// The users' accounts by their parents, and a list in which are all that have no job.
    of_users: BTreeMap<(AccountKey, Name), AccountKey>,
    idle_users: Vec<AccountKey>,
    /// Each account after its partition and depth.
    by_partition: BTreeSet<(PartitionKey, usize, AccountKey)>,
    /// The partitions in which some queue could have a right to evict.
    contested: BTreeSet<PartitionKey>,
    /// Stays true once it is set, since a queue that drains keeps its settings.
    may_preempt: bool,
    /// Also stays true once it is set.
    has_budgets: bool,
    /// Some queue that was made on demand has brought a guarantee of its own.
    has_own_guarantee: bool,
}

impl Default for Queues {
    fn default() -> Self {
        let mut queues = SlotMap::with_key();
        let root = queues.insert(Queue::default());
        let (config, keys, leaves_by_name, idle, accounts, by_partition, contested) =
            Default::default();
        Self {
            config,
            queues,
            root,
            keys,
            leaves_by_name,
            idle,
            accounts,
            of_users: BTreeMap::new(),
            idle_users: Vec::new(),
            by_partition,
            contested,
            may_preempt: false,
            has_budgets: false,
            has_own_guarantee: false,
        }
    }
}

impl Index<QueueKey> for Queues {
    type Output = Queue;

    fn index(&self, key: QueueKey) -> &Queue {
        &self.queues[key]
    }
}

impl Queues {
    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// All but the root.
    pub(crate) fn by_path(&self) -> &BTreeMap<Name, QueueKey> {
        &self.keys
    }

    /// The root's path is empty.
    pub(crate) fn at(&self, path: &str) -> Option<&Queue> {
        let key = if path.is_empty() { self.root } else { *self.keys.get(path)? };
        Some(&self.queues[key])
    }

    /// The configured leaf of this name, unless there are several.
    pub(crate) fn leaf_named(&self, name: &str) -> Option<QueueKey> {
        *self.leaves_by_name.get(name)?
    }

    pub(crate) fn account(&self, key: AccountKey) -> &Account {
        &self.accounts[key]
    }

    pub(crate) fn get_account(&self, key: AccountKey) -> Option<&Account> {
        self.accounts.get(key)
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = (AccountKey, &Account)> {
        self.accounts.iter()
    }

    /// The queue that an account belongs to.
    pub(crate) fn queue_of(&self, account: AccountKey) -> &Queue {
        &self.queues[self.accounts[account].queue]
    }

    /// A partition has none until a job asks for it.
    pub(crate) fn root_account(&self, partition: PartitionKey) -> Option<AccountKey> {
        self.queues[self.root].accounts.get(&partition).copied()
    }

    /// Whether any queue has a guarantee or another reason to preempt. Until one has, nothing is
    /// kept that only the search for victims needs.
    pub(crate) fn may_preempt(&self) -> bool {
        self.may_preempt
    }

    pub(crate) fn has_budgets(&self) -> bool {
        self.has_budgets
    }

    pub(crate) fn is_contested(&self, partition: PartitionKey) -> bool {
        self.contested.contains(&partition)
    }

    pub(super) fn check_invariants(&self, jobs: &Jobs) {
        assert_eq!(self.keys.len() + 1, self.queues.len(), "queues by path");
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        let mut by_account = BTreeMap::new();
        for (_, job) in jobs.iter() {
            let account = &self.accounts[job.account];
            counts.entry(account.queue).or_default().0 += 1;
            *by_account.entry(job.account).or_default() += 1;
            let is_users = account.user.as_ref().is_none_or(|user| *user == job.owner.user);
            assert!(is_users && !self.is_outgrown(account), "account of job {}", job.id);
        }
        for (key, account) in &self.accounts {
            assert_eq!(
                account.jobs,
                by_account.get(&key).copied().unwrap_or(0),
                "jobs of an account"
            );
        }
        for parent in self.queues.values().filter_map(|queue| queue.parent) {
            counts.entry(parent).or_default().1 += 1;
        }
        let mut by_partition = BTreeSet::new();
        for (key, queue) in &self.queues {
            let counted = counts.get(&key).copied().unwrap_or_default();
            assert_eq!((queue.jobs, queue.queues_beneath), counted, "{}", queue.path);
            assert!(
                !queue.is_idle() || self.idle.contains(&key),
                "queue {} is never removed",
                queue.path
            );
            assert!(queue.children.iter().all(|child| self.queues[*child].parent == Some(key)));
            for (partition, at) in &queue.accounts {
                let account = &self.accounts[*at];
                let parent = queue.parent.map(|parent| self.queues[parent].accounts[partition]);
                assert_eq!(
                    (account.queue, account.partition, account.parent),
                    (key, *partition, parent)
                );
                by_partition.insert((*partition, self.lineage(*at).count(), *at));
            }
        }
        for ((parent, user), at) in &self.of_users {
            let account = &self.accounts[*at];
            assert_eq!((account.parent, account.user.as_ref()), (Some(*parent), Some(user)));
            assert!(account.jobs > 0 || self.idle_users.contains(at), "{user}'s account stays");
            by_partition.insert((account.partition, self.lineage(*at).count(), *at));
        }
        assert_eq!((&self.by_partition, self.accounts.len()), (&by_partition, by_partition.len()));
    }
}
