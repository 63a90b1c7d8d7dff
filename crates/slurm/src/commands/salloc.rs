//! `salloc`

use std::os::unix::process::ExitStatusExt;

use allot_model::Signal;
use nix::sys::signal::{Signal as Caught, kill};
use nix::unistd::Pid;
use tokio::process::Command;
use tokio::sync::Notify;

use crate::allocation::{FOLDER_VARIABLE, describes_a_job};
use crate::fault::{Fault, Result};
use crate::request::lease::Lease;
use crate::request::{self, Caller};
use crate::say;
use crate::signals::Signals;
use crate::syntax::{Options, values};

pub(super) async fn run(caller: Caller, options: Options, mut command: Vec<String>) -> Result<u8> {
    request::judge(&options)?;
    let read_signal =
        |text: &str| if text.is_empty() { Ok(Signal::TERM) } else { values::signal(text) };
    let on_revocation = options.read("kill-command", read_signal)?;
    let (has_shell, mut signals) = (!options.has("no-shell"), Signals::listen()?);
    let program =
        command.first().and_then(|path| path.rsplit('/').next()).filter(|it| !it.is_empty());
    let name = program.unwrap_or(if has_shell { "interactive" } else { "no-shell" }).to_owned();
    let lease = Lease::take(&caller, &options, &name, has_shell, &mut signals).await?;
    let id = lease.allocation.attempt.job;
    let tell = |text: String| {
        if !options.has("quiet") {
            say::note(text);
        }
    };
    tell(format!("Granted job allocation {id}"));
    if !has_shell {
        return Ok(0);
    } else if command.is_empty() {
        command.push(std::env::var("SHELL").unwrap_or("/bin/sh".into()));
    }

    let revoked = Notify::new();
    let work = async {
        let folder = tempfile::tempdir()?;
        lease.allocation.save(folder.path())?;
        let mut program = Command::new(&command[0]);
        if caller.environment.contains_key("SLURM_JOB_ID") {
            for name in caller.environment.keys().filter(|name| describes_a_job(name)) {
                program.env_remove(name);
            }
        }
        program
            .args(&command[1..])
            .envs(lease.allocation.variables().0)
            .env(FOLDER_VARIABLE, folder.path());
        program.current_dir(options.text("chdir").unwrap_or("."));
        let status = supervise(program, &mut signals, (&revoked, on_revocation)).await;
        tell(format!("Relinquishing job allocation {id}"));
        status.map_err(Fault::of(format_args!("Unable to exec command {:?}", command[0])))
    };
    let on_loss = || {
        say::note(format_args!("Job allocation {id} has been revoked; `allot job {id}` says why"));
        revoked.notify_one();
    };
    lease.keep_during(work, on_loss).await
}

/// Gives its status, as a shell would.
async fn supervise(
    mut program: Command,
    signals: &mut Signals,
    (revoked, on_revocation): (&Notify, Option<Signal>),
) -> std::io::Result<u8> {
    let mut child = program.spawn()?;
    loop {
        let signal = tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
            }
            () = revoked.notified() => on_revocation.and_then(|it| it.to_string().parse().ok()),
            // The terminal sends the others to the program itself.
            signal = signals.next() => Some(signal).filter(|it| [Caught::SIGHUP, Caught::SIGTERM].contains(it)),
        };
        if let Some((signal, id)) = signal.zip(child.id()) {
            // It has not been reaped, so the id is still its own.
            let _ = kill(Pid::from_raw(id as i32), signal);
        }
    }
}
