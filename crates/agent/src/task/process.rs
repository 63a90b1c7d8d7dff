//! Runs a task as plain processes.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::fchown;
use std::time::Duration;

use allot_model::api::OutputStream;
use allot_model::protocol::{Exit, Interruption};
use rustix::pipe::{PipeFlags, fcntl_getpipe_size, pipe_with};
use rustix::process::Signal;
use rustix::thread::CpuSet;
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

use super::family::Family;
use super::output::Output;
use super::spawn::Spawn;
use super::user::User;
use super::{
    ConditionReport, Demands, Fault, Grants, Launch, Orders, Outcome, Trace, dying,
    report_beginning, variables,
};
use crate::backoff::Backoff;
use crate::cgroup::Cgroup;
use crate::cpus::Cpus;
use crate::keeper::deadline::Demand;
use crate::keeper::{complain, or_never};
use crate::log::MAX_DATA_BYTES;

/// In version 1 of cgroups the kernel kills one process, and the rest of the task may hang.
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// An allocation's cgroup, and what its attempts have done to it.
pub(super) struct Enclosure {
    cgroup: Cgroup,
    entrances: Vec<File>,
    /// Processes had to be killed, so no new one can start in it.
    is_sealed: bool,
    peak_memory: u64,
}

impl Enclosure {
    pub(super) fn make(launch: &Launch, trace: &Trace) -> anyhow::Result<Self> {
        let (cgroup, entrances) =
            Cgroup::create(&launch.settings.cgroups, &trace.name, &launch.limits())?;
        if let Some(closed) = &launch.grant.fence {
            cgroup.fence(closed)?;
        }
        Ok(Self { cgroup, entrances, is_sealed: false, peak_memory: 0 })
    }

    pub(super) fn is_reusable(&self) -> bool {
        !self.is_sealed
    }

    /// The cgroup's peak is this attempt's only if it has risen. Otherwise it is a ceiling.
    fn peak_of_attempt(&mut self, largest_process: u64) -> u64 {
        let Some(peak) = self.cgroup.peak_memory() else { return largest_process };
        let earlier = std::mem::replace(&mut self.peak_memory, peak);
        if peak > earlier { peak } else { peak.min(largest_process) }
    }
}

pub(super) async fn run(
    launch: &Launch,
    trace: &Trace,
    user: &User,
    enclosure: &mut Enclosure,
    output: &mut Output,
    Orders { demands, grants }: Orders,
    condition: &ConditionReport,
) -> Result<Outcome, Fault> {
    let affinity = pin(&enclosure.cgroup, launch.grant.cpus.as_ref())?;
    let (mut stdout_pipe, stdout) = Pipe::open(OutputStream::Stdout, user)?;
    let (mut stderr_pipe, stderr) = Pipe::open(OutputStream::Stderr, user)?;
    let scratch = trace.scratch.to_string_lossy();
    let workdir = launch.start.workdir.as_deref().unwrap_or(&scratch);
    variables::write_host_file(launch, &trace.scratch)?;
    let variables = variables::for_process(launch, user, &scratch, workdir);
    let command = &launch.start.command;

    let deaths = unix::signal(SignalKind::child())?;
    let cgroup_entrances = &enclosure.entrances;
    let spawn =
        Spawn { command, variables, workdir, user, cgroup_entrances, affinity, stdout, stderr };
    let (leader, program) = spawn.spawn()?;
    let family = Family::new(leader);
    let memory_limit = launch.limits().memory;
    let supervisor = Supervisor { family, enclosure, memory_limit, deaths, demands, grants };
    let outcome = tokio::select! {
        outcome = supervisor.run(condition) => outcome,
        never = report_beginning(condition) => match never {},
        never = pump([&mut stdout_pipe, &mut stderr_pipe], output) => match never {},
    };
    stdout_pipe.drain(output);
    stderr_pipe.drain(output);
    let has_failed = outcome.exit != Exit::Code(0) && outcome.interruption.is_none();
    if let Some(fault) = program.line_end_fault().filter(|_| has_failed) {
        output.remark(&format!("{} {fault}", command[0]));
    }
    Ok(outcome)
}

/// Returns the affinity that must do instead, if the cgroup cannot hold the task to its CPUs.
fn pin(cgroup: &Cgroup, cpus: Option<&Cpus>) -> anyhow::Result<Option<CpuSet>> {
    match cpus {
        Some(cpus) if !cgroup.pin(cpus)? => Ok(Some(cpus.mask())),
        _ => Ok(None),
    }
}

