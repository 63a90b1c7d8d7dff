//! Reaches a server, and reaches one again whenever it is lost.

mod server;
mod session;
mod way;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio_tungstenite::tungstenite::http::HeaderValue;
use tracing::{info, warn};

use self::server::Server;
use self::session::Session;
use self::way::Way;
use crate::Options;
use crate::log::reader::Reader;
use crate::machine::Machine;
use crate::node::Node;
use crate::options::Locate;
use crate::waiting::Pauses;

pub(crate) struct Dialer {
    machine: Arc<Machine>,
    logs: Reader,
    servers: Vec<Server>,
    token: String,
    locate: Option<Locate>,
    highest_epoch: u64,
    pauses: Pauses,
}

/// The server will not have this node, and asking again would not help.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
struct Refusal {
    reason: String,
    /// The server runs this node's tasks elsewhere.
    end_tasks: bool,
}

/// Only a hello can tell the server of such a change, so the agent hangs up and dials again.
#[derive(Debug, thiserror::Error)]
#[error("the node's GPUs have changed, or a task has turned up")]
struct Changed;

impl Dialer {
    pub(crate) fn new(options: &Options, machine: Arc<Machine>) -> Result<Self> {
        let token = options.token.trim().to_owned();
        HeaderValue::from_str(&token).context("the token holds characters that no token has")?;
        ensure!(!options.servers.is_empty(), "no server is named; give --server");
        let servers = options.servers.iter().map(|address| Server::new(address, &token));
        let servers = servers.collect::<Result<_>>()?;
        let locate = options.locate;
        let logs = Reader::new(machine.folder.logs(), options.logs);
        Ok(Self {
            machine,
            logs,
            servers,
            token,
            locate,
            highest_epoch: 0,
            pauses: Pauses::dialling(),
        })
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
                if error.is::<Changed>() {
                    info!(cause = %error, "this node joins anew");
                } else if server.last_failure != failure {
                    warn!(server = server.url(), %error, "no connection, and will keep trying");
                    server.last_failure = failure;
                }
            }
            meanwhile(node, self.pauses.wait()).await;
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
        let credential = self.machine.folder.credential();
        let dial = self.servers[index].dial(credential.as_deref(), &self.token);
        let Some((socket, _)) = meanwhile(node, dial).await? else {
            let advice = "the token cannot join a node; make one with `allot token create --agent`";
            return Err(Refusal { reason: advice.into(), end_tasks: false }.into());
        };
        let all = Vec::from_iter(self.servers.iter().map(Server::url)).join(",");
        let way = Way { server: self.servers[index].clone(), all, token: self.token.clone() };
        let (session, welcome) = Session::open(socket, way, self.logs.clone(), node).await?;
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
        (server.last_failure, self.pauses) = (None, Pauses::dialling());
        session.serve(node).await
    }
}

/// What a server says to a connection that then hangs up, before any hello.
pub(crate) enum Knock {
    Admitted { date: Option<String> },
    Refused,
}

pub(crate) async fn knock(address: &str, token: &str, credential: Option<&str>) -> Result<Knock> {
    let Some((_, answer)) = Server::new(address, token)?.dial(credential, token).await? else {
        return Ok(Knock::Refused);
    };
    let date = answer.headers().get("date").and_then(|date| date.to_str().ok());
    Ok(Knock::Admitted { date: date.map(str::to_owned) })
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
