//! The sockets in a room at which a link ends, and the bridge from a channel to one of them.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use allot_client::Client;
use allot_client::home::Contact;
use allot_model::api::channel::{Control, Frame};
use tokio::io::{copy, stdin, stdout};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use super::{own_attempt, surroundings};
use crate::fault::Result;
use crate::link::Link;
use crate::roles::{self, DAEMON, ON_NODE, OWN_PROGRAM, PROBE};

/// How long a job's command may take to begin listening.
const OPENING_TIME: Duration = Duration::from_secs(30);
const OPENING_PAUSE: Duration = Duration::from_millis(1);
/// A peer is gone if it has stayed away for so many probes in a row that showed the way to be open.
const PROBES: u32 = 12;
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// The room's folder, by a name that is short enough for a socket's address.
pub(super) struct Sockets(File);

impl Sockets {
    pub(super) fn open() -> io::Result<Self> {
        File::open(surroundings::folder()?).map(Self)
    }

    pub(super) fn path(&self, socket: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{socket}", self.0.as_raw_fd()).into()
    }
}

pub(crate) async fn enter(socket: &str, starts_step: bool) -> io::Result<UnixStream> {
    let (sockets, began) = (Sockets::open()?, Instant::now());
    let path = sockets.path(socket);
    if starts_step && !path.exists() {
        // Bound here, so that there is no moment at which the daemon runs and cannot be reached.
        let listener = OwnedFd::from(std::os::unix::net::UnixListener::bind(&path)?);
        let mut daemon = Command::new(OWN_PROGRAM);
        daemon.arg0("allot").args([ON_NODE, DAEMON, socket]).stdin(listener);
        daemon.stdout(Stdio::null()).stderr(Stdio::null()).status().await?;
    }
    while socket == super::holder::SOCKET && !path.exists() && began.elapsed() < OPENING_TIME {
        sleep(OPENING_PAUSE + began.elapsed() / 8).await;
    }
    UnixStream::connect(path).await
}

/// Joins stdin and stdout to the socket. It succeeds only if nobody is there any more.
pub(super) async fn bridge(socket: &str, starts_step: bool) -> Result<u8> {
    outlast_signals();
    let (mut from_peer, mut to_peer) = match enter(socket, starts_step).await {
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::ConnectionRefused].contains(&error.kind()) =>
        {
            return Ok(0);
        }
        entered => entered?.into_split(),
    };
    let inward = async {
        // A peer that reads no more may still have something to say.
        if copy(&mut stdin(), &mut to_peer).await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    let mut stdout = stdout();
    tokio::select! {
        () = inward => Ok(u8::MAX),
        _ = copy(&mut from_peer, &mut stdout) => {
            let _ = tokio::io::AsyncWriteExt::flush(&mut stdout).await;
            Ok(0)
        }
    }
}

/// Signals for a job's steps come to the processes that carry them, too. A handler, unlike an
/// order to ignore, is not inherited by a program.
pub(super) fn outlast_signals() {
    for number in 1..32 {
        // It fails for those that cannot be handled.
        let _ = signal(SignalKind::from_raw(number));
    }
}

/// Serves `link` for whoever comes. Returns once its peer is gone, which is at the first break if
/// that peer `is_near` and so needs no channel.
pub(super) async fn attend(listener: &UnixListener, link: &Link, is_near: impl Fn() -> bool) {
    let accept = async || loop {
        match listener.accept().await {
            Ok((connection, _)) => return connection,
            Err(_) => sleep(PROBE_INTERVAL).await,
        }
    };
    let mut next = None;
    loop {
        next = match next.take() {
            // A newer connection replaces the old one, which may never learn that it is broken.
            Some(connection) => tokio::select! {
                () = link.serve(connection) => None,
                newer = accept() => Some(newer),
            },
            None if is_near() => return,
            None => tokio::select! {
                connection = accept() => Some(connection),
                () = until_abandoned() => return,
            },
        };
    }
}

/// Returns once the peer has stayed away though it could have come. Time in which the server or the
/// agent is away does not count.
async fn until_abandoned() {
    let client = Contact::of_task().ok().flatten().map(Client::of_any);
    let mut open_for = 0;
    while open_for < PROBES {
        sleep(PROBE_INTERVAL).await;
        open_for = if is_way_open(client.as_ref()).await { open_for + 1 } else { 0 };
    }
}

async fn is_way_open(client: Option<&Client>) -> bool {
    let Some((client, room)) = client.zip(own_attempt()) else { return true };
    let Ok(mut channel) = roles::exec(client, room, &roles::command(&[PROBE])).await else {
        return false;
    };
    let first = channel.from_task.next().await;
    first.is_ok_and(|word| matches!(Frame::read(&word), Frame::Control(Control::Opened(_))))
}
