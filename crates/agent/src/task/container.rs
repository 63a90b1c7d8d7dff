//! Runs a task in a container, in its slot's sandbox.

mod config;
mod exec;
mod image;
mod memory_kills;
mod supervision;
mod workdir;

use std::time::Duration;

use allot_model::protocol::Stopping;
use tokio::time::timeout;

use self::config::configure;
use self::exec::Entrance;
use self::image::fetch;
use self::memory_kills::MemoryKills;
use self::supervision::Container;
use self::workdir::check_workdir;
use super::allocation::Setting;
use super::input::Source;
use super::output::Output;
use super::{Fault, Launch, Orders, Outcome, Trace, guest, script, unless_stopped, variables};
use crate::cri::gpus::Passage;
use crate::cri::{Failure, Runtime, Sandbox};

const TIDYING_TIME: Duration = Duration::from_secs(10);

pub(super) async fn run(
    setting: Setting<'_>,
    image: &str,
    output: &mut Output,
    Orders { mut demands, grants, guests, nudges, causes }: Orders,
) -> Result<Outcome, Fault> {
    let Setting { launch, trace, user, source, .. } = setting;
    let (Some(sandbox), Some(paths)) = (&launch.sandbox, &trace.container) else {
        let cause = "the node runs no containers, since its agent has no --cri";
        return Err(Fault::Job(format!("cannot run {image}: {cause}")));
    };
    let runtime = Runtime::at(&sandbox.options.socket)?;
    unless_stopped(&mut demands, check_workdir(launch, sandbox, user)).await?;
    let (image, _claim) =
        unless_stopped(&mut demands, fetch(&runtime, sandbox, image, output)).await?;
    let gpus = unless_stopped(&mut demands, cdi_devices(launch, &runtime, sandbox, output)).await?;
    script::furnish(launch, &trace.scratch)?;
    let config = configure(setting, &image, sandbox, paths, gpus);
    let creation = async {
        let sandbox = unless_stopped(&mut demands, running(&runtime, sandbox, trace)).await?;
        runtime.create_container(&sandbox, &trace.name, config).await.map_err(blame)
    };
    let id = match creation.await {
        Ok(id) => id,
        // No command can be running, so a runtime that is away is not waited for. A sandbox that
        // is left goes when the slot is next prepared.
        Err(fault) => {
            let _ = timeout(TIDYING_TIME, trace.try_removing_container(&runtime)).await;
            return Err(fault);
        }
    };
    let memory_kills = MemoryKills::under(sandbox.options.cgroup_parent.as_deref());
    let memory_limit = launch.limits().memory;
    let entrance = Entrance {
        runtime: runtime.clone(),
        container: id.clone(),
        user: user.clone(),
        shared_memory: paths.shared_memory.clone(),
        opened: guest::opened(launch),
    };
    let terminal = source.and_then(Source::as_terminal);
    let is_room = launch.start.is_room();
    let container = Container {
        runtime: &runtime,
        id: &id,
        memory_limit,
        memory_kills,
        entrance,
        terminal,
        stopping: launch.start.stopping.or(is_room.then(Stopping::default)),
        is_room,
    };
    let outcome = container
        .run(&paths.log, output, Orders { demands, grants, guests, nudges, causes }, setting)
        .await;
    trace.remove_container().await;
    outcome
}

/// The slot's warm sandbox, or else one for this attempt.
async fn running(runtime: &Runtime, sandbox: &Sandbox, trace: &Trace) -> Result<Sandbox, Fault> {
    if sandbox.is_running() {
        return Ok(sandbox.clone());
    }
    Ok(runtime.run_sandbox(sandbox.for_attempt(&trace.name)).await?)
}

/// Empty if the task has no GPU, or is to get them by way of its variables.
async fn cdi_devices(
    launch: &Launch,
    runtime: &Runtime,
    sandbox: &Sandbox,
    output: &mut Output,
) -> Result<Vec<String>, Fault> {
    let gpus = variables::devices(launch);
    if gpus.is_empty() {
        return Ok(Vec::new());
    }
    match runtime.passage(&sandbox.options.socket, &gpus.split(',').collect::<Vec<_>>()).await? {
        Passage::Cdi(names) => return Ok(names),
        Passage::Variable => {}
        Passage::Doubtful => output.remark(&format!(
            "this container may have no GPU: on {} the runtime has no CDI device for {gpus}, and \
             is not seen to use NVIDIA's runtime; `allot doctor` there tells the mend",
            launch.settings.node
        )),
    }
    Ok(Vec::new())
}

/// The interface has no codes for these, so they are known by what runc, crun and NVIDIA's
/// hook say. The server bounds the tries for any other words.
fn blame(failure: Failure) -> Fault {
    let of_the_job = [
        "exec: ",
        "executable file",
        "chdir",
        "not a directory",
        "mkdir ",
        "it is not executable",
        "is not a regular file",
        "requirement error",
        "no command specified",
        "memory limit too low",
        "OOM-killed",
    ];
    match of_the_job.iter().find_map(|words| failure.message().find(words)) {
        Some(start) => {
            let cause = failure.message()[start..].trim_end_matches(": unknown");
            Fault::Job(format!("cannot start the container: {cause}"))
        }
        None => failure.into(),
    }
}
