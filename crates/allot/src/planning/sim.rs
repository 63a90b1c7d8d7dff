//! `allot sim`: a scenario or a log in virtual time.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use allot_import::Source;
use allot_model::{Config, JobState, Time, Why, YamlFile};
use allot_sim::{Cluster, Load, Simulation, Stage, Summary, Timeline, Workload};
use indicatif::{ProgressBar, ProgressStyle};
use miette::{IntoDiagnostic, Result, miette};
use serde::Serialize;

use crate::following::why::print_reasons;
use crate::terminal::print::{self, BARS, BadUsage, Format};
use crate::terminal::words;

mod columns;
mod files;
mod report;
mod rows;
mod summary;

const PROGRESS: &str = "{bar:30} {human_pos}/{human_len} jobs, at {msg} of virtual time";
const STEPS_PER_PROGRESS: u64 = 256;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A scenario, or a log: SWF, Slurm's sacct, YARN's SLS or Alibaba's pods. May be gzipped, or
    /// `-` for stdin
    file: PathBuf,
    /// Start with this configuration in place of the scenario's; repeat it to compare several
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Run on these nodes: a file that lists them, or words like '16 x cpu=32,memory=256Gi,gpu=4';
    /// repeat it to add more
    #[arg(long, value_name = "NODES")]
    nodes: Vec<String>,
    /// Let jobs arrive this many times as fast, such as 1.3
    #[arg(long, value_name = "FACTOR")]
    load: Option<Load>,
    /// Write a page with charts
    #[arg(long, value_name = "FILE.html", conflicts_with = "why")]
    report: Option<PathBuf>,
    /// Write one JSON event a line; with `-`, to stdout and nothing else there
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    /// Stop at this virtual time, such as 90s or 7d
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Say why the job of this name waits, in place of the summary
    #[arg(long, value_name = "JOB", requires = "at")]
    why: Option<String>,
    /// The virtual time that --why asks about
    #[arg(long, value_name = "TIME", requires = "why", conflicts_with = "until")]
    at: Option<Time>,
    #[command(flatten)]
    format: Format,
}

/// The workload under one configuration.
#[derive(Serialize)]
struct Run {
    /// The configuration's file. Empty if none was given.
    config: String,
    #[serde(flatten)]
    summary: Summary,
    /// Empty unless a report is to be written.
    #[serde(skip)]
    timeline: Timeline,
}

impl Run {
    /// No job started.
    fn is_idle(&self) -> bool {
        self.summary.overall.wait.is_none()
    }
}

#[derive(Serialize)]
struct Comparison<'a> {
    runs: &'a [Run],
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    arguments.check()?;
    let read = |path: &PathBuf| YamlFile::open(path)?.config();
    let mut configs = arguments.config.iter().map(read).collect::<Result<Vec<_>, _>>()?.into_iter();
    let mut workload = arguments.workload(configs.next())?;
    if let Some((name, at)) = arguments.why.as_deref().zip(arguments.at) {
        return arguments.explain(&workload, name, at);
    }

    let page = arguments.report.as_deref().map(files::create).transpose()?;
    let mut runs = vec![arguments.replay(&workload, 0)?];
    for config in configs {
        workload.configure(config);
        runs.push(arguments.replay(&workload, runs.len())?);
    }
    if let Some(mut page) = page {
        page.write_all(report::page(arguments, &runs).as_bytes()).map_err(print::write_error)?;
    }
    match runs.as_slice() {
        _ if arguments.files_on_stdout() > 0 => {
            if runs.iter().any(Run::is_idle) {
                for remark in summary::remarks(&runs) {
                    print::note(remark);
                }
            }
            Ok(())
        }
        [run] => arguments.format.print(&run.summary, || summary::print(&runs)),
        runs => arguments.format.print(&Comparison { runs }, || summary::print(runs)),
    }
}

