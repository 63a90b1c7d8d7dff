//! Appends to a log. A disk that is full costs output, and never holds up the task.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use allot_model::api::OutputStream;
use allot_model::protocol::Printed;
use allot_model::{AttemptId, Time};

use super::{Gap, Header, MAX_DATA_BYTES, STAMP_MARK, segment_path};
use crate::folder::{gone, private};

pub(crate) struct Writer {
    logs: PathBuf,
    attempt: AttemptId,
    stamp: Option<u64>,
    segment_bytes: u64,
    next_segment: u32,
    /// The open segment and its length.
    segment: Option<(File, u64)>,
    /// Bytes so far on stdout and stderr, written or not.
    offsets: [u64; 2],
    /// What the next record follows.
    open_gap: Option<Gap>,
    last_gap: Option<Gap>,
}

impl Writer {
    pub(crate) fn new(logs: &Path, attempt: AttemptId, stamp: Option<u64>, max_bytes: u64) -> Self {
        Self {
            logs: logs.to_owned(),
            attempt,
            stamp,
            segment_bytes: max_bytes / 2,
            next_segment: 0,
            segment: None,
            offsets: [0; 2],
            open_gap: None,
            last_gap: None,
        }
    }

    pub(crate) fn write(&mut self, stream: OutputStream, data: &[u8]) {
        // A log without a stamp is in the first release's form, which has no times.
        let date = self.stamp.and(SystemTime::UNIX_EPOCH.elapsed().ok());
        let time = date.map(|date| Time::from_milliseconds(date.as_millis() as u64));
        for piece in data.chunks(MAX_DATA_BYTES) {
            let offset = &mut self.offsets[stream as usize];
            let length = piece.len() as u32;
            let header =
                Header { stream, gap: self.open_gap.take(), length, offset: *offset, time };
            *offset += u64::from(length);
            if let Err(error) = self.append(&[&header.encode(), piece].concat()) {
                self.skip(Gap::of(&error));
            }
        }
    }

    pub(crate) fn skip(&mut self, gap: Gap) {
        (self.open_gap, self.last_gap) = (Some(gap), Some(gap));
    }

    pub(crate) fn last_gap(&self) -> Option<Gap> {
        self.last_gap
    }

    /// Starts the retention time, which would otherwise run from the last write.
    pub(crate) fn close(self) -> Printed {
        for parity in 0..self.next_segment.min(2) {
            let file = File::open(segment_path(&self.logs, self.attempt, parity));
            let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
        }
        Printed {
            bytes: self.offsets.iter().sum(),
            fault: self.last_gap.map(|gap| gap.to_string()),
        }
    }

    fn append(&mut self, record: &[u8]) -> io::Result<()> {
        let size = record.len() as u64;
        let segment = match self.segment.take() {
            Some((file, length)) if length + size <= self.segment_bytes => (file, length),
            _ => self.begin_segment()?,
        };
        let (file, length) = self.segment.insert(segment);
        // Half a record would garble those that follow it.
        file.write_all_at(record, *length)
            .or_else(|error| file.set_len(*length).and(Err(error)))?;
        *length += size;
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<(File, u64)> {
        let path = segment_path(&self.logs, self.attempt, self.next_segment);
        // A new file, so that a reader of the old one can finish.
        gone(fs::remove_file(&path))?;
        let mut file = private().open(path)?;
        let mut head = self.next_segment.to_le_bytes().to_vec();
        if let Some(stamp) = self.stamp {
            head.push(STAMP_MARK);
            head.extend(stamp.to_le_bytes());
        }
        file.write_all(&head)?;
        self.next_segment = self.next_segment.wrapping_add(1);
        Ok((file, head.len() as u64))
    }
}
