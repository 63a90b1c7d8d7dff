//! A model of the store: its tables as maps, and its lease.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{AttemptId, Config, JobId, Name, PastUse, Span, TaskSet, Time, Window};
use allot_store::{
    AttemptRecord, Changes, Counters, Foundation, JobRecord, NodeRecord, PackedLaunch, Unsettled,
};

pub(super) const LEASE: Span = Span::from_seconds(2);

#[derive(Default)]
pub(super) struct Store {
    epoch: u64,
    lease_until: Time,
    counters: Counters,
    pub(super) config: Config,
    nodes: BTreeMap<Name, NodeRecord>,
    windows: BTreeMap<(Name, Time), Window>,
    past: BTreeMap<String, PastUse>,
    pub(super) jobs: BTreeMap<JobId, JobRecord>,
    launches: BTreeMap<JobId, PackedLaunch>,
    pub(super) attempts: BTreeMap<AttemptId, AttemptRecord>,
    /// The attempts that a restart reads.
    unfinished: BTreeSet<AttemptId>,
    forgets_finished_tasks: bool,
}

impl Store {
    pub(super) fn new(forgets_finished_tasks: bool) -> Self {
        Self { forgets_finished_tasks, ..Self::default() }
    }

    /// Gives the new epoch.
    pub(super) fn take_lease(&mut self, now: Time) -> Option<u64> {
        if now <= self.lease_until {
            return None;
        }
        (self.epoch, self.lease_until) = (self.epoch + 1, now + LEASE);
        Some(self.epoch)
    }

    pub(super) fn renew_lease(&mut self, epoch: u64, now: Time) -> bool {
        if self.is_led_by(epoch) {
            self.lease_until = now + LEASE;
        }
        self.is_led_by(epoch)
    }

    pub(super) fn release_lease(&mut self, epoch: u64) {
        if self.is_led_by(epoch) {
            self.lease_until = Time::ZERO;
        }
    }

    pub(super) fn is_led_by(&self, epoch: u64) -> bool {
        self.epoch == epoch
    }

    pub(super) fn commit(&mut self, changes: &Changes) {
        self.counters = changes.counters;
        if let Some(config) = &changes.config {
            self.config = config.clone();
        }
        for (name, node) in &changes.nodes {
            match node {
                Some(node) => self.nodes.insert(name.clone(), node.clone()),
                None => self.nodes.remove(name),
            };
        }
        for (key, window) in &changes.windows {
            match window {
                Some(window) => self.windows.insert(key.clone(), window.clone()),
                None => self.windows.remove(key),
            };
        }
        self.past.extend(changes.past.clone());
        self.launches
            .extend(changes.launches.iter().map(|(job, (_, launch))| (*job, launch.clone())));
        self.jobs.extend(changes.jobs.clone());
        for (id, attempt) in &changes.attempts {
            self.attempts.insert(*id, attempt.clone());
            match attempt.has_finished_task() {
                true => self.unfinished.remove(id),
                false => self.unfinished.insert(*id),
            };
        }
        for (&(job, attempt), tasks) in &changes.superseded {
            for &task in tasks {
                self.unfinished.remove(&AttemptId { job, task, attempt });
            }
        }
    }

    pub(super) fn foundation(&self) -> Foundation {
        let (counters, config) = (self.counters, self.config.clone());
        let nodes = self.nodes.values().cloned().collect();
        Foundation {
            counters,
            config,
            nodes,
            windows: self.windows.values().cloned().collect(),
            past: self.past.values().cloned().collect(),
            tokens: Vec::new(),
            users: Vec::new(),
            damage: Vec::new(),
        }
    }

    pub(super) fn unsettled(&self) -> Vec<Unsettled> {
        let unsettled = self.jobs.values().filter(|record| !record.is_settled());
        unsettled.map(|record| self.unsettled_job(record.clone())).collect()
    }

    fn unsettled_job(&self, mut record: JobRecord) -> Unsettled {
        let (id, launch) = (record.summary.id, self.launches[&record.summary.id].clone());
        let mut after = launch.dependencies();
        after.retain(|it| self.jobs[&it.job].is_open(it.awaited));
        let is_gang = launch.unpack().unwrap().spec.gang;
        let read = self.attempts_of(id).filter(|(id, _)| is_gang || self.unfinished.contains(id));
        let mut attempts = Vec::from_iter(read.map(|(_, attempt)| attempt.clone()));
        if is_gang {
            attempts.reverse();
            attempts.dedup_by_key(|attempt| attempt.details.task);
            attempts.reverse();
        }
        if self.forgets_finished_tasks {
            record.begun = Default::default();
        }
        Unsettled { record, launch, after, attempts, damage: Vec::new() }
    }

    pub(super) fn indexes_of(&self, job: JobId) -> Option<TaskSet> {
        self.launches[&job].unpack().unwrap().spec.indexes
    }

    pub(super) fn attempts_of(
        &self,
        job: JobId,
    ) -> impl Iterator<Item = (&AttemptId, &AttemptRecord)> {
        let from = self.attempts.range(AttemptId { job, task: 0, attempt: 0 }..);
        from.take_while(move |(id, _)| id.job == job)
    }

    /// Whether the node has been given the attempt, by itself or in a range.
    pub(super) fn has_granted(&self, id: AttemptId, node: &Name) -> bool {
        let mut on_node = self.attempts_of(id.job).filter(|(_, each)| each.details.node == *node);
        on_node
            .any(|(own, each)| *own == id || id.attempt == 1 && each.followers.contains(&id.task))
    }

    /// The attempt with which the task of `id` has succeeded, or failed for good.
    pub(super) fn finisher_of(&self, id: AttemptId) -> Option<AttemptId> {
        let tries = AttemptId { attempt: 0, ..id }..=AttemptId { attempt: u32::MAX, ..id };
        self.attempts.range(tries).find(|(_, each)| each.has_finished_task()).map(|(id, _)| *id)
    }
}
