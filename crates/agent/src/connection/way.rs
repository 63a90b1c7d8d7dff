//! The node's way to its server, for channels and for tasks that have a request of their own.

use allot_model::api::channel::Purpose;
use allot_model::protocol::Start;
use allot_model::{Name, TASK_SERVER, TASK_TOKEN};
use tracing::warn;

use super::server::Server;
use crate::channel::{self, Target};

pub(super) struct Way {
    /// The one that leads.
    pub(super) server: Server,
    /// The addresses of all servers, with commas between them.
    pub(super) all: String,
    /// The agent's own, of which tasks get only the server's fingerprint.
    pub(super) token: String,
}

impl Way {
    /// Gives a task that has a token the variables by which it reaches the servers.
    pub(super) fn show_to(&self, start: &mut Start) {
        if let Some(secret) = start.token.take() {
            start.env.insert(TASK_SERVER.into(), self.all.clone());
            start.env.insert(TASK_TOKEN.into(), allot_tls::pinned_as(&secret, &self.token));
        }
    }

    /// The channel goes on by itself, whatever becomes of the session.
    pub(super) fn open(
        &self,
        ticket: String,
        target: Option<Target>,
        user: Name,
        purpose: Purpose,
    ) {
        let server = self.server.clone();
        tokio::spawn(async move {
            match server.dial_channel(&ticket).await {
                Ok(Some(socket)) => channel::serve(socket, target, user, purpose).await,
                Ok(None) => {}
                Err(error) => warn!(%error, "cannot open a channel"),
            }
        });
    }
}
