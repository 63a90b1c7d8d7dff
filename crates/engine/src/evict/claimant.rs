//! Whom one job may evict for one request, and in which order it prefers them.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use allot_model::EvictionReason;

use super::exposed::few_nodes;
use super::force::Force;
use super::rights::{Counting, Right, Rights, Taking};
use super::victim::Victim;
use crate::base::amounts::Share;
use crate::base::counter::Counter;
use crate::base::room::Room;
use crate::place::Way;
use crate::state::holds::Cause;
use crate::state::nodes::{Reach, Scope};
use crate::state::shape::{Request, Shape};
use crate::state::{AccountKey, JobKey, NodeKey, State};

/// A search gives up after this much work on nodes where the rules forbid taking enough victims
/// together. The other nodes are then probably no better.
const MOST_WORK_IN_VAIN: u64 = 20_000;

pub(super) struct Claimant<'a> {
    pub(super) state: &'a State,
    pub(super) job: JobKey,
    pub(super) shape: &'a Shape,
    pub(super) request: &'a Request,
    pub(super) rights: Rights,
    /// The job uses none of its rights. It evicts only trials, and only where it could start but
    /// for them.
    pub(super) is_backfill: bool,
    pub(super) force: Force,
    pub(super) work_in_retreats: Counter,
    /// Work spent on nodes that have enough victims, of which the job may not take enough together.
    pub(super) work_in_vain: Counter,
    few_nodes: OnceCell<Option<BTreeSet<NodeKey>>>,
    /// These are worked out once, since a gang's plan comes back to a node for each task.
    on_nodes: RefCell<BTreeMap<NodeKey, Rc<[Victim]>>>,
    excesses: RefCell<BTreeMap<(AccountKey, EvictionReason), Share>>,
}

impl<'a> Claimant<'a> {
    /// `None` if the job has no right of any kind.
    pub(super) fn new(state: &'a State, key: JobKey, request: &'a Request) -> Option<Self> {
        let claimant = Self { is_backfill: false, ..Self::against_trials(state, key, request) };
        (claimant.shape.may_evict && claimant.rights.exist(state)).then_some(claimant)
    }

    pub(super) fn critical(state: &'a State, key: JobKey, request: &'a Request) -> Self {
        let plain = Self::against_trials(state, key, request);
        // A critical job looks only at the nodes that it names.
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

    /// The room that the job has to keep to on a node, whoever is evicted. `None` means no bound.
    pub(super) fn bound_on(&self, node: NodeKey) -> Option<Cow<'a, Room>> {
        let (state, now) = (self.state, self.state.now);
        if self.is_backfill {
            return Some(Way::AfterTrials.room(state, self.job, node));
        }
        let starts = (now, now + state.scheduling.grace_period);
        state.window_in_the_way(self.job, node, starts).map(|_| Cow::Owned(Room::default()))
    }

    /// Whether a search may stop that has found so many plans and `began` at this count of work.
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

    /// The victims on a node, in the order to take them. Each is allowed alone, though perhaps not
    /// with the others.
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

    /// Whether ordinary work is safe from a right over it.
    pub(super) fn is_protected(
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

    /// How much an account has that it may lose: its share, or what it has beyond its guarantee.
    pub(super) fn excess(&self, key: AccountKey, reason: EvictionReason) -> Share {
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
