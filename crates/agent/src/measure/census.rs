//! Counts what tasks use from `/proc`, where no cgroup does.
//!
//! A machine has thousands of processes that are no task's, so each is read once, to learn its
//! parent. After that a look costs one listing, and a file or two for each process of a task.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Census {
    processes: HashMap<u32, Known>,
    children: HashMap<u32, Vec<u32>>,
}

#[derive(Clone, Copy)]
struct Known {
    /// Of its folder. It tells the process from an earlier one with the same id.
    inode: u64,
    parent: u32,
    /// Its resident pages when they were last sorted, and how many bytes of them were not of files.
    memory: Option<(u64, u64)>,
}

/// The fields of `/proc/PID/stat` that matter here. Reading them all costs several times as much.
struct Stat {
    parent: u32,
    own_ticks: u64,
    /// Of the children that it has reaped, and of theirs.
    reaped_ticks: u64,
    resident_pages: u64,
}

impl Census {
    pub(super) fn refresh(&mut self) {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let listed: HashMap<u32, u64> = entries
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
            .collect();
        let earlier = std::mem::take(&mut self.processes);
        let unchanged = |id| earlier.get(&id).filter(|known| listed.get(&id) == Some(&known.inode));
        self.children.clear();
        for (&id, &inode) in &listed {
            // An orphan has a new parent.
            let known = unchanged(id).filter(|it| it.parent == 0 || unchanged(it.parent).is_some());
            let learn = || Some(Known { inode, parent: Stat::of(id)?.parent, memory: None });
            if let Some(known) = known.copied().or_else(learn) {
                self.children.entry(known.parent).or_default().push(id);
                self.processes.insert(id, known);
            }
        }
    }

    /// The CPU time of all descendants of `keeper`, dead or alive, and if `with_memory` their bytes.
    pub(super) fn under(&mut self, keeper: u32, with_memory: bool) -> Option<(Duration, u64)> {
        let (mut ticks, mut bytes) = (Stat::of(keeper)?.reaped_ticks, 0);
        // Parents come first, so that one who is reaped meanwhile is not counted twice.
        let mut pending = self.children.remove(&keeper).unwrap_or_default();
        while let Some(id) = pending.pop() {
            pending.extend(self.children.remove(&id).unwrap_or_default());
            let Some(stat) = Stat::of(id) else { continue };
            ticks += stat.own_ticks + stat.reaped_ticks;
            if with_memory {
                bytes += self.memory_of(id, stat.resident_pages).unwrap_or(0);
            }
        }
        Some((Duration::from_millis(ticks * 1000 / procfs::ticks_per_second()), bytes))
    }

    fn memory_of(&mut self, id: u32, resident_pages: u64) -> Option<u64> {
        let known = self.processes.get_mut(&id)?;
        if known.memory.is_none_or(|(pages, _)| pages != resident_pages) {
            let status = read(id, "status")?;
            let kibibytes = |key| {
                let (_, rest) = status.split_once(key)?;
                rest.split_ascii_whitespace().next()?.parse::<u64>().ok()
            };
            let bytes = (kibibytes("\nRssAnon:")? + kibibytes("\nRssShmem:")?) * 1024;
            known.memory = Some((resident_pages, bytes));
        }
        known.memory.map(|(_, bytes)| bytes)
    }
}

/// The process itself, its parent, and so on.
pub(super) fn lineage(id: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(id), |id| Some(Stat::of(*id)?.parent))
}

impl Stat {
    fn of(id: u32) -> Option<Self> {
        let text = read(id, "stat")?;
        // The second field is the program's name, which may hold anything.
        let fields = Vec::from_iter(text.rsplit_once(") ")?.1.split(' ').take(22));
        // As proc_pid_stat(5) numbers them.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent: field(4)? as u32,
            own_ticks: field(14)? + field(15)?,
            reaped_ticks: field(16)? + field(17)?,
            resident_pages: field(24)?,
        })
    }
}

/// In one call, which gives as much of such a file as is needed.
fn read(id: u32, file: &str) -> Option<String> {
    let mut bytes = [0; 16_384];
    let length = File::open(format!("/proc/{id}/{file}")).ok()?.read(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}
