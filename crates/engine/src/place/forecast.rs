//! What one node has for one job, now and as its work ends.

use std::borrow::Cow;

use allot_model::{Span, Time};

use super::all_fit;
use crate::base::room::Room;
use crate::check::Purpose;
use crate::state::holds::{Asker, Departure, Layout, Usable};
use crate::state::ledger::Attempt;
use crate::state::shape::Seat;
use crate::state::{JobKey, NodeKey, State};

/// The way in which a task is to start, which decides the room that it may use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Way {
    /// Now, delaying no claim and no reservation, as if no trial ran.
    #[default]
    Ordinary,
    /// The same, in room that no trial has.
    BesideTrials,
    /// The same, after the grace period in which trials give way.
    AfterTrials,
    /// In any room that is free and not claimed.
    OnTrial,
}

impl Way {
    pub(crate) fn room(self, state: &State, job: JobKey, node: NodeKey) -> Cow<'_, Room> {
        let (usable, now) = (|| Usable::on(state, node, Asker::Job(job)), state.now);
        match self {
            Self::Ordinary => usable().for_start(job, now),
            Self::AfterTrials => usable().for_start(job, now + state.scheduling.grace_period),
            Self::BesideTrials => {
                let mut room = usable().for_start(job, now);
                if !state.ledger.on_node(node).trials.is_empty() {
                    room.to_mut().meet(&usable().beside_trials());
                }
                room
            }
            Self::OnTrial => match state.window_in_the_way(job, node, (now, now)) {
                Some(_) => Cow::Owned(Room::default()),
                None => usable().beside_trials(),
            },
        }
    }

    /// The seat of one task of `group` on a node that its shape admits, if it can start there.
    pub(crate) fn seat(
        self,
        state: &State,
        job: JobKey,
        group: usize,
        node: NodeKey,
    ) -> Option<Seat> {
        let (ask, room) = (&state.jobs[job].shape.asks[group], self.room(state, job, node));
        let fits = room.fits(ask) && self.may_seat(state, job, group, node);
        fits.then(|| Seat { group, node, devices: room.choose_devices(ask) })
    }

    /// What is left to ask of a node that has the room for one task.
    pub(super) fn may_seat(self, state: &State, job: JobKey, group: usize, node: NodeKey) -> bool {
        seats_left(state, job, node) > 0
            && state.check_allows(job, (group, node), [], self.purpose()).is_ok()
    }

    pub(super) fn purpose(self) -> Purpose<'static> {
        if self == Self::OnTrial { Purpose::Trial } else { Purpose::Start }
    }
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
    let time = first_fit(state, (job, node), groups, state.departures(node));
    past_windows(state, job, [node].into_iter(), time)
}

/// The same for all of a layout's nodes at once.
pub(crate) fn layout_forecast(state: &State, job: JobKey, layout: &Layout) -> Time {
    let each = layout.iter().map(|(node, groups)| node_forecast(state, job, *node, groups));
    past_windows(state, job, layout.keys().copied(), each.max().unwrap_or(Time::NEVER))
}

/// As `layout_forecast`, by the run times that have been learnt. It is no promise.
pub(crate) fn layout_estimate(state: &State, job: JobKey, layout: &Layout) -> Time {
    let each = layout.iter().map(|(node, groups)| {
        let departures = state.departures_by(*node, |attempt| expected_end(state, attempt));
        first_fit(state, (job, *node), groups, departures.into_iter())
    });
    past_windows(state, job, layout.keys().copied(), each.max().unwrap_or(Time::NEVER))
}

/// A task that has outlasted what was expected of it is taken to be half done.
pub(crate) fn expected_end(state: &State, attempt: &Attempt) -> Time {
    state.work.raise();
    let expected = state.past.run_times.expected(&attempt.owner, &attempt.shape);
    let end = attempt.started + expected.unwrap_or(Span::ZERO);
    attempt.deadline.min(if end > state.now {
        end
    } else {
        state.now + (state.now - attempt.started)
    })
}

fn first_fit<'a>(
    state: &State,
    (job, node): (JobKey, NodeKey),
    groups: &[usize],
    departures: impl Iterator<Item = Departure<'a>>,
) -> Time {
    let mut room = Usable::on(state, node, Asker::Anyone).now().clone();
    let mut own_to_end = (groups.len() as u32).saturating_sub(seats_left(state, job, node));
    let (mut departures, mut time) =
        (departures.take_while(|it| it.time != Time::NEVER), state.now);
    while own_to_end > 0 || !all_fit(&room, &state.jobs[job].shape, groups) {
        let Some(gone) = departures.next() else { return Time::NEVER };
        room.give(gone.ask, gone.devices);
        own_to_end = own_to_end.saturating_sub((gone.job == job).into());
        time = time.max(gone.time);
    }
    time
}

/// The first time from `time` on at which no window keeps the job off any of the nodes.
fn past_windows(
    state: &State,
    job: JobKey,
    nodes: impl Iterator<Item = NodeKey> + Clone,
    mut time: Time,
) -> Time {
    while !state.windows.is_empty()
        && let Some(window) =
            nodes.clone().find_map(|at| state.window_in_the_way(job, at, (time, time)))
    {
        time = window.until;
    }
    time
}
