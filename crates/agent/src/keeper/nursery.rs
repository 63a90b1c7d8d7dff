//! The process from which keepers are forked.
//!
//! A keeper that was executed anew would have its own copy of the program's relocated tables, which
//! is most of a megabyte. The agent cannot fork them itself, since it has threads.
//!
//! The agent sends a slot's number on the nursery's stdin. The answer is 0 once a keeper listens on
//! that slot's socket, or else the system's number for the error.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use nix::unistd::{ForkResult, fork};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::Mutex;
use tracing::warn;

use super::detach;
use crate::folder::{gone, socket_name};
use crate::options::TOKEN;

/// The agent's side. The process is started when it is first needed, and exits with the agent.
pub(crate) struct Nursery {
    subcommand: &'static str,
    slots: PathBuf,
    line: Mutex<Option<tokio::net::UnixStream>>,
}

impl Nursery {
    pub(crate) fn new(subcommand: &'static str, slots: PathBuf) -> Self {
        Self { subcommand, slots, line: Mutex::default() }
    }

    pub(crate) async fn start_keeper(&self, slot: u32) -> io::Result<()> {
        let mut line = self.line.lock().await;
        let answer = match line.take() {
            Some(open) => ask(open, slot).await.ok(),
            None => None,
        };
        let (open, error) = match answer {
            Some(answer) => answer,
            None => ask(self.spawn()?, slot).await?,
        };
        *line = Some(open);
        if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
    }

    fn spawn(&self) -> io::Result<tokio::net::UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        // This very program, even if an upgrade has replaced its file.
        let process = tokio::process::Command::new("/proc/self/exe")
            .arg0("allot")
            .arg(self.subcommand)
            .arg(&self.slots)
            .current_dir("/")
            .env_remove(TOKEN)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        tokio::spawn(relay_complaints(process));
        ours.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(ours)
    }
}

async fn ask(
    mut line: tokio::net::UnixStream,
    slot: u32,
) -> io::Result<(tokio::net::UnixStream, i32)> {
    line.write_u32(slot).await?;
    let error = line.read_i32().await?;
    Ok((line, error))
}

async fn relay_complaints(mut nursery: Child) {
    let Some(stderr) = nursery.stderr.take() else { return };
    let mut lines = BufReader::new(stderr).lines();
    let relaying = async {
        while let Ok(Some(line)) = lines.next_line().await {
            warn!(line, "a keeper has complained");
        }
    };
    let _ = tokio::join!(relaying, nursery.wait());
}

/// Returns in each keeper with its slot and socket, and in the nursery when the agent has gone.
pub(super) fn serve(slots: &Path) -> Result<Option<(u32, UnixListener)>> {
    detach::as_nursery()?;
    let mut agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    agent.local_addr().context("only an agent can start keepers")?;
    let mut request = [0; 4];
    while agent.read_exact(&mut request).is_ok() {
        let slot = u32::from_be_bytes(request);
        let error = match fork_keeper(slots, slot) {
            Ok(Some(listener)) => {
                detach::as_keeper()?;
                return Ok(Some((slot, listener)));
            }
            Ok(None) => 0,
            Err(error) => error.raw_os_error().unwrap_or(libc::EIO),
        };
        // Only keepers stay there, which is how an operator tells whose they are.
        std::env::set_current_dir("/")?;
        agent.write_all(&error.to_be_bytes())?;
    }
    Ok(None)
}

/// Gives the socket only in the new process.
#[allow(unsafe_code)]
fn fork_keeper(slots: &Path, slot: u32) -> io::Result<Option<UnixListener>> {
    std::env::set_current_dir(slots)?;
    gone(std::fs::remove_file(socket_name(slot)))?;
    let listener = UnixListener::bind(socket_name(slot))?;
    listener.set_nonblocking(true)?;
    // SAFETY: The nursery has one thread, so the child may do anything.
    Ok(matches!(unsafe { fork() }?, ForkResult::Child).then_some(listener))
}
