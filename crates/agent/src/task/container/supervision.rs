//! Starts a container that has been made, and looks after it until it has exited.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use allot_model::Span;
use allot_model::api::channel::Exec;
use allot_model::protocol::{Exit, Interruption, Stopping, Usage};
use procfs::process::Process;
use tokio::sync::watch;
use tokio::time::sleep;

use super::blame;
use super::exec::Entrance;
use super::memory_kills::MemoryKills;
use crate::cgroup::Counters;
use crate::complaint::complain;
use crate::cri::Runtime;
use crate::cri::messages::{ContainerState, UInt64Value};
use crate::deadline::Demand;
use crate::measure::{Members, Site};
use crate::task::allocation::Setting;
use crate::task::container_log::ContainerLog;
use crate::task::output::Output;
use crate::task::pipes::Pipes;
use crate::task::terminal::Terminal;
use crate::task::{
    Causes, Demands, Fault, Grants, Nudge, Nudges, Orders, Outcome, Visits, report_beginning,
    signals,
};
use crate::waiting::Pauses;

/// The runtime forgets what a container used when it exits, so usage is sampled.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const LATE_NEWS_TIME: Duration = Duration::from_millis(500);
const OUT_OF_MEMORY: &str = "OOMKilled";
/// The runtime is never to kill by itself, since the keeper has a deadline of its own.
const ENDLESS_GRACE_SECONDS: i64 = i32::MAX as i64;

pub(super) struct Container<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) id: &'a str,
    pub(super) memory_limit: Option<u64>,
    pub(super) memory_kills: MemoryKills,
    pub(super) entrance: Entrance,
    pub(super) terminal: Option<&'a Terminal>,
    /// Absent if it is stopped in the runtime's way.
    pub(super) stopping: Option<Stopping>,
    pub(super) is_room: bool,
}

