//! What runs inside a job's rooms, as `allot slurm-node ROLE …`.

mod daemon;
pub(crate) mod door;
pub(crate) mod holder;
pub(crate) mod messages;
mod pmi;
mod provisos;
mod relay;
mod surroundings;
mod tasks;
mod wrap;

use std::ffi::OsString;
use std::process::ExitCode;

use allot_model::{AttemptId, JobId};

pub(crate) use self::tasks::open_for_output;
use crate::exit::conclude;
use crate::fault::{Fault, Result};
use crate::roles::{BRIDGE, DAEMON, HOLD, PROBE, SIGNAL, START, TETHERED, WRAP};
use crate::say;

/// `arguments` follow [`ON_NODE`](crate::ON_NODE).
pub fn run_on_node(arguments: &[OsString]) -> ExitCode {
    say::introduce("allot");
    let words = Vec::from_iter(arguments.iter().map(|word| word.to_str().unwrap_or_default()));
    match words[..] {
        [WRAP, plan, _, ..] => {
            let Err(fault) = wrap::run(plan, &arguments[2..]);
            ExitCode::from(fault.report(1))
        }
        [HOLD, ref manner @ ..] => conclude(1, holder::run(manner == [TETHERED])),
        [BRIDGE, socket, ref manner @ ..] => conclude(1, door::bridge(socket, manner == [START])),
        // The daemon detaches from the script's processes, so that a signal meant for steps finds
        // it.
        [DAEMON, socket] if nix::unistd::daemon(true, true).is_ok() => {
            conclude(1, daemon::run(socket))
        }
        [SIGNAL, socket, signal] => conclude(1, async { daemon::signal(socket, signal) }),
        [PROBE] => ExitCode::SUCCESS,
        _ => {
            Fault::new("this node's allot cannot do what the job asks; upgrade it").report(1).into()
        }
    }
}

/// That of the room which this process runs in.
pub(crate) fn own_attempt() -> Option<AttemptId> {
    let (job, task, attempt) =
        (number("ALLOT_JOB")?, number("ALLOT_TASK")?, number("ALLOT_ATTEMPT")?);
    Some(AttemptId { job: JobId(job), task, attempt })
}

/// Whether this process runs in the attempt's room. Its variables alone do not prove that, since
/// they may have travelled to another machine.
pub(crate) fn is_within(attempt: AttemptId) -> bool {
    own_attempt() == Some(attempt)
        && variable("ALLOT_SCRATCH").is_ok_and(|it| std::path::Path::new(&it).is_dir())
}

fn number<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).map_err(Fault::of(name))
}
