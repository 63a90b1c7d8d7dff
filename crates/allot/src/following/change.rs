//! `allot hold`, `release`, `requeue`, `retry`, `signal` and `update`, and much of `cancel`.

use std::process::ExitCode;

use allot_client::Client;
use allot_model::api::{
    Change, ChangeJobs, Changed, JobFilter, JobSummary, NewSignal, NewTerms, Refused,
};
use allot_model::{JobState, Signal, TaskSet, When, printable};
use jiff::tz::TimeZone;
use miette::{IntoDiagnostic, Result, bail, miette};

use crate::following::choice::Choice;
use crate::following::jobs;
use crate::terminal::values::TimeLimit;
use crate::terminal::{print, question, words};

const ROUTE: &str = "/jobs/change";
/// More would scroll the question off the screen.
const MOST_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct SignalArguments {
    /// Such as USR1
    #[arg(value_name = "SIGNAL")]
    signal: Signal,
    /// To each task's main process alone [default: as the job's signal_main_only]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    main_only: Option<bool>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("terms").required(true).multiple(true))]
pub(crate) struct UpdateArguments {
    /// Higher goes first within the queue
    #[arg(long, group = "terms", value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Also for tasks that run; only their queue's admins may raise it for those
    #[arg(short, long, group = "terms", value_name = "DURATION")]
    time_limit: Option<TimeLimit>,
    /// Move it to this queue
    #[arg(long, group = "terms", value_name = "QUEUE")]
    to_queue: Option<String>,
    /// At most so many of its tasks at once; 0 takes the cap off
    #[arg(long, group = "terms", value_name = "N")]
    max_running: Option<u32>,
    /// Start no sooner than this, such as 2h or 18:00; 0s lets it start
    #[arg(long, group = "terms", value_name = "WHEN")]
    not_before: Option<When>,
    #[command(flatten)]
    choice: Choice,
}

pub(crate) async fn signal(
    SignalArguments { signal, main_only, choice }: SignalArguments,
) -> Result<ExitCode> {
    run(Change::Signal(NewSignal { name: signal, main_only, steps_only: false }), choice).await
}

pub(crate) async fn update(arguments: UpdateArguments) -> Result<ExitCode> {
    let UpdateArguments { priority, time_limit, to_queue: queue, max_running, not_before, choice } =
        arguments;
    if let Some(habit) = time_limit.and_then(TimeLimit::habit) {
        print::note(format_args!("warning: {habit}"));
    }
    let time_limit = time_limit.map(|limit| limit.span);
    let not_before = not_before.map(|when| when.in_zone(words::now(), &TimeZone::system()));
    let not_before = not_before.transpose().into_diagnostic()?;
    let terms =
        NewTerms { priority, time_limit, queue, max_running, not_before, ..NewTerms::default() };
    run(Change::Update(terms), choice).await
}

/// One job that is refused does not keep the others from the change.
pub(crate) async fn run(change: Change, choice: Choice) -> Result<ExitCode> {
    let (client, Choice { jobs, task: tasks, yes, format, filter }) = (Client::default(), choice);
    let mut request = ChangeJobs { change, jobs: Vec::new(), filter: None, tasks, dry_run: false };
    let is_retry = request.change == Change::Retry;
    for job in jobs {
        let id = if is_retry { job.find(&client).await } else { job.find_only(&client).await };
        request.jobs.push(id?);
    }
    if request.jobs.is_empty() {
        let mut filter = JobFilter::from(filter);
        filter.state = filter.state.or(is_retry.then_some(JobState::Failed));
        request.filter = Some(filter);
    }
    request.validate().map_err(|fault| print::BadUsage(fault.message))?;
    let must_ask = request.filter.is_some() && !yes && question::can_be_asked();
    let Changed { jobs, refused } = if must_ask && !confirm(&client, &mut request).await? {
        Changed::default()
    } else {
        client.post(ROUTE, &request).await?
    };
    let mut status = ExitCode::SUCCESS;
    for Refused { job, error } in refused {
        let is_named = error.message.contains(&format!("job {job}"));
        let subject = if is_named { String::new() } else { format!("job {job}: ") };
        status =
            print::failure(&miette!("{}", printable(format_args!("{subject}{}", error.message))));
    }
    format.print(&jobs, || {
        if jobs.is_empty() && request.filter.is_some() {
            print::note(
                "nothing was changed, since no job matches that you can change in this way",
            );
        }
        jobs.iter().try_for_each(|job| report(job, &request.change, request.tasks.as_ref()))
    })?;
    Ok(status)
}

/// Narrows the request to the jobs that were shown, so that none is changed unseen. Returns
/// whether there are any.
async fn confirm(client: &Client, request: &mut ChangeJobs) -> Result<bool> {
    let Changed { jobs, .. } =
        client.post(ROUTE, &ChangeJobs { dry_run: true, ..request.clone() }).await?;
    let Some(last) = jobs.last() else { return Ok(false) };
    print::aside(jobs::table(&jobs[..jobs.len().min(MOST_SHOWN)]).for_stderr());
    if jobs.len() > MOST_SHOWN {
        print::note(format_args!("and {} more, up to job {}", jobs.len() - MOST_SHOWN, last.id));
    }
    let verb = match &request.change {
        Change::Signal(signal) => format!("send {} to", signal.name),
        Change::Update(_) => "update".to_owned(),
        plain => words::name(plain),
    };
    if !question::ask(&format!("{verb} {}?", words::count(jobs.len() as u64, "job")))? {
        bail!("nothing was changed");
    }
    request.jobs = jobs.iter().map(|job| job.id).collect();
    Ok(true)
}

fn report(job: &JobSummary, change: &Change, tasks: Option<&TaskSet>) -> Result<()> {
    let done = match change {
        Change::Cancel => "cancelled".to_owned(),
        Change::Hold if job.counts.running > 0 => "held; what runs already, runs on".to_owned(),
        Change::Hold => "held".to_owned(),
        Change::Release => "released".to_owned(),
        Change::Requeue => "requeued".to_owned(),
        Change::Signal(signal) => format!("sent {}", signal.name),
        Change::Update(_) => "updated".to_owned(),
        Change::Retry => {
            let (tasks, of) = (words::count(job.tasks, "task"), words::or_dash(job.retry_of));
            print::note(format_args!("{} runs {tasks} of job {of} again", words::job(job)));
            if let Some(cause) = job.message.as_ref().filter(|_| job.state == JobState::Cancelled) {
                print::note(format_args!("warning: job {} is cancelled already: {cause}", job.id));
            }
            return print::line(job.id);
        }
    };
    let part = tasks.map(|tasks| format!(", task {tasks}")).unwrap_or_default();
    print::note(format_args!("{}{part}: {done}", words::job(job)));
    Ok(())
}
