//! Runs a task as plain processes.

use std::fs::File;
use std::time::Duration;

use allot_model::Audience;
use allot_model::api::channel::{Control, Exec};
use allot_model::protocol::{Exit, Interruption};
use rustix::thread::CpuSet;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

use super::allocation::Setting;
use super::family::{self, Family};
use super::guest::{self, Guest};
use super::output::Output;
use super::pipes::{Pipes, Streams};
use super::program::Program;
use super::shell_settings::ShellSettings;
use super::spawn::Spawn;
use super::user::User;
use super::{
    Fault, Intent, Launch, Nudge, Orders, Outcome, Trace, dying, report_beginning, script, signals,
    variables,
};
use crate::cgroup::{Cgroup, Counters};
use crate::complaint::complain;
use crate::cpus::Cpus;
use crate::deadline::Demand;
use crate::line::Line;
use crate::measure::{Members, Site};
use crate::waiting::Pauses;

/// In version 1 of cgroups the kernel kills one process, and the rest of the task may hang.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// An allocation's cgroup, and what its attempts have done to it.
pub(super) struct Enclosure {
    cgroup: Cgroup,
    entrances: Vec<File>,
    /// Processes had to be killed, so no new one can start in it.
    is_sealed: bool,
    peak_memory: u64,
    /// What this keeper had reaped before the cgroup was made.
    earlier_cpu_time: Duration,
}

impl Enclosure {
    pub(super) fn make(launch: &Launch, trace: &Trace) -> anyhow::Result<Self> {
        let (cgroup, entrances) =
            Cgroup::create(&launch.settings.cgroups, &trace.name, &launch.limits())?;
        if let Some(closed) = &launch.grant.fence {
            cgroup.fence(closed)?;
        }
        let earlier_cpu_time = family::reaped_cpu_time();
        Ok(Self { cgroup, entrances, is_sealed: false, peak_memory: 0, earlier_cpu_time })
    }

    /// Files that were left in memory, as in `/dev/shm`, would count against the next attempt's limit.
    pub(super) fn is_reusable(&self, memory_limit: Option<u64>) -> bool {
        let is_notable = |bytes| memory_limit.is_some_and(|limit| bytes > limit / 8);
        let is_burdened =
            is_notable(self.peak_memory) && self.cgroup.used_memory().is_some_and(is_notable);
        !self.is_sealed && !is_burdened
    }

    /// The cgroup's peak is this attempt's only if it has risen. Otherwise it is a ceiling.
    fn peak_of_attempt(&mut self, largest_process: u64) -> u64 {
        let Some(peak) = self.cgroup.peak_memory() else { return largest_process };
        let earlier = std::mem::replace(&mut self.peak_memory, peak);
        if peak > earlier { peak } else { peak.min(largest_process) }
    }
}

/// Starts commands where the task runs, and as it does.
pub(super) struct Spawner<'a> {
    launch: &'a Launch,
    trace: &'a Trace,
    pub(super) user: &'a User,
    enclosure: &'a Enclosure,
    cpus: Option<Cpus>,
}

impl<'a> Spawner<'a> {
    fn new(
        Setting { launch, trace, user, .. }: Setting<'a>,
        enclosure: &'a Enclosure,
        orders: &Orders,
    ) -> Self {
        Self { launch, trace, user, enclosure, cpus: orders.grants.borrow().cpus.clone() }
    }

    /// `terminal` is for `TERM`.
    pub(super) fn spawn(
        &self,
        command: &[String],
        terminal: Option<&str>,
        streams: Streams,
    ) -> Result<(u32, Program), Fault> {
        let Self { launch, trace, user, enclosure, .. } = *self;
        let affinity = pin(&enclosure.cgroup, self.cpus.as_ref())?;
        let scratch = trace.scratch.to_string_lossy();
        let workdir = launch.start.workdir.as_deref().unwrap_or(&scratch);
        let mut variables = variables::for_process(launch, user, &scratch, workdir);
        if let Some(name) = terminal {
            variables.insert("TERM".into(), name.into());
        }
        let cgroup_entrances = &enclosure.entrances;
        let shell_settings = ShellSettings::of(launch)?;
        Spawn {
            command,
            variables,
            workdir,
            user,
            cgroup_entrances,
            affinity,
            shell_settings,
            streams,
        }
        .spawn()
    }
}

