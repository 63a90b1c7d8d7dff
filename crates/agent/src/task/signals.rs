//! Which of a task's processes get a signal.

use std::collections::HashSet;

use allot_model::Audience;
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal};

use super::family::{processes, send};
use super::{Intent, Nudge};

/// `main` is the id of the main process among `all`, if that lives. Parents come before their
/// children there. Returns whether any process got the signal.
pub(super) fn deliver(nudge: Nudge, all: &[Stat], main: Option<i32>) -> bool {
    let Some(signal) = number_of(nudge).and_then(Signal::from_named_raw) else { return false };
    let parents: HashSet<_> = all.iter().map(|stat| stat.ppid).collect();
    // A shell or a launcher that died of it would take with it the program that it is meant for.
    let is_spared = |stat: &Stat| {
        let has_handler = stat.sigcatch & (1 << (signal.as_raw() - 1)) != 0;
        nudge.intent == Intent::Inform && parents.contains(&stat.pid) && !has_handler
    };
    let (mut under_main, mut has_sent) = (HashSet::new(), false);
    for stat in all {
        if Some(stat.pid) == main || under_main.contains(&stat.ppid) {
            under_main.insert(stat.pid);
        }
        let is_meant = match nudge.audience {
            Audience::All => !is_spared(stat),
            Audience::Main => Some(stat.pid) == main,
            Audience::Steps => !is_spared(stat) && !under_main.contains(&stat.pid),
        };
        if is_meant && let Some(process) = still_living(stat) {
            has_sent = true;
            send(&process, signal);
            if nudge.intent == Intent::Stop {
                reinforce_stop(&process, stat, signal);
            }
        }
    }
    has_sent
}

pub(super) fn number_of(nudge: Nudge) -> Option<i32> {
    nudge.signal.to_string().parse::<nix::sys::signal::Signal>().ok().map(|named| named as i32)
}

/// A runtime has no call for signals. A container's cgroup bears its id, and its main process, the
/// oldest there, comes first. That of a room only idles, and is left out with its children.
pub(super) fn in_container(id: &str, is_room: bool) -> Vec<Stat> {
    // CRI-O gives its monitor, conmon, a cgroup with the same id in its name.
    let is_its_own = |path: &str| path.contains(id) && !path.contains("conmon");
    let is_inside = |process: &Process| {
        process.cgroups().into_iter().flatten().any(|cgroup| is_its_own(&cgroup.pathname))
    };
    let inside = processes().filter(is_inside).filter_map(|process| process.stat().ok());
    let mut inside = Vec::from_iter(inside);
    inside.sort_by_key(|stat| (stat.starttime, stat.pid));
    if let Some(idler) = inside.first().map(|stat| stat.pid).filter(|_| is_room) {
        inside.retain(|stat| stat.pid != idler && stat.ppid != idler);
    }
    inside
}

/// Its id may have gone to another process since `stat` was read.
fn still_living(stat: &Stat) -> Option<Process> {
    let is_the_same = |now: Stat| now.starttime == stat.starttime;
    Process::new(stat.pid).ok().filter(|process| process.stat().is_ok_and(is_the_same))
}

fn reinforce_stop(process: &Process, stat: &Stat, signal: Signal) {
    if signal == Signal::TERM && is_shell(stat) {
        send(process, Signal::HUP);
    }
    // Only a stopped process needs this to act on the signal. Another may be woken by it in such a
    // way that its handler for the first does not run in time.
    if stat.state == 'T' {
        send(process, Signal::CONT);
    }
}

/// An interactive shell takes no notice of SIGTERM. It shows itself by doing job control, for which
/// it must ignore SIGTTOU.
fn is_shell(stat: &Stat) -> bool {
    stat.tty_nr != 0 && stat.sigignore & (1 << (libc::SIGTTOU - 1)) != 0
}

pub(super) fn hang_up_if_shell(id: Pid) {
    if let Ok(process) = Process::new(id.as_raw_nonzero().get())
        && process.stat().is_ok_and(|stat| is_shell(&stat))
    {
        send(&process, Signal::HUP);
    }
}
