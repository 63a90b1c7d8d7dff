//! Notices a kill for memory that the runtime has missed.
//!
//! Under the systemd driver a container's cgroup goes with its last process, often before
//! containerd has read why that died. The slice above it still counts the kill.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use crate::cgroup::memory_kills_in;

/// Longer than a large container takes to die and be reported. The slice counts all containers'
/// kills, so older ones must not be taken for this one's.
const RECENT: Duration = Duration::from_secs(30);

pub(super) struct MemoryKills {
    events: Option<PathBuf>,
    /// The count of at least [`RECENT`] ago, or from before the container started.
    earlier: AtomicU64,
}

impl MemoryKills {
    pub(super) fn under(cgroup_parent: Option<&str>) -> Self {
        let events = cgroup_parent.and_then(folder_of).map(|slice| slice.join("memory.events"));
        let kills = Self { events, earlier: AtomicU64::new(0) };
        kills.earlier.store(kills.count(), Relaxed);
        kills
    }

    /// Forgets kills as they grow old.
    pub(super) async fn follow(&self) -> Infallible {
        loop {
            let count = self.count();
            sleep(RECENT).await;
            self.earlier.store(count, Relaxed);
        }
    }

    pub(super) fn has_risen(&self) -> bool {
        self.count() > self.earlier.load(Relaxed)
    }

    fn count(&self) -> u64 {
        let events = self.events.as_ref().and_then(|file| fs::read_to_string(file).ok());
        memory_kills_in(&events.unwrap_or_default())
    }
}

/// Each dash in a slice's name stands for a slice above it.
fn folder_of(slice: &str) -> Option<PathBuf> {
    let name = slice.strip_suffix(".slice")?;
    let ends = name.match_indices('-').map(|(dash, _)| dash).chain([name.len()]);
    let mut folder = PathBuf::from("/sys/fs/cgroup");
    folder.extend(ends.map(|end| format!("{}.slice", &name[..end])));
    Some(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_slice_under_those_that_its_name_implies() {
        let expected = "/sys/fs/cgroup/work.slice/work-allot.slice";
        assert_eq!(folder_of("work-allot.slice"), Some(expected.into()));
        assert_eq!(folder_of("/allot"), None);
    }
}
