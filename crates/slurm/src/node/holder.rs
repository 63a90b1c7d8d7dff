//! The command of a job that `salloc` or `srun` has made. It waits, and exits as it is told to.

use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use super::door::{self, Sockets};
use crate::fault::{Fault, Result};
use crate::link::Link;

pub(crate) const SOCKET: &str = "holder";
const TERMINATED_STATUS: u8 = 143;

#[derive(Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) status: u8,
}

pub(super) async fn run(is_tethered: bool) -> Result<u8> {
    // Only a stop ends it, and no signal that is meant for the job's programs.
    door::outlast_signals();
    let mut stops = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = stops.recv() => Ok(TERMINATED_STATUS),
        released = until_released(), if is_tethered => released,
    }
}

async fn until_released() -> Result<u8> {
    let (listener, link) = (UnixListener::bind(Sockets::open()?.path(SOCKET))?, Link::new());
    tokio::select! {
        Some(Release { status }) = link.next() => Ok(status),
        () = door::attend(&listener, &link, || false) => {
            Err(Fault::new("the salloc or srun that made this job is gone"))
        }
    }
}
