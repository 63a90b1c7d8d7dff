//! Sibling queues by their weighted shares, which tells at once whom a claim could take from.

use std::collections::BTreeSet;

use slotmap::SecondaryMap;

use super::{AccountKey, State};
use crate::base::amounts::{Amounts, Resource, Share};

/// It has each account that uses anything, once any queue may preempt. A share here
/// counts all that runs and is claimed, less what has been told to stop.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shares {
    by_account: SecondaryMap<AccountKey, Share>,
    by_parent: SecondaryMap<AccountKey, BTreeSet<(Share, AccountKey)>>,
}

impl Shares {
    pub(crate) fn of(&self, account: AccountKey) -> Share {
        self.by_account.get(account).copied().unwrap_or_default()
    }

    /// The largest among a parent's children, except one.
    pub(crate) fn largest_beside(&self, parent: AccountKey, child: AccountKey) -> Share {
        self.largest_first(parent)
            .find(|key| *key != child)
            .map_or(Share::default(), |key| self.of(key))
    }

    /// A parent's children that use anything.
    pub(crate) fn largest_first(&self, parent: AccountKey) -> impl Iterator<Item = AccountKey> {
        self.by_parent.get(parent).into_iter().flatten().rev().map(|(_, key)| *key)
    }

    fn set(&mut self, parent: AccountKey, key: AccountKey, share: Option<Share>) {
        let Some(siblings) = self.by_parent.entry(parent) else { return };
        let siblings = siblings.or_default();
        if let Some(old) = self.by_account.remove(key) {
            siblings.remove(&(old, key));
        }
        if let Some(share) = share {
            self.by_account.insert(key, share);
            siblings.insert((share, key));
        }
    }
}

impl State {
    /// The weighted share that an account would have with this usage.
    pub(crate) fn weigh(&self, key: AccountKey, used: &Amounts) -> Share {
        let account = self.queues.account(key);
        used.dominant_share(&self.nodes.partition(account.partition).measure, account.quotas.weight)
    }

    fn share_of(&self, key: AccountKey) -> Option<Share> {
        let promised = self.ledger.tally(key, None).all_promised();
        let is_listed = self.queues.may_preempt() && promised.get(&Resource::SLOT) > 0;
        is_listed.then(|| self.weigh(key, &promised))
    }

    /// Follows a change to the usage of an account, and so of those above it.
    pub(crate) fn reweigh(&mut self, mut key: AccountKey) {
        while self.queues.may_preempt()
            && let Some(parent) = self.queues.account(key).parent
        {
            let share = self.share_of(key);
            if share != self.shares.by_account.get(key).copied() {
                self.shares.set(parent, key, share);
            }
            key = parent;
        }
    }

    pub(super) fn check_shares(&self) {
        let mut rebuilt = Shares::default();
        for (key, account) in self.queues.accounts() {
            if let Some(parent) = account.parent {
                rebuilt.set(parent, key, self.share_of(key));
            }
        }
        for (key, _) in self.queues.accounts() {
            let [kept, rebuilt] = [&self.shares, &rebuilt]
                .map(|all| (all.of(key), all.by_parent.get(key).cloned().unwrap_or_default()));
            assert_eq!(kept, rebuilt, "shares at queue {}", self.queues.path_of(key));
        }
    }
}
