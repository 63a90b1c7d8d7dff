//! Finds the waiting jobs for which a plan is worth trying.
//!
//! Nearly any start or end can make a plan possible, so each change asks for another scan. A scan
//! goes through the queues in their order and names the first promising lane of each, a turn ahead
//! of need, so that one plan that fails can rule out many behind it. It passes whole stretches of a
//! queue by what their least request could reach.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Span, Time};

use super::failures::Failures;
use super::sweep::Sweep;
use crate::base::outline::Outline;
use crate::evict::{self, Reaches, Rights};
use crate::order::{Claiming, Demand, Waiting};
use crate::place;
use crate::state::nodes::Reach;
use crate::state::queues::Account;
use crate::state::{AccountKey, JobKey, LaneKey, PartitionKey, State};

/// Work that finds no plan is paid for by changes and by time, so that jobs which cannot be helped
/// cost a large cluster a bounded part of its effort. A small one never uses up its credit.
const MOST_CREDIT: i64 = 50_000;
const CREDIT_PER_CHANGE: i64 = 2;
const CREDIT_PER_MILLISECOND: i64 = 1;
/// A scan that is out of credit waits until the debt is paid, but for no longer than this.
const LONGEST_REST: Span = Span::from_seconds(5);
/// A huge debt lengthens that rest, so that scans take about a hundredth of the thread's time.
const MOST_DEBT_PER_MILLISECOND: u64 = 100;
/// Judging a lane takes about as long as looking at so many nodes.
const WORK_PER_LANE: u64 = 8;
const WORK_PER_QUEUE: u64 = 2;

#[derive(Debug, Clone, Default)]
pub(crate) struct ClaimScan {
    /// When a scan is due although nothing changes.
    deadline: Option<Time>,
    /// What has been spent of `MOST_CREDIT`, as of `paid_until`.
    spent: i64,
    paid_until: Time,
    /// With no credit left, no scan begins before this.
    rests_until: Option<Time>,

    began: Time,
    /// The accounts that the current scan has yet to look at, in reverse order.
    accounts: Vec<AccountKey>,
    reaches: Reaches,
    sweeps: BTreeMap<AccountKey, Sweep>,
    /// Lanes whose plan has to wait a moment.
    put_off: BTreeSet<LaneKey>,
    /// How much work that finds no plan one queue may cause in this scan.
    allowance: u64,
    /// Something has changed since the scan in hand began.
    has_changed: bool,
    /// A sweep has lanes left for the next scan.
    is_cut_short: bool,
    failures: Failures,
}

impl ClaimScan {
    pub(crate) fn note_change(&mut self) {
        self.has_changed = true;
        self.spent = (self.spent - CREDIT_PER_CHANGE).max(0);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.deadline.into_iter().chain(self.rests_until).min()
    }

    /// Whether it has more to do now.
    pub(crate) fn is_unfinished(&self) -> bool {
        !self.accounts.is_empty() || self.is_due() && self.rests_until.is_none()
    }

    /// Ends the scan, for a partition in which nobody has a right to claim.
    pub(super) fn stand_down(&mut self) {
        (self.has_changed, self.is_cut_short) = (false, false);
        (self.deadline, self.rests_until) = (None, None);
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
        self.has_changed |= self.deadline.take_if(|at| *at <= state.now).is_some();
        self.come_back(all.next_due());
        // While claims follow one another, each queue's next job is named without a new scan.
        let is_busy = !self.accounts.is_empty() || all.is_named && self.began == state.now;
        if self.is_due() && !is_busy && self.has_credit(state.now) {
            self.begin(state, waiting, root);
        }
        if !all.is_named {
            self.name_another(state, waiting);
        }
    }

    fn is_due(&self) -> bool {
        self.has_changed || self.is_cut_short
    }

    fn begin(&mut self, state: &State, waiting: &Waiting, root: AccountKey) {
        let has_changed = std::mem::take(&mut self.has_changed);
        // One plan may cost many allowances. Where credit is short, its queue sits out some scans.
        let allowance = (self.spent > MOST_CREDIT / 2).then_some(self.allowance);
        self.sweeps.retain(|_, sweep| sweep.carry_over(state.now, has_changed, allowance));
        (self.began, self.is_cut_short) = (state.now, false);
        (self.reaches, self.failures, self.put_off) = Default::default();
        waiting.find_account(root, &|demand| demand.claiming.is_due(), &mut |account| {
            self.accounts.push(account);
            None::<()>
        });
        self.accounts.reverse();
        self.allowance = state.thresholds.work_per_scan.div_ceil(self.accounts.len().max(1) as u64);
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
        state.next_victim.set(None);
        let lane = self.first_promising(state, waiting, account);
        self.come_back(state.next_victim.take());
        match lane {
            Some(lane) => waiting.name_claimant(lane),
            None => self.spend(account, state.work.get() - began),
        }
        lane.is_some()
    }

