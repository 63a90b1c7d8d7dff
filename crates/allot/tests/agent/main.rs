//! A real `allot agent` and real tasks, against a stand-in server that the test plays.
//!
//! Tests that are `#[ignore]`d need root, cgroups or containerd. `.ci/agent` runs them.

#![allow(clippy::unwrap_used)]

mod cgroups;
mod connection;
mod containers;
mod gpu_use;
mod gpus;
mod harness;
mod health;
mod logs;
mod measures;
mod pinning;
mod ranges;
mod restarts;
mod slots;
mod stopping;
mod tasks;
mod users;
