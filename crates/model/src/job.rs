//! A job as a user writes it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::words;
use crate::name::check_text;
use crate::scalar::deserialize_from_text;
use crate::{GPU, Invalid, Resources, Selector, Span, WHOLE};

pub const MAX_TASKS: u32 = 100_000_000;
pub const MAX_GANG_TASKS: u32 = 100_000;
pub const DEFAULT_DETACHED_LIMIT: Span = Span::from_seconds(3600);
const MAX_GROUPS: usize = 64;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDisconnect {
    #[default]
    Continue,
    Stop,
}

/// An entry of `after`: the name of a job in the same file, or else an id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct JobReference(pub String);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// The name in listings and in `after`. Absent: that of its program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The program and its arguments. There is no shell.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "words")]
    pub command: Vec<String>,
    /// A leaf of the tree of queues, as a dotted path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// The set of nodes to run in. Absent: the queue's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// For placement rules to read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Higher goes first within the queue.
    pub priority: i32,
    /// How many times the command runs.
    #[schemars(range(min = 1, max = MAX_TASKS))]
    pub tasks: u32,
    /// All tasks start together, and stop together if one is lost or evicted.
    pub gang: bool,
    /// Per task. `cpu` is 1 unless named.
    #[serde(skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    /// Roles with their own count, resources and command, in place of `tasks`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_GROUPS))]
    pub groups: Vec<GroupSpec>,
    /// For each attempt. A job that has one can be backfilled ahead of larger ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<Span>,
    /// How often a task that failed or timed out runs again.
    pub retries: u32,
    /// With `false` it is never evicted. Its queue must allow that.
    pub preemptible: bool,
    /// What a node that has lost the server does with the task.
    pub on_disconnect: OnDisconnect,
    /// Jobs that must succeed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobReference>,
    /// Labels that a node must have.
    #[serde(skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    /// Labels worth waiting for, up to the cluster's `locality_wait`.
    #[serde(skip_serializing_if = "Selector::is_empty")]
    pub prefer: Selector,
    /// Taints that do not keep it off a node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerate: Vec<String>,
    /// At most this many of its tasks run on one node.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_per_node: Option<u32>,
    /// A label, such as `rack`. A gang stays within one value of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same: Option<String>,
    /// Variables, laid over the submitter's.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Where it runs. Absent: in the submitter's folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// The container image to run it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// A file of the user's that receives the output as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// Its task reads the stdin of the client that attaches.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stdin: bool,
    /// Its task has a terminal, to which a client can attach.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    /// With `stdin` or `tty`, it fails once no client has been attached for so long. Absent: 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detached_limit: Option<Span>,
    /// Its tasks may submit jobs as its user, and manage those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_submit: bool,
}

/// One role in a job. Where `resources` or `command` is empty, the job's own applies.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(transform = crate::schema::count_is_tasks)]
pub struct GroupSpec {
    pub name: String,
    #[serde(default = "one", alias = "count")]
    #[schemars(range(min = 1, max = MAX_TASKS))]
    pub tasks: u32,
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "words")]
    pub command: Vec<String>,
}

fn one() -> u32 {
    1
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: None,
            command: Vec::new(),
            queue: None,
            partition: None,
            tags: BTreeMap::new(),
            priority: 0,
            tasks: 1,
            gang: false,
            resources: Resources::default(),
            groups: Vec::new(),
            time_limit: None,
            retries: 0,
            preemptible: true,
            on_disconnect: OnDisconnect::default(),
            after: Vec::new(),
            selector: Selector::default(),
            prefer: Selector::default(),
            tolerate: Vec::new(),
            max_per_node: None,
            same: None,
            env: BTreeMap::new(),
            workdir: None,
            image: None,
            output: None,
            stdin: false,
            tty: false,
            detached_limit: None,
            may_submit: false,
        }
    }
}

impl JobSpec {
    /// Each group's task count and resources, in task order. A job with no `groups` has one.
    pub fn demands(&self) -> impl Iterator<Item = (u32, &Resources)> {
        let whole = self.groups.is_empty().then_some((self.tasks, &self.resources));
        let groups = self.groups.iter().map(|group| {
            let inherits = group.resources.is_empty();
            (group.tasks, if inherits { &self.resources } else { &group.resources })
        });
        whole.into_iter().chain(groups)
    }

