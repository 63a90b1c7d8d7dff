//! The keeper's ends of a command's stdout and stderr.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use allot_model::api::OutputStream;
use rustix::pipe::{PipeFlags, fcntl_getpipe_size, pipe_with};
use tokio::net::unix::pipe::Receiver;

use super::input::Source;
use super::output::Output;
use super::terminal::Terminal;
use super::user::User;
use crate::log::MAX_DATA_BYTES;
use crate::waiting::or_never;

/// More than a terminal can hold.
const TERMINAL_BYTES: usize = 1 << 20;

/// Each is absent once every writer has closed it. A terminal has only the first.
pub(super) struct Pipes {
    ends: [Option<Receiver>; 2],
    buffer: Vec<u8>,
}

/// The command's stdin, stdout and stderr.
pub(super) struct Streams {
    pub(super) ends: [OwnedFd; 3],
    pub(super) is_terminal: bool,
}

impl Pipes {
    pub(super) const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

    pub(super) fn open(source: Option<&Source>, user: &User) -> io::Result<(Self, Streams)> {
        let stdin = match source {
            Some(Source::Terminal(terminal)) => {
                let ends = [terminal.device()?, terminal.device()?, terminal.device()?];
                return Ok((Self::of_terminal(terminal)?, Streams { ends, is_terminal: true }));
            }
            Some(Source::Pipe(end)) => end.try_clone()?,
            Some(Source::Fifo(_)) | None => File::open("/dev/null")?.into(),
        };
        let ((stdout, their_stdout), (stderr, their_stderr)) = (pipe(user)?, pipe(user)?);
        let streams = Streams { ends: [stdin, their_stdout, their_stderr], is_terminal: false };
        Ok((Self::new([Some(stdout), Some(stderr)]), streams))
    }

    pub(super) fn of_terminal(terminal: &Terminal) -> io::Result<Self> {
        Ok(Self::new([Some(Receiver::from_owned_fd_unchecked(terminal.controller()?)?), None]))
    }

    fn new(ends: [Option<Receiver>; 2]) -> Self {
        Self { ends, buffer: Vec::with_capacity(MAX_DATA_BYTES) }
    }

    pub(super) async fn readable(&self) {
        let [stdout, stderr] = &self.ends;
        tokio::select! {
            _ = or_never(stdout.as_ref().map(Receiver::readable)) => {}
            _ = or_never(stderr.as_ref().map(Receiver::readable)) => {}
        }
    }

    /// Some of what is there now, which may be nothing.
    pub(super) fn read(&mut self, stream: OutputStream) -> &[u8] {
        self.buffer.clear();
        let end = &mut self.ends[stream as usize];
        match end.as_ref().map(|end| end.try_read_buf(&mut self.buffer)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            Some(Ok(0) | Err(_)) => *end = None,
            Some(Ok(_)) | None => {}
        }
        &self.buffer
    }

    /// All that is there now. The pipe's end may never come, if the command gave it to a daemon.
    pub(super) fn read_rest(&mut self, stream: OutputStream) -> &[u8] {
        self.buffer.clear();
        if let Some(end) = self.ends[stream as usize].take() {
            let most = fcntl_getpipe_size(&end).unwrap_or(TERMINAL_BYTES);
            self.buffer.reserve(most);
            while self.buffer.len() < most
                && let Ok(1..) =
                    rustix::io::read(&end, rustix::buffer::spare_capacity(&mut self.buffer))
            {
            }
        }
        &self.buffer
    }

    /// Loses nothing if it is cancelled.
    pub(super) async fn pump(&mut self, output: &mut Output) -> Infallible {
        loop {
            output.wait_for_room().await;
            self.readable().await;
            for stream in Self::STREAMS {
                output.write(stream, self.read(stream));
            }
            // A task that prints without end must not keep the keeper from its deadlines.
            tokio::task::yield_now().await;
        }
    }

    /// Returns once every writer has gone, none of which then meets a closed pipe.
    pub(super) async fn discard(&mut self) {
        while self.ends.iter().any(Option::is_some) {
            self.readable().await;
            for stream in Self::STREAMS {
                self.read(stream);
            }
            tokio::task::yield_now().await;
        }
    }

    pub(super) fn drain(mut self, output: &mut Output) {
        for stream in Self::STREAMS {
            output.write(stream, self.read_rest(stream));
        }
    }
}

/// Also returns the command's end.
fn pipe(user: &User) -> io::Result<(Receiver, OwnedFd)> {
    let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
    user.own_pipe(&theirs)?;
    rustix::io::ioctl_fionbio(&ours, true)?;
    Ok((Receiver::from_owned_fd_unchecked(ours)?, theirs))
}
