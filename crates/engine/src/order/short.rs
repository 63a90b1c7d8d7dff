//! `order: short`: small work goes first, and nothing waits for ever.

use allot_model::{Order, Span};

use crate::base::amounts::Amounts;
use crate::state::State;
use crate::state::job::Job;
use crate::state::past::Kind;

/// How much later than it did a job counts as having come. It is worked out once, on arrival.
pub(crate) fn handicap(state: &State, job: &Job) -> Span {
    if state.queues.queue_of(job.account).config.order != Order::Short {
        return Span::ZERO;
    }
    let mut total = Amounts::default();
    for (ask, tasks) in job.shape.asks.iter().zip(&job.groups) {
        total.add_times(ask, tasks.waiting().into());
    }
    let measure = &state.nodes.partition(state.queues.account(job.account).partition).measure;
    let expected = state.past.run_times.expected(&job.owner.user, Kind::of(&job.shape));
    let share = total.dominant_share(measure, 1).ratio();
    let work = share * expected.unwrap_or(Span::from_seconds(3600)).milliseconds() as f64;
    Span::from_milliseconds((work * 30.0) as u64).min(Span::from_seconds(3600 * 24))
}
