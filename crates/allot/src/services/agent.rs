//! `allot agent`, and the agent that `allot up` and `allot run --local` bring along.

mod containers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_agent::{
    Cgroups, HealthOptions, LogOptions, NodeOptions, Options, SlotOptions, TaskOptions,
};
use allot_client::home::{self, Contact, NoContact};
use allot_model::{DEFAULT, Invalid, MEMORY, Resources, Span, parse_amount};
use clap::builder::RangedI64ValueParser;
use clap::{Args, Parser, value_parser};
use miette::{IntoDiagnostic, Result};
use tokio::time::{Instant, sleep};

use self::containers::ContainerArguments;

const SERVER_START: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The hidden subcommand that must lead to [`keep`].
pub(crate) const KEEP: &str = "keep";
/// The hidden subcommand that must lead to [`allot_agent::list_gpus`].
pub(crate) const LIST_GPUS: &str = "list-gpus";
/// The one that must lead to [`allot_agent::read_gpus`].
pub(crate) const READ_GPUS: &str = "read-gpus";

#[derive(Args)]
pub(crate) struct Arguments {
    /// The server's address, or several with commas between [default: the server on this machine]
    #[arg(long, value_name = "URL", env = "ALLOT_SERVER", value_delimiter = ',')]
    server: Vec<String>,
    #[command(flatten)]
    machine: MachineArguments,
}

// All that describes this machine as a node. `allot up` takes these too.
#[derive(Parser)]
pub(crate) struct MachineArguments {
    /// The node's name [default: the host name]
    #[arg(long, help_heading = "Node")]
    pub(crate) name: Option<String>,
    /// The name or address at which a gang's other tasks reach it [default: the host name]
    #[arg(long, help_heading = "Node")]
    host: Option<String>,
    /// The partition that it joins
    #[arg(long, default_value = DEFAULT, help_heading = "Node")]
    partition: String,
    /// What it offers, such as cpu=8,gpu=2. CPUs, memory and GPUs are detected unless named
    #[arg(long, help_heading = "Node")]
    pub(crate) resources: Option<Resources>,
    /// CPU and memory to leave to the system, such as cpu=2,memory=4Gi
    #[arg(long, value_name = "RESOURCES", help_heading = "Node")]
    keep_back: Option<Resources>,
    /// A label for jobs to select it by
    #[arg(long, value_name = "KEY=VALUE", value_parser = label, help_heading = "Node")]
    label: Vec<(String, String)>,
    /// Keep off jobs that do not tolerate this
    #[arg(long, help_heading = "Node")]
    taint: Vec<String>,

    /// How many tasks run at once at most [default: 4 per CPU]
    #[arg(long, value_name = "N", value_parser = count(), help_heading = "Slots")]
    pub(crate) slots: Option<u32>,
    /// A shell command that must succeed for each slot before it is offered. It sees ALLOT_SLOT
    #[arg(long, value_name = "COMMAND", help_heading = "Slots")]
    slot_setup: Option<String>,
    /// How many slots are prepared at once
    #[arg(long, value_name = "N", default_value = "4", value_parser = count())]
    #[arg(help_heading = "Slots")]
    slot_concurrency: u32,
    /// How long preparing one slot may take
    #[arg(long, value_name = "DURATION", default_value = "5m", help_heading = "Slots")]
    slot_timeout: Span,

    /// Run root's jobs, as root
    #[arg(long, help_heading = "Tasks")]
    allow_root: bool,
    /// Run everybody's jobs as this one user
    #[arg(long, value_name = "USER", help_heading = "Tasks")]
    run_as: Option<String>,
    /// Where tasks' scratch folders are made [default: TMPDIR, or /tmp, or /var/tmp if that is a tmpfs]
    #[arg(long, value_name = "FOLDER", help_heading = "Tasks")]
    scratch: Option<PathBuf>,
    /// The cgroup under which tasks' cgroups are made [default: the agent's own]
    #[arg(long, value_name = "PATH", help_heading = "Tasks")]
    cgroup: Option<PathBuf>,
    /// Make no cgroups, and so enforce no CPU, memory or process limit
    #[arg(long, conflicts_with = "cgroup", help_heading = "Tasks")]
    no_cgroups: bool,
    /// How many processes and threads one task may have
    #[arg(long, value_name = "N", default_value = "8192", value_parser = count())]
    #[arg(help_heading = "Tasks")]
    max_processes: u32,
    /// Give a task of whole CPUs its own, near its GPUs. Other tasks share the rest
    #[arg(long, help_heading = "Tasks")]
    pin_cpus: bool,
    /// Let a task open only its own GPUs. It needs root
    #[arg(long, conflicts_with = "no_cgroups", help_heading = "Tasks")]
    fence_gpus: bool,
    /// How often to measure the CPU, memory and GPUs that tasks use
    #[arg(long, value_name = "DURATION", default_value = "5s", help_heading = "Tasks")]
    measure_every: Span,

    /// A shell command to run at intervals. While it fails, the node takes no work
    #[arg(long, value_name = "COMMAND", help_heading = "Health")]
    health_command: Option<String>,
    /// The pause between its runs
    #[arg(long, value_name = "DURATION", default_value = "30s", requires = "health_command")]
    #[arg(help_heading = "Health")]
    health_interval: Span,
    /// How long it may take before that counts as failing
    #[arg(long, value_name = "DURATION", default_value = "1m", requires = "health_command")]
    #[arg(help_heading = "Health")]
    health_timeout: Span,

