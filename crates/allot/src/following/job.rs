//! `allot job`

mod measures;

use std::collections::BTreeSet;
use std::fmt::Display;

use allot_client::Client;
use allot_model::api::{Attempt, AttemptFilter, AttemptState, Job, JobMeasures, MeasureFilter};
use allot_model::{CPU, JobId, JobSpec, MEMORY, ReasonCode, Resources, TaskCounts, Time, WHOLE};
use miette::{Result, bail};
use serde::Serialize;

use crate::following::which::Which;
use crate::terminal::print::{self, Format, Table};
use crate::terminal::{meters, moment, words};

/// More would scroll the job itself off the screen.
const MOST_ATTEMPTS_SHOWN: usize = 30;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The job's id or name
    job: Which,
    /// Show only this task's use and attempts
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    job: Job,
    /// Absent if nothing has been measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    measures: Option<JobMeasures>,
}

pub(crate) async fn run(Arguments { job, task, format }: Arguments) -> Result<()> {
    let client = Client::default();
    let id = job.find(&client).await?;
    let mut job: Job = client.get(&format!("/jobs/{id}")).await?;
    if job.next_attempts.take().is_some() || task.is_some() {
        job.attempts = attempts(&client, id, task).await?;
    }
    if let Some(task) = task.filter(|task| !job.has_task(*task) && job.attempts.is_empty()) {
        bail!("job {id} has no task {task}");
    }
    let measures = measures(&client, id, task)
        .await
        .inspect_err(|error| print::note(format_args!("its use cannot be shown: {error}")));
    let measures = measures.ok().filter(|it| !it.times.is_empty() || !it.advice.is_empty());
    let shown @ Shown { job, measures } = &Shown { job, measures };
    format.print(shown, || {
        print_fields(job)?;
        let now = match task {
            Some(_) => job.attempts.last().and_then(|attempt| attempt.measured),
            None => job.summary.measured,
        };
        if let Some(measures) = measures {
            measures::print(measures, now)?;
        }
        print_attempts(&job.attempts)
    })
}

pub(crate) async fn measures(
    client: &Client,
    job: JobId,
    task: Option<u32>,
) -> Result<JobMeasures> {
    Ok(client.query_if_served(&format!("/jobs/{job}/measures"), &MeasureFilter { task }).await?)
}

pub(crate) async fn attempts(
    client: &Client,
    job: JobId,
    task: Option<u32>,
) -> Result<Vec<Attempt>> {
    let filter = AttemptFilter { task, ..AttemptFilter::default() };
    Ok(client.list(&format!("/jobs/{job}/attempts"), &filter).await?)
}

fn print_fields(Job { summary, spec, indexes, attempts, .. }: &Job) -> Result<()> {
    let id = summary.id;
    let waits = |reason| format!("{}; see `allot why {id}`", words::name(reason));
    let ran = |ended| summary.started.map(|started| words::run_time(started, Some(ended)));
    let ended = |ended| match ran(ended) {
        Some(time) => format!("{}, after {time}", words::ago(ended)),
        None => words::ago(ended),
    };
    field("job", Some(format_args!("{id} ({})", summary.name)))?;
    field("state", Some(words::name(summary.state)))?;
    let hold = summary.reason.filter(|reason| *reason == ReasonCode::Held).map(waits);
    field("reason", hold.or(summary.message.clone()).or(summary.reason.map(waits)))?;
    field("tasks", Some(tasks(summary.tasks, summary.counts, spec.gang)))?;
    field("indexes", indexes.as_ref())?;
    field("retry of", summary.retry_of.map(|job| format!("job {job}")))?;
    let held = summary.held_tasks.as_ref().map(|tasks| format!("tasks {tasks}"));
    field("held", summary.held.then(|| "all of it".to_owned()).or(held))?;
    field("cancelled", summary.cancelled_tasks.as_ref().map(|tasks| format!("tasks {tasks}")))?;
    field("user", Some(&summary.user))?;
    field("queue", Some(&summary.queue))?;
    field("partition", Some(&summary.partition))?;
    print_spec(spec)?;
    field("warning", unenforced(attempts))?;
    field("submitted", Some(words::ago(summary.submitted)))?;
    field("started", summary.started.map(words::ago))?;
    field("ended", summary.ended.map(ended))
}

/// Speaks of the first node that could not hold a task to its limits, and counts the others.
pub(crate) fn unenforced(attempts: &[Attempt]) -> Option<String> {
    let mut unlimited = attempts.iter().filter(|attempt| !attempt.unenforced.is_empty());
    let Attempt { node, unenforced, .. } = unlimited.next()?;
    let others =
        BTreeSet::from_iter(unlimited.map(|other| &other.node).filter(|name| *name != node));
    let more = match others.len() as u64 {
        0 => String::new(),
        count => format!(", and some are not on {}", words::count(count, "other node")),
    };
    Some(format!("{} on {node}{more}", words::unenforced(unenforced)?))
}