    fn first_promising(
        &mut self,
        state: &State,
        waiting: &Waiting,
        account: AccountKey,
    ) -> Option<LaneKey> {
        let began = state.work.get();
        state.work.add(WORK_PER_QUEUE);
        state.queues.get_account(account)?;
        let all = Some(waiting.claiming_in(account)).filter(Claiming::is_due)?;
        let most = Rights::at_most(state, account, all.priority, &all.least);
        if !most.exist(state) {
            return None;
        }
        let sweep = self.sweeps.entry(account).or_insert_with(|| Sweep::new(state.now));
        if sweep.is_finished() {
            return None;
        }
        let Some(allowance) = sweep.take_turn(self.allowance, most.has_guarantee()) else {
            sweep.cut_short();
            self.is_cut_short = true;
            return None;
        };
        let owed = (!most.reach_beyond_guarantees(state)).then(|| owed_to(state, account));
        let is_limited = state.queues.account(account).limited;
        let reaches = RefCell::new(&mut self.reaches);
        // Under a limit, the victims may be on other nodes than a seat that is free already.
        let is_in_reach = |ask: &Outline, is_held_back: bool| {
            is_held_back && has_free_room(state, account, ask)
                || reaches.borrow_mut().cover(state, &most, ask)
        };
        let promising = |claiming: &Claiming| {
            claiming.is_due()
                && owed
                    .as_ref()
                    .is_none_or(|owed| owed.iter().any(|room| room.covers(&claiming.least)))
                && is_in_reach(&claiming.least, is_limited)
        };
        let may_have_plan = |key: JobKey| {
            let job = &state.jobs[key];
            evict::unclaimed_requests(state, key).any(|request| {
                let rights = Rights::of(state, account, job.priority, &request.total);
                if !rights.exist(state) || self.failures.rule_out(state, key, &rights) {
                    return false;
                }
                let is_held_back = is_limited
                    && (!state.holds.claims_of(key).is_empty()
                        || !place::limits_on_start(state, key, &request).is_empty());
                let mut asks =
                    request.parts.iter().map(|(group, _)| job.shape.asks[*group].outline());
                asks.any(|ask| is_in_reach(&ask, is_held_back))
            })
        };
        let mut has_looked = false;
        let is_promising = |demand: &Demand| promising(&demand.claiming);
        let found = waiting.find_lane(account, &is_promising, &mut |lane| {
            if sweep.has_seen(lane) || self.put_off.contains(&lane) {
                return None;
            } else if has_looked && state.work.get() - began > allowance {
                sweep.cut_short();
                self.is_cut_short = true;
                return Some(None);
            }
            state.work.add(WORK_PER_LANE);
            has_looked = true;
            if may_have_plan(waiting[lane].head()) {
                return Some(Some(lane));
            }
            sweep.see(lane);
            None
        });
        self.is_cut_short |= found.is_none() && sweep.finish(state.now);
        found.flatten()
    }

    pub(super) fn note_failure(&mut self, state: &State, lane: LaneKey, key: JobKey, work: u64) {
        let account = state.jobs[key].account;
        self.sweeps.entry(account).or_insert_with(|| Sweep::new(state.now)).see(lane);
        self.spend(account, work);
        self.failures.add(state, key);
    }

    /// The lane's first job has a plan that has to wait.
    pub(super) fn put_off(&mut self, lane: LaneKey, until: Time) {
        self.put_off.insert(lane);
        self.come_back(Some(until));
    }

    /// Asks for another scan at that time, although nothing may have changed.
    pub(super) fn come_back(&mut self, time: Option<Time>) {
        self.deadline = self.deadline.into_iter().chain(time).min();
    }

    fn spend(&mut self, account: AccountKey, work: u64) {
        if let Some(sweep) = self.sweeps.get_mut(&account) {
            sweep.waste(work);
        }
        self.spent = self.spent.saturating_add_unsigned(work);
    }
}

fn has_free_room(state: &State, account: AccountKey, ask: &Outline) -> bool {
    let index = &state.nodes.partition(state.queues.account(account).partition).index;
    index.find(&[], (ask, Reach::All), &mut Some).is_some()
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
