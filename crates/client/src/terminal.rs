//! The user's terminal, lent to a task.

use std::io::{self, IsTerminal, Write};

use allot_model::api::channel::Size;
use crossterm::terminal;
use miette::{Context, IntoDiagnostic, Result};

/// Undoes what a full-screen program that was cut off has left on: the alternate screen, a hidden
/// cursor, colours, reports of the mouse and of focus, bracketed paste, and the keypad's modes.
const USUAL_MODES: &str = "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\
    \x1b[?1004l\x1b[?2004l\x1b[?1l\x1b>";

/// Every key goes to the task until this is dropped, Ctrl-C too.
pub struct Borrowed(());

impl Borrowed {
    pub fn if_wanted(is_wanted: bool) -> Result<Option<Self>> {
        if !is_wanted || !io::stdin().is_terminal() {
            return Ok(None);
        }
        terminal::enable_raw_mode().into_diagnostic().context("cannot set up the terminal")?;
        Ok(Some(Self(())))
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let mut stdout = io::stdout();
        if stdout.is_terminal() {
            let _ = stdout.write_all(USUAL_MODES.as_bytes()).and_then(|()| stdout.flush());
        }
        let _ = terminal::disable_raw_mode();
    }
}

pub fn size() -> Option<Size> {
    let size = terminal::window_size().ok().filter(|size| size.rows > 0 && size.columns > 0)?;
    Some(Size { rows: size.rows, columns: size.columns })
}

/// The value of `TERM` for a task.
pub fn kind() -> String {
    std::env::var("TERM").unwrap_or_else(|_| "dumb".to_owned())
}
