//! Talks to systemd through its own programs, which are there wherever it is.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;

pub(crate) fn is_running() -> bool {
    Path::new("/run/systemd/system").is_dir()
}

/// `busctl`, for the machine's bus or for this user's.
pub(crate) fn bus(of_user: bool) -> Command {
    let mut busctl = Command::new("busctl");
    busctl.arg("--timeout=20");
    if of_user {
        // After `su` or `sudo`, these are missing or are another user's.
        let folder = format!("/run/user/{}", geteuid().as_raw());
        busctl.arg("--user").env("XDG_RUNTIME_DIR", folder).env_remove("DBUS_SESSION_BUS_ADDRESS");
    }
    busctl
}

/// Returns what the program printed.
pub(crate) fn ask(program: &mut Command) -> Result<String> {
    let answer = program.stdin(Stdio::null()).output();
    let answer =
        answer.with_context(|| format!("cannot run {}", program.get_program().display()))?;
    ensure!(answer.status.success(), "{}", String::from_utf8_lossy(&answer.stderr).trim());
    Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
}
