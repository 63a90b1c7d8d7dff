//! Finds the waiting jobs for which a plan is worth trying.
//!
//! Nearly any start or end can make a plan possible, so each change asks for another scan. A scan
//! goes through the queues in their order and names the first promising lane of each, a turn ahead
//! of need, so that one plan that fails can rule out many behind it. It passes whole stretches of a
//! queue by what their least request could reach.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Span, Time};
use rustc_hash::FxHashSet;

use super::failures::Failures;
use crate::base::outline::Outline;
use crate::evict::{self, Reaches, Rights};
use crate::order::{Claiming, Waiting};
use crate::place;
use crate::state::queues::Account;
use crate::state::{AccountKey, JobKey, LaneKey, PartitionKey, State};

/// Work that finds no plan is paid for by changes and by time, so that jobs which cannot be helped
/// cost a large cluster a bounded part of its effort. A small one never uses up its credit.
const MOST_CREDIT: i64 = 50_000;
const CREDIT_PER_CHANGE: i64 = 2;
const CREDIT_PER_MILLISECOND: i64 = 1;
/// However deep the debt, the next scan waits no longer than this, or else than a millisecond for
/// each hundred of it, which is about a hundredth of the thread's time.
const LONGEST_REST: Span = Span::from_seconds(5);
const MOST_DEBT_PER_MILLISECOND: u64 = 100;
/// Scans that are cut short go on from where they were for so long, and then begin at the front.
const LONGEST_SWEEP: Span = Span::from_seconds(60);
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
    /// The accounts that the scan in hand has yet to look at, the first last.
    accounts: Vec<AccountKey>,
    reaches: Reaches,
    /// The lanes that have had their look, and since when they have been collected.
    seen: FxHashSet<LaneKey>,
    seen_since: Time,
    /// How much work that finds no plan one queue may cause in this scan, and what each has.
    allowance: u64,
    wasted: BTreeMap<AccountKey, u64>,
    looked_at: BTreeSet<AccountKey>,
    /// A queue has used up its allowance, so the next scan goes on from there.
    is_cut_short: bool,
    /// Something has changed since the first of `seen` had its look.
    is_seen_stale: bool,
    failures: Failures,
}

impl ClaimScan {
    pub(crate) fn note_change(&mut self) {
        self.is_seen_stale = true;
        self.spent = (self.spent - CREDIT_PER_CHANGE).max(0);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.deadline.into_iter().chain(self.rests_until).min()
    }

    /// Whether it has more to do now.
    pub(crate) fn is_unfinished(&self) -> bool {
        !self.accounts.is_empty() || self.is_due() && self.rests_until.is_none()
    }

    /// Nobody in the partition has a right to claim.
    pub(super) fn stand_down(&mut self) {
        (self.is_seen_stale, self.is_cut_short) = (false, false);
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
        self.is_seen_stale |= self.deadline.take_if(|at| *at <= state.now).is_some();
        self.deadline = self.deadline.into_iter().chain(all.next_due()).min();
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
        self.is_seen_stale || self.is_cut_short
    }

    fn begin(&mut self, state: &State, waiting: &Waiting, root: AccountKey) {
        let goes_on =
            std::mem::take(&mut self.is_cut_short) && state.now < self.seen_since + LONGEST_SWEEP;
        if !goes_on {
            self.seen.clear();
            (self.is_seen_stale, self.seen_since) = (false, state.now);
        }
        self.began = state.now;
        (self.reaches, self.failures, self.looked_at) = Default::default();
        // One plan may cost many allowances. Where credit is short, its queue sits out some scans.
        let repaid =
            if goes_on && self.spent > MOST_CREDIT / 2 { self.allowance } else { u64::MAX };
        self.wasted.retain(|_, work| {
            *work = work.saturating_sub(repaid);
            *work > 0
        });
        waiting.find_account(root, &|demand| demand.claiming.is_due(), &mut |account| {
            self.accounts.push(account);
            None::<()>
        });
        self.accounts.reverse();
        self.allowance = state.thresholds.work_per_scan / self.accounts.len().max(1) as u64;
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
        let wasted = self.wasted.get(&account).copied().unwrap_or(0);
        // A queue that is owed its guarantee gets at least one look in every scan.
        let is_owed_a_look = most.has_guarantee() && self.looked_at.insert(account);
        if wasted > self.allowance && !is_owed_a_look {
            self.is_cut_short = true;
            return None;
        }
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
        let (until, mut has_looked) = (began + self.allowance.saturating_sub(wasted), false);
        let found =
            waiting.find_lane(account, &|demand| promising(&demand.claiming), &mut |lane| {
                if self.seen.contains(&lane) {
                    return None;
                } else if state.work.get() > until && has_looked {
                    self.is_cut_short = true;
                    return Some(None);
                }
                state.work.add(WORK_PER_LANE);
                has_looked = true;
                if may_have_plan(waiting[lane].head()) {
                    return Some(Some(lane));
                }
                self.seen.insert(lane);
                None
            });
        found.flatten()
    }

    pub(super) fn note_failure(&mut self, state: &State, lane: LaneKey, key: JobKey, work: u64) {
        self.spend(state.jobs[key].account, work);
        self.seen.insert(lane);
        self.failures.add(state, key);
    }

    /// The lane's first job has a plan that has to wait.
    pub(super) fn put_off(&mut self, lane: LaneKey, until: Time) {
        self.seen.insert(lane);
        self.deadline = self.deadline.into_iter().chain([until]).min();
    }

    fn spend(&mut self, account: AccountKey, work: u64) {
        if work > WORK_PER_QUEUE {
            *self.wasted.entry(account).or_default() += work;
        }
        self.spent = self.spent.saturating_add_unsigned(work);
    }
}

fn has_free_room(state: &State, account: AccountKey, ask: &Outline) -> bool {
    let index = &state.nodes.partition(state.queues.account(account).partition).index;
    index.find(&[], ask, &mut Some).is_some()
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
