//! Commands that show jobs, wait for them or change them.

pub(crate) mod cancel;
pub(crate) mod change;
pub(crate) mod choice;
pub(crate) mod job;
pub(crate) mod jobs;
pub(crate) mod logs;
pub(crate) mod progress;
pub(crate) mod scale;
pub(crate) mod wait;
pub(crate) mod which;
pub(crate) mod why;
