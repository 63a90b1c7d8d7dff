//! Whom one job may evict for one request, and whom it would rather.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use allot_model::{EvictionReason, Span};
use smallvec::SmallVec;

use super::exposed::few_nodes;
use super::force::{Force, Guard};
use super::rights::{Counting, Right, Rights, Taking};
use crate::Devices;
use crate::base::amounts::{Amounts, Share};
use crate::base::counter::Counter;
use crate::base::room::Room;
use crate::place::Way;
use crate::state::holds::{Cause, ClaimKey};
use crate::state::ledger::Life;
use crate::state::nodes::{Reach, Scope};
use crate::state::shape::{Request, Shape};
use crate::state::{AccountKey, AttemptKey, JobKey, NodeKey, State};

/// Where the rules forbid enough victims together on so many nodes, they probably do on all.
const MOST_WORK_IN_VAIN: u64 = 20_000;

pub(super) struct Claimant<'a> {
    pub(super) state: &'a State,
    pub(super) job: JobKey,
    pub(super) shape: &'a Shape,
    pub(super) request: &'a Request,
    pub(super) rights: Rights,
    /// It uses none of its rights: it evicts only trials, and only where it could start but for them.
    pub(super) is_backfill: bool,
    pub(super) force: Force,
    pub(super) work_in_retreats: Counter,
    /// On nodes that have enough victims, of which it may not take enough together.
    pub(super) work_in_vain: Counter,
    few_nodes: OnceCell<Option<BTreeSet<NodeKey>>>,
    /// These are worked out once, since a gang's plan comes back to a node for each task.
    on_nodes: RefCell<BTreeMap<NodeKey, Rc<[Victim]>>>,
    excesses: RefCell<BTreeMap<(AccountKey, EvictionReason), Share>>,
}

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

/// Lower goes first: what nothing guards, and of that trials, lent room, then the queue that borrows
/// most, and in it the lowest priority. Work that others depend on goes after all that the same
/// right reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tier {
    guard: Guard,
    is_ordinary: bool,
    reason: EvictionReason,
    has_dependents: bool,
    borrowed: Reverse<[Share; 2]>,
    priority: i32,
}

