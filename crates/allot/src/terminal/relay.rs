//! Joins the output of a job's tasks into our own stdout and stderr.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};

use allot_model::api::OutputStream;
use allot_model::{Name, printable};
use anstream::adapter::strip_bytes;
use miette::Result;

use crate::terminal::print::{self, BARS};

/// A longer line is broken, so that a task that never ends one cannot fill our memory.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Manner {
    /// Hold each line until it is complete, so that tasks do not write into each other's.
    pub(crate) whole_lines: bool,
    /// The job's name, if lines begin with it.
    pub(crate) prefix: Option<Name>,
    /// Keep escape sequences from a terminal, since the job may be somebody else's.
    pub(crate) plain_on_terminal: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub(crate) task: u32,
    pub(crate) attempt: u32,
    pub(crate) stream: OutputStream,
}

pub(crate) struct Relay {
    manner: Manner,
    sources: BTreeMap<Origin, Source>,
}

#[derive(Default)]
struct Source {
    /// The offset of the next byte that is new.
    seen: u64,
    open_line: Vec<u8>,
}

impl Relay {
    pub(crate) fn new(manner: Manner) -> Self {
        Self { manner, sources: BTreeMap::new() }
    }

    /// Writes those of the bytes at `offset` that have not been written before.
    pub(crate) fn pass(&mut self, origin: Origin, offset: u64, bytes: &[u8]) -> Result<()> {
        let source = self.sources.entry(origin).or_default();
        let new = source.unseen(offset, bytes);
        if self.manner.whole_lines || self.manner.prefix.is_some() {
            self.manner.write(origin, &source.complete_lines(new))
        } else {
            self.manner.write(origin, new)
        }
    }

    /// Writes the last lines that lack a line end.
    pub(crate) fn finish(self) -> Result<()> {
        let mut open = self.sources.into_iter().filter(|(_, source)| !source.open_line.is_empty());
        open.try_for_each(|(origin, mut source)| {
            self.manner.write(origin, &source.complete_lines(b"\n"))
        })
    }
}

impl Source {
    fn unseen<'a>(&mut self, offset: u64, bytes: &'a [u8]) -> &'a [u8] {
        let repeated = self.seen.saturating_sub(offset).min(bytes.len() as u64);
        self.seen = self.seen.max(offset.saturating_add(bytes.len() as u64));
        &bytes[repeated as usize..]
    }

    fn complete_lines(&mut self, bytes: &[u8]) -> Vec<u8> {
        let end = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let mut lines = Vec::new();
        if end > 0 {
            lines = std::mem::take(&mut self.open_line);
            lines.extend(&bytes[..end]);
        }
        self.open_line.extend(&bytes[end..]);
        if self.open_line.len() > LONGEST_LINE {
            lines.append(&mut self.open_line);
            lines.push(b'\n');
        }
        lines
    }
}

impl Manner {
    fn write(&self, origin: Origin, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let prefixed = self.prefix.as_ref().map(|name| {
            let prefix = format!("{}[{}]: ", printable(name), origin.task);
            let lines = bytes.split_inclusive(|byte| *byte == b'\n');
            lines.flat_map(|line| [prefix.as_bytes(), line]).collect::<Vec<_>>().concat()
        });
        let bytes = prefixed.as_deref().unwrap_or(bytes);
        let written = BARS.suspend(|| match origin.stream {
            OutputStream::Stdout => self.write_to(io::stdout(), bytes),
            OutputStream::Stderr => self.write_to(io::stderr(), bytes),
        });
        written.map_err(print::write_error)
    }

    fn write_to(&self, mut sink: impl Write + IsTerminal, bytes: &[u8]) -> io::Result<()> {
        if self.plain_on_terminal && sink.is_terminal() {
            sink.write_all(&strip_bytes(bytes).into_vec())?;
        } else {
            sink.write_all(bytes)?;
        }
        sink.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_what_a_reopened_stream_repeats() {
        let mut source = Source::default();
        assert_eq!(source.unseen(0, b"abc"), b"abc");
        assert_eq!(source.unseen(0, b"ab"), b"");
        assert_eq!(source.unseen(2, b"cde"), b"de");
        assert_eq!(source.unseen(9, b"x"), b"x");
    }

    #[test]
    fn holds_a_line_until_it_is_complete_or_too_long() {
        let mut source = Source::default();
        assert_eq!(source.complete_lines(b"on"), b"");
        assert_eq!(source.complete_lines(b"e\ntwo\nthr"), b"one\ntwo\n");
        assert_eq!(source.complete_lines(&vec![b'e'; LONGEST_LINE]).len(), LONGEST_LINE + 4);
        assert!(source.open_line.is_empty());
    }
}
