//! One connection to a server: orders in, reports out.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use allot_model::protocol::{
    Gang, Interruption, MAX_ENVIRONMENTS, Order, Report, SlotFailure, Slots, Start, Unreadable,
    Variables, Welcome, read_frame,
};
use allot_model::{Capabilities, Capability, MAX_GANG_TASKS};
use anyhow::{Context, Result, bail, ensure};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde::de::IgnoredAny;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message;
use tracing::warn;

use super::way::Way;
use super::{Changed, Refusal, meanwhile};
use crate::deadline::{self, Moment, Window};
use crate::keeper::message::StopReason;
use crate::log::reader::{Reader, Request};
use crate::node::Node;
use crate::socket::Socket;

/// Long, since a server that has just started may be greeting every node at once.
const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);
/// With pages of logs among them, this many still fit in a frame.
const REPORTS_PER_FRAME: usize = 64;

/// A page of a log comes with its share of memory, which it keeps until it has been sent.
type Outgoing = (Report, Option<OwnedSemaphorePermit>);

pub(super) struct Session {
    incoming: SplitStream<Socket>,
    /// Received and not yet obeyed.
    orders: VecDeque<Result<Order, Unreadable>>,
    outgoing: UnboundedSender<Outgoing>,
    /// The server's.
    capabilities: Capabilities,
    /// A later server may send an unknown order often, so only the first is logged.
    has_skipped: bool,
    way: Way,
    logs: Reader,
    /// The writer, and the reads of logs. They end with the session.
    helpers: JoinSet<()>,
    environments: HashMap<u64, Arc<Variables>>,
    /// The one that an [`Order::StartInGang`] belongs to.
    gang: Option<Arc<Gang>>,
    node_timeout: Duration,
    /// When the hello was sent.
    greeted: Moment,
    last_heard: Instant,
}

impl Session {
    pub(super) async fn open(
        socket: Socket,
        way: Way,
        logs: Reader,
        node: &mut Node,
    ) -> Result<(Self, Welcome)> {
        let (sink, incoming) = socket.split();
        let (outgoing, reports) = mpsc::unbounded_channel();
        let mut session = Self {
            incoming,
            orders: VecDeque::new(),
            outgoing,
            capabilities: Capabilities::NONE,
            has_skipped: false,
            way,
            logs,
            helpers: JoinSet::new(),
            environments: HashMap::new(),
            gang: None,
            node_timeout: Duration::ZERO,
            greeted: deadline::now(),
            last_heard: Instant::now(),
        };
        session.helpers.spawn(write(sink, reports));
        session.report(Report::Hello(Box::new(node.hello())));
        let answer = meanwhile(node, timeout(WELCOME_TIMEOUT, session.receive())).await;
        answer.context("it does not answer")??;
        match session.orders.pop_front().transpose()? {
            Some(Order::Welcome(welcome)) => {
                session.node_timeout = welcome.node_timeout.into();
                session.capabilities = welcome.capabilities;
                if !welcome.capabilities.has(Capability::Conditions) {
                    node.report_slots();
                }
                Ok((session, welcome))
            }
            Some(Order::Refuse { reason, retry, end_tasks }) => {
                Err(refusal(reason, retry, end_tasks))
            }
            _ => bail!("it sent no welcome"),
        }
    }

    pub(super) async fn serve(mut self, node: &mut Node) -> Result<Infallible> {
        node.renew(Window::lease(self.greeted, self.node_timeout));
        let mut last_heartbeat = Instant::now();
        loop {
            while let Some(order) = self.orders.pop_front() {
                match order {
                    Ok(order) => self.obey(order, node)?,
                    Err(unreadable) => self.skip(&unreadable, node),
                }
            }
            let news = node.take_news().ok_or(Changed)?;
            for report in news {
                self.report(report);
            }
            tokio::select! {
                () = sleep_until(last_heartbeat + self.heartbeat_interval()) => {
                    ensure!(self.last_heard.elapsed() < self.patience(), "it has fallen silent");
                    last_heartbeat = Instant::now();
                    // The time of sending serves as the number, so the answer says what it renews.
                    self.report(Report::Heartbeat { sequence: deadline::now().as_millis() as u64 });
                }
                received = self.receive() => received?,
                () = node.step() => {}
            }
        }
    }

    fn heartbeat_interval(&self) -> Duration {
        (self.node_timeout / 8).clamp(Duration::from_millis(10), Duration::from_secs(5))
    }

    /// Short enough to reach another server before a lease runs out.
    fn patience(&self) -> Duration {
        (self.heartbeat_interval() * 3).max(Duration::from_secs(2))
    }

