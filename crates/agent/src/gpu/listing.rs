//! Asks NVIDIA's driver what it has.
//!
//! That happens in a process of its own each time. The library lists devices only when it is
//! loaded, keeps them open against a reset, and may hang or crash on one that has failed.

use std::process::{ExitCode, Stdio};
use std::time::Duration;

use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};
use tokio::process::Command;
use tokio::time::timeout;

use super::files;
use crate::cgroup::DeviceNumber;
use crate::cpus::Cpus;
use crate::options::TOKEN;

pub(super) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Listing {
    NoLibrary,
    NoDriver,
    Failed(String),
    /// In the order of the PCI bus, in which CUDA is told to count too.
    Found(Vec<Listed>),
}

/// Of a GPU that has failed, perhaps only its index is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub(super) index: u32,
    pub(super) uuid: Option<String>,
    pub(super) product: Option<String>,
    pub(super) memory_bytes: Option<u64>,
    /// It is `/dev/nvidiaN` with this number, which need not be its index.
    pub(super) minor: Option<u32>,
    pub(super) near: Cpus,
    /// Present in MIG mode, in which the GPU cannot be used whole.
    pub(super) instances: Option<Vec<Instance>>,
    pub(super) fault: Option<String>,
    /// Its file is closed to the agent.
    pub(super) is_forbidden: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Instance {
    pub(super) uuid: String,
    /// Such as `1g.10gb`.
    pub(super) profile: String,
    /// The files that admit to it, besides its GPU's. Empty if they are unknown.
    pub(super) files: Vec<DeviceNumber>,
}

/// The whole life of the process that [`Listing::ask`] starts.
pub fn list_gpus() -> ExitCode {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let printed = serde_json::to_writer(std::io::stdout(), &Listing::read());
    if printed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Listing {
    /// An error says nothing of the GPUs: no process could be started.
    pub(super) async fn ask(subcommand: &str) -> std::io::Result<Self> {
        let answer = own_program(subcommand).stdin(Stdio::null()).output().await?;
        // The library may have printed warnings of its own before.
        let last_line = answer.stdout.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        let crashed = |_| Self::Failed(format!("asking it ended with {}", answer.status));
        Ok(serde_json::from_slice(last_line).unwrap_or_else(crashed))
    }

    /// For one who asks only once, and gives up on a driver that hangs.
    pub(crate) async fn ask_patiently(subcommand: &str) -> Self {
        let answer = timeout(PATIENCE, Self::ask(subcommand)).await.unwrap_or(Ok(Self::hanging()));
        answer.unwrap_or_else(|error| Self::Failed(error.to_string()))
    }

    pub(super) fn awaited() -> Self {
        Self::Failed("it has yet to answer".into())
    }

    pub(super) fn hanging() -> Self {
        Self::Failed("it has not answered for a minute".into())
    }

    fn read() -> Self {
        let list =
            |nvml: Nvml| Ok((0..nvml.device_count()?).map(|at| describe(&nvml, at)).collect());
        match Nvml::init().and_then(list) {
            Ok(devices) => Self::Found(devices),
            Err(NvmlError::LibloadingError(_)) => Self::NoLibrary,
            Err(NvmlError::DriverNotLoaded) => Self::NoDriver,
            Err(error) => Self::Failed(error.to_string()),
        }
    }

    pub(super) fn devices(&self) -> &[Listed] {
        if let Self::Found(devices) = self { devices } else { &[] }
    }
}

pub(super) fn own_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("allot").arg(subcommand).env_remove(TOKEN).kill_on_drop(true);
    // Ctrl-C at the agent's terminal would otherwise look like a crash of the library.
    command.process_group(0);
    command
}

fn describe(nvml: &Nvml, index: u32) -> Listed {
    let mut listed = Listed { index, ..Listed::default() };
    if let Err(error) = nvml.device_by_index(index).and_then(|device| fill(&mut listed, &device)) {
        listed.fault = Some(error.to_string());
        listed.is_forbidden = matches!(error, NvmlError::NoPermission | NvmlError::OperatingSystem);
    }
    listed
}

fn fill(listed: &mut Listed, device: &Device<'_>) -> Result<(), NvmlError> {
    listed.uuid = Some(device.uuid()?);
    listed.product = Some(device.name()?);
    listed.minor = optional(device.minor_number())?;
    listed.memory_bytes = optional(device.memory_info())?.map(|memory| memory.total);

    let bits = libc::c_ulong::BITS as usize;
    let words = optional(device.cpu_affinity(CpuSet::MAX_CPU / bits))?.unwrap_or_default();
    let is_near = |cpu: &usize| words[cpu / bits] >> (cpu % bits) & 1 == 1;
    listed.near = (0..words.len() * bits).filter(is_near).collect();

    if optional(device.mig_mode())?.is_some_and(|mode| mode.current == 1) {
        let mut instances = Vec::new();
        for index in 0..device.mig_device_count()? {
            if let Some(instance) = optional(device.mig_device_by_index(index))? {
                instances.push(describe_instance(&instance, listed.minor)?);
            }
        }
        listed.instances = Some(instances);
    }
    let errors = device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile);
    if optional(errors)?.is_some_and(|count| count > 0) {
        listed.fault = Some("its memory has had an uncorrected error, and it needs a reset".into());
    }
    Ok(())
}

/// Not every model, driver or user can answer every question. Only some errors mean a failed GPU.
fn optional<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    use NvmlError::{GpuLost, InsufficientPower, IrqIssue, ResetRequired};
    match answer {
        Err(fault @ (GpuLost | ResetRequired | IrqIssue | InsufficientPower)) => Err(fault),
        answer => Ok(answer.ok()),
    }
}

fn describe_instance(instance: &Device<'_>, minor: Option<u32>) -> Result<Instance, NvmlError> {
    // Its name is like `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
    let profile = instance.name()?.rsplit(' ').next().unwrap_or_default().to_owned();
    let files = minor.zip(ids(instance)).and_then(|(minor, ids)| files::of_instance(minor, ids));
    Ok(Instance { uuid: instance.uuid()?, profile, files: files.unwrap_or_default() })
}

/// Those of its GPU instance and its compute instance. The wrapper has no call for them.
#[allow(unsafe_code)]
fn ids(instance: &Device<'_>) -> Option<[u32; 2]> {
    let library = instance.nvml().lib();
    let ask = |call: &Result<unsafe extern "C" fn(_, *mut u32) -> u32, _>| {
        let mut id = 0;
        // SAFETY: The handle is valid while `instance` is, and the driver writes only to `id`.
        let status = unsafe { call.as_ref().ok()?(instance.handle(), &raw mut id) };
        (status == 0).then_some(id)
    };
    Some([ask(&library.nvmlDeviceGetGpuInstanceId)?, ask(&library.nvmlDeviceGetComputeInstanceId)?])
}
