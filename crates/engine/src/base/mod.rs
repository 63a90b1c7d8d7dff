//! Arithmetic and containers that know nothing of queues or jobs.

pub(crate) mod amounts;
pub(crate) mod bounds;
pub(crate) mod counter;
pub(crate) mod labels;
pub(crate) mod outline;
pub(crate) mod pool;
pub(crate) mod room;
pub(crate) mod rooms;
pub(crate) mod sign;
pub(crate) mod tree;
