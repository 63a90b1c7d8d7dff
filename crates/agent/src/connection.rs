//! Reaches a server, and reaches one again whenever it is lost.

mod server;
mod session;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};
use tracing::{info, warn};

use self::server::Server;
use self::session::Session;
use crate::Options;
use crate::backoff::Backoff;
use crate::log::reader::Reader;
use crate::machine::Machine;
use crate::node::Node;
use crate::options::Locate;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(crate) struct Dialer {
    machine: Arc<Machine>,
    logs: Reader,
    servers: Vec<Server>,
    token: String,
    locate: Option<Locate>,
    highest_epoch: u64,
    backoff: Backoff,
}

/// The server will not have this node, and asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Refusal {
    reason: String,
    /// The server runs this node's tasks elsewhere.
    end_tasks: bool,
}

impl Dialer {
    pub(crate) fn new(options: &Options, machine: Arc<Machine>) -> Result<Self> {
        let token = options.token.trim().to_owned();
        HeaderValue::from_str(&token).context("the token holds characters that no token has")?;
        ensure!(!options.servers.is_empty(), "no server is named; give --server");
        let servers = options.servers.iter().map(|address| Server::new(address, &token));
        let servers = servers.collect::<Result<_>>()?;
        let locate = options.locate;
        let logs = Reader::new(machine.folder.logs(), options.logs);
        Ok(Self { machine, logs, servers, token, locate, highest_epoch: 0, backoff: Backoff::DIAL })
    }

    /// Returns only with a refusal.
    pub(crate) async fn serve(mut self, node: &mut Node) -> anyhow::Error {
        node.settle().await;
        loop {
            self.follow_server();
            for index in 0..self.servers.len() {
                let Err(error) = self.converse(index, node).await;
                let server = &mut self.servers[index];
                if let Some(refusal) = error.downcast_ref::<Refusal>() {
                    if refusal.end_tasks {
                        node.end_tasks().await;
                    }
                    return error.context(format!("{} turned this node away", server.url()));
                }
                let failure = Some(error.to_string());
                if server.last_failure != failure {
                    warn!(server = server.url(), %error, "no connection, and will keep trying");
                    server.last_failure = failure;
                }
            }
            meanwhile(node, self.backoff.wait()).await;
        }
    }

    fn follow_server(&mut self) {
        let Some(locate) = self.locate else { return };
        let Some((address, token)) = locate() else { return self.servers.clear() };
        if self.servers.iter().all(|server| server.url() != address) {
            self.servers = Vec::from_iter(Server::new(&address, &token));
        }
        self.token = token;
    }

    async fn converse(&mut self, index: usize, node: &mut Node) -> Result<Infallible> {
        let server = &self.servers[index];
        let dialled = meanwhile(node, timeout(DIAL_TIMEOUT, self.dial(server))).await;
        let socket = dialled.map_err(|_| server.unreachable("it does not answer"))??;
        let (session, welcome) = Session::open(socket, self.logs.clone(), node).await?;
        if welcome.epoch < self.highest_epoch {
            bail!("it has been replaced as leader; if it was restored instead, restart this agent");
        }
        self.highest_epoch = welcome.epoch;
        if let Some(credential) = &welcome.credential
            && let Err(error) = self.machine.folder.keep_credential(credential)
        {
            warn!(%error, "cannot store the node's credential, so the token stays in use");
        }
        let server = &mut self.servers[index];
        info!(node = &*self.machine.spec.name, server = server.url(), "this node has joined");
        (server.last_failure, self.backoff) = (None, Backoff::DIAL);
        session.serve(node).await
    }

    /// The token still joins a node whose credential the server no longer knows.
    async fn dial(&self, server: &Server) -> Result<Socket> {
        for secret in self.machine.folder.credential().iter().chain([&self.token]) {
            if let Some(socket) = server.connect(secret).await? {
                return Ok(socket);
            }
        }
        let advice = "the token cannot join a node; make one with `allot token create --agent`";
        Err(Refusal { reason: advice.into(), end_tasks: false }.into())
    }
}

/// Tasks end and slots come up whether or not there is a server.
async fn meanwhile<T>(node: &mut Node, future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        tokio::select! {
            done = &mut future => return done,
            () = node.step() => {}
        }
    }
}
