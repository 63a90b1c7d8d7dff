//! What the server knows of a node, and how many of its slots the engine may use.

use std::collections::{BTreeMap, BTreeSet};

use allot_engine::{Fate, Input};
use allot_model::api;
use allot_model::protocol::{PROCESSES, Slots};
use allot_model::{AttemptId, CPU, Capability, JobId, MEMORY, Name, NodeStatus, Span, Time};
use allot_store::{AttemptRecord, DrainRecord, NodeRecord, StoredFate};

use super::health::Health;
use super::{Alarm, Connection, Effect, Moment, Outgoing, Presence, Scheduler};

const SHOWN_OF_A_KIND: usize = 8;
/// How long after its grace period an attempt may still be dying.
const DYING_TIME: Span = Span::from_seconds(10);

pub(super) struct Node {
    pub(super) record: NodeRecord,
    presence: Presence,
    /// The last connection that was welcomed in this term.
    pub(super) latest: Option<Connection>,
    /// While it is awaited, the moment at which it is down.
    pub(super) deadline: Moment,
    pub(super) slots: Slots,
    pub(super) health: Health,
    /// Its part of the engine's ledger.
    pub(super) attempts: BTreeSet<AttemptId>,
    /// When each attempt that was told to stop gets SIGKILL.
    stopping: BTreeMap<AttemptId, Time>,
    /// Attempts that were given up when the node went down. They are adopted if they turn out to
    /// have run on.
    pub(super) lost: BTreeMap<AttemptId, AttemptRecord>,
    /// Attempts that run on the node but are not in the ledger. They hold room that the engine
    /// thinks free.
    pub(super) stale: BTreeSet<AttemptId>,
    /// What to say of another agent that has come as this node, and until when.
    pub(super) rival: Option<(Moment, String)>,
}

impl Node {
    pub(super) fn new(record: NodeRecord) -> Self {
        Self {
            presence: Presence::Awaited,
            latest: None,
            record,
            deadline: Moment::default(),
            slots: Slots::default(),
            health: Health::default(),
            attempts: BTreeSet::new(),
            stopping: BTreeMap::new(),
            rival: None,
            lost: BTreeMap::new(),
            stale: BTreeSet::new(),
        }
    }

    pub(super) fn connection(&self) -> Option<Connection> {
        self.presence.connection()
    }

    /// A later order to stop never gives the attempt more time.
    pub(super) fn expect_death(&mut self, id: AttemptId, by: Time) {
        self.stopping.entry(id).and_modify(|time| *time = by.min(*time)).or_insert(by);
    }

    pub(super) fn forget(&mut self, id: AttemptId) {
        self.attempts.remove(&id);
        self.stopping.remove(&id);
    }

    /// The limits that the node does not enforce. Unknown names are left out, since each attempt
    /// stores the list.
    pub(super) fn unenforced(&self) -> Vec<String> {
        let is_named = |limit: &&str| self.slots.unenforced.iter().any(|named| named == limit);
        [CPU, MEMORY, PROCESSES].into_iter().filter(is_named).map(str::to_owned).collect()
    }

    /// Its agent has found that it cannot run tasks.
    pub(super) fn is_unfit(&self) -> bool {
        self.slots.ready == 0 && !self.slots.problems.is_empty()
    }

    pub(super) fn remember_if_lost(&mut self, id: AttemptId, attempt: &AttemptRecord) {
        let waits = attempt.fate == Some(StoredFate(Fate::Waiting));
        let was_cut_off =
            attempt.details.state == api::AttemptState::Lost && attempt.stop.is_none();
        if self.record.down && waits && was_cut_off {
            // Its followers are lost with it, and each is adopted by itself.
            self.lost.insert(id, AttemptRecord { followers: 0..0, ..attempt.clone() });
        }
    }

    /// It counts as up, but takes no work until something is put right.
    pub(super) fn is_troubled(&self, moment: Moment) -> bool {
        !self.record.down && (self.is_unfit() || !self.may_take_work(moment))
    }

    fn may_take_work(&self, moment: Moment) -> bool {
        self.connection().is_some() && self.stale.is_empty() && !self.health.is_aside(moment)
    }

    fn usable_slots(&self, moment: Moment) -> u32 {
        if self.may_take_work(moment) { self.slots.ready } else { 0 }
    }

    fn drain(&self) -> Option<api::Drain> {
        let DrainRecord { user, time, reason } = self.record.drain.clone()?;
        let mut jobs = Vec::from_iter(self.attempts.iter().map(|attempt| attempt.job));
        jobs.dedup();
        jobs.truncate(SHOWN_OF_A_KIND);
        Some(api::Drain { user, time, reason, jobs })
    }

