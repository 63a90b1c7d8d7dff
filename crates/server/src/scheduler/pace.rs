//! Judges from a job's finished tasks how many of the rest go into one range.

use allot_model::Span;
use allot_model::protocol::RANGE_TIME;

/// It bounds what a lost node costs, since every task of its ranges is then recorded as lost.
const MOST_FOLLOWERS: u32 = 255;
/// Fewer may be short by chance, as when the first tasks of a job find nothing to do.
const LEAST_SEEN: u32 = 4;
/// The mean is of about so many of the latest tasks.
const MEMORY: u32 = 8;

#[derive(Default)]
pub(super) struct Pace {
    seen: u32,
    mean_microseconds: u32,
}

impl Pace {
    pub(super) fn observe(&mut self, ran_for: Span) {
        self.seen = self.seen.saturating_add(1);
        let (mean, weight) = (u64::from(self.mean_microseconds), u64::from(self.seen.min(MEMORY)));
        let sum = ran_for.milliseconds().saturating_mul(1000).saturating_add(mean * (weight - 1));
        self.mean_microseconds = (sum / weight).try_into().unwrap_or(u32::MAX);
    }

    /// No more than have been seen, so that ranges grow with the evidence.
    pub(super) fn followers(&self) -> u32 {
        if self.seen < LEAST_SEEN {
            return 0;
        }
        let tasks = RANGE_TIME.milliseconds() as u32 * 1000 / self.mean_microseconds.max(1);
        tasks.saturating_sub(1).min(self.seen).min(MOST_FOLLOWERS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn followers_after(runs: &[(u32, u64)]) -> u32 {
        let mut pace = Pace::default();
        for &(count, milliseconds) in runs {
            for _ in 0..count {
                pace.observe(Span::from_milliseconds(milliseconds));
            }
        }
        pace.followers()
    }

    #[test]
    fn a_range_is_worth_a_quarter_of_a_second_and_grows_with_the_evidence() {
        assert_eq!(followers_after(&[(3, 1)]), 0);
        assert_eq!(followers_after(&[(4, 1)]), 4);
        assert_eq!(followers_after(&[(1000, 0)]), 255);
        assert_eq!(followers_after(&[(1000, 10)]), 24);
        assert_eq!(followers_after(&[(1000, 126)]), 0);
    }

    #[test]
    fn a_slow_task_ends_ranges_until_short_ones_have_been_seen_again() {
        assert_eq!(followers_after(&[(1000, 1), (1, u64::MAX)]), 0);
        assert_eq!(followers_after(&[(1000, 1), (1, 2000)]), 0);
        assert!(followers_after(&[(1000, 1), (1, 2000), (40, 1)]) > 100);
    }
}
