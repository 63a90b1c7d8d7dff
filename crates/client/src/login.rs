//! A client's side of the login socket.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Only root or the service's account can write there, so no user can put up a socket of their own.
pub const DEFAULT_SOCKET: &str = "/run/allot-login/socket";
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Admitted {
        servers: Vec<String>,
        token: String,
    },
    Refused(String),
    /// The server cannot be reached just now.
    Away(String),
}

/// The socket that `ALLOT_SOCKET` names, if it names one.
pub(crate) fn named_socket() -> Option<PathBuf> {
    std::env::var_os("ALLOT_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub(crate) fn log_in(socket: &Path) -> Answer {
    let call = || -> io::Result<Answer> {
        let (line, mut answer) = (UnixStream::connect(socket)?, Vec::new());
        line.set_read_timeout(Some(PATIENCE))?;
        line.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
        serde_json::from_slice(&answer)
            .map_err(|_| io::Error::new(ErrorKind::InvalidData, "it gave no answer"))
    };
    call().unwrap_or_else(|error| Answer::Away(error.to_string()))
}
