//! The tasks of one group that neither run nor are finished.

use std::collections::BTreeMap;
use std::ops::Range;

use allot_model::{TaskSet, Time};

/// What a task carries from one attempt to the next.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct History {
    pub(crate) attempts: u32,
    pub(crate) failures: u32,
}

/// Those that never ran are mostly the range from `next` to `end`, however many they are.
#[derive(Debug, Clone)]
pub(crate) struct Tasks {
    next: u32,
    end: u32,
    /// Boxed, since most groups never have any and a million groups may wait.
    others: Option<Box<Others>>,
}

/// Tasks below `next`. Each is returned, backing off, parked or unbegun, and only one of those.
#[derive(Debug, Clone, Default)]
struct Others {
    /// They wait to run again.
    returned: BTreeMap<u32, History>,
    /// They return at these times.
    backing_off: BTreeMap<u32, (Time, History)>,
    /// They are held, or are at or past `end` and kept in case the job grows again.
    parked: BTreeMap<u32, History>,
    /// As `returned` and `parked`, for those that never ran.
    unbegun: TaskSet,
    parked_unbegun: TaskSet,
    /// How many of all that are parked are below `end`.
    held_count: u32,
    /// A task in this set is parked whenever it would otherwise wait.
    held: TaskSet,
    /// These were cancelled before they finished, and never wait again.
    cancelled: TaskSet,
}

impl Tasks {
    pub(crate) fn new(numbers: Range<u32>) -> Self {
        Self { next: numbers.start, end: numbers.end, others: None }
    }

    /// With only some of the numbers below `end`.
    pub(crate) fn listed(unbegun: TaskSet, end: u32) -> Self {
        Self { next: end, end, others: Some(Box::new(Others { unbegun, ..Others::default() })) }
    }

    /// Those that back off or are held are not among them.
    pub(crate) fn waiting(&self) -> u32 {
        let count = |others: &Others| others.returned.len() as u32 + others.unbegun.len();
        self.end.saturating_sub(self.next) + self.others.as_deref().map_or(0, count)
    }

    /// How many back off or are held.
    pub(crate) fn paused(&self) -> u32 {
        self.others.as_ref().map_or(0, |others| others.backing_off.len() as u32 + others.held_count)
    }

    pub(crate) fn has_held(&self) -> bool {
        self.others.as_ref().is_some_and(|others| others.held_count > 0)
    }

    pub(crate) fn held(&self) -> Option<&TaskSet> {
        Some(&self.others.as_ref()?.held)
    }

    pub(crate) fn cancelled(&self) -> Option<&TaskSet> {
        Some(&self.others.as_ref()?.cancelled)
    }

    /// The tasks that wait to run again, lowest first.
    pub(crate) fn returned(&self) -> impl Iterator<Item = (u32, History)> {
        self.others.iter().flat_map(|tasks| &tasks.returned).map(|(task, past)| (*task, *past))
    }

    /// The history of a task, if it waits to run again.
    pub(crate) fn history(&self, task: u32) -> Option<History> {
        self.others.as_ref()?.returned.get(&task).copied()
    }

    /// The tasks that back off, each with the time of its return.
    pub(crate) fn backing_off(&self) -> impl Iterator<Item = (u32, Time)> {
        let tasks = self.others.iter().flat_map(|tasks| &tasks.backing_off);
        tasks.map(|(task, (until, _))| (*task, *until))
    }

    /// All that wait, back off or are held.
    pub(crate) fn unfinished(&self) -> TaskSet {
        let mut all = TaskSet::from(self.next..self.end);
        if let Some(others) = &self.others {
            let begun = others.returned.keys().chain(others.backing_off.keys());
            let begun = begun.chain(others.parked.keys()).map(|task| *task..task + 1).collect();
            all = others.unbegun.union(&others.parked_unbegun).union(&begun).union(&all);
        }
        all.within(0..self.end)
    }

    /// The task that `take` would give.
    pub(crate) fn first(&self) -> u32 {
        let returned = self.returned().next().map(|(task, _)| task);
        returned.or_else(|| self.others.as_ref()?.unbegun.first()).unwrap_or(self.next)
    }

    /// Takes the next waiting task, of which there must be one.
    pub(crate) fn take(&mut self) -> (u32, History) {
        let returned = self.others.as_mut().and_then(|tasks| tasks.returned.pop_first());
        returned.unwrap_or_else(|| (self.take_never_run(1).start, History::default()))
    }

    /// Takes at most so many consecutive tasks that are above `task` and have had no attempt.
    pub(crate) fn take_unbegun(&mut self, task: u32, most: u32) -> Range<u32> {
        let above = self.others.as_ref().and_then(|tasks| tasks.returned.range(task..).next());
        let Some((&first, _)) = above.filter(|(_, history)| history.attempts == 0) else {
            let lowest = self.others.as_ref().and_then(|others| others.unbegun.first());
            let is_above = lowest.is_none_or(|lowest| lowest > task);
            return self.take_never_run(if is_above { most } else { 0 });
        };
        let mut taken = first..first;
        while taken.end - first < most
            && self.history(taken.end).is_some_and(|past| past.attempts == 0)
        {
            self.take_returned(taken.end);
            taken.end += 1;
        }
        taken
    }