impl Container<'_> {
    pub(super) async fn run(
        &self,
        log: &Path,
        output: &mut Output,
        Orders { demands, grants, guests, nudges, causes }: Orders,
        setting: Setting<'_>,
    ) -> Result<Outcome, Fault> {
        if let Some(why) = demands.borrow().interruption() {
            return Err(Fault::Interrupted(why));
        }
        let mut log = ContainerLog::create(log)?;
        let mut pipes = self.terminal.map(Pipes::of_terminal).transpose()?;
        self.runtime.start_container(self.id).await.map_err(blame)?;
        let (mut interruption, mut usage) = (None, Usage::default());
        let copying = async {
            match &mut pipes {
                Some(pipes) => pipes.pump(output).await,
                None => log.follow(self.runtime, self.id, output).await,
            }
        };
        let (exit, ran_out_of_memory) = tokio::select! {
            ending = self.wait() => ending,
            () = self.obey(demands, causes, &mut interruption) => self.wait().await,
            never = report_beginning(setting.condition, || self.site(setting)) => match never {},
            never = self.follow_cpus(grants) => match never {},
            never = self.memory_kills.follow() => match never {},
            never = self.sample(&mut usage) => match never {},
            never = self.admit(guests) => match never {},
            never = self.pass_on(nudges) => match never {},
            never = copying => match never {},
        };
        if let Some(pipes) = pipes {
            pipes.drain(output);
        }
        log.drain(output).await;
        if ran_out_of_memory || interruption.is_none() && self.tells_late_of_memory(&exit).await {
            interruption.get_or_insert(Interruption::OutOfMemory { limit: self.memory_limit });
            usage.peak_memory = self.memory_limit.unwrap_or(usage.peak_memory);
        }
        Ok(Outcome { exit, interruption, usage })
    }

    /// Absent if the runtime keeps its processes out of sight, as in a virtual machine.
    fn site(&self, setting: Setting<'_>) -> Option<Site> {
        let main = Process::new(signals::in_container(self.id, false).first()?.pid).ok()?;
        let counters = Counters::of_container(&main, self.id);
        Some(setting.site(Members::InContainer(self.id.to_owned()), counters))
    }

    /// Also tells whether it ran out of memory. A container outlives a restart of its runtime.
    async fn wait(&self) -> (Exit, bool) {
        let mut pauses = Pauses::polling();
        loop {
            match self.runtime.status(self.id).await {
                Ok(status) if status.state() == ContainerState::ContainerExited => {
                    return (Exit::Code(status.exit_code), status.reason == OUT_OF_MEMORY);
                }
                // In version 1 of cgroups the kernel kills one process, and the rest may hang.
                Ok(status) if status.reason == OUT_OF_MEMORY && self.memory_limit.is_some() => {
                    let _ = self.runtime.stop_container(self.id, 0).await;
                    pauses.wait().await;
                }
                Err(failure) if failure.is_not_found() => {
                    return (Exit::Lost("its container was removed".into()), false);
                }
                _ => pauses.wait().await,
            }
        }
    }

    /// In version 2 of cgroups all its processes die at once, and containerd may hear of the exit
    /// before it hears of the cause, or never hear of that.
    async fn tells_late_of_memory(&self, exit: &Exit) -> bool {
        if *exit != Exit::Code(128 + libc::SIGKILL) || self.memory_limit.is_none() {
            return false;
        }
        if self.memory_kills.has_risen() {
            return true;
        }
        sleep(LATE_NEWS_TIME).await;
        self.runtime.status(self.id).await.is_ok_and(|status| status.reason == OUT_OF_MEMORY)
    }

    async fn has_exited(&self) -> bool {
        let status = self.runtime.status(self.id).await;
        status.is_ok_and(|status| status.state() == ContainerState::ContainerExited)
    }

    /// Returns once the container has been stopped.
    async fn obey(
        &self,
        mut demands: Demands,
        causes: watch::Receiver<Causes>,
        interruption: &mut Option<Interruption>,
    ) {
        let mut pauses = Pauses::polling();
        loop {
            let demand = *demands.borrow_and_update();
            // It may have finished by itself since `wait` last asked.
            if demand != Demand::Run && interruption.is_none() && self.has_exited().await {
                return;
            }
            let is_news = std::mem::replace(interruption, demand.interruption()).is_none();
            let own_way = self.stopping.filter(|_| matches!(demand, Demand::Terminate(_)));
            if let Some(stopping) = own_way.filter(|_| is_news) {
                self.nudge(Nudge::to_stop(stopping, causes.borrow().is_evicted));
            }
            if let Some(terminal) = self.terminal.filter(|_| demand != Demand::Run) {
                terminal.hang_up_shell();
            }
            let grace = if matches!(demand, Demand::Kill(_)) { 0 } else { ENDLESS_GRACE_SECONDS };
            let stopping = async {
                if own_way.is_some() {
                    self.until_vacant().await;
                }
                self.runtime.stop_container(self.id, grace).await
            };
            tokio::select! {
                stopped = stopping, if demand != Demand::Run => {
                    match stopped {
                        Ok(()) => return,
                        Err(_) => pauses.wait().await,
                    }
                }
                changed = demands.changed() => if changed.is_err() {
                    return;
                },
            }
        }
    }

    /// Only a room has to be stopped once its processes have gone. Any other container then ends.
    async fn until_vacant(&self) {
        if !self.is_room {
            return std::future::pending().await;
        }
        let mut pauses = Pauses::polling();
        while !signals::in_container(self.id, true).is_empty() {
            pauses.wait().await;
        }
    }

    fn nudge(&self, nudge: Nudge) {
        let inside = signals::in_container(self.id, self.is_room);
        let main = inside.first().filter(|_| !self.is_room).map(|stat| stat.pid);
        signals::deliver(nudge, &inside, main);
    }

    async fn pass_on(&self, mut nudges: Nudges) -> Infallible {
        while let Some(nudge) = nudges.recv().await {
            self.nudge(nudge);
        }
        std::future::pending().await
    }

    async fn admit(&self, mut guests: Visits<Exec>) -> Infallible {
        while let Some((exec, line)) = guests.recv().await {
            tokio::spawn(self.entrance.clone().serve(exec, line));
        }
        std::future::pending().await
    }

    async fn follow_cpus(&self, mut grants: Grants) -> Infallible {
        while grants.changed().await.is_ok() {
            let cpus = grants.borrow_and_update().cpus.clone();
            if let Some(cpus) = cpus
                && let Err(failure) = self.runtime.pin_container(self.id, &cpus).await
            {
                complain(format_args!("cannot move a container to CPUs {cpus}: {failure}"));
            }
        }
        std::future::pending().await
    }

    async fn sample(&self, usage: &mut Usage) -> Infallible {
        let amount = |number: Option<UInt64Value>| number.map_or(0, |number| number.value);
        loop {
            if let Ok(stats) = self.runtime.stats(self.id).await {
                let nanoseconds = amount(stats.cpu.and_then(|cpu| cpu.usage_core_nano_seconds));
                let bytes = amount(stats.memory.and_then(|memory| memory.working_set_bytes));
                let cpu_time = Span::from_milliseconds(nanoseconds / 1_000_000);
                usage.cpu_time = usage.cpu_time.max(cpu_time);
                usage.peak_memory = usage.peak_memory.max(bytes);
            }
            sleep(SAMPLE_INTERVAL).await;
        }
    }
}
