//! A job that is waiting or running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use allot_model::{JobId, Name, Time};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::shape::{Request, Shape};
use super::{AccountKey, NodeKey};

/// Of the nodes on which a task has failed.
const NODES_REMEMBERED: usize = 8;

/// What was submitted, and how far it has come. Its attempts are in the ledger.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) id: JobId,
    pub(crate) shape: Arc<Shape>,
    pub(crate) owner: Arc<Owner>,
    pub(crate) account: AccountKey,
    pub(crate) priority: i32,
    /// Its place in the order of arrival. No two jobs have the same.
    pub(crate) arrival: u64,
    /// When it arrived, or when its last dependency succeeded.
    pub(crate) since: Time,
    pub(crate) retries: u32,
    pub(crate) phase: Phase,
    /// The jobs in its `after` that have yet to succeed.
    pub(crate) after: ThinVec<JobId>,
    pub(crate) groups: SmallVec<[Tasks; 1]>,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    /// It reserves nothing before this time, because its reservation timed out or its claim yielded.
    pub(crate) rests_until: Time,
    /// Another branch has evicted it, by guarantee or fair share.
    pub(crate) ousted: bool,
    /// Where each unfinished task has failed, the latest last. A gang's are all under task 0.
    pub(crate) failed_on: BTreeMap<u32, Vec<NodeKey>>,
}

/// All that decides toward whose limits a job counts. Like jobs share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub(crate) user: Name,
    /// Sorted, and each once.
    pub(crate) groups: Box<[Name]>,
    pub(crate) application: Option<Name>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// No task has started, so it can wait in one lane with all like jobs.
    Fresh,
    Started,
    /// A task of the gang has failed for good, and the others are stopping.
    Failing,
    /// It is final, and stays only until its attempts have ended.
    Cancelled,
}

/// What a task carries from one attempt to the next.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct History {
    pub(crate) attempts: u32,
    pub(crate) failures: u32,
}

/// The waiting tasks of one group. Those that never ran are a range, however many they are.
#[derive(Debug, Clone)]
pub(crate) struct Tasks {
    next: u32,
    end: u32,
    /// Most groups never have any, and a million of them may wait.
    unfinished: Option<Box<Unfinished>>,
}

/// Tasks below `next` that neither run nor are finished. Each is in one of these.
#[derive(Debug, Clone, Default)]
struct Unfinished {
    /// They wait to run again.
    returned: BTreeMap<u32, History>,
    /// They return at these times.
    backing_off: BTreeMap<u32, (Time, History)>,
    /// They are at or past `end`, and are kept in case the job grows again.
    parked: BTreeMap<u32, History>,
}

impl Tasks {
    pub(crate) fn new(first: u32, count: u32) -> Self {
        Self { next: first, end: first + count, unfinished: None }
    }

    /// Those that back off are not among them.
    pub(crate) fn waiting(&self) -> u32 {
        let returned = self.unfinished.as_ref().map_or(0, |tasks| tasks.returned.len());
        self.end.saturating_sub(self.next) + returned as u32
    }

    /// The tasks that wait to run again, lowest first.
    pub(crate) fn returned(&self) -> impl Iterator<Item = (u32, History)> {
        self.unfinished.iter().flat_map(|tasks| &tasks.returned).map(|(task, past)| (*task, *past))
    }

    /// The history of a task, if it waits to run again.
    pub(crate) fn history(&self, task: u32) -> Option<History> {
        self.unfinished.as_ref()?.returned.get(&task).copied()
    }

    /// The tasks that back off, each with the time of its return.
    pub(crate) fn backing_off(&self) -> impl Iterator<Item = (u32, Time)> {
        let tasks = self.unfinished.iter().flat_map(|tasks| &tasks.backing_off);
        tasks.map(|(task, (until, _))| (*task, *until))
    }

    /// The task that `take` would give.
    pub(crate) fn first(&self) -> u32 {
        self.returned().next().map_or(self.next, |(task, _)| task)
    }

    /// Takes the lowest waiting task, of which there must be one.
    pub(crate) fn take(&mut self) -> (u32, History) {
        self.unfinished.as_mut().and_then(|tasks| tasks.returned.pop_first()).unwrap_or_else(|| {
            self.next += 1;
            (self.next - 1, History::default())
        })
    }

