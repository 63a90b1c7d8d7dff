//! When the room on a node comes back.

use allot_model::Time;

use crate::Devices;
use crate::base::amounts::Amounts;
use crate::state::ledger::Attempt;
use crate::state::{JobKey, NodeKey, State};

/// One task's room, and when it is free again.
#[derive(Clone, Copy)]
pub(crate) struct Departure<'a> {
    pub(crate) time: Time,
    pub(crate) job: JobKey,
    pub(crate) ask: &'a Amounts,
    pub(crate) devices: &'a Devices,
}

impl<'a> Departure<'a> {
    fn of(attempt: &'a Attempt, time: Time) -> Self {
        Self { time, job: attempt.job, ask: attempt.ask(), devices: &attempt.seat.devices }
    }
}

impl State {
    /// The earliest first, at the latest times that limits and windows allow. Trials are left out.
    pub(crate) fn departures(&self, node: NodeKey) -> impl Iterator<Item = Departure<'_>> {
        // Mostly the ledger has them in this order already.
        let is_plain =
            self.windows.on(node).is_empty() && self.holds.calendar(node).claimed().is_empty();
        let sorted = if is_plain { Vec::new() } else { self.departures_by(node, |it| it.deadline) };
        let plain = self.ledger.attempts_on(node).take_while(move |_| is_plain);
        plain.map(|(_, attempt)| Departure::of(attempt, attempt.deadline)).chain(sorted)
    }

    /// The same, if each attempt ends by itself at `end`.
    pub(crate) fn departures_by(
        &self,
        node: NodeKey,
        end: impl Fn(&Attempt) -> Time,
    ) -> Vec<Departure<'_>> {
        let running = self.ledger.attempts_on(node).map(|(_, attempt)| {
            Departure::of(attempt, self.gone_by(attempt.job, node, end(attempt)))
        });
        let claimed = self.holds.calendar(node).claimed().iter().map(|seat| Departure {
            time: self.holds[seat.claim].deadline,
            job: seat.job,
            ask: &self.jobs[seat.job].shape.asks[seat.group],
            devices: &seat.devices,
        });
        let mut all = Vec::from_iter(running.chain(claimed));
        all.sort_by_key(|departure| departure.time);
        all
    }
}
