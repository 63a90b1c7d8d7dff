//! The agent's state: which attempt is in which slot, and what the server has yet to hear.

mod control;
mod fitness;
mod lifetime;
mod news;
mod ranges;
mod running;
mod slots;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use allot_model::protocol::{Ended, Exit, Interruption, Printed, Report, Slots, Start, Variables};
use allot_model::{AttemptId, NodeSpec};
use anyhow::{Context, Result};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::warn;

use self::fitness::Fitness;
use crate::channel::Target;
use crate::deadline::Window;
use crate::grant::Grants;
use crate::keeper::message::{Command, StopReason};
use crate::keeper::nursery::Nursery;
use crate::log::reader::Life;
use crate::log::retention::Pruner;
use crate::machine::Machine;
use crate::measure::Meter;
use crate::slot::{Client, Event, Events, Preparer, Slot, State};
use crate::task::{self, Settings};
use crate::{Options, log};

pub(crate) struct Node {
    machine: Arc<Machine>,
    preparer: Arc<Preparer>,
    pruner: Pruner,
    fitness: Fitness,
    meter: Meter,
    /// The machine's, with the GPUs as they are now.
    spec: NodeSpec,
    settings: Arc<Settings>,
    grants: Grants,
    /// Beyond `machine.slots` are only those that an earlier agent used.
    slots: BTreeMap<u32, Slot>,
    /// How many of them are [`State::Unknown`].
    unknown_slots: usize,
    /// The lowest goes first, since its keeper is the likeliest to be running.
    free: BTreeSet<u32>,
    attempts: HashMap<AttemptId, Attempt>,
    /// Starts that came while no slot was free.
    waiting: VecDeque<(Start, Arc<Variables>)>,
    /// Each with the slot whose ledger holds it.
    unacknowledged: BTreeMap<AttemptId, (Ended, Option<u32>)>,
    lease: Window,
    news: Vec<Report>,
    reported_slots: Slots,
    /// The last hello lacks an attempt that has turned up since, or had other GPUs.
    hello_is_stale: bool,
    events: Events,
    inbox: mpsc::UnboundedReceiver<(u32, Event)>,
    keepers: JoinSet<()>,
    preparations: JoinSet<()>,
}

struct Attempt {
    slot: Option<u32>,
    /// Readers of its log wake when this is dropped.
    life: watch::Sender<Option<Printed>>,
    has_begun: bool,
    lingers: bool,
    has_followers: bool,
}

impl Node {
    pub(crate) async fn open(options: &Options, machine: Arc<Machine>) -> Result<Self> {
        let inherited = machine.folder.slots_in_use().context("cannot list the slots")?;
        let (events, inbox) = mpsc::unbounded_channel();
        let preparer = Arc::new(Preparer::new(options, machine.clone(), inherited.clone())?);
        let has_tasks = !inherited.is_empty();
        let fitness = Fitness::start(options, machine.clone(), preparer.clone(), has_tasks).await;
        let mut node = Self {
            spec: fitness.spec(),
            settings: machine.settings.with_gpus(fitness.gpus().names()),
            meter: Meter::new(
                options.tasks.measure_every,
                options.probe_subcommand,
                fitness.gpus(),
            ),
            fitness,
            grants: Grants::new(machine.pinning.clone(), machine.is_fenced),
            preparer,
            pruner: Pruner::new(machine.folder.logs(), options.logs),
            machine: machine.clone(),
            slots: BTreeMap::new(),
            unknown_slots: inherited.len(),
            free: BTreeSet::new(),
            attempts: HashMap::new(),
            waiting: VecDeque::new(),
            unacknowledged: BTreeMap::new(),
            lease: Window::default(),
            news: Vec::new(),
            reported_slots: Slots::default(),
            hello_is_stale: false,
            events: Events(events),
            inbox,
            keepers: JoinSet::new(),
            preparations: JoinSet::new(),
        };
        let nursery = Arc::new(Nursery::new(options.keeper_subcommand, machine.folder.slots()));
        for index in (0..machine.slots).chain(inherited.iter().copied()).collect::<BTreeSet<_>>() {
            let in_use = inherited.contains(&index);
            let (keeper, commands) = mpsc::unbounded_channel();
            let events = node.events.clone();
            let client = Client::new(index, machine.clone(), nursery.clone(), events);
            node.keepers.spawn(client.serve(commands, in_use));
            let state = if in_use { State::Unknown } else { State::Unprepared };
            node.slots.insert(index, Slot { state, attempt: None, keeper_failure: None, keeper });
            node.review(index);
        }
        node.reported_slots = node.slots_report();
        Ok(node)
    }

    /// Waits for things to happen on the node, and deals with them. It is safe to cancel.
    pub(crate) async fn step(&mut self) {
        let (mut batch, mut slots_changed) = (Vec::new(), false);
        // Until every keeper has answered, any log may be that of a running attempt.
        let may_prune = self.unknown_slots == 0;
        tokio::select! {
            _ = self.inbox.recv_many(&mut batch, 256) => {}
            () = self.fitness.changed() => {
                self.follow_gpus();
                slots_changed = true;
            }
            findings = self.meter.next() => self.note_findings(findings),
            () = self.pruner.due(), if may_prune => {
                self.pruner.start(self.attempts.keys().copied().collect());
            }
        }
        for (index, event) in batch {
            slots_changed |= self.handle(index, event);
        }
        if slots_changed {
            self.report_slots();
        }
        self.dispatch();
    }

