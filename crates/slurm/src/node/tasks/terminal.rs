//! The pseudo-terminal of `srun --pty`.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use allot_model::api::channel::Size;
use rustix::io::{FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe;

/// Our end, which does not block.
pub(crate) struct Terminal(OwnedFd);

impl Terminal {
    /// Gives the other end to `command`.
    #[allow(unsafe_code)]
    pub(super) fn open(size: Size, command: &mut Command) -> io::Result<Self> {
        let ends = nix::pty::openpty(None, None)?;
        let (terminal, device) = (Self(ends.master), ends.slave);
        for end in [&terminal.0, &device] {
            fcntl_setfd(end, FdFlags::CLOEXEC)?;
        }
        ioctl_fionbio(&terminal.0, true)?;
        terminal.resize(size);
        command.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device.try_clone()?);
        // SAFETY: between fork and exec it only makes two system calls.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&device))?)) };
        Ok(terminal)
    }

    pub(super) fn input(&self) -> io::Result<pipe::Sender> {
        pipe::Sender::from_owned_fd_unchecked(self.0.try_clone()?)
    }

    pub(super) fn output(&self) -> io::Result<pipe::Receiver> {
        pipe::Receiver::from_owned_fd_unchecked(self.0.try_clone()?)
    }

    pub(crate) fn resize(&self, Size { rows, columns }: Size) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // It fails only if the task has closed its terminal.
        let _ = tcsetwinsize(&self.0, size);
    }
}
