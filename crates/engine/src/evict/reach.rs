//! A quick bound on the room that some rights could clear, which spares most plans that would fail.

use std::collections::BTreeSet;

use super::claimant::right_to_pass;
use super::exposed::few_nodes;
use super::rights::{Counting, Rights, Taking};
use crate::base::outline::Outline;
use crate::state::holds::{Asker, Usable};
use crate::state::ledger::Life;
use crate::state::{NodeKey, State};

/// With more rooms than this, the last stands for several.
const MOST_ROOMS: usize = 16;
/// Only the latest bounds are compared with a request.
const MOST_BOUNDS: usize = 16;

/// The bounds worked out in one search for claims. They may allow a plan that is not there, but
/// never deny one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reaches(Vec<Reach>);

#[derive(Debug, Clone)]
struct Reach {
    rights: Rights,
    /// The only nodes on which anything may be gained, if those are few.
    few: Option<BTreeSet<NodeKey>>,
    /// What the nodes seen so far would have if all that may be taken there were.
    rooms: Vec<Outline>,
    /// The search goes round the nodes from `first`, and only as far as it has to.
    first: NodeKey,
    last_seen: Option<NodeKey>,
    is_complete: bool,
}

impl Reaches {
    /// Whether these rights may clear room for `ask` on some node.
    pub(crate) fn cover(&mut self, state: &State, rights: &Rights, ask: &Outline) -> bool {
        if state.vacating.fitting(*ask, None).next().is_some() {
            return true;
        }
        let denies = |reach: &Reach| {
            reach.is_complete && !reach.has_seen(ask) && reach.rights.include(rights, state)
        };
        if self.0.iter().any(denies) {
            return false;
        }
        let at = self.0.iter().position(|reach| reach.rights == *rights).unwrap_or_else(|| {
            // The earliest bounds are kept, since they are those of the strongest claimants and
            // rule out the most.
            self.0.truncate(MOST_BOUNDS - 1);
            let partition = state.queues.account(rights.account()).partition;
            let first = state.holds.in_partition(partition).last_claimed;
            let few = few_nodes(state, rights).map(|mut nodes| {
                let reservations = state.holds.reservations_in(partition);
                let passed =
                    reservations.filter(|(job, _)| right_to_pass(state, rights, *job).is_some());
                nodes.extend(passed.flat_map(|(_, held)| held.nodes.keys()));
                nodes
            });
            self.0.push(Reach {
                rights: rights.clone(),
                few,
                rooms: Vec::new(),
                first,
                last_seen: None,
                is_complete: false,
            });
            self.0.len() - 1
        });
        self.0[at].has_seen(ask) || self.0[at].look_for(state, ask)
    }
}

impl Reach {
    fn has_seen(&self, ask: &Outline) -> bool {
        self.rooms.iter().any(|room| room.covers(ask))
    }

    fn look_for(&mut self, state: &State, ask: &Outline) -> bool {
        let partition = state.queues.account(self.rights.account()).partition;
        let all = state.nodes.partition(partition).index.members();
        let members = self.few.as_ref().unwrap_or(all);
        let from = self.last_seen.unwrap_or(self.first);
        let (end, start) = match from >= self.first {
            true => (members.range(from..), Some(members.range(..self.first))),
            false => (members.range(from..self.first), None),
        };
        for &node in end.chain(start.into_iter().flatten()) {
            self.last_seen = Some(node);
            // A node may have gone while the scan went on.
            let room = state.nodes.get(node).and_then(|_| self.room_on(state, node));
            let Some(room) = room.filter(|room| !self.has_seen(room)) else { continue };
            self.rooms.retain(|other| !room.covers(other));
            match self.rooms.get_mut(MOST_ROOMS - 1) {
                Some(last) => *last = last.most(&room),
                None => self.rooms.push(room),
            }
            if room.covers(ask) {
                return true;
            }
        }
        self.is_complete = true;
        false
    }

    /// `None` if a claim could get no more of the node than a start can.
    fn room_on(&self, state: &State, node: NodeKey) -> Option<Outline> {
        let mut room = Usable::on(state, node, Asker::Anyone).once_vacated();
        let mut gains = false;
        for (_, attempt) in state.ledger.attempts_on(node) {
            state.work.raise();
            let Some(right) = self.rights.over(state, attempt.account, attempt.priority) else {
                continue;
            };
            let amounts = match state.goes_with_its_gang(attempt) {
                true => state.ledger.of_job(attempt.job).staying(),
                false => attempt.ask().clone(),
            };
            let taking =
                Taking { account: attempt.account, amounts, right, counting: Counting::Running };
            if attempt.life == Life::Running
                && attempt.shape.preemptible
                && taking.is_allowed_alone(state)
                && !right.must_wait_for(state, attempt)
            {
                room.give(attempt.ask(), &attempt.seat.devices);
                gains = true;
            }
        }
        let calendar = state.holds.calendar(node);
        for seat in calendar.claimed() {
            let holder = &state.jobs[seat.job];
            if self.rights.over(state, holder.account, holder.priority).is_some() {
                room.give(&holder.shape.asks[seat.group], &seat.devices);
                gains = true;
            }
        }
        let may_pass =
            || calendar.reserved_by().and_then(|holder| right_to_pass(state, &self.rights, holder));
        (gains || may_pass().is_some()).then(|| room.outline())
    }
}
