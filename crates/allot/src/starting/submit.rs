//! `allot submit`

use std::collections::HashMap;

use allot_client::Client;
use allot_model::api::SubmittedJob;
use allot_model::{DryRun, JobSpec, PlannedEviction, PlannedTasks};
use miette::Result;

use crate::following::why;
use crate::starting::submission::{self, Submission};
use crate::terminal::print::{self, Format};
use crate::terminal::words;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Say where each job would run and whom it would evict, and store nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    work: submission::Arguments,
}

pub(crate) async fn run(Arguments { dry_run, format, work }: Arguments) -> Result<()> {
    let (submission, client) = (Submission::read(work, |job| job)?, Client::default());
    if dry_run {
        let plans = submission.dry_run(&client).await?;
        let mut jobs = submission.request.jobs.iter().zip(&plans);
        return format.print(&plans, || jobs.try_for_each(|(job, plan)| print_plan(job, plan)));
    }
    let jobs = submission.send(&client).await?;
    warn(&jobs);
    format.print(&jobs, || jobs.iter().try_for_each(|job| print::line(job.id)))
}

/// Gives each warning once, with the first job that it is about.
pub(crate) fn warn(jobs: &[SubmittedJob]) {
    let warnings = || jobs.iter().flat_map(|job| job.warnings.iter().map(move |text| (job, text)));
    let mut counts = HashMap::<_, u64>::new();
    for (_, warning) in warnings() {
        *counts.entry(warning).or_default() += 1;
    }
    for (SubmittedJob { id, name, .. }, warning) in warnings() {
        let others = match counts.remove(warning) {
            None => continue,
            Some(1) => String::new(),
            Some(count) => format!(" and {} more", count - 1),
        };
        print::note(format_args!("warning: job {id} ({name}){others}: {warning}"));
    }
}

fn print_plan(job: &JobSpec, plan: &DryRun) -> Result<()> {
    let name = job.name.as_ref().or(job.command.first()).map_or("the job", String::as_str);
    print::text(format_args!("{name} would join {} in partition {}", plan.queue, plan.partition))?;
    print_places(&plan.starts, "at once")?;
    if !plan.why.reasons.is_empty() {
        let starting: u32 = plan.starts.iter().map(|place| place.tasks).sum();
        let waiting = words::count(job.task_count().saturating_sub(starting), "task");
        print::text(format_args!("  {waiting} would wait:"))?;
        why::print_reasons(&plan.why, words::now(), "    ")?;
    }
    print_places(&plan.claims, "after that, on a claim")?;
    plan.evictions.iter().try_for_each(|PlannedEviction { job, task, node, reason }| {
        let right = words::right(*reason);
        print::text(format_args!("  it would evict task {task} of job {job} on {node}, {right}"))
    })
}

fn print_places(places: &[PlannedTasks], when: &str) -> Result<()> {
    places.iter().try_for_each(|PlannedTasks { node, tasks }| {
        let tasks = words::count(*tasks, "task");
        print::text(format_args!("  {tasks} would start on {node} {when}"))
    })
}
