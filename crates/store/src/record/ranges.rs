//! A set of task numbers that are mostly consecutive.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The start and end of each range. They ascend, and no two touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskRanges(Vec<(u32, u32)>);

impl TaskRanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, tasks: Range<u32>) {
        let first = self.0.partition_point(|(_, end)| *end < tasks.start);
        let after_last = self.0.partition_point(|(start, _)| *start <= tasks.end);
        let joined = self.0[first..after_last.max(first)]
            .iter()
            .fold((tasks.start, tasks.end), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        self.0.splice(first..after_last.max(first), [joined]);
    }

    pub fn remove(&mut self, tasks: Range<u32>) {
        let left = self.without(tasks).into_iter();
        self.0 = left.map(|range| (range.start, range.end)).collect();
    }

    /// What is left without `tasks`, which must ascend.
    pub fn without(&self, tasks: impl IntoIterator<Item = u32>) -> Vec<Range<u32>> {
        let (mut tasks, mut left) = (tasks.into_iter().peekable(), Vec::new());
        for &(mut start, end) in &self.0 {
            while let Some(task) = tasks.next_if(|task| *task < end) {
                left.push(start..task);
                start = start.max(task + 1);
            }
            left.push(start..end);
        }
        left.retain(|range| !range.is_empty());
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_what_touches_and_cuts_around_what_is_left_out() {
        let mut ranges = TaskRanges::default();
        for task in [0, 1, 5, 3, 1, 9, 4] {
            ranges.insert(task..task + 1);
        }
        assert_eq!(ranges.0, [(0, 2), (3, 6), (9, 10)]);
        assert_eq!(ranges.without([0, 2, 4, 9]), [1..2, 3..4, 5..6]);
        ranges.remove(1..5);
        assert_eq!(ranges.0, [(0, 1), (5, 6), (9, 10)]);
    }
}