    /// Takes at most so many consecutive tasks that are above `task` and have had no attempt.
    pub(crate) fn take_unbegun(&mut self, task: u32, most: u32) -> Range<u32> {
        let above = self.unfinished.as_ref().and_then(|tasks| tasks.returned.range(task..).next());
        let Some((&first, _)) = above.filter(|(_, history)| history.attempts == 0) else {
            let first = self.next;
            self.next += most.min(self.end.saturating_sub(first));
            return first..self.next;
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

    /// Whether the task is below its end, which falls when its job is scaled down.
    pub(crate) fn reaches(&self, task: u32) -> bool {
        task < self.end
    }

    pub(crate) fn take_returned(&mut self, task: u32) -> Option<History> {
        self.unfinished.as_mut()?.returned.remove(&task)
    }

    /// Returns whether the task is still wanted.
    pub(crate) fn put_back(&mut self, task: u32, history: History) -> bool {
        let (is_wanted, tasks) = (task < self.end, self.unfinished.get_or_insert_default());
        let tasks = if is_wanted { &mut tasks.returned } else { &mut tasks.parked };
        tasks.insert(task, history);
        is_wanted
    }

    /// Returns whether the task was waiting to run again.
    pub(super) fn back_off(&mut self, task: u32, until: Time) -> bool {
        let Some(history) = self.take_returned(task) else { return false };
        self.unfinished.get_or_insert_default().backing_off.insert(task, (until, history));
        true
    }

    /// Returns whether the task was backing off.
    pub(super) fn end_back_off(&mut self, task: u32) -> bool {
        let entry = self.unfinished.as_mut().and_then(|tasks| tasks.backing_off.remove(&task));
        entry.is_some_and(|(_, history)| self.put_back(task, history))
    }

    pub(crate) fn resize(&mut self, end: u32) {
        self.end = end;
        let Some(tasks) = &mut self.unfinished else { return };
        tasks.returned.append(&mut tasks.parked);
        tasks.parked = tasks.returned.split_off(&end);
        let surplus = tasks.backing_off.split_off(&end).into_iter();
        tasks.parked.extend(surplus.map(|(task, (_, history))| (task, history)));
    }
}

impl Job {
    pub(crate) fn waiting(&self) -> u32 {
        match self.phase {
            Phase::Fresh | Phase::Started => {
                self.groups.iter().map(Tasks::waiting).sum::<u32>() + self.backing_off()
            }
            Phase::Failing | Phase::Cancelled => 0,
        }
    }

    fn backing_off(&self) -> u32 {
        let unfinished = self.groups.iter().filter_map(|tasks| tasks.unfinished.as_ref());
        unfinished.map(|tasks| tasks.backing_off.len() as u32).sum()
    }

    /// Whether a task waits for neither a dependency nor a back-off. For a gang, whether all do.
    pub(super) fn has_tasks_ready(&self) -> bool {
        let backing_off = self.backing_off();
        let is_split = self.shape.is_gang() && backing_off > 0;
        self.waiting() > backing_off && self.after.is_empty() && !is_split
    }

    /// The whole gang, or else the next task of each group.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        let waiting = self.groups.iter().map(Tasks::waiting).enumerate();
        let gang = self.shape.is_gang().then(|| Request::new(&self.shape, waiting.clone()));
        let singles = waiting.filter(|(_, count)| *count > 0 && !self.shape.is_gang());
        gang.into_iter().chain(singles.map(|(group, _)| Request::new(&self.shape, [(group, 1)])))
    }

    pub(crate) fn group_of(&self, task: u32) -> usize {
        self.groups.iter().position(|tasks| task < tasks.end).unwrap_or(0)
    }

    /// The group that a task is in.
    pub(crate) fn tasks_of(&mut self, task: u32) -> &mut Tasks {
        let group = self.group_of(task);
        &mut self.groups[group]
    }

    /// Whether a reservation of this job gives way to `other`.
    pub(crate) fn yields_to(&self, other: &Job) -> bool {
        self.account == other.account && self.priority < other.priority
    }

    /// Where the tasks of the request have failed, the latest last.
    pub(crate) fn failures_of(&self, request: &Request) -> &[NodeKey] {
        let task = match request.parts.first() {
            Some((group, _)) if !self.shape.is_gang() => self.groups[*group].first(),
            _ => 0,
        };
        self.failed_on.get(&task).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn note_failure(&mut self, task: u32, node: NodeKey) {
        let nodes = self.failed_on.entry(if self.shape.is_gang() { 0 } else { task }).or_default();
        nodes.retain(|earlier| *earlier != node);
        nodes.push(node);
        nodes.drain(..nodes.len().saturating_sub(NODES_REMEMBERED));
    }

    /// Moves each group on past the tasks that have had an attempt. Those between them still wait.
    pub(crate) fn skip_begun(&mut self, mut begun: Vec<Range<u32>>) {
        begun.sort_by_key(|range| range.start);
        for mut range in begun {
            while !range.is_empty() {
                self.phase = Phase::Started;
                let tasks = self.tasks_of(range.start);
                for never_started in tasks.next..range.start {
                    tasks.put_back(never_started, History::default());
                }
                // A job that was scaled down has had tasks past its end.
                let is_inside = range.start < tasks.end;
                tasks.next = if is_inside { range.end.min(tasks.end) } else { range.end };
                range.start = tasks.next;
            }
        }
    }
}
