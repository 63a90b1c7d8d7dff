//! Our stdin on its way to a task. A channel that breaks loses none of it, and repeats none.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IsTerminal, Read};

use allot_client::ToTask;
use allot_client::terminal;
use allot_model::api::channel::{CHUNK_BYTES, Control};
use miette::{Context, IntoDiagnostic, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

pub(crate) struct Input {
    /// From the first channel on, so that what is typed while a job waits can be seen and edited.
    chunks: Option<mpsc::Receiver<io::Result<Vec<u8>>>>,
    is_wanted: bool,
    /// Present if the user types at a terminal of the task's.
    escape: Option<Escape>,
    has_read: bool,
}

/// What has been sent, and the task may not have. It is no more than the sockets hold.
#[derive(Default)]
pub(crate) struct Unconfirmed {
    /// How many bytes the task had taken before these.
    taken: u64,
    bytes: VecDeque<u8>,
}

pub(crate) enum Fed {
    Detached,
}

/// Enter, `~` and `d` detaches. Enter, `~` and `~` types one `~`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Escape {
    MidLine,
    LineStart,
    AfterTilde,
}

impl Input {
    pub(crate) fn from_stdin(is_for_terminal: bool) -> Self {
        let escape = (is_for_terminal && io::stdin().is_terminal()).then_some(Escape::LineStart);
        Self { chunks: None, is_wanted: true, escape, has_read: false }
    }

    pub(crate) fn none() -> Self {
        Self { chunks: None, is_wanted: false, escape: None, has_read: false }
    }

    pub(crate) fn is_typed(&self) -> bool {
        self.escape.is_some()
    }

    /// Whether data has been read that cannot be had again. A user can type again for a task that
    /// restarts, but a pipe cannot.
    pub(crate) fn has_given_data_for_good(&self) -> bool {
        self.has_read && !self.is_typed()
    }

    /// Sends what is `unconfirmed` and then all that comes, with each change of the terminal's size.
    pub(crate) async fn feed(
        &mut self,
        to_task: &mut ToTask,
        unconfirmed: Option<&RefCell<Unconfirmed>>,
    ) -> Result<Fed> {
        let mut resizes = signal(SignalKind::window_change()).into_diagnostic()?;
        let again =
            unconfirmed.map(|kept| Vec::from(kept.borrow().bytes.clone())).unwrap_or_default();
        for chunk in again.chunks(CHUNK_BYTES) {
            to_task.data(chunk).await;
        }
        let mut is_open = self.is_wanted;
        loop {
            let read = tokio::select! {
                read = self.read(), if is_open => read?,
                _ = resizes.recv() => {
                    if let Some(size) = terminal::size() {
                        to_task.tell(&Control::Resize(size)).await;
                    }
                    continue;
                }
            };
            let Some((chunk, detaches)) = read else {
                is_open = false;
                to_task.tell(&Control::End).await;
                continue;
            };
            if let Some(kept) = unconfirmed {
                kept.borrow_mut().bytes.extend(&chunk);
            }
            to_task.data(&chunk).await;
            if detaches {
                return Ok(Fed::Detached);
            }
        }
    }

    /// Keeps what is typed while there is no channel, and heeds the escape.
    pub(super) async fn keep(&mut self, unconfirmed: &RefCell<Unconfirmed>) -> Result<Fed> {
        while let Some((chunk, detaches)) = self.read().await? {
            unconfirmed.borrow_mut().bytes.extend(chunk);
            if detaches {
                return Ok(Fed::Detached);
            }
        }
        std::future::pending().await
    }

    /// What is meant for the task, and whether the user has detached after it. `None` at the end.
    async fn read(&mut self) -> Result<Option<(Vec<u8>, bool)>> {
        let is_typed = self.is_typed();
        let chunk = self.chunks.get_or_insert_with(|| read_stdin(is_typed)).recv().await;
        let chunk = chunk.transpose().into_diagnostic().context("cannot read stdin")?;
        Ok(chunk.map(|mut chunk| {
            let detaches = self.escape.as_mut().is_some_and(|escape| escape.filter(&mut chunk));
            self.has_read = true;
            (chunk, detaches)
        }))
    }
}

/// A thread of its own, since stdin may be a file, and a read of it cannot be cancelled.
fn read_stdin(is_typed: bool) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                // This is Ctrl-D while the job waits to restart. A terminal that has hung up no
                // longer counts as a terminal.
                Ok(0) if is_typed && io::stdin().is_terminal() => continue,
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|count| buffer[..count].to_vec()),
            };
            if sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    chunks
}

impl Unconfirmed {
    pub(super) fn confirm(&mut self, taken: u64) {
        let more = taken.saturating_sub(self.taken).min(self.bytes.len() as u64);
        self.bytes.drain(..more as usize);
        self.taken = taken;
    }
}

impl From<u64> for Unconfirmed {
    fn from(taken: u64) -> Self {
        Self { taken, bytes: VecDeque::new() }
    }
}

impl Escape {
    /// Leaves in `keys` what is meant for the task, and returns whether the user has detached.
    fn filter(&mut self, keys: &mut Vec<u8>) -> bool {
        for key in std::mem::take(keys) {
            match (*self, key) {
                (Self::LineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                (Self::AfterTilde, b'd') => return true,
                (Self::AfterTilde, b'~') | (Self::LineStart | Self::MidLine, _) => keys.push(key),
                (Self::AfterTilde, _) => keys.extend([b'~', key]),
            }
            *self = if matches!(key, b'\r' | b'\n') { Self::LineStart } else { Self::MidLine };
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_d_at_the_start_of_a_line_detach() {
        for (typed, passed, detaches) in
            [("ls ~d\r~/run\r~~d", "ls ~d\r~/run\r~d", false), ("ls\r~dmore", "ls\r", true)]
        {
            let (mut escape, mut all) = (Escape::LineStart, Vec::new());
            let has_detached = typed.bytes().any(|key| {
                let mut keys = vec![key];
                let detaches = escape.filter(&mut keys);
                all.extend(keys);
                detaches
            });
            assert_eq!((&all[..], has_detached), (passed.as_bytes(), detaches));
        }
    }
}
