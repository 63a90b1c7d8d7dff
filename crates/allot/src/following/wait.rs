//! `allot wait`

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use allot_client::Client;
use allot_model::api::JobSummary;
use allot_model::{JobId, JobState};
use futures_util::{StreamExt, TryStreamExt, stream};
use miette::Result;
use reqwest::Method;

use crate::following::progress::Progress;
use crate::following::which::Which;
use crate::terminal::print::{self, Format};
use crate::terminal::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids or names
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<Which>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(Arguments { jobs, format }: Arguments) -> Result<ExitCode> {
    let client = Client::default();
    // A server that goes away later is waited for, but one that was never there is an error.
    client.send(Method::GET, "/identity", |request| request).await?;
    let jobs: Vec<_> = stream::iter(jobs).then(|job| job.find(&client)).try_collect().await?;
    if print::BARS.is_hidden() {
        print::note(format_args!("waiting for {}", words::count(jobs.len() as u64, "job")));
    }
    let mut progress = Progress::default();
    let jobs = until_over(&client, &jobs, |job| progress.update(job)).await?;
    drop(progress);
    format.print(&jobs, || {
        jobs.iter().map(words::verdict).for_each(print::note);
        Ok(())
    })?;
    let all_succeeded = jobs.iter().all(|job| job.state == JobState::Succeeded);
    Ok(if all_succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Says how each job ended that did not succeed. If there is one, gives the status to exit with.
pub(crate) fn report_failures(jobs: &[JobSummary]) -> Option<ExitCode> {
    let unsuccessful = || jobs.iter().filter(|job| job.state != JobState::Succeeded);
    unsuccessful().map(words::verdict).for_each(print::note);
    // A job that failed tells more than one that was cancelled for coming after it.
    let failure = unsuccessful().find_map(|job| u8::try_from(job.exit_status?).ok());
    let has_failed = unsuccessful().next().is_some();
    has_failed.then(|| ExitCode::from(failure.unwrap_or(1).max(1)))
}

/// Shows `observe` each change until the jobs are final and their processes gone. Gives them in
/// the order of their ids.
pub(crate) async fn until_over(
    client: &Client,
    jobs: &[JobId],
    mut observe: impl FnMut(&JobSummary),
) -> Result<Vec<JobSummary>> {
    let jobs = BTreeSet::from_iter(jobs.iter().copied());
    let mut stream = client.watch(jobs.iter().copied().collect());
    let mut over = BTreeMap::new();
    while over.len() < jobs.len() {
        let job: JobSummary = stream.next().await?;
        observe(&job);
        if job.state.is_final() && job.counts.running == 0 {
            over.insert(job.id, job);
        }
    }
    Ok(over.into_values().collect())
}
