//! A private cluster that lives for one `allot run --local`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use allot_client::Client;
use allot_model::Resources;
use allot_model::api::{Node, Paging};
use miette::{Context, IntoDiagnostic, Result, bail};
use tokio_util::sync::CancellationToken;

use crate::administration::config;
use crate::services::agent::{self, MachineArguments};
use crate::services::server;

const JOIN_POLL: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Private cluster")]
#[group(id = "private")]
pub(crate) struct Arguments {
    /// Run on a private cluster of this machine, which lives only for this command
    #[arg(long)]
    pub(crate) local: bool,
    /// Its configuration
    #[arg(long, value_name = "FILE", requires = "local")]
    config: Option<PathBuf>,
    /// What this machine offers, such as cpu=8,gpu=2 [default: detected]
    #[arg(long, requires = "local")]
    resources: Option<Resources>,
    /// How many tasks run at once at most [default: 4 per CPU]
    #[arg(long, value_name = "N", requires = "local")]
    slots: Option<NonZeroU32>,
}

/// Starts a server and an agent, does `work` on them, and leaves no task or file behind.
pub(crate) async fn with_cluster<T>(
    arguments: Arguments,
    work: impl AsyncFnOnce(&Client) -> Result<T>,
) -> Result<T> {
    let config = arguments.config.as_deref().map(config::read).transpose()?;
    let home = tempfile::Builder::new().prefix("allot-").tempdir();
    let home = home.into_diagnostic().context("cannot make a temporary folder")?;
    let mut options = server::options(home.path(), None);
    options.config = config;
    let (server, contact) = server::start(options).await?;
    let client = Client::of(contact.clone());

    let mut machine = MachineArguments::default();
    machine.resources = arguments.resources;
    machine.slots = arguments.slots.map(NonZeroU32::get);
    let mut options = machine.beside_server(contact.server, contact.token, home.path());
    options.ephemeral = true;
    let stop = CancellationToken::new();
    let agent = async {
        let _stop_the_work = stop.drop_guard_ref();
        agent::serve(options, stop.cancelled()).await
    };
    let work = async {
        let _stop_the_agent = stop.drop_guard_ref();
        stop.run_until_cancelled(async { work(until_joined(&client).await?).await }).await
    };
    let (served, result) = tokio::join!(agent, work);
    server.shutdown().await;
    served?;
    let Some(result) = result else { bail!("the agent stopped") };
    result
}

/// A job submitted before the node has joined would be told that no node can run it.
async fn until_joined(client: &Client) -> Result<&Client> {
    while client.list::<Node>("/nodes", &Paging::default()).await?.is_empty() {
        tokio::time::sleep(JOIN_POLL).await;
    }
    Ok(client)
}
