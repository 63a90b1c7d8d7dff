//! Reading a job's output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::base64_text;
use crate::Time;

/// How many attempts a stream with a `tail` takes up at once.
pub const LATEST_ATTEMPTS: u32 = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogFilter {
    /// Absent: all tasks.
    pub task: Option<u32>,
    /// Go on, also with attempts that have yet to start, until the job is over.
    pub follow: bool,
    /// Only the end: about this many bytes of each of 64 attempts. Those are the latest failures,
    /// the lowest tasks that run, and those that ended last. A reader that follows and falls
    /// further behind skips ahead. Agents of 0.1.0 send all.
    pub tail: Option<u32>,
}

/// One line of the stream of a job's output.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum LogLine {
    /// A reader that reconnects gets all again, and skips what it has seen by `offset`.
    Output {
        task: u32,
        attempt: u32,
        stream: OutputStream,
        /// How many bytes of this attempt's `stream` came before.
        offset: u64,
        /// In Base64.
        #[serde(with = "base64_text")]
        #[schemars(with = "String")]
        data: Vec<u8>,
        /// Only with `tail`: when it was printed. If its node does not say, when its attempt
        /// ended, or else now.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        time: Option<Time>,
    },
    /// This attempt's output, or a part of it, cannot be read.
    Missing { task: u32, attempt: u32, message: String },
    /// Only with `tail`: some attempts are left out.
    Cut,
    /// The last line. A stream that stops without it was cut off.
    End,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum OutputStream {
    Stdout,
    Stderr,
}
