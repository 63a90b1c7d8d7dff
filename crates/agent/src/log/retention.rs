//! Removes old logs, and tells afterwards which rule did.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use allot_model::{AttemptId, MEMORY, Span, format_amount};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::{attempt_of, remove, segment_path};
use crate::LogOptions;
use crate::folder::private;

/// The least that a file takes on disk.
const BLOCK_BYTES: u64 = 4096;
/// A file with the date of the newest log that was removed for lack of room.
const CROWDED_OUT: &str = "crowded-out";
/// How far the date of a log may be from the server's date for the attempt's end.
const DATE_SLACK: Duration = Duration::from_secs(2);
/// How long a date must have held before logs expire by it.
const DATE_TRIAL: Duration = Duration::from_secs(300);

pub(crate) struct Pruner {
    logs: PathBuf,
    options: LogOptions,
    /// What the logs of ended attempts take. During a pass, only those that ended since it began.
    bytes: u64,
    /// Gives the bytes that it has left.
    pass: Option<JoinHandle<u64>>,
    /// When the pass began, or when the next is due.
    time: Instant,
    /// The date at some moment, from which on it has run steadily.
    steady_since: (SystemTime, Instant),
}

impl LogOptions {
    /// What one attempt may keep. It leaves room for a log to be read before others push it out.
    pub(crate) fn cap(&self) -> u64 {
        self.max_bytes.min(self.max_total_bytes / 5 * 4)
    }

    /// A pass reads the whole folder, so it frees enough for the next to be some way off.
    fn total_after_pass(&self) -> u64 {
        self.max_total_bytes / 10 * 9
    }
}

impl Pruner {
    pub(crate) fn new(logs: PathBuf, options: LogOptions) -> Self {
        Self {
            logs,
            options,
            bytes: 0,
            pass: None,
            time: Instant::now(),
            steady_since: (SystemTime::now(), Instant::now()),
        }
    }

    /// Counts the log of an attempt that has just ended.
    pub(crate) fn add(&mut self, attempt: AttemptId) {
        let files = [0, 1].map(|parity| fs::metadata(segment_path(&self.logs, attempt, parity)));
        self.bytes += files.iter().flatten().map(bytes_on_disk).sum::<u64>();
    }

    /// Returns when it is time to [`Self::start`] a pass. It is safe to cancel.
    pub(crate) async fn due(&mut self) {
        if let Some(pass) = &mut self.pass {
            self.bytes += pass.await.unwrap_or(0);
            self.pass = None;
            let usual =
                self.options.retention.clamp(Duration::from_secs(1), Duration::from_secs(60));
            // However many logs there are, looking for old ones takes half a percent of a core.
            self.time = Instant::now() + usual.max(self.time.elapsed() * 200);
        }
        if self.bytes <= self.options.max_total_bytes {
            sleep_until(self.time).await;
        }
    }

    pub(crate) fn start(&mut self, running: HashSet<AttemptId>) {
        let (logs, mut options, now) = (self.logs.clone(), self.options, SystemTime::now());
        if !self.trusts(now, Instant::now()) {
            options.retention = Duration::MAX;
        }
        (self.bytes, self.time) = (0, Instant::now());
        self.pass = Some(spawn_blocking(move || {
            let pruned = prune(&logs, &options, &running, now);
            pruned.inspect_err(|error| warn!(%error, "cannot remove old logs")).unwrap_or(0)
        }));
    }

    /// A date that jumps ahead for a moment would make every log look old.
    fn trusts(&mut self, now: SystemTime, instant: Instant) -> bool {
        let (date, since) = self.steady_since;
        let error =
            now.duration_since(date + (instant - since)).unwrap_or_else(|behind| behind.duration());
        if error > DATE_SLACK {
            self.steady_since = (now, instant);
        }
        instant - self.steady_since.1 >= self.options.retention.min(DATE_TRIAL)
    }
}

/// The rule that has removed the logs of attempts that ended `age` ago, if any has.
pub(super) fn removal(logs: &Path, options: &LogOptions, age: Duration) -> Option<String> {
    let crowded_out = fs::metadata(logs.join(CROWDED_OUT)).and_then(|file| file.modified());
    let age_of = |date: SystemTime| date.elapsed().unwrap_or_default();
    if crowded_out.is_ok_and(|date| age_of(date) <= age + DATE_SLACK) && age < options.retention {
        Some(format!("--log-total of {}", format_amount(MEMORY, options.max_total_bytes)))
    } else if age + DATE_SLACK >= options.retention {
        let retention = Span::from_duration(options.retention);
        Some(format!("--log-retention of {retention}"))
    } else {
        None
    }
}

