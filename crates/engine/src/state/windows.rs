//! Windows: nodes that are kept for a span of time, for some queues or for nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::{Name, Span, Time, Window};
use slotmap::SecondaryMap;

use super::job::Job;
use super::nodes::{Node, Nodes};
use super::shape::Shape;
use super::{JobKey, NodeKey, State};
use crate::change::{Change, Changes};

/// It has the windows that have not ended. Each node lists exactly those that keep it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Windows {
    all: BTreeMap<Name, Arc<Window>>,
    /// The earliest first.
    by_node: SecondaryMap<NodeKey, Vec<Arc<Window>>>,
    /// The times still to come at which a window evicts, opens or ends.
    turns: BTreeSet<(Time, Name)>,
}

impl Windows {
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// In the order of their names.
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Window> {
        self.all.values().map(|window| &**window)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Window> {
        self.all.get(name).map(|window| &**window)
    }

    pub(crate) fn on(&self, node: NodeKey) -> &[Arc<Window>] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// No other window may have its name.
    pub(crate) fn add(
        &mut self,
        window: Window,
        grace: Span,
        nodes: &Nodes,
        changes: &mut Changes,
    ) {
        let window = Arc::new(window);
        self.all.insert(window.name.clone(), window.clone());
        self.plan_turns(&window, grace);
        self.refit(&window, nodes, changes);
    }

    pub(crate) fn remove(&mut self, name: &str, nodes: &Nodes, changes: &mut Changes) {
        if let Some(window) = self.all.remove(name) {
            self.turns.retain(|(_, own)| **own != *name);
            self.refit(&window, nodes, changes);
        }
    }

    /// Follows a change of the grace period.
    pub(crate) fn replan(&mut self, grace: Span) {
        self.turns.clear();
        for window in Vec::from_iter(self.all.values().cloned()) {
            self.plan_turns(&window, grace);
        }
    }

    fn plan_turns(&mut self, window: &Window, grace: Span) {
        let times = [window.from - grace, window.from, window.until];
        self.turns.extend(times.map(|time| (time, window.name.clone())));
    }

    pub(crate) fn next_turn(&self) -> Option<Time> {
        self.turns.first().map(|(time, _)| *time)
    }

    pub(crate) fn pass_time(&mut self, now: Time, nodes: &Nodes, changes: &mut Changes) {
        while self.next_turn().is_some_and(|time| time <= now)
            && let Some((_, name)) = self.turns.pop_first()
        {
            match self.all.get(&name).cloned() {
                Some(window) if now < window.until => self.refit(&window, nodes, changes),
                _ => self.remove(&name, nodes, changes),
            }
        }
    }

    /// Follows a window that has come, gone or come to a turn.
    fn refit(&mut self, window: &Window, nodes: &Nodes, changes: &mut Changes) {
        let (own, mut partitions) = (self.all.get(&window.name), BTreeSet::new());
        for (key, node) in nodes.iter().filter(|(_, node)| window.keeps(&node.spec)) {
            let Some(listed) = self.by_node.entry(key).map(|entry| entry.or_default()) else {
                continue;
            };
            listed.retain(|other| other.name != window.name);
            if let Some(own) = own {
                let at = listed.partition_point(|it| (it.from, &it.name) < (own.from, &own.name));
                listed.insert(at, own.clone());
            }
            changes.push(Change::RoomFreed(key));
            partitions.insert(node.partition);
        }
        changes.extend(partitions.into_iter().map(Change::PartitionChanged));
    }

    /// Follows a node that is new, or has other labels.
    pub(crate) fn fit_node(&mut self, key: NodeKey, node: &Node) {
        match self.keeping(node) {
            windows if windows.is_empty() => self.by_node.remove(key),
            windows => self.by_node.insert(key, windows),
        };
    }

    fn keeping(&self, node: &Node) -> Vec<Arc<Window>> {
        let mut windows =
            Vec::from_iter(self.all.values().filter(|it| it.keeps(&node.spec)).cloned());
        windows.sort_by_key(|window| window.from);
        windows
    }

    pub(super) fn check_invariants(&self, nodes: &Nodes) {
        for (key, node) in nodes.iter() {
            assert_eq!(self.on(key), self.keeping(node), "windows of node {}", node.spec.name);
        }
        for (name, window) in &self.all {
            assert!(self.turns.contains(&(window.until, name.clone())), "window {name} never ends");
        }
    }
}

impl State {
    /// Whether a trial's end or a window may evict the job's work.
    pub(crate) fn is_evictable(&self, Job { shape, account, .. }: &Job) -> bool {
        shape.is_evictable() && !self.queues.queue_of(*account).config.preemption_exempt
    }

