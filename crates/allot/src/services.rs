//! Commands that run until they are stopped.

pub(crate) mod agent;
pub(crate) mod kube;
pub(crate) mod login;
pub(crate) mod server;
