//! What queues and users have had so far, in the form in which it outlives the engine.

use serde::{Deserialize, Serialize};

use crate::{Name, Time};

/// It is stored, so a field can only be added, and with a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PastUse {
    /// The dotted path. The root's is empty.
    pub queue: Name,
    /// Absent for the queue as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<Name>,
    /// When the figures were true.
    pub time: Time,
    pub figures: PastFigures,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PastFigures {
    /// The fading mean of its dominant share, and that share itself.
    Recent { partition: Name, mean: f64, share: f64 },
    /// Thousandths of a CPU or GPU times milliseconds, in the day, week, month, quarter and year.
    Spent { cpu: [u64; 5], gpu: [u64; 5] },
}

impl PastUse {
    /// A later entry with the same key replaces it. No path or partition has a space.
    pub fn key(&self) -> String {
        let (queue, user) = (&self.queue, self.user.as_deref().unwrap_or_default());
        match &self.figures {
            PastFigures::Recent { partition, .. } => format!("recent {partition} {queue} {user}"),
            PastFigures::Spent { .. } => format!("spent {queue} {user}"),
        }
    }
}
