//! A task's processes, which are all the keeper's descendants.
//!
//! A signal is never sent to a bare process id, which may have passed to a stranger. It goes
//! through the same handle on `/proc/PID` that showed the process to be ours.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use allot_model::Span;
use allot_model::protocol::{Exit, Usage};
use procfs::process::{Process, Stat, all_processes};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::sync::oneshot;

use super::{Nudge, signals};

pub(super) struct Family {
    /// The id of the task's main process. A room has none.
    leader: Option<u32>,
    /// The leader's exit, which stands for the task's.
    pub(super) exit: Option<Exit>,
    /// Who waits for each command that a client runs beside the task.
    guests: HashMap<u32, oneshot::Sender<Exit>>,
    cpu_time: Duration,
    largest_resident_bytes: u64,
}

enum Reaped {
    Child(u32, ExitStatus, libc::rusage),
    AllAlive,
    NoneLeft,
}

impl Family {
    pub(super) fn new(leader: Option<u32>) -> Self {
        Self {
            leader,
            exit: None,
            guests: HashMap::new(),
            cpu_time: Duration::ZERO,
            largest_resident_bytes: 0,
        }
    }

    pub(super) fn await_guest(&mut self, id: u32) -> oneshot::Receiver<Exit> {
        let (sender, exit) = oneshot::channel();
        self.guests.insert(id, sender);
        exit
    }

    /// Collects the dead, and tells whether anybody lives.
    pub(super) fn reap(&mut self) -> bool {
        loop {
            match reap_one() {
                Reaped::AllAlive => return true,
                Reaped::NoneLeft => return false,
                Reaped::Child(id, status, usage) => {
                    let exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
                    if Some(id) == self.leader && self.exit.is_none() {
                        self.exit = exit;
                    } else if let Some((guest, exit)) = self.guests.remove(&id).zip(exit) {
                        let _ = guest.send(exit);
                    }
                    self.cpu_time += cpu_time_in(&usage);
                    let resident = usage.ru_maxrss as u64 * 1024;
                    self.largest_resident_bytes = self.largest_resident_bytes.max(resident);
                }
            }
        }
    }

    /// Of those that have been reaped. The peak is that of the largest single process.
    pub(super) fn usage(&self) -> Usage {
        let cpu_time = Span::from_duration(self.cpu_time);
        let bytes = self.largest_resident_bytes;
        Usage { cpu_time, peak_memory: bytes, largest_process: Some(bytes), ..Usage::default() }
    }

    pub(super) fn kill(&self) {
        visit_descendants(|process, _| send(process, Signal::KILL));
    }

    /// Returns whether any process got it.
    pub(super) fn nudge(&self, nudge: Nudge) -> bool {
        let mut all = Vec::new();
        visit_descendants(|_, stat| all.push(stat.clone()));
        let main = self.leader.filter(|_| self.exit.is_none()).map(|id| id as i32);
        signals::deliver(nudge, &all, main)
    }

    /// Sets the affinity of every thread.
    pub(super) fn move_to(&self, cpus: &CpuSet) {
        visit_descendants(|process, _| {
            for thread in process.tasks().into_iter().flatten().flatten() {
                let _ = sched_setaffinity(Pid::from_raw(thread.tid), cpus);
            }
        });
    }
}

/// Parents first. A process that is born meanwhile is missed.
fn visit_descendants(mut visit: impl FnMut(&Process, &Stat)) {
    let mut children: HashMap<i32, Vec<(i32, u64)>> = HashMap::new();
    for stat in processes().filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push((stat.pid, stat.starttime));
    }
    let mut pending = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    while let Some((id, born)) = pending.pop() {
        if let Ok(process) = Process::new(id)
            && let Some(stat) = process.stat().ok().filter(|stat| stat.starttime == born)
        {
            visit(&process, &stat);
        }
        pending.extend(children.remove(&id).unwrap_or_default());
    }
}

/// Kills the living processes of the machine that are `ours`, and returns how many there were.
pub(super) fn kill_all(is_ours: impl Fn(&Process) -> bool) -> usize {
    // A process whose first thread has exited looks like a zombie while the others work on.
    let lives = |process: &Process| {
        process.stat().is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1)
    };
    let mut count = 0;
    for process in processes().filter(|process| is_ours(process) && lives(process)) {
        send(&process, Signal::KILL);
        count += 1;
    }
    count
}

pub(super) fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

/// It fails only if the process has gone, or is beyond our rights and must be waited for.
pub(super) fn send(process: &Process, signal: Signal) {
    if let Ok(handle) = process.open_relative(".") {
        let _ = pidfd_send_signal(handle, signal);
    }
}

#[allow(unsafe_code)]
fn reap_one() -> Reaped {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, and `wait4` writes only to the two places it is given.
    let (id, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG | libc::__WALL, &mut usage), usage)
    };
    match id {
        0 => Reaped::AllAlive,
        ..0 => Reaped::NoneLeft,
        id => Reaped::Child(id as u32, ExitStatus::from_raw(status), usage),
    }
}

/// Of all the children that this keeper has ever reaped, and of theirs.
#[allow(unsafe_code)]
pub(super) fn reaped_cpu_time() -> Duration {
    // SAFETY: `rusage` is plain integers, and `getrusage` writes only to the place it is given.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    cpu_time_in(&usage)
}

fn cpu_time_in(usage: &libc::rusage) -> Duration {
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
