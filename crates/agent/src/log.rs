//! An attempt's output on disk.
//!
//! A log is a series of numbered segments, of which the last two are kept, in files that end in
//! `.0` and `.1`. A segment is its number, its attempt's stamp if that has one, and then records. A
//! record is a [`Header`] and bytes of one stream, so that the order of stdout and stderr is kept.
//! A silent attempt has no file.

pub(crate) mod reader;
pub(crate) mod retention;
pub(crate) mod writer;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use allot_model::api::OutputStream;
use allot_model::{AttemptId, JobId, Time};

use crate::folder::gone;

const SEGMENT_NUMBER_BYTES: usize = 4;
/// Comes before a stamp. No record begins with it.
const STAMP_MARK: u8 = 2;
const STAMP_BYTES: usize = 9;
/// Beside the stream in a record's first byte, if its header ends in a time.
const TIME_MARK: u8 = 4;
/// The most that one record holds.
pub(crate) const MAX_DATA_BYTES: usize = 64 << 10;

struct Header {
    stream: OutputStream,
    /// Output before this record could not be written.
    gap: Option<Gap>,
    length: u32,
    /// How many bytes of `stream` came before.
    offset: u64,
    time: Option<Time>,
}

/// Why output is missing, in one byte: the system's number for the error, or one of these two.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Gap(u8);

impl Gap {
    /// The first release wrote this for every cause.
    const UNKNOWN: Self = Self(1);
    pub(crate) const TOO_FAST: Self = Self(u8::MAX);

    fn of(error: &io::Error) -> Self {
        let number = error.raw_os_error().and_then(|number| u8::try_from(number).ok());
        number.map_or(Self::UNKNOWN, Self)
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::TOO_FAST => write!(formatter, "some output came faster than its node could take"),
            Self::UNKNOWN => write!(formatter, "its node could not write some output to its disk"),
            Self(number) => {
                let cause = io::Error::from_raw_os_error(number.into());
                write!(formatter, "{}: {cause}", Self::UNKNOWN)
            }
        }
    }
}

impl Header {
    fn encode(&self) -> Vec<u8> {
        let kind =
            u8::from(self.stream == OutputStream::Stderr) | self.time.map_or(0, |_| TIME_MARK);
        let mut bytes = vec![kind, self.gap.map_or(0, |gap| gap.0)];
        bytes.extend(self.length.to_le_bytes());
        bytes.extend(self.offset.to_le_bytes());
        bytes.extend(self.time.iter().flat_map(|time| time.milliseconds().to_le_bytes()));
        bytes
    }

    /// Also returns what follows the header.
    fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let ([kind, gap], rest) = bytes.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (offset, rest) = rest.split_first_chunk()?;
        let (time, rest) = match kind & TIME_MARK {
            0 => (None, rest),
            _ => rest.split_first_chunk().map(|(time, rest)| (Some(*time), rest))?,
        };
        let header = Self {
            stream: if kind & !TIME_MARK == 0 {
                OutputStream::Stdout
            } else {
                OutputStream::Stderr
            },
            gap: (*gap != 0).then_some(Gap(*gap)),
            length: u32::from_le_bytes(*length),
            offset: u64::from_le_bytes(*offset),
            time: time.map(|time| Time::from_milliseconds(u64::from_le_bytes(time))),
        };
        Some((header, rest))
    }
}

pub(crate) fn remove(logs: &Path, attempt: AttemptId) -> io::Result<()> {
    [0, 1]
        .into_iter()
        .try_for_each(|parity| gone(fs::remove_file(segment_path(logs, attempt, parity))))
}

fn segment_path(logs: &Path, AttemptId { job, task, attempt }: AttemptId, segment: u32) -> PathBuf {
    logs.join(format!("{job}.{task}.{attempt}.{}", segment % 2))
}

