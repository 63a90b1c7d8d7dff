//! One agent's connection.
//!
//! Heartbeats are answered here and never reach the scheduler. It hears only that a connection has
//! closed, with the end of the last promise, so it cannot declare a node down against a promise.

mod writer;

use std::sync::Arc;
use std::time::Duration;

use allot_api::{Caller, Failure};
use allot_model::api::{Error, ErrorCode};
use allot_model::protocol::{self, Hello, Order, Report, Unreadable, Welcome};
use allot_model::{Capabilities, Invalid, Name, Span};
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
use crate::scheduler::{Arrival, Scheduler};
use crate::term::Term;

const HELLO_TIME: Duration = Duration::from_secs(30);
/// How long an agent has to show that it is still there, when another comes as the same node.
const PROOF_TIME: Duration = Duration::from_secs(2);
/// The library's default would cost a gigabyte for eight thousand idle agents.
const READ_BUFFER_BYTES: usize = 8 << 10;

/// Why a connection is over.
type Closed = Box<dyn std::error::Error + Send + Sync>;
type Reports = std::vec::IntoIter<Result<Report, Unreadable>>;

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
    let no_upgrade = |rejection: WebSocketUpgradeRejection| {
        let cause = rejection.body_text();
        Invalid::new(format!("{cause}; a proxy must pass on the headers of a WebSocket's upgrade"))
    };
    Ok(upgrade
        .map_err(no_upgrade)?
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_frame_size(protocol::MAX_FRAME_BYTES)
        .max_message_size(protocol::MAX_FRAME_BYTES)
        .on_upgrade(|socket| serve(term, caller, socket)))
}

async fn serve(term: Arc<Term>, caller: Caller, socket: WebSocket) {
    let (sink, stream) = socket.split();
    let (link, outbox) = Link::new();
    let promised = Instant::now();
    let mut reader = Reader { term: &term, link, stream, node: None, promised, has_skipped: false };
    let converse = async {
        let (hello, reports) = reader.hello().await?;
        let writer = Writer::new(&term, sink, hello.capabilities());
        tokio::select! {
            closed = reader.run(hello, reports, caller) => closed,
            closed = writer.run(outbox) => closed,
        }
    };
    let cause = tokio::select! {
        Err(cause) = converse => cause,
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

    async fn take(&mut self, node: &Name, reports: Reports) -> Result<(), Closed> {
        let node_timeout = self.promise()?;
        let (mut slots, mut begun, mut ends) = (None, Vec::new(), Vec::new());
        for report in reports {
            let Ok(report) = report.inspect_err(|report| self.skip(node, report)) else { continue };
            match report {
                Report::Hello(_) => return Err("a second hello".into()),
                Report::Heartbeat { sequence } => {
                    self.link.send_first(Order::Heartbeat { sequence, node_timeout });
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
