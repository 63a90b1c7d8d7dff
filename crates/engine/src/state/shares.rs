//! Sibling queues by their weighted shares, which tells at once whom a claim could take from.

use std::collections::BTreeSet;

use slotmap::SecondaryMap;

use super::{AccountKey, State};
use crate::base::amounts::{Amounts, Resource, Share};

/// Has each account that uses anything, once any queue may preempt. A share here counts all that
/// runs and is claimed, less what has been told to stop.
#[derive(Debug, Clone, Default)]
pub(crate) struct Shares {
    by_account: SecondaryMap<AccountKey, Entry>,
    by_parent: SecondaryMap<AccountKey, BTreeSet<(Entry, AccountKey)>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    /// Its guarantee may not cover all its work.
    borrows: bool,
    share: Share,
}

impl Shares {
    pub(crate) fn of(&self, account: AccountKey) -> Share {
        self.by_account.get(account).map_or(Share::default(), |entry| entry.share)
    }

    /// The largest among a parent's children, except one.
    pub(crate) fn largest_beside(&self, parent: AccountKey, child: AccountKey) -> Share {
        let largest = |borrows| self.largest_first(parent, borrows).find(|key| *key != child);
        [true, false]
            .into_iter()
            .filter_map(largest)
            .map(|key| self.of(key))
            .max()
            .unwrap_or_default()
    }

    /// The children of a parent that may have work to lose, the largest share first.
    pub(crate) fn borrowers(&self, parent: AccountKey) -> impl Iterator<Item = AccountKey> {
        self.largest_first(parent, true)
    }

    fn largest_first(&self, parent: AccountKey, borrows: bool) -> impl Iterator<Item = AccountKey> {
        let end = (Entry { borrows, share: Share(u64::MAX) }, AccountKey::default());
        let below =
            self.by_parent.get(parent).into_iter().flat_map(move |all| all.range(..=end).rev());
        below.take_while(move |(entry, _)| entry.borrows == borrows).map(|(_, key)| *key)
    }

    fn set(&mut self, parent: AccountKey, key: AccountKey, entry: Option<Entry>) {
        let Some(siblings) = self.by_parent.entry(parent) else { return };
        let siblings = siblings.or_default();
        if let Some(old) = self.by_account.remove(key) {
            siblings.remove(&(old, key));
        }
        if let Some(entry) = entry {
            self.by_account.insert(key, entry);
            siblings.insert((entry, key));
        }
    }
}

impl State {
    /// The weighted share that an account would have with this usage.
    pub(crate) fn weigh(&self, key: AccountKey, used: &Amounts) -> Share {
        let account = self.queues.account(key);
        used.dominant_share(&self.nodes.partition(account.partition).measure, account.quotas.weight)
    }

    fn entry_of(&self, key: AccountKey) -> Option<Entry> {
        let promised = self.ledger.tally(key, None).all_promised();
        let is_listed = self.queues.may_preempt() && promised.get(&Resource::SLOT) > 0;
        is_listed.then(|| Entry {
            borrows: !self
                .ledger
                .of_account(key)
                .is_within(&self.queues.account(key).quotas.guaranteed),
            share: self.weigh(key, &promised),
        })
    }

    /// What goes into its recent use.
    fn present_use(&self, key: AccountKey) -> f64 {
        let measure = &self.nodes.partition(self.queues.account(key).partition).measure;
        self.ledger.tally(key, None).with_trials().dominant_part(measure)
    }

    /// Follows a change to the usage of an account, and so of those above it.
    pub(crate) fn reweigh(&mut self, mut key: AccountKey) {
        while let Some(parent) = self.queues.account(key).parent {
            self.past.recent.follow(key, self.present_use(key), self.now);
            if self.queues.may_preempt() {
                let entry = self.entry_of(key);
                if entry != self.shares.by_account.get(key).copied() {
                    self.shares.set(parent, key, entry);
                }
            }
            key = parent;
        }
    }

    pub(super) fn check_shares(&self) {
        let mut rebuilt = Shares::default();
        for (key, account) in self.queues.accounts() {
            if let Some(parent) = account.parent {
                rebuilt.set(parent, key, self.entry_of(key));
                let (noted, path) = (self.past.recent.share_of(key), self.queues.path_of(key));
                assert_eq!(noted, Some(self.present_use(key)), "present use of queue {path}");
            }
        }
        for (key, _) in self.queues.accounts() {
            let [kept, rebuilt] = [&self.shares, &rebuilt]
                .map(|all| (all.of(key), all.by_parent.get(key).cloned().unwrap_or_default()));
            assert_eq!(kept, rebuilt, "shares at queue {}", self.queues.path_of(key));
        }
    }
}
