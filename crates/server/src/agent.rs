//! One agent's connection.
//!
//! Heartbeats are answered here and never reach the scheduler. It hears only that a connection has
//! closed, with the end of the last promise, so it cannot declare a node down against a promise.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use allot_api::{Caller, Failure};
use allot_model::api::{Error, ErrorCode};
use allot_model::protocol::{self, Hello, Order, Report, Unreadable, Welcome};
use allot_model::{Capabilities, Invalid, Name, Span};
use allot_store::{self as store, Digest};
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, timeout, timeout_at};

use crate::backend::Backend;
use crate::link::{Assignment, Link, Outgoing};
use crate::scheduler::{Arrival, Scheduler};
use crate::term::Term;

const HELLO_TIME: Duration = Duration::from_secs(30);
const SEND_TIME: Duration = Duration::from_secs(60);
/// How long an agent has to show that it is still there, when another comes as the same node.
const PROOF_TIME: Duration = Duration::from_secs(2);
/// A frame is sent once it is this long, which keeps it far below the protocol's limit.
const FULL_FRAME_BYTES: usize = 1 << 20;
/// The library's default would cost a gigabyte for eight thousand idle agents.
const READ_BUFFER_BYTES: usize = 8 << 10;

/// Why a connection is over.
type Closed = Box<dyn std::error::Error + Send + Sync>;

pub(crate) async fn accept(
    State(backend): State<Arc<Backend>>,
    caller: Caller,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    if matches!(&caller, Caller::Person(person) if !person.is_admin) {
        let message =
            "a user's token cannot join a node; make one with `allot token create --agent`";
        return Err(Error::new(ErrorCode::Forbidden, message).into());
    }
    let term = backend.term()?;
    Ok(upgrade
        .map_err(|rejection| Invalid::new(rejection.body_text()))?
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(protocol::MAX_FRAME_BYTES)
        .max_message_size(protocol::MAX_FRAME_BYTES)
        .on_upgrade(|socket| serve(term, caller, socket)))
}

async fn serve(term: Arc<Term>, caller: Caller, socket: WebSocket) {
    let (sink, stream) = socket.split();
    let (link, outgoing) = Link::new();
    let promised = Instant::now();
    let mut reader = Reader { term: &term, link, stream, node: None, promised, has_skipped: false };
    let writer = Writer { term: &term, sink, frame: String::new(), environments: HashMap::new() };
    let cause = tokio::select! {
        Err(cause) = reader.run(caller) => cause,
        Err(cause) = writer.run(outgoing) => cause,
        _ = term.scheduler.ended() => return,
    };
    if let Reader { node: Some(node), link, promised, .. } = reader {
        let cause = cause.to_string();
        let left =
            term.scheduler.tell(move |scheduler| scheduler.leave(&node, &link, promised, &cause));
        // If the term has ended, the next one expects every node to connect again.
        let _ = left.await;
    }
}

struct Reader<'a> {
    term: &'a Term,
    link: Link,
    stream: SplitStream<WebSocket>,
    /// Known from the hello.
    node: Option<Name>,
    /// The node is not declared down before this.
    promised: Instant,
    /// A later agent may send an unknown report often, so only the first is logged.
    has_skipped: bool,
}