struct Supervisor<'a> {
    family: Family,
    enclosure: &'a mut Enclosure,
    memory_limit: Option<u64>,
    deaths: unix::Signal,
    demands: Demands,
    grants: Grants,
}

impl Supervisor<'_> {
    async fn run(mut self, condition: &ConditionReport) -> Outcome {
        let interruption = self.wait().await;
        let mut backoff = Backoff::POLL;
        let killing = async {
            while self.family.reap() {
                self.enclosure.is_sealed = true;
                self.enclosure.cgroup.seal();
                self.family.signal(Signal::KILL);
                backoff.wait().await;
            }
        };
        dying(killing, condition).await;
        let interruption = interruption.or_else(|| self.out_of_memory());
        let mut usage = self.family.usage();
        usage.peak_memory = self.enclosure.peak_of_attempt(usage.peak_memory);
        let exit = self.family.exit.unwrap_or_else(|| Exit::Lost("its status went missing".into()));
        Outcome { exit, interruption, usage }
    }

    /// Returns when it is time to kill whatever is left. After SIGTERM the leader's death is not
    /// that time: it is often a shell, whose children need the grace to save their work.
    async fn wait(&mut self) -> Option<Interruption> {
        let mut interruption = None;
        while self.family.reap() && (self.family.exit.is_none() || interruption.is_some()) {
            let demand = *self.demands.borrow_and_update();
            match demand {
                Demand::Kill(why) => return Some(why),
                Demand::Terminate(why) if interruption.is_none() => {
                    interruption = Some(why);
                    self.family.signal(Signal::TERM);
                }
                _ => {}
            }
            let must_check_memory = self.memory_limit.is_some() && interruption.is_none();
            tokio::select! {
                _ = self.deaths.recv() => {}
                Ok(()) = self.demands.changed() => {}
                Ok(()) = self.grants.changed() => self.follow_cpus(),
                () = sleep(MEMORY_CHECK_INTERVAL), if must_check_memory => {
                    if let Some(why) = self.out_of_memory() {
                        return Some(why);
                    }
                }
            }
        }
        interruption
    }

    fn follow_cpus(&self) {
        match pin(&self.enclosure.cgroup, self.grants.borrow().cpus.as_ref()) {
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

struct Pipe {
    stream: OutputStream,
    /// Absent once every writer has closed it.
    end: Option<Receiver>,
    buffer: Vec<u8>,
}

/// Loses nothing if it is cancelled.
async fn pump([stdout, stderr]: [&mut Pipe; 2], output: &mut Output) -> Infallible {
    loop {
        output.wait_for_room().await;
        tokio::select! {
            _ = or_never(stdout.end.as_ref().map(Receiver::readable)) => {}
            _ = or_never(stderr.end.as_ref().map(Receiver::readable)) => {}
        }
        stdout.pass_on(output);
        stderr.pass_on(output);
        // A task that prints without end must not keep the keeper from its deadlines.
        tokio::task::yield_now().await;
    }
}

impl Pipe {
    /// Also returns the task's end, which it owns so that it can open `/dev/stdout`.
    fn open(stream: OutputStream, user: &User) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = pipe_with(PipeFlags::CLOEXEC)?;
        if !user.is_the_agent() {
            fchown(&theirs, Some(user.uid), Some(user.gid))?;
        }
        let end = Some(Receiver::from_owned_fd(ours)?);
        Ok((Self { stream, end, buffer: Vec::with_capacity(MAX_DATA_BYTES) }, theirs))
    }

    fn pass_on(&mut self, output: &mut Output) {
        let Some(end) = &self.end else { return };
        self.buffer.clear();
        match end.try_read_buf(&mut self.buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.end = None,
            Ok(_) => output.write(self.stream, &self.buffer),
        }
    }

    /// Takes what the pipe holds now. Its end may never come, if the task handed it to a daemon.
    fn drain(mut self, output: &mut Output) {
        let Some(end) = &self.end else { return };
        self.buffer.clear();
        self.buffer.reserve(fcntl_getpipe_size(end).unwrap_or(0));
        if rustix::io::read(end, rustix::buffer::spare_capacity(&mut self.buffer)).is_ok() {
            output.write(self.stream, &self.buffer);
        }
    }
}
