//! One account's running total over time. Times are in milliseconds.

use allot_model::api::USAGE_STEP;
use serde::{Deserialize, Serialize};

const STEP: u64 = USAGE_STEP.milliseconds();

/// CPUs and GPUs in thousandths. In a total, times milliseconds.
pub(super) type Amounts = [u64; 2];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Curve {
    /// Each is a time and the total by then. All times but the last are whole quarters of an hour.
    points: Vec<(u64, Amounts)>,
    /// Since the last point. A new leader finds it again from the pods.
    #[serde(skip)]
    held: Amounts,
}

impl Curve {
    pub(super) fn len(&self) -> usize {
        self.points.len()
    }

    pub(super) fn total_at(&self, time: u64) -> Amounts {
        let (before, after) = self.points.split_at(self.points.partition_point(|it| it.0 <= time));
        match (before.last(), after.first()) {
            (None, first) => first.map_or([0; 2], |(_, total)| *total),
            (Some((from, total)), None) => {
                [0, 1].map(|at| total[at].saturating_add(self.held[at].saturating_mul(time - from)))
            }
            (Some((from, low)), Some((to, high))) => [0, 1].map(|at| {
                let rise = u128::from(high[at].saturating_sub(low[at])) * u128::from(time - from);
                low[at] + (rise / u128::from(to.saturating_sub(*from).max(1))) as u64
            }),
        }
    }

    /// From `time` on, what it holds is changed `by` these amounts.
    pub(super) fn change(&mut self, time: u64, amounts: Amounts, by: fn(u64, u64) -> u64) {
        if self.points.is_empty() {
            self.points.push((time / STEP * STEP, [0; 2]));
        }
        self.advance(time);
        self.held = [0, 1].map(|at| by(self.held[at], amounts[at]));
    }

    /// Counts what it holds up to `time`, and lets go of it.
    pub(super) fn settle(&mut self, time: u64) {
        if self.held != [0; 2] {
            self.advance(time);
            self.held = [0; 2];
        }
    }

    fn advance(&mut self, time: u64) {
        let Some(&(last, _)) = self.points.last().filter(|(last, _)| *last < time) else { return };
        let times = [last.next_multiple_of(STEP), time / STEP * STEP, time];
        let points = times.map(|at| (at, self.total_at(at)));
        if last % STEP != 0 {
            self.points.pop();
        }
        self.points.extend(points.into_iter().filter(|(at, _)| last < *at && *at <= time));
        self.points.dedup_by_key(|(at, _)| *at);
    }

    /// Before `time`, keeps only points that are whole multiples of `step`.
    pub(super) fn coarsen(&mut self, time: u64, step: u64) {
        let old = self.points.partition_point(|(at, _)| *at < time / step * step);
        let around = |(at, _): &(u64, _)| [at / step * step, at.next_multiple_of(step)];
        let mut times = Vec::from_iter(self.points[..old].iter().flat_map(around));
        times.extend(self.points[old..].iter().map(|(at, _)| *at));
        times.sort_unstable();
        times.dedup();
        self.points = times.into_iter().map(|at| (at, self.total_at(at))).collect();
    }

    /// Returns whether anything is left of it.
    pub(super) fn forget_before(&mut self, time: u64) -> bool {
        let (old, total) =
            (self.points.partition_point(|(at, _)| *at <= time), self.total_at(time));
        if old > 0 {
            self.points.splice(..old, [(time, total)]);
        }
        self.held != [0; 2] || self.points.len() > 1
    }
}
