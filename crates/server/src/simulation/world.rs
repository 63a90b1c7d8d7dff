//! What all parties of a story share: the time, chance, the store, the network and the witness.

use std::collections::BTreeSet;
use std::fmt::{Arguments, Write};
use std::ops::RangeInclusive;

use allot_model::{Span, Time};

use super::network::Network;
use super::store::Store;
use super::witness::Witness;

pub(super) const NODE_TIMEOUT: Span = Span::from_seconds(4);
const BEGINNING: Time = Time::from_milliseconds(1_800_000_000_000);

/// A fault that is planted in a model, to show that the checks can fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Bug {
    AnswersBeforeStoring,
    OrdersBeforeStoring,
    StoreForgetsFinishedTasks,
    /// The server gives a node up as soon as its connection closes.
    BreaksItsPromise,
    HelloHidesTasks,
    DropsOrdersToStop,
}

pub(super) struct World {
    pub(super) clock: Clock,
    pub(super) store: Store,
    pub(super) network: Network,
    pub(super) witness: Witness,
    pub(super) diary: Option<String>,
    bug: Option<Bug>,
}

/// Virtual time, which leaps to the next moment that anybody waits for, and chance.
pub(super) struct Clock {
    now: Time,
    alarms: BTreeSet<Time>,
    pub(super) random: fastrand::Rng,
}

impl World {
    pub(super) fn new(seed: u64, bug: Option<Bug>) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self {
            clock: Clock { now: BEGINNING, alarms: BTreeSet::new(), random },
            store: Store::new(bug == Some(Bug::StoreForgetsFinishedTasks)),
            network: Network::default(),
            witness: Witness::default(),
            diary: None,
            bug,
        }
    }

    pub(super) fn now(&self) -> Time {
        self.clock.now
    }

    pub(super) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(super) fn note(&mut self, line: Arguments<'_>) {
        if let Some(diary) = &mut self.diary {
            writeln!(diary, "{:>8} {line}", (self.clock.now - BEGINNING).milliseconds()).unwrap();
        }
    }
}

impl Clock {
    pub(super) fn now(&self) -> Time {
        self.now
    }

    /// Gives the time `span` from now, at which every party will take a step.
    pub(super) fn after(&mut self, span: Span) -> Time {
        self.alarms.insert(self.now + span);
        self.now + span
    }

    pub(super) fn after_any(&mut self, milliseconds: RangeInclusive<u64>) -> Time {
        let span = Span::from_milliseconds(self.random.u64(milliseconds));
        self.after(span)
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub(super) fn leap(&mut self) {
        self.now = self.alarms.pop_first().expect("agents and servers always wait for something");
    }
}
