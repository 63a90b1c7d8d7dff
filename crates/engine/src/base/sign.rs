//! Whether something enters a total or leaves it, so that one function can do both.

use std::collections::{BTreeMap, BTreeSet};

use super::amounts::Amounts;

/// Taking out what was never put in is a bug of ours, and panics in tests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub(crate) fn of(self, amount: i64) -> i64 {
        match self {
            Self::Plus => amount,
            Self::Minus => -amount,
        }
    }

    pub(crate) fn count(self, count: &mut u32) {
        match self {
            Self::Plus => *count += 1,
            Self::Minus => *count -= 1,
        }
    }

    /// A key whose count falls to zero leaves the map.
    pub(crate) fn count_under<K: Ord + Clone>(self, counts: &mut BTreeMap<K, u32>, key: &K) {
        let count = counts.entry(key.clone()).or_default();
        self.count(count);
        if *count == 0 {
            counts.remove(key);
        }
    }

    pub(crate) fn add(self, total: &mut Amounts, amounts: &Amounts) {
        match self {
            Self::Plus => *total += amounts,
            Self::Minus => *total -= amounts,
        }
    }

    /// A key whose set becomes empty leaves the map.
    pub(crate) fn enter_under<K: Ord + Clone, T: Ord>(
        self,
        sets: &mut BTreeMap<K, BTreeSet<T>>,
        key: &K,
        item: T,
    ) {
        let set = sets.entry(key.clone()).or_default();
        self.enter(set, item);
        if set.is_empty() {
            sets.remove(key);
        }
    }

    pub(crate) fn enter<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        let has_changed = match self {
            Self::Plus => set.insert(item),
            Self::Minus => set.remove(&item),
        };
        debug_assert!(has_changed, "an item entered a set twice, or left one that it was not in");
    }
}
