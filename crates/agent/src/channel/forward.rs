//! Joins a channel to a port of the node's loopback, for as long as its attempt runs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use allot_model::Name;
use allot_model::api::channel::{CHUNK_BYTES, Control, Frame, MAX_SILENCE, Opened, Stream};
use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{FromClient, Target, ToClient};
use crate::task;

pub(super) async fn serve(
    Target { machine, attempt, mut life, .. }: Target,
    user: Name,
    port: u16,
    outward: &mut ToClient,
    inward: &mut FromClient,
) -> Result<()> {
    let node = machine.spec.name.clone();
    // Firewalls, and programs such as identd, go by the socket's owner.
    let connect = move || {
        let to = |address: IpAddr| std::net::TcpStream::connect((address, port));
        to(Ipv4Addr::LOCALHOST.into())
            .or_else(|first| to(Ipv6Addr::LOCALHOST.into()).or(Err(first)))
    };
    let connected = task::act_as(machine.settings.clone(), user, connect).await;
    let stream = connected.with_context(|| format!("cannot connect to port {port} on {node}"))?;
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    let (reading, writing) = TcpStream::from_std(stream)?.into_split();
    outward
        .tell(&Control::Opened(Opened { attempt: attempt.attempt, node, ..Opened::default() }))
        .await?;
    let client_has_ended = Notify::new();
    tokio::select! {
        passed = to_port(inward, writing, &client_has_ended) => passed,
        passed = from_port(reading, outward, &client_has_ended) => passed,
        () = async { while life.changed().await.is_ok() {} } => Err(anyhow::anyhow!("the task has ended")),
    }
}

/// Returns when the client hangs up.
async fn to_port(
    inward: &mut FromClient,
    mut port: OwnedWriteHalf,
    has_ended: &Notify,
) -> Result<()> {
    while let Some(message) = inward.next().await {
        // A program may answer and close before it has read all, and its answer must get through.
        let _ = match Frame::read(&message) {
            Frame::Data(_, data) => port.write_all(data).await,
            Frame::Control(Control::End) => {
                has_ended.notify_one();
                port.shutdown().await
            }
            Frame::Control(_) => Ok(()),
        };
    }
    Ok(())
}

async fn from_port(
    mut port: OwnedReadHalf,
    outward: &mut ToClient,
    client_has_ended: &Notify,
) -> Result<()> {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    loop {
        buffer.clear();
        match timeout(MAX_SILENCE.into(), port.read_buf(&mut buffer)).await {
            Ok(Ok(0)) => break,
            Ok(read) => outward.send(Stream::Stdout.message(&buffer[..read?]).into()).await?,
            Err(_) => outward.tell(&Control::Alive).await?,
        }
    }
    outward.tell(&Control::End).await?;
    while timeout(MAX_SILENCE.into(), client_has_ended.notified()).await.is_err() {
        outward.tell(&Control::Alive).await?;
    }
    outward.tell(&Control::Closed).await
}
