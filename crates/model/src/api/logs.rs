//! Reading a job's output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::base64_text;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogFilter {
    /// Absent: all tasks.
    pub task: Option<u32>,
    /// Go on, also with attempts that have yet to start, until the job is over.
    pub follow: bool,
}

/// One line of the stream of a job's output, which covers every attempt.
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
    },
    /// This attempt's output, or a part of it, cannot be read.
    Missing { task: u32, attempt: u32, message: String },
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
