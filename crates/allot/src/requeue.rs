//! `allot requeue`

use std::process::ExitCode;

use allot_model::api::JobSummary;
use miette::Result;

use crate::client::{Client, Failure};
use crate::print::{self, Format};
use crate::which::Which;
use crate::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Ids, or names that only one unfinished job has
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<Which>,
    #[command(flatten)]
    format: Format,
}

/// One job that is refused does not keep the others from it.
pub(crate) async fn run(Arguments { jobs, format }: Arguments) -> Result<ExitCode> {
    let (client, mut requeued, mut status) = (Client::default(), Vec::new(), ExitCode::SUCCESS);
    for job in jobs {
        let route = format!("/jobs/{}/requeue", job.find_only(&client).await?);
        match client.post::<JobSummary>(&route, &()).await {
            Ok(summary) => requeued.push(summary),
            Err(refusal @ Failure::Refused(_)) => status = print::failure(&refusal.into()),
            Err(failure) => return Err(failure.into()),
        }
    }
    format.print(&requeued, || {
        for job in &requeued {
            print::note(format_args!("{} is requeued", words::job(job)));
        }
        Ok(())
    })?;
    Ok(status)
}
