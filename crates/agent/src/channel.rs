//! The agent's end of a channel: a WebSocket of its own to the server, and behind it a keeper or a
//! port. Each part waits for the next to take what it sends, so none of them buffers.

mod forward;

use std::sync::Arc;
use std::time::Duration;

use allot_model::api::channel::{Control, Frame, MAX_SILENCE, Purpose};
use allot_model::{AttemptId, Name};
use anyhow::{Context, Result};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixListener;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{Bytes, Message};

use crate::keeper::message::Command;
use crate::line::Line;
use crate::log::reader::Life;
use crate::machine::Machine;
use crate::socket::Socket;

const KEEPER_WAIT: Duration = Duration::from_secs(10);

/// The attempt that a channel leads to.
pub(crate) struct Target {
    pub(crate) machine: Arc<Machine>,
    pub(crate) attempt: AttemptId,
    pub(crate) keeper: UnboundedSender<Command>,
    pub(crate) life: Life,
}

struct ToClient(SplitSink<Socket, Message>);
struct FromClient(SplitStream<Socket>);

/// There is no `target` if the attempt is over, or has no slot yet.
pub(crate) async fn serve(socket: Socket, target: Option<Target>, user: Name, purpose: Purpose) {
    let (sink, stream) = socket.split();
    let (mut outward, mut inward) = (ToClient(sink), FromClient(stream));
    let served = match (target, purpose) {
        (None, _) => outward.tell(&Control::Closed).await,
        (Some(target), Purpose::Forward { port }) => {
            forward::serve(target, user, port, &mut outward, &mut inward).await
        }
        (Some(target), purpose) => relay(target, purpose, &mut outward, &mut inward).await,
    };
    if let Err(error) = served {
        let _ = outward.tell(&Control::failed(error)).await;
    }
    // Closing a socket with unread data resets it, which could lose the last word.
    if outward.0.close().await.is_ok() {
        while inward.next().await.is_some() {}
    }
}

async fn relay(
    target: Target,
    purpose: Purpose,
    outward: &mut ToClient,
    inward: &mut FromClient,
) -> Result<()> {
    let Line { mut incoming, mut outgoing } = call_keeper(target, purpose).await?;
    let to_keeper = async {
        while let Some(message) = inward.next().await {
            // What the keeper has said before it hung up must still reach the client.
            let _ = outgoing.send(message).await;
        }
    };
    let to_client = async {
        loop {
            match timeout(MAX_SILENCE.into(), incoming.next()).await {
                Ok(Some(message)) => outward.send(message).await?,
                Ok(None) => return Ok(()),
                Err(_) => outward.tell(&Control::Alive).await?,
            }
        }
    };
    tokio::select! {
        () = to_keeper => Ok(()),
        sent = to_client => sent,
    }
}

/// A keeper takes one connection at a time, so for a channel it is the keeper that connects.
async fn call_keeper(
    Target { machine, attempt, keeper, .. }: Target,
    purpose: Purpose,
) -> Result<Line> {
    let socket = format!("{:016x}.channel", fastrand::u64(..));
    let path = machine.folder.beside_slots(&socket);
    let listener = UnixListener::bind(&path).context("the node cannot make a socket")?;
    let _ = keeper.send(Command::Open { attempt, socket, purpose });
    let accepted = timeout(KEEPER_WAIT, listener.accept()).await;
    let _ = std::fs::remove_file(path);
    Ok(Line::new(accepted.context("the task's keeper does not answer")??.0))
}

impl ToClient {
    async fn send(&mut self, message: Bytes) -> Result<()> {
        let message = match Frame::read(&message) {
            Frame::Data(..) => Message::Binary(message),
            Frame::Control(_) => Message::Text(message.try_into()?),
        };
        Ok(self.0.send(message).await?)
    }

    async fn tell(&mut self, control: &Control) -> Result<()> {
        Ok(self.0.send(Message::text(control.message())).await?)
    }
}

impl FromClient {
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            let message = self.0.next().await?.ok()?;
            if message.is_binary() || message.is_text() {
                return Some(message.into_data());
            }
        }
    }
}
