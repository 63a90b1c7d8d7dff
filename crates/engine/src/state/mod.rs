//! The parts that say how things stand. Each keeps its own invariants: it lends its records only to
//! be read, changes them through its own methods, and reports that as a [`Change`].
//!
//! [`Change`]: crate::change::Change

pub(crate) mod constraints;
pub(crate) mod holds;
pub(crate) mod job;
mod jobs;
pub(crate) mod ledger;
pub(crate) mod nodes;
pub(crate) mod past;
mod per_partition;
pub(crate) mod queues;
pub(crate) mod shape;
mod shares;
pub(crate) mod tasks;
mod windows;

use std::cell::Cell;
use std::collections::BTreeMap;

use allot_model::{AttemptId, Scheduling, TaskCounts, Time};

use self::holds::{Asker, Holds, Usable};
use self::job::Job;
use self::jobs::Jobs;
use self::ledger::{Attempt, Ledger};
use self::nodes::Nodes;
use self::past::Past;
pub(crate) use self::per_partition::PerPartition;
use self::queues::Queues;
use self::shares::Shares;
use self::windows::Windows;
use crate::Thresholds;
use crate::base::amounts::Resource;
use crate::base::counter::Counter;
use crate::base::labels::Words;
use crate::base::outline::Outline;
use crate::base::rooms::Rooms;
use crate::check::Checker;

slotmap::new_key_type! {
    pub(crate) struct AccountKey;
    pub(crate) struct AttemptKey;
    pub(crate) struct JobKey;
    pub(crate) struct LaneKey;
    pub(crate) struct NodeKey;
    pub(crate) struct PartitionKey;
    pub(crate) struct QueueKey;
}

/// All that a search may read. It cannot see who else waits, nor what has been decided.
#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub(crate) now: Time,
    pub(crate) scheduling: Scheduling,
    pub(crate) thresholds: Thresholds,
    pub(crate) words: Words,
    pub(crate) nodes: Nodes,
    pub(crate) queues: Queues,
    pub(crate) jobs: Jobs,
    pub(crate) ledger: Ledger,
    pub(crate) holds: Holds,
    pub(crate) shares: Shares,
    pub(crate) windows: Windows,
    pub(crate) past: Past,
    /// The nodes that work is leaving, with the room that no claim counts on yet. A job that claims
    /// for thousands of tasks would otherwise look, for each, at all its victims' nodes.
    pub(crate) vacating: Rooms<NodeKey>,
    pub(crate) checker: Checker,
    /// The earliest time from which a task may be evicted that a search has had to spare.
    pub(crate) next_victim: Cell<Option<Time>>,
    /// How many nodes, lanes and victims have been looked at: the measure of the engine's work.
    pub(crate) work: Counter,
}

impl State {
    pub(crate) fn attempt_id(&self, key: AttemptKey) -> AttemptId {
        let Attempt { job, task, history, .. } = self.ledger[key];
        AttemptId { job: self.jobs[job].id, task, attempt: history.attempts }
    }

    pub(crate) fn attempt_key(&self, id: AttemptId) -> Option<AttemptKey> {
        let job = self.jobs.key_of(id.job)?;
        // Reading the job before its attempt lets the processor fetch both at once.
        let (own, task) = (self.jobs[job].id, id.task);
        let key = self.ledger.of_job(job).attempt(task)?;
        let attempt = self.ledger[key].history.attempts;
        (AttemptId { job: own, task, attempt } == id).then_some(key)
    }

    pub(crate) fn partition_of(&self, job: JobKey) -> PartitionKey {
        self.queues.account(self.jobs[job].account).partition
    }

    /// Whether it has so many nodes that searches compare only some.
    pub(crate) fn is_large(&self, partition: PartitionKey) -> bool {
        self.nodes.partition(partition).index.members().len() > self.thresholds.large_partition
    }

    /// Whether anything of the job could start, given room.
    pub(crate) fn has_request(&self, key: JobKey) -> bool {
        self.jobs[key].has_tasks_ready() && self.room_under_cap(key) > 0
    }

