//! Many jobs at once, each with what it asks for and how its tasks fare.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Attempt, JobFilter, JobSummary, MAX_PAGE};
use crate::{JobId, JobSpec, Span, TaskSet};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DetailsQuery {
    /// Ids of jobs or of their tasks. With any, only `page` and `limit` of the filter count.
    #[schemars(length(max = MAX_PAGE))]
    pub jobs: Vec<JobId>,
    pub filter: JobFilter,
    /// Let the server leave out the `spec` of a job of one plain task, which is far quicker.
    pub brief: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobDetails {
    pub job: JobSummary,
    /// Without `env` and `script`. Only `brief` leaves it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<Box<JobSpec>>,
    /// That of its `spec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Span>,
    /// The numbers of its tasks, unless they are all from 0 on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub indexes: Option<TaskSet>,
    /// Its tasks that have yet to start, or to start again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<TaskSet>,
    /// By task and attempt. Of a job that has had many, only those that run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// It has had others, which `/attempts` lists.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_more_attempts: bool,
}
