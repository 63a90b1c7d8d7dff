//! `allot logs`

use std::collections::BTreeSet;
use std::process::ExitCode;

use allot_client::{Client, Stream};
use allot_model::JobId;
use allot_model::api::{Job, LogFilter, LogLine};
use miette::{Result, bail};
use reqwest::Method;

use crate::following::which::Which;
use crate::terminal::relay::{Manner, Origin, Relay};
use crate::terminal::{print, words};

/// A node that is lost with a range of short tasks takes the output of hundreds along.
const MOST_WARNINGS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The job's id or name
    job: Which,
    /// Only this task's output
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Keep printing until the job is over
    #[arg(short, long)]
    follow: bool,
    /// Begin each line with the job's name and the task's number
    #[arg(long)]
    prefix: bool,
}

pub(crate) async fn run(Arguments { job, task, follow, prefix }: Arguments) -> Result<ExitCode> {
    let client = Client::default();
    let job = job.find(&client).await?;
    let Job { summary, indexes, attempts, next_attempts, .. } =
        client.get(&format!("/jobs/{job}")).await?;
    // A job that was scaled down has had tasks beyond its count.
    let highest = attempts.last().map_or(0, |last| last.task).max(summary.tasks.saturating_sub(1));
    if task.is_some_and(|task| task > highest) && next_attempts.is_none() && indexes.is_none() {
        bail!("job {job} has {}, numbered from 0", words::count(summary.tasks, "task"));
    }
    if attempts.is_empty() && summary.state.is_final() {
        print::note(format_args!("job {job} ended before it started; `allot job {job}` says why"));
    } else if attempts.is_empty() && !follow {
        print::note(format_args!("job {job} has not started; `allot why {job}` says why"));
    }
    let manner = Manner {
        whole_lines: task.is_none() && highest > 0,
        prefix: prefix.then_some(summary.name),
        plain_on_terminal: true,
    };
    let is_whole = relay(&client, job, LogFilter { task, follow, tail: None }, manner).await?;
    Ok(if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Copies a job's stdout and stderr to ours, and says whether none of it was missing.
pub(crate) async fn relay(
    client: &Client,
    job: JobId,
    filter: LogFilter,
    manner: Manner,
) -> Result<bool> {
    let route = format!("/jobs/{job}/logs");
    let mut lines = Stream::new(client, Method::GET, route, |request| request.query(&filter));
    let mut relay = Relay::new(manner);
    let mut incomplete = BTreeSet::new();
    loop {
        match lines.next().await? {
            LogLine::Output { task, attempt, stream, offset, data, .. } => {
                relay.pass(Origin { task, attempt, stream }, offset, &data)?;
            }
            LogLine::Missing { task, attempt, message } => {
                let warning = format!("warning: job {job}, task {task}, attempt {attempt}");
                if incomplete.insert((task, attempt, message.clone()))
                    && incomplete.len() <= MOST_WARNINGS
                {
                    print::note(format_args!("{warning}: {message}"));
                }
            }
            LogLine::Cut => {}
            LogLine::End => {
                if let more @ 1.. = incomplete.len().saturating_sub(MOST_WARNINGS) {
                    print::note(format_args!("warning: and {more} more; --task shows each task's"));
                }
                return relay.finish().map(|()| incomplete.is_empty());
            }
        }
    }
}
