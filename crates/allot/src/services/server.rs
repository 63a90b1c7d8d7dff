//! `allot server` and `allot up`

mod first_config;
mod shrinkage;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use allot_client::Client;
use allot_client::home::{self, Contact};
use allot_client::login::DEFAULT_SOCKET;
use allot_model::{Config, DEFAULT, Span};
use allot_server::{Error, Options, Server, Transport};
use miette::{IntoDiagnostic, Report, Result, miette};
use nix::unistd::{Uid, User};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::administration::config;
use crate::services::agent::{self, MachineArguments};
use crate::services::login;
use crate::terminal::signals::Signals;
use crate::terminal::{print, values};

pub(crate) const LISTEN: &str = "ALLOT_LISTEN";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Replace the stored configuration with this file's
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Like --config, but only for a new cluster: later starts do not read the file
    #[arg(long, value_name = "FILE")]
    first_config: Option<PathBuf>,
    /// Where to listen; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420", value_parser = address)]
    #[arg(env = LISTEN)]
    listen: SocketAddr,
    /// An SQLite file or a postgres:// URL [default: allot.db in ALLOT_HOME]
    #[arg(long, value_name = "URL", env = "ALLOT_STORE", hide_env_values = true)]
    store: Option<String>,
    /// How long a job is remembered once it is over
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    retention: Span,
    /// A shell command, which gets what jobs ask to be told as JSON on stdin
    #[arg(long, value_name = "COMMAND", env = "ALLOT_NOTIFY")]
    notify: Option<String>,
    /// Let this machine's users in by their Unix names, with no token [default: /run/allot-login/socket]
    #[arg(long, value_name = "PATH", num_args = 0..=1, default_missing_value = DEFAULT_SOCKET)]
    login_socket: Option<PathBuf>,
    #[command(flatten)]
    encryption: Encryption,
}

// By default the server speaks plain HTTP on loopback, and elsewhere as with `--tls`.
#[derive(clap::Args)]
#[command(next_help_heading = "Encryption")]
struct Encryption {
    /// Use a generated certificate, whose fingerprint is in each token [default: off loopback]
    #[arg(long, conflicts_with_all = ["tls_certificate", "plain_http"])]
    tls: bool,
    /// Use this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key", conflicts_with = "plain_http")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Encrypt nothing, also off loopback, as behind a proxy that does
    #[arg(long)]
    plain_http: bool,
}

impl From<Encryption> for Transport {
    fn from(Encryption { tls, tls_certificate, tls_key, plain_http }: Encryption) -> Self {
        match tls_certificate.zip(tls_key) {
            Some((certificate, key)) => Self::Files { certificate, key },
            None if tls => Self::Generated,
            None if plain_http => Self::Plain,
            None => Self::Automatic,
        }
    }
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, such as 127.0.0.1:7420")
}

/// Serves until a signal comes. With a `machine`, this one is also a node.
pub(crate) async fn run(arguments: Arguments, machine: Option<MachineArguments>) -> Result<()> {
    let signals = Signals::listen()?;
    // Once this is caught, a limit on file size fails a write as a full disk does.
    let _file_too_large = signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).into_diagnostic()?;
    let config = arguments.config.as_deref().map(config::read).transpose()?;
    let queue_flag = config.as_ref().and_then(queue_flag).unwrap_or_default();
    let home = home::create()?;
    let mut options = options(&home, arguments.store);
    options.listen = arguments.listen;
    options.transport = arguments.encryption.into();
    options.retention = arguments.retention;
    options.notify = arguments.notify.filter(|command| !command.trim().is_empty());
    options.config = config;
    options.admin_token = home::admin_token()?;
    let is_first_start = options.admin_token.is_none() && options.config.is_none();
    let first_config = arguments.first_config.filter(|_| is_first_start);
    let first_config = first_config.as_deref().map(config::read).transpose()?;
    let socket = arguments.login_socket.as_deref().map(login::Socket::bind).transpose()?;
    let (server, contact) = start(options).await?;
    if let Some(config) = first_config {
        first_config::offer(&contact, &config).await?;
    }
    contact.publish(&home)?;
    // `systemctl start` waits for this, so the next command finds the server.
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that the server is ready");
    }
    let (address, folder) = (server.address(), home.display());
    print::note(format_args!("allot listens on {address}, with its state in {folder}"));

    let serving = async {
        match machine {
            Some(machine) => {
                let command = format!("allot run {queue_flag}-- hostname");
                print::note(format_args!("in another terminal, try `{command}`, or `allot open`"));
                serve_as_node(machine, &contact, &home, &signals).await
            }
            None => {
                signals.first().await;
                Ok(())
            }
        }
    };
    let logins = async {
        match &socket {
            Some(socket) => socket.serve(vec![contact.clone()]).await,
            None => std::future::pending().await,
        }
    };
    let served = tokio::select! {
        served = serving => served,
        never = logins => match never {},
    };
    let withdrawn = contact.withdraw(&home);
    tokio::select! {
        () = server.shutdown() => print::note("stopped; any running tasks run on"),
        () = signals.second() => {}
    }
    served.and(withdrawn)
}

async fn serve_as_node(
    machine: MachineArguments,
    contact: &Contact,
    home: &Path,
    signals: &Signals,
) -> Result<()> {
    let (client, Contact { server, token }) = (Client::of(contact.clone()), contact.clone());
    let options = machine.beside_server(server, token, home);
    let (name, before) = (options.node.name.clone(), shrinkage::nodes(&client).await);
    let comparing = async {
        shrinkage::report(&client, &name.unwrap_or_else(allot_agent::host_name), before).await;
        std::future::pending().await
    };
    tokio::select! {
        served = agent::serve(options, signals.first()) => served,
        never = comparing => never,
    }
}

/// What a first job needs in order to find a queue, if there is no default one.
fn queue_flag(config: &Config) -> Option<String> {
    let has_default = config.queues.iter().any(|queue| queue.name == DEFAULT);
    let first = config.queues.first().filter(|_| !has_default && config.placement_rules.is_empty());
    let lineage = std::iter::successors(Some(first?), |queue| queue.queues.first());
    Some(format!("--queue {} ", Vec::from_iter(lineage.map(|queue| &*queue.name)).join(".")))
}

/// For a server whose admin is the user who runs it.
pub(crate) fn options(home: &Path, store: Option<String>) -> Options {
    let id = Uid::effective();
    let user = User::from_uid(id).ok().flatten().map_or_else(|| id.to_string(), |user| user.name);
    Options::new(values::store_address(home, store), user)
}

pub(crate) async fn start(options: Options) -> Result<(Server, Contact)> {
    let server = Server::start(options).await.map_err(|error| match error {
        Error::Listen { .. } => {
            miette!(
                help = "unless allot already runs there, choose another with --listen",
                "{error}"
            )
        }
        _ => Report::from_err(error),
    })?;
    let contact = Contact { server: server.url(), token: server.admin_token().to_owned() };
    Ok((server, contact))
}
