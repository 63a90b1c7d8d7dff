//! Where a step's stdin comes from, and where its stdout and stderr go.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use allot_model::api::OutputStream;
use nix::sys::signal::{SigSet, Signal};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, mpsc};

use crate::fault::{Fault, Result};
use crate::node::messages::Port;
use crate::node::open_for_output;
use crate::say;
use crate::syntax::{Options, pattern};

const CHUNK_BYTES: usize = 64 << 10;
const FOREGROUND_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// The value of `--input`, `--output` or `--error`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route<'a> {
    All,
    Nothing,
    Only(u32),
    /// A file that `srun` opens for all the tasks.
    Shared(&'a str),
    /// A pattern that differs by task or by node, which the nodes open.
    Own(&'a str),
}

pub(super) struct Routes<'a> {
    pub(super) input: Route<'a>,
    pub(super) output: Route<'a>,
    pub(super) errors: Route<'a>,
}

/// `srun`'s own ends of stdout and stderr.
pub(super) struct Sinks([Mutex<Box<dyn AsyncWrite + Unpin>>; 2]);

impl<'a> Route<'a> {
    fn read(text: &'a str) -> Self {
        match (&*text.to_lowercase(), text.parse()) {
            ("all", _) => Self::All,
            ("none", _) => Self::Nothing,
            (_, Ok(rank)) => Self::Only(rank),
            _ if pattern::names_any(text, &['t', 'n', 'N']) => Self::Own(text),
            _ => Self::Shared(text),
        }
    }

    pub(super) fn port(self, rank: u32, file_name: impl Fn(&str) -> String) -> Port {
        match self {
            Self::All | Self::Shared(_) => Port::Srun,
            Self::Only(own) if own == rank => Port::Srun,
            Self::Only(_) | Self::Nothing => Port::Nothing,
            Self::Own(pattern) => Port::File(file_name(pattern)),
        }
    }
}

impl<'a> Routes<'a> {
    pub(super) fn read(options: &'a Options, has_terminal: bool) -> Self {
        if has_terminal {
            return Self { input: Route::Only(0), output: Route::Only(0), errors: Route::Only(0) };
        }
        let route = |name| options.text(name).map(Route::read);
        let output = route("output").unwrap_or(Route::All);
        Self {
            input: route("input").unwrap_or(Route::All),
            output,
            errors: route("error").unwrap_or(output),
        }
    }

    pub(super) fn sinks(&self, appends: bool, file_name: impl Fn(&str) -> String) -> Result<Sinks> {
        let open = |route, appends| match route {
            Route::Shared(pattern) => open_for_output(&file_name(pattern), appends).map(Some),
            _ => Ok(None),
        };
        let sink = |file: Option<std::fs::File>, usual: Box<dyn AsyncWrite + Unpin>| {
            Mutex::new(file.map_or(usual, |file| Box::new(tokio::fs::File::from_std(file))))
        };
        Ok(Sinks([
            sink(open(self.output, appends)?, Box::new(tokio::io::stdout())),
            sink(open(self.errors, appends)?, Box::new(tokio::io::stderr())),
        ]))
    }

    /// `None` if no task reads from `srun`. It is read by a thread, since a read cannot be cancelled.
    pub(super) fn source(
        &self,
        file_name: impl Fn(&str) -> String,
    ) -> Result<Option<mpsc::Receiver<io::Result<Vec<u8>>>>> {
        let (mut reader, is_typed): (Box<dyn Read + Send>, _) = match self.input {
            Route::Nothing | Route::Own(_) => return Ok(None),
            Route::All | Route::Only(_) => (Box::new(io::stdin()), io::stdin().is_terminal()),
            Route::Shared(pattern) => {
                let path = file_name(pattern);
                (Box::new(std::fs::File::open(&path).map_err(Fault::of(&path))?), false)
            }
        };
        let (sender, chunks) = mpsc::channel(1);
        std::thread::spawn(move || {
            // With this blocked, a read from the background fails and does not stop the command.
            let _ = SigSet::from(Signal::SIGTTIN).thread_block();
            let is_behind =
                || is_typed && tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp());
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let chunk = reader.read(&mut buffer).map(|length| buffer[..length].to_vec());
                if chunk.is_err() && is_behind() {
                    std::thread::sleep(FOREGROUND_CHECK_INTERVAL);
                    continue;
                }
                let is_last = chunk.as_ref().map_or(true, Vec::is_empty);
                if sender.blocking_send(chunk).is_err() || is_last {
                    return;
                }
            }
        });
        Ok(Some(chunks))
    }
}

impl Sinks {
    pub(super) async fn write(&self, stream: OutputStream, data: &[u8]) -> Result<()> {
        let mut sink = self.0[usize::from(stream == OutputStream::Stderr)].lock().await;
        sink.write_all(data).await.map_err(say::write_fault)?;
        sink.flush().await.map_err(say::write_fault)
    }
}
