//! Puts the engine's recent use and spending into rounds.

use std::time::Duration;

use super::Scheduler;

/// The engine holds back what it gave within the last second, so it has to be asked again.
const PAUSE: Duration = Duration::from_millis(500);

impl Scheduler {
    /// While restoring, the figures lack the jobs that are yet to come, and must not be stored.
    pub(super) fn save_past(&mut self) {
        if !self.restoring {
            let entries = self.engine.take_past(self.now).into_iter();
            self.round.changes.past.extend(entries.map(|entry| (entry.key(), entry)));
            self.past_due = self.moment + PAUSE;
        }
    }

    /// For when no other change makes a round. Gives how long it is until the next time.
    pub(super) fn save_past_if_due(&mut self) -> Option<Duration> {
        if self.engine.has_unsaved_past() && self.past_due <= self.moment {
            self.save_past();
        }
        self.engine.has_unsaved_past().then(|| self.past_due - self.moment)
    }
}
