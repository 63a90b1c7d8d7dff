//! What agents tell the scheduler, and how a node that returns is reconciled with the ledger.

use std::collections::BTreeSet;

use allot_engine::{Input, Outcome};
use allot_model::api::AttemptState;
use allot_model::protocol::{Ended, Exit, Interruption, Measures, Order, Printed, Slots};
use allot_model::{AttemptId, Name, Span, Time};
use allot_store::AttemptRecord;

use super::launch_faults::Fault;
use super::nodes::Node;
use super::restore::running;
use super::{Connection, Moment, Scheduler, ending};

/// What one frame of an agent's reports has for the scheduler.
#[derive(Debug, Clone, Default)]
pub(crate) struct News {
    pub(crate) slots: Option<Slots>,
    pub(crate) measures: Option<Measures>,
    pub(crate) begun: Vec<AttemptId>,
    pub(crate) ends: Vec<Ended>,
    /// Attempts whose followers the node has given back. They are handled after `ends`, which may
    /// have put them in the ledger.
    pub(crate) returned: Vec<AttemptId>,
}

impl News {
    pub(crate) fn is_empty(&self) -> bool {
        self.slots.is_none()
            && self.measures.is_none()
            && self.begun.is_empty()
            && self.ends.is_empty()
            && self.returned.is_empty()
    }
}

impl Scheduler {
    pub(crate) fn report(&mut self, name: &Name, connection: Connection, mut news: News) {
        if let Some(measures) = news.measures.take()
            && self.node_on(name, connection).is_some()
        {
            self.take_measures(name, measures);
        }
        if news.is_empty() {
            return;
        }
        let News { slots, begun, ends, returned, .. } = news;
        let Some(node) = self.node_on(name, connection) else { return };
        let mut offer_may_change = slots.is_some() || !node.stale.is_empty();
        if let Some(slots) = slots {
            node.slots = slots;
        }
        for ended in ends {
            // Ends within a range come late, in batches.
            let time = if ended.follower.is_some() { self.time_of(&ended) } else { self.now };
            let (successor, was_known) = (ended.successor(), self.is_known(name, ended.attempt));
            self.take_end(name, ended, time);
            if let Some(successor) = successor.filter(|id| was_known && !self.is_known(name, *id)) {
                self.resume(name, successor);
                offer_may_change = true;
            }
        }
        for id in begun {
            if self.is_on(name, id) {
                self.note_launch(id, name, false);
            }
        }
        for id in returned {
            if self.is_on(name, id) {
                self.take_back_followers(id);
            }
        }
        if offer_may_change {
            self.offer_slots(name);
        }
    }

    /// The connection has closed, with a promise that the node is not down before `promised`.
    pub(crate) fn leave(
        &mut self,
        name: &Name,
        connection: Connection,
        promised: Moment,
        cause: &str,
    ) {
        if self.node_on(name, connection).is_some() {
            tracing::info!(node = &**name, cause, "a node has disconnected");
            self.withdraw_measures(name);
            self.await_node(name, promised);
        }
    }

    /// `None` for a connection that was refused or has been replaced.
    fn node_on(&mut self, name: &str, connection: Connection) -> Option<&mut Node> {
        self.nodes.get_mut(name).filter(|node| node.connection() == Some(connection))
    }

    /// A node speaks only for its own attempts.
    fn is_on(&self, node: &Name, id: AttemptId) -> bool {
        self.attempts.get(&id).is_some_and(|attempt| attempt.details.node == *node)
    }

    fn is_known(&self, node: &Name, id: AttemptId) -> bool {
        self.nodes
            .get(node)
            .is_some_and(|node| node.attempts.contains(&id) || node.stale.contains(&id))
    }

    /// For an end that the server hears of only some time later.
    fn time_of(&self, ended: &Ended) -> Time {
        let started = self.attempts.get(&ended.attempt).map(|attempt| attempt.details.started);
        ending::time_of(ended, started.unwrap_or(self.now), self.now)
    }

    pub(super) fn reconcile(
        &mut self,
        name: &Name,
        running: Vec<AttemptId>,
        ranges: Vec<AttemptId>,
        ended: Vec<Ended>,
    ) {
        let (running, ranges) = (BTreeSet::from_iter(running), BTreeSet::from_iter(ranges));
        for ended in ended {
            // Work that was done while the node was cut off need not be done again.
            if ending::outcome(&ended, false) != Outcome::Lost {
                self.adopt(name, ended.attempt);
            }
            let time = self.time_of(&ended);
            self.take_end(name, ended, time);
        }
        for &id in &running {
            self.adopt(name, id);
            self.resume(name, id);
            if !ranges.contains(&id) && self.is_on(name, id) {
                self.take_back_followers(id);
            }
        }
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.lost.clear();
        for attempt in &node.attempts - &running {
            let exit = Exit::Lost("its node came back without it".to_owned());
            // The start never arrived. Record that nothing was printed, or a reader could be shown
            // the unstamped log of another attempt with this id.
            let is_unstamped = self.attempts.get(&attempt).is_some_and(|lost| lost.stamp.is_none());
            let printed = is_unstamped.then(Printed::default);
            self.take_end(name, Ended { printed, ..Ended::new(attempt, self.now, exit) }, self.now);
        }
    }

