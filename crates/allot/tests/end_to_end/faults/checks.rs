//! What must be true of a job, whatever befell the cluster while it ran.

use std::collections::BTreeMap;

use allot_model::JobState;
use allot_model::api::{Attempt, AttemptState, Job};

use super::diary::{BYTES_PER_BEAT, Diary};
use crate::harness::Outcome;

pub(super) fn each_task_finished_once(Job { summary, attempts, .. }: &Job, diary: &Diary) {
    assert_eq!(summary.state, JobState::Succeeded, "{summary:?}");
    for task in 0..summary.tasks {
        let runs = diary.runs(summary.id, task);
        let (last, earlier) = runs.split_last().expect("a task never ran");
        assert!(last.finished, "{runs:?}");
        for run in earlier.iter().filter(|run| run.finished) {
            let same =
                attempts.iter().find(|each| (each.task, each.attempt) == (task, run.attempt));
            assert!(may_finish_unheard(same.unwrap()), "ran again: {same:?}");
        }
        if summary.name.starts_with("stop") {
            assert!(runs.windows(2).all(|pair| pair[0].last < pair[1].first), "at once: {runs:?}");
        }
    }
}

/// Its node was given up, or it was told to stop before it had exited.
fn may_finish_unheard(attempt: &Attempt) -> bool {
    let message = attempt.message.as_deref().unwrap_or_default();
    let causes = ["went down", "lost the server", "of its gang"];
    match attempt.state {
        AttemptState::Lost => causes.iter().any(|cause| message.contains(cause)),
        state => state == AttemptState::Evicted,
    }
}

/// Each start of a gang has every task that had not succeeded by then.
pub(super) fn a_gang_started_together(Job { summary, attempts, .. }: &Job) {
    let mut starts = BTreeMap::<_, Vec<_>>::new();
    for attempt in attempts {
        starts.entry(attempt.attempt).or_default().push(attempt);
    }
    let mut unfinished = summary.tasks as usize;
    for together in starts.values() {
        assert_eq!(together.len(), unfinished, "{attempts:#?}");
        assert!(together.iter().all(|each| each.started == together[0].started), "{attempts:#?}");
        unfinished -= together.iter().filter(|each| each.state == AttemptState::Succeeded).count();
    }
}

/// Gives whether the output is whole.
pub(super) fn output_is_whole_or_said_not_to_be(job: &Job, logs: &Outcome, diary: &Diary) -> bool {
    let runs = (0..job.summary.tasks).flat_map(|task| diary.runs(job.summary.id, task));
    let finished_beats: usize = runs.filter(|run| run.finished).map(|run| run.beats).sum();
    let is_whole = logs.stdout.len() >= finished_beats * BYTES_PER_BEAT;
    // A node that was given up with the task takes the count of its bytes along.
    let was_counted = |attempt: &Attempt| attempt.cpu_time.is_some();
    let is_said = logs.status == Some(1) && logs.stderr.contains("warning");
    assert!(
        is_whole || is_said || !job.attempts.iter().all(was_counted),
        "{job:#?} {}",
        logs.stderr
    );
    is_whole
}
