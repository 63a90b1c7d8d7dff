//! `allot export`: the cluster's history as a scenario.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};

use allot_client::{Client, Failure};
use allot_model::api::{ErrorCode, Job, JobFilter, JobSummary, Node, Paging};
use allot_model::{Config, NodeState, Period, Time, printable_json};
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Result, bail};
use serde_json::{Value, json};

use crate::administration::window;
use crate::following::job;
use crate::terminal::print::{self, BARS};
use crate::terminal::{moment, words};

mod history;
mod room;
mod runtimes;
mod windows;

use history::History;
use room::Room;

const PROGRESS: &str = "{bar:30} {human_pos}/{human_len} jobs";
const BUDGETS: &str = "in the replay budgets begin unspent, and weeks and months are counted as if \
    its first day were Thursday, 1 January";
const REQUESTS_AT_ONCE: usize = 16;
/// YAML looks only 1024 characters ahead for the end of a key, unless `?` stands before it.
const MAX_UNMARKED_KEY_BYTES: usize = 1000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only jobs submitted since then: 7d (ago), 2026-01-31 or '2026-01-31 14:00'
    #[arg(long, value_name = "WHEN", value_parser = moment::parse)]
    since: Option<Time>,
}

pub(crate) async fn run(Arguments { since }: Arguments) -> Result<()> {
    let client = Client::default();
    let config: Config = client.get("/config").await?;
    let nodes: Vec<Node> = client.list("/nodes", &Paging::default()).await?;
    let every = JobFilter { all: true, ..JobFilter::default() };
    let stored: Vec<JobSummary> = client.list("/jobs", &every).await?;
    let is_wanted = |job: &&JobSummary| since.is_none_or(|since| job.submitted >= since);
    let wanted = Vec::from_iter(stored.iter().rev().filter(is_wanted));
    if wanted.is_empty() {
        bail!("there is no job to export{}", if since.is_some() { " after --since" } else { "" });
    }

    let windows = window::list(&client, true).await?.into_iter().map(|status| status.window);
    let windows = Vec::from_iter(windows.map(|window| windows::within(&config, window)));
    let has_budgets = config.all_queues().any(|queue| queue.budgets().next().is_some());
    let config = config.to_yaml().into_diagnostic()?;
    let config: String = config.lines().map(|line| format!("  {line}\n")).collect();
    let nodes = Vec::from_iter(nodes.iter().map(|node| (node, line(json!(node.status.spec)))));
    let mut room = Room::of_scenario();
    let all_nodes = nodes.iter().map(|(node, _)| &node.status.spec.name).collect();
    let longest = windows::lines(windows.clone(), Time::ZERO, &all_nodes);
    let lines = nodes.iter().map(|(_, line)| line).chain(&longest).map(String::as_str);
    if !room.take(lines.chain(config.lines())) {
        bail!(
            "the configuration, the nodes and the windows alone are more than a scenario can hold"
        );
    }

    let progress = BARS.add(ProgressBar::new(wanted.len() as u64));
    progress.set_style(ProgressStyle::with_template(PROGRESS).into_diagnostic()?);
    let (mut history, mut used) = (History::new(&stored, words::now(), room), BTreeSet::new());
    let (mut left, mut remarks) = (wanted.len() as u64, Vec::new());
    let mut details =
        stream::iter(wanted).map(|job| fetch(&client, job)).buffered(REQUESTS_AT_ONCE);
    while let Some(job) = details.next().await {
        if let Some(job) = job? {
            used.extend(job.attempts.iter().map(|attempt| attempt.node.clone()));
            if !history.add_older(job) {
                let left = words::count(left, "older job");
                remarks.push(format!("a scenario can hold no more, so this one lacks {left}"));
                break;
            }
        }
        left -= 1;
        progress.inc(1);
    }
    progress.finish_and_clear();

    let nodes = nodes.into_iter().filter(|(Node { status, .. }, _)| {
        status.state != NodeState::Down || used.contains(&status.spec.name)
    });
    let (names, nodes): (_, Vec<_>) =
        nodes.map(|(node, line)| (&node.status.spec.name, line)).unzip();
    if nodes.is_empty() {
        remarks.push("the cluster has no nodes, so `allot sim` will need --nodes".to_owned());
    }
    let mut start = history.start();
    if has_budgets {
        // A scenario's time 0 is midnight in UTC, so only then do its days end when the real ones did.
        start = Period::Day.start(start);
        remarks.push(BUDGETS.to_owned());
    }
    remarks.iter().for_each(print::note);
    let mut lists = vec![("nodes", nodes)];
    let windows = windows::lines(windows, start, &names);
    if !windows.is_empty() {
        lists.push(("windows", windows));
    }
    lists.extend(history.lists(start));
    write(&remarks, start, &config, lists).map_err(print::write_error)
}

/// The job with all its attempts, unless it has grown too old for the store since it was listed.
async fn fetch(client: &Client, job: &JobSummary) -> Result<Option<Job>> {
    let mut job: Job = match client.get(&format!("/jobs/{}", job.id)).await {
        Err(Failure::Refused(error)) if error.code == ErrorCode::NotFound => return Ok(None),
        answer => answer?,
    };
    if job.next_attempts.is_some() {
        job.attempts = job::attempts(client, job.summary.id, None).await?;
    }
    Ok(Some(job))
}

/// One item of a list, as JSON without the keys that say nothing.
fn line(mut item: Value) -> String {
    let nothing = [json!(null), json!([]), json!({})];
    if let Some(keys) = item.as_object_mut() {
        // A node must have `resources`, even if it offers none.
        keys.retain(|key, value| key == "resources" || !nothing.contains(value));
    }
    flow(&item)
}

/// JSON that a reader of YAML takes for the same value, and that is safe to show.
fn flow(value: &Value) -> String {
    let entry = |(key, value): (&String, &Value)| {
        let key = flow(&json!(key));
        let mark = if key.len() >= MAX_UNMARKED_KEY_BYTES { "? " } else { "" };
        format!("{mark}{key}:{}", flow(value))
    };
    match value {
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(",")),
        Value::Object(keys) => format!("{{{}}}", Vec::from_iter(keys.iter().map(entry)).join(",")),
        _ => printable_json(&value.to_string()).into_owned(),
    }
}

fn write(
    remarks: &[String],
    start: Time,
    config: &str,
    lists: Vec<(&str, Vec<String>)>,
) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let start = json!(start);
    writeln!(out, "# Replay this with `allot sim`. Its time 0 is Unix time {start}.")?;
    remarks.iter().try_for_each(|remark| writeln!(out, "# Note: {remark}."))?;
    write!(out, "config:\n{config}")?;
    for (key, items) in lists {
        writeln!(out, "{key}:{}", if items.is_empty() { " []" } else { "" })?;
        items.iter().try_for_each(|item| writeln!(out, "  - {item}"))?;
    }
    out.flush()
}
