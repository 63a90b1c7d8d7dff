//! Which entries a driver has yet to store.

use allot_model::{Span, Time};
use slotmap::{Key, SecondaryMap};

/// An entry is handed over at most once in this span. So a crash loses no more of its past than
/// that, and an entry that changes with every task costs few writes.
const PAUSE: Span = Span::from_seconds(1);

#[derive(Debug, Clone, Default)]
pub(super) struct Unsaved<K: Key> {
    /// Each once.
    changed: Vec<K>,
    marks: SecondaryMap<K, Mark>,
}

#[derive(Debug, Clone, Default)]
struct Mark {
    is_changed: bool,
    due: Time,
}

impl<K: Key> Unsaved<K> {
    pub(super) fn note(&mut self, key: K) {
        let Some(mark) = self.marks.entry(key).map(|entry| entry.or_default()) else { return };
        if !std::mem::replace(&mut mark.is_changed, true) {
            self.changed.push(key);
        }
    }

    pub(super) fn has(&self, key: K) -> bool {
        self.marks.get(key).is_some_and(|mark| mark.is_changed)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changed.is_empty()
    }

    /// Those that have changed, and were not handed over just now.
    pub(super) fn take(&mut self, now: Time) -> Vec<K> {
        let due: Vec<_> = self.changed.extract_if(.., |key| self.marks[*key].due <= now).collect();
        for key in &due {
            self.marks[*key] = Mark { is_changed: false, due: now + PAUSE };
        }
        due
    }

    pub(super) fn retain(&mut self, exists: impl Fn(K) -> bool) {
        self.changed.retain(|key| exists(*key));
    }
}
