//! One attempt, from its first folder to its last process. All of this runs in a keeper.

mod allocation;
mod console;
mod container;
mod container_log;
mod family;
mod gang;
mod guest;
mod input;
mod output;
mod pipes;
mod process;
mod program;
mod removal;
mod screen;
mod script;
mod shell_settings;
mod signals;
mod spawn;
mod terminal;
mod trace;
mod user;
mod user_file;
mod variables;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use allot_model::api::channel::Exec;
use allot_model::protocol::{
    Ended, Exit, Interruption, Printed, Start, Stopping, Usage, Variables,
};
use allot_model::{
    AttemptId, Audience, CPU, MEMORY, Name, Signal, Span, Time, WHOLE, format_amount,
};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

pub(crate) use self::allocation::Allocation;
pub use self::shell_settings::own_shell_settings;
pub(crate) use self::trace::Trace;
pub(crate) use self::user::Users;
use crate::cgroup::{Layout, Limits};
use crate::cri::Sandbox;
use crate::deadline::Demand;
use crate::grant::Grant;
use crate::line::Line;
use crate::measure::Site;

const LEAST_PROCESS_MEMORY: u64 = 1 << 20;
const LEAST_CONTAINER_MEMORY: u64 = 16 << 20;
/// A task that ends sooner shows by its end that it began, which saves short tasks a message.
const BEGINNING_TIME: Duration = Duration::from_millis(500);
/// Enough for a process to give back a large memory.
const DYING_TIME: Duration = Duration::from_secs(10);

/// All that a keeper needs to run an attempt.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub(crate) start: Start,
    /// The submitter's.
    pub(crate) environment: Arc<Variables>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) sandbox: Option<Arc<Sandbox>>,
    #[serde(default)]
    pub(crate) grant: Grant,
    /// Unix time at which the attempt that runs reaches its first time limit.
    #[serde(skip)]
    pub(crate) deadline: Option<Time>,
    /// The inherited variables that name a folder which the user does not find on this node.
    #[serde(skip)]
    pub(crate) lacking: Vec<&'static str>,
}

/// What is the same for every task on a node.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) node: Name,
    pub(crate) users: Users,
    pub(crate) scratch: PathBuf,
    pub(crate) cgroups: Layout,
    /// What the machine really has, in thousandths.
    pub(crate) cpus: u64,
    /// The limit of a task that names no memory.
    #[serde(default)]
    pub(crate) memory_ceiling: Option<u64>,
    pub(crate) max_processes: u32,
    /// What CUDA calls each GPU, by the server's number for it.
    pub(crate) gpus: Vec<String>,
    pub(crate) logs: PathBuf,
    pub(crate) max_log_bytes: u64,
    pub(crate) ephemeral: bool,
    /// The path of allot, for tasks to call.
    #[serde(default)]
    pub(crate) program: String,
}

/// How an attempt fares that has yet to end.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    /// Its command has run for a moment.
    pub(crate) has_begun: bool,
    /// Present once it has begun, if it can be measured.
    pub(crate) site: Option<Box<Site>>,
    /// A process has outlived SIGKILL.
    pub(crate) lingers: bool,
    /// Why some output is not in the log.
    pub(crate) log_fault: Option<String>,
    /// No client has been attached to its console for the limit.
    pub(crate) is_abandoned: bool,
}

/// Why an attempt did not begin. An error that is not sorted is the node's.
enum Fault {
    Job(String),
    Node(anyhow::Error),
    Interrupted(Interruption),
}

struct Outcome {
    exit: Exit,
    interruption: Option<Interruption>,
    usage: Usage,
}

/// What a keeper may tell an attempt that runs.
pub(crate) struct Orders {
    pub(crate) demands: Demands,
    pub(crate) grants: Grants,
    pub(crate) guests: Visits<Exec>,
    pub(crate) nudges: Nudges,
    pub(crate) causes: watch::Receiver<Causes>,
}

/// A signal for an attempt's processes.
#[derive(Clone, Copy)]
pub(crate) struct Nudge {
    pub(crate) signal: Signal,
    pub(crate) audience: Audience,
    pub(crate) intent: Intent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    Stop,
    /// The program is to act on it and go on, so the shells and launchers around it must live.
    Inform,
    Plain,
}

/// What may end an attempt. That decides its signal, and what it is told on its stderr.
#[derive(Default)]
pub(crate) struct Causes {
    pub(crate) time_limit: Option<Span>,
    pub(crate) stop: Option<String>,
    pub(crate) was_warned: bool,
    pub(crate) is_evicted: bool,
}

type Nudges = mpsc::UnboundedReceiver<Nudge>;

type Demands = watch::Receiver<Demand>;
/// The CPUs of a task that shares them change while it runs.
type Grants = watch::Receiver<Grant>;
/// Channels that have been opened to an attempt, each with what it is for.
type Visits<T> = mpsc::UnboundedReceiver<(T, Line)>;
type ConditionReport = watch::Sender<Condition>;

/// Ends what a keeper that died, or a machine that went down, left of an attempt.
pub(crate) async fn sweep(trace: Trace, condition: ConditionReport) -> Ended {
    let killing = async {
        trace.remove_container().await;
        trace.kill_orphans().await;
    };
    dying(killing, &condition).await;
    trace.erase();
    let exit = Exit::Lost("its keeper was killed, or the machine restarted".into());
    Ended { printed: None, ..ended(trace.attempt, exit) }
}

