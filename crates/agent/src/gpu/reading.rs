//! Asks NVIDIA's driver what devices have been doing. This runs in a [probe](super::probe).
//!
//! The driver samples each device a few times a second, and keeps the last ten seconds or so. So
//! looks that are closer together than that miss none of its samples.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use nvml_wrapper::enum_wrappers::device::Sampling;
use nvml_wrapper::enums::device::{SampleValue, UsedGpuMemory};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

/// The driver's period is a second at most. A longer hole is a pause, or a change of the date.
const LONGEST_HOLE: Duration = Duration::from_secs(3);
/// A sample may turn up after its time, so each look reaches this far back into the last.
const OVERLAP: Duration = Duration::from_secs(1);
/// Copying and transcoding are work too, though the device does not compute.
const OTHER_WORK: [Sampling; 3] =
    [Sampling::MemoryUtilization, Sampling::EncoderUtilization, Sampling::DecoderUtilization];

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    /// By UUID, each with whether to ask about its processes.
    pub(crate) devices: BTreeMap<String, bool>,
    /// Since the last look.
    pub(crate) span: Duration,
}

/// By UUID. A device that does not answer is left out.
pub(crate) type Readings = BTreeMap<String, Reading>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// In bytes.
    pub(crate) memory: Option<u64>,
    pub(crate) total_memory: Option<u64>,
    /// Each sample's age and percentage, from the newest back to the first hole.
    samples: Vec<(Duration, u8)>,
    /// All that a device says which keeps no samples.
    percent_now: Option<u8>,
    /// The samples cover the whole span, and none shows work of any kind.
    pub(crate) is_quiet: bool,
    /// The samples cover the whole span.
    pub(crate) is_covered: bool,
    /// By process id. Absent unless they were asked for, and the driver tells them apart.
    pub(crate) processes: Option<BTreeMap<u32, ProcessUse>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ProcessUse {
    /// In bytes. Absent if the driver does not say.
    pub(crate) memory: Option<u64>,
    /// The part of the span in which the device computed for it.
    pub(crate) percent: u8,
    pub(crate) has_worked: bool,
}

