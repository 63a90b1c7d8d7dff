//! Searches for the victims that clear one node, or the room under a limit.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use allot_model::Span;

use super::claimant::Claimant;
use super::exposed::Exposed;
use super::victim::{Tier, Unit, Victim};
use super::victims::{Victims, cost};
use crate::base::amounts::Resource;
use crate::base::room::Room;
use crate::place::all_fit;
use crate::state::NodeKey;
use crate::state::holds::Layout;

/// Guarantees can forbid victims in combination, which makes this a knapsack problem.
const MAX_RETREATS: u32 = 1000;
const RETREAT_WORK_PER_SEARCH: u64 = 10_000;
/// A bound for all the searches of one plan. Once it is spent, they take what they can and never
/// back up.
const RETREAT_WORK_PER_PLAN: u64 = 30_000;

/// What a search has to bring about.
#[derive(Clone, Copy)]
pub(super) struct Goal<'g> {
    /// Room on this node for one task of each of these groups, of which the last is new.
    pub(super) seats: Option<(NodeKey, &'g [usize])>,
    /// The request's tasks that have a node already.
    pub(super) beside: &'g Layout,
    /// Room under every limit, for which it may also take these, wherever they run.
    pub(super) limits: Option<&'g [Victim]>,
}

impl Victims<'_> {
    /// Those who could go to make room under the limits, in the order to take them, and whether
    /// they are all. Under a queue's max it looks at the `most` likeliest attempts.
    pub(super) fn under_limits(&self, most: usize) -> (Vec<Victim>, bool) {
        let claimant @ Claimant { state, rights, .. } = self.claimant();
        let (mut victims, mut is_complete) = (Vec::new(), true);
        for limit in self.overruns() {
            let account = limit.excess.account;
            let mut attempts: Vec<_> = match &limit.party {
                _ if claimant.is_backfill => Vec::new(),
                Some(party) => {
                    let own = state.ledger.of_account(account).attempts_by_party.get(party);
                    own.into_iter().flatten().copied().collect()
                }
                None => {
                    let exposed = Exposed::to(state, rights, Some(account), most);
                    is_complete &= exposed.is_complete;
                    exposed.attempts.into_iter().map(|(_, attempt)| attempt).collect()
                }
            };
            if state.ledger.tally(account, limit.party.as_ref()).on_trial(&limit.excess.resource)
                > 0
            {
                let nodes = state.ledger.nodes_with_trials().iter();
                attempts.extend(nodes.flat_map(|node| &state.ledger.on_node(*node).trials));
            }
            let allowed = attempts.into_iter().filter_map(|attempt| claimant.victim(attempt));
            victims.extend(allowed.filter(|victim| self.relief(limit, victim) > 0));
        }
        victims.sort_by_cached_key(|victim| (victim.preference(), victim.unit));
        victims.dedup_by_key(|victim| victim.unit);
        (victims, is_complete)
    }

    /// Finds further victims that reach the goal, none of which could be spared. They are not added
    /// to this set.
    pub(super) fn find(&mut self, goal: Goal<'_>) -> Option<Vec<Victim>> {
        let node = goal.seats.map(|(node, _)| node);
        let on_node = node.map(|node| self.claimant().victims_on(node)).unwrap_or_default();
        let mut candidates = Vec::from_iter(on_node.iter().filter(|victim| !self.has(victim.unit)));
        let local = candidates.len();
        let room = node.map(|node| self.room_on(node)).unwrap_or_default();
        let mut search = Search { victims: self, goal, room, picked: Vec::new(), takes_any: false };
        if !search.could_clear_node(&candidates) {
            return None;
        }
        if let Some(elsewhere) = goal.limits.filter(|victims| !victims.is_empty()) {
            let known = BTreeSet::from_iter(on_node.iter().map(|victim| victim.unit));
            let is_new = |victim: &&Victim| {
                !known.contains(&victim.unit) && !search.victims.has(victim.unit)
            };
            candidates.extend(elsewhere.iter().filter(is_new));
        }
        let Claimant { state, rights, work_in_vain, .. } = search.victims.claimant();
        let began = state.work.get();
        let mut found = search.run(&candidates, local);
        // The check may need victims gone that free no lacking resource, and the first run passed
        // those over.
        if found.is_none() && !search.lacking().is_empty() && !search.is_allowed([]) {
            search.takes_any = true;
            found = search.run(&candidates, local);
        }
        let Some(by_size) = found else {
            // A claim by guarantee is worth a look at every node, so its failures are not counted.
            // The exception is under a limit, where each look takes in a whole queue.
            if node.is_some() && (candidates.len() > local || !rights.has_guarantee()) {
                work_in_vain.add(state.work.get() - began);
            }
            return None;
        };
        // Many small victims can lose more work than one large one that is younger.
        if by_size.len() < 2 || candidates.is_sorted_by_key(youth) {
            return Some(by_size);
        }
        let (on_node, elsewhere) = candidates.split_at_mut(local);
        on_node.sort_by_key(youth);
        elsewhere.sort_by_key(youth);
        let by_age = search.run(&candidates, local);
        [by_size].into_iter().chain(by_age).min_by_key(|victims| cost(victims))
    }
}

fn youth(victim: &&Victim) -> (Tier, Span) {
    (victim.tier, victim.ran)
}

