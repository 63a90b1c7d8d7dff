//! What tasks are measured to use. Elsewhere `used` means what they hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, Name, Span, Time};

/// What some running tasks used when their nodes last looked, beside what those same tasks hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Measured {
    /// How many tasks these figures cover. One that has just started is not among them.
    pub tasks: u32,
    /// In thousandths of a CPU.
    pub cpu: Gauge,
    /// In bytes, without the file cache that the kernel could drop.
    pub memory: Gauge,
    /// In thousandths of a GPU. Absent if they hold none that can be measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gauge>,
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<u64>,
    /// How much memory their GPUs have, or with a share that part of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory_held: Option<u64>,
    /// For how long none of their GPUs has worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus_idle_for: Option<Span>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gauge {
    /// It can be more than is held, where no limit is enforced.
    pub busy: u64,
    pub held: u64,
}

/// One of a node's GPUs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeGpu {
    /// As an attempt's `gpus` number it.
    pub gpu: u16,
    /// How many thousandths of it tasks hold.
    pub held: u64,
    /// Whose tasks those are.
    pub jobs: Vec<JobId>,
    /// The part of the time in which it has lately computed. Absent if that is not measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u8>,
    /// In bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_memory: Option<u64>,
}

/// What one user's running tasks use in one queue and partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QueueMeasured {
    pub queue: Name,
    pub partition: Name,
    pub user: Name,
    #[serde(flatten)]
    pub measured: Measured,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MeasureFilter {
    /// Absent: all tasks together.
    pub task: Option<u32>,
}

/// What a job has used over time, while it runs and afterwards. Each list has one figure for each
/// of the `times`, which is null where nothing was measured.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct JobMeasures {
    /// Evenly spaced, and at most 120.
    pub times: Vec<Time>,
    /// In CPUs.
    pub cpu: Course,
    /// In bytes.
    pub memory: Course,
    /// In GPUs. Absent if none was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Course>,
    /// In bytes. Empty if none was measured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_memory: Vec<Option<f32>>,
    /// The lists leave out some of its attempts, since it has very many.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// For each resource of which it asked for far more than it used.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub advice: Vec<Advice>,
    /// While it runs: its queue ends a task whose GPUs have been idle for so long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_gpu_idle_time: Option<Span>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Course {
    pub busy: Vec<Option<f32>>,
    pub held: Vec<Option<f32>>,
}

/// A smaller request that would have done for each of a job's tasks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    /// `cpu`, `memory` or `gpu`.
    pub resource: Name,
    /// As a job file writes it, such as `2Gi`.
    pub enough: String,
    pub message: String,
}

/// The part of what was held that nodes measured, and how much of that part was kept busy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MeasuredHours {
    pub busy: f64,
    pub held: f64,
}
