//! A step: tasks that `srun` starts in the rooms of a job.
//!
//! In each room a daemon runs that node's tasks. `srun` starts the one in its own room itself, and
//! the others through the server's channels.

mod following;
mod launches;
mod layout;
mod programs;
mod streams;
mod turns;
mod wish;

use std::io::{IsTerminal, stdin};
use std::path::Path;
use std::pin::pin;
use std::time::{Duration, Instant};

use allot_client::Failure;
use allot_client::terminal::{self, Borrowed};
use allot_model::api::channel::Size;
use allot_model::api::{self, ErrorCode, NewStep, StepEnd};
use tokio::time::{sleep, timeout};

use self::following::{Following, Strictness};
use self::layout::Part;
use self::programs::Programs;
use self::streams::Routes;
use self::turns::Turn;
use crate::allocation::{Allocation, Place};
use crate::fault::{Fault, Result};
use crate::request::Caller;
use crate::request::gpus::Gpus;
use crate::signals::Signals;
use crate::syntax::{Given, Options, Origin, Remark, values};
use crate::way::Way;
use crate::{node, roles, say};

/// A shorter wait for other steps is not worth a word.
const SILENT_TIME: Duration = Duration::from_secs(1);
/// The server hears a moment late of a task that follows another in a range.
const NEWS_TIME: Duration = Duration::from_secs(10);
const NEWS_PAUSE: Duration = Duration::from_millis(20);
/// How long a script is held up for the record of a step's end.
const RECORD_PATIENCE: Duration = Duration::from_secs(10);
const USUAL_SIZE: Size = Size { rows: 24, columns: 80 };
const MAX_NAME_CHARACTERS: usize = 60;

/// All that the options say of it, whatever its job.
pub(crate) struct Step<'a> {
    caller: &'a Caller,
    options: &'a Options,
    name: String,
    programs: Programs,
    binding: Binding,
    appends: bool,
    terminal: Option<Size>,
    has_exchange: bool,
    strictness: Strictness,
}

/// Which of a step's GPUs on its node each task sees.
#[derive(Clone, Copy)]
enum Binding {
    All,
    GpusPerTask(u32),
    TasksPerGpu(u32),
}

