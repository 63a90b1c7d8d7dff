//! `allot scale`

use allot_client::Client;
use allot_model::MAX_TASKS;
use allot_model::api::{JobSummary, Scale};
use miette::Result;

use crate::following::which::Which;
use crate::terminal::print::{self, Format};
use crate::terminal::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, or a name that only one unfinished job has
    job: Which,
    /// Its new number of tasks. The highest-numbered go first
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_TASKS)))]
    tasks: u32,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(Arguments { job, tasks, format }: Arguments) -> Result<()> {
    let client = Client::default();
    let route = format!("/jobs/{}/scale", job.find_only(&client).await?);
    let job: JobSummary = client.post(&route, &Scale { tasks }).await?;
    format.print(&job, || {
        print::note(format_args!("{} has {}", words::job(&job), words::count(job.tasks, "task")));
        Ok(())
    })
}
