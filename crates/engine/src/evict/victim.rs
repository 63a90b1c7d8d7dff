//! What gives way to a claimant, and what that costs.

use std::cmp::Reverse;

use allot_model::{EvictionReason, Span};
use smallvec::SmallVec;

use super::claimant::Claimant;
use super::force::Guard;
use super::rights::{Counting, Right, Taking};
use crate::Devices;
use crate::base::amounts::{Amounts, Share};
use crate::state::holds::ClaimKey;
use crate::state::ledger::Life;
use crate::state::{AttemptKey, JobKey};

/// What gives way at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Task(AttemptKey),
    Gang(JobKey),
    /// The claim of a job that could be evicted as soon as it had started.
    Claim(ClaimKey),
}

#[derive(Debug, Clone)]
pub(super) struct Victim {
    pub(super) unit: Unit,
    pub(super) job: JobKey,
    pub(super) taking: Taking,
    pub(super) tier: Tier,
    pub(super) ran: Span,
    /// How long it has run, times its share of the partition, and the same for its dependents.
    pub(super) lost_work: u128,
    /// Among equals the latest job goes first, and its highest task.
    seniority: Reverse<(u64, u32)>,
    /// What it has of the node on which it was found.
    pub(super) seats: SmallVec<[(Amounts, Devices); 1]>,
}

/// The lower tier is evicted first. The fields are in the order of their weight: unguarded work
/// goes before guarded, trials before ordinary work, and lent room before other room. Then comes
/// the queue that borrows most, and within it work that nothing depends on, and then the lowest
/// priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tier {
    guard: Guard,
    is_ordinary: bool,
    reason: EvictionReason,
    borrowed: Reverse<[Share; 2]>,
    has_dependents: bool,
    priority: i32,
}

impl Victim {
    pub(super) fn seated((mut victim, (ask, devices)): (Self, (&Amounts, &Devices))) -> Self {
        victim.seats.push((ask.clone(), devices.clone()));
        victim
    }

    pub(super) fn is_trial(&self) -> bool {
        self.taking.right == Right::Backfill
    }

    /// Lower is evicted sooner.
    pub(super) fn preference(&self) -> impl Ord + use<> {
        (self.tier, self.lost_work, self.seniority)
    }
}

impl Claimant<'_> {
    /// The unit that an attempt belongs to, if it may be evicted.
    pub(super) fn victim(&self, key: AttemptKey) -> Option<Victim> {
        let (state, attempt) = (self.state, &self.state.ledger[key]);
        state.work.raise();
        let right = match attempt.on_trial {
            true => Right::Backfill,
            false => {
                self.rights.over(state, attempt.account, attempt.priority).filter(|right| {
                    !self.is_backfill
                        && !self.is_protected(
                            *right,
                            &attempt.shape,
                            attempt.account,
                            [attempt.shield, attempt.won_for],
                        )
                })?
            }
        };
        if attempt.life != Life::Running || right.must_wait_for(state, attempt) {
            return None;
        }
        let (unit, amounts, task) = match state.goes_with_its_gang(attempt) {
            true => (Unit::Gang(attempt.job), state.ledger.of_job(attempt.job).staying(), 0),
            false => (Unit::Task(key), attempt.ask().clone(), attempt.task),
        };
        let taking =
            Taking { account: attempt.account, amounts, right, counting: Counting::Running };
        let mut victim =
            self.rate(unit, (attempt.job, task), taking, state.now - attempt.started)?;
        victim.tier.guard = self.guard_to_overrule(key, right)?;
        for dependent in state.dependents_of(key) {
            if unit != Unit::Gang(dependent.job) {
                victim.tier.has_dependents = true;
                victim.lost_work += self.work_of(dependent.ask(), state.now - dependent.started);
            }
        }
        Some(victim)
    }

    fn work_of(&self, amounts: &Amounts, ran: Span) -> u128 {
        let measure = &self.state.nodes.partition(self.state.partition_of(self.job)).total;
        u128::from(ran.milliseconds()) * u128::from(amounts.dominant_share(measure, 1).0 >> 16)
    }

    pub(super) fn yielding_claim(&self, key: ClaimKey) -> Option<Victim> {
        let claim = &self.state.holds[key];
        let holder = &self.state.jobs[claim.job];
        let right = self.rights.over(self.state, holder.account, holder.priority)?;
        if self.is_backfill
            || self.is_protected(
                right,
                &holder.shape,
                holder.account,
                [claim.cause.shield, claim.cause.won_for],
            )
            || right.least_run_time(self.state, holder.account) > Span::ZERO
        {
            return None;
        }
        let amounts = claim.total.clone();
        let taking = Taking { account: holder.account, amounts, right, counting: Counting::Claims };
        self.rate(Unit::Claim(key), (claim.job, 0), taking, Span::default())
    }

    fn rate(
        &self,
        unit: Unit,
        (key, task): (JobKey, u32),
        taking: Taking,
        ran: Span,
    ) -> Option<Victim> {
        let (state, job) = (self.state, &self.state.jobs[key]);
        if !taking.is_allowed_alone(state) {
            return None;
        }
        let reason = taking.right.cause().reason;
        let branches = taking.right.theirs().map(|theirs| [theirs, job.account]);
        let borrowed =
            branches.map(|both| both.map(|key| self.excess(key, reason))).unwrap_or_default();
        // Trials go by lost work alone.
        let is_ordinary = taking.right != Right::Backfill;
        let priority = if is_ordinary { job.priority } else { 0 };
        let lost_work = self.work_of(&taking.amounts, ran);
        Some(Victim {
            unit,
            job: key,
            taking,
            tier: Tier {
                guard: Guard::None,
                is_ordinary,
                reason,
                has_dependents: false,
                borrowed: Reverse(borrowed),
                priority,
            },
            ran,
            lost_work,
            seniority: Reverse((job.arrival, task)),
            seats: SmallVec::new(),
        })
    }
}
