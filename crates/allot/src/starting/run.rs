//! `allot run`

use std::cell::Cell;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use allot_client::{Client, Failure};
use allot_model::api::{Explanation, Job, JobSummary, LogFilter, Node, Paging, SubmittedJob};
use allot_model::{JobId, JobSpec, JobState, MEMORY, OnDisconnect, Span, printable};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use miette::{Result, miette};

use crate::following::progress::Progress;
use crate::following::{cancel, job, logs, wait};
use crate::interactive::attach;
use crate::interactive::console::{Console, Parting};
use crate::starting::submission::{self, Submission};
use crate::starting::{local, shares, submit};
use crate::terminal::print::{BadUsage, CannotWrite};
use crate::terminal::relay::Manner;
use crate::terminal::signals::Signals;
use crate::terminal::{print, words};

/// The output of further jobs stays on their nodes until one of these is over.
const MOST_JOBS_FOLLOWED: usize = 32;
const MOST_JOBS_ADVISED: usize = 5;
/// What a shorter job wastes is not worth a line, nor the time to ask.
const SHORT_RUN: Span = Span::from_seconds(10);
/// A job that has not started by then is explained.
const SHORT_WAIT: Duration = Duration::from_secs(2);
/// As a shell reports a program whose reader has gone.
const CLOSED_PIPE_STATUS: u8 = 141;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Begin each line of output with the job's name and the task's number
    #[arg(long)]
    prefix: bool,
    /// Show no progress and no summary
    #[arg(long)]
    quiet: bool,
    /// Pass stdin on to the task
    #[arg(long)]
    stdin: bool,
    /// Give the task a terminal, and pass stdin on to that
    #[arg(long, conflicts_with = "prefix")]
    tty: bool,
    #[command(flatten)]
    work: submission::Arguments,
    #[command(flatten)]
    cluster: local::Arguments,
}

impl Arguments {
    pub(crate) fn is_local(&self) -> bool {
        self.cluster.local
    }
}

struct Run {
    submission: Submission,
    signals: Signals,
    is_local: bool,
    prefix: bool,
    quiet: bool,
    lacks_output: Cell<bool>,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    let Arguments { prefix, quiet, stdin, tty, work, cluster } = arguments;
    let submission = Submission::read(work, |job| JobSpec {
        stdin: job.stdin || stdin,
        tty: job.tty || tty,
        ..job
    })?;
    let signals = match &submission.request.jobs[..] {
        [only] if only.tty => Signals::listen_as_terminal()?,
        jobs @ [_, _, ..] if jobs.iter().any(JobSpec::is_interactive) => {
            return Err(
                BadUsage("only one job at a time can have the terminal or stdin".into()).into()
            );
        }
        _ => Signals::listen()?,
    };
    let (is_local, lacks_output) = (cluster.local, Cell::new(false));
    let mut run = Run { submission, signals, is_local, prefix, quiet, lacks_output };
    if run.is_local {
        // If this process is killed, no server will come back for its tasks.
        for job in &mut run.submission.request.jobs {
            job.on_disconnect = OnDisconnect::Stop;
        }
        local::with_cluster(cluster, async |client| run.on(client).await).await
    } else {
        run.on(&Client::default()).await
    }
}

impl Run {
    async fn on(&self, client: &Client) -> Result<ExitCode> {
        let status = tokio::select! {
            status = self.submit_and_attend(client) => status?,
            () = self.signals.second() => ExitCode::FAILURE,
        };
        Ok(self.signals.status().unwrap_or(status))
    }

    async fn submit_and_attend(&self, client: &Client) -> Result<ExitCode> {
        let jobs = self.submission.send(client).await?;
        if self.is_local {
            refuse_hopeless(client, &jobs).await?;
        }
        submit::warn(&jobs);
        let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
        let mut attending = pin!(self.attend_with_console(client, &jobs, &ids));
        let attended = tokio::select! {
            attended = &mut attending => attended,
            () = self.signals.first() => {
                print::note("cancelling; press Ctrl-C again to leave without waiting");
                // After a hangup the output cannot be written, and the jobs must still end.
                let (attended, cancelled) = tokio::join!(attending, cancel::insist(client, &ids));
                cancelled.and(attended)
            }
        };
        match attended {
            Ok(Some(ended)) => self.conclude(client, &ended).await,
            Ok(None) => Ok(ExitCode::SUCCESS),
            Err(error) if print::is_closed_pipe(&error) => {
                cancel::insist(client, &ids).await.map(|()| CLOSED_PIPE_STATUS.into())
            }
            Err(error) if error.is::<CannotWrite>() => {
                cancel::insist(client, &ids).await.and(Err(error))
            }
            Err(error) if self.is_local || !error.is::<Failure>() => Err(error),
            Err(error) => Err(error.wrap_err(format!("lost sight of job {}", words::list(&ids)))),
        }
    }

