//! The one clock that dates jobs, measures attempts and counts usage.
//!
//! It gives Unix time, and runs at the steady rate of the time since boot. The system's date only
//! sets it: when a term begins, and when the date has stayed ahead for long enough to be believed.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use allot_model::{Span, Time};
use allot_store::Counters;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

use crate::scheduler::{Moment, Now};

/// A system date that jumps ahead is believed once it has held for this long.
const TRIAL: Span = Span::from_seconds(5 * 60);
/// A date that is ahead by less is not worth following.
const TOLERANCE: Span = Span::from_seconds(1);
/// A term that begins longer than this after the last commit may have met a wrong date.
const LEAP: Span = Span::from_seconds(60);

pub(crate) struct Clock {
    course: Mutex<Course>,
    began: Instant,
}

#[derive(Clone, Copy)]
struct Reading {
    date: Time,
    /// Goes on while the machine sleeps.
    uptime: Time,
}

struct Course {
    /// The time was `set_to` at the uptime `set_at`.
    set_to: Time,
    set_at: Time,
    /// The uptime since which the date has been ahead.
    ahead_since: Option<Time>,
    /// The last time before a leap of the date that is not believed yet.
    certain: Option<Time>,
}

/// What a term must know besides the time.
pub(crate) struct Trust {
    /// Present while the time may yet prove wrong. It will not be set back beyond this.
    pub(crate) certain_time: Option<Time>,
    /// It has proved wrong, and a new term would begin at the right time.
    pub(crate) is_refuted: bool,
}

impl Clock {
    /// The clock begins earlier than the stored time only if that time has proved wrong.
    pub(crate) fn resume(stored: &Counters) -> Self {
        Self { course: Mutex::new(Course::resume(stored, Reading::now())), began: Instant::now() }
    }

    /// Call it at least every few seconds, so that it sees whether a date holds.
    pub(crate) fn now(&self) -> Time {
        self.course().follow(Reading::now())
    }

    pub(crate) fn trust(&self) -> Trust {
        self.course().trust(Reading::now())
    }

    pub(crate) fn read(&self) -> Now {
        let mut course = self.course();
        let time = course.follow(Reading::now());
        Now { moment: self.moment_of(Instant::now()), time, certain_time: course.certain }
    }

    pub(crate) fn moment_of(&self, instant: Instant) -> Moment {
        Moment::default() + (instant - self.began)
    }

    fn course(&self) -> MutexGuard<'_, Course> {
        self.course.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Course {
    fn resume(stored: &Counters, Reading { date, uptime }: Reading) -> Self {
        let is_refuted = refutes(date, stored.time, stored.certain_time);
        let set_to = if is_refuted { date } else { date.max(stored.time) };
        // A new store has no time to hold the date against.
        let certain = stored.certain_time.unwrap_or(stored.time);
        let has_leapt = certain != Time::ZERO && set_to - certain > LEAP;
        Self { set_to, set_at: uptime, ahead_since: None, certain: has_leapt.then_some(certain) }
    }

    fn follow(&mut self, Reading { date, uptime }: Reading) -> Time {
        let time = self.set_to + (uptime - self.set_at);
        if uptime - self.set_at >= TRIAL {
            self.certain = None;
        }
        if date - time < TOLERANCE {
            self.ahead_since = None;
            return time;
        } else if uptime - *self.ahead_since.get_or_insert(uptime) < TRIAL {
            return time;
        }
        tracing::warn!(by = %(date - time), "the system's date has moved on, and the clock follows");
        (self.set_to, self.set_at, self.ahead_since) = (date, uptime, None);
        date
    }

    fn trust(&mut self, reading: Reading) -> Trust {
        let time = self.follow(reading);
        Trust { certain_time: self.certain, is_refuted: refutes(reading.date, time, self.certain) }
    }
}

/// A date from before the certain time is itself wrong, and refutes nothing.
fn refutes(date: Time, time: Time, certain: Option<Time>) -> bool {
    certain.is_some_and(|certain| certain <= date && time - date > LEAP)
}

impl Reading {
    fn now() -> Self {
        let uptime = clock_gettime(ClockId::Boottime).try_into().unwrap_or_default();
        Self { date: system_time(), uptime: time(uptime) }
    }
}

pub(crate) fn system_time() -> Time {
    time(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn time(duration: Duration) -> Time {
    Time::from_milliseconds(duration.as_millis().try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: u64 = 1_800_000_000;
    const YEAR: u64 = 31_536_000;

    fn at(seconds: u64) -> Time {
        Time::from_milliseconds(seconds * 1000)
    }

    fn reading(date: u64, uptime: u64) -> Reading {
        Reading { date: at(date), uptime: at(uptime) }
    }

    fn stored(time: u64, certain: Option<u64>) -> Counters {
        Counters { time: at(time), certain_time: certain.map(at), ..Counters::default() }
    }

    #[test]
    fn a_brief_jump_either_way_leaves_no_mark() {
        let mut course = Course::resume(&Counters::default(), reading(TODAY, 0));
        let dates = [TODAY + YEAR, TODAY + YEAR, TODAY + 600, TODAY + YEAR, TODAY - YEAR];
        for (date, uptime) in dates.into_iter().zip((200..).step_by(200)) {
            assert_eq!(course.follow(reading(date, uptime)), at(TODAY + uptime));
            assert!(!course.trust(reading(date, uptime)).is_refuted);
        }
    }

    #[test]
    fn a_date_that_stays_ahead_is_followed() {
        let mut course = Course::resume(&Counters::default(), reading(TODAY, 0));
        assert_eq!(course.follow(reading(TODAY + YEAR, 10)), at(TODAY + 10));
        assert_eq!(course.follow(reading(TODAY + YEAR + 300, 310)), at(TODAY + YEAR + 300));
    }

    #[test]
    fn a_term_that_began_in_a_jump_is_taken_back() {
        let mut course = Course::resume(&stored(TODAY, None), reading(TODAY + YEAR, 0));
        assert!(!course.trust(reading(TODAY + YEAR + 5, 5)).is_refuted);
        let Trust { certain_time, is_refuted } = course.trust(reading(TODAY + 9, 9));
        assert_eq!((certain_time, is_refuted), (Some(at(TODAY)), true));
        let next = Course::resume(&stored(TODAY + YEAR, Some(TODAY)), reading(TODAY + 10, 10));
        assert_eq!((next.set_to, next.certain), (at(TODAY + 10), None));
    }

    #[test]
    fn a_long_absence_becomes_certain_and_no_date_takes_certain_time_back() {
        let mut course = Course::resume(&stored(TODAY, None), reading(TODAY + YEAR, 0));
        assert!(!course.trust(reading(0, 5)).is_refuted);
        assert_eq!(course.trust(reading(TODAY + YEAR + 300, 300)).certain_time, None);
        assert_eq!(Course::resume(&stored(TODAY, None), reading(0, 0)).set_to, at(TODAY));
    }
}
