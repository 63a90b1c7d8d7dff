//! Commands that join this terminal, or a port here, to a running task.

pub(crate) mod attach;
pub(crate) mod console;
pub(crate) mod exec;
pub(crate) mod forward;
pub(crate) mod rsh;