    fn problems(&self, now: Time, moment: Moment) -> Vec<String> {
        let rival = self.rival.iter().filter(|(until, _)| *until > moment);
        let mut problems: Vec<_> = rival.map(|(_, message)| message.clone()).collect();
        problems.extend(self.slots.problems.iter().take(SHOWN_OF_A_KIND).cloned());
        let failures = self.slots.failures.iter().take(SHOWN_OF_A_KIND);
        problems
            .extend(failures.map(|failure| format!("slot {}: {}", failure.slot, failure.message)));
        problems.extend(self.health.problem(moment));
        if self.connection().is_some() {
            let overdue = self.stopping.iter().filter(|(_, killed)| **killed + DYING_TIME < now);
            let undying =
                BTreeSet::from_iter(overdue.map(|(id, _)| id).chain(&self.slots.lingering));
            problems.extend(undying.iter().take(SHOWN_OF_A_KIND).map(
                |AttemptId { job, task, .. }| {
                    format!("job {job}, task {task} has outlived SIGKILL, and still holds its room")
                },
            ));
        }
        if let Some(AttemptId { job, task, .. }) = self.stale.first() {
            problems.push(format!("waits for a stale attempt of job {job}, task {task}, to end"));
        }
        problems
    }
}

impl Scheduler {
    pub(crate) fn node_statuses(&self) -> Vec<NodeStatus> {
        self.engine.nodes()
    }

    /// Adds what only the server knows. `None` if the node has been removed.
    pub(crate) fn describe(&self, status: NodeStatus) -> Option<api::Node> {
        let node = self.nodes.get(&status.spec.name)?;
        Some(api::Node {
            status,
            connected: node.connection().is_some(),
            problems: node.problems(self.now, self.moment),
            notes: node.slots.notes.iter().take(SHOWN_OF_A_KIND).cloned().collect(),
            unenforced: node.unenforced(),
            version: node.record.release.clone(),
            capabilities: node.record.capabilities.names().map(str::to_owned).collect(),
            drain: node.drain(),
            other_schedulers: None,
            down_since: node.record.down_since,
            measured: self.present.of_node(&node.record.spec.name),
            gpus: self.gpus_of(node),
        })
    }

    /// Whether the node has been installed anew since `time`, and so has no logs from before.
    pub(crate) fn is_newer_than(&self, name: &str, time: Time) -> bool {
        self.nodes.get(name).is_some_and(|node| node.record.joined > Some(time))
    }

    /// The jobs that have an attempt on the node now.
    pub(crate) fn jobs_on(&self, name: &str) -> BTreeSet<JobId> {
        let attempts = self.nodes.get(name).into_iter().flat_map(|node| &node.attempts);
        attempts.map(|attempt| attempt.job).collect()
    }

    /// The connected nodes, if there are any and each can say whether it has a user's account.
    pub(crate) fn nodes_to_ask(&self) -> Option<Vec<Connection>> {
        let connected = self.nodes.values().filter_map(|node| Some((node, node.connection()?)));
        let able = |(node, connection): (&Node, _)| {
            node.record.capabilities.has(Capability::Accounts).then_some(connection)
        };
        connected.map(able).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
    }

    /// An order to a node that is away is dropped. Its next hello shows what it lacks.
    pub(super) fn order(&mut self, node: &str, order: impl Into<Outgoing>) {
        if let Some(connection) = self.nodes.get(node).and_then(Node::connection) {
            self.round.effects.push(Effect::Send(connection, order.into()));
        }
    }

    pub(super) fn set_presence(&mut self, name: &Name, presence: Presence) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.presence = presence;
        self.round.effects.push(Effect::Presence(name.clone(), Some(presence)));
    }

    /// Tells the engine all that the node's record says.
    pub(super) fn announce(&mut self, name: &str) {
        let Some(node) = self.nodes.get(name) else { return };
        let NodeRecord { draining, down, capabilities, .. } = node.record;
        let spec = node.record.change.applied_to(&node.record.spec);
        self.inform(Input::NodeUp { spec: &spec, ready_slots: node.usable_slots(self.moment) });
        self.inform(Input::NodeCapabilities { node: name, capabilities });
        self.inform(Input::NodeDrain { node: name, draining });
        if down {
            self.inform(Input::NodeDown { node: name });
        }
    }

    pub(super) fn offer_slots(&mut self, name: &str) {
        if let Some(node) = self.nodes.get(name).filter(|node| !node.record.down) {
            self.inform(Input::SlotsReady {
                node: name,
                ready_slots: node.usable_slots(self.moment),
            });
        }
    }

    pub(super) fn save_node(&mut self, name: &Name) {
        let record = self.nodes.get(name).map(|node| node.record.clone());
        self.round.changes.nodes.insert(name.clone(), record);
    }

    /// The node keeps its tasks until `deadline`, and gets no new ones.
    pub(super) fn await_node(&mut self, name: &Name, deadline: Moment) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.deadline = deadline;
        self.set_presence(name, Presence::Awaited);
        self.alarms.insert((deadline, Alarm::Node(name.clone())));
        self.offer_slots(name);
    }

    /// Acts on a node's alarm: its time to return may be up, or its time aside.
    pub(super) fn review_node(&mut self, name: &Name) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let is_awaited = matches!(node.presence, Presence::Awaited);
        if !is_awaited || self.moment < node.deadline {
            return self.offer_slots(name);
        }
        tracing::warn!(node = &**name, tasks = node.attempts.len(), "a node is down");
        (node.record.down, node.record.down_since) = (true, Some(self.now));
        self.set_presence(name, Presence::Down);
        self.save_node(name);
        self.inform(Input::NodeDown { node: name });
    }
}
