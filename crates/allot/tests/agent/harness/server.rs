//! The server's side of the agent protocol, one step at a time.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use allot_model::api::channel::Purpose;
use allot_model::protocol::{
    AttemptMeasure, Ended, Hello, LogPage, Measures, Order, Report, Slots, Start, Welcome,
};
use allot_model::{AttemptId, Capabilities, Capability, Span};
use tokio_tungstenite::tungstenite::handshake::server::{ErrorResponse, Request};
use tokio_tungstenite::tungstenite::http::StatusCode;
use tokio_tungstenite::tungstenite::{Error, Message, WebSocket, accept, accept_hdr};

use super::channel::Channel;
use super::{TOKEN, eventually};

pub(crate) struct Server {
    listener: TcpListener,
    socket: Option<WebSocket<TcpStream>>,
    /// Received, and not yet asked for.
    pub(crate) reports: Vec<Report>,
    pub(crate) slots: Slots,
    /// Received, and not yet asked for.
    pub(crate) looks: VecDeque<Measures>,
    pub(crate) terms: Welcome,
    /// The only bearer token that gets in.
    pub(crate) token: &'static str,
}

impl Server {
    pub(super) fn listen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let capabilities = Capabilities::BUILT_IN.with(Capability::Measures);
        let node_timeout = Span::from_seconds(120);
        let terms = Welcome { node_timeout, epoch: 1, credential: None, capabilities };
        let (reports, slots, looks) = Default::default();
        Self { listener, socket: None, reports, slots, looks, terms, token: TOKEN }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.listener.local_addr().unwrap())
    }

    /// Takes the next connection. Returns whether it had the token.
    #[allow(clippy::result_large_err)]
    pub(crate) fn accept(&mut self) -> bool {
        let (stream, _) = eventually("the agent dials", || self.listener.accept().ok());
        let check = |request: &Request, response| {
            if request.headers()["authorization"] == format!("Bearer {}", self.token) {
                return Ok(response);
            }
            let mut refusal = ErrorResponse::new(None);
            *refusal.status_mut() = StatusCode::UNAUTHORIZED;
            Err(refusal)
        };
        self.socket = accept_hdr(stream, check).ok();
        self.reports.clear();
        self.looks.clear();
        let Some(socket) = &self.socket else { return false };
        socket.get_ref().set_nodelay(true).unwrap();
        socket.get_ref().set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        true
    }

    pub(crate) fn hello(&mut self) -> Hello {
        eventually("the agent shows the token", || self.accept().then_some(()));
        let hello = self.take("a hello", |report| match report {
            Report::Hello(hello) => Some(Hello::clone(hello)),
            _ => None,
        });
        self.slots = hello.slots.clone();
        hello
    }

    pub(crate) fn welcome(&mut self) -> Hello {
        let hello = self.hello();
        self.send(Order::Welcome(self.terms.clone()));
        hello
    }

    pub(crate) fn hang_up(&mut self) {
        self.socket = None;
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.socket.is_some()
    }

    pub(crate) fn send(&mut self, order: Order) {
        self.send_frame(serde_json::json!([order]));
    }

    pub(crate) fn send_frame(&mut self, frame: serde_json::Value) {
        // An agent that has hung up shows at the next read.
        let _ = self.socket.as_mut().unwrap().send(Message::text(frame.to_string()));
    }

    pub(crate) fn start(&mut self, task: Start) -> AttemptId {
        let attempt = task.attempt;
        self.send(Order::Start(Box::new(task)));
        attempt
    }

    pub(crate) fn open(&mut self, attempt: AttemptId, purpose: Purpose) -> Channel {
        self.send(Order::Open { ticket: "ticket".into(), attempt, user: "root".into(), purpose });
        let (stream, _) = eventually("the agent opens a channel", || self.listener.accept().ok());
        let socket = accept(stream).unwrap();
        socket.get_ref().set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        Channel::new(socket)
    }

    /// Reads what has come, and answers heartbeats.
    pub(crate) fn attend(&mut self) {
        while let Some(socket) = &mut self.socket {
            let reports: Vec<Report> = match socket.read() {
                Ok(frame) => serde_json::from_slice(&frame.into_data()).unwrap(),
                Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => return,
                Err(Error::Io(error)) if error.kind() == ErrorKind::Interrupted => return,
                Err(_) => return self.hang_up(),
            };
            for report in reports {
                match report {
                    Report::Heartbeat { sequence } => {
                        let node_timeout = self.terms.node_timeout;
                        self.send(Order::Heartbeat { sequence, node_timeout });
                    }
                    Report::Slots(slots) => self.slots = slots,
                    Report::Measures(look) => self.looks.push_back(look),
                    Report::SlotStarted(_) => {}
                    other => self.reports.push(other),
                }
            }
        }
    }

    fn take<T>(&mut self, what: &str, pick: impl Fn(&Report) -> Option<T>) -> T {
        eventually(what, || {
            self.attend();
            let index = self.reports.iter().position(|report| pick(report).is_some())?;
            pick(&self.reports.remove(index))
        })
    }

    /// Passes over looks until one is `wanted`.
    pub(crate) fn look(
        &mut self,
        what: &str,
        mut wanted: impl FnMut(&Measures) -> bool,
    ) -> Measures {
        eventually(what, || {
            self.attend();
            std::iter::from_fn(|| self.looks.pop_front()).find(&mut wanted)
        })
    }

    pub(crate) fn measure_of(
        &mut self,
        attempt: AttemptId,
        what: &str,
        mut wanted: impl FnMut(&AttemptMeasure) -> bool,
    ) -> AttemptMeasure {
        let own = |look: &Measures| look.attempts.iter().find(|it| it.attempt == attempt).cloned();
        own(&self.look(what, |look| own(look).is_some_and(|measure| wanted(&measure)))).unwrap()
    }

    pub(crate) fn unacknowledged_end_of(&mut self, attempt: AttemptId) -> Ended {
        self.take("the attempt ends", |report| match report {
            Report::Ended(ended) if ended.attempt == attempt => Some(ended.clone()),
            _ => None,
        })
    }

    pub(crate) fn end_of(&mut self, attempt: AttemptId) -> Ended {
        let ended = self.unacknowledged_end_of(attempt);
        self.send(Order::Acknowledge { attempt });
        ended
    }

    pub(crate) fn page(&mut self, attempt: AttemptId, cursor: u64) -> LogPage {
        self.send(Order::ReadLog {
            request: 1,
            attempt,
            cursor,
            wait: true,
            stamp: None,
            age: None,
            tail: None,
        });
        self.take("a page comes", |report| match report {
            Report::Log { page, .. } => Some(page.clone().unwrap()),
            _ => None,
        })
    }

    /// Follows a log to its end.
    pub(crate) fn pages(&mut self, attempt: AttemptId) -> Vec<LogPage> {
        let mut pages = vec![self.page(attempt, 0)];
        while let Some(last) = pages.last().filter(|last| !last.complete) {
            pages.push(self.page(attempt, last.cursor));
        }
        pages
    }

    pub(crate) fn bytes(&mut self, attempt: AttemptId) -> Vec<u8> {
        let chunks = self.pages(attempt).into_iter().flat_map(|page| page.chunks);
        chunks.flat_map(|chunk| chunk.data).collect()
    }

    pub(crate) fn output(&mut self, attempt: AttemptId) -> String {
        String::from_utf8(self.bytes(attempt)).unwrap()
    }
}
