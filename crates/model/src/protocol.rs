//! What a server and an agent say to each other.
//!
//! The agent opens a WebSocket at [`PATH`] with a bearer token. Each text frame is a JSON array of
//! messages: [`Report`]s from the agent, [`Order`]s from the server. The first report is
//! [`Report::Hello`], and the first order is [`Order::Welcome`] or [`Order::Refuse`].
//!
//! Either side may be the newer one. A new field has a default and is ignored by those who lack it.
//! A new message or variant goes only to a side that has named its [`Capability`], since the first
//! release hangs up on one. Later releases skip it: see [`read_frame`].
//!
//! Nothing is assumed to arrive. Each hello says all that the node knows, an end is repeated until
//! it is acknowledged, and repeating an order is harmless.

mod measures;
mod start;
mod unknown;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::measures::*;
pub use self::start::*;
pub use self::unknown::{Unreadable, read_frame, read_message};
use crate::api::channel::Purpose;
use crate::api::{OutputStream, base64_text};
use crate::{AttemptId, Audience, Capabilities, Capability, Name, NodeSpec, Signal, Span, Time};

pub const PATH: &str = "/api/v1/agent";
/// Where an agent opens a channel, with its ticket as the bearer token.
pub const CHANNEL_PATH: &str = "/api/v1/agent/channel";
pub const VERSION: u32 = 1;
/// The one release whose agents do not name theirs.
const FIRST_RELEASE: &str = "0.1.0";
/// What an agent with a container runtime labels its node.
pub const CONTAINERS_LABEL: &str = "containers";
/// Among [`Slots::unenforced`], the limit on how many processes a task has.
pub const PROCESSES: &str = "processes";
/// Either side closes the connection on a longer frame.
pub const MAX_FRAME_BYTES: usize = 64 << 20;
/// How many environments a connection holds. [`Order::ForgetEnvironments`] makes room.
pub const MAX_ENVIRONMENTS: usize = 256;
/// What a range of tasks is meant to take. A node begins none of it after twice as long.
pub const RANGE_TIME: Span = Span::from_milliseconds(250);

pub type Variables = BTreeMap<String, String>;

/// From an agent to its server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    Hello(Box<Hello>),
    /// Sent several times per `node_timeout`, and answered with [`Order::Heartbeat`].
    Heartbeat {
        sequence: u64,
    },
    /// Replaces the last such report.
    Slots(Slots),
    /// A slot has come up, and this is how long that took. It only feeds a metric.
    SlotStarted(Span),
    /// An attempt's command has started, and has not ended at once. It is evidence of who is to
    /// blame for failed launches, and may be lost or repeated. Needs [`Capability::Conditions`].
    Began(AttemptId),
    /// What its tasks use. It may be lost. Needs [`Capability::Measures`].
    Measures(Measures),
    /// All of an attempt's processes are gone. Answered with [`Order::Acknowledge`].
    Ended(Ended),
    /// The attempt runs on, and none of its followers will begin.
    Returned(AttemptId),
    /// The answer to [`Order::FindUser`]: why the node could not run that user's tasks.
    User {
        request: u64,
        fault: Option<String>,
    },
    /// The answer to [`Order::ReadLog`]: a page, or why there is none.
    Log {
        request: u64,
        page: Result<LogPage, String>,
    },
}

