//! The way to one agent's connection.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_model::protocol::{LogPage, Order};
use allot_model::{AttemptId, JobId, Name, Span};
use tokio::sync::{mpsc, oneshot};

use crate::scheduler::Outgoing;

/// What is sent through a link after its connection has closed is dropped. The next hello shows
/// what is missing.
#[derive(Clone)]
pub(crate) struct Link {
    outgoing: mpsc::UnboundedSender<Outgoing>,
    urgent: mpsc::UnboundedSender<Order>,
    readers: Arc<Mutex<Readers>>,
}

/// The connection's end of a [`Link`].
pub(crate) struct Outbox {
    outgoing: mpsc::UnboundedReceiver<Outgoing>,
    urgent: mpsc::UnboundedReceiver<Order>,
}

/// As in [`Order::ReadLog`].
#[derive(Clone, Copy)]
pub(crate) struct LogRequest {
    pub(crate) attempt: AttemptId,
    pub(crate) cursor: u64,
    pub(crate) wait: bool,
    pub(crate) stamp: Option<u64>,
    pub(crate) age: Option<Span>,
    pub(crate) tail: Option<u32>,
}

#[derive(Default)]
struct Readers {
    last_request: u64,
    waiting: HashMap<u64, oneshot::Sender<Result<LogPage, String>>>,
    accounts: HashMap<u64, oneshot::Sender<Option<String>>>,
}

impl Link {
    pub(crate) fn new() -> (Self, Outbox) {
        let (outgoing, urgent) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let link = Self { outgoing: outgoing.0, urgent: urgent.0, readers: Arc::default() };
        (link, Outbox { outgoing: outgoing.1, urgent: urgent.1 })
    }

    pub(crate) fn send(&self, outgoing: impl Into<Outgoing>) {
        let _ = self.outgoing.send(outgoing.into());
    }

    /// Overtakes the orders that wait. A node ends tasks if its heartbeats are answered late.
    pub(crate) fn send_first(&self, order: Order) {
        let _ = self.urgent.send(order);
    }

    /// `None` if the connection closes first.
    pub(crate) async fn read_log(&self, wanted: LogRequest) -> Option<Result<LogPage, String>> {
        let LogRequest { attempt, cursor, wait, stamp, age, tail } = wanted;
        let (reader, page) = oneshot::channel();
        let request = {
            let readers = &mut *self.readers();
            readers.last_request += 1;
            readers.waiting.insert(readers.last_request, reader);
            readers.last_request
        };
        self.send(Order::ReadLog { request, attempt, cursor, wait, stamp, age, tail });
        tokio::select! {
            page = page => page.ok(),
            () = self.outgoing.closed() => None,
        }
    }

    /// Whether an agent is still at the other end. It asks for a log that no job has, since that is
    /// the one question which the agents of every release answer.
    pub(crate) async fn answers(&self) -> bool {
        let attempt = AttemptId { job: JobId(0), task: 0, attempt: 0 };
        let question =
            LogRequest { attempt, cursor: 0, wait: false, stamp: None, age: None, tail: None };
        self.read_log(question).await.is_some()
    }

    /// Why the node could not run the user's tasks. `None` if it could, or does not say.
    pub(crate) async fn fault_of_user(&self, user: Name) -> Option<String> {
        let (reader, fault) = oneshot::channel();
        let request = {
            let readers = &mut *self.readers();
            readers.last_request += 1;
            readers.accounts.retain(|_, reader| !reader.is_closed());
            readers.accounts.insert(readers.last_request, reader);
            readers.last_request
        };
        self.send(Order::FindUser { request, user });
        fault.await.ok()?
    }

    pub(crate) fn deliver_user(&self, request: u64, fault: Option<String>) {
        if let Some(reader) = self.readers().accounts.remove(&request) {
            let _ = reader.send(fault);
        }
    }

    pub(crate) fn deliver_log(&self, request: u64, page: Result<LogPage, String>) {
        if let Some(reader) = self.readers().waiting.remove(&request) {
            let _ = reader.send(page);
        }
    }

    fn readers(&self) -> MutexGuard<'_, Readers> {
        self.readers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Outbox {
    /// `None` once no link is left.
    pub(crate) async fn next(&mut self) -> Option<Outgoing> {
        tokio::select! {
            biased;
            Some(order) = self.urgent.recv() => Some(order.into()),
            outgoing = self.outgoing.recv() => outgoing,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.urgent.is_empty() && self.outgoing.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_urgent_order_overtakes_those_that_wait() {
        let (link, mut outbox) = Link::new();
        let answer = Order::Heartbeat { sequence: 1, node_timeout: Span::ZERO };
        link.send(Order::ForgetEnvironments);
        link.send_first(answer.clone());
        for expected in [answer, Order::ForgetEnvironments] {
            assert!(
                matches!(outbox.next().await, Some(Outgoing::Order(order)) if order == expected)
            );
        }
        assert!(outbox.is_empty());
    }
}
