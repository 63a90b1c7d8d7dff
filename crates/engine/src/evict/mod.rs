//! Plans where a job would start if others made room, and who they are. Nothing here changes any state.

mod opening;
mod plan;
mod rights;
mod search;
mod victims;

pub(crate) use self::plan::{Plan, plan};
