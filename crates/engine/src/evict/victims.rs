//! A set of victims in the making.

use std::collections::BTreeMap;

use allot_model::{AttemptId, Party};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::claimant::Claimant;
use super::rights::{Counting, Taking};
use super::victim::{Tier, Unit, Victim};
use crate::base::amounts::Amounts;
use crate::base::room::Room;
use crate::base::sign::Sign;
use crate::check::{Place, Purpose, places_in};
use crate::place::{self, Excess, Limit, Outlook};
use crate::state::holds::{Asker, Layout, Usable};
use crate::state::ledger::Life;
use crate::state::{AccountKey, AttemptKey, NodeKey};

/// The victims chosen so far, laid over the ledger, which stays as it is. The rules allow all of
/// them together, and so any part of them.
#[derive(Clone)]
pub(super) struct Victims<'a> {
    claimant: &'a Claimant<'a>,
    chosen: BTreeMap<Unit, Victim>,
    losses: BTreeMap<(AccountKey, Counting), Loss>,
    overruns: Vec<Overrun>,
}

/// What an account loses.
#[derive(Clone, Default)]
struct Loss {
    total: Amounts,
    /// The victims that its guarantee must not cover afterwards, counted by their amounts.
    sizes: IndexMap<Amounts, u32, FxBuildHasher>,
    /// How many there are of those, and how many of them use each resource.
    count: u32,
    using: Amounts,
}

/// A limit that the request would break, and by how much after the victims so far.
#[derive(Clone)]
pub(super) struct Overrun {
    pub(super) excess: Excess,
    pub(super) party: Option<Party>,
    left: i64,
}

impl<'a> Victims<'a> {
    /// `None` if a limit in the claimant's way is of a kind that no eviction lifts.
    pub(super) fn new(claimant: &'a Claimant<'a>) -> Option<Self> {
        let Claimant { state, job, request, .. } = claimant;
        let limits = place::limits(state, *job, &request.total, Outlook::Promised(None));
        let overrun = |limit: &Limit| {
            let (party, excess) = match limit {
                Limit::Max(excess) => (None, excess),
                Limit::PartyMax(party, excess) => (Some(party.clone()), excess),
                _ => return None,
            };
            Some(Overrun { excess: excess.clone(), party, left: excess.amount() })
        };
        let overruns = limits.iter().map(overrun).collect::<Option<_>>()?;
        Some(Self { claimant, chosen: BTreeMap::new(), losses: BTreeMap::new(), overruns })
    }

