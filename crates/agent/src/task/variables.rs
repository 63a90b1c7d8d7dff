//! A task's environment variables.
//!
//! From weakest to strongest: defaults, the submitter's, those for `torch.distributed`, the job's
//! own `env`, and those that say what the task is and which GPUs it has.

use std::fs::{File, Permissions};
use std::io::Write;
use std::iter::repeat_n;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use allot_model::protocol::{Gang, Start, Variables};
use anyhow::{Context, Result};

use super::Launch;
use super::user::User;
use crate::gpu::VISIBLE_DEVICES;

pub(crate) const TOKEN: &str = "ALLOT_TOKEN";
pub(super) const SCRATCH: &str = "ALLOT_SCRATCH";
const HOST_FILE_NAME: &str = "hosts";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Linux refuses to start a program with a variable of 128 KiB.
const MAX_HOSTS_BYTES: usize = 100_000;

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
    describe_task(&mut variables, launch, scratch);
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
    describe_task(&mut variables, launch, scratch);
    let granted = Some(devices(launch)).filter(|names| !names.is_empty());
    set(&mut variables, "NVIDIA_VISIBLE_DEVICES", granted.as_deref().unwrap_or("void"));
    set(&mut variables, VISIBLE_DEVICES, counted_anew(launch));
    variables
}

/// One host a line, in rank order.
pub(super) fn write_host_file(launch: &Launch, scratch: &Path) -> Result<()> {
    let Some(gang) = &launch.start.gang else { return Ok(()) };
    let text: String = hosts(gang).flat_map(|host| [host, "\n"]).collect();
    let write = || {
        // The folder is the user's already, so nothing that is there may be followed.
        let mut file = File::create_new(scratch.join(HOST_FILE_NAME))?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(text.as_bytes())
    };
    write().context("cannot write the gang's host file")
}

fn describe_task(variables: &mut Variables, launch: &Launch, scratch: &str) {
    let start = &launch.start;
    if let Some(gang) = &start.gang {
        describe_gang(variables, start, gang, scratch);
    }
    variables.extend(start.env.clone());
    set(variables, "ALLOT_JOB", start.attempt.job);
    set(variables, "ALLOT_TASK", start.attempt.task);
    set(variables, "ALLOT_TASKS", start.tasks);
    set(variables, "ALLOT_ATTEMPT", start.attempt.attempt);
    set(variables, "ALLOT_NODE", &launch.settings.node);
    set(variables, SCRATCH, scratch);
    if let Some(group) = &start.group {
        set(variables, "ALLOT_GROUP", group);
    }
}

fn describe_gang(variables: &mut Variables, start: &Start, gang: &Gang, scratch: &str) {
    set(variables, "RANK", start.attempt.task);
    set(variables, "WORLD_SIZE", start.tasks);
    set(variables, "MASTER_ADDR", hosts(gang).next().unwrap_or_default());
    set(variables, "MASTER_PORT", gang.port);
    // Programs choose a GPU by local rank, and a task sees only its own. So each counts as a node.
    set(variables, "NODE_RANK", start.attempt.task);
    set(variables, "LOCAL_RANK", 0);
    set(variables, "LOCAL_WORLD_SIZE", 1);
    set(variables, "ALLOT_HOST_FILE", format_args!("{scratch}/{HOST_FILE_NAME}"));
    let hosts = list(hosts(gang).map(str::to_owned));
    if hosts.len() <= MAX_HOSTS_BYTES {
        set(variables, "ALLOT_HOSTS", hosts);
    }
}

fn hosts(gang: &Gang) -> impl Iterator<Item = &str> {
    gang.peers.iter().flat_map(|peers| repeat_n(peers.host.as_str(), peers.tasks as usize))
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

fn set(variables: &mut Variables, name: &str, value: impl ToString) {
    variables.insert(name.into(), value.to_string());
}
