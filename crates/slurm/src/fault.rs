//! Why a command has failed, and how it ends.

use std::fmt::Display;
use std::process::ExitCode;

use allot_client::Failure;
use miette::Diagnostic;

use crate::say;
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

    /// Gives the status to exit with.
    pub(crate) fn report(self, usage_status: u8) -> u8 {
        match self {
            Self::Usage(remark) => {
                say::error(remark);
                usage_status
            }
            Self::Other(message) => {
                say::error(message);
                1
            }
            Self::Exit(status) => status,
        }
    }
}

/// Runs a command on this thread, and reports its fault.
pub(crate) fn conclude(usage_status: u8, command: impl Future<Output = Result<u8>>) -> ExitCode {
    block_on(command).unwrap_or_else(|fault| fault.report(usage_status)).into()
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(work);
    // A thread may still be reading stdin.
    runtime.shutdown_background();
    done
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
