//! Lets equal values share one copy, so that they take room once and compare by their address.

use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// For so many bytes of a new value, one more old one is looked at.
const BYTES_PER_SWEEP: usize = 256;

/// Has every value that anyone still holds. Adding a value sweeps out a few that nobody holds.
#[derive(Debug, Clone)]
pub(crate) struct Pool<T> {
    values: IndexSet<Arc<T>, FxBuildHasher>,
    next_to_sweep: usize,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { values: IndexSet::default(), next_to_sweep: 0 }
    }
}

impl<T: Eq + Hash> Pool<T> {
    /// The one copy of a value that takes about so many `bytes`.
    pub(crate) fn share(&mut self, value: T, bytes: usize) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return known.clone();
        }
        self.sweep(2 + bytes / BYTES_PER_SWEEP);
        let value = Arc::new(value);
        self.values.insert(value.clone());
        value
    }

    fn sweep(&mut self, count: usize) {
        for _ in 0..count.min(self.values.len()) {
            let at = self.next_to_sweep % self.values.len();
            let is_held = Arc::strong_count(&self.values[at]) > 1;
            if !is_held {
                self.values.swap_remove_index(at);
            }
            self.next_to_sweep = at + usize::from(is_held);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_what_is_held_and_little_else() {
        let mut pool = Pool::default();
        let held: Vec<_> = (0..1000).map(|number| pool.share(number, 8)).collect();
        for passing in 1000..100_000 {
            pool.share(passing, 8);
        }
        assert!(pool.values.len() <= 3 * held.len(), "{}", pool.values.len());
        assert!(held.iter().all(|own| Arc::ptr_eq(own, &pool.share(**own, 8))));
    }
}
