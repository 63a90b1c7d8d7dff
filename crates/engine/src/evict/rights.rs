//! Whom a job may evict, and whom it would rather.

use std::cmp::Reverse;

use allot_model::{EvictionReason, PreemptFor, Span};

use crate::base::amounts::{Amounts, Share};
use crate::state::State;
use crate::state::holds::Cause;
use crate::state::ledger::{Attempt, Life, Tally};
use crate::state::queues::Queue;
use crate::state::shape::Request;
use crate::state::{AccountKey, AttemptKey, JobKey, NodeKey};

/// One job's standing to take room for one request.
pub(super) struct Claimant<'a> {
    pub(super) state: &'a State,
    pub(super) job: JobKey,
    pub(super) request: &'a Request,
    account: AccountKey,
    queue: &'a Queue,
}

/// What is evicted at once: one attempt, or a gang.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Task(AttemptKey),
    Gang(JobKey),
}

#[derive(Debug, Clone)]
pub(super) struct Victim {
    pub(super) unit: Unit,
    pub(super) job: JobKey,
    pub(super) taking: Taking,
    pub(super) tier: Tier,
    pub(super) ran: Span,
    /// How long it has run, times its share of the partition.
    pub(super) lost_work: u128,
    /// Among equals the latest job goes first, and its highest task.
    pub(super) seniority: Reverse<(u64, u32)>,
}

/// All that decides whether a victim may be taken along with others.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Taking {
    pub(super) account: AccountKey,
    pub(super) amounts: Amounts,
    pub(super) right: Right,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Right {
    Reclaim,
    /// `ours` and `theirs` are the branches below the lowest common ancestor.
    Guarantee {
        ours: AccountKey,
        theirs: AccountKey,
    },
    FairShare {
        ours: AccountKey,
        theirs: AccountKey,
    },
    Priority,
}

/// Lower goes first: lent room, then the queue that borrows most, and in it the lowest priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tier {
    reason: EvictionReason,
    borrowed: Reverse<[Share; 2]>,
    priority: i32,
}

impl Right {
    pub(super) fn cause(self) -> Cause {
        let (reason, shield, won_for) = match self {
            Self::Reclaim => (EvictionReason::Reclaim, None, None),
            Self::Guarantee { ours, .. } => (EvictionReason::Guarantee, Some(ours), Some(ours)),
            Self::FairShare { ours, .. } => (EvictionReason::FairShare, None, Some(ours)),
            Self::Priority => (EvictionReason::Priority, None, None),
        };
        Cause { reason, shield, won_for }
    }
}

impl<'a> Claimant<'a> {
    pub(super) fn new(state: &'a State, job: JobKey, request: &'a Request) -> Self {
        let account = state.jobs[job].account;
        Self {
            state,
            job,
            request,
            account,
            queue: &state.queues[state.queues.account(account).queue],
        }
    }

    /// A quick test of whether any right could apply.
    pub(super) fn has_standing(&self) -> bool {
        let has_right = self.state.ledger.has_guests(self.state.partition_of(self.job))
            || self.queue.preempts_for(PreemptFor::FairShare)
            || self.queue.preempts_for(PreemptFor::Priority)
            || self.guarantor().is_some();
        has_right && self.state.jobs[self.job].shape.may_evict
    }

    /// The deepest account whose guarantee covers the request.
    fn guarantor(&self) -> Option<AccountKey> {
        self.state
            .queues
            .lineage(self.account)
            .map(|(key, _)| key)
            .find(|key| self.is_covered_by(*key))
    }

    fn is_covered_by(&self, key: AccountKey) -> bool {
        let account = self.state.queues.account(key);
        self.queue.preempts_for(PreemptFor::Guarantee)
            && account.quotas.guaranteed.cover(&self.request.total, |r| self.tally(key).promised(r))
    }

