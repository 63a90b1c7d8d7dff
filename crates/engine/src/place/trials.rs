//! Ordinary starts are found as if no trial ran. This is where the two meet.

use std::collections::BTreeMap;

use super::{Outlook, claim_replaced_by, limits, reserved_maxes};
use crate::base::amounts::Amounts;
use crate::state::holds::{Asker, Usable};
use crate::state::shape::{Request, Seat};
use crate::state::{JobKey, State};

/// Whether the job can take these seats now, with no trial in its way on a node or under a max.
pub(crate) fn is_clear_of_trials(state: &State, job: JobKey, seats: &[Seat]) -> bool {
    if !state.ledger.has_trials() {
        return true;
    }
    let (asks, mut total, mut rooms) =
        (&state.jobs[job].shape.asks, Amounts::default(), BTreeMap::new());
    for Seat { group, node, devices } in seats {
        total += &asks[*group];
        if state.ledger.on_node(*node).trials.is_empty() {
            continue;
        }
        let free = || Usable::on(state, *node, Asker::Job(job)).beside_trials().into_owned();
        let room = rooms.entry(*node).or_insert_with(free);
        if !room.fits_on(&asks[*group], devices) {
            return false;
        }
        room.take(&asks[*group], devices);
    }
    seats.first().is_none_or(|seat| is_within_limits_beside_trials(state, job, seat.group, &total))
}

pub(super) fn is_within_limits_beside_trials(
    state: &State,
    job: JobKey,
    group: usize,
    total: &Amounts,
) -> bool {
    let replaces_claim = claim_replaced_by(state, job, group).is_some();
    limits(state, job, total, Outlook::BesideTrials(replaces_claim.then_some(job))).is_empty()
}

/// Whether the job's limits would let one more request start after a grace period, but for trials.
pub(super) fn may_start_after_trials(state: &State, job: JobKey, request: &Request) -> bool {
    let end = state.jobs[job].shape.deadline(state.now + state.scheduling.grace_period);
    state.is_unclaimed(job, request)
        && limits(state, job, &request.total, Outlook::Start).is_empty()
        && reserved_maxes(state, job, &request.total, end).next().is_none()
}
