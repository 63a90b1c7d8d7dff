//! Commands that prepare a machine, a shell or an editor.

pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod init;
pub(crate) mod join;
pub(crate) mod manual;
pub(crate) mod schema;
mod service;
pub(crate) mod slurm;
