//! Writing to the terminal, with the command's name in front of what is no result.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::sync::OnceLock;

use allot_model::printable;

use crate::fault::{Fault, Result};

/// As if SIGPIPE had ended the command.
const CLOSED_PIPE_STATUS: u8 = 141;

static NAME: OnceLock<&str> = OnceLock::new();

pub(crate) fn introduce(name: &'static str) {
    NAME.get_or_init(|| name);
    allot_client::tell_by(|text| note(text));
}

pub(crate) fn name() -> &'static str {
    NAME.get().unwrap_or(&"allot")
}

pub(crate) fn note(text: impl Display) {
    // A terminal that is lent to a task does not return to the line's start by itself.
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    // With stderr gone there is nobody left to tell.
    let _ = io::stderr().write_all(format!("{}: {}{end}", name(), printable(text)).as_bytes());
}

pub(crate) fn warning(text: impl Display) {
    note(format_args!("warning: {text}"));
}

pub(crate) fn error(text: impl Display) {
    note(format_args!("error: {text}"));
}

/// Writes to stdout what is safe to show already.
pub(crate) fn out(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).map_err(write_fault)
}

pub(crate) fn line(text: impl Display) -> Result<()> {
    out(&(printable(text) + "\n"))
}

pub(crate) fn write_fault(error: io::Error) -> Fault {
    match error.kind() {
        ErrorKind::BrokenPipe => Fault::Exit(CLOSED_PIPE_STATUS),
        _ => Fault::of("cannot write the output")(error),
    }
}
