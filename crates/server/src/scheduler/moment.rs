//! The time, as the scheduler is told it.

use std::ops::{Add, Sub};
use std::time::Duration;

use allot_model::Time;

/// How long the term has run. Waits are measured by this, since no change of the date moves it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(Duration);

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Now {
    pub(crate) moment: Moment,
    /// What records are dated with.
    pub(crate) time: Time,
    /// Present while `time` may yet prove wrong. It will not be set back beyond this.
    pub(crate) certain_time: Option<Time>,
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub for Moment {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
