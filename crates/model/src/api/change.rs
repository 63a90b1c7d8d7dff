//! Changing jobs that exist.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Error, JobFilter, JobSummary};
use crate::{Audience, Invalid, JobId, Signal, Span, TaskSet, When};

/// The most jobs that one request changes.
pub const MAX_CHANGED: usize = 100_000;
const MAX_STRETCHES: usize = 10_000;

/// One change to many jobs, which are chosen by `jobs`, by a `filter`, or by both.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeJobs {
    pub change: Change,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_CHANGED))]
    pub jobs: Vec<JobId>,
    /// Of the jobs that match, and are among `jobs` if that has any, it takes those that the caller
    /// may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<JobFilter>,
    /// Only these tasks of each job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<TaskSet>,
    /// Change nothing, and answer with the jobs that are chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dry_run: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Cancel,
    /// What waits does not start until it is released. What runs, runs on.
    Hold,
    Release,
    /// Stops what runs, to run it again.
    Requeue,
    /// Makes a new job of the tasks that did not succeed.
    Retry,
    Signal(NewSignal),
    Update(NewTerms),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSignal {
    pub name: Signal,
    /// To each task's main process alone. Absent: as the job's `signal_main_only` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main_only: Option<bool>,
    /// To the processes that do not descend from the main one, and no others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub steps_only: bool,
}

/// What is absent stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewTerms {
    pub priority: Option<i32>,
    /// Also for the tasks that run. Only their queue's admins may raise it for those.
    pub time_limit: Option<Span>,
    pub queue: Option<String>,
    /// Zero is no cap.
    pub max_running: Option<u32>,
    /// A time that has passed lets it start.
    pub not_before: Option<When>,
    pub name: Option<String>,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// As they are now, in the order of their ids. After `retry` these are the new jobs.
    pub jobs: Vec<JobSummary>,
    /// A filter passes over the jobs that have nothing for the change to act on.
    pub refused: Vec<Refused>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub job: JobId,
    pub error: Error,
}

impl ChangeJobs {
    pub fn validate(&self) -> Result<(), Invalid> {
        let refuse = |key: &str, message: String| Err(Invalid::new(message).at(key));
        if self.jobs.is_empty() && self.filter.is_none() {
            refuse("jobs", "choose jobs by their ids or by a `filter`".into())
        } else if self.jobs.len() > MAX_CHANGED {
            refuse("jobs", format!("a request changes at most {MAX_CHANGED}"))
        } else if self.filter.as_ref().is_some_and(|it| it.page.is_some() || it.limit.is_some()) {
            refuse("filter", "takes no `page` and no `limit`".into())
        } else if self.tasks.as_ref().is_some_and(|it| it.stretches() > MAX_STRETCHES) {
            refuse("tasks", format!("has at most {MAX_STRETCHES} stretches of consecutive tasks"))
        } else if let Change::Signal(NewSignal {
            main_only: Some(true), steps_only: true, ..
        }) = self.change
        {
            refuse("change.signal", "goes to the main process or to the steps, not both".into())
        } else if let Change::Update(terms) = &self.change {
            terms.validate(self.tasks.is_some()).map_err(|error| error.at("change.update"))
        } else {
            Ok(())
        }
    }
}

impl NewSignal {
    /// Absent if the job decides.
    pub fn audience(self) -> Option<Audience> {
        if self.steps_only {
            Some(Audience::Steps)
        } else {
            self.main_only.map(Audience::main_or_all)
        }
    }
}

impl NewTerms {
    fn validate(&self, is_for_tasks: bool) -> Result<(), Invalid> {
        let only_time = Self { time_limit: self.time_limit, ..Self::default() };
        if *self == Self::default() {
            Err(Invalid::new("names nothing to change"))
        } else if self.time_limit == Some(Span::ZERO) {
            Err(Invalid::new("must be above zero").at("time_limit"))
        } else if is_for_tasks && *self != only_time {
            Err(Invalid::new(
                "a job has one priority, queue and cap; only a time limit can differ by task",
            ))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for NewTerms {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = [
            self.priority.map(|priority| format!("priority {priority}")),
            self.time_limit.map(|limit| format!("time limit {limit}")),
            self.queue.as_ref().map(|queue| format!("queue {queue}")),
            self.max_running.map(|most| format!("max_running {most}")),
            self.not_before.map(|when| format!("not_before {when}")),
            self.name.as_ref().map(|name| format!("name {name:?}")),
            self.comment.as_ref().map(|_| "a comment".to_owned()),
        ];
        formatter.write_str(&Vec::from_iter(each.into_iter().flatten()).join(", "))
    }
}
