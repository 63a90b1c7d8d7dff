//! Searches for the victims that clear one node, or the room under a limit.

use std::collections::BTreeSet;

use allot_model::Span;

use super::rights::{Claimant, Tier, Unit, Victim};
use super::victims::{Overrun, Victims, cost};
use crate::base::amounts::Resource;
use crate::base::room::Room;
use crate::place::all_fit;
use crate::state::holds::Layout;
use crate::state::ledger::Attempt;
use crate::state::{AttemptKey, NodeKey};

/// Guarantees can forbid victims in combination, which makes this a knapsack problem.
const MAX_RETREATS: u32 = 1000;

/// What a search has to bring about.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    /// Room on this node for one task of each of these groups, of which the last is new.
    pub(super) seats: Option<(NodeKey, &'a [usize])>,
    /// The request's tasks that have a node already.
    pub(super) beside: &'a Layout,
    /// Room under every limit.
    pub(super) limits: bool,
}

impl<'a> Victims<'a> {
    /// More victims that reach the goal, none of which could be spared. The set stays as it is.
    pub(super) fn find(&mut self, goal: Goal<'_>) -> Option<Vec<Victim>> {
        let state = self.claimant.state;
        let node = goal.seats.map(|(node, _)| node);
        let on_node = node.into_iter().flat_map(|node| &state.ledger.on_node(node).attempts);
        let mut seen = BTreeSet::new();
        let mut candidates = self.candidates(on_node.map(|(_, key)| *key), node, &mut seen);
        let local = candidates.len();
        let room = node.map(|node| self.room_on(node)).unwrap_or_default();
        let mut search = Search { victims: self, goal, room, picked: Vec::new() };
        if !search.could_clear_node(&candidates) {
            return None;
        }
        if goal.limits {
            let broken = search.victims.limits.iter().filter(|limit| limit.left > 0);
            let under =
                broken.flat_map(|limit| &state.ledger.of_account(limit.excess.account).attempts);
            candidates.extend(search.victims.candidates(
                under.map(|(_, key)| *key),
                node,
                &mut seen,
            ));
        }
        let by_size = search.run(&candidates, local)?;
        // Many small victims can lose more work than one large one that is younger.
        if by_size.len() < 2 || candidates.is_sorted_by_key(Candidate::youth) {
            return Some(by_size);
        }
        let (on_node, elsewhere) = candidates.split_at_mut(local);
        on_node.sort_by_key(Candidate::youth);
        elsewhere.sort_by_key(Candidate::youth);
        let by_age = search.run(&candidates, local);
        [by_size].into_iter().chain(by_age).min_by_key(|victims| cost(victims.iter()))
    }

    /// The victims among `attempts` that are not yet chosen or `seen`, in the order to take them.
    fn candidates(
        &self,
        attempts: impl Iterator<Item = AttemptKey>,
        node: Option<NodeKey>,
        seen: &mut BTreeSet<Unit>,
    ) -> Vec<Candidate<'a>> {
        let state = self.claimant.state;
        let mut candidates: Vec<_> = attempts
            .filter_map(|attempt| self.claimant.victim(attempt))
            .filter(|victim| !self.chosen.contains_key(&victim.unit) && seen.insert(victim.unit))
            .filter(|victim| self.claimant.may_take_alone(&victim.taking))
            .map(|victim| {
                let attempts = self.attempts_of(victim.unit).map(|key| &state.ledger[key]);
                Candidate { here: attempts.filter(|a| Some(a.seat.node) == node).collect(), victim }
            })
            .collect();
        candidates.sort_by_key(|candidate| candidate.victim.preference());
        candidates
    }
}

struct Candidate<'a> {
    victim: Victim,
    /// Its attempts on the goal's node.
    here: smallvec::SmallVec<[&'a Attempt; 1]>,
}

impl Candidate<'_> {
    fn youth(&self) -> (Tier, Span) {
        (self.victim.tier, self.victim.ran)
    }

    /// Whether the one does exactly what the other does for any goal.
    fn is_like(&self, other: &Self) -> bool {
        let seats = |candidate: &Self| candidate.here.iter().map(|a| &a.seat).collect::<Vec<_>>();
        self.victim.job == other.victim.job
            && self.victim.taking == other.victim.taking
            && seats(self) == seats(other)
    }
}

/// Takes candidates in order while they help, and backs up when the rules forbid what is left.
struct Search<'s, 'a> {
    victims: &'s mut Victims<'a>,
    goal: Goal<'s>,
    room: Room,
    picked: Vec<usize>,
}

