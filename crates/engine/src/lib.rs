//! The state machine that makes every decision. Internal to allot.
//!
//! Inputs and the time go in; decisions and the next deadline come out. It has no clock, I/O,
//! lock or random source, so the same inputs always give the same decisions.
//!
//! | Module | Answers |
//! |---|---|
//! | `state` | How things stand: nodes, queues, jobs, the ledger, holds, windows and the past |
//! | `order`, `first` | Who goes next: the waiting list, and the few jobs that go before it |
//! | `change`, `wake` | What has happened to those parts, and whom that concerns |
//! | `place` | Where a job can start now, or what blocks it |
//! | `evict` | Who would have to make room for it |
//! | `jobs`, `topology` | What becomes of jobs, nodes and the configuration |
//! | `hold`, `preempt` | What room is reserved and claimed |
//! | `trial`, `clear` | What runs in reserved room for the time being, and what leaves for a window |
//! | `round`, `agenda` | In which order all this is asked |
//! | `explain` | What people are told |

mod agenda;
mod base;
mod change;
mod check;
mod clear;
mod decision;
mod engine;
mod evict;
mod explain;
mod first;
mod hold;
mod input;
mod jobs;
mod log;
mod order;
mod place;
mod preempt;
mod round;
mod state;
mod thresholds;
mod topology;
mod trial;
mod wake;

pub use check::{Check, Class, Supposition};
pub use decision::{Batch, Claim, Decision, Devices, Ending, Fate, StopCause, TaskStart};
pub use engine::{Engine, Steps};
pub use explain::{Demand, Prospect};
pub use input::{
    Finished, Input, Outcome, OwnQuotas, Progress, Rejection, Route, Running, SetAside, Submission,
    TaskProgress, TaskState,
};
pub use jobs::{Requester, Terms, Update};
pub use thresholds::Thresholds;
