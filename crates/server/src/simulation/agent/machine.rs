//! A model of a node's keepers and their processes, which run on while the agent is away.

use std::collections::{BTreeMap, VecDeque};

use allot_model::protocol::{
    Ended, Exit, Hello, Interruption, RANGE_TIME, Report, Slots, Start, VERSION,
};
use allot_model::{AttemptId, CPU, Capabilities, Name, NodeSpec, OnDisconnect, Span, Time, WHOLE};

use crate::simulation::clients::Program;
use crate::simulation::witness::Process;
use crate::simulation::world::{Bug, NODE_TIMEOUT, World};

const BATCH_TIME: Span = Span::from_milliseconds(100);

pub(in crate::simulation) struct Machine {
    spec: NodeSpec,
    boots: u32,
    /// Until when the server has promised not to give the node up, less a time for dying.
    lease: Time,
    runs: BTreeMap<AttemptId, Run>,
    unacknowledged: BTreeMap<AttemptId, Ended>,
    /// Each with the time from which it is sent.
    news: VecDeque<(Time, Report)>,
    /// An end that was acknowledged, and that a keeper was never told to forget.
    unforgotten: Option<Ended>,
}

struct Run {
    start: Start,
    began: Time,
    /// From then on, no follower begins.
    range_ends: Time,
    /// When and how it ends if the lease holds.
    end: (Time, Exit, Option<Interruption>),
}

impl Machine {
    pub(in crate::simulation) fn new(name: Name, cpus: u32) -> Self {
        let resources = serde_json::from_value(serde_json::json!({CPU: cpus})).unwrap();
        Self {
            spec: NodeSpec { resources, slots: Some(cpus), ..NodeSpec::bare(name) },
            boots: 0,
            lease: Time::ZERO,
            runs: BTreeMap::new(),
            unacknowledged: BTreeMap::new(),
            news: VecDeque::new(),
            unforgotten: None,
        }
    }

    pub(in crate::simulation) fn name(&self) -> &Name {
        &self.spec.name
    }

    pub(in crate::simulation) fn holds_nothing(&self) -> bool {
        self.runs.is_empty() && self.unacknowledged.is_empty()
    }

    pub(in crate::simulation) fn step(&mut self, world: &mut World) {
        let (now, lease) = (world.now(), self.lease);
        let is_cut_off = |run: &Run| run.start.on_disconnect == OnDisconnect::Stop && lease <= now;
        let over = self.runs.extract_if(.., |_, run| run.end.0 <= now || is_cut_off(run));
        for (_, mut run) in Vec::from_iter(over) {
            if now < run.end.0 {
                run.end = (now, Exit::Signal(9), Some(Interruption::Disconnected));
            }
            self.finish(run, world);
        }
        let is_slow = |run: &&Run| run.range_ends <= now && !run.start.followers.is_empty();
        for slow in Vec::from_iter(self.runs.values().filter(is_slow).map(|run| run.start.attempt))
        {
            self.recall(slow, world);
        }
    }

    pub(in crate::simulation) fn kill_keeper(&mut self, world: &mut World) {
        if let Some(run) = world.clock.random.choice(self.runs.values_mut()) {
            run.end = (world.clock.after(Span::ZERO), Exit::Lost("its keeper died".into()), None);
        }
    }

    /// Keepers do not wait for the disk, so what they have noted last may be gone.
    pub(in crate::simulation) fn reboot(&mut self, world: &mut World) {
        for (_, run) in std::mem::take(&mut self.runs) {
            let end = (world.now(), Exit::Lost("the machine restarted".into()), None);
            self.finish(Run { end, ..run }, world);
        }
        if world.clock.random.bool() {
            self.unacknowledged.clear();
        }
        (self.boots, self.lease) = (self.boots + 1, Time::ZERO);
    }

    pub(in crate::simulation) fn repeat_old_end(&mut self, now: Time) {
        if let Some(ended) = self.unforgotten.take().filter(|ended| !self.holds(ended.attempt)) {
            self.report(ended, now);
        }
    }

    pub(super) fn hello(&mut self, world: &World) -> Hello {
        self.news.clear();
        let running = self.runs.keys().copied().filter(|_| !world.has(Bug::HelloHidesTasks));
        let ranges = self.runs.values().filter(|run| !run.start.followers.is_empty());
        Hello {
            version: VERSION,
            release: "model".into(),
            capabilities: Some(Capabilities::OF_AGENT),
            node: self.spec.clone(),
            identity: self.spec.name.to_string(),
            place: Some(self.boots.to_string()),
            host: self.spec.name.to_string(),
            slots: Slots { ready: self.spec.slots.unwrap(), ..Slots::default() },
            running: running.collect(),
            ranges: ranges.map(|run| run.start.attempt).collect(),
            ended: self.unacknowledged.values().cloned().collect(),
        }
    }