    pub(super) fn claimant(&self) -> &'a Claimant<'a> {
        self.claimant
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Victim> {
        self.chosen.values()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chosen.is_empty()
    }

    /// Whether any victim is more than a trial, so that it takes a right to evict it.
    pub(super) fn use_a_right(&self) -> bool {
        !self.iter().all(Victim::is_trial)
    }

    pub(super) fn has(&self, unit: Unit) -> bool {
        self.chosen.contains_key(&unit)
    }

    /// Adds a victim if the rules allow it beside the others, and returns whether they do.
    pub(super) fn try_add(&mut self, victim: &Victim) -> bool {
        self.add(victim);
        let is_allowed = self.allow_with(&victim.taking)
            && (self.claimant.forces(victim.taking.right)
                || self.claimant.state.checker.lets_go(|| self.removed_without_force()));
        if !is_allowed {
            self.spare(victim);
        }
        is_allowed
    }

    /// Adds a victim that is known to be allowed beside all that are chosen now.
    pub(super) fn add(&mut self, victim: &Victim) {
        self.claimant.state.work.raise();
        self.chosen.insert(victim.unit, victim.clone());
        self.post(victim, Sign::Plus);
    }

    pub(super) fn spare(&mut self, victim: &Victim) {
        self.chosen.remove(&victim.unit);
        self.post(victim, Sign::Minus);
    }

    fn post(&mut self, victim: &Victim, sign: Sign) {
        let (state, taking) = (self.claimant.state, &victim.taking);
        let theirs = taking
            .right
            .theirs()
            .filter(|key| state.queues.account(*key).quotas.guaranteed.is_empty());
        for account in taking.guarantors(state).chain(theirs) {
            sign.add(
                &mut self.losses.entry((account, taking.counting)).or_default().total,
                &taking.amounts,
            );
        }
        for account in taking.guarantors(state) {
            self.losses
                .entry((account, taking.counting))
                .or_default()
                .post_size(&taking.amounts, sign);
        }
        for at in 0..self.overruns.len() {
            self.overruns[at].left -= sign.of(self.relief(&self.overruns[at], victim));
        }
    }

    /// Whether the rules still hold on the one branch that the latest victim bears on.
    fn allow_with(&self, latest: &Taking) -> bool {
        let state = self.claimant.state;
        let left = |account, counting: Counting| {
            let mut left = counting.load(state.ledger.tally(account, None));
            for (_, loss) in self.losses.range((account, Counting::Running)..=(account, counting)) {
                left -= &loss.total;
            }
            left
        };
        let is_guaranteed = |account, counting| {
            let Some(loss) = self.losses.get(&(account, counting)) else { return false };
            let (left, bounds) =
                (left(account, counting), &state.queues.account(account).quotas.guaranteed);
            // A shortcut: mostly the account is still at its guarantee in some resource that every
            // victim uses.
            let is_full = |(resource, bound)| {
                left.get(resource) >= bound && loss.using.get(resource) == i64::from(loss.count)
            };
            !bounds.on(&loss.using).any(is_full)
                && loss.sizes.keys().any(|size| bounds.cover(size, |r| left.get(r)))
        };
        let mut guarantors = latest.guarantors(state);
        !guarantors
            .any(|at| is_guaranteed(at, Counting::Running) || is_guaranteed(at, Counting::Claims))
            && latest.leaves_a_fair_share(state, |account| left(account, latest.counting))
    }

    /// The limits that the request would still break.
    pub(super) fn overruns(&self) -> impl Iterator<Item = &Overrun> {
        self.overruns.iter().filter(|limit| limit.left > 0)
    }

    /// Whether these victims and all claims together would free enough under each limit.
    pub(super) fn could_be_relieved_by(&self, victims: &[Victim]) -> bool {
        self.overruns().all(|limit| {
            let Excess { account, resource, .. } = &limit.excess;
            let tally = self.claimant.state.ledger.tally(*account, limit.party.as_ref());
            let relief: i64 = victims.iter().map(|victim| self.relief(limit, victim)).sum();
            relief + tally.claimed.get(resource) >= limit.left
        })
    }

    pub(super) fn have_claims_under_limits(&self) -> bool {
        self.overruns().any(|Overrun { excess, party, .. }| {
            let tally = self.claimant.state.ledger.tally(excess.account, party.as_ref());
            tally.claimed.get(&excess.resource) > 0
        })
    }

    pub(super) fn are_within_limits(&self) -> bool {
        self.overruns().next().is_none()
    }

    pub(super) fn relief(&self, limit: &Overrun, victim: &Victim) -> i64 {
        let Overrun { excess, party, .. } = limit;
        let counts =
            place::counts_toward(self.claimant.state, victim.job, excess.account, party.as_ref());
        if counts { victim.taking.amounts.get(&excess.resource) } else { 0 }
    }

    /// All that will have gone, for the driver's check.
    pub(super) fn removed(&self) -> Vec<AttemptId> {
        self.claimant
            .state
            .with_leaving(self.chosen.keys().flat_map(|unit| self.attempts_of(*unit)))
    }

    fn removed_without_force(&self) -> Vec<AttemptId> {
        let unforced = self.iter().filter(|victim| !self.claimant.forces(victim.taking.right));
        self.claimant.state.with_leaving(unforced.flat_map(|victim| self.attempts_of(victim.unit)))
    }

    /// Whether the driver's check allows one more task, once the victims and `more` have gone.
    pub(super) fn allow(
        &self,
        place: Place,
        beside: &Layout,
        more: impl IntoIterator<Item = Unit>,
    ) -> bool {
        let Claimant { state, job, shape, .. } = self.claimant;
        if !state.is_checked(shape) {
            return true;
        }
        let mut removed = self.removed();
        let more = more.into_iter().flat_map(|unit| self.attempts_of(unit));
        removed.extend(more.map(|attempt| state.attempt_id(attempt)));
        state.check_allows(*job, place, places_in(beside), Purpose::NewClaim(&removed)).is_ok()
    }

    pub(super) fn attempts_of(&self, unit: Unit) -> impl Iterator<Item = AttemptKey> + use<'a> {
        let ledger = &self.claimant.state.ledger;
        let (task, gang) = match unit {
            Unit::Task(attempt) => (Some(attempt), None),
            Unit::Gang(job) => (None, Some(ledger.of_job(job).attempts())),
            Unit::Claim(_) => (None, None),
        };
        task.into_iter()
            .chain(gang.into_iter().flatten().filter(|key| ledger[*key].life == Life::Running))
    }

    /// The nodes on which a unit has room, each at least once.
    pub(super) fn nodes_of(&self, unit: Unit) -> impl Iterator<Item = NodeKey> + use<'a> {
        let state = self.claimant.state;
        let claimed =
            if let Unit::Claim(claim) = unit { &state.holds[claim].seats[..] } else { &[] };
        let running = self.attempts_of(unit).map(|key| &state.ledger[key].seat);
        running.chain(claimed).map(|seat| seat.node)
    }

    /// A node's room once all victims, these and earlier ones, have gone and claims are served.
    pub(super) fn room_on(&self, node: NodeKey) -> Room {
        let mut room =
            Usable::on(self.claimant.state, node, Asker::Anyone).once_vacated_beside_trials();
        if !self.is_empty() {
            let victims = self.claimant.victims_on(node);
            for (ask, devices) in
                victims.iter().filter(|it| self.has(it.unit)).flat_map(|it| &it.seats)
            {
                room.give(ask, devices);
            }
        }
        room
    }
}

impl Loss {
    fn post_size(&mut self, size: &Amounts, sign: Sign) {
        let like = self.sizes.entry(size.clone()).or_default();
        sign.count(like);
        if *like == 0 {
            self.sizes.swap_remove(size);
        }
        sign.count(&mut self.count);
        for (resource, _) in size.iter().filter(|(_, amount)| *amount > 0) {
            self.using.set(&resource, self.using.get(&resource) + sign.of(1));
        }
    }
}

/// Lower is better: the highest tier among the victims, then the work lost, then their number.
pub(super) type Cost = (Option<Tier>, u128, usize);

pub(super) fn cost<'v>(victims: impl IntoIterator<Item = &'v Victim>) -> Cost {
    victims.into_iter().fold((None, 0, 0), |(tier, lost, count), victim| {
        (tier.max(Some(victim.tier)), lost + victim.lost_work, count + 1)
    })
}
