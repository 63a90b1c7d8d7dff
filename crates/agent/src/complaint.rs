//! How a keeper, which has no log, tells of a fault that it can live with.

use std::fmt::Display;
use std::io::{self, Write};

/// The agent that started this keeper logs the line, if it is still there.
pub(crate) fn complain(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
