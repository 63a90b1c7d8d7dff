//! Runs a task in a container, in its slot's sandbox.

mod config;
mod workdir;

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use allot_model::Span;
use allot_model::protocol::{Exit, Interruption, Usage};
use tokio::time::sleep;

use self::config::configure;
use self::workdir::check_workdir;
use super::container_log::ContainerLog;
use super::output::Output;
use super::user::User;
use super::{
    ConditionReport, Demands, Fault, Launch, Outcome, Trace, report_beginning, unless_stopped,
    variables,
};
use crate::backoff::Backoff;
use crate::cri::messages::{CONTAINER_EXITED, Reading};
use crate::cri::{Failure, Runtime};
use crate::keeper::deadline::Demand;

/// The runtime forgets what a container used when it exits, so usage is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
/// The keeper's own deadline comes first.
const ENDLESS_GRACE_SECONDS: i64 = i32::MAX as i64;

pub(super) async fn run(
    launch: &Launch,
    image: &str,
    trace: &Trace,
    user: &User,
    output: &mut Output,
    mut demands: Demands,
    condition: &ConditionReport,
) -> Result<Outcome, Fault> {
    let (Some(sandbox), Some(paths)) = (&launch.sandbox, &trace.container) else {
        let advice = "the node runs no containers; choose one that does with the selector";
        return Err(Fault::Job(format!("cannot run {image}: {advice} containers=true")));
    };
    let runtime = Runtime::at(&sandbox.options.socket)?;
    unless_stopped(&mut demands, check_workdir(launch, sandbox, user)).await?;
    unless_stopped(&mut demands, fetch(&runtime, image)).await?;
    variables::write_host_file(launch, &trace.scratch)?;
    let config = configure(launch, image, sandbox, (trace, paths), user);
    let id = runtime.create_container(sandbox, &trace.name, config).await.map_err(blame)?;
    // Until here nothing can be running, so a runtime that is away has held up nothing.
    let container = Container { runtime: &runtime, id: &id, memory_limit: launch.limits().memory };
    let outcome = container.run(&paths.log, output, demands, condition).await;
    trace.remove_container().await;
    outcome
}

async fn fetch(runtime: &Runtime, image: &str) -> Result<(), Fault> {
    let fetch = async {
        if runtime.has_image(image).await? { Ok(()) } else { runtime.pull_image(image).await }
    };
    fetch.await.map_err(|failure: Failure| {
        if failure.is_unanswered() || failure.message().contains("no space left on device") {
            failure.into()
        } else {
            Fault::Job(format!("cannot pull the image {image}: {}", failure.message()))
        }
    })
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

struct Container<'a> {
    runtime: &'a Runtime,
    id: &'a str,
    memory_limit: Option<u64>,
}

impl Container<'_> {
    async fn run(
        &self,
        log: &Path,
        output: &mut Output,
        demands: Demands,
        condition: &ConditionReport,
    ) -> Result<Outcome, Fault> {
        if let Some(why) = demands.borrow().interruption() {
            return Err(Fault::Interrupted(why));
        }
        let mut log = ContainerLog::create(log)?;
        self.runtime.start_container(self.id).await.map_err(blame)?;
        let (mut interruption, mut usage) = (None, Usage::default());
        let (exit, ran_out_of_memory) = tokio::select! {
            ending = self.wait() => ending,
            () = self.obey(demands, &mut interruption) => self.wait().await,
            never = report_beginning(condition) => match never {},
            never = self.sample(&mut usage) => match never {},
            never = log.follow(self.runtime, self.id, output) => match never {},
        };
        log.drain(output).await;
        if ran_out_of_memory {
            interruption.get_or_insert(Interruption::OutOfMemory { limit: self.memory_limit });
            usage.peak_memory = self.memory_limit.unwrap_or(usage.peak_memory);
        }
        Ok(Outcome { exit, interruption, usage })
    }

    /// Also tells whether it ran out of memory. A container outlives a restart of its runtime.
    async fn wait(&self) -> (Exit, bool) {
        let mut backoff = Backoff::POLL;
        loop {
            match self.runtime.status(self.id).await {
                Ok(status) if status.state == CONTAINER_EXITED => {
                    return (Exit::Code(status.exit_code), status.reason == "OOMKilled");
                }
                Err(failure) if failure.is_not_found() => {
                    return (Exit::Lost("its container was removed".into()), false);
                }
                _ => backoff.wait().await,
            }
        }
    }

    async fn has_exited(&self) -> bool {
        self.runtime.status(self.id).await.is_ok_and(|status| status.state == CONTAINER_EXITED)
    }

    /// Returns once the container has been stopped.
    async fn obey(&self, mut demands: Demands, interruption: &mut Option<Interruption>) {
        let mut backoff = Backoff::POLL;
        loop {
            let demand = *demands.borrow_and_update();
            // It may have finished by itself since `wait` last asked.
            if demand != Demand::Run && interruption.is_none() && self.has_exited().await {
                return;
            }
            *interruption = demand.interruption();
            let grace = if matches!(demand, Demand::Kill(_)) { 0 } else { ENDLESS_GRACE_SECONDS };
            tokio::select! {
                stopped = self.runtime.stop_container(self.id, grace), if demand != Demand::Run => {
                    match stopped {
                        Ok(()) => return,
                        Err(_) => backoff.wait().await,
                    }
                }
                changed = demands.changed() => if changed.is_err() {
                    return;
                },
            }
        }
    }

    async fn sample(&self, usage: &mut Usage) -> Infallible {
        let amount =
            |reading: Option<Reading>| reading.and_then(|r| r.amount).map_or(0, |n| n.value);
        loop {
            if let Ok(stats) = self.runtime.stats(self.id).await {
                let cpu_time = Span::from_milliseconds(amount(stats.cpu) / 1_000_000);
                usage.cpu_time = usage.cpu_time.max(cpu_time);
                usage.peak_memory = usage.peak_memory.max(amount(stats.memory));
            }
            sleep(SAMPLE_INTERVAL).await;
        }
    }
}
