//! Commands that start jobs, and how a command line, a file or a script becomes a request.

mod habits;
pub(crate) mod job_flags;
mod local;
pub(crate) mod run;
mod script;
mod shares;
pub(crate) mod shell;
pub(crate) mod submission;
pub(crate) mod submit;
