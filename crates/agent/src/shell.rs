//! Runs a shell command of the operator's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use crate::options::TOKEN;

const MAX_MESSAGE_BYTES: u64 = 300;

/// An error names the `flag` that gave the command. Dropping the future kills the command.
pub(crate) async fn run(flag: &str, command: &str, variables: &[(&str, &str)]) -> Result<()> {
    // Not pipes, which a daemon that the command starts would hold open.
    let file = || memfd_create("allot-shell", MemfdFlags::CLOEXEC).map(File::from);
    let (output, complaints) = (file()?, file()?);
    let child = Command::new("/bin/sh")
        .args(["-c", command])
        .envs(variables.iter().copied())
        .env_remove(TOKEN)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(complaints.try_clone()?)
        .process_group(0)
        .spawn();
    let status = Group(child.with_context(|| format!("cannot run {flag}"))?).0.wait().await?;
    let message = last_line(&complaints)?.or(last_line(&output)?);
    let message = message.map(|line| format!(": {line}")).unwrap_or_default();
    ensure!(status.success(), "{flag} ended with {status}{message}");
    Ok(())
}

/// A command that is killed, with its children, if it is dropped while it runs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, and until then nobody else can have it.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

fn last_line(file: &File) -> Result<Option<String>> {
    let mut tail = [0; MAX_MESSAGE_BYTES as usize];
    let count =
        file.read_at(&mut tail, file.metadata()?.len().saturating_sub(MAX_MESSAGE_BYTES))?;
    let text = String::from_utf8_lossy(&tail[..count]);
    Ok(text.trim().lines().last().map(str::to_owned))
}
