//! `allot cancel`

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use allot_client::{Client, Failure};
use allot_model::api::{Change, JobSummary};
use allot_model::{JobId, JobState};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use miette::Result;

use crate::following::change;
use crate::following::choice::Choice;
use crate::terminal::{print, words};

/// The server stores requests that come together in one commit.
const REQUESTS_AT_ONCE: usize = 32;

/// One job that is refused does not save the others.
pub(crate) async fn run(choice: Choice) -> Result<ExitCode> {
    // Whole jobs go by the route that every release of the server has.
    let Choice { jobs, format, .. } = match choice {
        Choice { task: None, .. } if !choice.jobs.is_empty() => choice,
        _ => return change::run(Change::Cancel, choice).await,
    };
    let client = Client::default();
    let jobs: Vec<_> = stream::iter(jobs).then(|job| job.find_only(&client)).try_collect().await?;
    let (mut answers, mut status) = (Vec::new(), ExitCode::SUCCESS);
    let mut requests = each_job(&jobs, |job| cancel(&client, job));
    while let Some(answer) = requests.next().await {
        match answer {
            Ok(summary) => answers.push(summary),
            Err(refusal @ Failure::Refused(_)) => status = print::failure(&refusal.into()),
            Err(failure) => return Err(failure.into()),
        }
    }
    answers.sort_by_key(|job| job.id);
    format.print(&answers, || {
        for job in &answers {
            let already = if job.state == JobState::Cancelled { "" } else { "had already " };
            print::note(format_args!("{} {already}{}", words::job(job), words::name(job.state)));
        }
        Ok(())
    })?;
    Ok(status)
}

/// Cancels all of `jobs`, however long the server is away.
pub(crate) async fn insist(client: &Client, jobs: &[JobId]) -> Result<()> {
    let persist = |job| client.persist(Duration::MAX, async move || cancel(client, job).await);
    Ok(each_job(jobs, persist).map_ok(drop).try_collect().await?)
}

/// Later jobs go first, lest they start in the room that earlier ones leave.
fn each_job<F: Future>(
    jobs: &[JobId],
    request: impl FnMut(JobId) -> F,
) -> impl Stream<Item = F::Output> {
    let jobs = BTreeSet::from_iter(jobs.iter().copied());
    stream::iter(jobs.into_iter().rev()).map(request).buffered(REQUESTS_AT_ONCE)
}

async fn cancel(client: &Client, job: JobId) -> Result<JobSummary, Failure> {
    client.post(&format!("/jobs/{job}/cancel"), &()).await
}
