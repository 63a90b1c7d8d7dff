//! Turns a command line or a job file into a request, and a refusal back into its line or flag.

use std::collections::BTreeSet;
use std::path::PathBuf;

use allot_client::terminal;
use allot_client::{Client, Failure};
use allot_model::YamlFile;
use allot_model::api::{self, Submit, SubmittedJob};
use allot_model::{DryRun, Invalid, JobSpec, printable};
use jiff::tz::TimeZone;
use miette::{Context, IntoDiagnostic, Report, Result, miette};

use crate::starting::job_flags::{JobFlags, blame_flag};
use crate::starting::{habits, script};
use crate::terminal::print::{self, BadUsage};
use crate::terminal::words;

#[derive(clap::Args)]
#[group(id = "work")]
pub(crate) struct Arguments {
    /// The program to run and its arguments, or those of --script
    #[arg(trailing_var_arg = true, required_unless_present_any = ["file", "script"])]
    command: Vec<String>,
    /// Read jobs from a YAML or JSON file, or from stdin with `-`
    #[arg(short, long, conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Copy this script now and run it, as its #ALLOT and #SBATCH lines ask
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    script: Option<PathBuf>,
    #[command(flatten)]
    flags: JobFlags,
}

pub(crate) struct Submission {
    pub(crate) request: Submit,
    file: Option<YamlFile>,
}

impl Submission {
    /// `adjust` is for flags that are not a job's own.
    pub(crate) fn read(
        Arguments { command, file, script, flags }: Arguments,
        adjust: impl Fn(JobSpec) -> JobSpec,
    ) -> Result<Self> {
        if let ([word], None) = (command.as_slice(), &script)
            && [".yaml", ".yml", ".json"].iter().any(|ending| word.ends_with(ending))
        {
            return Err(BadUsage(format!("to read jobs from a file, write `-f {word}`")).into());
        }
        let file = file.as_deref().map(YamlFile::open).transpose()?;
        let jobs = match (&file, script) {
            (Some(file), _) => file.jobs()?,
            (None, Some(path)) => vec![script::read(&path, command)?],
            (None, None) => {
                script::warn_of_directives(&command);
                vec![JobSpec { command, ..JobSpec::default() }]
            }
        };
        flags.habits().for_each(|habit| print::note(format_args!("warning: {habit}")));
        Self::of(jobs.into_iter().map(|job| adjust(flags.over(job))).collect(), file)
    }

    pub(crate) fn of(mut jobs: Vec<JobSpec>, file: Option<YamlFile>) -> Result<Self> {
        // A container gets none of the submitter's variables.
        for job in jobs.iter_mut().filter(|job| job.tty && job.image.is_some()) {
            job.env.entry("TERM".into()).or_insert_with(terminal::kind);
        }
        for when in jobs.iter_mut().filter_map(|job| job.not_before.as_mut()) {
            *when = when.in_zone(words::now(), &TimeZone::system()).into_diagnostic()?;
        }
        for habit in BTreeSet::from_iter(jobs.iter().flat_map(habits::of)) {
            print::note(format_args!("warning: {habit}"));
        }
        // The file's own jobs were valid, so a fault is the flags'.
        jobs.iter()
            .try_for_each(JobSpec::validate)
            .map_err(|fault| BadUsage(blame_flag(&fault)))?;
        let folder = std::env::current_dir().into_diagnostic().context("no working folder")?;
        let workdir = folder.to_str().ok_or_else(|| miette!("{folder:?} is not UTF-8 text"))?;
        let request = Submit {
            jobs,
            environment: allot_client::environment(allot_agent::own_shell_settings()),
            workdir: Some(workdir.to_owned()),
            idempotency_key: Some(uuid::Uuid::now_v7().to_string()),
        };
        Ok(Self { request, file })
    }

    /// Returns once the jobs are stored.
    pub(crate) async fn send(&self, client: &Client) -> Result<Vec<SubmittedJob>> {
        client.submit(&self.request).await.map_err(|failure| self.locate(failure))
    }

    pub(crate) async fn dry_run(&self, client: &Client) -> Result<Vec<DryRun>> {
        client.post("/jobs/dry-run", &self.request).await.map_err(|failure| self.locate(failure))
    }

    fn names_a_queue(&self) -> bool {
        self.request.jobs.iter().any(|job| job.queue.is_some())
    }

    fn locate(&self, failure: Failure) -> Report {
        let Failure::Refused(error) = &failure else { return failure.into() };
        match (within_job(error), &self.file) {
            (Some((index, fault)), Some(file)) => file.locate_in_job(index, &fault).into(),
            (Some((_, fault)), None) if fault.path == "queue" && !self.names_a_queue() => {
                miette!(help = "name a queue with --queue", "{}", printable(fault.message))
            }
            (Some((_, fault)), None) => miette!("{}", printable(blame_flag(&fault))),
            (None, _) => failure.into(),
        }
    }
}

/// Splits an error at `jobs[1].queue` into the job's index and the error within that job.
fn within_job(error: &api::Error) -> Option<(usize, Invalid)> {
    let (index, path) = error.path.as_ref()?.strip_prefix("jobs[")?.split_once(']')?;
    let path = path.trim_start_matches('.').to_owned();
    Some((index.parse().ok()?, Invalid { path, message: error.message.clone() }))
}
