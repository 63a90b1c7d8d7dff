//! A set of task numbers, written as `3,7-9` or `1-99:2`.

mod text;

use std::collections::VecDeque;
use std::ops::Range;

/// It takes little memory however large it is, as long as its numbers are evenly spaced.
#[derive(Debug, Clone, Default)]
pub struct TaskSet {
    /// They ascend, and each ends more than one below the next.
    series: VecDeque<Series>,
    len: u32,
}

/// `last` is one of its numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    first: u32,
    last: u32,
    step: u32,
}

impl TaskSet {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u32> {
        self.series.front().map(|series| series.first)
    }

    pub fn last(&self) -> Option<u32> {
        self.series.back().map(|series| series.last)
    }

    pub fn contains(&self, task: u32) -> bool {
        self.first_from(task) == Some(task)
    }

    /// The lowest that is not below `task`.
    pub fn first_from(&self, task: u32) -> Option<u32> {
        self.series_within(task..u32::MAX).next().map(|series| series.first)
    }

    /// Its stretches of consecutive numbers, in order.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> {
        self.series.iter().flat_map(|series| series.ranges())
    }

    /// How many `ranges` it has. Some work on a set grows with this, so input is held to a bound.
    pub fn stretches(&self) -> usize {
        self.series.iter().map(|series| series.stretches()).sum()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.series.len() * size_of::<Series>()
    }

    pub fn within(&self, range: Range<u32>) -> Self {
        let mut found = Self::default();
        found.push_all(self.series_within(range));
        found
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut found = Self::default();
        for &series in &self.series {
            found.push_all(other.covering(series).filter_map(|range| series.within(range)));
        }
        found
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut left = Self::default();
        for &series in &self.series {
            let mut from = 0;
            for range in other.covering(series) {
                left.push_all(series.within(from..range.start));
                from = range.end;
            }
            left.push_all(series.within(from..u32::MAX));
        }
        left
    }

    pub fn union(&self, other: &Self) -> Self {
        let (mut all, mut from) = (Self::default(), 0);
        let mut add = |series: Series| {
            all.push_all(self.series_within(from..series.first).chain([series]));
            from = series.last;
        };
        for series in other.without(self).series {
            if self.series_within(series.span()).next().is_some() {
                series.ranges().map(Series::of).for_each(&mut add);
            } else {
                add(series);
            }
        }
        all.push_all(self.series_within(from..u32::MAX));
        all
    }

    /// Takes at most so many of its lowest numbers, as far as they are consecutive.
    pub fn take_first(&mut self, most: u32) -> Range<u32> {
        let Some(series) = self.series.front_mut() else { return Range::default() };
        let consecutive = if series.step == 1 { series.len() } else { 1 };
        let taken = series.first..series.first + most.min(consecutive);
        self.len -= taken.end - taken.start;
        match series.within(taken.end..u32::MAX) {
            Some(rest) => *series = rest,
            None => _ = self.series.pop_front(),
        }
        taken
    }

    /// Ascending ranges that hold just those numbers of `series` that this set has too. They may
    /// hold any others, so two series that keep step need only one range.
    fn covering(&self, series: Series) -> impl Iterator<Item = Range<u32>> {
        self.series_within(series.span()).flat_map(move |own| {
            let keeps_step = series.step.is_multiple_of(own.step);
            let meets = (own.first - series.first).is_multiple_of(own.step);
            let whole = (keeps_step && meets).then(|| own.span());
            let parts = (!keeps_step).then(|| own.ranges());
            whole.into_iter().chain(parts.into_iter().flatten())
        })
    }

    fn series_within(&self, range: Range<u32>) -> impl Iterator<Item = Series> {
        let from = self.series.partition_point(|series| series.last < range.start);
        let near = self.series.range(from..).take_while(move |series| series.first < range.end);
        near.filter_map(move |series| series.within(range.clone()))
    }

    /// Each must lie above all so far.
    fn push_all(&mut self, ascending: impl IntoIterator<Item = Series>) {
        for series in ascending {
            self.len += series.len();
            for range in series.ranges() {
                self.push(range);
                // Once the last series has this one's step, all the rest continues it.
                if let Some(last) = self.series.back_mut().filter(|last| last.step == series.step) {
                    last.last = series.last;
                    break;
                }
            }
        }
    }

    fn push(&mut self, range: Range<u32>) {
        let mut new = Series::of(range);
        if let Some(last) = self.series.back_mut() {
            let (gap, is_single) = (new.first - last.last, new.first == new.last);
            if gap == last.step && (is_single || gap == 1) || is_single && last.first == last.last {
                (last.last, last.step) = (new.last, gap);
                return;
            } else if gap == 1 {
                new.first = last.last;
                *last = Series::new(last.first, last.last - last.step, last.step);
            }
        }
        self.series.push_back(new);
    }
}

