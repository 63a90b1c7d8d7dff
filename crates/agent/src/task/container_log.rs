//! Follows the file in which a runtime writes a container's output, and keeps that file short.
//!
//! Each line of it is `TIME STREAM TAG TEXT`. The tag is `P` if the task's own line goes on.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use allot_model::api::OutputStream;
use nix::errno::Errno;
use tokio::signal::unix::{SignalKind, signal};

use super::output::Output;
use crate::cri::Runtime;
use crate::folder::{gone, private};
use crate::waiting::Pauses;

const READ_BYTES: u64 = 256 << 10;
const ROTATE_BYTES: u64 = 8 << 20;
/// The runtime never waits for us, so output is dropped if more files than this are unread.
const MAX_FILES: usize = 8;
/// A runtime may still be writing to a file when it has opened the next, or reported the exit. So
/// a file is read until the runtime closes it, or has had this long to.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct ContainerLog {
    path: PathBuf,
    /// Oldest first. All but the last have been unlinked.
    files: VecDeque<File>,
    /// The file is unlinked, and the runtime has yet to be seen to use a new one.
    is_rotating: bool,
    has_exited: bool,
    close_deadline: Instant,
    unfinished_line: Vec<u8>,
}

impl ContainerLog {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        // A lease that is broken sends SIGIO, which would end the keeper. The handler stays.
        drop(signal(SignalKind::io())?);
        private().open(path)?;
        Ok(Self {
            path: path.to_owned(),
            files: VecDeque::from([File::open(path)?]),
            is_rotating: false,
            has_exited: false,
            close_deadline: Instant::now(),
            unfinished_line: Vec::new(),
        })
    }

    /// Loses nothing if it is cancelled and [`Self::drain`] follows.
    pub(super) async fn follow(
        &mut self,
        runtime: &Runtime,
        id: &str,
        output: &mut Output,
    ) -> Infallible {
        let mut pauses = Pauses::polling();
        loop {
            let size = self
                .files
                .back()
                .and_then(|file| file.metadata().ok())
                .map_or(0, |metadata| metadata.len());
            if size > ROTATE_BYTES && !self.is_rotating {
                self.is_rotating = gone(fs::remove_file(&self.path)).is_ok();
            }
            if self.is_rotating {
                // It fails if the container has exited. What counts is whether a file appears.
                let _ = runtime.reopen_log(id).await;
                self.open_successor(output);
            }
            if output.has_room() && self.pass_on(output) {
                pauses = Pauses::polling();
                tokio::task::yield_now().await;
            } else {
                pauses.wait().await;
            }
        }
    }

    pub(super) async fn drain(mut self, output: &mut Output) {
        self.open_successor(output);
        let _ = fs::remove_file(&self.path);
        self.has_exited = true;
        self.close_deadline = Instant::now() + CLOSE_TIMEOUT;
        let mut pauses = Pauses::polling();
        while !self.files.is_empty() {
            if self.pass_on(output) {
                tokio::task::yield_now().await;
            } else {
                pauses.wait().await;
            }
        }
    }

    fn open_successor(&mut self, output: &mut Output) {
        if self.is_rotating
            && let Ok(file) = File::open(&self.path)
        {
            self.is_rotating = false;
            self.close_deadline = Instant::now() + CLOSE_TIMEOUT;
            self.files.push_back(file);
            if self.files.len() > MAX_FILES {
                self.files.pop_front();
                self.unfinished_line.clear();
                output.skip();
            }
        }
    }

    /// Returns whether there may be more to read at once.
    fn pass_on(&mut self, output: &mut Output) -> bool {
        let is_retired = self.has_exited || self.files.len() > 1;
        let Some(file) = self.files.front_mut() else { return false };
        // Asked before the read, so that no write can fall between the two.
        let is_final = is_retired && (!has_writer(file) || Instant::now() > self.close_deadline);
        let mut bytes = std::mem::take(&mut self.unfinished_line);
        let count = file.take(READ_BYTES).read_to_end(&mut bytes).unwrap_or(0);
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        self.unfinished_line = bytes.split_off(whole);
        for (stream, data) in decode(&bytes) {
            output.write(stream, &data);
        }
        let is_spent = count == 0 && is_final;
        if is_spent {
            self.files.pop_front();
        }
        count > 0 || is_spent
    }
}

/// The kernel refuses a read lease on a file that any process has open for writing.
#[allow(unsafe_code)]
fn has_writer(file: &File) -> bool {
    // SAFETY: the descriptor is open, and this command takes an integer and touches no memory.
    let lease = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) };
    Errno::result(lease) == Err(Errno::EAGAIN)
}

/// Joins neighbouring lines of one stream.
fn decode(lines: &[u8]) -> Vec<(OutputStream, Vec<u8>)> {
    let mut runs: Vec<(OutputStream, Vec<u8>)> = Vec::new();
    for line in lines.split_inclusive(|byte| *byte == b'\n') {
        let mut fields = line.splitn(4, |byte| *byte == b' ').skip(1);
        let (Some(stream), Some(tag), Some(text)) = (fields.next(), fields.next(), fields.next())
        else {
            continue;
        };
        let stream = if stream == b"stderr" { OutputStream::Stderr } else { OutputStream::Stdout };
        let text = text.strip_suffix(b"\n").filter(|_| tag.starts_with(b"P")).unwrap_or(text);
        match runs.last_mut() {
            Some((last, data)) if *last == stream => data.extend(text),
            _ => runs.push((stream, text.to_vec())),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restores_what_the_task_wrote() {
        let lines = b"T stdout P a b\nT stdout F  c\nT stdout F \ntorn\nT stderr F \xff\n";
        let expected = [
            (OutputStream::Stdout, b"a b c\n\n".to_vec()),
            (OutputStream::Stderr, b"\xff\n".to_vec()),
        ];
        assert_eq!(decode(lines), expected);
    }
}