impl Victim {
    fn seated((mut victim, (ask, devices)): (Self, (&Amounts, &Devices))) -> Self {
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

impl<'a> Claimant<'a> {
    /// `None` if the job has no right of any kind.
    pub(super) fn new(state: &'a State, key: JobKey, request: &'a Request) -> Option<Self> {
        let claimant = Self { is_backfill: false, ..Self::against_trials(state, key, request) };
        (claimant.shape.may_evict && claimant.rights.exist(state)).then_some(claimant)
    }

    pub(super) fn critical(state: &'a State, key: JobKey, request: &'a Request) -> Self {
        let plain = Self::against_trials(state, key, request);
        // It looks only at the nodes that it names.
        let few_nodes = OnceCell::from(None);
        Self { rights: plain.rights.made_critical(), is_backfill: false, few_nodes, ..plain }
    }

    pub(super) fn using(self, force: Force) -> Self {
        Self { force, ..self }
    }

    pub(super) fn against_trials(state: &'a State, key: JobKey, request: &'a Request) -> Self {
        let job = &state.jobs[key];
        let rights = Rights::of(state, job.account, job.priority, &request.total);
        let (shape, (few_nodes, on_nodes, excesses)) = (&*job.shape, Default::default());
        Self {
            state,
            job: key,
            shape,
            request,
            rights,
            is_backfill: true,
            force: Force::None,
            work_in_retreats: Counter::default(),
            work_in_vain: Counter::default(),
            few_nodes,
            on_nodes,
            excesses,
        }
    }

    /// The room that it has to keep to on a node, whoever is evicted. `None` is any.
    pub(super) fn bound_on(&self, node: NodeKey) -> Option<Cow<'a, Room>> {
        let (state, now) = (self.state, self.state.now);
        if self.is_backfill {
            return Some(Way::AfterTrials.room(state, self.job, node));
        }
        let starts = (now, now + state.scheduling.grace_period);
        state.window_in_the_way(self.job, node, starts).map(|_| Cow::Owned(Room::default()))
    }

    /// Whether a search that has so many plans, and `began` at this count of work, may stop.
    pub(super) fn has_compared_enough(&self, plans: usize, began: u64) -> bool {
        let state = self.state;
        let is_large = state.is_large(state.partition_of(self.job));
        self.work_in_vain.get() > MOST_WORK_IN_VAIN
            || state.thresholds.has_compared_enough(plans, state.work.get() - began, is_large)
    }

    /// Every node that has a victim for it, if those are few.
    pub(super) fn few_nodes(&self) -> Option<&BTreeSet<NodeKey>> {
        let with_trials = self.state.ledger.nodes_with_trials();
        if self.is_backfill {
            return Some(with_trials);
        }
        let find = || Some(&few_nodes(self.state, &self.rights)? | with_trials);
        self.few_nodes.get_or_init(find).as_ref()
    }

    /// Visits those of `nodes` that may have room for a task of `group` once their stopping work has
    /// gone, some of them twice, until `is_enough`.
    pub(super) fn visit_nodes_with_room(
        &self,
        nodes: &BTreeSet<NodeKey>,
        group: usize,
        mut is_enough: impl FnMut(NodeKey) -> bool,
    ) {
        let (state, shape, ask) = (self.state, self.shape, &self.shape.asks[group]);
        let may_have_room = |node: &NodeKey| {
            state.work.raise();
            let usage = state.ledger.on_node(*node);
            usage.leaving > 0 || usage.free.fits(ask)
        };
        let index = &state.nodes.partition(state.partition_of(self.job)).index;
        if nodes.len() < index.members().len() || shape.constraints.same.is_some() {
            nodes.iter().copied().filter(may_have_room).any(is_enough);
            return;
        }
        match index.scope(&[&shape.constraints.selector], !shape.constraints.tolerate.is_empty()) {
            Scope::Listed(listed) => _ = listed.into_iter().filter(may_have_room).any(is_enough),
            Scope::Masked(masks) => {
                if index
                    .find(&masks, (&ask.outline(), Reach::All), &mut |node| {
                        is_enough(node).then_some(())
                    })
                    .is_none()
                {
                    let vacating = state.vacating.fitting(ask.outline(), None);
                    vacating.filter(|node| nodes.contains(node)).any(is_enough);
                }
            }
        }
    }

    /// Those on a node that it may take, were each the only one, in the order to take them.
    pub(super) fn victims_on(&self, node: NodeKey) -> Rc<[Victim]> {
        let state = self.state;
        let find = || {
            let attempts = state.ledger.all_on(node).filter_map(|(key, attempt)| {
                Some((self.victim(key)?, (attempt.ask(), &attempt.seat.devices)))
            });
            let claims = state.holds.calendar(node).claimed().iter().filter_map(|seat| {
                let ask = &state.jobs[seat.job].shape.asks[seat.group];
                Some((self.yielding_claim(seat.claim)?, (ask, &seat.devices)))
            });
            let mut victims: Vec<_> = attempts.chain(claims).map(Victim::seated).collect();
            victims.sort_by_key(|victim| victim.unit);
            victims.dedup_by(|next, first| {
                let is_one = next.unit == first.unit;
                if is_one {
                    first.seats.append(&mut next.seats);
                }
                is_one
            });
            victims.sort_by_key(Victim::preference);
            victims.into()
        };
        self.on_nodes.borrow_mut().entry(node).or_insert_with(find).clone()
    }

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

    fn yielding_claim(&self, key: ClaimKey) -> Option<Victim> {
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

    /// Whether ordinary work is safe from a right over it.
    fn is_protected(
        &self,
        right: Right,
        shape: &Shape,
        account: AccountKey,
        [shield, won_for]: [Option<AccountKey>; 2],
    ) -> bool {
        if shape.is_critical || right == Right::Critical {
            return shape.is_critical;
        }
        let state = self.state;
        let is_ours = |branch| state.queues.is_within(self.rights.account(), branch);
        // A job that was ousted as a borrower must not come back through room that a smaller job of
        // its branch has won. It would be ousted again, that job would win again, and so on for ever.
        let would_loop = state.jobs[self.job].ousted
            && !matches!(right, Right::Guarantee { .. })
            && won_for.is_some_and(is_ours);
        let is_exempt = state.queues.queue_of(account).config.preemption_exempt;
        let is_shielded = shield.is_some_and(|by| !is_ours(by));
        let heeds_opt_out = self.force != Force::Supposed || !right.may_force();
        let is_opted_out = !shape.preemptible && heeds_opt_out;
        is_opted_out || right != Right::Reclaim && (is_exempt || is_shielded || would_loop)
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

    /// How much an account has that it may lose: its share, or what it has beyond its guarantee.
    fn excess(&self, key: AccountKey, reason: EvictionReason) -> Share {
        let state = self.state;
        *self.excesses.borrow_mut().entry((key, reason)).or_insert_with(|| {
            let (account, staying) =
                (state.queues.account(key), state.ledger.tally(key, None).all_staying());
            if reason == EvictionReason::FairShare {
                return state.weigh(key, &staying);
            }
            let measure = &state.nodes.partition(account.partition).measure;
            account.quotas.guaranteed.excess(staying).dominant_share(measure, 1)
        })
    }

    pub(super) fn right_to_pass(&self, holder: JobKey) -> Option<Cause> {
        right_to_pass(self.state, &self.rights, holder).map(Right::cause)
    }

    /// The right to room that is already being vacated on a node, or under a limit.
    pub(super) fn right_to_vacated(&self, node: NodeKey) -> Option<Cause> {
        let by_guarantee =
            self.rights.guarantor().map(|ours| Right::Guarantee { ours, theirs: ours });
        let mut leaving = self.state.ledger.attempts_on(node).filter(|(_, it)| it.is_leaving());
        let by_another = || {
            leaving.find_map(|(_, attempt)| {
                let (account, amounts) = (attempt.account, attempt.ask().clone());
                let right = self.rights.over(self.state, account, attempt.priority)?;
                let taking = Taking { account, amounts, right, counting: Counting::Running };
                taking.is_allowed_uncounted(self.state).then_some(right)
            })
        };
        by_guarantee.or_else(by_another).map(Right::cause)
    }
}

/// The right to pass another job's reservation, which holds if that job would be a borrower.
pub(super) fn right_to_pass(state: &State, rights: &Rights, holder: JobKey) -> Option<Right> {
    let (job, amounts) =
        (&state.jobs[holder], state.holds.reservation(holder)?.request.total.clone());
    let right = rights.over(state, job.account, job.priority)?;
    let taking = Taking { account: job.account, amounts, right, counting: Counting::Running };
    taking.is_allowed_uncounted(state).then_some(right)
}
