//! What a running job has, and the variables and file names that tell of it.

use std::collections::BTreeMap;
use std::fs;
use std::iter::repeat_n;
use std::path::{Path, PathBuf};

use allot_model::api::Attempt;
use allot_model::{AttemptId, CPU, MEMORY, WHOLE};
use nix::unistd::{Gid, Uid, User};
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Result};
use crate::plan::{Ids, Plan};
use crate::site::USUAL_QOS;
use crate::syntax::pattern::{self, Filling, NO_INDEX};
use crate::syntax::{hosts, values};
use crate::view::Element;

/// Names the folder through which the `srun`s of one script or one `salloc` share the job.
pub(crate) const FOLDER_VARIABLE: &str = "ALLOT_SLURM_JOB";
/// The GPUs of a room, whatever a script has since made of `CUDA_VISIBLE_DEVICES`.
pub(crate) const GPUS_VARIABLE: &str = "ALLOT_SLURM_GPUS";
const FILE_NAME: &str = "allocation.json";
/// Options, each with the variable that repeats its value in the job.
const ECHOED_OPTIONS: [(&str, &str); 10] = [
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("cpus-per-task", "SLURM_CPUS_PER_TASK"),
    ("distribution", "SLURM_DISTRIBUTION"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("ntasks-per-node", "SLURM_NTASKS_PER_NODE"),
    ("open-mode", "SLURM_OPEN_MODE"),
    ("constraint", "SLURM_JOB_CONSTRAINTS"),
];
/// These are a user's settings. Any other variable of Slurm's in a job describes that job.
const SETTINGS: [&str; 7] = [
    "SLURM_CONF",
    "SLURM_TIME_FORMAT",
    "SLURM_MPI_TYPE",
    "SLURM_EXPORT_ENV",
    "SLURM_ACCOUNT",
    "SLURM_PARTITION",
    "SLURM_QOS",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub(crate) plan: Plan,
    /// That of its first room.
    pub(crate) attempt: AttemptId,
    pub(crate) queue: String,
    pub(crate) partition: String,
    /// At least one. Their numbers in allot's job are consecutive, from that of `attempt`.
    pub(crate) rooms: Vec<Room>,
    /// Of its first room, in bytes.
    pub(crate) memory: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Room {
    pub(crate) node: String,
    pub(crate) tasks: u32,
    pub(crate) cpus: u32,
    pub(crate) gpus: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Variables(pub(crate) BTreeMap<String, String>);

impl Allocation {
    /// `whole` is the CPUs and GPUs that each node gives, which count if the job is exclusive.
    pub(crate) fn rooms_on(plan: &Plan, nodes: Vec<String>, whole: (u32, u32)) -> Vec<Room> {
        let planned = plan.rooms.iter().flat_map(|rooms| repeat_n(rooms, rooms.nodes as usize));
        let room = |(node, planned): (String, &crate::plan::Rooms)| {
            let (cpus, gpus) = if plan.is_exclusive { whole } else { (planned.cpus, planned.gpus) };
            // Slurm counts a task for each CPU of a whole node, unless told otherwise.
            let per_task = plan.asked("cpus-per-task").and_then(|it| values::count(it).ok());
            let fills = plan.is_exclusive && !plan.names_tasks();
            let tasks = if fills { (cpus / per_task.unwrap_or(1)).max(1) } else { planned.tasks };
            Room { node, tasks, cpus, gpus }
        };
        nodes.into_iter().zip(planned).map(room).collect()
    }

    /// `None` unless it runs. A job that was not made for Slurm has a task in each room.
    pub(crate) fn of(element: &Element<'_>) -> Option<Self> {
        let (spec, plan, first) = (element.spec(), element.plan(), element.running().next()?);
        let room = |attempt: &Attempt| {
            let (group, _) = spec.group_of(attempt.task);
            let asked = spec.demands().nth(group).and_then(|(_, it)| it.get(CPU));
            let cpus = asked.unwrap_or(WHOLE).div_ceil(WHOLE).max(1) as u32;
            Room { node: attempt.node.to_string(), tasks: 1, cpus, gpus: attempt.gpus.len() as u32 }
        };
        let mut rooms = Vec::from_iter(element.running().map(room));
        if let Some(plan) = plan {
            let whole = (rooms[0].cpus, rooms[0].gpus);
            rooms = Self::rooms_on(plan, rooms.into_iter().map(|it| it.node).collect(), whole);
        }
        let unplanned = || Plan { name: element.job().name.to_string(), ..Plan::default() };
        let allocation = Self {
            plan: plan.cloned().unwrap_or_else(unplanned),
            attempt: AttemptId { job: element.job().id, task: first.task, attempt: first.attempt },
            queue: element.job().queue.to_string(),
            partition: element.job().partition.to_string(),
            memory: spec.demands().next().and_then(|(_, asked)| asked.get(MEMORY)),
            rooms,
        };
        Some(allocation).filter(|allocation| !allocation.rooms.is_empty())
    }

    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        let text = serde_json::to_vec(self).map_err(Fault::new)?;
        fs::write(folder.join(FILE_NAME), text).map_err(Fault::of(folder.display()))
    }

    /// The one that a script or `salloc` has left on this machine, with its folder.
    pub(crate) fn inherited() -> Option<(Self, PathBuf)> {
        let folder = PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?);
        Some((serde_json::from_slice(&fs::read(folder.join(FILE_NAME)).ok()?).ok()?, folder))
    }

    pub(crate) fn attempt_in(&self, room: usize) -> AttemptId {
        AttemptId { task: self.attempt.task + room as u32, ..self.attempt }
    }

    pub(crate) fn ids(&self) -> Ids {
        self.plan.ids(self.attempt.job, self.attempt.task)
    }

    /// Those that describe the whole job.
    pub(crate) fn variables(&self) -> Variables {
        let (plan, mut all) = (&self.plan, Variables::default());
        let nodes = hosts::compress(self.rooms.iter().map(|room| &*room.node));
        all.set("SLURM_JOB_ID SLURM_JOBID", self.ids().own);
        all.set("SLURM_JOB_NAME", &plan.name);
        all.set("SLURM_JOB_NODELIST SLURM_NODELIST", nodes);
        all.set("SLURM_JOB_NUM_NODES SLURM_NNODES", self.rooms.len());
        all.set("SLURM_JOB_CPUS_PER_NODE", counts(self.rooms.iter().map(|room| room.cpus)));
        all.set("SLURM_TASKS_PER_NODE", counts(self.rooms.iter().map(|room| room.tasks)));
        all.set("SLURM_JOB_ACCOUNT", plan.asked("account").unwrap_or(&self.queue));
        all.set("SLURM_JOB_PARTITION", plan.asked("partition").unwrap_or(&self.partition));
        all.set("SLURM_JOB_QOS", plan.asked("qos").unwrap_or(USUAL_QOS));
        all.set("SLURM_CLUSTER_NAME", &plan.cluster);
        all.set("SLURM_SUBMIT_DIR", &plan.folder);
        all.set("SLURM_SUBMIT_HOST", &plan.host);
        if plan.names_tasks() {
            all.set("SLURM_NTASKS SLURM_NPROCS", plan.tasks());
        }
        if plan.asked("overcommit").is_some() {
            all.set("SLURM_OVERCOMMIT", 1);
        }
        if self.attempt.attempt > 1 {
            all.set("SLURM_RESTART_COUNT", self.attempt.attempt - 1);
        }
        if let Some((array, (job, index))) = plan.array.as_ref().zip(self.ids().element) {
            all.set("SLURM_ARRAY_JOB_ID", job);
            all.set("SLURM_ARRAY_TASK_ID", index);
            all.set("SLURM_ARRAY_TASK_COUNT", array.count);
            all.set("SLURM_ARRAY_TASK_MIN", array.first);
            all.set("SLURM_ARRAY_TASK_MAX", array.last);
            all.set("SLURM_ARRAY_TASK_STEP", array.step);
        }
        for (option, name) in ECHOED_OPTIONS {
            if let Some(value) = plan.asked(option) {
                all.set(name, value);
            }
        }
        if let Some((name, bytes)) = self.memory() {
            all.set(name, bytes >> 20);
        }
        all
    }

    fn memory(&self) -> Option<(&'static str, u64)> {
        let asked = |(option, name)| Some((name, values::memory(self.plan.asked(option)?).ok()?));
        let per_unit = [("mem-per-cpu", "SLURM_MEM_PER_CPU"), ("mem-per-gpu", "SLURM_MEM_PER_GPU")];
        per_unit.into_iter().find_map(asked).or(Some("SLURM_MEM_PER_NODE").zip(self.memory))
    }

    /// Fills in a pattern. `step` is absent for the script.
    pub(crate) fn file_name(&self, pattern: &str, step: Option<u32>, place: Place<'_>) -> String {
        let Ids { own, element } = self.ids();
        pattern::fill(pattern, |letter| {
            Some(match (letter, step) {
                ('J', Some(step)) => Filling::Text(format!("{own}.{step}")),
                ('j' | 'J', _) => Filling::Number(own.0),
                ('A', _) => Filling::Number(element.map_or(own, |(job, _)| job).0),
                ('a', _) => Filling::Number(element.map_or(NO_INDEX, |(_, index)| index).into()),
                ('s', Some(step)) => Filling::Number(step.into()),
                ('t', _) => Filling::Number(place.rank.into()),
                ('n', _) => Filling::Number(place.node_index as u64),
                ('N', _) => Filling::Text(place.node.into()),
                ('u', _) => Filling::Text(user_name()),
                _ => return pattern::of_any_script(letter, &self.plan.name),
            })
        })
    }
}

/// Where a task is within its step.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) node: &'a str,
    pub(crate) node_index: usize,
    pub(crate) rank: u32,
}