/// Whether evicting either has the same effect, whatever the goal.
fn are_alike(one: &Victim, other: &Victim) -> bool {
    one.job == other.job && one.taking == other.taking && one.seats == other.seats
}

/// Takes candidates in order while they help, and backs up when the rules forbid what is left.
struct Search<'s, 'a> {
    victims: &'s mut Victims<'a>,
    goal: Goal<'s>,
    room: Room,
    picked: Vec<usize>,
    /// While the check refuses the node, any victim there is taken, even one that frees no lacking
    /// resource.
    takes_any: bool,
}

impl Search<'_, '_> {
    /// The first `local` candidates are on the goal's node.
    fn run(&mut self, candidates: &[&Victim], local: usize) -> Option<Vec<Victim>> {
        let Claimant { state, work_in_retreats, .. } = self.victims.claimant();
        let work = &state.work;
        let allowed = RETREAT_WORK_PER_PLAN.saturating_sub(work_in_retreats.get());
        let allowed = allowed.min(RETREAT_WORK_PER_SEARCH);
        let (mut from, mut retreats, mut first_retreat) = (0, 0, None);
        while !self.is_reached()
            && retreats <= MAX_RETREATS
            && first_retreat.is_none_or(|then| work.get() - then < allowed)
        {
            let lacking = self.lacking();
            // The check does not say who is in the way, so anyone on the node may be.
            let is_refused = (self.takes_any || lacking.is_empty()) && !self.is_allowed([]);
            let end = if lacking.is_empty() && !is_refused { candidates.len() } else { local };
            let mut goes =
                |victim| (is_refused || self.helps(victim, &lacking)) && self.try_take(victim);
            if let Some(at) = (from..end).find(|at| goes(candidates[*at])) {
                self.picked.push(at);
                from = at + 1;
            } else {
                let Some(at) = self.picked.pop() else { break };
                first_retreat.get_or_insert(work.get());
                self.put_back(candidates[at]);
                let alike =
                    candidates[at..].iter().take_while(|next| are_alike(next, candidates[at]));
                (from, retreats) = (at + alike.count(), retreats + 1);
            }
        }
        work_in_retreats.add(first_retreat.map_or(0, |then| work.get() - then));
        let reached = self.is_reached();
        let mut picked: Vec<_> = self.picked.drain(..).map(|at| candidates[at]).collect();
        // Victims picked early may have been made needless by later ones. The costliest is the
        // first to be spared.
        if reached && picked.len() > 1 {
            picked.sort_by_key(|victim| Reverse(victim.preference()));
            picked.retain(|victim| {
                self.put_back(victim);
                let is_needed = !self.is_reached();
                if is_needed {
                    self.victims.add(victim);
                    self.free_seats_of(victim);
                }
                is_needed
            });
        }
        for victim in &picked {
            self.put_back(victim);
        }
        reached.then(|| picked.into_iter().cloned().collect())
    }

    fn could_clear_node(&self, candidates: &[&Victim]) -> bool {
        let mut room = self.room.clone();
        for (ask, devices) in candidates.iter().flat_map(|victim| &victim.seats) {
            room.give(ask, devices);
        }
        let all = candidates.iter().map(|victim| victim.unit);
        self.seats_fit(&room) && (self.is_allowed([]) || self.is_allowed(all))
    }

    fn is_allowed(&self, more: impl IntoIterator<Item = Unit>) -> bool {
        let place = self.goal.seats.and_then(|(node, groups)| Some((*groups.last()?, node)));
        place.is_none_or(|place| self.victims.allow(place, self.goal.beside, more))
    }

    fn seats_fit(&self, room: &Room) -> bool {
        self.goal
            .seats
            .is_none_or(|(_, groups)| all_fit(room, self.victims.claimant().shape, groups))
    }

    fn is_reached(&self) -> bool {
        self.seats_fit(&self.room)
            && (self.goal.limits.is_none() || self.victims.are_within_limits())
            && self.is_allowed([])
    }

    /// The resources of which the node has too little.
    fn lacking(&self) -> Vec<Resource> {
        let (mut room, mut lacking) = (self.room.clone(), Vec::new());
        for group in self.goal.seats.iter().flat_map(|(_, groups)| *groups) {
            let ask = &self.victims.claimant().shape.asks[*group];
            lacking.extend(room.lacks(ask));
            room.seat(ask);
        }
        lacking
    }

    fn helps(&self, victim: &Victim, lacking: &[Resource]) -> bool {
        let relieves = |limit| {
            self.victims.claimant().state.work.raise();
            self.victims.relief(limit, victim) > 0
        };
        victim.seats.iter().any(|(ask, _)| lacking.iter().any(|resource| ask.get(resource) > 0))
            || self.goal.limits.is_some() && self.victims.overruns().any(relieves)
    }

    fn try_take(&mut self, victim: &Victim) -> bool {
        let is_taken = self.victims.try_add(victim);
        if is_taken {
            self.free_seats_of(victim);
        }
        is_taken
    }

    fn free_seats_of(&mut self, victim: &Victim) {
        for (ask, devices) in &victim.seats {
            self.room.give(ask, devices);
        }
    }

    fn put_back(&mut self, victim: &Victim) {
        self.victims.spare(victim);
        for (ask, devices) in &victim.seats {
            self.room.take(ask, devices);
        }
    }
}