/// From a server to an agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Welcome(Welcome),
    /// The agent shows `reason`. It dials again if `retry` is set, and otherwise exits.
    Refuse {
        reason: String,
        retry: bool,
        /// Another agent is this node, so whatever runs here is unknown to the server.
        #[serde(default)]
        end_tasks: bool,
    },
    /// A promise that the node will not be declared down within `node_timeout` of the moment at
    /// which it sent this heartbeat. Tasks with `on_disconnect: stop` live by these promises.
    Heartbeat {
        sequence: u64,
        node_timeout: Span,
    },
    /// A submitter's environment, for later starts on this connection to refer to.
    Environment {
        id: u64,
        variables: Variables,
    },
    ForgetEnvironments,
    /// Ignored if the node already holds the attempt. Waits on the node if no slot is free.
    Start(Box<Start>),
    /// The gang that later starts on this connection belong to, in place of the last one. This and
    /// the next two need [`Capability::SharedPeers`].
    Gang(Gang),
    /// Continues that gang's peers. A long list comes in parts, to keep frames short.
    MorePeers(Vec<Peers>),
    /// A [`Order::Start`] that leaves out its `gang`, which is the connection's.
    StartInGang(Box<Start>),
    /// Its stop signal, then SIGKILL after `grace`. A later stop can only shorten the wait. An attempt
    /// that the node does not hold is reported as [`Exit::Lost`]. In a range it befalls whichever
    /// attempt runs by then, and no more begin.
    Stop {
        attempt: AttemptId,
        grace: Span,
        /// For the task's stderr.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        remark: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_eviction: bool,
    },
    /// This and the next need [`Capability::Control`]. They do nothing to an attempt that has ended.
    Signal {
        attempt: AttemptId,
        signal: Signal,
        /// Absent: as for the attempt's stop signal.
        audience: Option<Audience>,
    },
    /// In place of the one that it started with, and counted from the same moment.
    Limit {
        attempt: AttemptId,
        time_limit: Span,
    },
    /// Needs [`Capability::Accounts`].
    FindUser {
        request: u64,
        user: Name,
    },
    /// No more of the attempt's range is to begin. Needs [`Capability::Ranges`].
    Recall {
        attempt: AttemptId,
    },
    /// The attempt's end is stored, or of no interest, so the node may forget it.
    Acknowledge {
        attempt: AttemptId,
    },
    /// The agent opens a WebSocket at [`CHANNEL_PATH`], which the server joins to a client's. Needs
    /// [`Capability::Channels`].
    Open {
        ticket: String,
        attempt: AttemptId,
        /// Who submitted the job.
        user: Name,
        purpose: Purpose,
    },
    /// Asks for one page of output. The reader asks for the next when it has room, which is all the
    /// flow control there is. `cursor` is 0 or an earlier page's, from any connection. With `wait`,
    /// the answer is held until there is output, the attempt ends or some seconds pass.
    ReadLog {
        request: u64,
        attempt: AttemptId,
        cursor: u64,
        wait: bool,
        /// From the attempt's [`Start`]. A log that lacks it is another attempt's.
        #[serde(default)]
        stamp: Option<u64>,
        /// How long ago the attempt ended, if the server knows.
        #[serde(default)]
        age: Option<Span>,
        /// Skip whole records for as long as this many bytes are left, and give each chunk's time.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tail: Option<u32>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// The agent's version of allot.
    #[serde(default = "first_release")]
    pub release: String,
    /// Read them through [`Hello::capabilities`].
    #[serde(default)]
    pub capabilities: Option<Capabilities>,
    pub node: NodeSpec,
    /// Random, and kept across restarts. It tells a returning agent from a namesake.
    pub identity: String,
    /// Differs in a copy of the agent's state and after a reboot, which `identity` does not.
    #[serde(default)]
    pub place: Option<String>,
    /// The name or address at which a gang's other tasks reach this node.
    pub host: String,
    pub slots: Slots,
    /// An attempt that is in neither list never arrived, and will not start.
    pub running: Vec<AttemptId>,
    /// Those of `running` that still have followers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<AttemptId>,
    /// Ends that have not been acknowledged.
    pub ended: Vec<Ended>,
}

