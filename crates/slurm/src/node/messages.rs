//! What `srun` and a step's daemon say to each other.
//!
//! They may be of different versions, so a field may be added with a default, and none changed.

use std::collections::BTreeMap;

use allot_model::api::channel::Size;
use allot_model::api::{OutputStream, base64_text};
use allot_model::{Signal, Span};
use rustix::process::Resource;
use serde::{Deserialize, Serialize};

use crate::allocation::Variables;

/// The limits that a step takes from its `srun`.
pub(crate) const LIMITS: [Resource; 7] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Nproc,
    Resource::Stack,
];
/// These are only ever raised, since a login machine's are low.
pub(crate) const LEAST_LIMITS: [Resource; 2] = [Resource::Memlock, Resource::Nofile];

/// What MPI's processes tell each other as they start.
pub(crate) type Pairs = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Always the first order.
    Launch(Box<Launch>),
    /// A chunk of stdin. The next comes only after [`Report::Taken`], and an empty one is the end.
    Input(#[serde(with = "base64_text")] Vec<u8>),
    Signal(Signal),
    /// `srun` has had this signal. The tasks get it too, unless the node has just sent it to them.
    PassOn(Signal),
    /// SIGTERM, and SIGKILL after this time, unless the node is stopping the job with its own grace.
    Terminate(Span),
    Resize(Size),
    /// All tasks have come to the barrier, with these.
    Barrier(Pairs),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Output(OutputStream, #[serde(with = "base64_text")] Vec<u8>),
    Taken,
    /// The node is stopping the job, so the tasks have its grace period.
    Stopping,
    Ended {
        rank: u32,
        ending: Ending,
    },
    /// All of this node's tasks have come to the barrier, with these.
    Barrier(Pairs),
    /// An MPI program cannot go on. It may have named a status.
    Aborted(Option<u8>),
    /// Always the last report.
    Done {
        cpu_time: Span,
        peak_memory: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Ending {
    Code(u8),
    Signal(u8),
}

/// One node's part of a step.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Launch {
    pub(crate) node: String,
    pub(crate) cpus: u32,
    /// Places among the room's GPUs.
    pub(crate) gpus: Vec<u32>,
    pub(crate) tasks: Vec<Task>,
    pub(crate) variables: Variables,
    pub(crate) folder: String,
    pub(crate) umask: u32,
    /// The soft ones of [`LIMITS`] and then [`LEAST_LIMITS`].
    pub(crate) limits: Vec<Option<u64>>,
    /// Present if each line begins with its task's rank, which is padded to this width.
    pub(crate) label_width: Option<usize>,
    /// Output is held until its line ends, so that tasks do not garble each other's.
    pub(crate) by_lines: bool,
    pub(crate) appends: bool,
    /// Present if rank 0 has a terminal.
    pub(crate) terminal: Option<Size>,
    pub(crate) world: Option<World>,
    /// Its `srun` runs in the same room.
    pub(crate) is_near: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub(crate) rank: u32,
    pub(crate) command: Vec<String>,
    /// Those of the step's that it sees.
    pub(crate) gpus: Vec<u32>,
    pub(crate) input: Port,
    pub(crate) output: Port,
    pub(crate) errors: Port,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Port {
    Srun,
    /// On the node.
    File(String),
    Nothing,
}

/// What an MPI program asks of its launcher.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct World {
    pub(crate) name: String,
    pub(crate) size: u32,
    /// Which ranks share a node, as MPICH writes that.
    pub(crate) mapping: String,
}

impl Ending {
    /// As a shell has it.
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}
