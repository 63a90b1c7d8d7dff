//! A job as a user writes it.

mod id;
mod validate;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::id::{AttemptId, JobId, JobReference};
use crate::command::words;
use crate::{Audience, Awaited, Resources, Selector, Signal, Span, TaskSet, When};

pub const MAX_TASKS: u32 = 100_000_000;
pub const MAX_GANG_TASKS: u32 = 100_000;
/// In a job with `task_ids`, so that ids stay short and do not run out.
pub const MAX_INDEX_WITH_ID: u32 = 4_000_000;
pub const DEFAULT_DETACHED_LIMIT: Span = Span::from_seconds(3600);
const MAX_GROUPS: usize = 64;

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

/// What may befall a job, for its `notify`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    /// Its first task has started.
    Started,
    Succeeded,
    Failed,
    Cancelled,
    /// Some of its tasks have been told to make room.
    Evicted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// The name in listings and in `after`. Absent: that of its program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Any text. Every user can read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The program and its arguments, or the arguments of its `script`. There is no shell.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "words")]
    pub command: Vec<String>,
    /// The text to run, in place of a program. Without a `#!` line it is for /bin/sh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// A command that is run in place of the job's, with that as further arguments.
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "words")]
    pub wrapper: Vec<String>,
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
    /// In place of `tasks`: the numbers of its tasks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub indexes: Option<TaskSet>,
    /// With `indexes`: each task has an id that no job gets, the job's plus 1 plus its number.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub task_ids: bool,
    /// At most this many of its tasks run at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_running: Option<u32>,
    /// All tasks start together, and stop together if one is lost or evicted.
    pub gang: bool,
    /// Of a gang: only the first task runs the command. The others are room, and end with it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub first_only: bool,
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
    /// With `false`, a task that is evicted or lost has failed.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub restart: bool,
    /// Asks a task to stop, in place of SIGTERM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_signal: Option<Signal>,
    /// That signal also comes so long before the time limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_before: Option<Span>,
    /// That signal goes to the main process alone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub signal_main_only: bool,
    /// In place of that signal at `warn_before`, and at an eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_signal: Option<Signal>,
    /// Who gets `warn_signal`. Absent: as `signal_main_only` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warn_to: Option<Audience>,
    /// With `false` it is never evicted. Its queue must allow that.
    pub preemptible: bool,
    /// What a node that has lost the server does with the task.
    pub on_disconnect: OnDisconnect,
    /// Jobs that must succeed first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<JobReference>,
    /// Jobs that must end first, however they do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_any: Vec<JobReference>,
    /// Jobs that must fail or be cancelled first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after_failure: Vec<JobReference>,
    /// It starts nothing until it is released.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// It starts nothing before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<When>,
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
    /// Each task has a node to itself, with that node's CPUs and GPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_node: bool,
    /// It runs on none but these nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only_nodes: Vec<String>,
    /// It runs on none of these nodes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoid_nodes: Vec<String>,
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
    /// A file of the user's that receives stderr, in place of `output`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<String>,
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
    /// Its tasks may list all jobs, nodes and queues, as its user may.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_list: bool,
    /// What the server's notifier is told of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Milestone>,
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
            script: None,
            indexes: None,
            max_running: None,
            first_only: false,
            restart: true,
            stop_signal: None,
            warn_before: None,
            signal_main_only: false,
            after_any: Vec::new(),
            after_failure: Vec::new(),
            held: false,
            not_before: None,
            whole_node: false,
            only_nodes: Vec::new(),
            avoid_nodes: Vec::new(),
            errors: None,
            notify: Vec::new(),
            wrapper: Vec::new(),
            task_ids: false,
            warn_signal: None,
            warn_to: None,
            comment: None,
            may_list: false,
        }
    }
}

impl JobSpec {
    /// Each group's task count and resources, in task order. A job with no `groups` has one.
    pub fn demands(&self) -> impl Iterator<Item = (u32, &Resources)> {
        let tasks = self.indexes.as_ref().map_or(self.tasks, TaskSet::len);
        let whole = self.groups.is_empty().then_some((tasks, &self.resources));
        let groups = self.groups.iter().map(|group| {
            let inherits = group.resources.is_empty();
            (group.tasks, if inherits { &self.resources } else { &group.resources })
        });
        whole.into_iter().chain(groups)
    }

    /// The list of the jobs that have to end in that way.
    pub fn after_mut(&mut self, awaited: Awaited) -> &mut Vec<JobReference> {
        match awaited {
            Awaited::Success => &mut self.after,
            Awaited::AnyEnd => &mut self.after_any,
            Awaited::Failure => &mut self.after_failure,
        }
    }

    pub fn dependencies(&self) -> impl Iterator<Item = (Awaited, &JobReference)> {
        let lists =
            Awaited::ALL.into_iter().zip([&self.after, &self.after_any, &self.after_failure]);
        lists.flat_map(|(awaited, jobs)| jobs.iter().map(move |job| (awaited, job)))
    }

    /// How many ids it takes: its own, and those of its tasks.
    pub fn id_count(&self) -> u64 {
        let last = self.indexes.as_ref().and_then(TaskSet::last).filter(|_| self.task_ids);
        last.map_or(1, |last| u64::from(last) + 2)
    }

    pub fn is_interactive(&self) -> bool {
        self.stdin || self.tty
    }

    pub fn task_count(&self) -> u32 {
        self.demands().fold(0, |count, (tasks, _)| count.saturating_add(tasks))
    }

    /// The index in `groups` of the group that `task` belongs to, and the task's index within it.
    pub fn group_of(&self, task: u32) -> (usize, u32) {
        let (mut index, mut within) = (0, task);
        for group in self.groups.iter().take(self.groups.len().saturating_sub(1)) {
            if within < group.tasks {
                break;
            }
            index += 1;
            within -= group.tasks;
        }
        (index, within)
    }
}

impl JobState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}