/// Also answers the hello as [`Order::Heartbeat`] answers a heartbeat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub node_timeout: Span,
    /// Rises with each new leader. An agent hangs up on an epoch below the highest it has met.
    pub epoch: u64,
    /// A token of this node's own, which it keeps and presents from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<String>,
    #[serde(default)]
    pub capabilities: Capabilities,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    /// Busy slots included.
    pub ready: u32,
    /// Slots that failed to come up and will be tried again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<SlotFailure>,
    /// What else is wrong with the node, for its operator to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// What is worth knowing of the node, and is no fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The limits that tasks outside containers run without: `cpu`, `memory` and [`PROCESSES`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unenforced: Vec<String>,
    /// Attempts of which a process has outlived SIGKILL.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lingering: Vec<AttemptId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotFailure {
    pub slot: u32,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "unknown::AnyEnded")]
pub struct Ended {
    pub attempt: AttemptId,
    /// By the node's date, which may be wrong. Only the first release relies on it.
    pub time: Time,
    pub exit: Exit,
    /// Why the node ended it, if it did not end by itself. This outranks `exit`: a task may answer
    /// SIGTERM with status 0.
    pub interruption: Option<Interruption>,
    pub usage: Usage,
    /// By a clock that no change of the date affects. Absent if its command never ran.
    pub ran_for: Option<Span>,
    /// Absent if nobody counted, as when its keeper was killed.
    pub printed: Option<Printed>,
    /// The task of its range that has begun in its place. Without one, all followers are returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follower: Option<u32>,
}

/// What a log should hold. Only this tells a silent attempt from one whose log is gone.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Printed {
    /// On stdout and stderr together.
    pub bytes: u64,
    /// Why some of it never reached the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// It could not start for lack of a command, folder, user or image that the job names. Or it
    /// ran, and its `output` file is not whole.
    JobFault(String),
    /// It could not start, and the node looks to blame.
    NodeFault(String),
    /// It was stopped before it began, or the node lost track of it, as in a reboot.
    Lost(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Interruption {
    /// By [`Order::Stop`].
    Stopped,
    TimedOut,
    /// `limit` is in bytes, and absent if it was the machine that ran out.
    OutOfMemory {
        limit: Option<u64>,
    },
    /// The node lost its server under `on_disconnect: stop`, or shut down. The attempt is lost.
    Disconnected,
    /// No client has been attached for its `detached_limit`.
    Abandoned,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPage {
    /// In the order in which they were written. May be empty.
    pub chunks: Vec<LogChunk>,
    /// Where the next page begins.
    pub cursor: u64,
    /// Output just before this page is missing.
    pub skipped: bool,
    /// Why that output is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// The node has no log to go on with, and this is what removes logs of that age.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removal: Option<String>,
    /// What the node knows of the attempt, which is nothing once its end is acknowledged. While it
    /// runs, that is only a `fault`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub printed: Option<Printed>,
    /// The page reaches the end of what has been written so far.
    pub caught_up: bool,
    /// The attempt has ended and this is the last page.
    pub complete: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogChunk {
    pub stream: OutputStream,
    /// How many bytes of `stream` came before.
    pub offset: u64,
    #[serde(with = "base64_text")]
    pub data: Vec<u8>,
    /// When it was printed, by the node's clock. Only for a reader of the `tail`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

impl Hello {
    pub fn capabilities(&self) -> Capabilities {
        match self.capabilities {
            Some(named) => named,
            None if self.node.labels.contains_key(CONTAINERS_LABEL) => {
                Capabilities::NONE.with(Capability::Containers)
            }
            None => Capabilities::NONE,
        }
    }
}

fn first_release() -> String {
    FIRST_RELEASE.to_owned()
}

impl Ended {
    /// An end of which no more is known.
    pub fn new(attempt: AttemptId, time: Time, exit: Exit) -> Self {
        let usage = Usage::default();
        Self {
            attempt,
            time,
            exit,
            interruption: None,
            usage,
            ran_for: None,
            printed: None,
            follower: None,
        }
    }

    /// The attempt that has begun in its place.
    pub fn successor(&self) -> Option<AttemptId> {
        Some(AttemptId { job: self.attempt.job, task: self.follower?, attempt: 1 })
    }
}