    pub(crate) fn start(&mut self, start: Start, environment: Arc<Variables>) {
        if !self.holds(start.attempt) {
            self.remove_namesake_log(start.attempt);
            self.attempts.insert(start.attempt, Attempt::new(None, !start.followers.is_empty()));
            self.waiting.push_back((start, environment));
            self.dispatch();
        }
    }

    /// Answers an order to start that cannot be carried out.
    pub(crate) fn refuse(&mut self, attempt: AttemptId, cause: String) {
        if !self.holds(attempt) {
            self.remove_namesake_log(attempt);
            self.end(task::ended(attempt, Exit::NodeFault(cause)), None);
        }
    }

    pub(crate) fn stop(
        &mut self,
        attempt: AttemptId,
        why: Interruption,
        grace: Duration,
        reason: StopReason,
    ) {
        let attempt = self.current_of(attempt);
        match self.attempts.get(&attempt).map(|held| held.slot) {
            Some(Some(slot)) => self.command(slot, Command::Stop { attempt, why, grace, reason }),
            Some(None) => {
                self.waiting.retain(|(start, _)| start.attempt != attempt);
                self.end(task::never_began(attempt, why), None);
            }
            None if self.holds(attempt) => {}
            None => {
                self.end(task::ended(attempt, Exit::Lost("the node never had it".into())), None)
            }
        }
    }

    pub(crate) fn acknowledge(&mut self, attempt: AttemptId) {
        if let Some((_, Some(slot))) = self.unacknowledged.remove(&attempt) {
            self.command(slot, Command::Forget { attempt });
        }
    }

    pub(crate) fn renew(&mut self, lease: Window) {
        self.lease = lease;
        let busy = self.slots.values().filter(|slot| slot.attempt.is_some());
        busy.for_each(|slot| slot.command(Command::Renew { lease }));
    }

    pub(crate) fn life_of(&self, attempt: AttemptId) -> Life {
        let printed = || self.unacknowledged.get(&attempt)?.0.printed.clone();
        let running = self.attempts.get(&attempt).map(|held| held.life.subscribe());
        running.unwrap_or_else(|| watch::channel(printed()).1)
    }

    pub(crate) fn target(&self, attempt: AttemptId) -> Option<Target> {
        let held = self.attempts.get(&attempt)?;
        let keeper = self.slots.get(&held.slot?)?.keeper.clone();
        Some(Target { machine: self.machine.clone(), attempt, keeper, life: held.life.subscribe() })
    }

    fn follow_gpus(&mut self) {
        self.settings = self.settings.with_gpus(self.fitness.gpus().names());
        self.meter.follow_gpus(self.fitness.gpus());
        let spec = self.fitness.spec();
        self.hello_is_stale |= spec != self.spec;
        self.spec = spec;
    }

    /// A server whose store was restored gives ids out anew, perhaps to another user.
    fn remove_namesake_log(&self, attempt: AttemptId) {
        if let Err(error) = log::remove(&self.machine.settings.logs, attempt) {
            warn!(%error, "cannot remove the log of an earlier attempt with the same id");
        }
    }

    fn holds(&self, attempt: AttemptId) -> bool {
        self.attempts.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt)
    }

    fn command(&self, slot: u32, command: Command) {
        if let Some(slot) = self.slots.get(&slot) {
            slot.command(command);
        }
    }

    fn end(&mut self, mut ended: Ended, slot: Option<u32>) {
        self.meter.close(&mut ended);
        if self.grants.release(ended.attempt).has_gpus && ended.exit != Exit::Code(0) {
            self.fitness.doubt_gpus();
        }
        if let Some(held) = self.attempts.remove(&ended.attempt) {
            // A keeper that was killed may have told of a full disk before.
            ended.printed = ended.printed.or_else(|| held.life.borrow().clone());
            held.life.send_replace(ended.printed.clone());
        }
        // A keeper repeats its ends in each greeting.
        if self.unacknowledged.insert(ended.attempt, (ended.clone(), slot)).is_some() {
            return;
        }
        if ended.printed.as_ref().is_none_or(|printed| printed.bytes > 0) {
            self.pruner.add(ended.attempt);
        }
        let has_lost_output = ended.printed.as_ref().is_some_and(|printed| printed.fault.is_some());
        if has_lost_output || matches!(ended.exit, Exit::NodeFault(_)) {
            self.fitness.doubt();
        }
        self.news.push(Report::Ended(ended));
    }
}

impl Attempt {
    fn new(slot: Option<u32>, has_followers: bool) -> Self {
        Self {
            slot,
            life: watch::Sender::new(None),
            has_begun: false,
            lingers: false,
            has_followers,
        }
    }
}