impl Reader<'_> {
    async fn run(&mut self, caller: Caller) -> Result<std::convert::Infallible, Closed> {
        let mut reports = timeout(HELLO_TIME, self.frame()).await??.into_iter();
        let Some(Report::Hello(hello)) = reports.next().transpose()? else {
            return Err("no hello".into());
        };
        let node = self.node.insert(hello.node.name.clone()).clone();
        self.join(*hello, caller).await?;
        loop {
            self.take(&node, reports).await?;
            let frame = timeout_at(self.promised, self.frame()).await;
            reports = frame.map_err(|_| "it has been silent for node_timeout")??.into_iter();
        }
    }

    async fn join(&mut self, hello: Hello, caller: Caller) -> Result<(), Closed> {
        let (hello, caller, mut silent) = (Arc::new(hello), Arc::new(caller), None);
        loop {
            let (node_timeout, epoch) = (self.promise()?, self.term.lease.epoch());
            let capabilities = Capabilities::BUILT_IN;
            let welcome = Welcome { node_timeout, epoch, credential: None, capabilities };
            let (hello, caller, link) = (hello.clone(), caller.clone(), self.link.clone());
            let arrival = Arrival { hello, caller, link, welcome };
            let (first_try, gone) = (arrival.clone(), silent.take());
            let joined = self.term.scheduler.ask(move |scheduler| scheduler.join(first_try, gone));
            let Some(incumbent) = joined.await? else { return Ok(()) };
            // A node that returns has only so long, or its tasks that need the server stop.
            let patience = PROOF_TIME.min(Duration::from(node_timeout) / 8);
            if timeout(patience, incumbent.answers()).await == Ok(true) {
                let refuse = move |scheduler: &mut Scheduler| scheduler.refuse_twin(arrival);
                return Ok(self.term.scheduler.tell(refuse).await?);
            }
            silent = Some(incumbent);
        }
    }

    async fn take(
        &mut self,
        node: &Name,
        reports: impl Iterator<Item = Result<Report, Unreadable>>,
    ) -> Result<(), Closed> {
        let node_timeout = self.promise()?;
        let (mut slots, mut begun, mut ends) = (None, Vec::new(), Vec::new());
        for report in reports {
            let Ok(report) = report.inspect_err(|report| self.skip(node, report)) else { continue };
            match report {
                Report::Hello(_) => return Err("a second hello".into()),
                Report::Heartbeat { sequence } => {
                    self.link.send(Order::Heartbeat { sequence, node_timeout });
                }
                Report::Slots(latest) => slots = Some(latest),
                Report::SlotStarted(took) => self.term.metrics.slot_started(took),
                Report::Began(attempt) => begun.push(attempt),
                Report::Ended(ended) => ends.push(ended),
                Report::Log { request, page } => self.link.deliver_log(request, page),
            }
        }
        if slots.is_some() || !begun.is_empty() || !ends.is_empty() {
            let (node, link) = (node.clone(), self.link.clone());
            let scheduler = &self.term.scheduler;
            scheduler
                .tell(move |scheduler| scheduler.report(&node, &link, slots, begun, ends))
                .await?;
        }
        Ok(())
    }

    fn skip(&mut self, node: &str, report: &Unreadable) {
        if !std::mem::replace(&mut self.has_skipped, true) {
            tracing::warn!(node, error = %report, "a report is skipped; upgrade this server");
        }
        if let Some(request) = report.part("/log/request") {
            self.link.deliver_log(request, Err(report.to_string()));
        }
    }

    /// A server that was paused past its lease may be running again, and must promise nothing.
    fn promise(&mut self) -> Result<Span, Closed> {
        let node_timeout = self.term.config().scheduling.node_timeout;
        self.promised = self.promised.max(Instant::now() + node_timeout.into());
        if self.term.lease.is_held() { Ok(node_timeout) } else { Err("the lease is over".into()) }
    }

    async fn frame(&mut self) -> Result<Vec<Result<Report, Unreadable>>, Closed> {
        loop {
            match self.stream.next().await.and_then(Result::ok) {
                Some(Message::Text(text)) => return Ok(protocol::read_frame(&text)?),
                Some(Message::Ping(_) | Message::Pong(_)) => {}
                Some(Message::Binary(_)) => return Err("a frame that is not text".into()),
                Some(Message::Close(_)) | None => return Err("its agent hung up".into()),
            }
        }
    }
}

struct Writer<'a> {
    term: &'a Term,
    sink: SplitSink<WebSocket, Message>,
    /// A JSON array that lacks its closing bracket, or nothing.
    frame: String,
    /// Those that the agent holds, with their ids.
    environments: HashMap<Digest, u64>,
}

impl Writer<'_> {
    async fn run(
        mut self,
        mut outgoing: UnboundedReceiver<Outgoing>,
    ) -> Result<std::convert::Infallible, Closed> {
        loop {
            match outgoing.recv().await.ok_or("the link is gone")? {
                Outgoing::Order(order) => {
                    self.push(&order)?;
                    if let Order::Refuse { reason, .. } = order {
                        self.flush().await?;
                        return Err(reason.into());
                    }
                }
                Outgoing::Start(assignment) => self.start(assignment).await?,
            }
            if self.frame.len() >= FULL_FRAME_BYTES || outgoing.is_empty() && !self.frame.is_empty()
            {
                self.flush().await?;
            }
        }
    }

    /// A job whose environment is lost fails by itself, and costs the node no connection.
    async fn start(&mut self, assignment: Assignment) -> Result<(), Closed> {
        let launch = assignment.launch.unpack()?;
        if let Some(environment) = self.environment(&launch.environment).await? {
            return self.push(&Order::Start(Box::new(assignment.into_start(launch, environment))));
        }
        let cause = "the store has no readable record of its submitter's environment";
        let fail =
            move |scheduler: &mut Scheduler| scheduler.fail_unsent(assignment.attempt, cause);
        Ok(self.term.scheduler.tell(fail).await?)
    }

    /// Sends the environment first, unless the agent has it. `None` if it is lost.
    async fn environment(&mut self, digest: &Digest) -> Result<Option<u64>, Closed> {
        if let Some(id) = self.environments.get(digest) {
            return Ok(Some(*id));
        } else if self.environments.len() == protocol::MAX_ENVIRONMENTS {
            self.environments.clear();
            self.push(&Order::ForgetEnvironments)?;
        }
        let variables = match self.term.store.environment(digest).await {
            Ok(Some(variables)) => variables,
            Ok(None) | Err(store::Error::Record(_)) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let id = self.environments.len() as u64;
        self.environments.insert(digest.clone(), id);
        self.push(&Order::Environment { id, variables })?;
        Ok(Some(id))
    }

    fn push(&mut self, order: &Order) -> Result<(), Closed> {
        self.frame.push(if self.frame.is_empty() { '[' } else { ',' });
        self.frame += &serde_json::to_string(order)?;
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Closed> {
        if !self.term.lease.is_held() {
            return Err("the lease is over".into());
        }
        let frame = std::mem::take(&mut self.frame) + "]";
        Ok(timeout(SEND_TIME, self.sink.send(Message::text(frame))).await??)
    }
}