    /// The unit that an attempt belongs to, if it may be evicted at all.
    pub(super) fn victim(&self, key: AttemptKey) -> Option<Victim> {
        let state = self.state;
        let attempt = &state.ledger[key];
        let job = &state.jobs[attempt.job];
        if attempt.life != Life::Running || !job.shape.preemptible {
            return None;
        }
        let account = state.queues.account(job.account);
        let right = if account.partition != state.partition_of(self.job) {
            Right::Reclaim
        } else {
            let shielded =
                attempt.shield.is_some_and(|by| !state.queues.is_within(self.account, by));
            let protected = shielded || state.queues[account.queue].config.preemption_exempt;
            self.right_over(attempt.job)
                .filter(|right| !protected && !self.would_loop(attempt, *right))?
        };
        let (unit, amounts, task) = match job.shape.is_gang() {
            true => (Unit::Gang(attempt.job), self.staying_part(attempt.job), 0),
            false => (Unit::Task(key), attempt.ask().clone(), attempt.task),
        };
        let borrowed = match right {
            Right::Guarantee { theirs, .. } => [theirs, job.account].map(|key| self.borrowed(key)),
            Right::FairShare { theirs, .. } => {
                [theirs, job.account].map(|key| self.share(key, None))
            }
            Right::Reclaim | Right::Priority => Default::default(),
        };
        let measure = &state.nodes.partition(state.nodes[attempt.seat.node].partition).total;
        let (ran, share) = (state.now - attempt.started, amounts.dominant_share(measure, 1));
        Some(Victim {
            unit,
            job: attempt.job,
            taking: Taking { account: job.account, amounts, right },
            tier: Tier {
                reason: right.cause().reason,
                borrowed: Reverse(borrowed),
                priority: job.priority,
            },
            ran,
            lost_work: u128::from(ran.milliseconds()) * u128::from(share.0 >> 16),
            seniority: Reverse((job.arrival, task)),
        })
    }

    /// What a gang uses, without the members that are leaving of their own accord.
    fn staying_part(&self, gang: JobKey) -> Amounts {
        let state = self.state;
        let mut used = state.ledger.of_job(gang).used.clone();
        let leaving = state.ledger.stopping().map(|(_, key)| &state.ledger[key]);
        leaving.filter(|own| own.job == gang).for_each(|own| used -= own.ask());
        used
    }

    /// A job that was ousted as a borrower must not come back through room that a smaller job of
    /// its branch has won. It would be ousted again, that job would win again, and so on for ever.
    fn would_loop(&self, attempt: &Attempt, right: Right) -> bool {
        self.state.jobs[self.job].ousted
            && !matches!(right, Right::Guarantee { .. })
            && attempt
                .won_for
                .is_some_and(|branch| self.state.queues.is_within(self.account, branch))
    }

    /// The right that could apply to another job of the partition, before its queues are weighed.
    fn right_over(&self, other: JobKey) -> Option<Right> {
        let (state, other) = (self.state, &self.state.jobs[other]);
        if other.account == self.account {
            let outranks = other.priority < state.jobs[self.job].priority;
            return (outranks && self.queue.preempts_for(PreemptFor::Priority))
                .then_some(Right::Priority);
        }
        let is_inside = |fence| state.queues.lineage(other.account).any(|(_, a)| a.queue == fence);
        let (ours, theirs) = state.queues.branches(self.account, other.account)?;
        if !self.queue.fence.is_none_or(is_inside) {
            None
        } else if self.is_covered_by(ours) {
            Some(Right::Guarantee { ours, theirs })
        } else {
            self.queue
                .preempts_for(PreemptFor::FairShare)
                .then_some(Right::FairShare { ours, theirs })
        }
    }

