//! What one node has for one job, now and by the time limits of its work.

use std::borrow::Cow;

use allot_model::Time;

use super::all_fit;
use crate::base::room::Room;
use crate::check::Purpose;
use crate::state::holds::{Asker, Usable};
use crate::state::shape::Seat;
use crate::state::{JobKey, NodeKey, State};

/// The seat of one task of `group` on a node that its shape admits, if it can start there.
pub(super) fn seat_on(state: &State, job: JobKey, group: usize, node: NodeKey) -> Option<Seat> {
    let (ask, room) = (&state.jobs[job].shape.asks[group], usable_room(state, job, node));
    let fits = room.fits(ask) && may_seat(state, job, group, node);
    fits.then(|| Seat { group, node, devices: room.choose_devices(ask) })
}

/// What is left to ask of a node that has the room for one task.
pub(super) fn may_seat(state: &State, job: JobKey, group: usize, node: NodeKey) -> bool {
    seats_left(state, job, node) > 0
        && state.check_allows(job, (group, node), [], Purpose::Start).is_ok()
}

/// The room in which tasks of the job that start now delay no claim and no reservation.
pub(crate) fn usable_room(state: &State, job: JobKey, node: NodeKey) -> Cow<'_, Room> {
    Usable::on(state, node, Asker::Job(job))
        .for_task_ending(state.jobs[job].shape.deadline(state.now))
}

/// How many more of the job's tasks `max_per_node` lets onto a node.
pub(crate) fn seats_left(state: &State, job: JobKey, node: NodeKey) -> u32 {
    let shape = &state.jobs[job].shape;
    let Some(most) = shape.max_per_node else { return u32::MAX };
    let claimed =
        if shape.is_gang() { 0 } else { state.holds.calendar(node).claimed_by(job).count() };
    most.saturating_sub(state.ledger.of_job(job).running_on(node) + claimed as u32)
}

/// When tasks of these groups fit on a node at the latest, by the time limits of its work.
pub(crate) fn node_forecast(state: &State, job: JobKey, node: NodeKey, groups: &[usize]) -> Time {
    let mut room = Usable::on(state, node, Asker::Anyone).now().clone();
    let mut own_to_end = (groups.len() as u32).saturating_sub(seats_left(state, job, node));
    let mut ending =
        state.ledger.attempts_on(node).take_while(|(_, it)| it.deadline != Time::NEVER);
    let mut time = state.now;
    while own_to_end > 0 || !all_fit(&room, &state.jobs[job].shape, groups) {
        let Some((_, attempt)) = ending.next() else { return Time::NEVER };
        room.give(attempt.ask(), &attempt.seat.devices);
        own_to_end = own_to_end.saturating_sub((attempt.job == job).into());
        time = time.max(attempt.deadline);
    }
    time
}
