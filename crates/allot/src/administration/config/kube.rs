//! `allot config`, for the files of `allot kube`

use std::path::Path;

use allot_client::Client;
use allot_import::Source;
use allot_kube::Checked;
use allot_model::api::Identity;
use miette::{Result, bail};

use super::{contents, dry_run, warn_of};
use crate::terminal::print::{self, Format};
use crate::terminal::words;

/// Whether it is `allot kube` that answers, and not a server.
pub(super) async fn is_behind(client: &Client) -> Result<bool> {
    Ok(client.get::<Identity>("/identity").await?.read_only)
}

pub(super) fn check(source: &Source, windows: Option<&Path>, format: &Format) -> Result<()> {
    let mut checked = read(source)?;
    if let Some(windows) = windows {
        checked.windows = Checked::read_windows(&Source::open(windows)?)?;
    }
    let (queues, windows) = (contents(&checked.config), checked.windows.len() as u64);
    let summary = format!("{queues}, {}", words::count(windows, "window"));
    format.print(&checked.config, || say_valid(source, &summary))
}

pub(super) fn check_windows(path: &Path, format: &Format) -> Result<()> {
    let source = Source::open(path)?;
    let windows = Checked::read_windows(&source)?;
    format.print(&windows, || say_valid(&source, &words::count(windows.len() as u64, "window")))
}

pub(super) async fn apply(
    client: &Client,
    source: &Source,
    is_dry_run: bool,
    format: &Format,
) -> Result<()> {
    if !is_dry_run {
        let help = "change it there; --dry-run says what that would do";
        bail!(help = help, "`allot kube` takes its configuration from its ConfigMap or file");
    }
    let Checked { config, windows, .. } = read(source)?;
    if !windows.is_empty() {
        print::note("the windows are valid, but a dry run goes by those in force");
    }
    dry_run::run(client, &config, format).await
}

fn read(source: &Source) -> Result<Checked> {
    let checked = Checked::read(source)?;
    for note in &checked.notes {
        print::note(format_args!("warning: {note}"));
    }
    warn_of(&checked.config);
    Ok(checked)
}

fn say_valid(source: &Source, summary: &str) -> Result<()> {
    print::text(format_args!("{} is valid for `allot kube`: {summary}", source.name))
}
