//! A job, as it is stored.

use std::sync::Arc;

use allot_engine::Claim;
use allot_model::{
    Awaited, Dependency, JobId, JobSpec, JobState, Name, Span, TaskCounts, TaskSet, Time,
};
use serde::{Deserialize, Serialize};

use super::{Digest, Peaks, TaskRanges, formats};

/// The part of a job that changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    pub summary: Summary,
    /// How many attempts it has had, over all its tasks.
    pub starts: u64,
    /// The tasks that have had one, or are in a range. Format 1 lacks this.
    #[serde(default, skip_serializing_if = "TaskRanges::is_empty")]
    pub begun: TaskRanges,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<StoredClaim>,
    /// Another queue has evicted it by guarantee or fair share.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ousted: bool,
    /// When it was last released as a whole. Its wait counts from then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released: Option<Time>,
    /// Somebody other than its owner has held it, or some of its tasks, and no release has followed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held_by_admin: bool,
    /// The longest that one of its tasks has run on a trial that it then lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost_trial: Option<Span>,
    /// How much later than it did it counts as having come, under `order: short`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handicap: Option<Span>,
    /// Of its attempts. The time measured is only of those that have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Box<Peaks>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub id: JobId,
    pub name: Name,
    pub queue: Name,
    pub partition: Name,
    pub user: Name,
    pub priority: i32,
    #[serde(with = "formats::JobStateFormat")]
    pub state: JobState,
    pub tasks: u32,
    #[serde(with = "formats::TaskCountsFormat")]
    pub counts: TaskCounts,
    pub submitted: Time,
    pub started: Option<Time>,
    pub ended: Option<Time>,
    pub exit_status: Option<i32>,
    pub message: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<JobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<JobId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_tasks: Option<TaskSet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancelled_tasks: Option<TaskSet>,
}

/// The part of a job that only an update changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub user: Name,
    /// The user's groups when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Name>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_admin: bool,
    /// With what its queue and its nodes filled in, and with `not_before` as a fixed time.
    pub spec: JobSpec,
    /// These three are the dependencies of `spec` that had not been met when it was submitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_any: Vec<JobId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_failure: Vec<JobId>,
    /// Of a retry: the only tasks of `spec` that it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<TaskSet>,
    /// The priority that its owner gave it, if somebody else has changed that since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_priority: Option<i32>,
    /// Of the submitter's environment.
    pub environment: Digest,
}

/// A [`Launch`] as it is stored, which takes a fraction of the memory. A server may hold millions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackedLaunch(pub(crate) Arc<str>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredClaim(#[serde(with = "formats::ClaimFormat")] pub Claim);

impl Launch {
    pub fn dependencies(&self) -> Vec<Dependency> {
        let lists =
            Awaited::ALL.into_iter().zip([&self.after, &self.after_any, &self.after_failure]);
        lists
            .flat_map(|(awaited, jobs)| jobs.iter().map(move |&job| Dependency { job, awaited }))
            .collect()
    }

    /// The numbers of its tasks, unless they are all from 0 on.
    pub fn indexes(&self) -> Option<&TaskSet> {
        self.only.as_ref().or(self.spec.indexes.as_ref())
    }

    pub fn pack(&self) -> PackedLaunch {
        PackedLaunch(serde_json::to_string(self).expect("all its maps have text for keys").into())
    }
}

impl PackedLaunch {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// [`Launch::dependencies`], with no need to unpack the many launches that have none.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let launch = self.0.contains(r#""after"#).then(|| self.unpack());
        launch.and_then(Result::ok).map(|launch| launch.dependencies()).unwrap_or_default()
    }

    pub fn unpack(&self) -> Result<Launch, crate::Error> {
        Ok(serde_json::from_str(&self.0)?)
    }
}

impl JobRecord {
    /// Of a job that has no task, queue or partition yet.
    pub fn new(id: JobId, name: Name, user: Name, submitted: Time) -> Self {
        let summary = Summary {
            id,
            name,
            queue: Name::default(),
            partition: Name::default(),
            user,
            priority: 0,
            state: JobState::Pending,
            tasks: 0,
            counts: TaskCounts::default(),
            submitted,
            started: None,
            ended: None,
            exit_status: None,
            parent: None,
            retry_of: None,
            is_held: false,
            held_tasks: None,
            cancelled_tasks: None,
            message: None,
        };
        Self {
            summary,
            starts: 0,
            begun: TaskRanges::default(),
            claims: Vec::new(),
            ousted: false,
            released: None,
            is_held_by_admin: false,
            lost_trial: None,
            handicap: None,
            peaks: None,
        }
    }

    /// Whether a job that waits for this one in that way has to go on waiting.
    pub fn is_open(&self, awaited: Awaited) -> bool {
        let is_in_vain = self.summary.state.is_final() && awaited == Awaited::Success;
        !is_in_vain && !self.is_settled()
    }

    /// Nothing more will happen to it.
    pub fn is_settled(&self) -> bool {
        self.summary.state.is_final() && self.summary.counts.running == 0
    }
}
