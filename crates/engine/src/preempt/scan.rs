//! Finds the waiting jobs for which a plan is worth trying.
//!
//! Nearly any start or end can make a plan possible, so each change asks for another scan. A scan
//! goes through the queues in their order and names the first promising lane of each, a turn ahead
//! of need, so that one plan that fails can rule out many behind it. It passes whole stretches of a
//! queue by what their least request could reach.

use std::cell::RefCell;
use std::collections::BTreeSet;

use allot_model::{Span, Time};

use super::failures::Failures;
use crate::base::outline::Outline;
use crate::evict::{self, Reaches, Rights};
use crate::order::{Claiming, Waiting};
use crate::state::queues::Account;
use crate::state::{AccountKey, JobKey, LaneKey, PartitionKey, State};

/// Work that finds no plan is paid for by changes and by time, so that jobs which cannot be helped
/// cost a large cluster a bounded part of its effort. A small one never uses up its credit.
const MOST_CREDIT: i64 = 50_000;
const CREDIT_PER_CHANGE: i64 = 16;
const CREDIT_PER_MILLISECOND: i64 = 1;
/// However deep the debt, the next scan waits no longer than this, or else than a millisecond for
/// each hundred of it, which is about a hundredth of the thread's time.
const LONGEST_REST: Span = Span::from_seconds(5);
const MOST_DEBT_PER_MILLISECOND: u64 = 100;

#[derive(Debug, Clone, Default)]
pub(crate) struct ClaimScan {
    /// Something has changed since the last scan began.
    is_due: bool,
    /// When a scan is due although nothing changes.
    deadline: Option<Time>,
    /// What has been spent of `MOST_CREDIT`, as of `paid_until`.
    spent: i64,
    paid_until: Time,
    /// With no credit left, no scan begins before this.
    rests_until: Option<Time>,

    began: Time,
    /// The accounts that the scan in hand has yet to look at, the first last.
    accounts: Vec<AccountKey>,
    reaches: Reaches,
    tried: BTreeSet<JobKey>,
    failures: Failures,
}

impl ClaimScan {
    pub(crate) fn note_change(&mut self) {
        self.is_due = true;
        self.spent = (self.spent - CREDIT_PER_CHANGE).max(0);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.deadline.into_iter().chain(self.rests_until).min()
    }

    /// Whether it has more to do now.
    pub(crate) fn is_unfinished(&self) -> bool {
        !self.accounts.is_empty() || self.is_due && self.rests_until.is_none()
    }

    /// Nobody in the partition has a right to claim.
    pub(super) fn stand_down(&mut self) {
        (self.is_due, self.deadline, self.rests_until) = (false, None, None);
        self.accounts.clear();
    }

    /// Does a bounded stretch of the scan.
    pub(super) fn advance(
        &mut self,
        state: &State,
        waiting: &mut Waiting,
        partition: PartitionKey,
    ) {
        let Some(root) = state.queues.root_account(partition) else { return self.stand_down() };
        let all = waiting.claiming_in(root);
        self.is_due |= self.deadline.take_if(|at| *at <= state.now).is_some();
        self.deadline = self.deadline.into_iter().chain(all.next_due()).min();
        // While claims follow one another, each queue's next job is named without a new scan.
        let is_busy = !self.accounts.is_empty() || all.is_named && self.began == state.now;
        if self.is_due && !is_busy && self.has_credit(state.now) {
            (self.is_due, self.began) = (false, state.now);
            (self.reaches, self.tried, self.failures) = Default::default();
            waiting.find_account(root, &|demand| demand.claiming.is_due(), &mut |account| {
                self.accounts.push(account);
                None::<()>
            });
            self.accounts.reverse();
        }
        if !all.is_named {
            self.name_another(state, waiting);
        }
    }

    /// Names a lane of the next queue that has a promising one.
    pub(super) fn name_another(&mut self, state: &State, waiting: &mut Waiting) {
        let began = state.work.get();
        while state.work.get() - began < state.thresholds.work_per_scan
            && let Some(account) = self.accounts.pop()
            && !self.name_next(state, waiting, account)
        {}
    }

    pub(super) fn has_queues_left(&self) -> bool {
        !self.accounts.is_empty()
    }