impl Variables {
    /// Sets each of `names`, which are separated by spaces.
    pub(crate) fn set(&mut self, names: &str, value: impl ToString) {
        let value = value.to_string();
        self.0.extend(names.split(' ').map(|name| (name.to_owned(), value.clone())));
    }

    /// Adds what only a process on a node of the job can know, or has a use for.
    pub(crate) fn describe_node(&mut self, node: &str, cpus: u32, gpus: &[String]) {
        self.set("SLURMD_NODENAME SLURM_TOPOLOGY_ADDR", node);
        self.set("SLURM_CPUS_ON_NODE", cpus);
        self.set("SLURM_JOB_USER", user_name());
        self.set("SLURM_JOB_UID", Uid::current());
        self.set("SLURM_JOB_GID", Gid::current());
        if !gpus.is_empty() {
            self.set("SLURM_GPUS_ON_NODE", gpus.len());
        }
    }
}

/// Whether a new job would be misled by inheriting this variable from another.
pub(crate) fn describes_a_job(name: &str) -> bool {
    let is_slurms = ["SLURM_", "SLURMD_", "PMI_"].iter().any(|start| name.starts_with(start));
    is_slurms && !SETTINGS.contains(&name)
        || [FOLDER_VARIABLE, GPUS_VARIABLE, "ENVIRONMENT"].contains(&name)
}

pub(crate) fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub(crate) fn user_name() -> String {
    let user = User::from_uid(Uid::current()).ok().flatten();
    user.map_or_else(|| Uid::current().to_string(), |user| user.name)
}

/// As in `4(x2),3`.
pub(crate) fn counts(each: impl Iterator<Item = u32>) -> String {
    let run = |run: &[u32]| match run {
        [only] => only.to_string(),
        _ => format!("{}(x{})", run[0], run.len()),
    };
    Vec::from_iter(Vec::from_iter(each).chunk_by(u32::eq).map(run)).join(",")
}
