//! Reads a log a page at a time. A cursor is a segment's number and a position in it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_model::AttemptId;
use allot_model::protocol::{LogChunk, LogPage, Printed};
use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::{
    Header, MAX_DATA_BYTES, SEGMENT_NUMBER_BYTES, STAMP_BYTES, STAMP_MARK, retention, segment_path,
};
use crate::LogOptions;
use crate::waiting::Pauses;

const PAGE_BYTES: u64 = 256 << 10;
/// Read and not yet sent. However many readers there are, their pages take no more memory.
const PAGES_AT_ONCE: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const CAPPED: &str = "some output was dropped to keep the log under its cap, the node's --log-size";

#[derive(Clone)]
pub(crate) struct Reader {
    logs: PathBuf,
    options: LogOptions,
    pages: Arc<Semaphore>,
}

/// As in [`Order::ReadLog`](allot_model::protocol::Order::ReadLog).
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) attempt: AttemptId,
    pub(crate) cursor: u64,
    pub(crate) wait: bool,
    pub(crate) stamp: Option<u64>,
    pub(crate) age: Duration,
    pub(crate) tail: Option<u32>,
}

/// What the node knows of an attempt's output. It is closed once the attempt has ended.
pub(crate) type Life = watch::Receiver<Option<Printed>>;

struct Segment {
    number: u32,
    stamp: Option<u64>,
    file: File,
}

impl Reader {
    pub(crate) fn new(logs: PathBuf, options: LogOptions) -> Self {
        Self { logs, options, pages: Arc::new(Semaphore::new(PAGES_AT_ONCE)) }
    }

    /// Keep the permit until the page has been sent.
    pub(crate) async fn read(
        self,
        request: Request,
        mut life: Life,
    ) -> Result<(LogPage, OwnedSemaphorePermit)> {
        let deadline = Instant::now() + if request.wait { LONGEST_WAIT } else { Duration::ZERO };
        let mut pauses = Pauses::polling();
        loop {
            let permit = self.pages.clone().acquire_owned().await?;
            // Judged before reading, since the attempt may write and end in between.
            let has_ended = life.has_changed().is_err();
            let (reader, printed) = (self.clone(), life.borrow_and_update().clone());
            let page = spawn_blocking(move || reader.read_now(request, has_ended)).await??;
            let is_news = has_ended || !page.chunks.is_empty() || !page.caught_up;
            if is_news || Instant::now() >= deadline {
                let complete = page.caught_up && has_ended;
                return Ok((LogPage { complete, printed, ..page }, permit));
            }
            drop(permit);
            tokio::select! {
                _ = life.changed() => {}
                () = pauses.wait() => {}
            }
        }
    }

    fn read_now(&self, request: Request, has_ended: bool) -> io::Result<LogPage> {
        let Request { attempt, cursor, stamp, age, tail, .. } = request;
        Ok(read_page(&self.logs, attempt, stamp, cursor, tail)?.unwrap_or_else(|| {
            let removal = has_ended.then(|| retention::removal(&self.logs, &self.options, age));
            LogPage { cursor, caught_up: true, removal: removal.flatten(), ..LogPage::default() }
        }))
    }
}

