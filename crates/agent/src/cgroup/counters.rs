//! The files in which the kernel counts what a cgroup's processes use.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::place::cgroup_of;
use super::{Controller, Layout, Version};

/// Each is absent where no cgroup keeps that count.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counters {
    cpu: Option<Counter>,
    memory: Option<Counter>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Counter {
    version: Version,
    file: PathBuf,
}

impl Counters {
    /// Version 1 counts CPU time only where `cpuacct` is mounted together with `cpu`.
    pub(crate) fn of_task(layout: &Layout, name: &str) -> Self {
        let folder =
            |controller| layout.with(controller).map(|it| (it.version, it.parent.join(name)));
        Self::find(folder(Controller::Cpu), folder(Controller::Memory))
    }

    /// Those of the cgroups that `process` is in, as far as their paths bear the container's `id`.
    pub(crate) fn of_container(process: &Process, id: &str) -> Self {
        let folder = |controller| {
            let place = cgroup_of(process, Some(controller)).or_else(|_| cgroup_of(process, None));
            let (version, folder) = place.map(|place| (place.version, place.folder())).ok()?;
            let is_named = |path: &&Path| path.to_string_lossy().contains(id);
            Some((version, folder.ancestors().take_while(is_named).last()?.to_owned()))
        };
        Self::find(folder("cpuacct"), folder("memory"))
    }

    fn find(cpu: Option<(Version, PathBuf)>, memory: Option<(Version, PathBuf)>) -> Self {
        let counter = |place: Option<(Version, PathBuf)>, v1_file, v2_file| {
            let (version, folder) = place?;
            let file = folder.join(if version == Version::V1 { v1_file } else { v2_file });
            file.exists().then_some(Counter { version, file })
        };
        Self {
            cpu: counter(cpu, "cpuacct.usage", "cpu.stat"),
            memory: counter(memory, "memory.stat", "memory.stat"),
        }
    }

    pub(crate) fn counts_cpu(&self) -> bool {
        self.cpu.is_some()
    }

    pub(crate) fn counts_memory(&self) -> bool {
        self.memory.is_some()
    }

    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        let counter = self.cpu.as_ref()?;
        match counter.version {
            Version::V1 => counter.read()?.trim().parse().ok().map(Duration::from_nanos),
            Version::V2 => sum(&counter.read()?, &["usage_usec "]).map(Duration::from_micros),
        }
    }

    /// In bytes: what the kernel could not drop. Files in a tmpfs are among that, as `shmem`.
    pub(crate) fn working_memory(&self) -> Option<u64> {
        let counter = self.memory.as_ref()?;
        let kinds: &[_] = match counter.version {
            Version::V1 => &["total_rss ", "total_shmem "],
            Version::V2 => {
                &["anon ", "shmem ", "kernel_stack ", "pagetables ", "sock ", "slab_unreclaimable "]
            }
        };
        sum(&counter.read()?, kinds)
    }
}

impl Counter {
    /// In one call, which gives all of such a file. This runs for each task at each look.
    fn read(&self) -> Option<String> {
        let mut bytes = [0; 8192];
        let length = File::open(&self.file).ok()?.read(&mut bytes).ok()?;
        str::from_utf8(&bytes[..length]).ok().map(str::to_owned)
    }
}

/// Of the numbers that follow `keys` at the start of a line, if there is any.
fn sum(text: &str, keys: &[&str]) -> Option<u64> {
    let number = |line: &str| keys.iter().find_map(|key| line.strip_prefix(key))?.parse().ok();
    text.lines().filter_map(number).take(keys.len()).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names and units are those of the kernel's documentation for each version.
    #[test]
    fn both_versions_give_cpu_time_and_memory_without_file_cache() {
        let v1_memory = "cache 900\nrss 1\ntotal_cache 900\ntotal_rss 70\ntotal_rss_huge 60\n\
            total_shmem 30\n";
        let v2_memory = "anon 60\nfile 900\nkernel_stack 4\npagetables 3\nsock 2\nshmem 30\n\
            anon_thp 50\nslab_reclaimable 80\nslab_unreclaimable 1\n";
        for (version, cpu_file, cpu, memory) in [
            (Version::V1, "cpuacct.usage", "1500000000\n", v1_memory),
            (Version::V2, "cpu.stat", "usage_usec 1500000\nuser_usec 7\n", v2_memory),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let place = || Some((version, folder.path().to_owned()));
            assert_eq!(Counters::find(place(), place()), Counters::default());
            std::fs::write(folder.path().join(cpu_file), cpu).unwrap();
            std::fs::write(folder.path().join("memory.stat"), memory).unwrap();

            let counters = Counters::find(place(), place());

            assert_eq!(counters.cpu_time(), Some(Duration::from_millis(1500)));
            assert_eq!(counters.working_memory(), Some(100));
        }
    }
}
