//! What an operator chooses about a node.

mod containers;

use std::path::PathBuf;
use std::time::Duration;

use allot_model::{Labels, Resources};

pub use self::containers::{ContainerOptions, Mount};

/// The variable that gives the agent its token. No process that it starts inherits it.
pub(crate) const TOKEN: &str = "ALLOT_TOKEN";

#[derive(Clone)]
pub struct Options {
    /// Their addresses, tried in turn.
    pub servers: Vec<String>,
    pub token: String,
    /// Gives the address and token anew before each try, for a server that may move. While it gives
    /// none, nothing is tried: the last address may belong to another program by now.
    pub locate: Option<Locate>,
    /// The node keeps its state and logs under this folder, in one of its own name.
    pub directory: PathBuf,
    /// The subcommand with which this program calls [`keep`](crate::keep). The folder of slots
    /// follows it.
    pub keeper_subcommand: &'static str,
    /// The one with which it calls [`list_gpus`](crate::list_gpus).
    pub gpu_subcommand: &'static str,
    /// The one with which it calls [`read_gpus`](crate::read_gpus).
    pub probe_subcommand: &'static str,
    /// Tasks end with the agent, instead of running on for the next one to adopt.
    pub ephemeral: bool,
    pub node: NodeOptions,
    pub slots: SlotOptions,
    pub tasks: TaskOptions,
    pub logs: LogOptions,
    pub health: Option<HealthOptions>,
    pub containers: Option<ContainerOptions>,
}

pub(crate) type Locate = fn() -> Option<(String, String)>;

/// How the node is announced. Whatever is absent is detected.
#[derive(Debug, Clone)]
pub struct NodeOptions {
    pub name: Option<String>,
    pub host: Option<String>,
    pub partition: String,
    pub resources: Resources,
    /// CPU and memory that are left to the system.
    pub keep_back: Resources,
    pub labels: Labels,
    pub taints: Vec<String>,
}

#[derive(Debug, Clone)]
pub struct SlotOptions {
    /// Absent: four per CPU.
    pub count: Option<u32>,
    /// How many are prepared at once.
    pub concurrency: u32,
    pub timeout: Duration,
    /// A shell command that must succeed before a slot is ready.
    pub setup: Option<String>,
}

#[derive(Debug, Clone)]
pub struct TaskOptions {
    pub allow_root: bool,
    /// Every task runs as this user, whoever submitted it.
    pub run_as: Option<String>,
    /// Where scratch folders are made. Absent: a temporary folder that is on a disk.
    pub scratch: Option<PathBuf>,
    pub cgroups: Cgroups,
    pub max_processes: u32,
    pub pin_cpus: bool,
    pub fence_gpus: bool,
    /// From one look at what they use to the next.
    pub measure_every: Duration,
}

/// A shell command that must succeed for the node to take work.
#[derive(Debug, Clone)]
pub struct HealthOptions {
    pub command: String,
    /// From the end of one run to the start of the next.
    pub interval: Duration,
    pub timeout: Duration,
}

/// Where tasks' cgroups are made.
#[derive(Debug, Clone)]
pub enum Cgroups {
    UnderOwn,
    /// A path from the root of each hierarchy.
    Under(PathBuf),
    Off,
}

#[derive(Debug, Clone, Copy)]
pub struct LogOptions {
    /// For one attempt.
    pub max_bytes: u64,
    /// For all attempts that have ended.
    pub max_total_bytes: u64,
    pub retention: Duration,
}
