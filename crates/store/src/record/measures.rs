//! What an attempt or a job has been measured to use, in all and at most.

use allot_model::{Span, Time};
use serde::{Deserialize, Serialize};

/// An attempt's totals at one look of its node. The next look is compared with it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// When the server heard of it.
    pub time: Time,
    /// By the node's clock.
    pub ran_for: Span,
    pub cpu_time: Span,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_time: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_seen_for: Option<Span>,
    pub peaks: Peaks,
}

/// The most that any one of some attempts has used. What was never measured is absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peaks {
    /// In thousandths, between two looks.
    pub cpu: u64,
    /// In bytes. It leaves out the file cache, except for an attempt that was never looked at.
    pub memory: u64,
    /// With the file cache. For a process that has ended it is the kernel's count, and misses nothing.
    pub memory_with_cache: u64,
    /// How many of its GPUs have computed at any time, or may have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_gpus: Option<u32>,
    /// In bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<u64>,
    /// Added up over the attempts. A large job's sum is too long for a stored [`Span`].
    pub measured_milliseconds: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ran_out_of_memory: bool,
    /// An attempt has run on a node that does not measure.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_incomplete: bool,
}

impl Peaks {
    pub fn include(&mut self, other: Self) {
        *self = Self {
            cpu: self.cpu.max(other.cpu),
            memory: self.memory.max(other.memory),
            memory_with_cache: self.memory_with_cache.max(other.memory_with_cache),
            working_gpus: self.working_gpus.max(other.working_gpus),
            gpu_memory: self.gpu_memory.max(other.gpu_memory),
            measured_milliseconds: self
                .measured_milliseconds
                .saturating_add(other.measured_milliseconds),
            ran_out_of_memory: self.ran_out_of_memory || other.ran_out_of_memory,
            is_incomplete: self.is_incomplete || other.is_incomplete,
        };
    }

    /// For peaks that are included again and again, as a running attempt's are.
    pub fn without_time(self) -> Self {
        Self { measured_milliseconds: 0, ..self }
    }
}
