//! One agent's connection.
//!
//! Heartbeats are answered here and never reach the scheduler. Each answer promises that the node
//! will not be declared down for a while. The scheduler hears only that a connection has closed and
//! when its last promise ends, so it cannot break a promise.

mod writer;

use std::sync::Arc;
use std::time::Duration;

use allot_api::{Caller, Failure};
use allot_model::api::{Error, ErrorCode};
use allot_model::protocol::{self, Hello, Order, Report, Unreadable, Welcome};
use allot_model::{Capabilities, Capability, Invalid, Name, Span};
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures_util::StreamExt;
use futures_util::stream::SplitStream;
use tokio::time::{Instant, timeout, timeout_at};

use self::writer::Writer;
use crate::backend::Backend;
use crate::link::Link;
use crate::scheduler::{Admission, Arrival, Connection, News};
use crate::secret;
use crate::term::Term;

const HELLO_TIME: Duration = Duration::from_secs(30);
/// How long an agent has to show that it is still there, when another comes as the same node.
const PROOF_TIME: Duration = Duration::from_secs(2);
/// The WebSocket library's default would cost a gigabyte for eight thousand idle agents.
const READ_BUFFER_BYTES: usize = 8 << 10;

/// Why a connection is over.
type Closed = Box<dyn std::error::Error + Send + Sync>;
type Reports = std::vec::IntoIter<Result<Report, Unreadable>>;

pub(crate) async fn accept(
    State(backend): State<Arc<Backend>>,
    caller: Caller,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    let may_join = match &caller {
        Caller::Person(person) => person.is_admin,
        Caller::Agent | Caller::Node(_) => true,
        Caller::LoginMachine(_) => false,
    };
    if !may_join {
        let whose = if matches!(caller, Caller::Person(_)) { "user" } else { "login machine" };
        let message = format!(
            "a {whose}'s token cannot join a node; make one with `allot token create --agent`"
        );
        return Err(Error::new(ErrorCode::Forbidden, message).into());
    }
    let term = backend.term()?;
    let no_upgrade = |rejection: WebSocketUpgradeRejection| {
        let cause = rejection.body_text();
        Invalid::new(format!("{cause}; a proxy must pass on the headers of a WebSocket's upgrade"))
    };
    Ok(upgrade
        .map_err(no_upgrade)?
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(protocol::MAX_FRAME_BYTES)
        .max_message_size(protocol::MAX_FRAME_BYTES)
        .on_upgrade(|socket| serve(term, backend, caller, socket)))
}

async fn serve(term: Arc<Term>, backend: Arc<Backend>, caller: Caller, socket: WebSocket) {
    let (sink, stream) = socket.split();
    let (link, outbox) = Link::new();
    let (connection, promised) = (term.switchboard.connect(link.clone()), Instant::now());
    let mut reader =
        Reader { term: &term, link, connection, stream, node: None, promised, has_skipped: false };
    let converse = async {
        let (hello, reports) = reader.hello().await?;
        let writer = Writer::new(&term, backend.task_tokens(), sink, hello.capabilities());
        tokio::select! {
            closed = reader.run(hello, reports, caller) => closed,
            closed = writer.run(outbox) => closed,
        }
    };
    let cause = tokio::select! {
        Err(cause) = converse => cause,
        _ = term.scheduler.ended() => return,
    };
    term.switchboard.disconnect(connection);
    if let Reader { node: Some(node), promised, .. } = reader {
        let (cause, promised) = (cause.to_string(), term.clock.moment_of(promised));
        let left = term
            .scheduler
            .tell(move |scheduler| scheduler.leave(&node, connection, promised, &cause));
        // If the term has ended, the next one expects every node to connect again.
        let _ = left.await;
    }
}

struct Reader<'a> {
    term: &'a Term,
    link: Link,
    connection: Connection,
    stream: SplitStream<WebSocket>,
    /// Known from the hello.
    node: Option<Name>,
    /// The node is not declared down before this.
    promised: Instant,
    /// A later agent may send an unknown report often, so only the first is logged.
    has_skipped: bool,
}

impl Reader<'_> {
    /// Gives the rest of the first frame too.
    async fn hello(&mut self) -> Result<(Hello, Reports), Closed> {
        let mut reports = timeout(HELLO_TIME, self.frame()).await??.into_iter();
        match reports.next().transpose()? {
            Some(Report::Hello(hello)) => Ok((*hello, reports)),
            _ => Err("no hello".into()),
        }
    }

    async fn run(
        &mut self,
        hello: Hello,
        mut reports: Reports,
        caller: Caller,
    ) -> Result<std::convert::Infallible, Closed> {
        let node = self.node.insert(hello.node.name.clone()).clone();
        self.join(hello, caller).await?;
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
            let capabilities = Capabilities::BUILT_IN.with(Capability::Measures);
            let welcome = Welcome { node_timeout, epoch, credential: None, capabilities };
            let (hello, caller, connection) = (hello.clone(), caller.clone(), self.connection);
            let arrival =
                Arrival { hello, caller, connection, welcome, credential: secret::generate() };
            let (scheduler, first_try) = (&self.term.scheduler, arrival.clone());
            let refusal = match scheduler
                .ask(move |scheduler| scheduler.join(first_try, silent))
                .await?
            {
                Admission::Welcomed => return Ok(()),
                Admission::Refused(orders) => orders,
                Admission::Occupied(incumbent) if self.answers(incumbent, node_timeout).await => {
                    scheduler.ask(|scheduler| scheduler.refuse_twin(arrival)).await?
                }
                Admission::Occupied(incumbent) => {
                    silent = Some(incumbent);
                    continue;
                }
            };
            for order in refusal {
                self.link.send(order);
            }
            return Ok(());
        }
    }

    async fn answers(&self, incumbent: Connection, node_timeout: Span) -> bool {
        let Some(link) = self.term.switchboard.link(incumbent) else { return false };
        // A node that returns must be let in soon, or its tasks with `on_disconnect: stop` end.
        let patience = PROOF_TIME.min(Duration::from(node_timeout) / 8);
        timeout(patience, link.answers()).await == Ok(true)
    }

    async fn take(&mut self, node: &Name, reports: Reports) -> Result<(), Closed> {
        let node_timeout = self.promise()?;
        let mut news = News::default();
        for report in reports {
            let Ok(report) = report.inspect_err(|report| self.skip(node, report)) else { continue };
            match report {
                Report::Hello(_) => return Err("a second hello".into()),
                Report::Heartbeat { sequence } => {
                    self.link.send_first(Order::Heartbeat { sequence, node_timeout });
                }
                Report::Slots(latest) => news.slots = Some(latest),
                Report::SlotStarted(took) => self.term.metrics.slot_started(took),
                Report::Began(attempt) => news.begun.push(attempt),
                Report::Measures(latest) => news.measures = Some(latest),
                Report::Ended(ended) => news.ends.push(ended),
                Report::Returned(attempt) => news.returned.push(attempt),
                Report::User { request, fault } => self.link.deliver_user(request, fault),
                Report::Log { request, page } => self.link.deliver_log(request, page),
            }
        }
        if !news.is_empty() {
            let (node, connection) = (node.clone(), self.connection);
            let scheduler = &self.term.scheduler;
            scheduler.tell(move |scheduler| scheduler.report(&node, connection, news)).await?;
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
