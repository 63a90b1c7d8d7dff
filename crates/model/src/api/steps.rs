//! Steps: what a job's own launcher, such as `srun`, reports of the commands that it runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::name::check_text;
use crate::{Invalid, Name, Span, TaskSet, Time};

/// Of one attempt.
pub const MAX_STEPS: u32 = 100_000;
const MAX_STRETCHES: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStep {
    /// The running task whose step it is.
    pub task: u32,
    pub name: Name,
    /// The job's tasks in whose room it runs.
    pub rooms: TaskSet,
    pub processes: u32,
    /// Of all its processes together.
    pub cpus: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    #[serde(flatten)]
    pub id: StepId,
    pub name: Name,
    pub rooms: TaskSet,
    pub processes: u32,
    pub cpus: u32,
    pub started: Time,
    /// Absent while it runs, and if its attempt ended before its launcher could tell.
    pub ended: Option<Time>,
    pub outcome: Option<StepOutcome>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct StepId {
    pub task: u32,
    pub attempt: u32,
    /// From 0 in each attempt.
    pub number: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StepOutcome {
    pub exit_code: u8,
    /// Zero if none ended it.
    pub signal: u8,
    pub cpu_time: Span,
    /// In bytes, of its largest process.
    pub peak_memory: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StepEnd {
    pub step: StepId,
    pub outcome: StepOutcome,
}

impl NewStep {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.rooms.stretches() > MAX_STRETCHES {
            let message = format!("has at most {MAX_STRETCHES} stretches of consecutive tasks");
            return Err(Invalid::new(message).at("rooms"));
        }
        check_text(&self.name).map_err(|error| error.at("name"))
    }
}
