//! Joins a client's WebSocket to one that the task's agent opens for it.
//!
//! So each channel has connections of its own, and TCP is its flow control: a slow reader holds up
//! only its own writer, and the server keeps one message for each direction.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_api::{Bearer, Failure, Person, Relay, Upgrade};
use allot_model::JobId;
use allot_model::api::channel::Purpose;
use allot_model::api::{Error, ErrorCode};
use allot_store::Digest;
use axum::extract::State;
use axum::extract::ws::{Message, WebSocket};
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::backend::Backend;
use crate::secret;
use crate::streams::Permit;
use crate::term::Term;

const AGENT_WAIT: Duration = Duration::from_secs(10);
/// How long a client may take to read the end. Closing before that could lose it, by a reset.
const LINGER: Duration = Duration::from_secs(600);

/// Those who wait for an agent, by the digest of the ticket that it was sent.
#[derive(Default)]
pub(crate) struct Tickets(Mutex<HashMap<Digest, oneshot::Sender<WebSocket>>>);

pub(crate) async fn open(
    term: Arc<Term>,
    permit: Permit,
    by: Person,
    (job, task): (JobId, Option<u32>),
    purpose: Purpose,
) -> Result<Relay, Error> {
    let (ticket, (sender, agent)) = (secret::generate(), oneshot::channel());
    {
        let mut tickets = term.tickets.lock();
        tickets.retain(|_, waiting| !waiting.is_closed());
        tickets.insert(secret::digest(&ticket), sender);
    }
    let ordered = term
        .scheduler
        .decide(move |scheduler| scheduler.open_channel(&by, job, task, purpose, ticket));
    let node = ordered.await?;
    let Ok(Ok(agent)) = timeout(AGENT_WAIT, agent).await else {
        return Err(Error::new(ErrorCode::Unavailable, format!("node {node} has not answered")));
    };
    Ok(Box::new(|client| {
        Box::pin(async move {
            tokio::select! {
                () = relay(client, agent) => {}
                _ = term.scheduler.ended() => {}
            }
            drop(permit);
        })
    }))
}

/// An agent's request, whose token is a ticket.
pub(crate) async fn accept(
    State(backend): State<Arc<Backend>>,
    Bearer(ticket): Bearer,
    upgrade: Upgrade,
) -> Result<Response, Failure> {
    let waiting = backend.term()?.tickets.lock().remove(&secret::digest(ticket));
    let unknown = || Error::new(ErrorCode::Unauthenticated, "nobody waits for this ticket");
    let waiting = waiting.ok_or_else(unknown)?;
    Ok(upgrade.checked()?.on_upgrade(async |socket| drop(waiting.send(socket))))
}

async fn relay(client: WebSocket, agent: WebSocket) {
    let ((mut to_client, mut from_client), (mut to_agent, mut from_agent)) =
        (client.split(), agent.split());
    let has_content = |message: &Message| matches!(message, Message::Text(_) | Message::Binary(_));
    let inward = async {
        while let Some(Ok(message)) = from_client.next().await {
            if has_content(&message) {
                // What the agent has sent before it went must still reach the client.
                let _ = to_agent.send(message).await;
            }
        }
    };
    let outward = async {
        while let Some(Ok(message)) = from_agent.next().await {
            if has_content(&message) && to_client.send(message).await.is_err() {
                return;
            }
        }
        if to_client.close().await.is_ok() {
            sleep(LINGER).await;
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}

impl Tickets {
    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, oneshot::Sender<WebSocket>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
