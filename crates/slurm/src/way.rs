//! How a link gets from `srun` or `salloc` to a socket in one of the job's rooms.

use std::time::{Duration, Instant};

use allot_client::{Channel, Client, Failure, FromTask, ToTask};
use allot_model::AttemptId;
use allot_model::api::ErrorCode;
use allot_model::api::channel::{CHUNK_BYTES, Control, Frame, Stream};
use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex, split};
use tokio::time::sleep;

use crate::link::Link;
use crate::{node, roles};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
/// How long a step that has yet to start waits for its user to have a channel free.
const CHANNEL_PATIENCE: Duration = Duration::from_secs(60);
const ENDED: &str = "the job has ended there";

pub(crate) struct Way<'a> {
    pub(crate) client: &'a Client,
    /// Of the room.
    pub(crate) attempt: AttemptId,
    pub(crate) socket: &'a str,
    /// Nobody listens at the socket until this way has started a step's daemon.
    pub(crate) starts_step: bool,
}

/// Why a channel is over.
enum End {
    /// The process at the socket has ended.
    PeerIsGone,
    /// The channel has broken, and another may work.
    Broken,
    Failed(String),
}

impl Way<'_> {
    /// Serves `link` until its peer is gone. The error says why that cannot be reached for good.
    pub(crate) async fn connect(&self, link: &Link) -> Result<(), String> {
        if !node::is_within(self.attempt) {
            return self.through_server(link).await;
        }
        let connection = node::door::enter(self.socket, self.starts_step).await;
        link.serve(connection.map_err(|error| error.to_string())?).await;
        Ok(())
    }

    pub(crate) async fn through_server(&self, link: &Link) -> Result<(), String> {
        let (began, mut pauses) = (Instant::now(), PAUSES.build());
        loop {
            let command = roles::bridge_command(self.socket, self.starts_step && !link.has_met());
            match roles::exec(self.client, self.attempt, &command).await {
                Ok(channel) => match self.relay(channel, link).await {
                    End::PeerIsGone => return Ok(()),
                    End::Failed(cause) => return Err(cause),
                    End::Broken => self.client.disconnect(),
                },
                Err(Failure::Refused(error)) if error.code == ErrorCode::Conflict => {
                    return Err(ENDED.into());
                }
                Err(Failure::Refused(error))
                    if error.code == ErrorCode::LimitReached
                        && (link.has_met() || began.elapsed() < CHANNEL_PATIENCE) => {}
                Err(failure) if failure.may_pass() => {}
                Err(failure) => return Err(failure.to_string()),
            }
            sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
        }
    }

    async fn relay(&self, Channel { to_task, from_task }: Channel, link: &Link) -> End {
        let (ours, theirs) = duplex(CHUNK_BYTES);
        let carrying = async {
            let (outgoing, incoming) = split(theirs);
            tokio::select! {
                end = self.take_in(from_task, incoming) => end,
                () = pass_out(outgoing, to_task) => End::Broken,
            }
        };
        tokio::join!(link.serve(ours), carrying).1
    }

    async fn take_in(&self, mut from_task: FromTask, mut link: impl AsyncWrite + Unpin) -> End {
        let mut complaint = Vec::new();
        while let Ok(message) = from_task.next().await {
            match Frame::read(&message) {
                Frame::Data(Stream::Stderr, data) => complaint.extend_from_slice(data),
                Frame::Data(_, data) => _ = link.write_all(data).await,
                Frame::Control(Control::Opened(opened))
                    if opened.attempt != self.attempt.attempt =>
                {
                    return End::Failed(ENDED.into());
                }
                Frame::Control(Control::Exited { status: 0 }) => return End::PeerIsGone,
                Frame::Control(Control::Exited { status: 1..128 }) => {
                    return End::Failed(String::from_utf8_lossy(&complaint).trim().to_owned());
                }
                Frame::Control(Control::Failed { message }) => return End::Failed(message),
                // A room closes its channels also while it waits for its slot.
                Frame::Control(Control::Exited { .. } | Control::Closed) => break,
                Frame::Control(_) => {}
            }
        }
        End::Broken
    }
}

async fn pass_out(mut link: impl AsyncRead + Unpin, mut to_task: ToTask) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = link.read(&mut buffer).await {
        to_task.data(&buffer[..length]).await;
    }
}
