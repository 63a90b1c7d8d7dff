//! How long each task of a job needs, as far as its attempts tell.

use std::collections::BTreeMap;

use allot_model::api::{AttemptState, Job};
use allot_model::{Span, Time};

/// Of a longer list, an even sample is kept, so that one array cannot fill the file.
const MAX_LISTED: usize = 1_000_000;

pub(super) struct Runtimes {
    /// One if all are alike, and none if no task started.
    pub(super) spans: Vec<Span>,
    /// Every task succeeded or failed.
    pub(super) are_whole: bool,
}

impl Runtimes {
    /// `for_ever` is longer than the job will last in the replay.
    pub(super) fn of(job: &Job, now: Time, for_ever: Span) -> Self {
        let runs = best_runs(job, now);
        let whole = runs.iter().filter(|run| run.is_whole).count();
        let all = estimate(&runs, for_ever, job.spec.time_limit);
        let are_alike = all.windows(2).all(|pair| pair[0] == pair[1]);
        let step = if are_alike { usize::MAX } else { all.len().div_ceil(MAX_LISTED) };
        let are_whole = whole >= job.summary.tasks.max(1) as usize;
        Self { spans: all.into_iter().step_by(step).collect(), are_whole }
    }
}

/// The median of how long its evicted tasks took to go, if it had any.
pub(super) fn stops_after(job: &Job) -> Option<Span> {
    let evicted = job.attempts.iter().filter(|attempt| attempt.state == AttemptState::Evicted);
    let spans = evicted.filter_map(|it| Some(it.ended? - it.eviction.as_ref()?.time));
    let mut spans = Vec::from_iter(spans);
    spans.sort_unstable();
    spans.get(spans.len() / 2).copied()
}

/// One attempt of a task. Greater ones tell more of how long the task takes.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    has_succeeded: bool,
    /// It was not cut short by an eviction, a loss, a cancel or the export.
    is_whole: bool,
    length: Span,
}

/// A task that was cut short needs more than it had: as much as a finished one, or else `for_ever`.
fn estimate(runs: &[Run], for_ever: Span, limit: Option<Span>) -> Vec<Span> {
    let usual = runs.iter().filter(|run| run.is_whole).map(|run| run.length).max();
    let guess = |run: &Run| {
        let guess = usual.filter(|usual| *usual > run.length).unwrap_or(for_ever);
        limit.map_or(guess, |limit| guess.min(limit))
    };
    runs.iter().map(|run| if run.is_whole { run.length } else { guess(run) }).collect()
}

/// The most telling attempt of each task that started, in order.
fn best_runs(job: &Job, now: Time) -> Vec<Run> {
    let limit = job.spec.time_limit;
    let mut tasks = BTreeMap::<u32, Run>::new();
    for attempt in job.attempts.iter().filter(|attempt| job.has_task(attempt.task)) {
        let ran = attempt.ended.unwrap_or(now) - attempt.started;
        // The server's times include the way to the node and back, and the node's limit does not.
        let length = match limit {
            Some(limit) if attempt.state != AttemptState::TimedOut => ran.min(limit),
            Some(limit) => ran.max(Span::from_milliseconds(limit.milliseconds() + 1)),
            None => ran,
        };
        let has_succeeded = attempt.state == AttemptState::Succeeded;
        let has_failed = attempt.state.is_failure();
        let best = tasks.entry(attempt.task).or_default();
        *best = Run { has_succeeded, is_whole: has_succeeded || has_failed, length }.max(*best);
    }
    tasks.into_values().collect()
}
