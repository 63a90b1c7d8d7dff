//! What a keeper writes down for the next one.
//!
//! The file's first line is rewritten in place. That is quick, and works on a full disk. Within
//! a range each end is a further line, so that its cost does not grow with the ends before it.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use allot_model::AttemptId;
use allot_model::protocol::Ended;
use serde::{Deserialize, Serialize};

use crate::complaint::complain;
use crate::folder::{Place, private};
use crate::task::Trace;

pub(super) struct Ledger {
    file: File,
    entries: Entries,
    is_written: bool,
    /// Where the next line goes. What lies beyond is left over from earlier generations.
    length: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Entries {
    /// Of the file that these were written to.
    place: Option<Place>,
    running: Option<Trace>,
    /// Those that the server has yet to store.
    ended: Vec<Ended>,
    /// Random for each first line, and repeated in the lines that belong to it.
    #[serde(default)]
    generation: u64,
}

impl Entries {
    fn follow(&mut self, ended: Ended) {
        if let Some((trace, successor)) = self.running.as_mut().zip(ended.successor()) {
            trace.attempt = successor;
        }
        self.ended.push(ended);
    }
}

impl Ledger {
    pub(super) fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let file = private().read(true).open(path)?;
        let mut lines = BufReader::new(&file).split(b'\n');
        let mut entries = match lines.next().transpose()? {
            None => Entries::default(),
            Some(line) => serde_json::from_slice(&line).unwrap_or_else(|error| {
                complain(format_args!("its ledger is damaged, and starts afresh: {error}"));
                Entries::default()
            }),
        };
        for line in lines {
            match serde_json::from_slice::<(u64, Ended)>(&line?) {
                Ok((generation, ended)) if generation == entries.generation => {
                    entries.follow(ended)
                }
                _ => break,
            }
        }
        let place = Place::of(&file)?;
        // Clearing up after the attempt would kill it under the keeper that has the original.
        if entries.place.as_ref().is_some_and(|written| place.is_copy_of(written)) {
            entries.running = None;
        }
        entries.place = Some(place);
        Ok(Self { file, entries, is_written: true, length: 0 })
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

    /// Comes before the successor of `ended` begins, and after [`Self::begin`].
    pub(super) fn follow(&mut self, ended: &Ended) -> io::Result<()> {
        self.length += self.write_line(&(self.entries.generation, ended), self.length)?;
        self.entries.follow(ended.clone());
        Ok(())
    }

    pub(super) fn end(&mut self, ended: Ended) {
        self.entries.running = None;
        self.entries.ended.push(ended);
        let _ = self.write();
    }

    /// The file is rewritten only once no end is left, since an end that is repeated does no harm.
    pub(super) fn forget(&mut self, attempt: AttemptId) {
        self.entries.ended.retain(|ended| ended.attempt != attempt);
        if self.entries.ended.is_empty() {
            let _ = self.write();
        }
    }

    /// A failure is remembered for [`Self::is_safe`].
    fn write(&mut self) -> io::Result<()> {
        self.is_written = false;
        let earlier = std::mem::replace(&mut self.entries.generation, fastrand::u64(..));
        let written = self.write_line(&self.entries, 0);
        self.length = written.inspect_err(|_| self.entries.generation = earlier)?;
        self.is_written = true;
        Ok(())
    }

    fn write_line(&self, value: &impl Serialize, position: u64) -> io::Result<u64> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.file.write_all_at(&line, position)?;
        Ok(line.len() as u64)
    }
}
