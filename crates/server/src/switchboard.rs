//! Carries out the scheduler's effects: it knows the link behind each connection's name.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use allot_model::Name;
use tokio::sync::watch;

use crate::link::Link;
use crate::scheduler::{Connection, Effect, Presence};

#[derive(Default)]
pub(crate) struct Switchboard(Mutex<Lines>);

#[derive(Default)]
struct Lines {
    last_connection: u64,
    links: HashMap<Connection, Link>,
    /// As stored, so that nobody gets at a link before its welcome has been sent.
    presences: HashMap<Name, watch::Sender<Presence>>,
}

impl Switchboard {
    pub(crate) fn connect(&self, link: Link) -> Connection {
        let lines = &mut *self.lines();
        lines.last_connection += 1;
        lines.links.insert(Connection(lines.last_connection), link);
        Connection(lines.last_connection)
    }

    pub(crate) fn disconnect(&self, connection: Connection) {
        self.lines().links.remove(&connection);
    }

    /// `None` once it has closed.
    pub(crate) fn link(&self, connection: Connection) -> Option<Link> {
        self.lines().links.get(&connection).cloned()
    }

    /// A node that is unknown is down for good.
    pub(crate) fn presence(&self, node: &str) -> watch::Receiver<Presence> {
        let known = self.lines().presences.get(node).map(watch::Sender::subscribe);
        known.unwrap_or_else(|| watch::channel(Presence::Down).1)
    }

    pub(crate) fn carry_out(&self, effects: Vec<Effect>) {
        let lines = &mut *self.lines();
        for effect in effects {
            match effect {
                Effect::Send(connection, outgoing) => {
                    if let Some(link) = lines.links.get(&connection) {
                        link.send(outgoing);
                    }
                }
                Effect::Presence(node, Some(presence)) => {
                    let known = lines.presences.entry(node);
                    known.or_insert_with(|| watch::Sender::new(presence)).send_replace(presence);
                }
                Effect::Presence(node, None) => _ = lines.presences.remove(&node),
            }
        }
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
