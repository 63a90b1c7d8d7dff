//! Commands with which an administrator changes the cluster.

pub(crate) mod backup;
pub(crate) mod config;
pub(crate) mod node;
pub(crate) mod token;
pub(crate) mod user;
pub(crate) mod window;
