//! One attempt's cgroup, in each hierarchy that has a controller of ours.

mod layout;
mod limits;
mod place;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use self::layout::{Controller, Hierarchy, Version};
pub(crate) use self::layout::{Layout, own_memory_limit};
pub(crate) use self::limits::{CPU_PERIOD, Limits};

pub(crate) struct Cgroup<'a> {
    layout: &'a Layout,
    name: &'a str,
}

impl<'a> Cgroup<'a> {
    /// Also returns the files to which a process with one thread writes `0` to enter.
    pub(crate) fn create(
        layout: &'a Layout,
        name: &'a str,
        limits: &Limits,
    ) -> Result<(Self, Vec<File>)> {
        let create = |hierarchy: &Hierarchy| {
            let folder = hierarchy.parent.join(name);
            fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
            for controller in &hierarchy.controllers {
                for setting in limits.settings(hierarchy.version, *controller) {
                    setting.apply(&folder)?;
                }
            }
            // Moving a thread skips a lock for which moving a process waits milliseconds.
            let entrance = match hierarchy.version {
                Version::V1 => "tasks",
                Version::V2 => "cgroup.procs",
            };
            Ok(File::options().write(true).open(folder.join(entrance))?)
        };
        let entrances = layout.hierarchies.iter().map(create).collect::<Result<_>>()?;
        Ok((Self { layout, name }, entrances))
    }

    /// Keeps processes that fork without end from outrunning the signals that follow.
    pub(crate) fn seal(&self) {
        for hierarchy in &self.layout.hierarchies {
            seal(&hierarchy.parent.join(self.name));
        }
    }

    pub(crate) fn ran_out_of_memory(&self) -> bool {
        let events = self.read_memory("memory.oom_control", "memory.events").unwrap_or_default();
        events.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"))
    }

    pub(crate) fn peak_memory(&self) -> Option<u64> {
        self.read_memory("memory.max_usage_in_bytes", "memory.peak")?.trim().parse().ok()
    }

    fn read_memory(&self, v1_file: &str, v2_file: &str) -> Option<String> {
        let hierarchy = self.layout.with(Controller::Memory)?;
        let file = if hierarchy.version == Version::V1 { v1_file } else { v2_file };
        fs::read_to_string(hierarchy.parent.join(self.name).join(file)).ok()
    }
}

/// As [`Cgroup::seal`]. Which of the files exist depends on the hierarchy and the kernel.
pub(crate) fn seal(folder: &Path) {
    let _ = write(&folder.join("pids.max"), "0");
    let _ = write(&folder.join("cgroup.kill"), "1");
}

/// Removes an empty cgroup, with any that its task made under it.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    if fs::remove_dir(folder).is_ok() {
        return Ok(());
    }
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    paths.filter(|path: &PathBuf| path.is_dir()).try_for_each(|child| remove(&child))?;
    fs::remove_dir(folder)
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(file)?.write_all(value.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;

    /// Needs no controller, so it also runs where the controllers belong to version 1.
    #[test]
    #[ignore = "needs root and a cgroup2 mount; .ci/agent runs it"]
    fn sealing_a_version_2_cgroup_kills_its_members() {
        let parent = place::own_cgroup(None).unwrap().folder();
        let hierarchy = Hierarchy { version: Version::V2, parent, controllers: Vec::new() };
        let layout = Layout { hierarchies: vec![hierarchy] };
        let name = format!("allot-test-{}", std::process::id());
        let limits = Limits { cpu: 1000, cpu_is_capped: true, memory: None, processes: 8 };
        let (cgroup, mut entrances) = Cgroup::create(&layout, &name, &limits).unwrap();
        let mut member = Command::new("sleep").arg("60").spawn().unwrap();
        entrances[0].write_all(member.id().to_string().as_bytes()).unwrap();

        cgroup.seal();

        assert_eq!(member.wait().unwrap().signal(), Some(libc::SIGKILL));
        remove(&layout.folders(&name)[0]).unwrap();
    }
}