    pub(super) fn take_news(&mut self, now: Time) -> impl Iterator<Item = Report> {
        std::iter::from_fn(move || Some(self.news.pop_front_if(|(due, _)| *due <= now)?.1))
    }

    /// The server has answered a message that was `sent` then.
    pub(super) fn renew(&mut self, sent: Time, world: &mut World) {
        self.lease = sent + Span::from_milliseconds(NODE_TIMEOUT.milliseconds() * 9 / 10);
        world.clock.after(self.lease - world.now());
    }

    pub(super) fn start(&mut self, start: Start, world: &mut World) {
        if self.holds(start.attempt) {
            return;
        } else if self.lease <= world.now() {
            let exit = Exit::Lost("the order came too late".into());
            return self.report(Ended::new(start.attempt, world.now(), exit), world.now());
        }
        let range_ends = world.clock.after(Span::from_milliseconds(RANGE_TIME.milliseconds() * 2));
        self.begin(range_ends, start, world);
    }

    fn begin(&mut self, range_ends: Time, start: Start, world: &mut World) {
        world.note(format_args!(
            "{} begins {:?}, before {:?}",
            self.spec.name, start.attempt, start.followers
        ));
        let process = Process {
            node: self.spec.name.clone(),
            cpu: start.resources.get(CPU).unwrap_or(WHOLE),
            needs_server: start.on_disconnect == OnDisconnect::Stop,
        };
        let cpus = self.spec.resources.get(CPU).unwrap();
        world.witness.process_begins(start.attempt, process, cpus, &world.store);
        let (takes, code) = Program::of(&start.command).run(&mut world.clock);
        let end = match start.time_limit.filter(|limit| *limit < takes) {
            Some(limit) => {
                (world.clock.after(limit), Exit::Signal(15), Some(Interruption::TimedOut))
            }
            None => (world.clock.after(takes), Exit::Code(code), None),
        };
        self.runs.insert(start.attempt, Run { start, began: world.now(), range_ends, end });
    }

    pub(super) fn stop(&mut self, attempt: AttemptId, grace: Span, world: &mut World) {
        self.recall(attempt, world);
        if let Some(run) = self.runs.get_mut(&self.current_of(attempt)) {
            let dies = world.clock.after_any(0..=grace.milliseconds());
            if dies < run.end.0 {
                run.end = (dies, Exit::Signal(15), Some(Interruption::Stopped));
            }
        } else if !self.holds(attempt) {
            let exit = Exit::Lost("the node never had it".into());
            self.report(Ended::new(attempt, world.now(), exit), world.now());
        }
    }

    pub(super) fn recall(&mut self, attempt: AttemptId, world: &World) {
        if let Some(run) = self.runs.get_mut(&self.current_of(attempt))
            && !std::mem::take(&mut run.start.followers).is_empty()
        {
            self.news.push_back((world.now(), Report::Returned(run.start.attempt)));
        }
    }

    /// The attempt to which its range has moved on.
    fn current_of(&self, attempt: AttemptId) -> AttemptId {
        let successor = self.unacknowledged.get(&attempt).and_then(Ended::successor);
        successor.map_or(attempt, |successor| self.current_of(successor))
    }

    pub(super) fn acknowledge(&mut self, attempt: AttemptId, world: &mut World) {
        if let Some(ended) = self.unacknowledged.remove(&attempt) {
            world.witness.agent_forgets(attempt, &world.store);
            self.unforgotten = Some(ended);
        }
    }

    fn holds(&self, attempt: AttemptId) -> bool {
        self.runs.contains_key(&attempt) || self.unacknowledged.contains_key(&attempt)
    }

    fn finish(&mut self, Run { mut start, began, range_ends, end }: Run, world: &mut World) {
        let (now, (_, exit, interruption)) = (world.now(), end);
        world.note(format_args!("{} ends {:?}: {exit:?}", self.spec.name, start.attempt));
        let ran_for = Some(now - began).filter(|_| !matches!(exit, Exit::Lost(_)));
        let goes_on =
            interruption.is_none() && ran_for.is_some() && now < range_ends.min(self.lease);
        let follower = start.followers.next().filter(|_| goes_on);
        let ended =
            Ended { interruption, ran_for, follower, ..Ended::new(start.attempt, now, exit) };
        world.witness.process_ends(&ended);
        let Some(attempt) = ended.successor() else { return self.report(ended, now) };
        self.report(ended, world.clock.after(BATCH_TIME));
        self.begin(range_ends, Start { attempt, ..start }, world);
    }

    fn report(&mut self, ended: Ended, due: Time) {
        self.unacknowledged.insert(ended.attempt, ended.clone());
        self.news.push_back((due, Report::Ended(ended)));
    }
}
