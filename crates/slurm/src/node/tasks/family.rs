//! A step's processes on this node, which are all the daemon's descendants.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use allot_model::Signal;
use rustix::process::{WaitOptions, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::sleep;

use crate::node::messages::Ending;

const DYING_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Family {
    /// Of the tasks that live, by the ids of their main processes.
    ranks: HashMap<i32, u32>,
    deaths: unix::Signal,
}

impl Family {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { ranks: HashMap::new(), deaths: unix::signal(SignalKind::child())? })
    }

    pub(super) fn add(&mut self, id: u32, rank: u32) {
        self.ranks.insert(id as i32, rank);
    }

    /// `None` once all tasks have ended.
    pub(crate) async fn next_end(&mut self) -> Option<(u32, Ending)> {
        while !self.ranks.is_empty() {
            let Some((id, status)) = wait(WaitOptions::NOHANG).ok()? else {
                self.deaths.recv().await;
                continue;
            };
            if let Some(rank) = self.ranks.remove(&id.as_raw_nonzero().get()) {
                let signal = status.terminating_signal().map(|signal| Ending::Signal(signal as u8));
                return Some((
                    rank,
                    signal.unwrap_or(Ending::Code(status.exit_status().unwrap_or(1) as u8)),
                ));
            }
        }
        None
    }

    pub(crate) async fn until_all_gone(&mut self) {
        while reap() {
            self.deaths.recv().await;
        }
    }
}

/// Collects the dead, and tells whether anybody lives.
fn reap() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            alive => return alive.is_ok(),
        }
    }
}

pub(crate) async fn kill_all() {
    while reap() {
        signal_all(Signal::KILL);
        sleep(DYING_PAUSE).await;
    }
}

pub(crate) fn signal_all(signal: Signal) {
    let Ok(signal) = signal.to_string().parse::<nix::sys::signal::Signal>() else { return };
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat.pid);
    }
    let mut pending = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    while let Some(id) = pending.pop() {
        // It fails if the process has just ended.
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), signal);
        pending.extend(children.remove(&id).unwrap_or_default());
    }
}