impl Series {
    /// From `first` to at most `most`.
    fn new(first: u32, most: u32, step: u32) -> Self {
        let last = most - (most - first) % step;
        Self { first, last, step: if first == last { 1 } else { step } }
    }

    /// The range must not be empty.
    fn of(range: Range<u32>) -> Self {
        Self::new(range.start, range.end - 1, 1)
    }

    fn len(self) -> u32 {
        (self.last - self.first) / self.step + 1
    }

    fn span(self) -> Range<u32> {
        self.first..self.last + 1
    }

    fn stretches(self) -> usize {
        if self.step == 1 { 1 } else { self.len() as usize }
    }

    fn ranges(self) -> impl Iterator<Item = Range<u32>> {
        let length = if self.step == 1 { self.len() } else { 1 };
        let starts = (self.first..).step_by(self.step as usize).take(self.stretches());
        starts.map(move |start| start..start + length)
    }

    fn within(self, range: Range<u32>) -> Option<Self> {
        let skipped = range.start.saturating_sub(self.first).checked_next_multiple_of(self.step)?;
        let (first, most) = (self.first + skipped, self.last.min(range.end.checked_sub(1)?));
        (first <= most).then(|| Self::new(first, most, self.step))
    }
}

/// The ranges may overlap, and come in any order.
impl FromIterator<Range<u32>> for TaskSet {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        let mut ranges = Vec::from_iter(ranges);
        ranges.sort_by_key(|range| range.start);
        let mut all = Self::default();
        for range in ranges {
            let new = all.last().map_or(0, |last| last + 1).max(range.start)..range.end;
            if !new.is_empty() {
                all.push_all([Series::of(new)]);
            }
        }
        all
    }
}

impl From<Range<u32>> for TaskSet {
    fn from(range: Range<u32>) -> Self {
        Self::from_iter([range])
    }
}

impl PartialEq for TaskSet {
    fn eq(&self, other: &Self) -> bool {
        self.ranges().eq(other.ranges())
    }
}

impl Eq for TaskSet {}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn set(text: &str) -> TaskSet {
        text.parse().unwrap()
    }

    fn numbers(set: &TaskSet) -> BTreeSet<u32> {
        assert_eq!(set.ranges().flatten().count(), set.len() as usize, "{set}");
        set.ranges().flatten().collect()
    }

    #[test]
    fn a_list_is_written_back_in_its_shortest_form() {
        for (written, shortest) in [
            ("1-99:2,200", "1-99:2,200"),
            (" 9, 3 ,7 - 8", "3,7-9"),
            ("0-10:3", "0-9:3"),
            ("1-9:2,2-10:2", "1-10"),
            ("5,5,1-5", "1-5"),
            ("1,3,5,6", "1,3,5-6"),
            ("0-99999999", "0-99999999"),
        ] {
            assert_eq!(set(written).to_string(), shortest);
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_cause() {
        for (written, cause) in [
            ("", "is not a list"),
            ("1,,2", "is not a list"),
            ("-3", "is not a list"),
            ("9-1", "ends before"),
            ("1-9:0", "step of 0"),
            ("1-9%2", "max_running"),
            ("100000000", "too high"),
            ("0-99999:2,7", "parts with a step"),
        ] {
            let message = written.parse::<TaskSet>().unwrap_err().message;
            assert!(message.contains(cause), "{written}: {message}");
        }
    }

    #[test]
    fn a_long_series_is_cut_and_joined_without_being_spelled_out() {
        let (even, few) = (set("0-99999998:2"), set("4-7,1000"));
        let rest = even.without(&few);
        assert_eq!(rest.to_string(), "0,2,8-998:2,1002-99999998:2");
        assert_eq!(even.without(&rest).to_string(), "4,6,1000");
        assert_eq!(even.intersection(&few).union(&rest).to_string(), "0-99999998:2");
        assert_eq!(set("2-99999998:4").intersection(&even).len(), 25_000_000);
        assert_eq!(set(&rest.to_string()).stretches(), 49_999_997);
    }

    #[test]
    fn every_operation_agrees_with_a_plain_set() {
        let of_bits =
            |bits: u32| TaskSet::from_iter((0..9).filter(|n| bits >> n & 1 == 1).map(|n| n..n + 1));
        for left in (0..512).map(of_bits) {
            let plain = numbers(&left);
            assert!(left.is_empty() || set(&left.to_string()) == left);
            for task in 0..10 {
                assert_eq!(left.first_from(task), plain.range(task..).next().copied());
            }
            for right in (0..512).step_by(7).map(of_bits) {
                assert_eq!(numbers(&left.union(&right)), &plain | &numbers(&right));
                assert_eq!(numbers(&left.without(&right)), &plain - &numbers(&right));
                assert_eq!(numbers(&left.intersection(&right)), &plain & &numbers(&right));
            }
            let (mut rest, mut taken) = (left, Vec::new());
            while !rest.is_empty() {
                taken.extend(rest.take_first(2));
            }
            assert_eq!(taken, Vec::from_iter(plain));
        }
    }
}
