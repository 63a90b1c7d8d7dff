//! From whom a job has a right to take room.

use std::cmp::Reverse;

use allot_model::{EvictionReason, PreemptFor, Span};
use smallvec::SmallVec;

use crate::base::amounts::{Amounts, Share};
use crate::base::outline::Outline;
use crate::state::holds::Cause;
use crate::state::ledger::{Attempt, Tally};
use crate::state::{AccountKey, State};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Right {
    Reclaim,
    /// `ours` and `theirs` are the branches below the lowest common ancestor.
    Guarantee {
        ours: AccountKey,
        theirs: AccountKey,
    },
    /// `share` is our branch's, with the request.
    FairShare {
        ours: AccountKey,
        theirs: AccountKey,
        share: Share,
    },
    Priority,
    /// Any job's right over a trial.
    Backfill,
    /// A critical job's right over all other work.
    Critical,
}

impl Right {
    pub(super) fn cause(self) -> Cause {
        let (reason, shield, won_for) = match self {
            Self::Reclaim => (EvictionReason::Reclaim, None, None),
            Self::Guarantee { ours, .. } => (EvictionReason::Guarantee, Some(ours), Some(ours)),
            Self::FairShare { ours, .. } => (EvictionReason::FairShare, None, Some(ours)),
            Self::Priority | Self::Critical => (EvictionReason::Priority, None, None),
            Self::Backfill => (EvictionReason::Backfill, None, None),
        };
        Cause { reason, shield, won_for }
    }

    /// How long the account's work must have run before this right may take it.
    pub(super) fn least_run_time(self, state: &State, account: AccountKey) -> Span {
        match self {
            Self::Reclaim | Self::Backfill | Self::Critical => Span::ZERO,
            _ => state.queues.queue_of(account).config.min_run_time.unwrap_or_default(),
        }
    }

    /// Whether the attempt is still within its least run time. If so, the scan is told when that
    /// ends.
    pub(super) fn must_wait_for(self, state: &State, attempt: &Attempt) -> bool {
        let until = attempt.started + self.least_run_time(state, attempt.account);
        if until > state.now {
            state.expect_victim_at(until);
        }
        until > state.now
    }

    /// Whether the right is strong enough to overrule the driver's check.
    pub(super) fn may_force(self) -> bool {
        matches!(self, Self::Reclaim | Self::Guarantee { .. } | Self::Critical)
    }

    /// The branch whose guarantees and share protect the victim.
    pub(super) fn theirs(self) -> Option<AccountKey> {
        match self {
            Self::Guarantee { theirs, .. } | Self::FairShare { theirs, .. } => Some(theirs),
            Self::Reclaim | Self::Priority | Self::Backfill | Self::Critical => None,
        }
    }
}

/// What one of a claimant's branches may take from its siblings. Greater takes more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    None,
    FairShare(Reverse<Share>),
    Guarantee,
}

/// All that decides whom a request may evict. Requests of many jobs may have the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Rights {
    account: AccountKey,
    /// One for each branch that the account lies in, beginning below the root.
    grounds: SmallVec<[Ground; 4]>,
    /// The deepest account whose guarantee covers the request.
    guarantor: Option<AccountKey>,
    /// The job's priority, if its queue has work of a lower one that it may evict.
    priority: Option<i32>,
    /// The request would break a max, and has no right to any work under that max.
    is_stuck: bool,
    is_critical: bool,
}

impl Rights {
    pub(crate) fn of(state: &State, account: AccountKey, priority: i32, total: &Amounts) -> Self {
        Self::new(state, account, priority, total, |key, tally| {
            state
                .queues
                .account(key)
                .quotas
                .guaranteed
                .cover(total, |r| tally.promised_with_trials(r))
        })
    }

    /// An upper bound on the rights of any request in the account that asks for `least` or more, at
    /// this priority or lower.
    pub(crate) fn at_most(
        state: &State,
        account: AccountKey,
        priority: i32,
        least: &Outline,
    ) -> Self {
        Self::new(state, account, priority, &least.at_least(), |key, tally| {
            state.queues.account(key).quotas.guaranteed.any_unreached(|r| tally.promised(r))
        })
    }

