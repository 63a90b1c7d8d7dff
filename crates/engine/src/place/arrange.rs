//! Seats several tasks in copies of some nodes' room, all of them or none.

use std::collections::BTreeSet;

use allot_model::Placement;

use crate::base::amounts::Amounts;
use crate::base::counter::Counter;
use crate::base::room::Room;
use crate::check::{Purpose, places_of};
use crate::state::State;
use crate::state::shape::{Request, Seat, Seats, Shape};
use crate::state::{JobKey, NodeKey};

/// Groups of unlike sizes make this bin packing, so the search for a way is bounded.
const MAX_RETREATS: u32 = 2000;
const MAX_RETREATS_IN_ALL_DOMAINS: u64 = 10_000;
/// With a driver's check, at most this many nodes are tried as the first seat.
const MAX_BEGINNINGS: usize = 256;

/// A node that is a candidate.
#[derive(Debug, Clone)]
pub(crate) struct Bin {
    pub(crate) node: NodeKey,
    pub(crate) room: Room,
    /// What `max_per_node` still allows.
    pub(crate) seats: u32,
}

impl Bin {
    pub(crate) fn count(&self, shape: &Shape, group: usize) -> u32 {
        self.room.count(&shape.asks[group]).min(self.seats)
    }

    pub(crate) fn fits(&self, shape: &Shape, group: usize) -> bool {
        self.seats > 0 && self.room.fits(&shape.asks[group])
    }

    pub(crate) fn seat(&mut self, shape: &Shape, group: usize) -> Seat {
        self.seats -= 1;
        Seat { group, node: self.node, devices: self.room.seat(&shape.asks[group]) }
    }

    fn unseat(&mut self, shape: &Shape, seat: &Seat) {
        self.seats += 1;
        self.room.give(&shape.asks[seat.group], &seat.devices);
    }
}

/// Whether one task of each of `groups` fits in `room`, all at once.
pub(crate) fn all_fit(room: &Room, shape: &Shape, groups: &[usize]) -> bool {
    if let [group] = groups {
        return room.fits(&shape.asks[*group]);
    }
    let mut room = room.clone();
    groups.iter().map(|group| &shape.asks[*group]).all(|ask| {
        let fits = room.fits(ask);
        room.seat(ask);
        fits
    })
}

/// What the driver's check is asked about a seat.
#[derive(Clone, Copy)]
pub(crate) enum Supposing<'a> {
    /// Only whether the node admits the task.
    Idle,
    /// Whether it allows a task of this job.
    For(JobKey, Purpose<'a>),
}

/// The search for one request's seats, in one set of nodes after another.
pub(crate) struct Arrangement<'a> {
    state: &'a State,
    shape: &'a Shape,
    request: &'a Request,
    supposing: Supposing<'a>,
    retreats: Counter,
}

impl<'a> Arrangement<'a> {
    pub(crate) fn new(
        state: &'a State,
        shape: &'a Shape,
        request: &'a Request,
        supposing: Supposing<'a>,
    ) -> Self {
        Self { state, shape, request, supposing, retreats: Counter::default() }
    }

    /// Whether these rooms add up to the request, which rules out a small domain at little cost.
    pub(super) fn may_fit_in<'r>(&self, rooms: impl Iterator<Item = &'r Room>) -> bool {
        let mut sum = Amounts::default();
        for room in rooms {
            self.state.work.raise();
            sum.add_positive(&room.amounts);
            if sum.covers(&self.request.total) {
                return true;
            }
        }
        false
    }

    /// `bins` are in the order of preference.
    pub(crate) fn seats_in(&self, bins: Vec<Bin>, placement: Placement) -> Option<Seats> {
        let parts = &self.request.parts;
        // Each task that is at least as large as a group's takes one of that group's seats.
        let has_room = |(group, _): &(usize, u32)| {
            let ask = &self.shape.asks[*group];
            let larger = parts.iter().filter(|(other, _)| self.shape.asks[*other].covers(ask));
            let seats: u64 = bins.iter().map(|bin| u64::from(bin.count(self.shape, *group))).sum();
            seats >= larger.map(|(_, count)| u64::from(*count)).sum()
        };
        if !parts.iter().all(has_room) {
            return None;
        }
        let dealt = if placement == Placement::Spread { self.deal(bins.clone()) } else { None };
        dealt.or_else(|| self.fill(bins))
    }

    fn takes(&self, bin: &Bin, group: usize, beside: &Seats) -> bool {
        let place = (group, bin.node);
        bin.fits(self.shape, group)
            && match self.supposing {
                Supposing::Idle => self.state.check_admits(self.shape, place),
                Supposing::For(job, purpose) => {
                    self.state.check_allows(job, place, places_of(beside), purpose)
                }
            }
            .is_ok()
    }

    /// At a dead end: whether it was the check that kept the task out of a bin.
    fn is_refused(&self, bins: &[Bin], group: usize) -> bool {
        let admits = |bin: &Bin| self.state.check_admits(self.shape, (group, bin.node)).is_ok();
        bins.iter().any(|bin| bin.fits(self.shape, group) && admits(bin))
    }

    /// One task to each bin in turn.
    fn deal(&self, mut bins: Vec<Bin>) -> Option<Seats> {
        let (mut seats, mut next) = (Seats::new(), 0);
        for group in self.request.tasks() {
            let mut turn = (next..bins.len()).chain(0..next);
            let at = turn.find(|at| self.takes(&bins[*at], group, &seats))?;
            next = at + 1;
            seats.push(bins[at].seat(self.shape, group));
        }
        Some(seats)
    }

    /// Each task to the first bin that fits. A dead end moves earlier tasks on to later bins.
    fn fill(&self, mut bins: Vec<Bin>) -> Option<Seats> {
        let (shape, tasks) = (self.shape, Vec::from_iter(self.request.tasks()));
        let is_checked = self.state.is_checked(shape) && !matches!(self.supposing, Supposing::Idle);
        let (mut seats, mut chosen) = (Seats::new(), Vec::new());
        let (mut from, mut retreats) = (0, 0);
        let (mut tried, mut beginnings) = (BTreeSet::new(), 0);
        while let Some(&group) = tasks.get(seats.len()) {
            let mut open = (from..bins.len()).filter(|at| !seats.is_empty() || !tried.contains(at));
            if let Some(at) = open.find(|at| self.takes(&bins[*at], group, &seats)) {
                seats.push(bins[at].seat(shape, group));
                chosen.push(at);
                // Tasks of one group are alike, so only one order of them is tried. A check, though,
                // may allow a bin again that it refused for an earlier task.
                from = if tasks.get(seats.len()) == Some(&group) && !is_checked { at } else { 0 };
            } else if is_checked && self.is_refused(&bins[from..], group) {
                // The first seat decides what a check allows next, as in a gang that has to stay in
                // one zone. Other orders of the same bins would end alike, so begin in a new one.
                for (seat, at) in seats.drain(..).zip(&chosen) {
                    bins[*at].unseat(shape, &seat);
                }
                if chosen.is_empty() || beginnings == MAX_BEGINNINGS {
                    return None;
                }
                tried.extend(chosen.drain(..));
                (from, beginnings) = (0, beginnings + 1);
            } else if retreats < MAX_RETREATS && self.retreats.get() < MAX_RETREATS_IN_ALL_DOMAINS {
                self.retreats.raise();
                self.state.work.raise();
                let at = chosen.pop()?;
                bins[at].unseat(shape, &seats.pop()?);
                (from, retreats) = (at + 1, retreats + 1);
            } else {
                return None;
            }
        }
        Some(seats)
    }
}
