//! All room that is kept on one node, and the one answer to what a task may use there.

use std::borrow::Cow;

use allot_model::Time;

use super::{ClaimKey, Reservation};
use crate::Devices;
use crate::base::room::Room;
use crate::state::{JobKey, NodeKey, State};

/// Claims are served oldest first, and before the reservation.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Calendar {
    /// Oldest first.
    pub(super) claimed: Vec<ClaimedSeat>,
    pub(super) reserved_by: Option<JobKey>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ClaimedSeat {
    pub(crate) claim: ClaimKey,
    pub(crate) job: JobKey,
    pub(crate) group: usize,
    pub(crate) devices: Devices,
}

impl Calendar {
    pub(crate) fn claimed(&self) -> &[ClaimedSeat] {
        &self.claimed
    }

    pub(crate) fn claimed_by(&self, job: JobKey) -> impl Iterator<Item = &ClaimedSeat> {
        self.claimed.iter().filter(move |seat| seat.job == job)
    }

    pub(crate) fn reserved_by(&self) -> Option<JobKey> {
        self.reserved_by
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.claimed.is_empty() && self.reserved_by.is_none()
    }
}

impl State {
    /// Whether a reservation on the node gives way to the job.
    pub(crate) fn yields_on(&self, node: NodeKey, holder: JobKey, job: JobKey) -> bool {
        self.jobs[holder].yields_to(&self.jobs[job]) || self.is_booked_over(node, job, holder)
    }
}

/// For whom room is wanted, which decides the holds that it has to leave alone.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Asker {
    /// Work that holds nothing, and that no reservation yields to.
    Anyone,
    Job(JobKey),
    /// A claim in its own seats, which only older claims come before.
    Claim(ClaimKey),
    /// As `Claim`, at the moment when it is served. One task of a job's group is then as good as
    /// another.
    DueClaim(ClaimKey),
    /// A claim in other seats than its own, which has to leave every other claim its seats.
    MovingClaim(ClaimKey),
}

/// What room an asker may use on a node, and until when.
pub(crate) struct Usable<'a> {
    state: &'a State,
    node: NodeKey,
    /// Free, and not claimed by others.
    room: Cow<'a, Room>,
    /// The reservation that the asker must not delay, with its holder.
    reserved: Option<(JobKey, &'a Reservation)>,
}

impl<'a> Usable<'a> {
    pub(crate) fn on(state: &'a State, node: NodeKey, asker: Asker) -> Self {
        state.work.raise();
        let (calendar, jobs) = (state.holds.calendar(node), &state.jobs);
        let comes_first = |seat: &&ClaimedSeat| match asker {
            Asker::Anyone => true,
            // A gang lets go of its whole claim when it starts. Another job keeps its other claims.
            Asker::Job(job) => seat.job != job || !jobs[job].shape.is_gang(),
            Asker::Claim(claim) => seat.claim < claim,
            Asker::DueClaim(claim) => {
                let own = &state.holds[claim];
                seat.claim < claim && (seat.job, seat.group) != (own.job, own.seats[0].group)
            }
            Asker::MovingClaim(claim) => seat.claim != claim,
        };
        let mut room = Cow::Borrowed(&state.ledger.on_node(node).free);
        for seat in calendar.claimed.iter().filter(comes_first) {
            room.to_mut().take(&jobs[seat.job].shape.asks[seat.group], &seat.devices);
        }
        let holder = calendar.reserved_by.filter(|holder| match asker {
            Asker::Anyone => true,
            Asker::Job(job) => *holder != job && !state.yields_on(node, *holder, job),
            Asker::Claim(_) | Asker::DueClaim(_) | Asker::MovingClaim(_) => false,
        });
        let reserved = holder.and_then(|holder| Some((holder, state.holds.reservation(holder)?)));
        Self { state, node, room, reserved }
    }

    /// All that it may use now, though perhaps only [`until`](Self::until) some time. Room that
    /// trials have counts as free, here and in all methods that do not name them.
    pub(crate) fn now(&self) -> &Room {
        &self.room
    }

    /// By when a task has to end if it takes more than is [`spare`](Self::spare). There is no such
    /// time if the reservation's start is unknown, since any task might then delay it.
    pub(crate) fn until(&self) -> Option<Time> {
        self.reserved.map_or(Some(Time::NEVER), |(_, held)| held.known_start())
    }

    /// The part that is still spare when the reservation has started. If that time is unknown, no
    /// task that runs today is counted on to end.
    pub(crate) fn spare(&self) -> Cow<'_, Room> {
        let Some((holder, held)) = self.reserved else { return Cow::Borrowed(&self.room) };
        let mut then = self.room.clone().into_owned();
        let departures = self.state.departures(self.node);
        for gone in departures.take_while(|it| Some(it.time) <= held.known_start()) {
            then.give(gone.ask, gone.devices);
        }
        for group in held.nodes.get(&self.node).into_iter().flatten() {
            let ask = &self.state.jobs[holder].shape.asks[*group];
            let devices = then.choose_devices_by(ask, &self.room);
            then.take(ask, &devices);
        }
        then.meet(&self.room);
        Cow::Owned(then)
    }

    /// The holder of the reservation, if a task that ends at `end` has to keep to what is spare.
    pub(crate) fn holder_in_the_way(&self, end: Time) -> Option<JobKey> {
        self.reserved.filter(|_| Some(end) > self.until()).map(|(holder, _)| holder)
    }

    /// What a task that ends at `end` may use.
    pub(crate) fn for_task_ending(self, end: Time) -> Cow<'a, Room> {
        match self.holder_in_the_way(end) {
            Some(_) => Cow::Owned(self.spare().into_owned()),
            None => self.room,
        }
    }

    /// What a task of the job may use that starts between now and `latest`: nothing, if a window
    /// is in its way.
    pub(crate) fn for_start(self, job: JobKey, latest: Time) -> Cow<'a, Room> {
        let (state, node) = (self.state, self.node);
        if state.window_in_the_way(job, node, (state.now, latest)).is_some() {
            return Cow::Owned(Room::default());
        }
        self.for_task_ending(state.gone_by(job, node, state.jobs[job].shape.deadline(latest)))
    }

    /// What is in fact free and not claimed, whoever has reserved it.
    pub(crate) fn beside_trials(self) -> Cow<'a, Room> {
        let mut room = self.room;
        for (_, trial) in self.state.ledger.trials_on(self.node) {
            room.to_mut().take(trial.ask(), &trial.seat.devices);
        }
        room
    }

    /// As [`once_vacated`](Self::once_vacated), beside the trials that have not been told to stop.
    pub(crate) fn once_vacated_beside_trials(self) -> Room {
        let (trials, mut room) = (self.state.ledger.trials_on(self.node), self.once_vacated());
        for (_, trial) in trials.filter(|(_, trial)| !trial.is_leaving()) {
            room.take(trial.ask(), &trial.seat.devices);
        }
        room
    }

    /// What a claim may count on: the room once all that is stopping on the node has gone.
    pub(crate) fn once_vacated(self) -> Room {
        let (ledger, mut room) = (&self.state.ledger, self.room.into_owned());
        let leaving = ledger.attempts_on(self.node).filter(|(_, attempt)| attempt.is_leaving());
        for (_, attempt) in leaving.take(ledger.on_node(self.node).leaving as usize) {
            room.give(attempt.ask(), &attempt.seat.devices);
        }
        room
    }
}