    fn take_never_run(&mut self, most: u32) -> Range<u32> {
        if let Some(others) = self.others.as_mut().filter(|others| !others.unbegun.is_empty()) {
            return others.unbegun.take_first(most);
        }
        let first = self.next;
        self.next += most.min(self.end.saturating_sub(first));
        first..self.next
    }

    pub(super) fn end(&self) -> u32 {
        self.end
    }

    /// Whether the task is below its end, which falls when its job is scaled down.
    pub(crate) fn reaches(&self, task: u32) -> bool {
        task < self.end
    }

    pub(crate) fn wants(&self, task: u32) -> bool {
        self.reaches(task) && self.cancelled().is_none_or(|cancelled| !cancelled.contains(task))
    }

    pub(crate) fn take_returned(&mut self, task: u32) -> Option<History> {
        self.others.as_mut()?.returned.remove(&task)
    }

    /// Returns whether the task is still wanted.
    pub(crate) fn put_back(&mut self, task: u32, history: History) -> bool {
        let (is_reached, others) = (task < self.end, self.others.get_or_insert_default());
        if others.cancelled.contains(task) {
            return false;
        } else if is_reached && !others.held.contains(task) {
            others.returned.insert(task, history);
        } else {
            others.parked.insert(task, history);
            others.held_count += u32::from(is_reached);
        }
        is_reached
    }

    /// Returns whether the task was waiting to run again.
    pub(super) fn back_off(&mut self, task: u32, until: Time) -> bool {
        let Some(history) = self.take_returned(task) else { return false };
        self.others.get_or_insert_default().backing_off.insert(task, (until, history));
        true
    }

    /// Returns whether the task was backing off.
    pub(super) fn end_back_off(&mut self, task: u32) -> bool {
        let entry = self.others.as_mut().and_then(|tasks| tasks.backing_off.remove(&task));
        entry.is_some_and(|(_, history)| self.put_back(task, history))
    }

    pub(crate) fn resize(&mut self, end: u32) {
        self.end = end;
        self.sort();
    }

    /// Holds these, and no others.
    pub(crate) fn set_held(&mut self, held: TaskSet) {
        if !held.is_empty() || self.others.is_some() {
            let others = self.list_all_up_to(held.last());
            others.held = held;
            self.sort();
        }
    }

    /// Cancels these tasks, none of which may have finished.
    pub(crate) fn cancel(&mut self, tasks: &TaskSet) {
        let others = self.list_all_up_to(tasks.last());
        others.cancelled = others.cancelled.union(tasks);
        self.sort();
    }

    /// A task may finish before it hears that it is cancelled.
    pub(crate) fn note_finished(&mut self, task: u32) {
        if let Some(others) = self.others.as_mut().filter(|it| it.cancelled.contains(task)) {
            others.cancelled = others.cancelled.without(&(task..task + 1).into());
        }
    }

    /// Forgets tasks that have had an attempt. A job that was scaled down has some past its end.
    pub(super) fn skip(&mut self, begun: &TaskSet) {
        let Some(last) = begun.last() else { return };
        let others = self.list_all_up_to(Some(last));
        others.unbegun = others.unbegun.without(begun);
        others.parked_unbegun = others.parked_unbegun.without(begun);
        self.sort();
    }

    /// Moves `next` past `last`, so that tasks up to there can be told apart.
    fn list_all_up_to(&mut self, last: Option<u32>) -> &mut Others {
        let passed = self.next..last.map_or(0, |last| last + 1).max(self.next);
        self.next = passed.end;
        let others = self.others.get_or_insert_default();
        others.unbegun = others.unbegun.union(&passed.into());
        others
    }

    /// Puts each task where `end`, `held` and `cancelled` now have it.
    fn sort(&mut self) {
        let (end, Some(others)) = (self.end, self.others.as_deref_mut()) else { return };
        let unbegun = others.unbegun.union(&others.parked_unbegun).without(&others.cancelled);
        others.unbegun = unbegun.within(0..end).without(&others.held);
        others.parked_unbegun = unbegun.without(&others.unbegun);
        others.held_count = others.parked_unbegun.within(0..end).len();

        let Others { returned, parked, backing_off, held, cancelled, .. } = others;
        let may_wait = |task: u32| task < end && !held.contains(task) && !cancelled.contains(task);
        let mut moved = std::mem::take(parked);
        moved.extend(returned.extract_if(.., |task, _| !may_wait(*task)));
        let interrupted = backing_off.extract_if(.., |task, _| !may_wait(*task));
        moved.extend(interrupted.map(|(task, (_, history))| (task, history)));
        for (task, history) in moved {
            self.put_back(task, history);
        }
    }
}