impl<'a> Step<'a> {
    /// `command` has at least one word. The time limit is the job's if `srun` makes that.
    pub(crate) fn new(
        caller: &'a Caller,
        options: &'a Options,
        command: Vec<String>,
        makes_job: bool,
    ) -> Result<Self> {
        let named =
            options.get("job-name").filter(|given| makes_job || given.origin == Origin::Flag);
        let program = command[0].rsplit('/').find(|part| !part.trim().is_empty()).unwrap_or("step");
        let program = program.chars().filter(|it| !it.is_control()).take(MAX_NAME_CHARACTERS);
        for name in ["ntasks", "ntasks-per-node"] {
            options.read(name, wish::bounded)?;
        }
        let is_on = |text: &str| Ok(text.is_empty() || values::number(text)? > 0);
        let wait = options.read("wait", values::number)?.filter(|seconds| *seconds > 0);
        let time_limit =
            options.get("time").filter(|given| !makes_job && given.origin == Origin::Flag);
        let has_terminal = options.has("pty") && stdin().is_terminal();
        if options.has("pty") && !has_terminal {
            say::warning("--pty: stdin is no terminal, so the task gets none");
        }
        if let Some(given) = options.get("cpu-bind").filter(|given| binds_cpus(given)) {
            say::warning(given.remark("tasks share all the CPUs that the job has on their node"));
        }
        Ok(Self {
            caller,
            options,
            name: named.map_or(program.collect(), |given| given.value.clone()),
            programs: match options.has("multi-prog") {
                true => Programs::from_file(&command)?,
                false => Programs::One(command),
            },
            binding: Binding::read(options)?,
            appends: options.read("open-mode", values::appends)?.unwrap_or(false),
            terminal: has_terminal.then(|| terminal::size().unwrap_or(USUAL_SIZE)),
            has_exchange: options.read("mpi", has_exchange)?.unwrap_or(true),
            strictness: Strictness {
                kills_on_bad_exit: options.read("kill-on-bad-exit", is_on)?.unwrap_or(false),
                after_first_end: wait.map(|seconds| Duration::from_secs(seconds.into())),
                time_limit: time_limit
                    .map(|given| given.read(values::time_limit))
                    .transpose()?
                    .flatten(),
                quits_on_interrupt: options.has("quit-on-interrupt")
                    || options.has("disable-status"),
            },
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// `folder` is where the job's other steps say what they have taken.
    pub(crate) async fn run_within(
        &self,
        allocation: &Allocation,
        folder: Option<&Path>,
        signals: &mut Signals,
    ) -> Result<u8> {
        let wish = wish::read(self.options, allocation)?;
        let refuse = Fault::of(format!("Unable to create step for job {}", allocation.ids().own));
        let parts = wish.lay_out(&allocation.rooms, &[]).map_err(refuse)?;
        let turn = match folder.filter(|_| !self.options.has("overlap")) {
            Some(folder) => {
                let waiting = Turn::wait(folder, &wish, &allocation.rooms);
                unless_interrupted(self.await_turn(allocation, waiting), signals).await?
            }
            None => Turn::overlapping(parts),
        };
        self.run(allocation, &turn.parts, signals).await
    }

    /// In a job that was made for it, and so has just its tasks.
    pub(crate) async fn run_alone(
        &self,
        allocation: &Allocation,
        signals: &mut Signals,
    ) -> Result<u8> {
        let parts = wish::of_whole(self.options, allocation)?;
        self.run(allocation, &parts, signals).await
    }

    async fn await_turn(
        &self,
        allocation: &Allocation,
        waiting: impl Future<Output = std::io::Result<Turn>>,
    ) -> Result<Turn> {
        let (mut waiting, job) = (pin!(waiting), allocation.ids().own);
        let patience = self.options.read("immediate", values::seconds_or_one)?;
        if let Ok(turn) = timeout(patience.unwrap_or(SILENT_TIME), &mut waiting).await {
            return Ok(turn?);
        } else if patience.is_some() {
            return Err(Fault::of(format!("Unable to create step for job {job}"))(
                "Requested nodes are busy",
            ));
        }
        if !self.options.has("quiet") {
            say::note(format_args!(
                "Job {job} step creation temporarily disabled, retrying (Requested nodes are busy)"
            ));
        }
        Ok(waiting.await?)
    }

    async fn run(
        &self,
        allocation: &Allocation,
        parts: &[Part],
        signals: &mut Signals,
    ) -> Result<u8> {
        let (client, route) =
            (&self.caller.client, format!("/jobs/{}/steps", allocation.attempt.job));
        let step = unless_interrupted(self.record(&route, allocation, parts), signals).await?;
        let (outcome, status) = match self.follow(allocation, step.id.number, parts, signals).await
        {
            Ok(followed) => followed,
            Err(fault) => (api::StepOutcome { exit_code: 1, ..Default::default() }, Err(fault)),
        };
        let end = async || {
            client.tell(&format!("{route}/end"), &StepEnd { step: step.id, outcome }).await
        };
        // The request is refused if the job has ended meanwhile, and the job's own record then says
        // enough.
        if client.persist(RECORD_PATIENCE, end).await.is_err_and(|failure| failure.may_pass()) {
            say::warning("the server is away, so sacct will not know how this step has ended");
        }
        status
    }

    async fn record(
        &self,
        route: &str,
        allocation: &Allocation,
        parts: &[Part],
    ) -> Result<api::Step> {
        let rooms = parts.iter().map(|part| allocation.attempt_in(part.room).task);
        let new = NewStep {
            task: allocation.attempt.task,
            name: self.name.as_str().into(),
            rooms: rooms.map(|task| task..task + 1).collect(),
            processes: parts.iter().map(|part| part.ranks.len() as u32).sum(),
            cpus: parts.iter().map(|part| part.cpus).sum(),
        };
        let client = &self.caller.client;
        let (began, is_inside) = (Instant::now(), node::is_within(allocation.attempt));
        loop {
            match client.persist(Duration::MAX, async || client.post(route, &new).await).await {
                Err(Failure::Refused(error))
                    if error.code == ErrorCode::Conflict
                        && is_inside
                        && began.elapsed() < NEWS_TIME => {}
                Err(Failure::Refused(error)) if error.code == ErrorCode::Conflict => {
                    return Err(Fault::new(format_args!(
                        "job {} is not running",
                        allocation.ids().own
                    )));
                }
                answer => return Ok(answer?),
            }
            sleep(NEWS_PAUSE).await;
        }
    }

    async fn follow(
        &self,
        allocation: &Allocation,
        number: u32,
        parts: &[Part],
        signals: &mut Signals,
    ) -> Result<(api::StepOutcome, Result<u8>)> {
        let (routes, socket) =
            (Routes::read(self.options, self.terminal.is_some()), roles::step_socket(number));
        let launches = self.launches(allocation, number, parts, &routes)?;
        let client = &self.caller.client;
        let way = |part: &Part| Way {
            client,
            attempt: allocation.attempt_in(part.room),
            socket: &socket,
            starts_step: true,
        };
        let place = Place { node: "", node_index: 0, rank: 0 };
        let file_name = |pattern: &str| allocation.file_name(pattern, Some(number), place);
        let _terminal = Borrowed::if_wanted(self.terminal.is_some()).map_err(Fault::new)?;
        let (sinks, input) = (routes.sinks(self.appends, file_name)?, routes.source(file_name)?);
        let following =
            Following::new(parts.iter().map(way).zip(launches).collect(), sinks, self.strictness);
        Ok(following.run(input, signals).await)
    }
}

async fn unless_interrupted<T>(
    work: impl Future<Output = Result<T>>,
    signals: &mut Signals,
) -> Result<T> {
    tokio::select! {
        done = work => done,
        signal = signals.next_fatal() => Err(Fault::Exit(128 + signal as u8)),
    }
}

fn binds_cpus(given: &Given) -> bool {
    !given.value.split(',').all(|word| ["q", "quiet", "no", "none"].contains(&word))
}

fn has_exchange(kind: &str) -> std::result::Result<bool, String> {
    match kind {
        "none" => Ok(false),
        "pmi" | "pmi1" | "pmi2" => Ok(true),
        _ => {
            Err("allot has none and pmi2, for MPICH and its kin; start other programs with mpirun"
                .into())
        }
    }
}

impl Binding {
    fn read(options: &Options) -> std::result::Result<Self, Remark> {
        let by_task = Gpus::read(options)?.per_task.filter(|each| *each > 0).map(Self::GpusPerTask);
        let by_gpu = options.read("ntasks-per-gpu", values::count)?.map(Self::TasksPerGpu);
        let Some(given) = options.get("gpu-bind") else {
            return Ok(by_task.or(by_gpu).unwrap_or(Self::All));
        };
        match given.value.trim_start_matches("verbose,").split_once(':') {
            Some(("per_task", each)) => given.read(|_| values::count(each)).map(Self::GpusPerTask),
            Some(("single", each)) => given.read(|_| values::count(each)).map(Self::TasksPerGpu),
            None if given.value.ends_with("none") => Ok(Self::All),
            None if given.value.ends_with("closest") => {
                say::warning(given.remark("each task sees all the step's GPUs on its node"));
                Ok(Self::All)
            }
            _ => Err(given.remark("allot has none, per_task:N and single:N")),
        }
    }

    fn gpus_of(self, place: usize, gpus: &[u32]) -> Vec<u32> {
        let (first, count) = match self {
            Self::All => (0, gpus.len()),
            Self::GpusPerTask(each) => (place * each as usize, each as usize),
            Self::TasksPerGpu(each) => (place / each as usize, 1),
        };
        gpus.iter().cycle().skip(first).take(count.min(gpus.len())).copied().collect()
    }
}
