//! `allot jobs`

use std::fmt::Display;
use std::io::{self, IsTerminal};

use allot_client::Client;
use allot_model::api::{Allocation, JobFilter, JobSummary};
use allot_model::{GPU, Time};
use miette::Result;

use crate::following::choice::Filter;
use crate::reports::records;
use crate::terminal::print::{self, Format, Table};
use crate::terminal::{moment, words};

const HEADINGS: [&str; 13] = [
    ">ID", "NAME", "QUEUE", "USER", "STATE", ">RUNNING", ">DONE", ">AGE", ">TIME", ">LEFT",
    ">GPUS", "NODES", "REASON",
];
/// Where the columns stand that are shown only if there is room.
const WIDE_COLUMNS: std::ops::Range<usize> = 9..12;
const NODES_NAMED: usize = 2;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also list jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Also list jobs that have ended since this long ago, or this date
    #[arg(long, value_name = "WHEN", value_parser = moment::parse)]
    since: Option<Time>,
    /// Show time left, GPUs and nodes [default: on a terminal that has the room]
    #[arg(short, long)]
    wide: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    filter: Filter,
}

pub(crate) async fn run(Arguments { all, since, wide, format, filter }: Arguments) -> Result<()> {
    let filter = JobFilter::from(filter);
    let is_narrowed = filter != JobFilter::default();
    let filter = JobFilter { all, since, ..filter };
    let client = Client::default();
    let jobs: Vec<JobSummary> = client.list("/jobs", &filter).await?;
    if filter.includes_final() {
        let begins = records::begin(&client).await.map(|it| it.ended_jobs);
        records::note_lack("ended jobs", since, begins);
    }
    format.print(&jobs, || {
        print::line(table_of(&jobs, wide || has_room(&jobs)))?;
        let none = if is_narrowed { "no job matches" } else { "none waits or runs" };
        if jobs.is_empty() && !filter.includes_final() && filter.state.is_none() {
            print::note(format_args!("{none}; --all also lists jobs that have ended"));
        } else if jobs.is_empty() && is_narrowed {
            print::note(none);
        }
        Ok(())
    })
}

/// A pipe keeps the columns that scripts know. A long reason may run over, as it does in either table.
fn has_room(jobs: &[JobSummary]) -> bool {
    let columns = crossterm::terminal::size().ok().filter(|_| io::stdout().is_terminal());
    columns.is_some_and(|(columns, _)| table_of(jobs, true).width_with_last_heading() <= columns)
}

pub(crate) fn table(jobs: &[JobSummary]) -> Table {
    table_of(jobs, false)
}

fn table_of(jobs: &[JobSummary], is_wide: bool) -> Table {
    fn shown<T: Copy>(all: [T; HEADINGS.len()], is_wide: bool) -> Vec<T> {
        let columns = all.into_iter().enumerate();
        columns.filter(|(at, _)| is_wide || !WIDE_COLUMNS.contains(at)).map(|(_, it)| it).collect()
    }
    let (mut table, now) = (Table::new(&shown(HEADINGS, is_wide)), words::now());
    for job in jobs {
        let has = job.allocation.as_ref();
        let done = format!("{}/{}", job.counts.succeeded, job.tasks);
        let cells: [&dyn Display; _] = [
            &job.id,
            &job.name,
            &job.queue,
            &job.user,
            &words::name(job.state),
            &job.counts.running,
            &done,
            &words::span(now - job.submitted),
            &words::or_dash(job.started.map(|started| words::run_time(started, job.ended))),
            &words::or_dash(has.and_then(|it| it.deadline).map(|end| words::span(end - now))),
            &words::or_dash(
                has.and_then(|it| it.resources.get(GPU)).map(|it| words::amount(GPU, it)),
            ),
            &words::or_dash(has.map(nodes)),
            &job.message.clone().unwrap_or_else(|| words::name(job.reason)),
        ];
        table.row(&shown(cells, is_wide));
    }
    table
}

/// As in `n1,n2+6`.
fn nodes(Allocation { nodes, .. }: &Allocation) -> String {
    match nodes.split_at_checked(NODES_NAMED) {
        Some((named, more @ [_, ..])) => format!("{}+{}", named.join(","), more.len()),
        _ => nodes.join(","),
    }
}
