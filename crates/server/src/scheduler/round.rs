//! All that comes out of the scheduler.

use std::ops::Range;

use allot_model::{EvictionReason, Name, Span};
use allot_store::{Changes, Counters, Holding};

use super::outgoing::Outgoing;

/// What has been decided since the last round was taken.
#[derive(Default)]
pub(crate) struct Round {
    pub(crate) changes: Changes,
    /// To be carried out in order, and only once `changes` are stored.
    pub(crate) effects: Vec<Effect>,
    pub(crate) observations: Vec<Observation>,
}

pub(crate) enum Effect {
    Send(Connection, Outgoing),
    /// `None` for a node that has been removed.
    Presence(Name, Option<Presence>),
}

/// Names one agent's connection. Within a term, a later one has a higher number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Connection(pub(crate) u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Connected(Connection),
    /// Its agent is away, but not yet for `node_timeout`.
    Awaited,
    Down,
}

/// Something for the metrics to count.
pub(crate) enum Observation {
    /// The places, among the round's events, of those that one batch of decisions gave.
    Events(Range<usize>),
    FirstStart {
        queue: Name,
        waited: Span,
    },
    Eviction {
        held: Holding,
        reason: EvictionReason,
        ran: Span,
    },
    RecordSetAside,
    Disagreement,
}

impl Round {
    pub(super) fn new(counters: Counters) -> Self {
        Self { changes: Changes { counters, ..Changes::default() }, ..Self::default() }
    }
}

impl Presence {
    pub(crate) fn connection(self) -> Option<Connection> {
        match self {
            Self::Connected(connection) => Some(connection),
            Self::Awaited | Self::Down => None,
        }
    }
}
