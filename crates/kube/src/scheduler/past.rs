//! What the scheduler takes over from the last leader, and leaves to the next.

use std::mem::take;

use allot_engine::Input;

use super::Scheduler;
use crate::past::Past;

impl Scheduler {
    /// Call this after the configuration, and before any job.
    pub(super) fn recall(&mut self) {
        for entry in &take(&mut self.recalled) {
            self.tell(Input::Recall(entry));
        }
    }

    /// Whether the past has changed since the last call. It does so all the time while pods run.
    pub(crate) fn take_news_of_past(&mut self) -> bool {
        let has_news = take(&mut self.has_news_of_past) || self.engine.has_unsaved_past();
        // Only to clear the engine's marks: the past is stored whole.
        self.engine.take_past(self.now);
        has_news || self.jobs.values().any(|job| job.started.is_some())
    }

    pub(crate) fn past(&self) -> Past {
        Past {
            uses: self.engine.past(self.now),
            lost_trials: self.lost_trials.all(self.now),
            windows: self.engine.windows(self.now).cloned().collect(),
            usage: self.records().usage().until(self.now),
            ..Past::default()
        }
    }
}