/// Spares the attempts that were `running` at `now`, and those that have begun since. Returns the
/// bytes of the others that are left.
fn prune(
    logs: &Path,
    options: &LogOptions,
    running: &HashSet<AttemptId>,
    now: SystemTime,
) -> io::Result<u64> {
    let mut found = HashMap::<AttemptId, (SystemTime, u64)>::new();
    for (attempt, date, bytes) in fs::read_dir(logs)?.flatten().filter_map(describe) {
        let log = found.entry(attempt).or_insert((date, 0));
        *log = (log.0.max(date), log.1 + bytes);
    }
    // A date that is later still comes from a clock that has been set back since.
    let during_pass = now..SystemTime::now() + DATE_SLACK;
    found.retain(|attempt, (date, _)| !running.contains(attempt) && !during_pass.contains(date));
    let age = |date| now.duration_since(date).unwrap_or_default();
    let mut found = Vec::from_iter(found);
    found.sort_by_key(|(attempt, (date, _))| (Reverse(age(*date)), *attempt));

    let mut total: u64 = found.iter().map(|(_, (_, bytes))| bytes).sum();
    let is_over = total > options.max_total_bytes;
    let allowed = if is_over { options.total_after_pass() } else { total };
    for (attempt, (date, bytes)) in found {
        if age(date) < options.retention {
            if total <= allowed {
                break;
            }
            // Before the removal, so that no reader finds the log gone for no reason.
            let mark = private().open(logs.join(CROWDED_OUT));
            let _ = mark.and_then(|mark| mark.set_modified(date.min(now)));
        }
        remove(logs, attempt)?;
        total -= bytes;
    }
    Ok(total)
}

fn describe(entry: fs::DirEntry) -> Option<(AttemptId, SystemTime, u64)> {
    let attempt = attempt_of(entry.file_name().to_str()?)?;
    let file = entry.metadata().ok()?;
    Some((attempt, file.modified().ok()?, bytes_on_disk(&file)))
}

fn bytes_on_disk(file: &fs::Metadata) -> u64 {
    file.len().next_multiple_of(BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_expires_logs_only_once_it_has_held() {
        let retention = Duration::from_secs(7 * 24 * 3600);
        let options = LogOptions { max_bytes: 0, max_total_bytes: 0, retention };
        let (mut pruner, today) = (Pruner::new(PathBuf::new(), options), SystemTime::now());
        let later = Instant::now() + DATE_TRIAL;
        assert!(pruner.trusts(today + DATE_TRIAL, later));
        assert!(!pruner.trusts(today + retention, later));
        assert!(pruner.trusts(today + retention + DATE_TRIAL, later + DATE_TRIAL));
    }

    #[test]
    fn removes_the_expired_and_then_the_oldest_but_never_a_running_attempt() {
        let logs = tempfile::tempdir().unwrap();
        let now = SystemTime::now();
        for (name, age) in [("1.0.1.0", 900), ("2.0.1.0", 800), ("3.0.1.0", 30), ("4.0.1.0", 20)] {
            let file = private().open(logs.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(now - Duration::from_secs(age)).unwrap();
        }
        let running = HashSet::from([attempt_of("1.0.1.0").unwrap()]);
        let retention = Duration::from_secs(600);
        let options = |max_total_bytes| LogOptions { max_bytes: 0, max_total_bytes, retention };
        let kept = |max_total_bytes| {
            prune(logs.path(), &options(max_total_bytes), &running, now).unwrap();
            [1, 2, 3, 4].map(|job| logs.path().join(format!("{job}.0.1.0")).exists())
        };
        assert_eq!(kept(1 << 20), [true, false, true, true]);
        assert_eq!(kept(6 << 10), [true, false, false, true]);

        let rule = |age| removal(logs.path(), &options(6 << 10), Duration::from_secs(age));
        assert_eq!(rule(800).unwrap(), "--log-retention of 10m");
        assert_eq!(rule(300).unwrap(), "--log-total of 6Ki");
        assert_eq!(rule(20), None);
    }
}
