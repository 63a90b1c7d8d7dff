//! A channel's way between agent and keeper. Each message has its length before it.

use std::io;
use std::path::Path;

use allot_model::api::channel::{Control, Stream};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::bytes::Bytes;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

pub(crate) struct Line {
    pub(crate) incoming: Incoming,
    pub(crate) outgoing: Outgoing,
}

pub(crate) struct Incoming(FramedRead<OwnedReadHalf, LengthDelimitedCodec>);
pub(crate) struct Outgoing(FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>);

impl Line {
    pub(super) fn new(stream: UnixStream) -> Self {
        let (reading, writing) = stream.into_split();
        Self {
            incoming: Incoming(FramedRead::new(reading, LengthDelimitedCodec::new())),
            outgoing: Outgoing(FramedWrite::new(writing, LengthDelimitedCodec::new())),
        }
    }

    pub(crate) async fn connect(socket: impl AsRef<Path>) -> io::Result<Self> {
        UnixStream::connect(socket).await.map(Self::new)
    }

    /// For a line on which nothing has been said, so that this cannot block.
    pub(crate) async fn end_with(mut self, last_word: Control) {
        let _ = self.outgoing.tell(&last_word).await;
    }
}

impl Incoming {
    /// Loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> Option<Bytes> {
        Some(self.0.next().await?.ok()?.freeze())
    }
}

impl Outgoing {
    pub(super) async fn send(&mut self, message: Bytes) -> io::Result<()> {
        self.0.send(message).await
    }

    pub(crate) async fn data(&mut self, stream: Stream, data: &[u8]) -> io::Result<()> {
        if data.is_empty() { Ok(()) } else { self.send(stream.message(data).into()).await }
    }

    pub(crate) async fn tell(&mut self, control: &Control) -> io::Result<()> {
        self.send(control.message().into()).await
    }
}
