//! Runs tasks in the slots of one machine.
//!
//! Two kinds of process share this crate. The agent ([`run`]) talks to the server and decides
//! which slot runs what. It keeps nothing about a task that it could not learn again. A keeper
//! ([`keep`]) is the parent of one slot's task: it starts it, stores its output, watches its
//! deadlines, ends its descendants and remembers how it ended. So tasks outlive the agent, and
//! every recovery is the same step: reach the slot's keeper, or start one, and ask.
//!
//! ```text
//! server ── connection ── node ──── slot::client ┄┄ keeper ── task ── process | container
//!    │                     │                                   │
//!    │             measure, log::reader          cgroup, log::writer, console, guest
//!    └───── channel ┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┄┘
//! ```
//!
//! Internal to allot. Its Rust API may change in any release.

mod cgroup;
mod channel;
mod checkup;
mod complaint;
mod connection;
mod cpus;
mod cri;
mod deadline;
mod doctor;
mod folder;
mod gpu;
mod grant;
mod health;
mod host_name;
mod keeper;
mod line;
mod log;
mod machine;
mod measure;
mod monitor;
mod node;
mod options;
mod scratch;
mod shell;
mod slot;
mod socket;
mod systemd;
mod task;
mod waiting;

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

pub use doctor::{Finding, Verdict, examine};
pub use gpu::{list_gpus, read_gpus};
pub use host_name::host_name;
pub use keeper::keep;
pub use options::{
    Cgroups, ContainerOptions, HealthOptions, LogOptions, Mount, NodeOptions, Options, SlotOptions,
    TaskOptions,
};
pub use task::own_shell_settings;

use crate::connection::Dialer;
use crate::machine::Machine;
use crate::node::Node;

/// Why the agent cannot serve.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Error(anyhow::Error);

/// Serves until `shutdown` completes or the server turns the node away for good.
pub fn run(
    options: Options,
    shutdown: LocalBoxFuture<'_, ()>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    // Boxed, so that it is compiled in this crate and not in its caller's.
    Box::pin(serve(options, shutdown))
}

async fn serve(options: Options, mut shutdown: LocalBoxFuture<'_, ()>) -> Result<(), Error> {
    let machine = Arc::new(Machine::survey(&options).map_err(Error)?);
    let dialer = Dialer::new(&options, machine.clone()).map_err(Error)?;
    let mut node = tokio::select! {
        node = Node::open(&options, machine.clone()) => node.map_err(Error)?,
        () = &mut shutdown => return Ok(()),
    };
    let result = tokio::select! {
        refusal = dialer.serve(&mut node) => Err(Error(refusal)),
        () = shutdown => Ok(()),
    };
    node.close().await;
    result
}
