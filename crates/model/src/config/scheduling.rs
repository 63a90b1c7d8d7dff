//! The timings and policies that hold for the whole cluster.

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Scheduling {
    pub reservation_delay: Span,
    pub reservation_timeout: Span,
    /// Jobs per partition. Zero turns reservations off.
    pub max_reservations: u32,
    pub preemption_delay: Span,
    pub grace_period: Span,
    pub locality_wait: Span,
    pub node_timeout: Span,
    // These three are left out at their defaults, since release 0.1.0 refuses keys that it lacks.
    #[serde(skip_serializing_if = "is_default")]
    pub fairness: Fairness,
    #[serde(skip_serializing_if = "is_usual_half_life")]
    pub usage_half_life: Span,
    #[serde(skip_serializing_if = "is_default")]
    pub backfill: Backfill,
}

fn is_usual_half_life(span: &Span) -> bool {
    *span == Scheduling::default().usage_half_life
}

/// What orders the queues that are at or above their guarantee.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Fairness {
    /// Their present share. Recent use only breaks ties.
    #[default]
    Present,
    /// Their present share plus their recent use.
    Past,
}

/// What may start in reserved room.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Backfill {
    /// Only work that cannot delay the reserved start.
    #[default]
    Safe,
    /// Also preemptible work, on trial: it is evicted if the room is needed.
    Evictable,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            reservation_delay: Span::from_seconds(30),
            reservation_timeout: Span::from_seconds(24 * 3600),
            max_reservations: 64,
            preemption_delay: Span::from_seconds(30),
            grace_period: Span::from_seconds(30),
            locality_wait: Span::from_seconds(3),
            node_timeout: Span::from_seconds(120),
            fairness: Fairness::default(),
            usage_half_life: Span::from_seconds(7 * 24 * 3600),
            backfill: Backfill::default(),
        }
    }
}
