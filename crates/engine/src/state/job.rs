//! A job that is waiting or running.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::{JobId, Name, TaskCounts, Time};
use smallvec::SmallVec;

use super::shape::{Request, Shape};
use super::{AccountKey, AttemptKey, LaneKey, NodeKey};
use crate::base::amounts::Amounts;
use crate::hold::{ClaimKey, Reservation};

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
    pub(crate) after: Vec<JobId>,
    pub(crate) groups: SmallVec<[Tasks; 1]>,
    /// Its waiting tasks, as its account last heard of them.
    pub(crate) counted: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    /// By task.
    pub(crate) attempts: BTreeMap<u32, AttemptKey>,
    pub(crate) used: Amounts,
    /// Its attempts on each node, kept only under `max_per_node`.
    pub(crate) per_node: BTreeMap<NodeKey, u32>,
    /// Present exactly while it has a request.
    pub(crate) lane: Option<LaneKey>,
    pub(crate) reservation: Option<Box<Reservation>>,
    /// It reserves nothing before this time, because a reservation of its timed out.
    pub(crate) rests_until: Time,
    /// Another branch has evicted it, by guarantee or fair share.
    pub(crate) ousted: bool,
    pub(crate) claims: BTreeSet<ClaimKey>,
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
    pub(crate) next: u32,
    pub(crate) end: u32,
    /// Tasks below `end` that wait to run again.
    pub(crate) returned: BTreeMap<u32, History>,
    /// Tasks below `end` that return at these times.
    pub(crate) backing_off: BTreeMap<u32, (Time, History)>,
    /// Unfinished tasks at or past `end`, kept in case the job grows again.
    parked: BTreeMap<u32, History>,
}

impl Tasks {
    pub(crate) fn new(first: u32, count: u32) -> Self {
        let (returned, backing_off, parked) = Default::default();
        Self { next: first, end: first + count, returned, backing_off, parked }
    }

    /// Those that back off are not among them.
    pub(crate) fn waiting(&self) -> u32 {
        self.end.saturating_sub(self.next) + self.returned.len() as u32
    }

    /// The task that `take` would give.
    pub(crate) fn first(&self) -> u32 {
        self.returned.keys().next().copied().unwrap_or(self.next)
    }

    /// Takes the lowest waiting task, of which there must be one.
    pub(crate) fn take(&mut self) -> (u32, History) {
        self.returned.pop_first().unwrap_or_else(|| {
            self.next += 1;
            (self.next - 1, History::default())
        })
    }

    /// Returns whether the task is still wanted.
    pub(crate) fn put_back(&mut self, task: u32, history: History) -> bool {
        let wanted = task < self.end;
        let tasks = if wanted { &mut self.returned } else { &mut self.parked };
        tasks.insert(task, history);
        wanted
    }

    pub(crate) fn resize(&mut self, end: u32) {
        self.end = end;
        self.returned.append(&mut self.parked);
        self.parked = self.returned.split_off(&end);
        let surplus = self.backing_off.split_off(&end).into_iter();
        self.parked.extend(surplus.map(|(task, (_, history))| (task, history)));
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
        self.groups.iter().map(|tasks| tasks.backing_off.len() as u32).sum()
    }

    /// Whether anything of it could start, given room.
    pub(crate) fn has_request(&self) -> bool {
        let backing_off = self.backing_off();
        let regrouping = self.shape.is_gang() && (!self.attempts.is_empty() || backing_off > 0);
        self.waiting() > backing_off && self.after.is_empty() && !regrouping
    }

    /// The whole gang, or else the next task of each group.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        let waiting = self.groups.iter().map(Tasks::waiting).enumerate();
        let gang = self.shape.is_gang().then(|| Request::new(&self.shape, waiting.clone()));
        let singles = waiting.filter(|(_, count)| *count > 0 && !self.shape.is_gang());
        gang.into_iter().chain(singles.map(|(group, _)| Request::new(&self.shape, [(group, 1)])))
    }

    /// Whether it counts toward `max_running_jobs`. A claim keeps its job's place there too.
    pub(crate) fn is_active(&self) -> bool {
        !self.attempts.is_empty() || !self.claims.is_empty()
    }

    pub(crate) fn group_of(&self, task: u32) -> usize {
        self.groups.iter().position(|tasks| task < tasks.end).unwrap_or(0)
    }

    /// Whether a reservation of this job gives way to `other`.
    pub(crate) fn yields_to(&self, other: &Job) -> bool {
        self.account == other.account && self.priority < other.priority
    }

    pub(crate) fn counts(&self) -> TaskCounts {
        TaskCounts {
            waiting: self.waiting(),
            running: self.attempts.len() as u32,
            succeeded: self.succeeded,
            failed: self.failed,
        }
    }
}