    fn has_credit(&mut self, now: Time) -> bool {
        let passed = (now - std::mem::replace(&mut self.paid_until, now)).milliseconds();
        let earned =
            i64::try_from(passed).unwrap_or(i64::MAX).saturating_mul(CREDIT_PER_MILLISECOND);
        self.spent = self.spent.saturating_sub(earned).max(0);
        if self.rests_until.is_some_and(|until| until <= now) {
            self.spent = self.spent.min(MOST_CREDIT);
        }
        let debt = u64::try_from(self.spent - MOST_CREDIT).unwrap_or(0);
        let rest = || {
            let longest =
                LONGEST_REST.max(Span::from_milliseconds(debt / MOST_DEBT_PER_MILLISECOND));
            now + longest.min(Span::from_milliseconds(debt.div_ceil(CREDIT_PER_MILLISECOND as u64)))
        };
        self.rests_until = (debt > 0).then(|| self.rests_until.unwrap_or_else(rest));
        debt == 0
    }

    /// Gives the account's first job that may have a plan a turn. Returns whether there is one.
    pub(super) fn name_next(
        &mut self,
        state: &State,
        waiting: &mut Waiting,
        account: AccountKey,
    ) -> bool {
        let began = state.work.get();
        let lane = self.first_promising(state, waiting, account);
        match lane {
            Some(lane) => waiting.name_claimant(lane),
            None => self.spend(state.work.get() - began),
        }
        lane.is_some()
    }

    fn first_promising(
        &mut self,
        state: &State,
        waiting: &Waiting,
        account: AccountKey,
    ) -> Option<LaneKey> {
        state.work.raise();
        state.queues.get_account(account)?;
        let all = Some(waiting.claiming_in(account)).filter(Claiming::is_due)?;
        let most = Rights::at_most(state, account, all.priority, &all.least);
        if !most.exist(state) {
            return None;
        }
        let owed = (!most.reach_beyond_guarantees(state)).then(|| owed_to(state, account));
        let reaches = RefCell::new(&mut self.reaches);
        let is_in_reach =
            |rights: &Rights, ask: &Outline| reaches.borrow_mut().cover(state, rights, ask);
        let promising = |claiming: &Claiming| {
            claiming.is_due()
                && owed
                    .as_ref()
                    .is_none_or(|owed| owed.iter().any(|room| room.covers(&claiming.least)))
                && is_in_reach(&most, &claiming.least)
        };
        waiting.find_lane(account, &|demand| promising(&demand.claiming), &mut |lane| {
            state.work.raise();
            let key = waiting[lane].head();
            let job = &state.jobs[key];
            if self.tried.contains(&key) {
                return None;
            }
            let may_have_plan = evict::unclaimed_requests(state, key).any(|request| {
                let rights = Rights::of(state, account, job.priority, &request.total);
                let mut asks =
                    request.parts.iter().map(|(group, _)| job.shape.asks[*group].outline());
                rights.exist(state)
                    && !self.failures.rule_out(state, key, &rights)
                    && asks.any(|ask| is_in_reach(&rights, &ask))
            });
            may_have_plan.then_some(lane)
        })
    }

    pub(super) fn note_failure(&mut self, state: &State, key: JobKey, work: u64) {
        self.spend(work);
        self.tried.insert(key);
        self.failures.add(state, key);
    }

    /// The job has a plan that has to wait.
    pub(super) fn put_off(&mut self, job: JobKey, until: Time) {
        self.tried.insert(job);
        self.deadline = self.deadline.into_iter().chain([until]).min();
    }

    fn spend(&mut self, work: u64) {
        self.spent = self.spent.saturating_add_unsigned(work);
    }
}

/// What each guarantee above the account still has room for.
fn owed_to(state: &State, account: AccountKey) -> Vec<Outline> {
    let guarantors =
        state.queues.lineage(account).filter(|(_, it)| !it.quotas.guaranteed.is_empty());
    let room = |(key, account): (_, &Account)| {
        account
            .quotas
            .guaranteed
            .outline_beside(|resource| state.ledger.tally(key, None).promised(resource))
    };
    guarantors.map(room).collect()
}
