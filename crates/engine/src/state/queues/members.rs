//! The account that a job is charged to: its queue's, or its user's beneath that.

use allot_model::Name;

use super::{Account, Queues};
use crate::state::nodes::Nodes;
use crate::state::{AccountKey, PartitionKey, QueueKey};

impl Queues {
    /// The account for one more job of `user`, which is made if it is new.
    pub(crate) fn join(
        &mut self,
        (queue, partition): (QueueKey, PartitionKey),
        user: &str,
        nodes: &Nodes,
    ) -> AccountKey {
        let mut key = self.account_for(queue, partition, nodes);
        if self.queues[queue].shares_among_users() {
            let (parent, user) = (key, Name::from(user));
            key = self.of_users.get(&(parent, user.clone())).copied().unwrap_or_else(|| {
                let (above, own) = (Some(parent), Some(user.clone()));
                let account =
                    Account { queue, partition, parent: above, user: own, ..Account::default() };
                let key = self.add_account(account, nodes);
                self.of_users.insert((parent, user), key);
                key
            });
        }
        self.accounts[key].jobs += 1;
        self.queues[queue].jobs += 1;
        key
    }

    pub(crate) fn leave(&mut self, key: AccountKey) {
        let account = &mut self.accounts[key];
        account.jobs -= 1;
        if account.jobs == 0 && account.user.is_some() {
            self.idle_users.push(key);
        }
        let queue = &mut self.queues[account.queue];
        queue.jobs -= 1;
        if queue.is_idle() {
            self.idle.push(account.queue);
        }
    }

    /// That of the account's whole queue, if it is one user's.
    pub(crate) fn whole_account(&self, key: AccountKey) -> AccountKey {
        let account = &self.accounts[key];
        account.parent.filter(|_| account.user.is_some()).unwrap_or(key)
    }

    /// Whether it has jobs that belong elsewhere, since `share_among_users` has changed.
    pub(crate) fn is_outgrown(&self, account: &Account) -> bool {
        account.jobs > 0
            && account.user.is_some() != self.queues[account.queue].shares_among_users()
    }

    pub(super) fn remove_idle_users(&mut self) {
        while let Some(key) = self.idle_users.pop() {
            if let Some(Account { jobs: 0, parent: Some(parent), user: Some(user), .. }) =
                self.accounts.get(key)
            {
                self.of_users.remove(&(*parent, user.clone()));
                self.remove_account(key);
            }
        }
    }
}
