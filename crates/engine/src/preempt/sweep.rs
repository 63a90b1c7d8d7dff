//! How far the scans have come through one queue. A long queue may take many of them.

use allot_model::{Span, Time};
use rustc_hash::FxHashSet;

use crate::state::LaneKey;

/// A sweep goes back to the front after this long, and then after twice as long each time. So
/// neither the front nor the back of a queue goes without a look for ever.
const FIRST_PATIENCE: Span = Span::from_seconds(60);
/// A queue that has wasted many allowances sits out no more scans than this.
const MOST_SCANS_MISSED: u64 = 12;

#[derive(Debug, Clone)]
pub(super) struct Sweep {
    /// The lanes that have had their look.
    seen: FxHashSet<LaneKey>,
    began: Time,
    patience: Span,
    /// Something has changed since the first of those lanes had its look.
    is_stale: bool,
    /// It has lanes left for the next scan.
    is_cut_short: bool,
    /// It has reached the end of its queue, and has nothing to do until something changes.
    is_finished: bool,
    /// Work that found no plan, less the allowances of earlier scans.
    wasted: u64,
    has_looked_in_this_scan: bool,
}

impl Sweep {
    pub(super) fn new(now: Time) -> Self {
        Self {
            seen: FxHashSet::default(),
            began: now,
            patience: FIRST_PATIENCE,
            is_stale: false,
            is_cut_short: false,
            is_finished: false,
            wasted: 0,
            has_looked_in_this_scan: false,
        }
    }

    /// Carries the sweep into a new scan, and returns whether it is worth keeping. With an
    /// `allowance`, only that much of its wasted work is forgiven, and otherwise all of it.
    pub(super) fn carry_over(
        &mut self,
        now: Time,
        has_changed: bool,
        allowance: Option<u64>,
    ) -> bool {
        let was_cut_short = std::mem::take(&mut self.is_cut_short);
        self.is_stale |= has_changed;
        self.has_looked_in_this_scan = false;
        self.wasted = allowance
            .map_or(0, |each| self.wasted.saturating_sub(each).min(each * MOST_SCANS_MISSED));
        if self.is_stale && self.began + self.patience <= now {
            self.patience = Span::from_milliseconds(self.patience.milliseconds().saturating_mul(2));
            self.begin_again(now);
        }
        was_cut_short || !has_changed
    }

    fn begin_again(&mut self, now: Time) {
        self.seen.clear();
        (self.began, self.is_stale) = (now, false);
    }

    pub(super) fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub(super) fn has_seen(&self, lane: LaneKey) -> bool {
        self.seen.contains(&lane)
    }

    pub(super) fn see(&mut self, lane: LaneKey) {
        self.seen.insert(lane);
    }

    pub(super) fn waste(&mut self, work: u64) {
        self.wasted += work;
    }

    /// How much more work it may cause in this scan, or `None` if it has to wait for a later one.
    /// A queue that `is_owed` its guarantee gets a look in every scan.
    pub(super) fn take_turn(&mut self, allowance: u64, is_owed: bool) -> Option<u64> {
        let is_first = !std::mem::replace(&mut self.has_looked_in_this_scan, true);
        allowance.checked_sub(self.wasted).or((is_owed && is_first).then_some(0))
    }

    pub(super) fn cut_short(&mut self) {
        self.is_cut_short = true;
    }

    /// Notes that it has reached the end of its queue. Returns whether the next scan has to begin
    /// at the front, because lanes had their look before a change.
    pub(super) fn finish(&mut self, now: Time) -> bool {
        let is_stale = self.is_stale;
        self.is_finished = !is_stale && !self.is_cut_short;
        if is_stale {
            self.begin_again(now);
            (self.patience, self.is_cut_short) = (FIRST_PATIENCE, true);
        }
        is_stale
    }
}
