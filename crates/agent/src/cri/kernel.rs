//! What this machine's kernel means for containers.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

/// containerd watches each cgroup for a lack of memory: the sandbox's and the container's.
pub(super) const INOTIFY_PER_TASK: u32 = 2;

/// Absent unless the machine has version 2 of cgroups alone. Only then do runtimes use it.
pub(crate) fn version_2_controllers() -> Option<Vec<String>> {
    let names = fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok()?;
    Some(names.split_whitespace().map(str::to_owned).collect())
}

/// How many inotify instances root may have. Absent in version 1, where containers take none.
pub(super) fn inotify_limit() -> Option<u32> {
    version_2_controllers()?;
    fs::read_to_string("/proc/sys/fs/inotify/max_user_instances").ok()?.trim().parse().ok()
}

pub(crate) fn rdma_devices() -> Vec<PathBuf> {
    let entries = fs::read_dir("/dev/infiniband").into_iter().flatten().flatten();
    let devices = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_char_device()));
    devices.map(|entry| entry.path()).collect()
}

pub(super) fn has_nvidia_driver() -> bool {
    fs::exists("/dev/nvidiactl").unwrap_or(false)
}
