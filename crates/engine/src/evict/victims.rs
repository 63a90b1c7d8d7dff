//! A set of victims in the making.

use std::collections::BTreeMap;

use allot_model::{AttemptId, Party};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::rights::{Claimant, Taking, Tier, Unit, Victim};
use crate::base::amounts::Amounts;
use crate::base::room::Room;
use crate::check::{Place, places_in};
use crate::place::{self, Excess, Limit};
use crate::state::holds::Layout;
use crate::state::holds::{Asker, Usable};
use crate::state::ledger::Life;
use crate::state::{AccountKey, AttemptKey, NodeKey};

/// The victims chosen so far, laid over the ledger, which stays as it is.
#[derive(Clone)]
pub(super) struct Victims<'a> {
    pub(super) claimant: &'a Claimant<'a>,
    pub(super) chosen: BTreeMap<Unit, Victim>,
    taken: BTreeMap<AccountKey, Amounts>,
    /// How many of the chosen have each taking, so that like victims are judged once.
    takings: IndexMap<Taking, u32, FxBuildHasher>,
    pub(super) limits: Vec<Overrun>,
}

/// A limit that the request would break, and by how much after the victims so far.
#[derive(Clone)]
pub(super) struct Overrun {
    pub(super) excess: Excess,
    party: Option<Party>,
    pub(super) left: i64,
}

impl<'a> Victims<'a> {
    /// `None` if one of the limits is of a kind that no eviction lifts.
    pub(super) fn new(claimant: &'a Claimant<'a>, limits: &[Limit]) -> Option<Self> {
        let overrun = |limit: &Limit| {
            let (party, excess) = match limit {
                Limit::Max(excess) => (None, excess),
                Limit::PartyMax(party, excess) => (Some(party.clone()), excess),
                Limit::RunningJobs { .. } | Limit::Reserved { .. } => return None,
            };
            Some(Overrun { excess: excess.clone(), party, left: excess.amount() })
        };
        Some(Self {
            claimant,
            chosen: BTreeMap::new(),
            taken: BTreeMap::new(),
            takings: IndexMap::default(),
            limits: limits.iter().map(overrun).collect::<Option<_>>()?,
        })
    }

    pub(super) fn add(&mut self, victim: &Victim) {
        self.chosen.insert(victim.unit, victim.clone());
        *self.takings.entry(victim.taking.clone()).or_default() += 1;
        self.post(victim, 1);
    }

    pub(super) fn spare(&mut self, victim: &Victim) {
        self.chosen.remove(&victim.unit);
        match self.takings.get_mut(&victim.taking) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.takings.swap_remove(&victim.taking)),
        }
        self.post(victim, -1);
    }

    fn post(&mut self, victim: &Victim, sign: i64) {
        for (account, _) in self.claimant.state.queues.lineage(victim.taking.account) {
            self.taken.entry(account).or_default().add_times(&victim.taking.amounts, sign);
        }
        for at in 0..self.limits.len() {
            self.limits[at].left -= sign * self.relief(&self.limits[at], victim);
        }
    }

    pub(super) fn relief(&self, limit: &Overrun, victim: &Victim) -> i64 {
        let state = self.claimant.state;
        let counts =
            place::counts_toward(state, victim.job, limit.excess.account, limit.party.as_ref());
        if counts { victim.taking.amounts.get(&limit.excess.resource) } else { 0 }
    }

    pub(super) fn are_within_limits(&self) -> bool {
        self.limits.iter().all(|limit| limit.left <= 0)
    }

    pub(super) fn are_permitted(&self) -> bool {
        self.takings.keys().all(|taking| self.claimant.may_take(taking, |key| self.taken.get(&key)))
            && self.claimant.state.checker.lets_go(|| self.removed())
    }

    /// All that will have gone, for the driver's check.
    pub(super) fn removed(&self) -> Vec<AttemptId> {
        self.claimant
            .state
            .with_leaving(self.chosen.keys().flat_map(|unit| self.attempts_of(*unit)))
    }

    /// Whether the driver's check allows one more task, once the victims and `more` have gone.
    pub(super) fn allow(
        &self,
        place: Place,
        beside: &Layout,
        more: impl Iterator<Item = Unit>,
    ) -> bool {
        let Claimant { state, job, .. } = self.claimant;
        if !state.is_checked(&state.jobs[*job].shape) {
            return true;
        }
        let mut removed = self.removed();
        removed.extend(more.flat_map(|unit| self.attempts_of(unit)).map(|a| state.attempt_id(a)));
        state.check_allows(*job, place, places_in(beside), &removed).is_ok()
    }

    pub(super) fn attempts_of(&self, unit: Unit) -> impl Iterator<Item = AttemptKey> + use<'a> {
        let (task, gang) = match unit {
            Unit::Task(attempt) => (Some(attempt), None),
            Unit::Gang(job) => (None, Some(self.claimant.state.ledger.of_job(job).attempts())),
        };
        let attempts = &self.claimant.state.ledger;
        let staying = gang.into_iter().flatten().filter(|key| attempts[*key].life == Life::Running);
        task.into_iter().chain(staying)
    }

    /// A node's room once all victims, these and earlier ones, have gone and claims are served.
    pub(super) fn room_on(&self, node: NodeKey) -> Room {
        let state = self.claimant.state;
        let mut room = Usable::on(state, node, Asker::Anyone).once_vacated();
        for (_, key) in
            state.ledger.on_node(node).attempts.iter().filter(|_| !self.chosen.is_empty())
        {
            let attempt = &state.ledger[*key];
            let units = [Unit::Task(*key), Unit::Gang(attempt.job)];
            if attempt.life == Life::Running && units.iter().any(|u| self.chosen.contains_key(u)) {
                room.give(attempt.ask(), &attempt.seat.devices);
            }
        }
        room
    }
}

/// Lower is better: the dearest tier of victim, then the work lost, then their number.
pub(super) type Cost = (Option<Tier>, u128, usize);

pub(super) fn cost<'a>(victims: impl Iterator<Item = &'a Victim>) -> Cost {
    victims.fold((None, 0, 0), |(tier, lost, count), victim| {
        (tier.max(Some(victim.tier)), lost + victim.lost_work, count + 1)
    })
}

impl Victim {
    /// Lower is evicted sooner.
    pub(super) fn preference(&self) -> impl Ord + use<> {
        (self.tier, self.lost_work, self.seniority)
    }
}
