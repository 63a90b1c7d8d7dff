//! Plays the nodes: opens slots, runs attempts, and enforces time limits and grace periods.

use std::collections::BTreeMap;

use allot_engine::{Input, Outcome};
use allot_model::{AttemptId, NodeSpec, Span, Time};

use crate::workload::Node;

pub(crate) struct Machines<'a> {
    nodes: &'a [Node],
    /// For each node, present while it is up.
    sessions: Vec<Option<Session>>,
    /// The spans for which nodes were up before they went down.
    past_uptimes: Vec<(&'a NodeSpec, Time, Time)>,
    runs: BTreeMap<AttemptId, Run>,
    agenda: Agenda,
}

struct Session {
    since: Time,
    ready_slots: u32,
    next_slot: Option<Appointment>,
}

struct Run {
    started: Time,
    end: Option<Appointment>,
}

/// A time, and a serial number that keeps the order within an instant.
type Appointment = (Time, u64);

enum Due {
    End(AttemptId, Outcome),
    Slot { node: usize },
}

#[derive(Default)]
struct Agenda {
    due: BTreeMap<Appointment, Due>,
    serial: u64,
}

impl Agenda {
    fn add(&mut self, at: Time, due: Due) -> Appointment {
        self.serial += 1;
        self.due.insert((at, self.serial), due);
        (at, self.serial)
    }

    fn cancel(&mut self, appointment: Option<Appointment>) {
        if let Some(appointment) = appointment {
            self.due.remove(&appointment);
        }
    }
}

impl<'a> Machines<'a> {
    /// All nodes start down.
    pub(crate) fn new(nodes: &'a [Node]) -> Self {
        Self {
            nodes,
            sessions: nodes.iter().map(|_| None).collect(),
            past_uptimes: Vec::new(),
            runs: BTreeMap::new(),
            agenda: Agenda::default(),
        }
    }

    /// What to tell the engine, unless the node was up already.
    pub(crate) fn bring_up(&mut self, now: Time, node: usize) -> Option<Input<'a>> {
        if self.sessions[node].is_some() {
            return None;
        }
        let Node { spec, slot_init } = &self.nodes[node];
        let ready_slots = if *slot_init == Span::ZERO { slots(spec) } else { 0 };
        self.sessions[node] = Some(self.session(now, node, now, ready_slots));
        Some(Input::NodeUp { spec, ready_slots })
    }

    /// What to tell the engine, unless the node was down already.
    pub(crate) fn bring_down(&mut self, now: Time, node: usize) -> Option<Input<'a>> {
        let (spec, session) = (&self.nodes[node].spec, self.sessions[node].take()?);
        self.agenda.cancel(session.next_slot);
        self.past_uptimes.push((spec, session.since, now));
        Some(Input::NodeDown { node: &spec.name })
    }

    fn session(&mut self, now: Time, node: usize, since: Time, ready_slots: u32) -> Session {
        let Node { spec, slot_init } = &self.nodes[node];
        let prepare = || self.agenda.add(now + *slot_init, Due::Slot { node });
        Session { since, ready_slots, next_slot: (ready_slots < slots(spec)).then(prepare) }
    }

    pub(crate) fn start(
        &mut self,
        now: Time,
        attempt: AttemptId,
        runtime: Option<Span>,
        time_limit: Option<Span>,
    ) {
        let end = natural_end(runtime, time_limit)
            .map(|(span, outcome)| self.agenda.add(now + span, Due::End(attempt, outcome)));
        self.runs.insert(attempt, Run { started: now, end });
    }

    /// Ends the attempt at `deadline`, unless it ends by itself before or just then.
    pub(crate) fn stop(&mut self, attempt: AttemptId, deadline: Time) {
        let Some(run) = self.runs.get_mut(&attempt) else { return };
        if run.end.is_none_or(|(end, _)| deadline < end) {
            self.agenda.cancel(run.end);
            run.end = Some(self.agenda.add(deadline, Due::End(attempt, Outcome::Stopped)));
        }
    }

    /// Drops an attempt that has left the ledger, and says when it started.
    pub(crate) fn forget(&mut self, attempt: AttemptId) -> Option<Time> {
        let run = self.runs.remove(&attempt)?;
        self.agenda.cancel(run.end);
        Some(run.started)
    }

    pub(crate) fn next_report(&self) -> Option<Time> {
        self.agenda.due.first_key_value().map(|((at, _), _)| *at)
    }

    /// The next thing that a node has to tell by `now`.
    pub(crate) fn report(&mut self, now: Time) -> Option<Input<'a>> {
        match self.agenda.due.first_entry().filter(|entry| entry.key().0 <= now)?.remove() {
            Due::End(attempt, outcome) => Some(Input::Ended { attempt, outcome }),
            Due::Slot { node } => {
                let before = self.sessions[node].take()?;
                let ready_slots = before.ready_slots + 1;
                self.sessions[node] = Some(self.session(now, node, before.since, ready_slots));
                Some(Input::SlotsReady { node: &self.nodes[node].spec.name, ready_slots })
            }
        }
    }

    /// Each running attempt, and when it started.
    pub(crate) fn running(&self) -> impl ExactSizeIterator<Item = (AttemptId, Time)> {
        self.runs.iter().map(|(attempt, run)| (*attempt, run.started))
    }

    /// From when to when each node was up. Those that still are stay up for ever.
    pub(crate) fn uptimes(&self) -> impl Iterator<Item = (&'a NodeSpec, Time, Time)> {
        let current =
            self.nodes.iter().zip(&self.sessions).filter_map(|(node, session)| {
                Some((&node.spec, session.as_ref()?.since, Time::NEVER))
            });
        self.past_uptimes.iter().copied().chain(current)
    }
}

fn slots(node: &NodeSpec) -> u32 {
    node.slots.unwrap_or(u32::MAX)
}

/// How long a task runs if it is left alone, and how it ends.
pub(crate) fn natural_end(
    runtime: Option<Span>,
    time_limit: Option<Span>,
) -> Option<(Span, Outcome)> {
    let finish = runtime.map(|runtime| (runtime, Outcome::Succeeded));
    let timeout = time_limit.map(|limit| (limit, Outcome::TimedOut));
    // Of two equal spans this takes the first, so a task that needs just its limit finishes.
    finish.into_iter().chain(timeout).min_by_key(|(span, _)| *span)
}