/// Leaves out what is as the default.
fn print_spec(spec: &JobSpec) -> Result<()> {
    field("priority", (spec.priority != 0).then_some(spec.priority))?;
    field(
        "script",
        spec.script.as_ref().map(|text| words::count(text.lines().count() as u64, "line")),
    )?;
    field(
        if spec.script.is_some() { "arguments" } else { "command" },
        (!spec.command.is_empty()).then(|| words::command(&spec.command)),
    )?;
    field("comment", spec.comment.as_ref())?;
    field("wrapper", (!spec.wrapper.is_empty()).then(|| words::command(&spec.wrapper)))?;
    field("resources", spec.groups.is_empty().then(|| request(&spec.resources)))?;
    for (group, (tasks, resources)) in spec.groups.iter().zip(spec.demands()) {
        let (tasks, command) = (words::count(tasks, "task"), words::command(&group.command));
        let line = format!("{}: {tasks} of {}  {command}", group.name, request(resources));
        field("group", Some(line.trim_end()))?;
    }
    field("time limit", spec.time_limit)?;
    field("retries", (spec.retries > 0).then_some(spec.retries))?;
    field(
        "at once",
        spec.max_running.map(|most| format!("at most {}", words::count(most, "task"))),
    )?;
    for (name, jobs) in [
        ("after", &spec.after),
        ("after any", &spec.after_any),
        ("on failure", &spec.after_failure),
    ] {
        field(name, (!jobs.is_empty()).then(|| words::list(jobs.iter().map(|job| &job.0))))?;
    }
    field(
        "not before",
        spec.not_before.and_then(|when| when.time(Time::ZERO).ok()).map(moment::show),
    )?;
    field("restart", (!spec.restart).then_some("no"))?;
    field("stop signal", spec.stop_signal)?;
    field("signals to", spec.signal_main_only.then_some("the main process alone"))?;
    field("warned by", spec.warn_signal)?;
    let notify = spec.notify.iter().map(words::name);
    field("notify", (!spec.notify.is_empty()).then(|| words::list(notify)))?;
    field("warning at", spec.warn_before.map(|span| format!("{span} before the limit")))?;
    for (name, nodes) in [("only on", &spec.only_nodes), ("not on", &spec.avoid_nodes)] {
        field(name, (!nodes.is_empty()).then(|| words::list(nodes)))?;
    }
    field("selector", (!spec.selector.is_empty()).then_some(&spec.selector))?;
    let tags = spec.tags.iter().map(|(key, value)| format!("{key}={value}"));
    field("tags", (!spec.tags.is_empty()).then(|| words::list(tags)))?;
    field("image", spec.image.as_ref())?;
    field("workdir", spec.workdir.as_ref())?;
    field("output", spec.output.as_ref())?;
    field("errors", spec.errors.as_ref())
}

fn field(name: &str, value: Option<impl Display>) -> Result<()> {
    value.map_or(Ok(()), |value| print::text(format_args!("{name:<12}{value}")))
}

fn tasks(total: u32, counts: TaskCounts, gang: bool) -> String {
    let tally = words::tally(&[
        (counts.succeeded.into(), "succeeded"),
        (counts.failed.into(), "failed"),
        (counts.running.into(), "running"),
        (counts.waiting.into(), "waiting"),
    ]);
    let gang = if gang { " in a gang" } else { "" };
    if tally.is_empty() { format!("{total}{gang}") } else { format!("{total}{gang}: {tally}") }
}

fn request(resources: &Resources) -> Resources {
    [(CPU, WHOLE)].into_iter().chain(resources.iter()).collect()
}

fn detail(attempt: &Attempt) -> Option<String> {
    let is_on_trial = attempt.on_trial && attempt.state == AttemptState::Running;
    let trial = is_on_trial.then(|| "on trial: evicted if the reserved room is needed".to_owned());
    words::ending(attempt).or(trial).or(meters::idleness(attempt.measured))
}

fn print_attempts(attempts: &[Attempt]) -> Result<()> {
    let mut shown: Vec<_> = attempts.iter().collect();
    shown.sort_by_key(|attempt| {
        (!attempt.state.is_failure(), attempt.state == AttemptState::Succeeded)
    });
    shown.truncate(MOST_ATTEMPTS_SHOWN);
    shown.sort_by_key(|attempt| (attempt.task, attempt.attempt));
    let mut table = Table::new(&[
        ">TASK",
        ">ATTEMPT",
        "NODE",
        "STATE",
        ">TIME",
        ">CPU TIME",
        ">MEMORY",
        "DETAIL",
    ]);
    for attempt in &shown {
        table.row(&[
            &attempt.task,
            &attempt.attempt,
            &attempt.node,
            &if attempt.stopped { "stopped".to_owned() } else { words::name(attempt.state) },
            &words::run_time(attempt.started, attempt.ended),
            &words::or_dash(attempt.cpu_time.map(words::span)),
            &words::or_dash(attempt.peak_memory.map(|peak| words::amount(MEMORY, peak))),
            &words::or_dash(detail(attempt)),
        ]);
    }
    if !shown.is_empty() {
        print::line(format_args!("\n{table}"))?;
    }
    match attempts.len() - shown.len() {
        0 => Ok(()),
        more => print::line(format_args!("and {more} more; see them with --task or --json")),
    }
}
