//! A count that searches raise through a shared reference.

use std::cell::Cell;

#[derive(Debug, Clone, Default)]
pub(crate) struct Counter(Cell<u64>);

impl Counter {
    pub(crate) fn raise(&self) {
        self.add(1);
    }

    pub(crate) fn add(&self, more: u64) {
        self.0.set(self.0.get() + more);
    }

    pub(crate) fn uncounted(&self, work: impl FnOnce()) {
        let before = self.get();
        work();
        self.0.set(before);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.get()
    }
}
