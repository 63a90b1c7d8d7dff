//! A job that is waiting or running.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::{Dependency, JobId, Name, Span, TaskSet, Time};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::shape::{Request, Shape};
use super::tasks::Tasks;
use super::{AccountKey, NodeKey};

/// A task remembers this many of the nodes on which it has failed.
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
    /// When it arrived, or was last freed from a dependency, a hold or its `not_before`.
    pub(crate) since: Time,
    pub(crate) retries: u32,
    pub(crate) first_only: bool,
    pub(crate) is_held: bool,
    /// Its tasks are a list of numbers and not a whole range, so it cannot be scaled.
    pub(crate) is_listed: bool,
    /// `u32::MAX` if it has no cap.
    pub(crate) max_running: u32,
    /// Zero once that time has come.
    pub(crate) not_before: Time,
    pub(crate) phase: Phase,
    /// What it still waits for, in order.
    pub(crate) after: ThinVec<Dependency>,
    pub(crate) groups: SmallVec<[Tasks; 1]>,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    /// It reserves nothing before this time, because its reservation timed out or its claim yielded.
    pub(crate) rests_until: Time,
    /// Under `order: short`, it is ranked as if it had come so much later.
    pub(crate) handicap: Span,
    /// The longest that a task of it has run on a trial that it then lost.
    pub(crate) lost_trial: Span,
    /// See [`Submission::forces_from`](crate::Submission::forces_from).
    pub(crate) forces_from: Time,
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
    /// A task of the gang has failed for good, or the first of `first_only` has succeeded. The
    /// others are stopping.
    Ending,
    /// It is final, and stays only until its attempts have ended.
    Cancelled,
}

impl Job {
    pub(crate) fn waiting(&self) -> u32 {
        match self.phase {
            Phase::Fresh | Phase::Started => {
                self.groups.iter().map(|tasks| tasks.waiting() + tasks.paused()).sum()
            }
            Phase::Ending | Phase::Cancelled => 0,
        }
    }

    /// Whether a task waits for nothing but room. For a gang, whether all do.
    pub(crate) fn has_tasks_ready(&self) -> bool {
        let paused: u32 = self.groups.iter().map(Tasks::paused).sum();
        let is_split = self.shape.is_gang() && paused > 0;
        let is_free = self.after.is_empty() && !self.is_held && self.not_before == Time::ZERO;
        self.waiting() > paused && is_free && !is_split
    }

    /// The whole gang, or else the next task of each group.
    pub(crate) fn requests(&self) -> impl Iterator<Item = Request> {
        let waiting = self.groups.iter().map(Tasks::waiting).enumerate();
        let gang = self.shape.is_gang().then(|| Request::new(&self.shape, waiting.clone()));
        let singles = waiting.filter(|(_, count)| *count > 0 && !self.shape.is_gang());
        gang.into_iter().chain(singles.map(|(group, _)| Request::new(&self.shape, [(group, 1)])))
    }

    pub(crate) fn group_of(&self, task: u32) -> usize {
        self.groups.iter().position(|tasks| tasks.reaches(task)).unwrap_or(0)
    }

    /// The group that a task is in.
    pub(crate) fn tasks_of(&mut self, task: u32) -> &mut Tasks {
        let group = self.group_of(task);
        &mut self.groups[group]
    }

    /// Whether a reservation of this job gives way to `other`.
    pub(crate) fn yields_to(&self, other: &Job) -> bool {
        let is_outranked = self.account == other.account && self.priority < other.priority;
        !self.shape.goes_first && (is_outranked || other.shape.goes_first)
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

    /// Those that are held one by one.
    pub(crate) fn held_tasks(&self) -> TaskSet {
        self.groups
            .iter()
            .filter_map(Tasks::held)
            .fold(TaskSet::default(), |all, own| own.union(&all))
    }

    pub(crate) fn cancelled_tasks(&self) -> TaskSet {
        let each = self.groups.iter().filter_map(Tasks::cancelled);
        each.fold(TaskSet::default(), |all, own| own.union(&all))
    }

    pub(crate) fn set_held_tasks(&mut self, held: &TaskSet) {
        self.share_out(held, Tasks::set_held);
    }

    pub(crate) fn cancel_tasks(&mut self, cancelled: &TaskSet) {
        self.share_out(cancelled, |tasks, own| {
            if !own.is_empty() {
                tasks.cancel(&own);
            }
        });
    }

    /// Moves each group on past the tasks that have had an attempt. Those between them still wait.
    pub(crate) fn skip_begun(&mut self, begun: &TaskSet) {
        if !begun.is_empty() {
            self.phase = Phase::Started;
            self.share_out(begun, |tasks, own| tasks.skip(&own));
        }
    }

    /// Gives each group its part of `all`. The last also has those past its end.
    fn share_out(&mut self, all: &TaskSet, mut give: impl FnMut(&mut Tasks, TaskSet)) {
        let (mut from, last) = (0, self.groups.len() - 1);
        for (group, tasks) in self.groups.iter_mut().enumerate() {
            let end = if group == last { u32::MAX } else { tasks.end() };
            give(tasks, all.within(std::mem::replace(&mut from, end)..end));
        }
    }
}