    fn new(
        state: &State,
        account: AccountKey,
        priority: i32,
        total: &Amounts,
        is_covered: impl Fn(AccountKey, &Tally) -> bool,
    ) -> Self {
        let queue = state.queues.queue_of(account);
        let (mut grounds, mut guarantor, mut is_fenced) = (SmallVec::<[_; 4]>::new(), None, false);
        let lowest = state.ledger.of_account(account).priorities.keys().next();
        let priority = lowest.is_some_and(|lowest| *lowest < priority).then_some(priority);
        let mut is_stuck = false;
        for (key, branch) in state.queues.lineage(account) {
            let tally = state.ledger.tally(key, None);
            let breaks = |(resource, bound)| tally.promised(resource) > bound - total.get(resource);
            is_stuck |= branch.quotas.max.on(total).any(breaks)
                && priority.is_none()
                && grounds.iter().all(|ground| *ground == Ground::None);
            let is_covered = queue.preempts_for(PreemptFor::Guarantee) && is_covered(key, tally);
            guarantor = guarantor.or(is_covered.then_some(key));
            is_fenced |= queue.fence == Some(branch.queue) && branch.user.is_none();
            grounds.push(if is_fenced {
                Ground::None
            } else if is_covered {
                Ground::Guarantee
            } else if queue.preempts_for(PreemptFor::FairShare) {
                let mut used = tally.all_promised_with_trials();
                used += total;
                let share = state.weigh(key, &used);
                let largest = branch.parent.map(|parent| state.shares.largest_beside(parent, key));
                if Some(share) < largest { Ground::FairShare(Reverse(share)) } else { Ground::None }
            } else {
                Ground::None
            });
        }
        grounds.reverse();
        Self { account, grounds, guarantor, priority, is_stuck, is_critical: false }
    }

    pub(super) fn made_critical(self) -> Self {
        Self { is_critical: true, ..self }
    }

    pub(crate) fn account(&self) -> AccountKey {
        self.account
    }

    /// Work in its own queue may be evicted if its priority is below this.
    pub(super) fn priority(&self) -> Option<i64> {
        self.priority.map(i64::from)
    }

    pub(crate) fn has_guarantee(&self) -> bool {
        self.guarantor.is_some()
    }

    pub(super) fn guarantor(&self) -> Option<AccountKey> {
        self.guarantor
    }

    /// Whether there is any right at all.
    pub(crate) fn exist(&self, state: &State) -> bool {
        !self.is_stuck && (self.guarantor.is_some() || self.reach_beyond_guarantees(state))
    }

    /// Whether there is a right that does not need the request to be within a guarantee.
    pub(crate) fn reach_beyond_guarantees(&self, state: &State) -> bool {
        // A request that is too large for the guarantee may still have a fair share.
        let shares_fairly =
            || state.queues.queue_of(self.account).preempts_for(PreemptFor::FairShare);
        self.priority.is_some()
            || self.guarantor.is_some() && shares_fairly()
            || self.grounds.iter().any(|ground| matches!(ground, Ground::FairShare(_)))
            || state.ledger.has_guests(state.queues.account(self.account).partition)
    }

    /// Whether the same guarantees cover both requests, which are of one job.
    pub(super) fn are_of_the_kinds_of(&self, other: &Self) -> bool {
        let is_guarantee = |ground: &Ground| *ground == Ground::Guarantee;
        self.guarantor == other.guarantor
            && self.grounds.iter().map(is_guarantee).eq(other.grounds.iter().map(is_guarantee))
    }

    /// Whether these may take all that `other` may.
    pub(crate) fn include(&self, other: &Self, state: &State) -> bool {
        let are_stronger =
            || self.grounds.iter().zip(&other.grounds).all(|(own, other)| own >= other);
        if self.account == other.account {
            return self.priority >= other.priority && are_stronger();
        }
        // A scan may outlast a queue that was made on demand.
        let [Some(own), Some(sibling)] =
            [self, other].map(|it| state.queues.get_account(it.account))
        else {
            return false;
        };
        // The sibling's rights could reach our own work, which ours do not. That is ruled out if
        // our share is the lower one, or if all our work is guaranteed.
        let is_safe_from_it = || {
            self.grounds.last() < Some(&Ground::Guarantee)
                || state.ledger.of_account(self.account).is_within(&own.quotas.guaranteed)
        };
        own.parent == sibling.parent
            && other.priority.is_none()
            && are_stronger()
            && is_safe_from_it()
    }

