//! The tasks that may follow the running one in its allocation.

use std::ops;
use std::time::Duration;

use allot_model::AttemptId;
use allot_model::protocol::{RANGE_TIME, Start};

use crate::deadline::Moment;

pub(super) struct Range {
    first: AttemptId,
    /// The followers that have begun, and then those that have not.
    begun: ops::Range<u32>,
    left: ops::Range<u32>,
    /// No follower begins from then on, since others could use the room or run the tasks.
    expiry: Moment,
}

impl Range {
    pub(super) fn new(start: &Start, now: Moment) -> Self {
        let (left, expiry) = (start.followers.clone(), now + Duration::from(RANGE_TIME) * 2);
        Self { first: start.attempt, begun: left.start..left.start, left, expiry }
    }

    pub(super) fn of_one(first: AttemptId) -> Self {
        Self { first, begun: 0..0, left: 0..0, expiry: Moment::ZERO }
    }

    /// The server hears of a range's progress late, so its orders may name any that has begun.
    pub(super) fn has_begun(&self, id: AttemptId) -> bool {
        id == self.first
            || id.job == self.first.job && id.attempt == 1 && self.begun.contains(&id.task)
    }

    pub(super) fn has_followers(&self) -> bool {
        !self.left.is_empty()
    }

    /// When its followers are to be given back, if it has any.
    pub(super) fn expiry(&self) -> Option<Moment> {
        self.has_followers().then_some(self.expiry)
    }

    pub(super) fn next(&mut self, now: Moment) -> Option<u32> {
        let task = self.left.next().filter(|_| now < self.expiry)?;
        self.begun.end = task + 1;
        Some(task)
    }

    /// Returns whether it had any followers left.
    pub(super) fn give_back(&mut self) -> bool {
        !std::mem::take(&mut self.left).is_empty()
    }
}
