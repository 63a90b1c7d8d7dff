//! Decides whether an agent may be the node that it says it is.
//!
//! A node is one agent. A copy of its state has its identity and credential too, so neither proves
//! that a newcomer is the same agent, or that the tasks which it lacks are gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allot_api::Caller;
use allot_engine::{Engine, Outcome};
use allot_model::Span;
use allot_model::api::NodeChange;
use allot_model::protocol::{Hello, Order, VERSION, Welcome};
use allot_store::{Digest, NodeRecord};

use super::nodes::Node;
use super::{Connection, Effect, Presence, Scheduler, ending};
use crate::secret;

const MAX_NODES: usize = 100_000;
const TWIN_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Longer than an agent waits between tries.
const SUCCESSOR_SHOWN_FOR: Duration = Duration::from_secs(10);

/// A new connection, and what it is told if it gets in.
#[derive(Clone)]
pub(crate) struct Arrival {
    pub(crate) hello: Arc<Hello>,
    pub(crate) caller: Arc<Caller>,
    pub(crate) connection: Connection,
    pub(crate) welcome: Welcome,
    /// A new secret, which becomes the node's credential unless it has come with its own.
    pub(crate) credential: String,
}

pub(crate) enum Admission {
    /// The welcome is among the round's effects.
    Welcomed,
    /// These are to be sent at once, since nothing is stored of a refusal.
    Refused(Vec<Order>),
    /// The node has this connection already. Try again once that has proved silent, or else call
    /// [`Scheduler::refuse_twin`].
    Occupied(Connection),
}

impl Scheduler {
    /// `silent` is a connection of the node that has been asked for a sign of life, and gave none.
    pub(crate) fn join(&mut self, arrival: Arrival, silent: Option<Connection>) -> Admission {
        let (hello, identity) = (&arrival.hello, secret::digest(&arrival.hello.identity));
        if let Err(reason) = self.check_right(hello, &identity, &arrival.caller) {
            return refusal(reason, false);
        }
        if let Some(node) = self.nodes.get_mut(&hello.node.name) {
            if node.latest > Some(arrival.connection) {
                // An old hello knows nothing of the attempts that have begun since, and they would
                // be taken for lost.
                return refusal(
                    "this hello was held up, and a later one has come".to_owned(),
                    true,
                );
            } else if let Some(incumbent) = node.connection().filter(|own| Some(*own) != silent) {
                return Admission::Occupied(incumbent);
            } else if may_run_elsewhere(node, hello) {
                let reason = "an agent has come after a reboot or from a copy of this node's state, \
                    and waits for node_timeout since the earlier one may still run tasks";
                node.rival = Some((self.moment + SUCCESSOR_SHOWN_FOR, reason.to_owned()));
                return refusal(reason.to_owned(), true);
            }
        }
        self.welcome(arrival, identity);
        Admission::Welcomed
    }

    /// Gives the orders to send to the twin at once.
    pub(crate) fn refuse_twin(&mut self, Arrival { hello, welcome, .. }: Arrival) -> Vec<Order> {
        let (name, host) = (&hello.node.name, ending::shorten(&hello.host));
        tracing::error!(
            node = &**name,
            host,
            "a second agent with a copy of a node's state is refused"
        );
        if let Some(node) = self.nodes.get_mut(name) {
            let problem =
                format!("a second agent, at {host}, has a copy of its state and was refused");
            node.rival = Some((self.moment + TWIN_SHOWN_FOR, problem));
        }
        let mut orders = Vec::new();
        // The first release's agents end their tasks only if they are refused after a welcome.
        if hello.capabilities.is_none() && !hello.running.is_empty() {
            orders.push(Order::Welcome(Welcome { node_timeout: Span::ZERO, ..welcome }));
        }
        let reason = format!(
            "another agent is connected as {name} with a copy of this one's state, as after a \
             machine is cloned; give this one its own --name or host name"
        );
        orders.push(Order::Refuse { reason, retry: false, end_tasks: true });
        orders
    }

