//! Claims that have their room on the nodes, and wait for victims elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::amounts::Resource;
use crate::place::Bound;
use crate::state::AccountKey;
use crate::state::holds::ClaimKey;
use crate::state::job::Owner;
use crate::state::queues::Queues;

/// Each claim is listed under the bound that it waits for, or under `None` if it waits for a limit
/// on running jobs or for the driver's check. Some claims may have ended since.
#[derive(Debug, Clone, Default)]
pub(crate) struct HeldBack {
    claims: BTreeMap<Option<Bound>, BTreeSet<ClaimKey>>,
    eased: BTreeSet<Option<Bound>>,
    /// The bound whose claims are being tried, and those of them that are left.
    to_try: Option<(Option<Bound>, BTreeSet<ClaimKey>)>,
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

    /// The next claim whose obstacle may have gone since it was last tried, oldest first.
    pub(super) fn take_next(&mut self) -> Option<(Option<Bound>, ClaimKey)> {
        loop {
            if let Some((bound, claims)) = &mut self.to_try
                && let Some(claim) = claims.pop_first()
            {
                return Some((bound.clone(), claim));
            }
            self.to_try = self.claims.remove_entry(&self.eased.pop_first()?);
        }
    }

    /// Leaves the other claims under the current bound untried until that bound eases again.
    pub(super) fn pass_over(&mut self) {
        if let Some((bound, mut rest)) = self.to_try.take() {
            rest.extend(self.claims.remove(&bound).unwrap_or_default());
            self.claims.insert(bound, rest);
        }
    }
}
