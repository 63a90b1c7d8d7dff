//! Keys in their own order, each with some room.

use super::outline::Outline;
use super::tree::{Summary, Tree};

/// A search passes over whole ranges of keys that have too little.
#[derive(Debug, Clone)]
pub(crate) struct Rooms<K>(Tree<K, Most>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Most(Outline);

impl Summary for Most {
    const EMPTY: Self = Self(Outline::NOTHING);

    fn join(&self, other: &Self) -> Self {
        Self(self.0.most(&other.0))
    }
}

impl<K> Default for Rooms<K> {
    fn default() -> Self {
        Self(Tree::default())
    }
}

impl<K: Ord + Copy> Rooms<K> {
    pub(crate) fn set(&mut self, key: K, room: Option<Outline>) {
        if room.is_some() || !self.0.is_empty() {
            self.0.replace(Some(key), room.map(|room| (key, Most(room))));
        }
    }

    /// The keys that may fit `ask`: those after `last`, and then the rest.
    pub(crate) fn fitting(&self, ask: Outline, last: Option<K>) -> impl Iterator<Item = K> {
        let next = move |key: Option<K>| self.0.next_after(key.as_ref(), &|it| it.0.covers(&ask));
        let after = move |mut key| {
            std::iter::from_fn(move || {
                key = next(key);
                key
            })
        };
        let rest =
            last.into_iter().flat_map(move |last| after(None).take_while(move |it| *it <= last));
        after(last).chain(rest)
    }

    pub(crate) fn checked_entries(&self) -> impl Iterator<Item = (K, Outline)> {
        self.0.checked_entries().into_iter().map(|(key, room)| (key, room.0))
    }
}
