//! `allot config`

mod dry_run;
mod futile;
mod import;
mod init;
mod kube;
mod overbooking;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use allot_client::Client;
use allot_import::Source;
use allot_kube::Checked;
use allot_model::YamlFile;
use allot_model::api::Paging;
use allot_model::{Config, DEFAULT, QueueConfig, QueueStatus};
use miette::{IntoDiagnostic, Result, bail};
use reqwest::Method;

use crate::terminal::print::{self, BadUsage, Format};
use crate::terminal::words;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a commented starting file, with the settings that suit most labs
    Init {
        /// A file that does not exist yet [default: stdout]
        file: Option<PathBuf>,
    },
    /// Check a configuration file; needs no server
    Check {
        /// A YAML or JSON file, or `-` for stdin [default: stdin, unless it is a terminal]
        file: Option<PathBuf>,
        /// Read it as `allot kube` does; a ConfigMap or YuniKorn's queues.yaml always is
        #[arg(long)]
        kube: bool,
        /// Check a list of windows for `allot kube`, alone or with the configuration
        #[arg(long, value_name = "FILE")]
        windows: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Replace the server's configuration, at once and whole
    Apply {
        /// A YAML or JSON file, or `-` for stdin
        file: PathBuf,
        /// Say what would change, evictions included, and apply nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print the server's configuration, or a file's, with defaults filled in
    Show {
        /// A YAML or JSON file, or `-` for stdin
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Translate the queues of YARN, YuniKorn, YTsaurus or Slurm
    Import(import::Arguments),
}

pub(crate) async fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { file: None, windows: Some(windows), format, .. } => {
            kube::check_windows(&windows, &format)
        }
        Command::Check { file: None, .. } if io::stdin().is_terminal() => {
            let advice = "name a file, as in `allot config check cluster.yaml`, or pipe one in";
            Err(BadUsage(advice.to_owned()).into())
        }
        Command::Check { file, kube, windows, format } => {
            let source = Source::open(file.as_deref().unwrap_or(Path::new("-")))?;
            if kube || windows.is_some() || Checked::is_only_for_kube(&source) {
                return kube::check(&source, windows.as_deref(), &format);
            }
            let file = yaml(&source)?;
            let config = checked(&file)?;
            if file.parse::<Config>()?.is_none() {
                print::note("warning: the file is empty, and `config apply` would refuse it");
            }
            format.print(&config, || {
                print::text(format_args!("{} is valid: {}", file.name(), contents(&config)))
            })
        }
        Command::Apply { file, dry_run, format } => {
            apply(&Source::open(&file)?, dry_run, &format).await
        }
        Command::Init { file } => init::run(file.as_deref()),
        Command::Import(arguments) => import::run(&arguments),
        Command::Show { file, format } => {
            let config = match file {
                Some(file) => read(&file)?,
                None => Client::default().get("/config").await?,
            };
            format.print(&config, || {
                config.to_yaml().into_diagnostic()?.lines().try_for_each(print::text)
            })
        }
    }
}

pub(crate) fn read(path: &Path) -> Result<Config> {
    checked(&yaml(&Source::open(path)?)?)
}

fn yaml(source: &Source) -> Result<YamlFile> {
    Ok(YamlFile::read(&source.name, &source.bytes[..])?)
}

fn checked(file: &YamlFile) -> Result<Config> {
    let config = file.config()?;
    warn_of(&config);
    Ok(config)
}

fn warn_of(config: &Config) {
    for warning in overbooking::warnings(config).into_iter().chain(futile::warnings(config)) {
        print::note(format_args!("warning: {warning}"));
    }
}

async fn apply(source: &Source, dry_run: bool, format: &Format) -> Result<()> {
    let client = Client::default();
    if Checked::is_only_for_kube(source) {
        if !kube::is_behind(&client).await? {
            let help = "`allot config import` translates YuniKorn's queues";
            bail!(help = help, "{} is for `allot kube`, and not for a server", source.name);
        }
        return kube::apply(&client, source, dry_run, format).await;
    }
    let file = &yaml(source)?;
    // A generator that failed leaves an empty file, and applying that would remove every queue.
    if file.parse::<Config>()?.is_none() {
        bail!(help = "for the default configuration, write `{}`", "the file is empty");
    }
    let config = &file.config()?;
    if kube::is_behind(&client).await? {
        return kube::apply(&client, source, dry_run, format).await;
    }
    warn_of(config);
    if dry_run {
        return dry_run::run(&client, config, format).await;
    }
    client.send(Method::PUT, "/config", |request| request.json(config)).await?;
    print::note(format_args!("applied: {}", contents(config)));
    let queues: Vec<QueueStatus> = client.list("/queues", &Paging::default()).await?;
    let draining = queues.iter().filter(|queue| queue.draining).map(|queue| &queue.name);
    for queue in draining.collect::<BTreeSet<_>>() {
        print::note(format_args!("{queue} takes no new job, and goes when its jobs have ended"));
    }
    format.print(config, || Ok(()))
}

fn contents(config: &Config) -> String {
    fn count(queues: &[QueueConfig]) -> u64 {
        queues.iter().map(|queue| 1 + count(&queue.queues)).sum()
    }
    let named = config.partitions.iter().filter(|partition| partition.name != DEFAULT).count();
    let queues = words::count(count(&config.queues).max(1), "queue");
    format!("{queues}, {}", words::count(named as u64 + 1, "partition"))
}
