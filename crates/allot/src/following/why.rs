//! `allot why`

use std::collections::BTreeSet;

use allot_client::Client;
use allot_model::api::{Attempt, Explanation};
use allot_model::{JobId, JobState, Time, Why};
use miette::Result;

use crate::following::which::Which;
use crate::terminal::print::{self, Format};
use crate::terminal::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The job's id or name
    job: Which,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(Arguments { job, format }: Arguments) -> Result<()> {
    let client = Client::default();
    let job = job.find(&client).await?;
    let explanation: Explanation = client.get(&format!("/jobs/{job}/why")).await?;
    format.print(&explanation, || print_explanation(job, &explanation))
}

fn print_explanation(job: JobId, explanation: &Explanation) -> Result<()> {
    let Explanation { state, why, evicted, evicted_earlier, message } = explanation;
    let headline = match (state, why.reasons.is_empty()) {
        (JobState::Pending, true) => "is about to start",
        (JobState::Pending, false) => "waits:",
        (JobState::Running, true) => "is running",
        (JobState::Running, false) => "is running, and more of its tasks wait:",
        (JobState::Succeeded, _) => "has succeeded",
        (JobState::Failed, _) => "has failed",
        (JobState::Cancelled, _) => "was cancelled",
    };
    let cause = message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    print::text(format_args!("job {job} {headline}{cause}"))?;
    print_reasons(why, words::now(), "  ")?;
    let act = |attempt: &Attempt| attempt.eviction.as_ref().map(|by| (by.job, by.time));
    for together in evicted.chunk_by(|one, next| one.node == next.node && act(one) == act(next)) {
        if let [Attempt { node, eviction: Some(eviction), .. }, others @ ..] = together {
            let tasks = BTreeSet::from_iter(together.iter().map(|attempt| attempt.task));
            let (noun, verb) = if others.is_empty() { ("task", "was") } else { ("tasks", "were") };
            let (tasks, when) = (words::list(tasks), words::ago(eviction.time));
            let by = words::eviction(eviction);
            print::text(format_args!("{noun} {tasks} {verb} evicted from {node} {when} {by}"))?;
        }
    }
    if *evicted_earlier > 0 {
        let more = words::count(*evicted_earlier, "more eviction");
        print::text(format_args!("and {more}; `allot job {job}` lists its attempts"))?;
    }
    Ok(())
}

pub(crate) fn print_reasons(why: &Why, now: Time, indent: &str) -> Result<()> {
    for reason in &why.reasons {
        print::text(format_args!("{indent}{} [{}]", reason.message, words::name(reason.code)))?;
        if !reason.remedy.is_empty() {
            print::text(format_args!("{indent}  → {}", reason.remedy))?;
        }
    }
    if let Some(funnel) = &why.funnel {
        print::text(format_args!("{indent}{funnel}"))?;
    }
    if let Some(start) = why.latest_start {
        let left = words::wait(start - now);
        print::text(format_args!("{indent}it starts within {left}"))?;
    }
    if let Some(start) = why.estimated_start.filter(|start| Some(*start) != why.latest_start) {
        let left = words::wait(start - now);
        print::text(format_args!(
            "{indent}it may start in about {left} (an estimate, and no promise)"
        ))?;
    }
    Ok(())
}