impl Arguments {
    fn check(&self) -> Result<(), BadUsage> {
        let files = self.config.iter().chain([&self.file]).map(PathBuf::as_path);
        let inputs = Vec::from_iter(files.chain(self.nodes.iter().map(Path::new)));
        let fault = if self.config.len() > 1 && (self.events.is_some() || self.why.is_some()) {
            "--events and --why are about one run; give one --config"
        } else if inputs.iter().filter(|path| **path == "-").count() > 1 {
            "only one file can come from stdin"
        } else if self.files_on_stdout() > 1 {
            "only one file can go to stdout"
        } else {
            return files::check_apart(&inputs, &self.outputs());
        };
        Err(BadUsage(fault.to_owned()))
    }

    /// Each with its flag.
    fn outputs(&self) -> Vec<(&str, &Path)> {
        let flags = [("--report", &self.report), ("--events", &self.events)];
        flags.into_iter().filter_map(|(flag, path)| Some((flag, path.as_deref()?))).collect()
    }

    fn files_on_stdout(&self) -> usize {
        self.outputs().into_iter().filter(|(_, path)| *path == "-").count()
    }

    fn workload(&self, config: Option<Config>) -> Result<Workload> {
        let mut cluster = Cluster::default();
        self.nodes.iter().try_for_each(|given| cluster.add(given))?;
        let mut workload = Workload::read_for(cluster, &Source::open(&self.file)?, config)?;
        if let Some(load) = self.load {
            workload.compress(load);
        }
        Ok(workload)
    }

    /// `index` is that of the `--config` which the workload has.
    fn replay(&self, workload: &Workload, index: usize) -> Result<Run> {
        let until = self.until.unwrap_or(Time::NEVER);
        let (summary, timeline) = self.simulate(workload, until)?.results(until);
        let config = self.config.get(index).map(|path| path.display().to_string());
        Ok(Run {
            config: config.unwrap_or_default(),
            summary,
            timeline: timeline.unwrap_or_default(),
        })
    }

    fn explain(&self, workload: &Workload, name: &str, at: Time) -> Result<()> {
        let job = workload.find(name).map_err(|cause| miette!("{cause}"))?;
        let simulation = self.simulate(workload, at)?;
        if self.files_on_stdout() > 0 {
            return Ok(());
        }
        let (stage, why) = (simulation.stage(job).clone(), simulation.why(at, job));
        self.format.print(&why, || print_why(&stage, &why, at))
    }

    fn simulate<'a>(&self, workload: &'a Workload, until: Time) -> Result<Simulation<'a>> {
        let log = self.events.as_deref();
        // Events and a bar on one terminal would write over each other.
        let progress = match log {
            Some(path) if path == "-" => ProgressBar::hidden(),
            _ => BARS.add(ProgressBar::new(workload.jobs().len() as u64)),
        };
        progress.set_style(ProgressStyle::with_template(PROGRESS).into_diagnostic()?);
        let mut log = log.map(files::create).transpose()?.map(BufWriter::new);
        let start = if self.report.is_some() { Simulation::charted } else { Simulation::new };
        let mut simulation = start(workload).into_diagnostic()?;
        for step in 1u64.. {
            let Some(events) = simulation.step(until).into_diagnostic()? else { break };
            if let Some(log) = &mut log {
                let written = events.iter().try_for_each(|event| print::json_line(log, event));
                written.map_err(print::write_error)?;
            }
            if step.is_multiple_of(STEPS_PER_PROGRESS) {
                progress.set_position(simulation.jobs_over() as u64);
                progress.set_message(words::span(simulation.now() - Time::ZERO));
            }
        }
        if let Some(mut log) = log {
            log.flush().map_err(print::write_error)?;
        }
        progress.finish_and_clear();
        Ok(simulation)
    }
}

fn print_why(stage: &Stage, why: &Why, now: Time) -> Result<()> {
    let standing = match stage {
        Stage::Accepted if !why.reasons.is_empty() => return print_reasons(why, now, ""),
        Stage::Accepted => "None of its tasks waits.".to_owned(),
        Stage::Expected => "It has not arrived yet.".to_owned(),
        Stage::Rejected(reason) => format!("It was rejected: {reason}"),
        Stage::Ended(JobState::Cancelled, at) => {
            format!("It was cancelled at {}.", *at - Time::ZERO)
        }
        Stage::Ended(_, at) => format!("It ended at {}.", *at - Time::ZERO),
    };
    print::text(standing)
}