/// Does `work` with the rights that a task of `submitter` has.
pub(crate) async fn act_as<T: Send + 'static>(
    settings: Arc<Settings>,
    submitter: Name,
    work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let find = move || settings.users.find(&submitter, &settings.node);
    let user =
        tokio::task::spawn_blocking(find).await?.map_err(|fault| anyhow::anyhow!("{fault}"))?;
    Ok(user.act(work).await?)
}

/// Why no task of `submitter` could run here. It is `None` too if LDAP or the like is down.
pub(crate) async fn fault_of_user(settings: Arc<Settings>, submitter: Name) -> Option<String> {
    let find = move || settings.users.find(&submitter, &settings.node);
    match tokio::task::spawn_blocking(find).await {
        Ok(Err(Fault::Job(message))) => Some(message),
        _ => None,
    }
}

/// Runs beside a command that has just started.
async fn report_beginning(
    condition: &ConditionReport,
    site: impl FnOnce() -> Option<Site>,
) -> Infallible {
    tokio::time::sleep(BEGINNING_TIME).await;
    condition.send_modify(|condition| {
        (condition.has_begun, condition.site) = (true, site().map(Box::new))
    });
    std::future::pending().await
}

/// Waits for processes that have been killed, and says so if that takes too long.
async fn dying<T>(deaths: impl Future<Output = T>, condition: &ConditionReport) -> T {
    let mut deaths = std::pin::pin!(deaths);
    if let Ok(done) = tokio::time::timeout(DYING_TIME, &mut deaths).await {
        return done;
    }
    condition.send_modify(|condition| condition.lingers = true);
    deaths.await
}

/// An end as of now, with nothing used or printed.
pub(crate) fn ended(attempt: AttemptId, exit: Exit) -> Ended {
    Ended { printed: Some(Printed::default()), ..Ended::new(attempt, date(), exit) }
}

fn date() -> Time {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time::from_milliseconds(since_epoch.as_millis() as u64)
}

/// The end of an attempt that was stopped before its command ran.
pub(crate) fn never_began(attempt: AttemptId, why: Interruption) -> Ended {
    let Outcome { exit, interruption, .. } = Fault::Interrupted(why).into();
    Ended { interruption, ..ended(attempt, exit) }
}

/// Runs a step of preparation that may take long and is safe to drop.
async fn unless_stopped<T>(
    demands: &mut Demands,
    step: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let stopped =
        async { demands.wait_for(|demand| *demand != Demand::Run).await.ok()?.interruption() };
    tokio::select! {
        biased;
        Some(why) = stopped => Err(Fault::Interrupted(why)),
        done = step => done,
    }
}

impl Nudge {
    pub(crate) fn to_warn(stopping: Stopping) -> Self {
        let usual = (stopping.signal, Audience::main_or_all(stopping.main_only));
        let (signal, audience) = stopping.warning.unwrap_or(usual);
        Self { signal, audience, intent: Intent::Inform }
    }

    fn to_stop(stopping: Stopping, is_evicted: bool) -> Self {
        if is_evicted && stopping.warning.is_some() {
            return Self::to_warn(stopping);
        }
        let audience = Audience::main_or_all(stopping.main_only);
        Self { signal: stopping.signal, audience, intent: Intent::Stop }
    }
}

impl Settings {
    pub(crate) fn with_gpus(&self, gpus: Vec<String>) -> Arc<Self> {
        Arc::new(Self { gpus, ..self.clone() })
    }
}

impl Launch {
    /// Finds faults of the job that would later fail in ways that look like the node's.
    fn check(&self) -> Result<(), String> {
        let Start { command, env, workdir, image, .. } = &self.start;
        let least = if image.is_some() { LEAST_CONTAINER_MEMORY } else { LEAST_PROCESS_MEMORY };
        if command.iter().chain(env.values()).chain(workdir).any(|text| text.contains('\0')) {
            Err("the command, a variable or the folder holds a NUL byte".into())
        } else if let Some(workdir) = workdir.as_ref().filter(|path| !path.starts_with('/')) {
            Err(format!("the folder {workdir} must be an absolute path"))
        } else if self.limits().memory.is_some_and(|bytes| bytes < least) {
            Err(format!("it needs at least {} of memory to start", format_amount(MEMORY, least)))
        } else {
            Ok(())
        }
    }

    fn limits(&self) -> Limits {
        let cpu = self.start.resources.get(CPU).unwrap_or(WHOLE);
        let asked_memory = self.start.resources.get(MEMORY).filter(|bytes| *bytes > 0);
        Limits {
            cpu,
            // Version 1 refuses a quota above that of the agent's own cgroup.
            cpu_is_capped: cpu > 0 && cpu < self.settings.cpus,
            memory: asked_memory.or(self.settings.memory_ceiling),
            processes: self.settings.max_processes,
        }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Node(error.into())
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Job(message) => formatter.write_str(message),
            Self::Node(error) => write!(formatter, "{error:#}"),
            Self::Interrupted(_) => formatter.write_str("it was stopped before it began"),
        }
    }
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Self {
        let message = fault.to_string();
        let (exit, interruption) = match fault {
            Fault::Job(_) => (Exit::JobFault(message), None),
            Fault::Node(_) => (Exit::NodeFault(message), None),
            Fault::Interrupted(why) => (Exit::Lost(message), Some(why)),
        };
        Self { exit, interruption, usage: Usage::default() }
    }
}
