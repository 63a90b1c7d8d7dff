//! Connections between agents and servers. As with TCP, what arrives is a prefix of what was sent.

use std::collections::{BTreeMap, VecDeque};

use allot_model::Time;
use allot_model::protocol::{Order, Report};

use super::world::Clock;
use crate::scheduler::Connection;

#[derive(Default)]
pub(super) struct Network {
    wires: BTreeMap<Connection, Wire>,
    last_connection: u64,
}

pub(super) struct Wire {
    server: usize,
    /// The server has taken it from its listening socket.
    is_accepted: bool,
    pub(super) reports: Pipe<Report>,
    pub(super) orders: Pipe<Order>,
}

pub(super) struct Pipe<T> {
    /// Each with the earliest time at which it arrives.
    on_the_way: VecDeque<(Time, Arrived<T>)>,
    /// Its sender has hung up.
    is_closed: bool,
    is_cut: bool,
    stalled_until: Time,
}

pub(super) enum Arrived<T> {
    Frame(Vec<T>),
    Hangup,
}

impl Network {
    pub(super) fn dial(&mut self, server: usize) -> Connection {
        self.wires.retain(|_, wire| !(wire.reports.is_closed && wire.orders.is_closed));
        self.last_connection += 1;
        let wire = Wire { server, is_accepted: false, reports: Pipe::new(), orders: Pipe::new() };
        self.wires.insert(Connection(self.last_connection), wire);
        Connection(self.last_connection)
    }

    pub(super) fn accept(&mut self, server: usize) -> Option<Connection> {
        let mut wires = self.wires.iter_mut();
        let (connection, wire) =
            wires.find(|(_, wire)| wire.server == server && !wire.is_accepted)?;
        wire.is_accepted = true;
        // An agent says hello only after the handshake, so one that gave up before has said nothing.
        if wire.reports.is_closed {
            wire.reports.on_the_way.retain(|(_, arrived)| matches!(arrived, Arrived::Hangup));
        }
        Some(*connection)
    }

    /// It is there until both sides have hung up.
    pub(super) fn wire(&mut self, connection: Connection) -> &mut Wire {
        self.wires.get_mut(&connection).unwrap()
    }

    pub(super) fn any_wire(&mut self, clock: &mut Clock) -> Option<&mut Wire> {
        let open = self.wires.values_mut().filter(|wire| !wire.reports.is_closed);
        clock.random.choice(Vec::from_iter(open))
    }

    /// Whether the agent would hear a question at once, and the server its answer.
    pub(super) fn is_sound(&self, connection: Connection, now: Time) -> bool {
        let wire = self.wires.get(&connection);
        wire.is_some_and(|wire| wire.reports.is_sound(now) && wire.orders.is_sound(now))
    }
}

impl<T> Pipe<T> {
    fn new() -> Self {
        let on_the_way = VecDeque::new();
        Self { on_the_way, is_closed: false, is_cut: false, stalled_until: Time::ZERO }
    }

    pub(super) fn send(&mut self, frame: Vec<T>, clock: &mut Clock) {
        if !self.is_cut && !frame.is_empty() {
            self.on_the_way.push_back((clock.after_any(1..=20), Arrived::Frame(frame)));
        }
    }

    pub(super) fn close(&mut self, clock: &mut Clock) {
        self.is_closed = true;
        if !self.is_cut {
            self.on_the_way.push_back((clock.after_any(1..=20), Arrived::Hangup));
        }
    }

    pub(super) fn receive(&mut self, now: Time) -> Option<Arrived<T>> {
        let is_due = |(due, _): &mut (Time, _)| self.stalled_until.max(*due) <= now;
        self.on_the_way.pop_front_if(is_due).map(|(_, arrived)| arrived)
    }

    /// All that is on the way, or sent later, is lost. The receiver may or may not hear of that.
    pub(super) fn cut(&mut self, clock: &mut Clock) {
        self.on_the_way.clear();
        if clock.random.bool() {
            self.on_the_way.push_back((clock.after_any(1..=3000), Arrived::Hangup));
        }
        self.is_cut = true;
    }

    pub(super) fn stall(&mut self, until: Time) {
        self.stalled_until = until;
    }

    fn is_sound(&self, now: Time) -> bool {
        !self.is_cut && !self.is_closed && self.stalled_until <= now
    }
}
