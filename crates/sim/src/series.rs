//! A level that changes over time, kept in bounded room however often it changes.

use allot_model::{Span, Time};

/// A chart has from half this many steps to this many.
const MAX_STEPS: u64 = 256;

/// Steps of equal length, a power of two of milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    length: u64,
    shift: u32,
}

/// Times are milliseconds from the start of the run.
#[derive(Debug, Clone, Default)]
pub struct Series {
    /// The changes, summed over spans of `1 << shift`. Spans with no change are left out.
    spans: Vec<Changes>,
    shift: u32,
}

/// These two sums give the exact mean of the level over any longer span that holds the changes.
#[derive(Debug, Clone, Copy)]
struct Changes {
    index: u64,
    net: i128,
    /// Each change times its time.
    moment: f64,
}

impl Grid {
    pub fn covering(start: Time, end: Time) -> Self {
        let length = (end - start).milliseconds().max(1);
        Self { length, shift: length.div_ceil(MAX_STEPS).next_power_of_two().trailing_zeros() }
    }

    pub fn step(self) -> Span {
        Span::from_milliseconds(1 << self.shift)
    }

    pub fn length(self) -> Span {
        Span::from_milliseconds(self.length)
    }
}

impl Series {
    /// `time` never decreases.
    pub(crate) fn change(&mut self, time: Span, by: i128) {
        let time = time.milliseconds();
        let moment = by as f64 * time as f64;
        self.spans.push(Changes { index: time >> self.shift, net: by, moment });
        self.merge_from(self.spans.len().saturating_sub(2));
        // With this many spans, the run is so long that every grid has longer steps than the merged
        // spans. So merging loses nothing.
        while self.spans.len() as u64 > 2 * MAX_STEPS {
            self.shift += 1;
            self.spans.iter_mut().for_each(|span| span.index >>= 1);
            self.merge_from(0);
        }
    }

    fn merge_from(&mut self, first: usize) {
        let mut last = first;
        for next in first + 1..self.spans.len() {
            let span = self.spans[next];
            if span.index == self.spans[last].index {
                self.spans[last].net += span.net;
                self.spans[last].moment += span.moment;
            } else {
                last += 1;
                self.spans[last] = span;
            }
        }
        self.spans.truncate(last + 1);
    }

    /// The mean level in each of the grid's steps, up to the run's own `length`.
    pub fn means(&self, grid: Grid, length: Span) -> Vec<f64> {
        let (mut spans, mut level) = (self.spans.iter().peekable(), 0i128);
        let (step, length) = (1u64 << grid.shift, length.milliseconds().min(grid.length));
        let mean = |from: u64| {
            let to = from.saturating_add(step).min(length);
            let mut area = level as f64 * (to - from) as f64;
            while let Some(span) = spans.next_if(|span| span.index << self.shift < to) {
                area += span.net as f64 * to as f64 - span.moment;
                level += span.net;
            }
            (area / (to - from) as f64).max(0.0)
        };
        (0..length.div_ceil(step)).map(|index| index * step).map(mean).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_means_are_exact_although_most_changes_are_merged() {
        let (length, mut series, mut levels) = (50_001, Series::default(), vec![0]);
        for time in 0..length {
            let level = i128::from(time * time % 97 + time / 1000);
            series.change(Span::from_milliseconds(time), level - levels[time as usize]);
            levels.push(level);
        }
        assert!(series.spans.len() <= 512);
        let grid = Grid::covering(Time::ZERO, Time::from_milliseconds(length));
        let mean = |step: &[i128]| step.iter().sum::<i128>() as f64 / step.len() as f64;
        let expected: Vec<_> = levels[1..].chunks(256).map(mean).collect();
        assert_eq!(series.means(grid, grid.length()), expected);
    }
}
