//! What the node tells its server of itself.

use allot_model::protocol::{Hello, Report, SlotFailure, Slots, VERSION};

use super::Node;

/// A report names no more failing slots than this.
const MAX_FAILURES: usize = 64;

impl Node {
    /// All that the node knows. It takes the place of all earlier news of its state.
    pub(crate) fn hello(&mut self) -> Hello {
        self.news.retain(|report| matches!(report, Report::SlotStarted(_) | Report::Began(_)));
        self.hello_is_stale = false;
        let ranges = self.attempts.iter().filter(|(_, held)| held.has_followers);
        Hello {
            version: VERSION,
            release: env!("CARGO_PKG_VERSION").to_owned(),
            capabilities: Some(self.machine.capabilities),
            node: self.spec.clone(),
            identity: self.machine.folder.identity.clone(),
            place: Some(self.machine.folder.place.to_string()),
            host: self.machine.host.clone(),
            slots: self.reported_slots.clone(),
            running: self.attempts.keys().copied().collect(),
            ranges: ranges.map(|(attempt, _)| *attempt).collect(),
            ended: self.unacknowledged.values().map(|(ended, _)| ended.clone()).collect(),
        }
    }

    /// What to report since the last call, or nothing if only a new hello can tell it.
    pub(crate) fn take_news(&mut self) -> Option<Vec<Report>> {
        (!self.hello_is_stale).then(|| std::mem::take(&mut self.news))
    }

    pub(crate) fn report_slots(&mut self) {
        self.reported_slots = self.slots_report();
        // Ahead of any end, so that the server does not refill a slot that has just gone.
        self.news.retain(|report| !matches!(report, Report::Slots(_)));
        self.news.insert(0, Report::Slots(self.reported_slots.clone()));
    }

    pub(super) fn slots_report(&self) -> Slots {
        let ready = self.slots.values().filter(|slot| slot.counts_as_ready()).count() as u32;
        let failures = self.slots.iter().filter_map(|(index, slot)| {
            Some(SlotFailure { slot: *index, message: slot.failure()?.clone() })
        });
        let lingering = self.attempts.iter().filter(|(_, held)| held.lingers);
        Slots {
            ready: if self.fitness.takes_work() { ready.min(self.machine.slots) } else { 0 },
            failures: failures.take(MAX_FAILURES).collect(),
            problems: self.fitness.problems(),
            notes: self.fitness.notes(),
            unenforced: self.machine.unenforced.clone(),
            lingering: lingering.map(|(attempt, _)| *attempt).collect(),
        }
    }
}
