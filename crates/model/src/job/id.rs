//! How jobs and attempts are identified.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::name::check_text;
use crate::scalar::deserialize_from_text;

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct JobId(pub u64);

/// One run of one task. Tasks count from 0 across a job's groups, and attempts from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: u32,
    pub attempt: u32,
}

/// A job that another waits for: by its name in the same file, or its id, or else by its name
/// among the user's earlier jobs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct JobReference(pub String);

impl JobId {
    /// In a job with `task_ids`.
    pub fn of_task(self, task: u32) -> Self {
        Self(self.0 + 1 + u64::from(task))
    }

    /// The number that the task with that `id` would have.
    pub fn task_with(self, id: Self) -> Option<u32> {
        u32::try_from(id.0.checked_sub(self.0 + 1)?).ok()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for JobId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let refuse = |_| Invalid::new(format!("{text:?} is not a job id, which is a number"));
        text.trim().parse().map(Self).map_err(refuse)
    }
}

impl FromStr for JobReference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        check_text(text).map(|()| Self(text.to_owned()))
    }
}

deserialize_from_text!(JobReference, "a job's id or name");
