//! The device files through which a program reaches a GPU.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use procfs::Current;

use crate::cgroup::DeviceNumber;

/// The most GPUs that NVIDIA's driver serves. Their minor numbers are below this.
pub(super) const MOST_GPUS: u32 = 32;
const GPU_MAJOR: u32 = 195;
const INSTANCE_MINORS: &str = "/proc/driver/nvidia-caps/mig-minors";

/// The driver makes `/dev/nvidiaN` only on first use, so the file may be missing yet.
pub(crate) fn of_gpu(minor: u32) -> DeviceNumber {
    match fs::metadata(format!("/dev/nvidia{minor}")) {
        Ok(file) if file.file_type().is_char_device() => DeviceNumber {
            major: rustix::fs::major(file.rdev()),
            minor: rustix::fs::minor(file.rdev()),
        },
        _ => DeviceNumber { major: GPU_MAJOR, minor },
    }
}

/// Those in `/dev/nvidia-caps` for a GPU instance and a compute instance of `/dev/nvidiaN`.
pub(super) fn of_instance(gpu: u32, [outer, inner]: [u32; 2]) -> Option<Vec<DeviceNumber>> {
    let mut drivers = procfs::Devices::current().ok()?.char_devices.into_iter();
    let major = drivers.find(|driver| driver.name == "nvidia-caps")?.major;
    let table = fs::read_to_string(INSTANCE_MINORS).ok()?;
    let look_up = |name: String| {
        let minor = table.lines().find_map(|line| line.strip_prefix(&name))?.trim().parse().ok()?;
        Some(DeviceNumber { major, minor })
    };
    let instance = format!("gpu{gpu}/gi{outer}");
    [format!("{instance}/access "), format!("{instance}/ci{inner}/access ")]
        .into_iter()
        .map(look_up)
        .collect()
}

/// Whether the machine has a card of NVIDIA's, with or without a driver for it.
pub(super) fn has_card() -> bool {
    let is_card = |device: fs::DirEntry| {
        let read = |file| fs::read_to_string(device.path().join(file)).unwrap_or_default();
        read("vendor").trim() == "0x10de" && read("class").starts_with("0x03")
    };
    fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(is_card)
}
