//! `allot attach`, and how `allot shell` stays with its job.

use std::process::ExitCode;

use allot_client::Client;
use allot_model::api::Job;
use allot_model::{DEFAULT_DETACHED_LIMIT, JobId, JobSpec};
use miette::{Result, bail};

use crate::following::which::Which;
use crate::following::{cancel, wait};
use crate::interactive::console::{Console, Parting};
use crate::terminal::signals::Signals;
use crate::terminal::{print, words};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, or a name that only one unfinished job has
    job: Which,
}

pub(crate) async fn run(Arguments { job }: Arguments) -> Result<ExitCode> {
    let client = Client::default();
    let id = job.find_only(&client).await?;
    let Job { summary, spec, .. } = client.get(&format!("/jobs/{id}")).await?;
    if summary.state.is_final() {
        bail!(help = format!("`allot logs {id}` has its output"), "{}", words::verdict(&summary));
    } else if !spec.tty {
        let help = format!("`allot exec {id} --tty -- bash` opens one in it");
        bail!(help = help, "job {id} has no terminal");
    }
    stay(&client, (id, &spec), &Signals::listen_as_terminal()?, Unused::Keep).await
}

/// What becomes of a job whose user leaves before it has had a terminal.
#[derive(PartialEq, Eq)]
pub(crate) enum Unused {
    Keep,
    Cancel,
}

/// A signal only detaches, since it mostly means that the user's own connection is lost.
pub(crate) async fn stay(
    client: &Client,
    (id, spec): (JobId, &JobSpec),
    signals: &Signals,
    unused: Unused,
) -> Result<ExitCode> {
    let mut console = Console::new(client, id, true, false);
    let parting = tokio::select! {
        parting = console.attend() => parting?,
        () = signals.first() => Parting::Detached,
    };
    let leaving = async {
        match parting {
            Parting::JobIsOver => return conclude(client, id).await,
            Parting::Detached if unused == Unused::Cancel && !console.has_attached() => {
                cancel::insist(client, &[id]).await?;
            }
            Parting::Detached => tell_way_back(id, spec),
        }
        Ok(ExitCode::SUCCESS)
    };
    let status = tokio::select! {
        status = leaving => status?,
        () = signals.second() => ExitCode::FAILURE,
    };
    Ok(signals.status().unwrap_or(status))
}

pub(crate) fn tell_way_back(id: JobId, spec: &JobSpec) {
    let limit = spec.detached_limit.unwrap_or(DEFAULT_DETACHED_LIMIT);
    print::aside("");
    print::note(format_args!(
        "job {id} goes on, and ends unless `allot attach {id}` returns to it within {limit}"
    ));
}

async fn conclude(client: &Client, id: JobId) -> Result<ExitCode> {
    let ended = wait::until_over(client, &[id], |_| {}).await?;
    Ok(wait::report_failures(&ended).unwrap_or(ExitCode::SUCCESS))
}
