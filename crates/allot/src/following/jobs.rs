//! `allot jobs`

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::ops::Range;

use allot_client::Client;
use allot_model::api::{Allocation, JobFilter, JobSummary};
use allot_model::{GPU, Time};
use miette::Result;

use crate::following::choice::Filter;
use crate::terminal::print::{self, Format, Table};
use crate::terminal::{meters, moment, records, words};

const HEADINGS: [&str; 16] = [
    ">ID",
    "NAME",
    "QUEUE",
    "USER",
    "STATE",
    ">RUNNING",
    ">DONE",
    ">AGE",
    ">TIME",
    ">LEFT",
    ">GPUS",
    "NODES",
    ">CPU USED",
    ">MEMORY USED",
    ">GPU USED",
    "REASON",
];
/// The places in `HEADINGS` of the columns that are not always shown.
const ROOM_COLUMNS: Range<usize> = 9..12;
const USE_COLUMNS: Range<usize> = 12..15;
const NODES_NAMED: usize = 2;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Also list jobs that have ended
    #[arg(short, long)]
    all: bool,
    /// Also list jobs that have ended since this long ago, or this date
    #[arg(long, value_name = "WHEN", value_parser = moment::parse)]
    since: Option<Time>,
    /// Show time left, GPUs, nodes and use [default: on a terminal that has the room]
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
        print::line(if wide { table_without(&jobs, &[]) } else { table_that_fits(&jobs) })?;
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
fn table_that_fits(jobs: &[JobSummary]) -> Table {
    let columns = crossterm::terminal::size().ok().filter(|_| io::stdout().is_terminal());
    let fitting = |(columns, _)| {
        let mut tables = [&[][..], &[USE_COLUMNS]].into_iter().map(|it| table_without(jobs, it));
        tables.find(|table| table.width_with_last_heading() <= columns)
    };
    columns.and_then(fitting).unwrap_or_else(|| table_without(jobs, &[ROOM_COLUMNS, USE_COLUMNS]))
}

/// With the columns of use, and without those of time left, GPUs and nodes.
pub(crate) fn table(jobs: &[JobSummary]) -> Table {
    table_without(jobs, &[ROOM_COLUMNS])
}

/// The columns of use are also left out if no job is measured.
fn table_without(jobs: &[JobSummary], hidden: &[Range<usize>]) -> Table {
    fn shown<T: Copy>(all: [T; HEADINGS.len()], hidden: &[Range<usize>]) -> Vec<T> {
        let is_shown = |at: &usize| !hidden.iter().any(|columns| columns.contains(at));
        (0..all.len()).filter(is_shown).map(|at| all[at]).collect()
    }
    let mut hidden = hidden.to_vec();
    if jobs.iter().all(|job| job.measured.is_none()) {
        hidden.push(USE_COLUMNS);
    }
    let (mut table, now) = (Table::new(&shown(HEADINGS, &hidden)), words::now());
    for job in jobs {
        let has = job.allocation.as_ref();
        let done = format!("{}/{}", job.counts.succeeded, job.tasks);
        let level = |(resource, gauge): (_, Option<_>)| Some(meters::level(resource, gauge?));
        let [cpu, memory, gpu] =
            job.measured.map(|it| meters::gauges(&it).map(level)).unwrap_or_default();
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
            &words::or_dash(cpu),
            &words::or_dash(memory),
            &words::or_dash(gpu),
            &job.message.clone().unwrap_or_else(|| words::name(job.reason)),
        ];
        table.row(&shown(cells, &hidden));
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
