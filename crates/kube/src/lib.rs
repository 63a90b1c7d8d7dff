//! Schedules Kubernetes pods. Internal to allot.
//!
//! The API server holds all state. Each term as leader builds its own from fresh lists.
//!
//! | Module | Job |
//! |---|---|
//! | `object` | The API's objects, cut down to what matters |
//! | `rules` | Where a pod may run, and whether it may be evicted: the engine's check |
//! | `devices` | Which devices a pod's resource claims can get |
//! | `scheduler` | From objects to the engine's inputs, and from its decisions to writes. No I/O |
//! | `watch`, `write` | What comes from the API server, and what goes to it |
//! | `lease`, `term` | Who leads, and the tasks and the thread that a leader runs |
//! | `config` | The queues and the windows, from files or a ConfigMap |
//! | `past` | Recent use, budgets and usage, as one leader leaves them to the next |
//! | `records` | What has become of each pod: jobs as people see them, and events |
//! | `access` | Whom a token stands for, and which namespaces they see |
//! | `backend`, `standby` | The read routes, on the leader and on the other replicas |

mod access;
mod backend;
mod config;
mod devices;
mod lease;
mod names;
mod object;
mod past;
mod records;
mod rules;
mod scheduler;
mod standby;
mod term;
mod watch;
mod write;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allot_api::Shared;
use allot_model::{FileError, Span};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use access::Access;
use backend::Backend;
pub use config::{Checked, ConfigSource};
pub use devices::DeviceResource;
use lease::Lease;
pub use scheduler::Settings;
use term::Replica;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Options {
    pub settings: Settings,
    /// Absent: `KUBECONFIG`, the user's own file, or the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    pub config: ConfigSource,
    pub listen: SocketAddr,
    /// Where other replicas reach this one, to pass readers on while it leads.
    pub advertise: Option<IpAddr>,
    /// The admin's. Absent: a new one.
    pub token: Option<String>,
    /// What a Kubernetes token has to be for.
    pub token_audience: String,
    pub lease_duration: Span,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] FileError),
    #[error("cannot find a Kubernetes cluster: {0}")]
    NoCluster(String),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("the scheduler has failed")]
    Failed,
}

/// A replica that serves the read routes, and has yet to stand for leader.
pub struct Driver {
    replica: Replica,
    lease: Lease,
    address: SocketAddr,
    _tasks: JoinSet<()>,
}

impl Driver {
    pub fn start(options: Options) -> LocalBoxFuture<'static, Result<Self, Error>> {
        // This and `run` are boxed, so that they are compiled in this crate and not in the caller's.
        Box::pin(Self::open(options))
    }

    async fn open(options: Options) -> Result<Self, Error> {
        let Options {
            mut settings,
            kubeconfig,
            config,
            listen,
            advertise,
            token,
            token_audience,
            lease_duration,
        } = options;
        let client =
            connect(kubeconfig).await.map_err(|error| Error::NoCluster(error.to_string()))?;
        settings.namespace = client.default_namespace().to_owned();
        let mut tasks = JoinSet::new();
        let refuse = |cause| Error::Listen { address: listen, cause };
        let socket = TcpListener::bind(listen).await.map_err(refuse)?;
        let address = socket.local_addr().map_err(refuse)?;
        let advertised = advertise.map(|ip| SocketAddr::new(ip, address.port()));
        let lease = Lease::new(&client, &settings.name, lease_duration, advertised);
        let shared = Shared::default();
        let (config, windows, faults) = config::follow(
            config,
            &client,
            &settings.name,
            lease.freshness(),
            &shared.metrics,
            &mut tasks,
        )?;
        let token = token.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
        let access = Access::new(client.clone(), token, token_audience);
        let backend = Arc::new(Backend::new(access, config, faults, shared.metrics.clone()));
        let routes = allot_api::view_router(backend.clone(), shared);
        let routes = standby::wrap(routes, backend.clone(), lease.leader());
        tasks.spawn(allot_api::serve(socket, None, routes, Default::default()));
        let replica = Replica { client, settings, backend, windows, freshness: lease.freshness() };
        Ok(Self { replica, lease, address, _tasks: tasks })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn token(&self) -> &str {
        self.replica.backend.access.admin_token()
    }

    /// Schedules whenever it holds the lease, until `stop`.
    pub fn run(self, stop: LocalBoxFuture<'_, ()>) -> LocalBoxFuture<'_, Result<(), Error>> {
        Box::pin(self.schedule(stop))
    }

    async fn schedule(mut self, stop: LocalBoxFuture<'_, ()>) -> Result<(), Error> {
        let stop = stop.shared();
        let outcome = loop {
            tokio::select! {
                () = self.lease.acquire() => {}
                () = stop.clone() => break Ok(()),
            }
            let term = term::run(&self.replica, self.lease.tenure(), stop.clone());
            tokio::select! {
                () = self.lease.hold() => tracing::warn!("lost the lease, and stopped scheduling"),
                outcome = term => break outcome,
            }
        };
        self.lease.release().await;
        outcome
    }
}

async fn connect(kubeconfig: Option<PathBuf>) -> Result<Client, Box<dyn std::error::Error>> {
    let mut config = match kubeconfig.map(Kubeconfig::read_from).transpose()? {
        Some(file) => {
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::infer().await?,
    };
    // A write is tried again only if it is still wanted by then.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    Ok(Client::try_from(config)?)
}
