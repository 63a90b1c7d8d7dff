//! `allot events`

use std::cell::Cell;
use std::io::{self, IsTerminal};

use allot_client::{Client, Failure, Stream};
use allot_model::api::{ErrorCode, EventFilter, NewTerms, NumberedEvent, Page};
use allot_model::{Event, EventKind, EvictionReason, Name, TaskSet, Time};
use miette::Result;
use reqwest::Method;

use crate::following::which::Which;
use crate::terminal::{moment, print, records, words};

const DEFAULT_SINCE: &str = "1h";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Go on with each new event, also across restarts of the server
    #[arg(short, long)]
    follow: bool,
    /// Only this job's, by its id or name
    #[arg(long)]
    job: Option<Which>,
    /// From this long ago or this date [default: 1h, unless --job or --after is given]
    #[arg(long, value_name = "WHEN", value_parser = moment::parse)]
    since: Option<Time>,
    /// Resume after the event with this `sequence`
    #[arg(long, value_name = "N")]
    after: Option<u64>,
    /// Print one JSON object a line [default: unless stdout is a terminal]
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(Arguments { follow, job, since, after, json }: Arguments) -> Result<()> {
    let client = Client::default();
    let mut filter = EventFilter { after, since, ..EventFilter::default() };
    match job {
        Some(job) => filter.job = Some(job.find(&client).await?),
        None if after.is_none() => filter.since = since.or(moment::parse(DEFAULT_SINCE).ok()),
        None => {}
    }
    let begins = records::begin(&client).await.map(|it| it.events);
    if after.is_none() && filter.job.is_none() {
        records::note_lack("events", filter.since, begins);
    }
    let (last, json) = (Cell::new(after), json || !io::stdout().is_terminal());
    let rest = || EventFilter { after: last.get(), ..filter.clone() };
    let show = |event: NumberedEvent| {
        last.set(Some(event.sequence));
        match json {
            true => print::json_line(&mut io::stdout(), &event).map_err(print::write_error),
            false => print::text(describe(&event.event)),
        }
    };
    loop {
        let Page { items, next } = client.query("/events", &rest()).await?;
        items.into_iter().try_for_each(show)?;
        match next {
            Some(_) => {}
            None if follow => break,
            None => return Ok(()),
        }
    }
    let route = "/events/stream".to_owned();
    let mut stream = Stream::new(&client, Method::GET, route, |request| request.query(&rest()));
    loop {
        match stream.next().await {
            // A server with no store loses its events with its leader. Job ids change then too.
            Err(Failure::Refused(error))
                if error.code == ErrorCode::Conflict
                    && begins.is_some()
                    && filter.job.is_none() =>
            {
                print::note("some events may be missing here; going on with those that are kept");
                last.set(None);
            }
            event => show(event?)?,
        }
    }
}

fn describe(Event { time, kind, job, id }: &Event) -> String {
    use EventKind::*;
    let place = |node: &Option<Name>| node.as_deref().unwrap_or("room under a max").to_owned();
    let some = |tasks: Option<&TaskSet>| tasks.map(|it| format!("tasks {it}")).unwrap_or_default();
    let details = match kind {
        Submitted | Cancelled => String::new(),
        Rejected { reason } => reason.clone(),
        Held { tasks } | Unheld { tasks } | Requeued { tasks } => some(tasks.as_ref()),
        TasksCancelled { tasks } => some(Some(tasks)),
        Retried { tasks, of } => format!("tasks {tasks} of job {of}"),
        Signalled { signal, tasks } => format!("{signal} {}", some(tasks.as_ref())),
        Updated { priority, time_limit, queue, max_running, not_before, tasks } => {
            let (priority, time_limit, max_running) = (*priority, *time_limit, *max_running);
            let terms = NewTerms {
                priority,
                time_limit,
                queue: queue.as_deref().map(Into::into),
                max_running,
                not_before: not_before.map(allot_model::When::At),
                ..NewTerms::default()
            };
            format!("{terms} {}", some(tasks.as_ref()))
        }
        Reserved { node } | Claimed { node } | Released { node } => place(node),
        Evicting { task, node, claimant, reason, .. } => {
            let kind = if *reason == EvictionReason::Window { "window " } else { "" };
            format!("task {task} on {node}, by {kind}{claimant}, {}", words::right(*reason))
        }
        Started { task, node, on_trial: true, .. } => format!("task {task} on {node}, on trial"),
        Started { task, node, .. }
        | Finished { task, node, .. }
        | Failed { task, node, .. }
        | TimedOut { task, node, .. }
        | Lost { task, node, .. }
        | Evicted { task, node, .. } => format!("task {task} on {node}"),
    };
    let name = words::name(&serde_json::json!(kind)["event"]);
    format!("{}  {name:<9}  job {id} ({job})  {details}", moment::show(*time)).trim_end().to_owned()
}