    /// `None` if the user has detached from the job's terminal.
    async fn attend_with_console(
        &self,
        client: &Client,
        jobs: &[SubmittedJob],
        ids: &[JobId],
    ) -> Result<Option<Vec<JobSummary>>> {
        let (spec, id) = match (&self.submission.request.jobs[..], ids) {
            ([spec], [id]) if spec.is_interactive() => (spec, *id),
            _ => return self.attend(client, jobs, ids).await.map(Some),
        };
        let mut console = Console::new(client, id, spec.tty, self.quiet);
        if !spec.tty {
            let feeding = async {
                console.attend().await.map(drop)?;
                std::future::pending().await
            };
            return tokio::select! {
                ended = self.attend(client, jobs, ids) => ended.map(Some),
                failure = feeding => failure,
            };
        }
        match console.attend().await? {
            Parting::JobIsOver => wait::until_over(client, ids, |_| {}).await.map(Some),
            Parting::Detached if self.is_local => {
                print::note("a private cluster ends with this command, and its job with it");
                Ok(None)
            }
            Parting::Detached => {
                attach::tell_way_back(id, spec);
                Ok(None)
            }
        }
    }

    /// Passes on the jobs' output and shows their progress until they are over.
    async fn attend(
        &self,
        client: &Client,
        jobs: &[SubmittedJob],
        ids: &[JobId],
    ) -> Result<Vec<JobSummary>> {
        // One task has the terminal to itself, as if it ran here.
        let specs = &self.submission.request.jobs;
        let is_one_task = matches!(specs.as_slice(), [only] if only.task_count() == 1);
        let mut progress = (!is_one_task && !self.quiet).then(Progress::default);
        let watching = wait::until_over(client, ids, |job| {
            if let Some(progress) = &mut progress {
                progress.update(job);
            }
        });
        let relay = |job: &SubmittedJob| {
            let prefix = self.prefix.then(|| job.name.clone());
            let manner = Manner { whole_lines: !is_one_task, prefix, plain_on_terminal: false };
            logs::relay(client, job.id, LogFilter { follow: true, ..LogFilter::default() }, manner)
                .map_ok(|is_whole| self.lacks_output.update(|lacks| lacks || !is_whole))
        };
        let relaying =
            stream::iter(jobs).map(Ok).try_for_each_concurrent(MOST_JOBS_FOLLOWED, relay);
        let explaining = async {
            if let ([job], false) = (ids, self.quiet) {
                tokio::time::sleep(SHORT_WAIT).await;
                explain_wait(client, *job).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            both = async { tokio::try_join!(watching, relaying) } => both.map(|(ended, ())| ended),
            never = explaining => never,
        }
    }

    /// A user who names a job's memory expects that limit to hold. Nobody asked for the other
    /// limits, so they get no warning.
    async fn warn_of_unlimited_memory(&self, client: &Client, jobs: &[JobSummary]) {
        let names_memory =
            |spec: &JobSpec| spec.demands().any(|(_, ask)| ask.get(MEMORY).is_some());
        if let Some(index) = self.submission.request.jobs.iter().position(names_memory)
            && let Some(JobSummary { id, .. }) = jobs.get(index)
            && let Ok(Job { mut attempts, .. }) = client.get(&format!("/jobs/{id}")).await
        {
            attempts.iter_mut().for_each(|each| each.unenforced.retain(|limit| limit == MEMORY));
            if let Some(warning) = job::unenforced(&attempts) {
                print::note(format_args!("{warning}; `allot doctor` there says why"));
            }
        }
    }

    async fn conclude(&self, client: &Client, jobs: &[JobSummary]) -> Result<ExitCode> {
        if jobs.len() > 1 && !self.quiet {
            shares::print(client, jobs, &self.submission.request.jobs).await?;
        }
        if !self.quiet {
            self.warn_of_unlimited_memory(client, jobs).await;
            advise(client, jobs).await;
        }
        Ok(match wait::report_failures(jobs) {
            Some(status) => status,
            None if self.lacks_output.get() => {
                print::note("the work succeeded, but part of its output is missing");
                ExitCode::FAILURE
            }
            None => ExitCode::SUCCESS,
        })
    }
}

/// No node will ever join a private cluster, so a job that its one node cannot run would hang.
async fn refuse_hopeless(client: &Client, jobs: &[SubmittedJob]) -> Result<()> {
    let warned = jobs
        .iter()
        .filter(|job| job.stranded)
        .find_map(|job| Some((&job.name, job.warnings.first()?)));
    let Some((name, warning)) = warned else { return Ok(()) };
    let nodes: Vec<Node> = client.list("/nodes", &Paging::default()).await?;
    let offered = words::amounts(nodes.iter().flat_map(|node| node.status.spec.resources.iter()));
    let help =
        format!("this machine offers {offered}; ask for less, or set --resources and --slots");
    Err(miette!(help = help, "{}", printable(format_args!("{name} cannot run here: {warning}"))))
}

/// Passes on what would have done for jobs that asked for far more than they used.
async fn advise(client: &Client, jobs: &[JobSummary]) {
    let has_run_long = |job: &&JobSummary| {
        job.started.zip(job.ended).is_some_and(|(started, ended)| ended - started >= SHORT_RUN)
    };
    for summary in jobs.iter().filter(has_run_long).take(MOST_JOBS_ADVISED) {
        // The work is done, so its status must not depend on this.
        let measures = job::measures(client, summary.id, None).await.unwrap_or_default();
        for advice in measures.advice {
            print::note(format_args!("{}: {}", words::job(summary), advice.message));
        }
    }
}

async fn explain_wait(client: &Client, job: JobId) {
    // If the server is away, the streams say so.
    if let Ok(Explanation { state: JobState::Pending, why, .. }) =
        client.get(&format!("/jobs/{job}/why")).await
        && let Some(reason) = why.reasons.first()
    {
        print::note(format_args!("job {job} waits: {}", reason.message));
    }
}
