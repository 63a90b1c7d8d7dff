//! Claims that have their room on the nodes, and wait for victims elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use crate::place::Bound;
use crate::state::holds::ClaimKey;

/// Each is listed with the bound that it waits under, or with none if it waits for a limit on
/// running jobs or for the driver's check. Some may have ended since.
#[derive(Debug, Clone, Default)]
pub(crate) struct HeldBack {
    claims: BTreeMap<Option<Bound>, BTreeSet<ClaimKey>>,
    is_eased: bool,
}

impl HeldBack {
    pub(super) fn insert(&mut self, bound: Option<Bound>, claim: ClaimKey) {
        self.claims.entry(bound).or_default().insert(claim);
    }

    /// Notes that an obstacle may have gone. Returns whether any claim is held back.
    pub(crate) fn ease(&mut self) -> bool {
        self.is_eased = !self.claims.is_empty();
        self.is_eased
    }

    /// All of them, oldest first, if an obstacle may have gone since they were last taken.
    pub(super) fn take_if_eased(&mut self) -> BTreeMap<Option<Bound>, BTreeSet<ClaimKey>> {
        if std::mem::take(&mut self.is_eased) {
            std::mem::take(&mut self.claims)
        } else {
            BTreeMap::new()
        }
    }

    /// Takes back those that were not tried.
    pub(super) fn put_back(&mut self, bound: Option<Bound>, mut claims: BTreeSet<ClaimKey>) {
        claims.extend(self.claims.remove(&bound).unwrap_or_default());
        if !claims.is_empty() {
            self.claims.insert(bound, claims);
        }
    }
}