    /// By when a task that starts at `start` is out of a window's way: by its time limit, or else
    /// by being evicted, which takes the grace period and does not happen in the instant of a start.
    fn clear_by(&self, shape: &Shape, is_evictable: bool, start: Time) -> Time {
        match shape.time_limit {
            None if is_evictable => {
                start + self.scheduling.grace_period + Span::from_milliseconds(1)
            }
            _ => shape.deadline(start),
        }
    }

    /// The node's windows that are not for the job, and have not ended by `time`. Earliest first.
    pub(crate) fn windows_against(
        &self,
        job: JobKey,
        node: NodeKey,
        time: Time,
    ) -> impl Iterator<Item = &Window> {
        let all = self.windows.on(node).iter().map(|window| &**window);
        all.filter(move |it| {
            let Job { account, shape, .. } = &self.jobs[job];
            time < it.until && !it.is_for(self.queues.path_of(*account)) && !shape.is_critical
        })
    }

    /// Whether evictable work of this shape, which no window is for, could start on the node.
    pub(crate) fn is_open_to(&self, shape: &Shape, node: NodeKey) -> bool {
        let first = self.windows.on(node).first();
        first.is_none_or(|it| self.clear_by(shape, true, self.now) <= it.from)
    }

    /// Whether some window is for the job's queue.
    pub(crate) fn is_booked(&self, job: JobKey) -> bool {
        self.windows.iter().any(|it| it.is_for(self.queues.path_of(self.jobs[job].account)))
    }

    /// Includes every node that an open window keeps from the job.
    pub(crate) fn nodes_closed_to(&self, job: JobKey) -> impl Iterator<Item = NodeKey> {
        let path = self.queues.path_of(self.jobs[job].account);
        let is_any = self.windows.iter().any(|it| it.from <= self.now && !it.is_for(path));
        let nodes = self.windows.by_node.keys().take_while(move |_| is_any);
        nodes.filter(|node| self.nodes.get(*node).is_some())
    }

    /// The first window that keeps the job off a node, if it starts at some time in `starts`.
    pub(crate) fn window_in_the_way(
        &self,
        key: JobKey,
        node: NodeKey,
        (first, last): (Time, Time),
    ) -> Option<&Window> {
        let window = self.windows_against(key, node, first).next()?;
        let job = &self.jobs[key];
        (self.clear_by(&job.shape, self.is_evictable(job), last) > window.from).then_some(window)
    }

    /// When a task of the job has left the node at the latest, if it would end at `deadline`.
    pub(crate) fn gone_by(&self, job: JobKey, node: NodeKey, deadline: Time) -> Time {
        match self.windows_against(job, node, self.now).next() {
            Some(window) if self.is_evictable(&self.jobs[job]) => deadline.min(window.from),
            _ => deadline,
        }
    }

    /// Whether an open window keeps the node for one job's queue, and not for the other's.
    pub(crate) fn is_booked_over(&self, node: NodeKey, job: JobKey, other: JobKey) -> bool {
        let mut open = self.windows_against(other, node, self.now).filter(|it| it.from <= self.now);
        open.any(|window| window.is_for(self.queues.path_of(self.jobs[job].account)))
    }
}
