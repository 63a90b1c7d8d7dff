//! The command lines that run allot inside a job's rooms, as `allot slurm-node ROLE …`, and
//! the way to run one there.
//!
//! A stored job names the roles `wrap` and `hold`, so their arguments never change.

use allot_client::{Channel, Client, Failure};
use allot_model::api::channel::ExecQuery;
use allot_model::{AttemptId, Signal};

pub const ON_NODE: &str = "slurm-node";
/// A task's command starts as a copy of its node's allot. So this is that program, wherever it is
/// installed and even if the user may not enter its folder.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";
pub(crate) const WRAP: &str = "wrap";
pub(crate) const HOLD: &str = "hold";
pub(crate) const BRIDGE: &str = "bridge";
pub(crate) const DAEMON: &str = "step";
pub(crate) const SIGNAL: &str = "signal";
pub(crate) const PROBE: &str = "probe";
pub(crate) const START: &str = "start";
pub(crate) const TETHERED: &str = "tethered";

pub(crate) fn command(words: &[&str]) -> Vec<String> {
    [OWN_PROGRAM, ON_NODE].iter().chain(words).map(|word| (*word).to_owned()).collect()
}

/// `plan` is JSON.
pub(crate) fn wrapper(plan: &str) -> Vec<String> {
    command(&[WRAP, plan])
}

pub(crate) fn plan_in(wrapper: &[String]) -> Option<&str> {
    match wrapper {
        [_, mark, role, plan] if mark == ON_NODE && role == WRAP => Some(plan),
        _ => None,
    }
}

pub(crate) fn holder_command(is_tethered: bool) -> Vec<String> {
    if is_tethered { command(&[HOLD, TETHERED]) } else { command(&[HOLD]) }
}

pub(crate) fn bridge_command(socket: &str, starts_step: bool) -> Vec<String> {
    if starts_step { command(&[BRIDGE, socket, START]) } else { command(&[BRIDGE, socket]) }
}

pub(crate) fn signal_command(step: u32, signal: Signal) -> Vec<String> {
    command(&[SIGNAL, &step_socket(step), &signal.to_string()])
}

pub(crate) fn step_socket(step: u32) -> String {
    format!("step-{step}")
}

/// Runs a command in a room.
pub(crate) async fn exec(
    client: &Client,
    room: AttemptId,
    command: &[String],
) -> Result<Channel, Failure> {
    let command = serde_json::Value::from(command).to_string();
    let query = ExecQuery { command, task: Some(room.task), stdin: true, ..ExecQuery::default() };
    client.channel(&format!("/jobs/{}/exec", room.job), &query).await
}
