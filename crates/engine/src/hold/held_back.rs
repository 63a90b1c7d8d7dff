//! Claims that have their room on the nodes, and wait for victims elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::amounts::Resource;
use crate::place::Bound;
use crate::state::AccountKey;
use crate::state::holds::ClaimKey;
use crate::state::job::Owner;
use crate::state::queues::Queues;

/// Each is listed with the bound that it waits under, or with none if it waits for a limit on
/// running jobs or for the driver's check. Some may have ended since.
#[derive(Debug, Clone, Default)]
pub(crate) struct HeldBack {
    claims: BTreeMap<Option<Bound>, BTreeSet<ClaimKey>>,
    eased: BTreeSet<Option<Bound>>,
}

impl HeldBack {
    pub(super) fn insert(&mut self, bound: Option<Bound>, claim: ClaimKey) {
        self.claims.entry(bound).or_default().insert(claim);
    }

    /// Notes that the owner's usage in the account has fallen.
    pub(crate) fn ease_bounds(&mut self, queues: &Queues, leaf: AccountKey, owner: &Owner) {
        if self.claims.is_empty() {
            return;
        }
        for (key, account) in queues.ancestry(leaf).take_while(|(_, account)| account.limited) {
            for party in account.limited_parties(queues, owner).map(Some).chain([None]) {
                let onward = self.claims.range(Some((key, party.clone(), Resource::FIRST))..);
                let bounds = onward.filter_map(|(bound, _)| bound.clone());
                let own = bounds.take_while(|(at, whose, _)| *at == key && *whose == party);
                self.eased.extend(own.map(Some));
            }
        }
    }

    /// Notes that an obstacle other than a bound may have gone. Returns whether any claim is due.
    pub(crate) fn ease(&mut self) -> bool {
        if self.claims.contains_key(&None) {
            self.eased.insert(None);
        }
        !self.eased.is_empty()
    }

    /// Those whose obstacle may have gone since they were last taken, oldest first.
    pub(super) fn take_eased(&mut self) -> Vec<(Option<Bound>, BTreeSet<ClaimKey>)> {
        let eased = std::mem::take(&mut self.eased);
        eased.iter().filter_map(|bound| self.claims.remove_entry(bound)).collect()
    }

    /// Takes back those that were not tried.
    pub(super) fn put_back(&mut self, bound: Option<Bound>, mut claims: BTreeSet<ClaimKey>) {
        claims.extend(self.claims.remove(&bound).unwrap_or_default());
        if !claims.is_empty() {
            self.claims.insert(bound, claims);
        }
    }
}
