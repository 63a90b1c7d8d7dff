//! `order: short`: small work goes first, and nothing waits for ever.

use allot_model::{Order, Span};

use crate::base::amounts::Amounts;
use crate::state::State;
use crate::state::job::Job;
use crate::state::ledger::Attempt;

/// A job's handicap is this many times the span for which its expected work would fill the
/// partition, up to `LONGEST_HANDICAP`. `docs/performance.md` has the logs that these values suit.
const WEIGHT_OF_WORK: f64 = 100.0;
const LONGEST_HANDICAP: Span = Span::from_seconds(30 * 3600);
/// Each second that a trial has run weighs as much as so many of another job's wait.
const WEIGHT_OF_PROGRESS: u64 = 30;
/// For a job with no time limit, before any task has ended.
const FIRST_GUESS: Span = Span::from_seconds(3600);

pub(crate) fn is_short(state: &State, job: &Job) -> bool {
    state.queues.queue_of(job.account).config.order == Order::Short
}

/// How much later than its real arrival a job counts as having come. It is worked out once, on
/// arrival. That is done in every queue, since the queue's `order` may change while the job waits.
pub(crate) fn handicap(state: &State, job: &Job) -> Span {
    let mut total = Amounts::default();
    for (ask, tasks) in job.shape.asks.iter().zip(&job.groups) {
        total.add_times(ask, tasks.waiting().into());
    }
    let all = &state.nodes.partition(state.queues.account(job.account).partition).total;
    let expected = state.past.run_times.expected(&job.owner, &job.shape).unwrap_or(FIRST_GUESS);
    let work = total.dominant_share(all, 1).ratio() * expected.milliseconds() as f64;
    Span::from_milliseconds((work * WEIGHT_OF_WORK) as u64).min(LONGEST_HANDICAP)
}

/// Whether a trial has come so far that it goes before a waiting job, whatever their places.
/// Otherwise each wide job in turn would evict the same long trials, and the work would never end.
pub(crate) fn has_earned_its_place(state: &State, trial: &Attempt, job: &Job) -> bool {
    let progress = (state.now - trial.started).milliseconds().saturating_mul(WEIGHT_OF_PROGRESS);
    is_short(state, job)
        && is_short(state, &state.jobs[trial.job])
        && progress > (state.now - job.since).milliseconds()
}
