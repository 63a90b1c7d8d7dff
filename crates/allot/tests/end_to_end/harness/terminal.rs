//! A real pseudo-terminal, with a command in its foreground and a test at its keyboard.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use nix::sys::signal::{SigHandler, Signal, kill, signal};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::eventually;

pub(crate) struct Terminal {
    child: Child,
    keyboard: File,
    device: OwnedFd,
    /// What it has shown since the last thing that was expected.
    shown: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    #[allow(unsafe_code)]
    pub(crate) fn start(command: &mut Command) -> Self {
        let keyboard = File::from(
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        unlockpt(&keyboard).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = open(ptsname(&keyboard, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        resize(&keyboard, 30, 100);
        let copy = || device.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy()).env("TERM", "xterm");
        let take_terminal = || {
            rustix::process::setsid()?;
            rustix::process::ioctl_tiocsctty(std::io::stdin())?;
            // SAFETY: The default runs no code of ours.
            Ok(unsafe { signal(Signal::SIGHUP, SigHandler::SigDfl) }.map(drop)?)
        };
        // SAFETY: It only makes system calls.
        let child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();
        let (shown, mut screen) = (Arc::<Mutex<Vec<u8>>>::default(), keyboard.try_clone().unwrap());
        let shared = shown.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { child, keyboard, device, shown }
    }

    pub(crate) fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits until `text` is shown, and gives what came before it.
    #[track_caller]
    pub(crate) fn expect(&mut self, text: &str) -> String {
        let shown = || String::from_utf8_lossy(&self.shown.lock().unwrap()).into_owned();
        let all = eventually(shown, |shown| shown.contains(text));
        let before = all.split(text).next().unwrap();
        self.shown.lock().unwrap().drain(..before.len() + text.len());
        before.to_owned()
    }

    /// Types a line once the keys go to the task, and waits for the `answer`.
    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str, answer: &str) -> String {
        eventually(|| self.is_raw(), |is_raw| *is_raw);
        self.press(&format!("{line}\r"));
        self.expect(answer)
    }

    pub(crate) fn resize(&self, rows: u16, columns: u16) {
        resize(&self.keyboard, rows, columns);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the command to exit, which must leave the terminal as it found it.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> Option<i32> {
        let status = eventually(|| self.child.try_wait().unwrap(), Option::is_some).unwrap();
        assert!(!self.is_raw(), "the terminal is left raw");
        status.code()
    }

    fn is_raw(&self) -> bool {
        let usual = LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        !tcgetattr(&self.device).unwrap().local_modes.contains(usual)
    }
}

fn resize(terminal: impl AsFd, ws_row: u16, ws_col: u16) {
    tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