pub(super) async fn run(
    setting: Setting<'_>,
    enclosure: &mut Enclosure,
    output: &mut Output,
    orders: Orders,
) -> Result<Outcome, Fault> {
    let Setting { launch, trace, user, source, condition, .. } = setting;
    let site = site_of(setting, enclosure);
    let (mut pipes, streams) = Pipes::open(source, user)?;
    script::furnish(launch, &trace.scratch)?;
    let command = script::command(&launch.start, &trace.scratch.to_string_lossy());
    let deaths = unix::signal(SignalKind::child())?;
    let spawn = || Spawner::new(setting, enclosure, &orders).spawn(&command, None, streams);
    let (leader, program) = (!launch.start.is_room()).then(spawn).transpose()?.unzip();
    let (family, memory_limit) = (Family::new(leader), launch.limits().memory);
    let supervisor =
        Supervisor { setting, family, enclosure, memory_limit, deaths, orders, informed_by: None };
    let outcome = tokio::select! {
        outcome = supervisor.run() => outcome,
        never = report_beginning(condition, site) => match never {},
        never = pipes.pump(output) => match never {},
    };
    pipes.drain(output);
    let has_failed = outcome.exit != Exit::Code(0) && outcome.interruption.is_none();
    if let Some(fault) = program.filter(|_| has_failed).and_then(|it| it.line_end_fault()) {
        output.remark(&format!("{} {fault}", command[0]));
    }
    Ok(outcome)
}

/// Call it before the attempt's first process starts. Only an attempt that lasts needs the result.
fn site_of<'a>(
    setting: Setting<'a>,
    enclosure: &Enclosure,
) -> impl FnOnce() -> Option<Site> + use<'a> {
    let earlier_cpu_time = family::reaped_cpu_time();
    let inherited_cpu_time = earlier_cpu_time.saturating_sub(enclosure.earlier_cpu_time);
    move || {
        let members = Members::Under { keeper: std::process::id(), earlier_cpu_time };
        let counters = Counters::of_task(&setting.launch.settings.cgroups, &setting.trace.name);
        Some(Site { inherited_cpu_time, ..setting.site(members, counters) })
    }
}

/// Returns the affinity that must do instead, if the cgroup cannot hold the task to its CPUs.
fn pin(cgroup: &Cgroup, cpus: Option<&Cpus>) -> anyhow::Result<Option<CpuSet>> {
    match cpus {
        Some(cpus) if !cgroup.pin(cpus)? => Ok(Some(cpus.mask())),
        _ => Ok(None),
    }
}

struct Supervisor<'a> {
    setting: Setting<'a>,
    family: Family,
    enclosure: &'a mut Enclosure,
    memory_limit: Option<u64>,
    deaths: unix::Signal,
    orders: Orders,
    /// The last signal that all processes got, to act on it and go on.
    informed_by: Option<i32>,
}