/// `None` if the attempt has no file at or after the cursor.
pub(super) fn read_page(
    logs: &Path,
    attempt: AttemptId,
    stamp: Option<u64>,
    cursor: u64,
    tail: Option<u32>,
) -> io::Result<Option<LogPage>> {
    let (wanted, position) = ((cursor >> 32) as u32, cursor & u64::from(u32::MAX));
    // Both are opened first: a segment is whole if its successor was there before it was read.
    let mut segments = Vec::new();
    for parity in [0, 1] {
        segments.extend(Segment::open(&segment_path(logs, attempt, parity))?);
    }
    segments.retain(|each| each.number >= wanted && (stamp.is_none() || each.stamp == stamp));
    segments.sort_by_key(|segment| segment.number);
    let Some((segment, later)) = segments.split_first_mut() else { return Ok(None) };
    let has_successor = !later.is_empty();

    let mut is_capped = segment.number != wanted;
    let mut position = if is_capped { 0 } else { position }.max(segment.head_bytes());
    if let Some(tail) = tail {
        let in_successor = later.first().map_or(Ok(0), Segment::length)?;
        let start = match u64::from(tail).checked_sub(in_successor) {
            Some(rest) => segment.skip(position, rest)?,
            None => segment.length()?,
        };
        // The reader is not told of the cap if it would have skipped that output anyway.
        is_capped &= start == position;
        position = start;
    }
    let mut bytes = Vec::new();
    segment.file.seek(SeekFrom::Start(position))?;
    (&segment.file).take(PAGE_BYTES).read_to_end(&mut bytes)?;
    let mut page = LogPage { gap: is_capped.then(|| CAPPED.to_owned()), ..LogPage::default() };
    let (used, met_gap) = gather(&bytes, &mut page, tail.is_some())?;
    let is_exhausted = (bytes.len() as u64) < PAGE_BYTES && !met_gap;
    page.skipped = page.gap.is_some();
    page.caught_up = is_exhausted && !has_successor;
    page.cursor = if is_exhausted && has_successor {
        (u64::from(segment.number) + 1) << 32
    } else {
        (u64::from(segment.number) << 32) + position + used as u64
    };
    Ok(Some(page))
}

impl Segment {
    /// `None` if there is none, or if nothing follows its number yet.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let mut head = [0; SEGMENT_NUMBER_BYTES + STAMP_BYTES];
        match File::open(path).and_then(|mut file| file.read_exact(&mut head).map(|()| file)) {
            Ok(file) => {
                let [a, b, c, d, mark, stamp @ ..] = head;
                let stamp = (mark == STAMP_MARK).then_some(u64::from_le_bytes(stamp));
                Ok(Some(Self { number: u32::from_le_bytes([a, b, c, d]), stamp, file }))
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn length(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// The last start of a record, from `position` on, that leaves at least `bytes` to read.
    fn skip(&self, mut position: u64, bytes: u64) -> io::Result<u64> {
        let Some(latest) = self.length()?.checked_sub(bytes) else { return Ok(position) };
        let mut buffer = vec![0; 2 * MAX_DATA_BYTES];
        loop {
            let length = self.file.read_at(&mut buffer, position)?;
            let mut used = 0;
            while let Some((_, _, end)) = record_at(&buffer[..length], used)? {
                if position + end as u64 > latest {
                    return Ok(position + used as u64);
                }
                used = end;
            }
            if used == 0 {
                return Ok(position);
            }
            position += used as u64;
        }
    }

    fn head_bytes(&self) -> u64 {
        (SEGMENT_NUMBER_BYTES + self.stamp.map_or(0, |_| STAMP_BYTES)) as u64
    }
}

/// Adds whole records to `page`. Returns how many bytes it used, and whether it stopped at a gap,
/// which only the start of a page can show.
fn gather(bytes: &[u8], page: &mut LogPage, with_times: bool) -> io::Result<(usize, bool)> {
    let mut used = 0;
    while let Some((Header { stream, gap, offset, time, .. }, data, end)) = record_at(bytes, used)?
    {
        if let Some(gap) = gap {
            if used > 0 {
                return Ok((used, true));
            }
            page.gap = Some(gap.to_string());
        }
        used = end;
        let time = time.filter(|_| with_times);
        match page.chunks.last_mut() {
            Some(last) if last.stream == stream && last.time == time => last.data.extend(data),
            _ => page.chunks.push(LogChunk { stream, offset, data: data.to_vec(), time }),
        }
    }
    Ok((used, false))
}

/// A record's header, its data and where it ends. `None` unless all of it is in `bytes`.
fn record_at(bytes: &[u8], start: usize) -> io::Result<Option<(Header, &[u8], usize)>> {
    let Some((header, rest)) = Header::decode(&bytes[start..]) else { return Ok(None) };
    if header.length as usize > MAX_DATA_BYTES {
        return Err(io::Error::other("the log is damaged, or the cursor is not one of its own"));
    }
    let parts = rest.split_at_checked(header.length as usize);
    Ok(parts.map(|(data, rest)| (header, data, bytes.len() - rest.len())))
}
