//! Encodes orders and sends them, no faster than the agent reads.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use allot_model::protocol::{self, Order, Start};
use allot_model::{Capabilities, Capability};
use allot_store::Digest;
use axum::extract::ws::{Message, WebSocket};
use futures_util::SinkExt;
use futures_util::stream::SplitSink;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::Closed;
use crate::link::Outbox;
use crate::peers::PeerList;
use crate::scheduler::{Assignment, Outgoing, Scheduler};
use crate::task_tokens::TaskTokens;
use crate::term::Term;

const SEND_TIME: Duration = Duration::from_secs(60);
/// A frame is sent once it is this long. Each connection keeps a buffer as large as its longest.
const FULL_FRAME_BYTES: usize = 16 << 10;

pub(super) struct Writer<'a> {
    term: &'a Term,
    sink: SplitSink<WebSocket, Message>,
    agent: Capabilities,
    task_tokens: &'a TaskTokens,
    /// A JSON array that lacks its closing bracket, or nothing.
    frame: String,
    /// The environments that the agent holds, with their ids.
    environments: HashMap<Digest, u64>,
    /// The list that the agent holds. One is enough, since a gang's starts follow each other.
    peers: Weak<PeerList>,
}

/// An [`Order::Start`] whose gang is encoded already.
#[derive(Serialize)]
struct StartWithPeers<'a> {
    start: Start<&'a RawValue>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        term: &'a Term,
        task_tokens: &'a TaskTokens,
        sink: SplitSink<WebSocket, Message>,
        agent: Capabilities,
    ) -> Self {
        Self {
            term,
            sink,
            agent,
            task_tokens,
            frame: String::new(),
            environments: HashMap::new(),
            peers: Weak::new(),
        }
    }

    pub(super) async fn run(mut self, mut outbox: Outbox) -> Result<Infallible, Closed> {
        loop {
            match outbox.next().await.ok_or("the link is gone")? {
                Outgoing::Order(order) => {
                    self.push(&order).await?;
                    if let Order::Refuse { reason, .. } = order {
                        self.flush().await?;
                        return Err(reason.into());
                    }
                }
                Outgoing::Start(assignment) => self.start(assignment).await?,
            }
            if outbox.is_empty() {
                self.flush().await?;
            }
        }
    }

    /// A job whose records cannot be read fails by itself, and costs the node no connection.
    async fn start(&mut self, mut assignment: Assignment) -> Result<(), Closed> {
        let attempt = assignment.attempt;
        let fail = |cause| move |scheduler: &mut Scheduler| scheduler.fail_unsent(attempt, cause);
        let Ok(launch) = assignment.launch.unpack() else {
            return Ok(self.term.scheduler.tell(fail("its stored record cannot be read")).await?);
        };
        let Some(environment) = self.environment(&launch.environment).await? else {
            let cause = "the store has no readable record of its submitter's environment";
            return Ok(self.term.scheduler.tell(fail(cause)).await?);
        };
        let stamp = assignment.stamp.filter(|_| self.agent.has(Capability::Channels));
        let token = stamp.map(|stamp| self.task_tokens.issue(assignment.attempt, stamp));
        match assignment.peers.take() {
            Some(peers) if self.agent.has(Capability::SharedPeers) => {
                self.share(&peers).await?;
                let start = Start { token, ..assignment.into_start(launch, environment, None) };
                self.push(&Order::StartInGang(Box::new(start))).await
            }
            peers => {
                let gang = peers.as_deref().map(PeerList::whole);
                let start = Start { token, ..assignment.into_start(launch, environment, gang) };
                self.push(&StartWithPeers { start }).await
            }
        }
    }

    /// Sends the peers, unless the agent has them.
    async fn share(&mut self, peers: &Arc<PeerList>) -> Result<(), Closed> {
        if self.peers.as_ptr() != Arc::as_ptr(peers) {
            self.peers = Arc::downgrade(peers);
            for order in peers.orders() {
                self.push(order).await?;
            }
        }
        Ok(())
    }

    /// Sends the environment first, unless the agent has it. `None` if it is lost.
    async fn environment(&mut self, digest: &Digest) -> Result<Option<u64>, Closed> {
        if let Some(id) = self.environments.get(digest) {
            return Ok(Some(*id));
        } else if self.environments.len() == protocol::MAX_ENVIRONMENTS {
            self.environments.clear();
            self.push(&Order::ForgetEnvironments).await?;
        }
        let read = self.term.environments.read(digest, self.term.store.environment(digest));
        let Some(variables) = read.await? else { return Ok(None) };
        let id = self.environments.len() as u64;
        self.environments.insert(digest.clone(), id);
        self.push(&Order::Environment { id, variables }).await?;
        Ok(Some(id))
    }

    async fn push(&mut self, order: &(impl Serialize + Sync)) -> Result<(), Closed> {
        self.frame.push(if self.frame.is_empty() { '[' } else { ',' });
        self.frame += &serde_json::to_string(order)?;
        if self.frame.len() >= FULL_FRAME_BYTES {
            self.flush().await?;
            // Without a yield, many busy writers would hold up the store and the lease's renewal.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Closed> {
        if self.frame.is_empty() {
            return Ok(());
        } else if !self.term.lease.is_held() {
            return Err("the lease is over".into());
        }
        let mut frame = std::mem::take(&mut self.frame) + "]";
        frame.shrink_to_fit();
        Ok(timeout(SEND_TIME, self.sink.send(Message::text(frame))).await??)
    }
}
