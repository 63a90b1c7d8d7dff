//! The overview's history, in the form in which it outlives a server.

use serde::{Deserialize, Serialize};

use crate::{Name, Span, Time};

/// What the queues held and had waiting at one moment. It is stored, so a field can only be added,
/// and with a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Time,
    /// Of those that had any task, the shallowest first.
    pub rows: Vec<SampleRow>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SampleRow {
    pub queue: Name,
    pub partition: Name,
    /// CPUs, GPUs, bytes of memory and waiting tasks.
    pub figures: [f32; 4],
}

impl Sample {
    /// For how long every sample is kept.
    pub const ALL_KEPT_FOR: Span = Span::from_seconds(3600);
    /// For how long a few of them are.
    pub const SOME_KEPT_FOR: Span = Span::from_seconds(24 * 3600);
}
