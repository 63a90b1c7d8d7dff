//! Asks the person at the terminal.

use std::io::{self, IsTerminal, Write};

use allot_model::printable;
use miette::{IntoDiagnostic, Result};

pub(crate) fn can_be_asked() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Anything but a yes is a no.
pub(crate) fn ask(question: &str) -> Result<bool> {
    write!(io::stderr(), "{} [y/N] ", printable(question)).into_diagnostic()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).into_diagnostic()?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
