//! Commands that show the cluster, and change nothing.

pub(crate) mod audit;
pub(crate) mod events;
pub(crate) mod nodes;
pub(crate) mod open;
pub(crate) mod queues;
pub(crate) mod top;
pub(crate) mod usage;
