//! What an agent and a keeper say to each other, as one JSON value a line.
//!
//! After an upgrade a new agent talks to old keepers, so these types change only as the
//! [protocol](allot_model::protocol) does. A new attempt never goes to an old keeper.

use std::io::{self, ErrorKind};
use std::time::Duration;

use allot_model::api::channel::Purpose;
use allot_model::protocol::{Ended, Interruption, Unreadable, read_message};
use allot_model::{AttemptId, Audience, Capabilities, Signal, Span};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use crate::cpus::Cpus;
use crate::deadline::Window;
use crate::grant::Grant;
use crate::measure::Tally;
use crate::task::{Condition, Launch};

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// The answer to a greeting that names any capability.
    Welcome {
        capabilities: Capabilities,
    },
    Run {
        launch: Box<Launch>,
        lease: Window,
    },
    Stop {
        attempt: AttemptId,
        why: Interruption,
        grace: Duration,
        #[serde(flatten)]
        reason: StopReason,
    },
    Signal {
        attempt: AttemptId,
        signal: Signal,
        audience: Option<Audience>,
    },
    Limit {
        attempt: AttemptId,
        time_limit: Span,
    },
    Recall {
        attempt: AttemptId,
    },
    Renew {
        lease: Window,
    },
    /// To other CPUs. Only for an attempt whose grant has some.
    Move {
        attempt: AttemptId,
        cpus: Cpus,
    },
    /// The keeper connects to `socket`, in its working folder, and serves a channel there.
    Open {
        attempt: AttemptId,
        socket: String,
        purpose: Purpose,
    },
    /// Replaces the last. Only for an attempt whose condition has a site.
    Remember {
        attempt: AttemptId,
        tally: Tally,
    },
    Forget {
        attempt: AttemptId,
    },
}

/// What the server says of its order to stop.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StopReason {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) remark: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_eviction: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The first on each connection.
    Greeting {
        running: Option<AttemptId>,
        ended: Vec<Ended>,
        #[serde(default)]
        capabilities: Capabilities,
        /// That of the attempt that is running.
        #[serde(default)]
        grant: Grant,
        #[serde(default)]
        has_followers: bool,
    },
    Ended(Ended),
    /// The attempt runs on, and none of its followers will begin.
    Returned(AttemptId),
    /// Replaces the last such notice.
    Condition {
        attempt: AttemptId,
        condition: Condition,
        #[serde(default)]
        tally: Tally,
    },
}

pub(crate) struct Channel {
    lines: Lines<BufReader<UnixStream>>,
    /// Messages that go with the next that is sent.
    queued: Vec<u8>,
}

impl Channel {
    pub(crate) fn new(stream: UnixStream) -> Self {
        Self { lines: BufReader::new(stream).lines(), queued: Vec::new() }
    }

    pub(crate) fn queue(&mut self, message: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.queued, message)?;
        self.queued.push(b'\n');
        Ok(())
    }

    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        self.lines.get_mut().write_all(&std::mem::take(&mut self.queued)).await
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.queue(message)?;
        self.flush().await
    }

    /// Loses nothing if it is cancelled.
    pub(crate) async fn receive<T: DeserializeOwned>(
        &mut self,
    ) -> io::Result<Result<T, Unreadable>> {
        let line = self.lines.next_line().await?.ok_or(ErrorKind::UnexpectedEof)?;
        Ok(read_message(&line))
    }
}
