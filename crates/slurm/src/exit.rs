//! Runs a command to its end, and turns its fault into a message and a status.

use std::process::ExitCode;

use crate::fault::{Fault, Result};
use crate::say;

impl Fault {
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
