//! A task's variables and limits: those of its `srun`, with what is true of this node laid over.

use std::io;
use std::path::Path;

use allot_model::STOOD_IN_FOR;
use rustix::fs::Mode;
use rustix::process::{Rlimit, getrlimit, setrlimit, umask};

use crate::allocation::{FOLDER_VARIABLE, GPUS_VARIABLE, Variables};
use crate::node::messages::{LEAST_LIMITS, LIMITS, Launch};
use crate::node::surroundings::{self, VISIBLE_DEVICES};

const OF_THE_ROOM: [&str; 3] = ["ALLOT_", "HOSTNAME", "CUDA_DEVICE_ORDER"];
/// A task that lacks these has the room's. Open MPI's keep apart two rooms on one machine.
const DEFAULTS: [&str; 7] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "OMPI_MCA_orte_tmpdir_base",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_btl_sm_backing_directory",
];

/// Those that all of this node's tasks have. `gpus` are the room's.
pub(super) fn of_node(launch: &Launch, gpus: &[String]) -> io::Result<Variables> {
    let is_the_rooms = |name: &str| OF_THE_ROOM.iter().any(|start| name.starts_with(start));
    let mut all = launch.variables.clone();
    all.0.retain(|name, _| !is_the_rooms(name));
    for (name, value) in std::env::vars_os() {
        let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else { continue };
        if is_the_rooms(&name) || DEFAULTS.contains(&&*name) {
            all.0.entry(name).or_insert(value);
        }
    }
    // Without the folder, an `srun` within this step does not wait for the room that the step has
    // taken.
    all.0.remove(FOLDER_VARIABLE);
    for name in STOOD_IN_FOR {
        if all.0.get(name).is_some_and(|folder| !Path::new(folder).is_dir()) {
            all.set(name, std::env::var("ALLOT_SCRATCH").unwrap_or_default());
        }
    }
    all.set("PATH", surroundings::with_commands(all.0.get("PATH").map_or("", String::as_str))?);
    all.set("PWD", if Path::new(&launch.folder).is_dir() { &launch.folder } else { "/tmp" });
    all.set(GPUS_VARIABLE, gpus.join(","));
    let own = chosen(&launch.gpus, gpus);
    all.describe_node(&launch.node, launch.cpus, &own);
    if !own.is_empty() {
        all.set("SLURM_STEP_GPUS", own.join(","));
    }
    let ranks = Vec::from_iter(launch.tasks.iter().map(|task| task.rank.to_string()));
    all.set("SLURM_GTIDS", ranks.join(","));
    Ok(all)
}

pub(super) fn of_task(launch: &Launch, place: usize, gpus: &[String]) -> Variables {
    let (task, mut own) = (&launch.tasks[place], Variables::default());
    own.set("SLURM_PROCID", task.rank);
    own.set("SLURM_LOCALID", place);
    own.set(VISIBLE_DEVICES, chosen(&task.gpus, gpus).join(","));
    if let Some(world) = &launch.world {
        own.set("PMI_RANK", task.rank);
        own.set("PMI_SIZE", world.size);
    }
    own
}

fn chosen(places: &[u32], gpus: &[String]) -> Vec<String> {
    places.iter().filter_map(|place| gpus.get(*place as usize).cloned()).collect()
}

/// For this process, and so for the tasks that it starts. None rises above the node's hard limit.
pub(super) fn adopt_limits(launch: &Launch) {
    umask(Mode::from_raw_mode(launch.umask));
    for (resource, wanted) in LIMITS.into_iter().chain(LEAST_LIMITS).zip(&launch.limits) {
        let Rlimit { current, maximum } = getrlimit(resource);
        let amount = |limit: Option<u64>| limit.unwrap_or(u64::MAX);
        let least = if LEAST_LIMITS.contains(&resource) { amount(current) } else { 0 };
        let soft = amount(*wanted).max(least).min(amount(maximum));
        // Within the hard limit it cannot fail.
        let _ = setrlimit(
            resource,
            Rlimit { current: Some(soft).filter(|it| *it < u64::MAX), maximum },
        );
    }
}
