//! What a task's limits are called in each version of cgroups.

use std::io::ErrorKind;
use std::path::Path;

use allot_model::WHOLE;
use anyhow::{Context, Result};

use super::{Controller, Version};

/// In microseconds. It is the kernel's default in both versions.
pub(crate) const CPU_PERIOD: u64 = 100_000;

pub(crate) struct Limits {
    /// In thousandths of a CPU.
    pub(crate) cpu: u64,
    /// Whether `cpu` is a ceiling, and not only a weight.
    pub(crate) cpu_is_capped: bool,
    pub(crate) memory: Option<u64>,
    pub(crate) processes: u32,
}

pub(super) struct Setting {
    file: &'static str,
    value: String,
    /// The file is missing where the kernel keeps no account of swap.
    is_optional: bool,
}

impl Limits {
    /// Microseconds in each [`CPU_PERIOD`]. The kernel takes no less than 1000.
    pub(crate) fn cpu_quota(&self) -> Option<u64> {
        self.cpu_is_capped.then(|| (self.cpu.saturating_mul(CPU_PERIOD) / WHOLE).max(1000))
    }

    pub(crate) fn cpu_shares(&self) -> u64 {
        (self.cpu.saturating_mul(1024) / WHOLE).clamp(2, 262_144)
    }

    /// In the order in which they must be written.
    pub(super) fn settings(&self, version: Version, controller: Controller) -> Vec<Setting> {
        let set = |file, value: u64| Setting { file, value: value.to_string(), is_optional: false };
        let swap = |file, value| Setting { is_optional: true, ..set(file, value) };
        match (controller, version, self.memory) {
            (Controller::Pids, ..) => vec![set("pids.max", self.processes.into())],
            (Controller::Cpu, Version::V1, _) => {
                let quota = self.cpu_quota().map(|quota| set("cpu.cfs_quota_us", quota));
                quota.into_iter().chain([set("cpu.shares", self.cpu_shares())]).collect()
            }
            (Controller::Cpu, Version::V2, _) => {
                let weight = (self.cpu / 10).clamp(1, 10_000);
                let quota = self.cpu_quota().map(|quota| set("cpu.max", quota));
                quota.into_iter().chain([set("cpu.weight", weight)]).collect()
            }
            (Controller::Memory, _, None) | (Controller::Cpuset | Controller::Devices, ..) => {
                Vec::new()
            }
            (Controller::Memory, Version::V1, Some(bytes)) => {
                vec![
                    set("memory.limit_in_bytes", bytes),
                    swap("memory.memsw.limit_in_bytes", bytes),
                ]
            }
            (Controller::Memory, Version::V2, Some(bytes)) => {
                vec![
                    set("memory.max", bytes),
                    swap("memory.swap.max", 0),
                    set("memory.oom.group", 1),
                ]
            }
        }
    }
}

impl Setting {
    pub(super) fn apply(&self, folder: &Path) -> Result<()> {
        let path = folder.join(self.file);
        match super::write(&path, &self.value) {
            Err(error) if self.is_optional && error.kind() == ErrorKind::NotFound => Ok(()),
            done => {
                done.with_context(|| format!("cannot set {} to {}", path.display(), self.value))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(limits: &Limits, version: Version) -> Vec<String> {
        let settings =
            Controller::OF_LIMITS.into_iter().flat_map(|(each, _)| limits.settings(version, each));
        settings.map(|setting| format!("{}={}", setting.file, setting.value)).collect()
    }

    /// Names, units and ranges are those of the kernel's `admin-guide/cgroup-v2.rst`. There, one
    /// number in `cpu.max` leaves the period at its default.
    #[test]
    fn version_2_files_follow_the_kernel_documentation() {
        let limits = Limits { cpu: 1500, cpu_is_capped: true, memory: Some(1 << 30), processes: 9 };
        let expected = [
            "cpu.max=150000",
            "cpu.weight=150",
            "memory.max=1073741824",
            "memory.swap.max=0",
            "memory.oom.group=1",
            "pids.max=9",
        ];
        assert_eq!(written(&limits, Version::V2), expected);
    }

    #[test]
    fn extreme_requests_stay_within_the_kernel_ranges() {
        let tiny = Limits { cpu: 1, cpu_is_capped: true, memory: None, processes: 1 };
        assert_eq!(written(&tiny, Version::V2)[..2], ["cpu.max=1000", "cpu.weight=1"]);
        assert_eq!(written(&tiny, Version::V1)[..2], ["cpu.cfs_quota_us=1000", "cpu.shares=2"]);
        let vast = Limits { cpu: 1 << 60, cpu_is_capped: false, ..tiny };
        assert_eq!(written(&vast, Version::V2)[0], "cpu.weight=10000");
        assert_eq!(written(&vast, Version::V1)[0], "cpu.shares=262144");
    }
}