impl Supervisor<'_> {
    async fn run(mut self) -> Outcome {
        let interruption = self.wait().await;
        let mut pauses = Pauses::polling();
        let killing = async {
            while self.family.reap() {
                self.enclosure.is_sealed = true;
                self.enclosure.cgroup.seal();
                self.family.kill();
                pauses.wait().await;
            }
        };
        dying(killing, self.setting.condition).await;
        let interruption = interruption.or_else(|| self.out_of_memory());
        let mut usage = self.family.usage();
        usage.peak_memory = self.enclosure.peak_of_attempt(usage.peak_memory);
        let exit = self.family.exit.unwrap_or_else(|| match self.setting.launch.start.is_room() {
            true => Exit::Code(0),
            false => Exit::Lost("its status went missing".into()),
        });
        Outcome { exit, interruption, usage }
    }

    /// Whether it is time to kill whatever is left. A leader that dies of a stop or a warning to all
    /// is often a shell, whose children need time to save their work.
    fn is_over(&mut self, is_stopping: bool, main_only: bool) -> bool {
        let (has_processes, is_room) = (self.family.reap(), self.setting.launch.start.is_room());
        let has_lost_leader = self.family.exit.is_some();
        let has_died_of_warning = self.family.exit == self.informed_by.map(Exit::Signal);
        match is_stopping {
            true => !has_processes || main_only && has_lost_leader,
            false => !is_room && (!has_processes || has_lost_leader && !has_died_of_warning),
        }
    }

    async fn wait(&mut self) -> Option<Interruption> {
        let (mut interruption, mut main_only) = (None, false);
        while !self.is_over(interruption.is_some(), main_only) {
            let demand = *self.orders.demands.borrow_and_update();
            match demand {
                Demand::Kill(why) => return Some(why),
                Demand::Terminate(why) if interruption.is_none() => {
                    interruption = Some(why);
                    main_only = self.ask_to_stop() == Audience::Main;
                    continue;
                }
                _ => {}
            }
            let must_check_memory = self.memory_limit.is_some() && interruption.is_none();
            tokio::select! {
                _ = self.deaths.recv() => {}
                Ok(()) = self.orders.demands.changed() => {}
                Ok(()) = self.orders.grants.changed() => self.follow_cpus(),
                Some(nudge) = self.orders.nudges.recv() => self.pass_on(nudge),
                Some((exec, line)) = self.orders.guests.recv() => self.admit(&exec, line),
                () = sleep(MEMORY_CHECK_INTERVAL), if must_check_memory => {
                    if let Some(why) = self.out_of_memory() {
                        return Some(why);
                    }
                }
            }
        }
        interruption
    }

    /// Returns who was asked.
    fn ask_to_stop(&self) -> Audience {
        let start = &self.setting.launch.start;
        let stopping = start.stopping.unwrap_or_default();
        let mut nudge = Nudge::to_stop(stopping, self.orders.causes.borrow().is_evicted);
        // With no step to warn, it would idle through its grace. A gang's steps may be elsewhere.
        if !self.family.nudge(nudge) && start.rooms.is_empty() {
            nudge = Nudge::to_stop(stopping, false);
            self.family.nudge(nudge);
        }
        nudge.audience
    }

    fn pass_on(&mut self, nudge: Nudge) {
        self.family.nudge(nudge);
        if nudge.intent == Intent::Inform && nudge.audience == Audience::All {
            self.informed_by = signals::number_of(nudge);
        }
    }

    fn admit(&mut self, exec: &Exec, line: Line) {
        match Guest::start(exec, &Spawner::new(self.setting, self.enclosure, &self.orders)) {
            Ok(guest) => {
                let exit = self.family.await_guest(guest.leader());
                tokio::spawn(guest.serve(line, guest::opened(self.setting.launch), exit))
            }
            Err(fault) => tokio::spawn(line.end_with(Control::failed(fault))),
        };
    }

    fn follow_cpus(&self) {
        match pin(&self.enclosure.cgroup, self.orders.grants.borrow().cpus.as_ref()) {
            Ok(Some(affinity)) => self.family.move_to(&affinity),
            Ok(None) => {}
            Err(error) => complain(format_args!("{error:#}")),
        }
    }

    fn out_of_memory(&self) -> Option<Interruption> {
        let limit = self.memory_limit;
        self.enclosure.cgroup.ran_out_of_memory().then_some(Interruption::OutOfMemory { limit })
    }
}