    fn obey(&mut self, order: Order, node: &mut Node) -> Result<()> {
        match order {
            Order::Welcome(_) => bail!("it sent a second welcome"),
            // A node that is turned away after its welcome has been removed.
            Order::Refuse { reason, retry, .. } => return Err(refusal(reason, retry, true)),
            Order::Heartbeat { sequence, node_timeout } => {
                let sent = Duration::from_millis(sequence).min(deadline::now());
                self.node_timeout = node_timeout.into();
                node.renew(Window::lease(sent, self.node_timeout));
            }
            Order::Environment { id, variables } => {
                self.environments.insert(id, Arc::new(variables));
                ensure!(
                    self.environments.len() <= MAX_ENVIRONMENTS,
                    "it sent too many environments"
                );
            }
            Order::ForgetEnvironments => self.environments.clear(),
            Order::Start(start) => self.start(*start, node),
            Order::Gang(gang) => self.gang = Some(Arc::new(gang)),
            Order::MorePeers(peers) => {
                // If the gang's order was skipped, its starts are refused.
                if let Some(gang) = &mut self.gang {
                    Arc::make_mut(gang).peers.extend(peers);
                    ensure!(gang.peers.len() <= MAX_GANG_TASKS as usize, "it sent too many peers");
                }
            }
            Order::StartInGang(start) => match self.gang.clone() {
                Some(gang) => self.start(Start { gang: Some(gang), ..*start }, node),
                None => node.refuse(start.attempt, "its gang's peers never arrived".into()),
            },
            Order::Stop { attempt, grace, remark, is_eviction } => node.stop(
                attempt,
                Interruption::Stopped,
                grace.into(),
                StopReason { remark, is_eviction },
            ),
            Order::Signal { attempt, signal, audience } => node.signal(attempt, signal, audience),
            Order::Limit { attempt, time_limit } => node.limit(attempt, time_limit),
            Order::FindUser { request, user } => {
                let fault = node.fault_of_user(user);
                self.answer(async move { (Report::User { request, fault: fault.await }, None) });
            }
            Order::Recall { attempt } => node.recall(attempt),
            Order::Acknowledge { attempt } => node.acknowledge(attempt),
            Order::Open { ticket, attempt, user, purpose } => {
                self.way.open(ticket, node.target(attempt), user, purpose);
            }
            Order::ReadLog { request, attempt, cursor, wait, stamp, age, tail } => {
                let age = age.unwrap_or_default().into();
                let wanted = Request { attempt, cursor, wait, stamp, age, tail };
                let read = self.logs.clone().read(wanted, node.life_of(attempt));
                self.answer(async move {
                    let (page, permit) = match read.await {
                        Ok((page, permit)) => (Ok(page), Some(permit)),
                        Err(error) => (Err(error.to_string()), None),
                    };
                    (Report::Log { request, page }, permit)
                });
            }
        }
        Ok(())
    }

    fn answer(&mut self, answer: impl Future<Output = Outgoing> + Send + 'static) {
        let outgoing = self.outgoing.clone();
        while self.helpers.try_join_next().is_some() {}
        self.helpers.spawn(async move { drop(outgoing.send(answer.await)) });
    }

    fn start(&self, mut start: Start, node: &mut Node) {
        self.way.show_to(&mut start);
        let known = |id| self.environments.get(&id).cloned();
        match start.environment.map_or_else(|| Some(Arc::default()), known) {
            Some(environment) => node.start(start, environment),
            None => node.refuse(start.attempt, "its environment never arrived".into()),
        }
    }

    /// Refuses an order that somebody waits for, and passes over any other.
    fn skip(&mut self, order: &Unreadable, node: &mut Node) {
        if !std::mem::replace(&mut self.has_skipped, true) {
            warn!(error = %order, "an order is skipped; upgrade this agent");
        }
        if let Some(attempt) =
            order.part("/start/attempt").or_else(|| order.part("/start_in_gang/attempt"))
        {
            node.refuse(attempt, order.to_string());
        } else if let Some(request) = order.part("/read_log/request") {
            self.report(Report::Log { request, page: Err(order.to_string()) });
        } else if ["/gang", "/more_peers"].iter().any(|at| order.part::<IgnoredAny>(at).is_some()) {
            // The starts that follow would otherwise get another gang's peers, or too few.
            self.gang = None;
        }
    }

    /// Leaves out what an older server cannot read. A failure to send is ignored, since reading
    /// then soon fails as well.
    fn report(&self, mut report: Report) {
        if matches!(report, Report::Measures(_)) && !self.capabilities.has(Capability::Measures) {
            return;
        }
        if !self.capabilities.has(Capability::Conditions) {
            match &mut report {
                Report::Began(_) => return,
                // A failed slot is the only kind of problem that such a server shows.
                Report::Slots(Slots { problems, failures, .. }) => {
                    let failure = |message| SlotFailure { slot: 0, message };
                    failures.splice(..0, problems.drain(..).map(failure));
                }
                _ => {}
            }
        }
        let _ = self.outgoing.send((report, None));
    }

    /// Waits for at least one order. Loses nothing if it is cancelled.
    async fn receive(&mut self) -> Result<()> {
        while self.orders.is_empty() {
            match self.incoming.next().await {
                Some(Ok(Message::Text(frame))) => {
                    self.orders = read_frame(&frame).context("it sent no list of orders")?.into();
                }
                None | Some(Ok(Message::Close(_)) | Err(_)) => bail!("it hung up"),
                Some(Ok(_)) => {}
            }
        }
        self.last_heard = Instant::now();
        Ok(())
    }
}

fn refusal(reason: String, retry: bool, end_tasks: bool) -> anyhow::Error {
    if retry { anyhow::Error::msg(reason) } else { Refusal { reason, end_tasks }.into() }
}

async fn write(mut sink: SplitSink<Socket, Message>, mut reports: UnboundedReceiver<Outgoing>) {
    let mut batch = Vec::new();
    while reports.recv_many(&mut batch, REPORTS_PER_FRAME).await > 0
        && let Ok(frame) =
            serde_json::to_string(&Vec::from_iter(batch.iter().map(|(report, _)| report)))
        && sink.send(Message::text(frame)).await.is_ok()
    {
        batch.clear();
    }
}
