//! A map of bounded size, in which the entries that have been used least lately make way.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

pub(super) struct Recent<K, V> {
    most: usize,
    /// Each with the time of its last use.
    entries: Mutex<HashMap<K, (V, Instant)>>,
}

impl<K: Clone + Eq + Hash, V: Clone> Recent<K, V> {
    pub(super) fn new(most: usize) -> Self {
        Self { most, entries: Mutex::default() }
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<K, (V, Instant)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn get(&self, key: &K) -> Option<V> {
        let mut entries = self.entries();
        let (value, used) = entries.get_mut(key)?;
        *used = Instant::now();
        Some(value.clone())
    }

    pub(super) fn put(&self, key: K, value: V) {
        self.remove(&key);
        self.get_or_put(key, || value);
    }

    pub(super) fn get_or_put(&self, key: K, make: impl FnOnce() -> V) -> V {
        let mut entries = self.entries();
        if entries.len() >= self.most && !entries.contains_key(&key) {
            let oldest = entries.iter().min_by_key(|(_, (_, used))| *used);
            if let Some(oldest) = oldest.map(|(key, _)| key.clone()) {
                entries.remove(&oldest);
            }
        }
        let (value, used) = entries.entry(key).or_insert_with(|| (make(), Instant::now()));
        *used = Instant::now();
        value.clone()
    }

    #[cfg(test)]
    pub(super) fn values(&self) -> Vec<V> {
        self.entries().values().map(|(value, _)| value.clone()).collect()
    }

    pub(super) fn remove(&self, key: &K) {
        self.entries().remove(key);
    }
}