    pub fn is_interactive(&self) -> bool {
        self.stdin || self.tty
    }

    pub fn task_count(&self) -> u32 {
        self.demands().fold(0, |count, (tasks, _)| count.saturating_add(tasks))
    }

    /// The index in `groups` of the group that `task` belongs to, and the task's index within it.
    pub fn group_of(&self, task: u32) -> (usize, u32) {
        let mut place = (0, task);
        for group in self.groups.iter().take(self.groups.len().saturating_sub(1)) {
            if place.1 < group.tasks {
                break;
            }
            place = (place.0 + 1, place.1 - group.tasks);
        }
        place
    }

    /// Checks all that can be judged without a cluster. A command is the driver's to require.
    pub fn validate(&self) -> Result<(), Invalid> {
        let refuse = |key: &str, message: &str| Err(Invalid::new(message).at(key));
        if let Some(name) = &self.name {
            check_text(name).map_err(|error| error.at("name"))?;
        }
        for text in self.tags.iter().flat_map(|(key, value)| [key, value]) {
            check_text(text).map_err(|error| error.at("tags"))?;
        }
        self.validate_groups()?;
        let most = if self.gang { MAX_GANG_TASKS } else { MAX_TASKS };
        if !(1..=most).contains(&self.task_count()) {
            let kind = if self.gang { "gang" } else { "job" };
            return refuse("tasks", &format!("a {kind} has from 1 to {most} tasks"));
        }
        check_request(&self.resources)?;
        if self.time_limit == Some(Span::ZERO) {
            return refuse("time_limit", "must be above zero; leave it out for no limit");
        }
        if self.max_per_node == Some(0) {
            return refuse("max_per_node", "must be at least 1");
        }
        if self.same.is_some() && !self.gang {
            return refuse("same", "applies only to a gang; add `gang: true`");
        }
        if self.is_interactive() && self.task_count() > 1 {
            return refuse(
                "tasks",
                "a job with a terminal or stdin has one task; `allot exec` leads into any task of a larger one",
            );
        }
        if self.detached_limit.is_some() && !self.is_interactive() {
            return refuse("detached_limit", "applies only to a job with a terminal or stdin");
        } else if self.detached_limit == Some(Span::ZERO) {
            return refuse("detached_limit", "must be above zero");
        }
        match self.env.keys().find(|key| key.is_empty() || key.contains(['=', '\0'])) {
            Some(key) => refuse("env", &format!("{key:?} cannot name a variable")),
            None => Ok(()),
        }
    }

    fn validate_groups(&self) -> Result<(), Invalid> {
        if self.groups.len() > MAX_GROUPS {
            return Err(Invalid::new(format!("a job has at most {MAX_GROUPS}")).at("groups"));
        }
        if !self.groups.is_empty() && self.tasks != 1 {
            return Err(Invalid::new("with `groups`, each group has its own `tasks`").at("tasks"));
        }
        for (index, group) in self.groups.iter().enumerate() {
            let checked = if group.tasks == 0 {
                Err(Invalid::new("must be at least 1").at("tasks"))
            } else if self.groups[..index].iter().any(|other| other.name == group.name) {
                Err(Invalid::new(format!("two groups are named {:?}", group.name)).at("name"))
            } else {
                let name = check_text(&group.name).map_err(|error| error.at("name"));
                name.and(check_request(&group.resources))
            };
            checked.map_err(|error| error.at(format_args!("groups[{index}]")))?;
        }
        Ok(())
    }
}

fn check_request(resources: &Resources) -> Result<(), Invalid> {
    match resources.get(GPU) {
        Some(gpus) if gpus > WHOLE && !gpus.is_multiple_of(WHOLE) => {
            let message = "ask for a share of one GPU (below 1) or for whole GPUs";
            Err(Invalid::new(message).at("resources.gpu"))
        }
        _ => Ok(()),
    }
}

impl JobState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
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
