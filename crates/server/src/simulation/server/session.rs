//! A model of the server's side of one agent's connection.

use std::sync::Arc;

use allot_api::Caller;
use allot_model::protocol::{Hello, Order, Report, Welcome};
use allot_model::{Capabilities, Span, Time};

use super::Term;
use crate::scheduler::{Admission, Arrival, Connection, News};
use crate::simulation::network::Arrived;
use crate::simulation::world::{Bug, NODE_TIMEOUT, World};

const HELLO_TIME: Span = Span::from_seconds(5);
const PROOF_TIME: Span = Span::from_milliseconds(500);

pub(super) struct Session {
    connection: Connection,
    hello: Option<Arc<Hello>>,
    /// Before the hello, when that is given up on.
    promised: Time,
    /// The node's other connection, and when it counts as silent.
    incumbent: Option<(Connection, Time)>,
}

impl Session {
    pub(super) fn new(connection: Connection, world: &mut World) -> Self {
        Self { connection, hello: None, promised: world.clock.after(HELLO_TIME), incumbent: None }
    }

    /// Returns whether it stays open.
    pub(super) fn step(&mut self, term: &mut Term, world: &mut World) -> bool {
        let now = world.now();
        if let Some((silent, _)) = self.incumbent.take_if(|(_, until)| *until <= now)
            && !self.join(Some(silent), term, world)
        {
            return false;
        }
        while self.incumbent.is_none()
            && let Some(arrived) = world.network.wire(self.connection).reports.receive(now)
        {
            let Arrived::Frame(reports) = arrived else { return false };
            if !self.take(reports, term, world) {
                return false;
            }
        }
        now < self.promised
    }

    pub(super) fn close(self, term: &mut Term, world: &mut World) {
        world.network.wire(self.connection).orders.close(&mut world.clock);
        let Some(hello) = self.hello else { return };
        let promised = if world.has(Bug::BreaksItsPromise) { world.now() } else { self.promised };
        term.wake(world);
        term.scheduler.leave(&hello.node.name, self.connection, term.moment_of(promised), "");
    }

    fn take(&mut self, reports: Vec<Report>, term: &mut Term, world: &mut World) -> bool {
        if !self.promise(term, world) {
            return false;
        }
        let mut news = News::default();
        for report in reports {
            match report {
                Report::Hello(hello) => {
                    self.hello = Some(hello.into());
                    return self.join(None, term, world);
                }
                Report::Heartbeat { sequence } => {
                    self.send(
                        vec![Order::Heartbeat { sequence, node_timeout: NODE_TIMEOUT }],
                        world,
                    );
                }
                Report::Began(attempt) => news.begun.push(attempt),
                Report::Ended(ended) => news.ends.push(ended),
                Report::Returned(attempt) => news.returned.push(attempt),
                other => unreachable!("no model sends {other:?}"),
            }
        }
        if let Some(hello) = self.hello.as_ref().filter(|_| !news.is_empty()) {
            term.wake(world);
            term.scheduler.report(&hello.node.name, self.connection, news);
        }
        true
    }

    fn join(&mut self, silent: Option<Connection>, term: &mut Term, world: &mut World) -> bool {
        if !self.promise(term, world) {
            return false;
        }
        let (epoch, capabilities) = (term.epoch, Capabilities::BUILT_IN);
        let arrival = Arrival {
            hello: self.hello.clone().unwrap(),
            caller: Arc::new(Caller::Agent),
            connection: self.connection,
            welcome: Welcome { node_timeout: NODE_TIMEOUT, epoch, credential: None, capabilities },
            credential: "secret".into(),
        };
        term.wake(world);
        let refusal = match term.scheduler.join(arrival.clone(), silent) {
            Admission::Welcomed => return true,
            Admission::Refused(orders) => orders,
            Admission::Occupied(other) if world.network.is_sound(other, world.now()) => {
                term.scheduler.refuse_twin(arrival)
            }
            Admission::Occupied(other) => {
                self.incumbent = Some((other, world.clock.after(PROOF_TIME)));
                return true;
            }
        };
        self.send(refusal, world);
        false
    }

    fn promise(&mut self, term: &Term, world: &mut World) -> bool {
        self.promised = world.clock.after(NODE_TIMEOUT);
        term.is_held(world.now())
    }

    fn send(&self, orders: Vec<Order>, world: &mut World) {
        world.network.wire(self.connection).orders.send(orders, &mut world.clock);
    }
}