    /// The error is for the agent's operator to read.
    fn check_right(&self, hello: &Hello, identity: &Digest, caller: &Caller) -> Result<(), String> {
        if hello.version != VERSION {
            let theirs = hello.version;
            return Err(format!("the agent speaks protocol {theirs} and the server {VERSION}"));
        }
        Engine::check_node(&hello.node)
            .map_err(|error| format!("the node is not valid: {error}"))?;
        let name = &hello.node.name;
        match (caller, self.nodes.get(name)) {
            (Caller::LoginMachine(_), _) => {
                Err("a login machine's token cannot join a node".into())
            }
            (Caller::Node(own), node) if own != name || node.is_none() => {
                Err(format!("the credential of node {own} cannot join node {name}"))
            }
            (_, None) if self.nodes.len() >= MAX_NODES => {
                Err(format!("a cluster has at most {MAX_NODES} nodes"))
            }
            (_, None) => Ok(()),
            (_, Some(node)) if node.record.identity == *identity => Ok(()),
            (_, Some(node)) if node.connection().is_some() => {
                Err(format!("a node named {name} is connected; choose another name with --name"))
            }
            (Caller::Agent, Some(_)) => Err(format!(
                "another machine has joined as {name}; choose another name with --name, \
                 or have an admin run `allot node remove {name}`"
            )),
            (Caller::Person(_) | Caller::Node(_), Some(_)) => Ok(()),
        }
    }

    fn welcome(&mut self, arrival: Arrival, identity: Digest) {
        let Arrival { hello, caller, connection, mut welcome, credential: secret } = arrival;
        let capabilities = hello.capabilities();
        let Hello { node: spec, release, place, host, slots, running, ranges, ended, .. } =
            Arc::unwrap_or_clone(hello);
        let name = spec.name.clone();
        let reason = "another connection has taken this one's place".to_owned();
        self.order(&name, Order::Refuse { reason, retry: true, end_tasks: false });

        let new = NodeRecord {
            spec,
            change: NodeChange::default(),
            host,
            identity,
            credential: None,
            draining: false,
            drain: None,
            down: false,
            down_since: None,
            release: Some(ending::shorten(&release)),
            capabilities,
            place,
            joined: Some(self.now),
        };
        let node = self.nodes.entry(name.clone()).or_insert_with(|| Node::new(new.clone()));
        let NodeRecord { change, mut credential, draining, drain, .. } = node.record.clone();
        if !matches!(*caller, Caller::Node(_)) {
            credential = Some(secret::digest(welcome.credential.insert(secret)));
        }
        // A stand-in for a lost record has no identity.
        let is_the_same = [&*new.identity, ""].contains(&&*node.record.identity);
        let joined = if is_the_same { node.record.joined } else { new.joined };
        node.record = NodeRecord { change, credential, draining, drain, joined, ..new };
        (node.slots, node.latest) = (slots, Some(connection));
        node.stale.clear();
        tracing::debug!(node = &*name, "a node has connected");

        self.round.effects.push(Effect::Send(connection, Order::Welcome(welcome).into()));
        self.set_presence(&name, Presence::Connected(connection));
        self.save_node(&name);
        self.announce(&name);
        self.reconcile(&name, running, ranges, ended);
        self.offer_slots(&name);
    }
}

fn refusal(reason: String, retry: bool) -> Admission {
    Admission::Refused(vec![Order::Refuse { reason, retry, end_tasks: false }])
}

/// Whether the node has attempts that may still run under its earlier agent, which was in another
/// place. They leave the ledger when the node is down, by which time those that need the server
/// have stopped.
fn may_run_elsewhere(node: &Node, hello: &Hello) -> bool {
    let places = node.record.place.as_ref().zip(hello.place.as_ref());
    if places.is_none_or(|(earlier, now)| earlier == now) {
        return false;
    }
    let seen_to_end =
        hello.ended.iter().filter(|ended| ending::outcome(ended, false) != Outcome::Lost);
    let known = BTreeSet::from_iter(
        seen_to_end.map(|ended| ended.attempt).chain(hello.running.iter().copied()),
    );
    !node.attempts.is_subset(&known)
}
