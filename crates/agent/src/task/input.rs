//! A stdin that a client feeds: where the command reads it, and where the keeper writes it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;

use super::terminal::Terminal;
use super::user::User;
use crate::waiting::Pauses;

/// What a terminal takes for the end of input, as when Ctrl-D is typed.
const END_OF_TRANSMISSION: u8 = 4;

pub(super) enum Source {
    Terminal(Terminal),
    Pipe(OwnedFd),
    /// For a container, by its name in the folder that it shares with the node.
    Fifo(String),
}

pub(super) enum Input {
    Terminal {
        sender: Sender,
        is_mid_line: bool,
    },
    Pipe(Sender),
    /// It can be opened only once the command has opened the other end.
    Fifo(PathBuf, User),
    /// Nothing reads it any more, so what comes is dropped.
    Ended,
}

impl Source {
    pub(super) fn terminal(user: &User) -> io::Result<(Self, Input)> {
        let terminal = Terminal::open(user)?;
        let sender = Sender::from_owned_fd_unchecked(terminal.controller()?)?;
        Ok((Self::Terminal(terminal), Input::Terminal { sender, is_mid_line: false }))
    }

    pub(super) fn pipe(user: &User) -> io::Result<(Self, Input)> {
        let (theirs, ours) = pipe_with(PipeFlags::CLOEXEC)?;
        user.own_pipe(&theirs)?;
        Ok((Self::Pipe(theirs), Input::Pipe(Sender::from_owned_fd(ours)?)))
    }

    /// The folder is the user's, so all that is done there is done with the user's rights.
    pub(super) async fn fifo(folder: &Path, user: &User) -> io::Result<(Self, Input)> {
        let name = format!(".stdin-{:016x}", fastrand::u64(..));
        let (path, own_path) = (folder.join(&name), folder.join(&name));
        user.clone().act(move || Ok(mkfifoat(CWD, own_path, Mode::RUSR | Mode::WUSR)?)).await?;
        Ok((Self::Fifo(name), Input::Fifo(path, user.clone())))
    }

    pub(super) fn as_terminal(&self) -> Option<&Terminal> {
        match self {
            Self::Terminal(terminal) => Some(terminal),
            Self::Pipe(_) | Self::Fifo(_) => None,
        }
    }
}

impl Input {
    /// Gives how much of `data` it has taken. It has taken none if it is cancelled.
    pub(super) async fn write(&mut self, data: &[u8]) -> usize {
        self.open().await;
        let (Self::Terminal { sender, .. } | Self::Pipe(sender)) = self else { return data.len() };
        let Ok(count @ 1..) = sender.write(data).await else {
            *self = Self::Ended;
            return data.len();
        };
        if let Self::Terminal { is_mid_line, .. } = self {
            *is_mid_line = !matches!(data[count - 1], b'\n' | b'\r');
        }
        count
    }

    pub(super) async fn write_all(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            data = &data[self.write(data).await..];
        }
    }

    /// A terminal stays open, for the next client to type at.
    pub(super) async fn end(&mut self) {
        self.open().await;
        match *self {
            // Amid a line it takes two Ctrl-Ds: the first only passes on what has been typed.
            Self::Terminal { is_mid_line, .. } => {
                self.write_all(&[END_OF_TRANSMISSION; 2][..1 + usize::from(is_mid_line)]).await;
            }
            _ => *self = Self::Ended,
        }
    }

    /// A container's command does not begin until its FIFO has been opened.
    pub(super) async fn open(&mut self) {
        let mut pauses = Pauses::polling();
        while let Self::Fifo(path, user) = self {
            let (path, mut options) = (path.clone(), File::options());
            options.write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
            match user.clone().act(move || options.open(path)).await {
                Err(error) if error.raw_os_error() == Some(libc::ENXIO) => pauses.wait().await,
                opened => {
                    *self = opened.and_then(Sender::from_file).map_or(Self::Ended, Self::Pipe)
                }
            }
        }
    }
}