fn attempt_of(file_name: &str) -> Option<AttemptId> {
    let mut parts = file_name.split('.');
    Some(AttemptId {
        job: JobId(parts.next()?.parse().ok()?),
        task: parts.next()?.parse().ok()?,
        attempt: parts.next()?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use allot_model::api::OutputStream::{Stderr, Stdout};
    use allot_model::protocol::{LogChunk, Printed};

    use super::reader::read_page;
    use super::writer::Writer;
    use super::*;

    const ATTEMPT: AttemptId = AttemptId { job: JobId(7), task: 0, attempt: 1 };
    const STAMP: Option<u64> = Some(5);

    /// Returns the chunks from `cursor` on, and why any output was skipped.
    fn read_on(logs: &Path, cursor: &mut u64) -> (Vec<LogChunk>, Option<String>) {
        let (mut chunks, mut gap) = (Vec::new(), None);
        loop {
            let page = read_page(logs, ATTEMPT, STAMP, *cursor, None).unwrap().unwrap();
            chunks.extend(page.chunks);
            assert_eq!(page.skipped, page.gap.is_some());
            gap = gap.or(page.gap);
            *cursor = page.cursor;
            if page.caught_up {
                return (chunks, gap);
            }
        }
    }

    #[test]
    fn keeps_the_streams_apart_and_in_order() {
        let logs = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(logs.path(), ATTEMPT, STAMP, 1 << 20);
        let written = [(Stdout, "a"), (Stdout, "b"), (Stderr, "\0"), (Stdout, "c")];
        written.iter().for_each(|(stream, text)| writer.write(*stream, text.as_bytes()));

        let chunk =
            |stream, offset, text: &str| LogChunk { stream, offset, data: text.into(), time: None };
        let expected = vec![chunk(Stdout, 0, "ab"), chunk(Stderr, 0, "\0"), chunk(Stdout, 2, "c")];
        assert_eq!(read_on(logs.path(), &mut 0), (expected, None));
    }

    #[test]
    fn a_reader_that_keeps_up_misses_nothing_and_a_late_one_gets_the_end() {
        let logs = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(logs.path(), ATTEMPT, STAMP, 1 << 20);
        let (mut cursor, mut all, mut followed) = (0, Vec::new(), Vec::new());
        for round in 0..100 {
            let data = vec![round; 50_000];
            writer.write(Stdout, &data);
            all.extend(data);
            let (chunks, gap) = read_on(logs.path(), &mut cursor);
            assert_eq!(gap, None);
            followed.extend(chunks.into_iter().flat_map(|chunk| chunk.data));
        }
        assert!(followed == all);

        let (chunks, gap) = read_on(logs.path(), &mut 0);
        let start = chunks[0].offset as usize;
        let late: Vec<u8> = chunks.into_iter().flat_map(|chunk| chunk.data).collect();
        assert!(gap.unwrap().contains("cap") && late == all[start..]);
        let sizes =
            fs::read_dir(&logs).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        assert!((400_000..=1 << 20).contains(&sizes.sum::<u64>()));
    }

    #[test]
    fn a_reader_of_the_tail_gets_the_last_records_with_their_times_wherever_a_segment_ends() {
        let logs = tempfile::tempdir().unwrap();
        let mut writer = Writer::new(logs.path(), ATTEMPT, STAMP, 20_000);
        for written in 1..=40 {
            writer.write(Stdout, &[0; 1000]);
            let (mut cursor, mut chunks) = (0, Vec::new());
            loop {
                let page = read_page(logs.path(), ATTEMPT, STAMP, cursor, Some(2500));
                let page = page.unwrap().unwrap();
                assert_eq!(page.gap, None);
                chunks.extend(page.chunks);
                cursor = page.cursor;
                if page.caught_up {
                    break;
                }
            }
            let kept = written.min(3);
            assert_eq!(chunks[0].offset, (written - kept) * 1000);
            assert_eq!(
                chunks.iter().map(|chunk| chunk.data.len() as u64).sum::<u64>(),
                kept * 1000
            );
            assert!(chunks.iter().all(|chunk| chunk.time.is_some()));
        }
    }

    #[test]
    fn output_that_could_not_be_written_shows_as_skipped_with_its_cause() {
        let home = tempfile::tempdir().unwrap();
        let logs = home.path().join("not yet there");
        let mut writer = Writer::new(&logs, ATTEMPT, STAMP, 1 << 20);
        writer.write(Stdout, b"lost");
        fs::create_dir(&logs).unwrap();
        writer.write(Stdout, b"kept");

        let expected =
            vec![LogChunk { stream: Stdout, offset: 4, data: b"kept".into(), time: None }];
        let cause = "its node could not write some output to its disk: \
            No such file or directory (os error 2)";
        assert_eq!(read_on(&logs, &mut 0), (expected, Some(cause.to_owned())));
        let Printed { bytes, fault } = writer.close();
        assert_eq!((bytes, fault.as_deref()), (8, Some(cause)));
    }

    #[test]
    fn a_log_with_another_stamp_or_none_is_not_the_attempts() {
        let logs = tempfile::tempdir().unwrap();
        for written in [Some(1), None] {
            Writer::new(logs.path(), ATTEMPT, written, 1 << 20).write(Stdout, b"secret");
            assert_eq!(read_page(logs.path(), ATTEMPT, Some(2), 0, None).unwrap(), None);
            let page = read_page(logs.path(), ATTEMPT, written, 0, None).unwrap().unwrap();
            assert_eq!(page.chunks[0].data, b"secret");
        }
    }

    #[test]
    fn a_cursor_that_was_never_given_out_is_refused() {
        let logs = tempfile::tempdir().unwrap();
        Writer::new(logs.path(), ATTEMPT, STAMP, 1 << 20).write(Stdout, &[255; 100]);
        assert!(read_page(logs.path(), ATTEMPT, STAMP, 30, None).is_err());
    }
}
