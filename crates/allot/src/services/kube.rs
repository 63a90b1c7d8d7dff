//! `allot kube`

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use allot_client::home::{self, Contact};
use allot_kube::{ConfigSource, DeviceResource, Driver, Error, Options, Settings};
use allot_model::Span;
use clap::builder::NonEmptyStringValueParser;
use miette::{IntoDiagnostic, Report, Result, miette};

use crate::terminal::print;
use crate::terminal::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Queues in allot's or YuniKorn's format, read again when the file changes [default: one
    /// queue for each namespace]
    #[arg(long, value_name = "FILE", conflicts_with = "config_map")]
    config: Option<PathBuf>,
    /// A list of windows, read again when the file changes
    #[arg(long, value_name = "FILE", conflicts_with = "config_map")]
    windows: Option<PathBuf>,
    /// Both from a ConfigMap in the scheduler's namespace
    #[arg(long, value_name = "NAME")]
    config_map: Option<String>,
    /// Schedule the pods that have this schedulerName. Of several, the first names the Lease
    #[arg(long, value_name = "NAME", default_value = "allot", value_delimiter = ',')]
    scheduler_name: Vec<String>,
    /// [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve the read routes and the page, in plain HTTP; port 0 takes any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7420")]
    listen: SocketAddr,
    /// The address at which other replicas reach this one, to pass readers on while it leads
    #[arg(long, value_name = "IP", env = "ALLOT_ADVERTISE")]
    advertise: Option<IpAddr>,
    /// Let people in who show a Kubernetes token for this audience
    #[arg(long, value_name = "AUDIENCE", default_value = "allot", value_parser = NonEmptyStringValueParser::new())]
    token_audience: String,
    /// The label that names a node's partition
    #[arg(long, value_name = "LABEL", default_value = "allot/partition")]
    partition_label: String,
    /// How long a gang may be bound only in part before it is rolled back
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    bind_timeout: Span,
    /// How long a borrower's disruption budget may delay a guarantee, before the borrower's pod is
    /// deleted [default: for ever]
    #[arg(long, value_name = "DURATION")]
    disruption_budget_timeout: Option<Span>,
    /// How long a gang that has lost pods waits for room for their replacements before it lets go
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    repair_timeout: Span,
    /// How long after a leader's last sign of life another replica takes over
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    lease_duration: Span,
    /// What a driver's devices, or with DRIVER/TYPE those of one type, count as in queues; with no
    /// resource, as nothing [default: gpu for a driver named gpu.*, else the driver's name]
    #[arg(long = "device-resource", value_name = "DRIVER=RESOURCE")]
    device_resources: Vec<DeviceResource>,
    /// Record no Event for a pod that is bound
    #[arg(long)]
    no_scheduled_events: bool,
    /// Show autoscalers the pods that a waiting gang has yet to make, by pods that never run
    #[arg(long)]
    placeholder_pods: bool,
    /// Tell autoscalers to leave the nodes on which room is kept
    #[arg(long)]
    annotate_nodes: bool,
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let signals = Signals::listen()?;
    let home = home::create()?;
    let given = std::env::var("ALLOT_TOKEN").ok().map(|token| token.trim().to_owned());
    let files = ConfigSource::Files { config: arguments.config, windows: arguments.windows };
    let mut names = arguments.scheduler_name.into_iter();
    let options = Options {
        settings: Settings {
            name: names.next().unwrap_or_default(),
            other_names: names.collect(),
            partition_label: arguments.partition_label,
            bind_timeout: arguments.bind_timeout.max(Span::from_seconds(1)),
            disruption_budget_timeout: arguments.disruption_budget_timeout,
            device_resources: arguments.device_resources,
            repair_timeout: arguments.repair_timeout.max(Span::from_seconds(1)),
            scheduled_events: !arguments.no_scheduled_events,
            makes_placeholders: arguments.placeholder_pods,
            annotates_nodes: arguments.annotate_nodes,
            namespace: String::new(),
            own_pod: std::env::var("ALLOT_POD_NAME").ok().zip(std::env::var("ALLOT_POD_UID").ok()),
        },
        kubeconfig: arguments.kubeconfig,
        config: arguments.config_map.map_or(files, ConfigSource::ConfigMap),
        listen: arguments.listen,
        advertise: arguments.advertise,
        token: given.filter(|token| !token.is_empty()),
        token_audience: arguments.token_audience,
        lease_duration: arguments.lease_duration,
    };
    let driver = Driver::start(options).await.map_err(|error| match error {
        Error::Config(error) => Report::new(error),
        Error::NoCluster(_) => miette!(help = "name a file with --kubeconfig", "{error}"),
        Error::Listen { .. } => miette!(help = "choose another address with --listen", "{error}"),
        Error::Failed => Report::from_err(error),
    })?;
    let mut address = driver.address();
    print::note(format_args!("allot listens on {address}"));
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let contact = Contact { server: format!("http://{address}"), token: driver.token().to_owned() };
    contact.publish(&home)?;
    let scheduled = driver.run(Box::pin(signals.first())).await.into_diagnostic();
    scheduled.and(contact.withdraw(&home))
}