    /// Notes that a search has spared a task that it may evict from this time on.
    pub(crate) fn expect_victim_at(&self, time: Time) {
        self.next_victim.set(Some(self.next_victim.get().map_or(time, |first| first.min(time))));
    }

    /// How many more tasks the job may have running. A gang waits until all of it has ended.
    pub(crate) fn room_under_cap(&self, key: JobKey) -> u32 {
        let job: &Job = &self.jobs[key];
        match job.max_running {
            _ if job.shape.is_gang() && self.ledger.of_job(key).is_running() => 0,
            u32::MAX => u32::MAX,
            most => most.saturating_sub(self.ledger.of_job(key).running()),
        }
    }

    pub(crate) fn counts(&self, key: JobKey) -> TaskCounts {
        let Job { succeeded, failed, .. } = self.jobs[key];
        let usage = self.ledger.of_job(key);
        let (waiting, running) = (self.jobs[key].waiting() + usage.followers, usage.running());
        TaskCounts { waiting, running, succeeded, failed }
    }

    /// Brings the index of nodes up to date, as a search through it needs.
    pub(crate) fn reindex(&mut self) {
        while let Some(&node) = self.nodes.behind().last() {
            let (coming, spare) = (self.room_coming(node), self.spare_on(node));
            self.vacating.set(node, coming);
            self.nodes.catch_up(&self.ledger, spare);
        }
    }

    /// An upper bound on the room that work which holds nothing may use. `None` if none of the
    /// node's room is held.
    fn spare_on(&self, node: NodeKey) -> Option<Outline> {
        self.nodes.get(node).filter(|_| !self.holds.calendar(node).is_empty())?;
        let usable = Usable::on(self, node, Asker::Anyone);
        Some(if usable.until().is_some() {
            usable.now().outline()
        } else {
            usable.spare().outline()
        })
    }

    /// What a further claim could count on, if any work is leaving the node.
    fn room_coming(&self, node: NodeKey) -> Option<Outline> {
        let is_vacated = self.nodes.get(node).is_some() && self.ledger.on_node(node).leaving > 0;
        is_vacated.then(|| Usable::on(self, node, Asker::Anyone).once_vacated().outline())
    }

    /// About how many records it has.
    pub(crate) fn size(&self) -> usize {
        self.nodes.iter().len()
            + self.jobs.iter().len()
            + self.ledger.len()
            + self.queues.by_path().len()
    }

    fn check_spending(&self) {
        let mut held = BTreeMap::<_, [i64; 2]>::new();
        for (key, account) in self.queues.accounts().filter(|(_, it)| it.user.is_none()) {
            let (sum, used) = (
                held.entry(account.queue).or_default(),
                self.ledger.tally(key, None).with_trials(),
            );
            *sum = [sum[0] + used.get(&Resource::CPU), sum[1] + used.get(&Resource::GPU)];
        }
        for (queue, held) in held {
            let queue = &self.queues[queue];
            assert_eq!(
                self.past.spending.held_in(&queue.path),
                held,
                "spending of {}",
                queue.name()
            );
        }
    }

    /// Rebuilds every total and index from its source, and panics if one differs.
    pub(crate) fn check_invariants(&self) {
        self.jobs.check_invariants();
        self.queues.check_invariants(&self.jobs);
        self.nodes.check_invariants(&self.ledger, |node| self.spare_on(node));
        self.ledger.check_invariants(&self.nodes, &self.queues, &self.jobs);
        self.holds.check_invariants(self);
        self.check_shares();
        self.windows.check_invariants(&self.nodes);
        self.check_spending();
        let is_indexed = |(node, _): &(NodeKey, Outline)| !self.nodes.behind().contains(node);
        let coming =
            self.nodes.iter().filter_map(|(node, _)| Some((node, self.room_coming(node)?)));
        assert_eq!(
            BTreeMap::from_iter(self.vacating.checked_entries().filter(is_indexed)),
            BTreeMap::from_iter(coming.filter(is_indexed))
        );
    }
}