    /// The right that could apply to work of this account and priority, before it is weighed.
    pub(super) fn over(&self, state: &State, account: AccountKey, priority: i32) -> Option<Right> {
        if self.is_critical {
            return Some(Right::Critical);
        }
        if account == self.account {
            return (Some(priority) < self.priority).then_some(Right::Priority);
        }
        if state.queues.account(account).partition != state.queues.account(self.account).partition {
            return Some(Right::Reclaim);
        }
        let (ours, theirs) = state.queues.branches(self.account, account)?;
        self.between(state, ours, theirs)
    }

    /// The right of one of the claimant's branches over a sibling.
    pub(super) fn between(
        &self,
        state: &State,
        ours: AccountKey,
        theirs: AccountKey,
    ) -> Option<Right> {
        match self.grounds[state.queues.account(ours).depth - 1] {
            Ground::None => None,
            Ground::FairShare(Reverse(share)) => (share < state.shares.of(theirs))
                .then_some(Right::FairShare { ours, theirs, share }),
            Ground::Guarantee => Some(Right::Guarantee { ours, theirs }),
        }
    }
}

/// The usage that a victim is judged against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Counting {
    /// What runs and has not been told to stop.
    Running,
    /// That and all claims. A claim is judged as it would be once it had started.
    Claims,
}

impl Counting {
    pub(super) fn load(self, tally: &Tally) -> Amounts {
        match self {
            Self::Running => tally.all_staying(),
            Self::Claims => tally.all_promised(),
        }
    }
}

/// Room that would be taken from an account, with all that decides whether it may be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Taking {
    pub(super) account: AccountKey,
    pub(super) amounts: Amounts,
    pub(super) right: Right,
    pub(super) counting: Counting,
}

impl Taking {
    /// Whether it is allowed in a plan that takes nothing else.
    pub(super) fn is_allowed_alone(&self, state: &State) -> bool {
        self.is_allowed(state, &self.amounts)
    }

    /// Whether it is allowed for work that is not part of the usage, as it waits or is leaving.
    pub(super) fn is_allowed_uncounted(&self, state: &State) -> bool {
        self.is_allowed(state, &Amounts::default())
    }

    fn is_allowed(&self, state: &State, taken: &Amounts) -> bool {
        let left = |key| {
            let mut left = self.counting.load(state.ledger.tally(key, None));
            left -= taken;
            left
        };
        let covers = |key| {
            let left = left(key);
            state.queues.account(key).quotas.guaranteed.cover(&self.amounts, |r| left.get(r))
        };
        !self.guarantors(state).any(covers) && self.leaves_a_fair_share(state, left)
    }

    /// The accounts on the victim's branch that have a guarantee. The victim may not be taken if it
    /// would lie within one of them when submitted again.
    pub(super) fn guarantors(&self, state: &State) -> impl Iterator<Item = AccountKey> {
        let top = self.right.theirs().map_or(usize::MAX, |key| state.queues.account(key).depth);
        let branch = state.queues.lineage(self.account).take_while(move |(_, it)| it.depth >= top);
        branch.filter(|(_, account)| !account.quotas.guaranteed.is_empty()).map(|(key, _)| key)
    }

    /// Whether the victim's branch had a larger share than the claimant's, and has no smaller one
    /// with what is `left` to it.
    pub(super) fn leaves_a_fair_share(
        &self,
        state: &State,
        left: impl Fn(AccountKey) -> Amounts,
    ) -> bool {
        let Right::FairShare { theirs, share, .. } = self.right else { return true };
        let after = state.weigh(theirs, &left(theirs));
        let before = || state.weigh(theirs, &self.counting.load(state.ledger.tally(theirs, None)));
        share < after || share == after && share < before()
    }
}
