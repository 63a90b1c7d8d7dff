//! Clusters of real processes, each in a folder of its own.
//!
//! Tests never sleep. A task that runs `sh hold GATE` stays until the test [opens](User::open)
//! that gate, and a test waits for the cluster with [`eventually`].

mod cluster;
mod expect;
mod process;
mod terminal;
mod user;

pub(crate) use self::terminal::Terminal;
pub(crate) use cluster::{Cluster, own_host};
pub(crate) use expect::{assert_has, eventually};
pub(crate) use process::{Outcome, Process};
pub(crate) use user::User;

pub(crate) fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