    /// Takes a lost attempt back into the ledger, if its task has not moved on.
    fn adopt(&mut self, name: &Name, id: AttemptId) {
        let lost = self.nodes.get_mut(name).and_then(|node| node.lost.remove(&id));
        let Some(mut attempt) = lost else { return };
        let adopt = Input::Adopt { attempt: id, running: running(&attempt) };
        if self.engine.handle(self.now, adopt).is_err() {
            return;
        }
        let details = &mut attempt.details;
        self.account_for_adoption(id, details.ended.unwrap_or(self.now));
        (details.state, details.ended, details.message) = (AttemptState::Running, None, None);
        // Its GPUs may have worked since. If they have not, the next look stops it again.
        (attempt.fate, attempt.idle_stop) = (None, None);
        if let Err(unknown) = self.open(id, attempt) {
            self.disagree(unknown.to_string());
        }
        self.collect();
    }

    /// Gives any order that a running attempt is owed.
    fn resume(&mut self, name: &Name, id: AttemptId) {
        let record = self.attempts.get(&id).filter(|_| self.is_on(name, id));
        if let Some(time_limit) = record.and_then(|it| it.time_limit) {
            self.order(name, Order::Limit { attempt: id, time_limit });
        }
        let Some(node) = self.nodes.get_mut(name) else { return };
        let grace = if node.attempts.contains(&id) {
            let Some(deadline) = self.attempts.get(&id).and_then(AttemptRecord::stops_by) else {
                return;
            };
            deadline - self.now
        } else {
            node.stale.insert(id);
            Span::ZERO
        };
        let record = self.attempts.get(&id).filter(|_| self.is_on(name, id));
        self.order(name, ending::order_to_stop(id, record, grace));
    }

    fn take_end(&mut self, name: &Name, ended: Ended, time: Time) {
        self.give_way();
        let id = ended.attempt;
        self.order(name, Order::Acknowledge { attempt: id });
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.stale.remove(&id);
        let own = self.attempts.get(&id).filter(|attempt| attempt.details.node == *name);
        let Some(is_stopping) = own.map(|attempt| attempt.stop.is_some()) else { return };
        let was_idle = own.is_some_and(|attempt| attempt.idle_stop.is_some())
            && ended.interruption == Some(Interruption::Stopped);

        let (outcome, setbacks) = if let Some(message) = ending::launch_fault(&ended) {
            let looks_like_nodes = matches!(ended.exit, Exit::NodeFault(_));
            let fault =
                Fault { node: name.clone(), message: ending::shorten(message), looks_like_nodes };
            self.judge_launch(id, fault, is_stopping)
        } else {
            if ending::has_run(&ended) {
                self.note_launch(id, name, !is_stopping);
            }
            if let Some((job, ran_for)) = self.jobs.get_mut(&id.job).zip(ended.ran_for) {
                job.pace.observe(ran_for);
            }
            // Any task may be lost once. One that kills its keeper is lost every time.
            let losses = if is_stopping { 0 } else { id.attempt - 1 };
            match ending::outcome(&ended, is_stopping) {
                Outcome::Lost if was_idle => (Outcome::Failed, losses),
                outcome => (outcome, losses),
            }
        };
        self.record_end(ended, time, outcome, setbacks);
    }

    /// The order to start the attempt could not be made, so its node knows nothing of it.
    pub(crate) fn fail_unsent(&mut self, id: AttemptId, cause: &str) {
        let ended = Ended::new(id, self.now, Exit::JobFault(cause.to_owned()));
        self.record_end(ended, self.now, Outcome::Failed, 0);
    }

    fn record_end(&mut self, ended: Ended, time: Time, outcome: Outcome, setbacks: u32) {
        let id = ended.attempt;
        let expected = self.attempts.get(&id).and_then(|attempt| attempt.followers.clone().next());
        if ended.follower != expected {
            self.take_back_followers(id);
        }
        self.measure_end(&ended, time);
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        ending::note(attempt, ended, time);
        self.inform(Input::Ended { attempt: id, outcome });
        if self.attempts.contains_key(&id) {
            self.disagree(format!("it does not have job {}, task {}", id.job, id.task));
        } else if outcome != Outcome::Succeeded
            && let Some(attempt) = self.round.changes.attempts.get(&id).cloned()
        {
            self.back_off(id.job, &attempt, setbacks);
        }
    }
}
