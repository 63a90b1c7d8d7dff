//! What a node's tasks use, beside what they hold.
//!
//! Times count from an attempt's start, so a report that is lost takes nothing from the totals.

use serde::{Deserialize, Serialize};

use crate::{AttemptId, Span};

/// One look at a node. It replaces the last.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Measures {
    /// Until the next look.
    pub interval: Span,
    /// Those that run and could be measured.
    pub attempts: Vec<AttemptMeasure>,
    /// Each GPU that the node offers and whose driver answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuMeasure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttemptMeasure {
    pub attempt: AttemptId,
    /// By a clock that no change of the date affects.
    pub ran_for: Span,
    /// In bytes, now, without the file cache that the kernel could drop.
    pub memory: u64,
    /// Up to now.
    pub usage: Usage,
    /// In bytes, now. Absent if it holds no GPU, or the driver does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<u64>,
    /// For how long every one of its GPUs has been seen to do nothing for it. Absent if one works,
    /// or cannot be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_idle_for: Option<Span>,
}

/// A whole device, whoever uses it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuMeasure {
    /// As an attempt's `gpus` number it.
    pub gpu: u16,
    /// The part of the time since the last look in which it computed.
    pub busy_percent: Option<u8>,
    /// In bytes.
    pub memory: Option<u64>,
    pub total_memory: Option<u64>,
}

/// What an attempt has used since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_time: Span,
    /// In bytes.
    pub peak_memory: u64,
    /// How long its GPUs have computed for it, added up. Absent if they were not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_time: Option<Span>,
    /// The part of its time that `gpu_time` covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_seen_for: Option<Span>,
    /// In bytes, on all its GPUs together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_gpu_memory: Option<u64>,
    /// In bytes: the most `memory` of any look. A cgroup's `peak_memory` counts its file cache too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_working_memory: Option<u64>,
    /// In bytes, at its end: the kernel's peak for its largest process, which no look can miss.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub largest_process: Option<u64>,
    /// How many of its GPUs have computed for it at any time, or may have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_gpus: Option<u32>,
}