/// The whole life of a probe. It answers each line of its stdin with one on its stdout.
pub fn read_gpus() -> ExitCode {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let serve = || {
        let nvml = Nvml::init()?;
        for line in io::stdin().lines() {
            let answer = serde_json::to_string(&answer(&nvml, serde_json::from_str(&line?)?))?;
            // The library may have left a line of its own unfinished.
            writeln!(io::stdout(), "\n{answer}")?;
        }
        anyhow::Ok(())
    };
    if serve().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn answer(nvml: &Nvml, Question { devices, span }: Question) -> Readings {
    let read = |(uuid, is_shared): (String, bool)| {
        let device = nvml.device_by_uuid(uuid.as_str()).ok()?;
        let memory = device.memory_info().ok().map(|memory| (memory.used, memory.total));
        let (memory, total_memory) = memory.unzip();
        let mut reading = Reading { memory, total_memory, ..Reading::default() };
        // The driver has no utilisation for a MIG instance.
        if !uuid.starts_with("MIG-") {
            reading.add_activity(&device, span);
            reading.processes = is_shared.then(|| processes(&device, span)).flatten();
        }
        Some((uuid, reading))
    };
    devices.into_iter().filter_map(read).collect()
}

impl Reading {
    /// The part of the last `span` in which it computed, and for how much of the span that is known.
    pub(crate) fn busy(&self, span: Duration) -> Option<(f64, Duration)> {
        let Some((oldest, _)) = self.samples.last() else {
            return Some((f64::from(self.percent_now?) / 100.0, span));
        };
        // A span shorter than the driver's period may hold no sample of its own.
        let count = self.samples.iter().take_while(|(age, _)| *age <= span).count().max(1);
        let sum: f64 = self.samples[..count].iter().map(|(_, percent)| f64::from(*percent)).sum();
        Some((sum / count as f64 / 100.0, span.min(*oldest)))
    }

    fn add_activity(&mut self, device: &Device<'_>, span: Duration) {
        let has_none = |samples: &[(Duration, u8)]| {
            samples.iter().all(|(age, percent)| *percent == 0 || *age > span + OVERLAP)
        };
        self.samples = samples(device, Sampling::GpuUtilization).unwrap_or_default();
        self.samples.truncate(unbroken(&self.samples));
        if self.samples.is_empty() {
            self.percent_now = device.utilization_rates().ok().map(|rates| percent(rates.gpu));
        }
        self.is_covered = self.samples.last().is_some_and(|(age, _)| *age >= span);
        self.is_quiet = self.is_covered
            && has_none(&self.samples)
            && OTHER_WORK.into_iter().all(|kind| match samples(device, kind) {
                Ok(samples) => has_none(&samples),
                Err(error) => matches!(error, NvmlError::NotSupported | NvmlError::NotFound),
            });
    }
}

/// The newest first. One from the future means that the date was set back, so no age is known.
fn samples(device: &Device<'_>, kind: Sampling) -> Result<Vec<(Duration, u8)>, NvmlError> {
    let (samples, now) = (device.samples(kind, None)?, date());
    let mut aged = Vec::new();
    for sample in samples {
        let taken = Duration::from_micros(sample.timestamp);
        match sample.value {
            SampleValue::U32(value) if taken <= now + OVERLAP => {
                aged.push((now.saturating_sub(taken), percent(value)));
            }
            _ => return Err(NvmlError::Unknown),
        }
    }
    aged.sort_unstable();
    Ok(aged)
}

/// How many samples come before the first hole.
fn unbroken(samples: &[(Duration, u8)]) -> usize {
    let ages = || samples.iter().map(|(age, _)| *age);
    let steps = [Duration::ZERO].into_iter().chain(ages()).zip(ages());
    steps.take_while(|(newer, older)| *older - *newer <= LONGEST_HOLE).count()
}

fn processes(device: &Device<'_>, span: Duration) -> Option<BTreeMap<u32, ProcessUse>> {
    // Under MPS, every client's work is put down to the one server process.
    if device.mps_running_compute_processes().is_ok_and(|clients| !clients.is_empty()) {
        return None;
    }
    let since = date().saturating_sub(span + OVERLAP).as_micros() as u64;
    let samples = match device.process_utilization_stats(since) {
        // No process has worked since.
        Err(NvmlError::NotFound) => Vec::new(),
        samples => samples.ok()?,
    };
    let mut processes = BTreeMap::<_, ProcessUse>::new();
    for sample in samples {
        if sample.sm_util | sample.mem_util | sample.enc_util | sample.dec_util != 0 {
            let used =
                ProcessUse { memory: Some(0), percent: percent(sample.sm_util), has_worked: true };
            processes.insert(sample.pid, used);
        }
    }
    let drawing = device.running_graphics_processes().unwrap_or_default();
    for process in device.running_compute_processes().ok()?.into_iter().chain(drawing) {
        processes.entry(process.pid).or_default().memory = match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        };
    }
    Some(processes)
}

/// Some drivers give absurd figures for a process that has died.
fn percent(value: u32) -> u8 {
    value.min(100) as u8
}

/// The driver stamps its samples with this.
fn date() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_count_only_back_to_a_hole_and_within_the_span() {
        let at = |ages: &[(u64, u8)]| {
            Vec::from_iter(ages.iter().map(|(age, percent)| (Duration::from_secs(*age), *percent)))
        };
        assert_eq!(unbroken(&at(&[(1, 0), (2, 0), (3602, 0)])), 2);
        assert_eq!(unbroken(&at(&[(60, 0), (61, 0)])), 0);

        let reading = Reading { samples: at(&[(1, 100), (2, 0), (3, 50)]), ..Reading::default() };
        let busy = |seconds| {
            reading.busy(Duration::from_secs(seconds)).map(|(part, seen)| (part, seen.as_secs()))
        };
        assert_eq!([0, 2, 9].map(busy), [(1.0, 0), (0.5, 2), (0.5, 3)].map(Some));
    }
}
