//! What an agent and a keeper say to each other, as one JSON value a line.
//!
//! After an upgrade a new agent talks to old keepers, so these types change only as the
//! [protocol](allot_model::protocol) does. A new attempt never goes to an old keeper.

use std::io::{self, ErrorKind};
use std::time::Duration;

use allot_model::protocol::{Ended, Interruption, Unreadable, read_message};
use allot_model::{AttemptId, Capabilities};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;

use super::deadline::Window;
use crate::cpus::Cpus;
use crate::grant::Grant;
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
    },
    Renew {
        lease: Window,
    },
    /// To other CPUs. Only for an attempt whose grant has some.
    Move {
        attempt: AttemptId,
        cpus: Cpus,
    },
    Forget {
        attempt: AttemptId,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    /// The first on each connection.
    Greeting {
        running: Option<AttemptId>,
        ended: Vec<Ended>,
        #[serde(default)]
        capabilities: Capabilities,
        /// That of the attempt that is running.
        #[serde(default)]
        grant: Grant,
    },
    Ended(Ended),
    /// Replaces the last such notice.
    Condition {
        attempt: AttemptId,
        condition: Condition,
    },
}

pub(super) struct Channel(Lines<BufReader<UnixStream>>);

impl Channel {
    pub(super) fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream).lines())
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.get_mut().write_all(&line).await
    }

    /// Loses nothing if it is cancelled.
    pub(super) async fn receive<T: DeserializeOwned>(
        &mut self,
    ) -> io::Result<Result<T, Unreadable>> {
        let line = self.0.next_line().await?.ok_or(ErrorKind::UnexpectedEof)?;
        Ok(read_message(&line))
    }
}
