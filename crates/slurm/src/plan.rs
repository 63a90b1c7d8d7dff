//! What a job has asked for in Slurm's terms, where a job of allot's has no key for it.
//!
//! It is stored with the job, as the last word of its `wrapper`, and every user can read it. So it
//! holds no value of a variable, and a field may be added but none changed.

use std::collections::BTreeMap;

use allot_model::{JobId, JobSpec, TaskSet};
use serde::{Deserialize, Serialize};

use crate::roles;
use crate::syntax::Options;

/// As many jobs as one request may have.
pub(crate) const MAX_MEMBERS: u32 = 10_000;
const KEPT_OPTIONS: [&str; 26] = [
    "account",
    "constraint",
    "cpus-per-gpu",
    "cpus-per-task",
    "dependency",
    "distribution",
    "error",
    "get-user-env",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "gres",
    "input",
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "nice",
    "ntasks",
    "ntasks-per-gpu",
    "ntasks-per-node",
    "open-mode",
    "output",
    "overcommit",
    "partition",
    "qos",
    "wckey",
];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Plan {
    pub(crate) name: String,
    pub(crate) cluster: String,
    /// The machine and the folder that it was submitted from.
    pub(crate) host: String,
    pub(crate) folder: String,
    /// The file that its script was copied from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) script: Option<String>,
    /// It has no script, and is held for `salloc` or `srun`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_interactive: bool,
    pub(crate) rooms: Vec<Rooms>,
    /// It has whole nodes, and so more than `rooms` says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) array: Option<Array>,
    /// Present if it inherits only these variables.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) exported: Option<Vec<String>>,
    /// The job has waited for the whole of each of these arrays, and runs only if the provisos
    /// hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) provisos: Vec<Proviso>,
    /// Options by their long names, with their values as they were written.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) asked: BTreeMap<String, String>,
}

/// Consecutive nodes, and what the job has on each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rooms {
    pub(crate) nodes: u32,
    pub(crate) tasks: u32,
    pub(crate) cpus: u32,
    pub(crate) gpus: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Array {
    pub(crate) count: u32,
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) step: u32,
    /// An element that has several nodes is a job of its own. Their ids are consecutive.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) member: Option<Member>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The id of the array's first job, which the server writes in place of a placeholder.
    pub(crate) array: String,
    pub(crate) index: u32,
}

/// A dependency on elements of an array. allot itself can wait only for the whole.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Proviso {
    pub(crate) array: JobId,
    /// Absent: the one that has the same index as the element that asks.
    pub(crate) indexes: Option<TaskSet>,
    /// All of them must have succeeded, or else not all.
    pub(crate) needs_success: bool,
}

/// What Slurm calls one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Ids {
    pub(crate) own: JobId,
    /// Of an element: its array and its index.
    pub(crate) element: Option<(JobId, u32)>,
}

impl Plan {
    /// The `wrapper` of a job that follows this plan.
    pub(crate) fn wrapper(&self) -> Vec<String> {
        roles::wrapper(&serde_json::to_string(self).expect("its maps have text for keys"))
    }

    pub(crate) fn of(spec: &JobSpec) -> Option<Self> {
        let plan: Self = serde_json::from_str(roles::plan_in(&spec.wrapper)?).ok()?;
        // Anybody can write a plan, and other users' commands loop over its numbers, so those must
        // match the job's.
        let nodes = plan.rooms.iter().map(|rooms| u64::from(rooms.nodes)).sum::<u64>();
        let has_many_members =
            plan.array.as_ref().is_some_and(|it| spec.gang && it.count > MAX_MEMBERS);
        (nodes == if spec.gang { spec.task_count().into() } else { 1 } && !has_many_members)
            .then_some(plan)
    }

    pub(crate) fn keep(options: &Options) -> BTreeMap<String, String> {
        let kept = options.all().into_iter().filter(|given| KEPT_OPTIONS.contains(&given.name));
        kept.map(|given| (given.name.to_owned(), given.value.clone())).collect()
    }

    pub(crate) fn asked(&self, option: &str) -> Option<&str> {
        self.asked.get(option).map(String::as_str)
    }

    pub(crate) fn tasks(&self) -> u64 {
        self.tasks_by_node().map(u64::from).sum()
    }

    pub(crate) fn tasks_by_node(&self) -> impl Iterator<Item = u32> {
        self.rooms.iter().flat_map(|rooms| std::iter::repeat_n(rooms.tasks, rooms.nodes as usize))
    }

    /// Whether any option says how many tasks it has.
    pub(crate) fn names_tasks(&self) -> bool {
        ["ntasks", "ntasks-per-node", "ntasks-per-gpu"].iter().any(|it| self.asked(it).is_some())
    }

    /// The patterns for its stdout, and for its stderr if that goes elsewhere.
    pub(crate) fn files(&self) -> (&str, Option<&str>) {
        let usual = if self.array.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        // A batch job has neither of these to write to.
        let is_void = |path: &str| ["none", "/dev/stdout", "/dev/stderr"].contains(&path);
        let file = |name| self.asked(name).map(|it| if is_void(it) { "/dev/null" } else { it });
        let output = file("output").unwrap_or(usual);
        (output, file("error").filter(|errors| *errors != output))
    }

    /// `task` is the number of the room in which the script runs.
    pub(crate) fn ids(&self, job: JobId, task: u32) -> Ids {
        match self.array.as_ref().map(|array| &array.member) {
            None => Ids { own: job, element: None },
            Some(None) => Ids { own: job.of_task(task), element: Some((job, task)) },
            Some(Some(Member { array, index })) => {
                Ids { own: job, element: Some((array.parse().unwrap_or(job), *index)) }
            }
        }
    }
}

impl Array {
    pub(crate) fn of(indexes: &TaskSet) -> Self {
        let (count, first) = (indexes.len(), indexes.first().unwrap_or(0));
        let last = indexes.last().unwrap_or(0);
        let gap = indexes.first_from(first + 1).map_or(1, |second| second - first);
        let is_even =
            u64::from(last - first) == u64::from(gap) * u64::from(count.saturating_sub(1));
        Self { count, first, last, step: if is_even { gap } else { 1 }, member: None }
    }
}
