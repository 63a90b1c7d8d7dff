//! The driver of a live cluster. Internal to allot.
//!
//! ```text
//! clients ── backend ──┐               ┌── term: commits a round, then acts on it
//!                      ├─── handle ────┤
//! agents ─── agent ────┘       │       └── store: answers reads about jobs
//!                          scheduler: pure, on a thread of its own
//! ```
//!
//! A server works in terms. A term takes the store's lease, rebuilds the engine from the store and
//! runs until a write fails or the lease is lost. All in memory is then dropped. So a crash, a full
//! disk and a failover are one case, and every start exercises its code.

// Only `scheduler` is held to the lists in clippy.toml.
#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod accounts;
mod agent;
mod backend;
mod channels;
mod clock;
mod details;
mod environments;
mod events;
mod footprint;
mod handle;
mod leader;
mod link;
mod logins;
mod logs;
mod measures;
mod notifier;
mod peers;
mod receipts;
mod retry;
mod roster;
mod scheduler;
mod secret;
mod signer;
#[cfg(test)]
mod simulation;
mod streams;
mod submission;
mod switchboard;
mod task_tokens;
mod term;
mod transport;
mod watch;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use allot_api::{SessionKey, Shared};
use allot_model::{Config, Invalid, Name, Span, protocol};
pub use allot_store::backup;
use allot_store::{Origin, Store};
use axum::routing::get;
use futures_util::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::Backend;
use crate::leader::Leader;

pub use crate::transport::Transport;

/// Make one with [`Options::new`] and set what differs.
#[non_exhaustive]
pub struct Options {
    /// A port of 0 takes any that is free.
    pub listen: SocketAddr,
    pub transport: Transport,
    /// The path of an SQLite file, or a URL.
    pub store: String,
    /// Replaces the stored configuration when this server first leads, unless that has changed
    /// since this server started.
    pub config: Option<Config>,
    /// The user whom the admin token stands for, and whom its jobs run as.
    pub admin: Name,
    /// The admin token of an earlier run. It is kept if the store still accepts it.
    pub admin_token: Option<String>,
    /// How long a job stays in the store once it is over.
    pub retention: Span,
    /// A shell command, which gets what jobs ask to be told.
    pub notify: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot use the store: {0}")]
    Store(allot_store::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error("the configuration is not valid: {0}")]
    Config(Invalid),
    #[error("{0}")]
    Scheduler(String),
}

/// A running server. Dropping it stops it too, but does not wait.
pub struct Server {
    address: SocketAddr,
    is_encrypted: bool,
    admin_token: String,
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl Options {
    pub fn new(store: impl Into<String>, admin: impl Into<Name>) -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            transport: Transport::default(),
            store: store.into(),
            config: None,
            admin: admin.into(),
            admin_token: None,
            retention: Span::from_seconds(30 * 24 * 3600),
            notify: None,
        }
    }
}

impl Server {
    /// Returns once requests are served, or once it is clear that another server leads.
    pub fn start(options: Options) -> BoxFuture<'static, Result<Self, Error>> {
        // Boxed, so that it is compiled in this crate and not in its caller's.
        Box::pin(Self::open(options))
    }

    async fn open(options: Options) -> Result<Self, Error> {
        if let Some(config) = &options.config {
            config.validate().map_err(Error::Config)?;
        }
        let refuse = |cause| Error::Listen { address: options.listen, cause };
        let socket = TcpListener::bind(options.listen).await.map_err(refuse)?;
        let address = socket.local_addr().map_err(refuse)?;

        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let store = Store::open(&options.store).await?;
        warn_of_lost_store(store.origin(), &options);
        let tls = options.transport.tls(address, &store).await?;
        let session_key = match store.session_key_or(&SessionKey::default().0).await {
            Err(error @ allot_store::Error::Record(_)) => {
                tracing::error!(%error, "browsers' sessions will not outlast this server");
                SessionKey::default()
            }
            stored => SessionKey(stored?),
        };
        let shared = Shared { metrics: Arc::default(), session_key };
        let (mut leader, secret) =
            Leader::new(store, options, shared.metrics.clone(), stop.clone()).await?;
        let term = leader.try_lead().await?;

        // The admin's client and agent dial an address that no certificate names.
        let admin_token = tls.as_ref().map(|tls| allot_tls::pinned(&secret, &tls.certificate));
        let (is_encrypted, admin_token) = (tls.is_some(), admin_token.unwrap_or(secret));
        let pin = tls.as_ref().filter(|tls| tls.is_generated).map(|tls| tls.certificate.clone());

        let backend = Arc::new(Backend::new(leader.current_term(), pin, &shared.session_key));
        let agents = get(agent::accept).with_state(backend.clone());
        let channels = get(channels::accept).with_state(backend.clone());
        let routes = allot_api::full_router(backend, shared)
            .route(protocol::PATH, agents)
            .route(protocol::CHANNEL_PATH, channels);
        let serving = allot_api::serve(socket, tls.map(|tls| tls.acceptor), routes, stop);
        let leading = leader.run(term);
        let task = tokio::spawn(async {
            tokio::join!(serving, leading);
        });
        Ok(Self { address, is_encrypted, admin_token, stop: guard, task })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where a client on this machine reaches it, as in `http://127.0.0.1:7420`.
    pub fn url(&self) -> String {
        let host: IpAddr = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        let scheme = if self.is_encrypted { "https" } else { "http" };
        format!("{scheme}://{}", SocketAddr::new(host, self.address.port()))
    }

    pub fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// Lets go of the port and the store. Running tasks run on.
    pub async fn shutdown(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the server did not stop cleanly");
        }
    }
}

/// Deleting the store is also how one begins anew on purpose, so this is no error.
fn warn_of_lost_store(origin: Origin, options: &Options) {
    let has_run_before = options.admin_token.is_some();
    if origin == Origin::Replacement || (origin == Origin::New && has_run_before) {
        tracing::warn!(
            "the store of an earlier run is missing, so this server begins with an empty one; \
             unless that is meant, stop it and restore a backup"
        );
    }
}

impl From<allot_store::Error> for Error {
    fn from(error: allot_store::Error) -> Self {
        Self::Store(error)
    }
}