impl Search<'_, '_> {
    fn run(&mut self, candidates: &[Candidate<'_>], local: usize) -> Option<Vec<Victim>> {
        let (mut from, mut retreats) = (0, 0);
        while !self.is_reached() && retreats <= MAX_RETREATS {
            let lacking = self.lacking();
            // The check does not say who is in the way, so anyone on the node may be.
            let is_refused = lacking.is_empty() && !self.is_allowed(std::iter::empty());
            let end = if lacking.is_empty() && !is_refused { candidates.len() } else { local };
            let mut goes = |candidate| {
                (is_refused || self.helps(candidate, &lacking)) && self.try_take(candidate)
            };
            if let Some(at) = (from..end).find(|at| goes(&candidates[*at])) {
                self.picked.push(at);
                from = at + 1;
            } else {
                let at = self.picked.pop()?;
                self.put_back(&candidates[at]);
                let alike = candidates[at..].iter().take_while(|c| c.is_like(&candidates[at]));
                (from, retreats) = (at + alike.count(), retreats + 1);
            }
        }
        let reached = self.is_reached();
        let mut picked: Vec<_> = self.picked.drain(..).map(|at| &candidates[at]).collect();
        // Those picked early may have been made needless by later ones. The dearest is asked first.
        picked.sort_by_key(|candidate| std::cmp::Reverse(candidate.victim.preference()));
        picked.retain(|candidate| {
            self.put_back(candidate);
            let is_needed = reached && !self.is_reached();
            if is_needed {
                self.take(candidate);
            }
            is_needed
        });
        picked.iter().for_each(|candidate| self.put_back(candidate));
        reached.then(|| picked.iter().map(|candidate| candidate.victim.clone()).collect())
    }

    fn could_clear_node(&self, candidates: &[Candidate<'_>]) -> bool {
        let mut room = self.room.clone();
        for attempt in candidates.iter().flat_map(|candidate| &candidate.here) {
            room.give(attempt.ask(), &attempt.seat.devices);
        }
        let all = candidates.iter().map(|candidate| candidate.victim.unit);
        self.seats_fit(&room) && (self.is_allowed(std::iter::empty()) || self.is_allowed(all))
    }

    fn is_allowed(&self, more: impl Iterator<Item = Unit>) -> bool {
        let place = self.goal.seats.and_then(|(node, groups)| Some((*groups.last()?, node)));
        place.is_none_or(|place| self.victims.allow(place, self.goal.beside, more))
    }

    fn seats_fit(&self, room: &Room) -> bool {
        let Claimant { state, job, .. } = self.victims.claimant;
        self.goal.seats.is_none_or(|(_, groups)| all_fit(room, &state.jobs[*job].shape, groups))
    }

    fn is_reached(&self) -> bool {
        self.seats_fit(&self.room)
            && (!self.goal.limits || self.victims.are_within_limits())
            && self.is_allowed(std::iter::empty())
    }

    /// The resources of which the node has too little.
    fn lacking(&self) -> BTreeSet<Resource> {
        let Claimant { state, job, .. } = self.victims.claimant;
        let (mut room, mut lacking) = (self.room.clone(), BTreeSet::new());
        for group in self.goal.seats.iter().flat_map(|(_, groups)| *groups) {
            let ask = &state.jobs[*job].shape.asks[*group];
            lacking.extend(room.lacks(ask));
            room.seat(ask);
        }
        lacking
    }

    fn helps(&self, candidate: &Candidate<'_>, lacking: &BTreeSet<Resource>) -> bool {
        let victims = &*self.victims;
        let frees = |attempt: &&Attempt| lacking.iter().any(|r| attempt.ask().get(r) > 0);
        let relieves =
            |limit: &Overrun| limit.left > 0 && victims.relief(limit, &candidate.victim) > 0;
        candidate.here.iter().any(frees) || self.goal.limits && victims.limits.iter().any(relieves)
    }

    fn try_take(&mut self, candidate: &Candidate<'_>) -> bool {
        self.take(candidate);
        let is_permitted = self.victims.are_permitted();
        if !is_permitted {
            self.put_back(candidate);
        }
        is_permitted
    }

    fn take(&mut self, candidate: &Candidate<'_>) {
        self.victims.add(&candidate.victim);
        for attempt in &candidate.here {
            self.room.give(attempt.ask(), &attempt.seat.devices);
        }
    }

    fn put_back(&mut self, candidate: &Candidate<'_>) {
        self.victims.spare(&candidate.victim);
        for attempt in &candidate.here {
            self.room.take(attempt.ask(), &attempt.seat.devices);
        }
    }
}
