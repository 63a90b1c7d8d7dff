//! What opening a database of either kind gives.

use crate::pool::Pool;

pub(crate) const READERS: u32 = 8;

/// What [`Store::open`](crate::Store::open) found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Existing,
    /// It made the store.
    New,
    /// It made the store, in the place of one that is gone.
    Replacement,
}

/// A store's pools, once its tables are of this version.
pub(crate) struct Opened {
    pub(crate) readers: Pool,
    pub(crate) writers: Pool,
    pub(crate) origin: Origin,
}
