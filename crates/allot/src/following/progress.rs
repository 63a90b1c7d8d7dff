//! Live progress of jobs: bars on a terminal, and elsewhere a line now and then.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allot_model::api::JobSummary;
use allot_model::{JobId, printable};
use indicatif::{ProgressBar, ProgressStyle};

use crate::terminal::print::{self, BARS};
use crate::terminal::words;

/// Further jobs share one more bar.
const MOST_BARS: usize = 10;
const LABEL_WIDTH: usize = 28;
const SHORTEST_LINE_INTERVAL: Duration = Duration::from_secs(1);
const TEMPLATE: &str = "{prefix} {bar:30.cyan/dim} {pos:>4}/{len:<4} {elapsed:>3}  {wide_msg}";

/// Takes its bars off the screen when it is dropped.
pub(crate) struct Progress {
    /// Each job's row, and what it last added to that row.
    jobs: BTreeMap<JobId, (usize, Tally)>,
    rows: Vec<Row>,
    began: Instant,
    last_line: Instant,
}

struct Row {
    label: String,
    tally: Tally,
    bar: ProgressBar,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    tasks: u64,
    waiting: u64,
    running: u64,
    succeeded: u64,
    failed: u64,
}

impl Default for Progress {
    fn default() -> Self {
        let now = Instant::now();
        Self { jobs: BTreeMap::new(), rows: Vec::new(), began: now, last_line: now }
    }
}

impl Progress {
    pub(crate) fn update(&mut self, job: &JobSummary) {
        let first_row = (self.jobs.len().min(MOST_BARS), Tally::default());
        let (index, counted) = self.jobs.entry(job.id).or_insert(first_row);
        let is_shared = *index == MOST_BARS;
        if *index == self.rows.len() {
            let own = format!("{} ({})", job.name, job.queue);
            self.rows.push(Row::new(if is_shared { "other jobs" } else { &own }));
        }
        let row = &mut self.rows[*index];
        let tally = Tally::of(job);
        row.tally = row.tally.exchange(std::mem::replace(counted, tally), tally);
        row.draw(if is_shared { None } else { remark(job) });
        if BARS.is_hidden() {
            self.print_line_if_due();
        }
    }

    /// Lines grow rarer as time passes, so that a long job does not fill a log with them.
    fn print_line_if_due(&mut self) {
        if self.last_line.elapsed() >= SHORTEST_LINE_INTERVAL.max(self.began.elapsed() / 10) {
            self.last_line = Instant::now();
            let describe = |Row { label, tally, .. }: &Row| {
                let Tally { tasks, running, .. } = tally;
                format!("{label} {}/{tasks} done, {running} running", tally.done())
            };
            let rows: Vec<_> = self.rows.iter().map(describe).collect();
            print::note(format_args!(
                "[{:>3}s] {}",
                self.began.elapsed().as_secs(),
                rows.join(" | ")
            ));
        }
    }
}

/// What the counts of its tasks do not tell about a job.
fn remark(job: &JobSummary) -> Option<String> {
    match job.reason {
        _ if job.state.is_final() => Some(words::name(job.state)),
        Some(reason) if job.counts.running == 0 => Some(format!("waits: {}", words::name(reason))),
        _ => None,
    }
}

impl Row {
    fn new(label: &str) -> Self {
        let label = printable(label);
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is well formed");
        let bar = BARS.add(ProgressBar::no_length().with_style(style.progress_chars("━╸─")));
        bar.set_prefix(format!("{label:LABEL_WIDTH$.LABEL_WIDTH$}"));
        if !BARS.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { label, tally: Tally::default(), bar }
    }

    fn draw(&self, remark: Option<String>) {
        let Tally { tasks, waiting, running, failed, .. } = self.tally;
        let counts = [(running, "running"), (waiting, "waiting"), (failed, "failed")];
        self.bar.set_length(tasks);
        self.bar.set_position(self.tally.done());
        self.bar.set_message(remark.unwrap_or_else(|| words::tally(&counts)));
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Tally {
    fn of(JobSummary { tasks, counts, .. }: &JobSummary) -> Self {
        Self {
            tasks: (*tasks).into(),
            waiting: counts.waiting.into(),
            running: counts.running.into(),
            succeeded: counts.succeeded.into(),
            failed: counts.failed.into(),
        }
    }

    /// This sum, with `new` in place of its term `old`.
    fn exchange(self, old: Self, new: Self) -> Self {
        Self {
            tasks: self.tasks - old.tasks + new.tasks,
            waiting: self.waiting - old.waiting + new.waiting,
            running: self.running - old.running + new.running,
            succeeded: self.succeeded - old.succeeded + new.succeeded,
            failed: self.failed - old.failed + new.failed,
        }
    }

    fn done(self) -> u64 {
        self.succeeded + self.failed
    }
}
