//! One attempt's cgroup, in each hierarchy that has a controller of ours.

mod counters;
mod delegation;
mod fence;
mod layout;
mod limits;
mod place;
mod scope;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) use self::counters::Counters;
pub(crate) use self::fence::DeviceNumber;
use self::layout::{Controller, Hierarchy, Version};
pub(crate) use self::layout::{Layout, Shortfall, own_memory_limit};
pub(crate) use self::limits::{CPU_PERIOD, Limits};
use crate::cpus::Cpus;

pub(crate) struct Cgroup {
    layout: Layout,
    name: String,
}

impl Cgroup {
    /// Also returns the files to which a process with one thread writes `0` to enter.
    pub(crate) fn create(
        layout: &Layout,
        name: &str,
        limits: &Limits,
    ) -> Result<(Self, Vec<File>)> {
        let create = |hierarchy: &Hierarchy| {
            let folder = hierarchy.parent.join(name);
            fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
            for controller in &hierarchy.controllers {
                if (hierarchy.version, *controller) == (Version::V1, Controller::Cpuset) {
                    inherit_cpuset(&folder)?;
                }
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
        Ok((Self { layout: layout.clone(), name: name.to_owned() }, entrances))
    }

    /// Confines it to `cpus`. Returns false if the node has no controller for that.
    pub(crate) fn pin(&self, cpus: &Cpus) -> Result<bool> {
        let Some(hierarchy) = self.layout.with(Controller::Cpuset) else { return Ok(false) };
        let file = hierarchy.parent.join(&self.name).join("cpuset.cpus");
        write(&file, &cpus.to_string())
            .with_context(|| format!("cannot set {} to {cpus}", file.display()))?;
        Ok(true)
    }

    /// Keeps it from opening the `closed` devices.
    pub(crate) fn fence(&self, closed: &[DeviceNumber]) -> Result<()> {
        let hierarchy =
            self.layout.with(Controller::Devices).context("no cgroup can fence GPUs")?;
        let folder = hierarchy.parent.join(&self.name);
        fence::build(hierarchy.version, &folder, closed)
            .with_context(|| format!("cannot fence GPUs off from {}", folder.display()))
    }

    /// Keeps processes that fork without end from outrunning the signals that follow.
    pub(crate) fn seal(&self) {
        for hierarchy in &self.layout.hierarchies {
            seal(&hierarchy.parent.join(&self.name));
        }
    }

    pub(crate) fn ran_out_of_memory(&self) -> bool {
        let events = self.read_memory("memory.oom_control", "memory.events").unwrap_or_default();
        memory_kills_in(&events) > 0
    }

    pub(crate) fn peak_memory(&self) -> Option<u64> {
        self.read_memory("memory.max_usage_in_bytes", "memory.peak")?.trim().parse().ok()
    }

    pub(crate) fn used_memory(&self) -> Option<u64> {
        self.read_memory("memory.usage_in_bytes", "memory.current")?.trim().parse().ok()
    }

    fn read_memory(&self, v1_file: &str, v2_file: &str) -> Option<String> {
        let hierarchy = self.layout.with(Controller::Memory)?;
        let file = if hierarchy.version == Version::V1 { v1_file } else { v2_file };
        fs::read_to_string(hierarchy.parent.join(&self.name).join(file)).ok()
    }
}

/// Makes a cgroup as for a task, fences it off from any `device`, and removes it again.
pub(crate) fn rehearse(layout: &Layout, device: Option<DeviceNumber>) -> Result<()> {
    let name = format!("allot-check-{:016x}", fastrand::u64(..));
    let limits = Limits { cpu: 0, cpu_is_capped: false, memory: None, processes: 1 };
    let made = Cgroup::create(layout, &name, &limits)
        .and_then(|(cgroup, _)| device.map_or(Ok(()), |device| cgroup.fence(&[device])));
    for folder in layout.folders(&name) {
        let _ = remove(&folder);
    }
    made
}

/// In version 1 a new cpuset has no CPU and no memory, so nothing could enter it.
fn inherit_cpuset(folder: &Path) -> Result<()> {
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if fs::read_to_string(folder.join(file))?.trim().is_empty()
            && let Some(above) = folder.parent()
        {
            inherit_cpuset(above)?;
            write(&folder.join(file), &fs::read_to_string(above.join(file))?)
                .with_context(|| format!("cannot set {file} in {}", folder.display()))?;
        }
    }
    Ok(())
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

/// `events` is the text of `memory.events`, or of version 1's `memory.oom_control`.
pub(crate) fn memory_kills_in(events: &str) -> u64 {
    events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0)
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
        let layout = Layout::of_version_2(Vec::new());
        let name = format!("allot-test-{}", std::process::id());
        let limits = Limits { cpu: 1000, cpu_is_capped: true, memory: None, processes: 8 };
        let (cgroup, mut entrances) = Cgroup::create(&layout, &name, &limits).unwrap();
        let mut member = Command::new("sleep").arg("60").spawn().unwrap();
        entrances[0].write_all(member.id().to_string().as_bytes()).unwrap();

        cgroup.seal();

        assert_eq!(member.wait().unwrap().signal(), Some(libc::SIGKILL));
        remove(&layout.folders(&name)[0]).unwrap();
    }

    #[test]
    #[ignore = "needs root and a cgroup2 mount; .ci/agent runs it"]
    fn a_version_2_fence_closes_only_the_devices_that_it_names() {
        let layout = Layout::of_version_2(vec![Controller::Devices]);
        let name = format!("allot-test-fence-{}", std::process::id());
        let limits = Limits { cpu: 1000, cpu_is_capped: true, memory: None, processes: 8 };
        let (cgroup, _) = Cgroup::create(&layout, &name, &limits).unwrap();
        // /dev/zero and /dev/random, and a device that shares only the minor of /dev/full.
        let closed = [(1, 5), (1, 8), (195, 7)].map(|(major, minor)| DeviceNumber { major, minor });
        cgroup.fence(&closed).unwrap();

        let script = "echo 0 > $0/cgroup.procs
            for name in null zero full random urandom; do true < /dev/$name && echo $name; done";
        let folder = &layout.folders(&name)[0];
        let opened = Command::new("sh").args(["-c", script]).arg(folder).output().unwrap();

        remove(folder).unwrap();
        assert_eq!(String::from_utf8_lossy(&opened.stdout), "null\nfull\nurandom\n");
    }
}