    /// How much of one attempt's output is kept. The oldest goes first
    #[arg(long, value_name = "SIZE", default_value = "64Mi", value_parser = size)]
    #[arg(help_heading = "Logs")]
    log_size: u64,
    /// How much output of ended attempts is kept in all
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = size)]
    #[arg(help_heading = "Logs")]
    log_total: u64,
    /// How long an ended attempt's output is kept
    #[arg(long, value_name = "DURATION", default_value = "7d", help_heading = "Logs")]
    log_retention: Span,

    #[command(flatten)]
    containers: ContainerArguments,
}

impl Default for MachineArguments {
    fn default() -> Self {
        Self::parse_from(["allot"])
    }
}

impl MachineArguments {
    /// For an agent beside its own server, which runs its own user's work even if that is root.
    /// Set `ephemeral` on the result if tasks are to end with this process.
    pub(crate) fn beside_server(mut self, server: String, token: String, home: &Path) -> Options {
        self.allow_root = true;
        self.into_options(vec![server], token, home)
    }

    fn for_servers(self, contacts: Vec<Contact>, home: &Path) -> Options {
        let token = contacts.first().map(|contact| contact.token.clone()).unwrap_or_default();
        self.into_options(contacts.into_iter().map(|contact| contact.server).collect(), token, home)
    }

    fn into_options(self, servers: Vec<String>, token: String, home: &Path) -> Options {
        Options {
            servers,
            token,
            locate: None,
            directory: home.join("nodes"),
            keeper_subcommand: KEEP,
            gpu_subcommand: LIST_GPUS,
            probe_subcommand: READ_GPUS,
            ephemeral: false,
            node: NodeOptions {
                name: self.name,
                host: self.host,
                partition: self.partition,
                resources: self.resources.unwrap_or_default(),
                keep_back: self.keep_back.unwrap_or_default(),
                labels: self.label.into_iter().collect(),
                taints: self.taint,
            },
            slots: SlotOptions {
                count: self.slots,
                concurrency: self.slot_concurrency,
                timeout: self.slot_timeout.into(),
                setup: self.slot_setup,
            },
            tasks: TaskOptions {
                allow_root: self.allow_root,
                run_as: self.run_as,
                scratch: self.scratch,
                cgroups: match self.cgroup {
                    Some(parent) => Cgroups::Under(parent),
                    None if self.no_cgroups => Cgroups::Off,
                    None => Cgroups::UnderOwn,
                },
                max_processes: self.max_processes,
                pin_cpus: self.pin_cpus,
                fence_gpus: self.fence_gpus,
                measure_every: self.measure_every.into(),
            },
            health: self.health_command.map(|command| HealthOptions {
                command,
                interval: self.health_interval.into(),
                timeout: self.health_timeout.into(),
            }),
            logs: LogOptions {
                max_bytes: self.log_size,
                max_total_bytes: self.log_total,
                retention: self.log_retention.into(),
            },
            containers: self.containers.into_options(),
        }
    }
}

impl Arguments {
    /// The options for examining this machine. They name no server if there is none to try. If one
    /// was named and cannot be used, its fault comes with them.
    pub(crate) fn for_examination(self) -> Result<(Options, Option<NoContact>)> {
        let (contacts, fault) = match named_servers(&self.server) {
            Ok(named) if named.is_empty() => (Vec::from_iter(Contact::find().ok()), None),
            Ok(named) => (named, None),
            Err(fault) => (Vec::new(), Some(fault)),
        };
        Ok((self.machine.for_servers(contacts, &home::path()?), fault))
    }
}

/// `allot agent`. Its tasks run on when `shutdown` completes.
pub(crate) async fn run(arguments: Arguments, shutdown: impl Future<Output = ()>) -> Result<()> {
    let contacts = match arguments.server.as_slice() {
        [] => vec![local_server().await?],
        named => named_servers(named)?,
    };
    let mut options = arguments.machine.for_servers(contacts, &home::create()?);
    if arguments.server.is_empty() {
        options.locate = Some(|| Contact::find().ok().map(|found| (found.server, found.token)));
    }
    serve(options, shutdown).await
}

fn named_servers(addresses: &[String]) -> Result<Vec<Contact>, NoContact> {
    addresses.iter().map(|address| Contact::of(address)).collect()
}

/// The server of this home, which may have been started a moment ago.
async fn local_server() -> Result<Contact, NoContact> {
    let began = Instant::now();
    loop {
        match Contact::find() {
            Err(NoContact::NoServer) if began.elapsed() < SERVER_START => {
                sleep(POLL_INTERVAL).await
            }
            found => return found,
        }
    }
}

/// Serves until `shutdown` completes or the server turns the node away.
pub(crate) async fn serve(options: Options, shutdown: impl Future<Output = ()>) -> Result<()> {
    allot_agent::run(options, Box::pin(shutdown)).await.into_diagnostic()
}

/// Up to the most processes that Linux can have.
fn count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=1 << 22)
}

fn label(text: &str) -> Result<(String, String), Invalid> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err(Invalid::new("write it like rack=r1")),
    }
}

fn size(text: &str) -> Result<u64, Invalid> {
    let advice = |_| Invalid::new("write it with a unit, like 64Mi or 10Gi");
    parse_amount(MEMORY, text).map_err(advice)
}
