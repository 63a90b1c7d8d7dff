//! What a keeper writes down for the next one.
//!
//! The file's first line is rewritten in place. That is quick, and works on a full disk.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use allot_model::AttemptId;
use allot_model::protocol::Ended;
use serde::{Deserialize, Serialize};

use super::complain;
use crate::folder::{Place, private};
use crate::task::Trace;

pub(super) struct Ledger {
    file: File,
    entries: Entries,
    is_written: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Entries {
    /// Of the file that these were written to.
    place: Option<Place>,
    running: Option<Trace>,
    /// Those that the server has yet to store.
    ended: Vec<Ended>,
}

impl Ledger {
    pub(super) fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = private().read(true).open(path)?;
        let mut line = Vec::new();
        let mut entries = match BufReader::new(&file).read_until(b'\n', &mut line)? {
            0 => Entries::default(),
            _ => serde_json::from_slice(&line).unwrap_or_else(|error| {
                complain(format_args!("its ledger is damaged, and starts afresh: {error}"));
                Entries::default()
            }),
        };
        let place = Place::of(&file)?;
        // Clearing up after the attempt would kill it under the keeper that has the original.
        if entries.place.as_ref().is_some_and(|written| place.is_copy_of(written)) {
            entries.running = None;
        }
        entries.place = Some(place);
        Ok(Self { file, entries, is_written: true })
    }

    pub(super) fn running(&self) -> Option<&Trace> {
        self.entries.running.as_ref()
    }

    pub(super) fn ended(&self) -> &[Ended] {
        &self.entries.ended
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.running.is_none() && self.entries.ended.is_empty()
    }

    /// Whether the keeper could exit and lose no end.
    pub(super) fn is_safe(&self) -> bool {
        self.is_written || self.is_empty()
    }

    /// Comes before anything is made, so that nothing is left which no ledger names.
    pub(super) fn begin(&mut self, trace: Trace) -> io::Result<()> {
        self.entries.running = Some(trace);
        self.write()
    }

    pub(super) fn end(&mut self, ended: Ended) {
        self.entries.running = None;
        self.entries.ended.push(ended);
        let _ = self.write();
    }

    pub(super) fn forget(&mut self, attempt: AttemptId) {
        self.entries.ended.retain(|ended| ended.attempt != attempt);
        let _ = self.write();
    }

    /// A failure is remembered for [`Self::is_safe`].
    fn write(&mut self) -> io::Result<()> {
        self.is_written = false;
        let mut line = serde_json::to_vec(&self.entries)?;
        line.push(b'\n');
        self.file.write_all_at(&line, 0)?;
        self.is_written = true;
        Ok(())
    }
}
