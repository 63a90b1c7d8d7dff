//! Why a command has failed.

use std::fmt::Display;

use allot_client::Failure;
use miette::Diagnostic;

use crate::syntax::Remark;

pub(crate) type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub(crate) enum Fault {
    /// An option cannot be read or honoured.
    Usage(Remark),
    Other(String),
    /// All has been said, and this is the status.
    Exit(u8),
}

impl Fault {
    pub(crate) fn new(message: impl Display) -> Self {
        Self::Other(message.to_string())
    }

    /// For `map_err`: says what could not be done.
    pub(crate) fn of<E: Display>(what: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::new(format_args!("{what}: {cause}"))
    }
}

impl From<Remark> for Fault {
    fn from(remark: Remark) -> Self {
        Self::Usage(remark)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        match failure.help() {
            Some(help) => Self::new(format_args!("{failure}; {help}")),
            None => Self::new(&failure),
        }
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<allot_model::FileError> for Fault {
    fn from(error: allot_model::FileError) -> Self {
        Self::new(error)
    }
}
