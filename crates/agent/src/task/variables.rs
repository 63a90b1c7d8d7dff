//! A task's environment variables.
//!
//! From weakest to strongest: defaults, the submitter's, a gang's, the job's
//! own `env`, and those that say what the task is and which GPUs it has.

use std::path::Path;

use allot_model::protocol::Variables;
use allot_model::{CPU, LIMITS, MEMORY, STOOD_IN_FOR, UMASK, WHOLE};

use super::user::User;
use super::{Fault, Launch, gang};
use crate::gpu::VISIBLE_DEVICES;

pub(super) const SCRATCH: &str = "ALLOT_SCRATCH";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(super) fn for_process(launch: &Launch, user: &User, scratch: &str, workdir: &str) -> Variables {
    let mut variables = Variables::clone(&launch.environment);
    // The server has done this too, unless it is of the first release.
    allot_model::disinherit(&mut variables);
    let home = user.home.to_string_lossy();
    let defaults =
        [("PATH", DEFAULT_PATH), ("HOME", &home), ("USER", &user.name), ("LOGNAME", &user.name)];
    for (name, value) in defaults {
        variables.entry(name.into()).or_insert_with(|| value.into());
    }
    set(&mut variables, "PWD", workdir);
    set(&mut variables, "HOSTNAME", crate::host_name());
    for name in &launch.lacking {
        set(&mut variables, name, scratch);
    }
    describe_task(&mut variables, launch, scratch, &launch.settings.program);
    let visible = if launch.grant.fence.is_some() { counted_anew(launch) } else { devices(launch) };
    set(&mut variables, VISIBLE_DEVICES, visible);
    // The order in which NVML counts. CUDA would put the fastest first.
    set(&mut variables, "CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    variables
}

/// The submitter's variables are left out: their paths would override the image's.
pub(super) fn for_container(launch: &Launch, user: &User, scratch: &str) -> Variables {
    let mut variables = Variables::new();
    set(&mut variables, "USER", &user.name);
    set(&mut variables, "LOGNAME", &user.name);
    describe_task(&mut variables, launch, scratch, "allot");
    let granted = Some(devices(launch)).filter(|names| !names.is_empty());
    set(&mut variables, "NVIDIA_VISIBLE_DEVICES", granted.as_deref().unwrap_or("void"));
    set(&mut variables, VISIBLE_DEVICES, counted_anew(launch));
    variables
}

/// The variables that the scratch folder stands in for. It looks with the user's rights, since
/// root's would tell the user of paths that they may not see.
pub(super) async fn lacking(launch: &Launch, user: &User) -> Result<Vec<&'static str>, Fault> {
    let inherited = |name| Some((name, launch.environment.get(name)?.clone()));
    let mut folders = Vec::from_iter(STOOD_IN_FOR.into_iter().filter_map(inherited));
    folders.retain(|(_, folder)| folder.starts_with('/'));
    if folders.is_empty() || launch.start.image.is_some() {
        return Ok(Vec::new());
    }
    let look = move || {
        folders.retain(|(_, folder)| !Path::new(folder).is_dir());
        Ok(folders.into_iter().map(|(name, _)| name).collect())
    };
    Ok(user.clone().act(look).await?)
}

fn describe_task(variables: &mut Variables, launch: &Launch, scratch: &str, program: &str) {
    let start = &launch.start;
    gang::describe(variables, start, scratch, program);
    variables.extend(start.env.clone());
    set(variables, "ALLOT_JOB", start.attempt.job);
    set(variables, "ALLOT_TASK", start.attempt.task);
    set(variables, "ALLOT_TASKS", start.tasks);
    set(variables, "ALLOT_ATTEMPT", start.attempt.attempt);
    set(variables, "ALLOT_NODE", &launch.settings.node);
    set(variables, SCRATCH, scratch);
    // Whole, since it is for counting threads.
    set(variables, "ALLOT_CPUS", start.resources.get(CPU).unwrap_or(WHOLE).div_ceil(WHOLE).max(1));
    if let Some(bytes) = start.resources.get(MEMORY).filter(|bytes| *bytes > 0) {
        set(variables, "ALLOT_MEMORY", bytes);
    }
    if let Some(deadline) = launch.deadline {
        set(variables, "ALLOT_DEADLINE", deadline.milliseconds() / 1000);
    }
    variables.remove(UMASK);
    variables.remove(LIMITS);
    for (name, value) in [
        ("ALLOT_GROUP", start.group.as_deref()),
        ("ALLOT_QUEUE", start.queue.as_deref()),
        ("ALLOT_PARTITION", start.partition.as_deref()),
    ] {
        if let Some(value) = value {
            set(variables, name, value);
        }
    }
}

/// The task's GPUs or MIG instances, as they are called on the node.
pub(super) fn devices(launch: &Launch) -> String {
    list(names(launch))
}

/// CUDA numbers only the GPUs that it can open, so behind a fence or in a container they count
/// from 0. An instance has no number.
fn counted_anew(launch: &Launch) -> String {
    let rename = |(index, name): (usize, String)| {
        if name.starts_with("MIG-") { name } else { index.to_string() }
    };
    list(names(launch).enumerate().map(rename))
}

fn names(Launch { start, settings, grant, .. }: &Launch) -> impl Iterator<Item = String> {
    // The first release's agents name only the GPUs that they have detected.
    let name = |seat: &u16| settings.gpus.get(usize::from(*seat)).cloned();
    let whole = start.gpus.iter().map(move |seat| name(seat).unwrap_or_else(|| seat.to_string()));
    whole.chain(grant.instances.iter().cloned())
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",")
}

pub(super) fn set(variables: &mut Variables, name: &str, value: impl ToString) {
    variables.insert(name.into(), value.to_string());
}
