//! The command of a job that `salloc` or `srun` has made. It waits, and exits as it is told to.

use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;

use super::door::{self, Sockets};
use crate::fault::{Fault, Result};
use crate::link::Link;

pub(crate) const SOCKET: &str = "holder";

#[derive(Serialize, Deserialize)]
pub(crate) struct Release {
    pub(crate) status: u8,
}

pub(super) async fn run(is_tethered: bool) -> Result<u8> {
    if !is_tethered {
        return std::future::pending().await;
    }
    let (listener, link) = (UnixListener::bind(Sockets::open()?.path(SOCKET))?, Link::new());
    tokio::select! {
        Some(Release { status }) = link.next() => Ok(status),
        () = door::attend(&listener, &link, || false) => {
            Err(Fault::new("the salloc or srun that made this job is gone"))
        }
    }
}
