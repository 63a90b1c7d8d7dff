//! The state machine that makes every decision. Internal to allot.
//!
//! Inputs and the time go in; decisions and the next deadline come out. It has no clock, I/O,
//! lock or random source, so the same inputs always give the same decisions.
//!
//! | Module | Answers |
//! |---|---|
//! | `state` | What runs where, and what each node, queue and user has in all |
//! | `order` | Who goes next |
//! | `place` | Where it can start now, or what blocks it |
//! | `hold` | What room is kept for those who wait |
//! | `evict` | Who has to make room |
//! | `jobs` | What becomes of a job and its tasks |
//! | `round` | In which order all this is asked |
//! | `explain` | What people are told |

mod base;
mod check;
mod decision;
mod engine;
mod evict;
mod explain;
mod hold;
mod input;
mod jobs;
mod order;
mod place;
mod round;
mod state;
#[cfg(test)]
mod work;

pub use check::{Check, Class, Trial};
pub use decision::{Batch, Claim, Decision, Devices, Ending, Fate, StopCause, TaskStart};
pub use engine::{Engine, Steps};
pub use input::{
    Finished, Input, Outcome, OwnQuotas, Progress, Rejection, Route, Running, Submission,
    TaskProgress, TaskState,
};