    /// Whether a victim may go in a plan that takes `taken` from each account, itself included.
    /// What holds for a plan holds for any part of it.
    pub(super) fn may_take<'t>(
        &self,
        taking: &Taking,
        taken: impl Fn(AccountKey) -> Option<&'t Amounts>,
    ) -> bool {
        match taking.right {
            Right::Reclaim | Right::Priority => true,
            Right::Guarantee { theirs, .. } => !self.is_guaranteed(taking, theirs, &taken),
            Right::FairShare { ours, theirs } => {
                let ours = self.share_with_request(ours);
                ours <= self.share(theirs, taken(theirs))
                    && ours < self.share(theirs, None)
                    && !self.is_guaranteed(taking, theirs, &taken)
            }
        }
    }

    pub(super) fn may_take_alone(&self, taking: &Taking) -> bool {
        self.may_take(taking, |_| Some(&taking.amounts))
    }

    /// Whether the work, submitted again, would lie within a guarantee on its branch.
    fn is_guaranteed<'t>(
        &self,
        taking: &Taking,
        branch: AccountKey,
        taken: &impl Fn(AccountKey) -> Option<&'t Amounts>,
    ) -> bool {
        let top = self.state.queues.account(branch).depth;
        let mut accounts =
            self.state.queues.lineage(taking.account).take_while(|(_, a)| a.depth >= top);
        accounts.any(|(key, account)| {
            let left = |r: &_| self.tally(key).staying(r) - taken(key).map_or(0, |t| t.get(r));
            account.quotas.guaranteed.cover(&taking.amounts, left)
        })
    }

    /// The right to pass another job's reservation, which holds if that job would be a borrower.
    pub(super) fn right_to_pass(&self, holder: JobKey) -> Option<Cause> {
        let job = &self.state.jobs[holder];
        let amounts = self.state.holds.reservation(holder)?.request.total.clone();
        let taking = Taking { account: job.account, amounts, right: self.right_over(holder)? };
        let passes = match taking.right {
            Right::Reclaim | Right::Priority => true,
            Right::Guarantee { theirs, .. } => !self.is_guaranteed(&taking, theirs, &|_| None),
            Right::FairShare { .. } => self.may_take(&taking, |_| None),
        };
        passes.then(|| taking.right.cause())
    }

    /// The right to room that is already being vacated on a node, or under a limit.
    pub(super) fn right_to_vacated(&self, node: NodeKey) -> Option<Cause> {
        let state = self.state;
        let by_guarantee = |ours| Right::Guarantee { ours, theirs: ours }.cause();
        self.guarantor().map(by_guarantee).or_else(|| {
            let attempts =
                state.ledger.on_node(node).attempts.iter().map(|(_, key)| &state.ledger[*key]);
            attempts.filter(|attempt| attempt.is_leaving()).find_map(|attempt| {
                let right = match state.partition_of(attempt.job) != state.nodes[node].partition {
                    true => Right::Reclaim,
                    false => self.right_over(attempt.job)?,
                };
                let account = state.jobs[attempt.job].account;
                let taking = Taking { account, amounts: attempt.ask().clone(), right };
                self.may_take(&taking, |_| None).then(|| right.cause())
            })
        })
    }

    fn tally(&self, account: AccountKey) -> &Tally {
        self.state.ledger.tally(account, None)
    }

    fn borrowed(&self, key: AccountKey) -> Share {
        let account = self.state.queues.account(key);
        let beyond = account.quotas.guaranteed.excess(self.tally(key).all_staying());
        beyond.dominant_share(&self.state.nodes.partition(account.partition).measure, 1)
    }

    /// An account's weighted share without its stopping work and without `taken`.
    fn share(&self, key: AccountKey, taken: Option<&Amounts>) -> Share {
        let mut used = self.tally(key).all_staying();
        if let Some(taken) = taken {
            used -= taken;
        }
        self.weigh(key, &used)
    }

    fn share_with_request(&self, key: AccountKey) -> Share {
        let tally = self.tally(key);
        let mut used = tally.all_staying();
        used += &tally.claimed;
        used += &self.request.total;
        self.weigh(key, &used)
    }

    fn weigh(&self, key: AccountKey, used: &Amounts) -> Share {
        let account = self.state.queues.account(key);
        used.dominant_share(
            &self.state.nodes.partition(account.partition).measure,
            account.quotas.weight,
        )
    }
}
