//! One round: serve claims, then give each waiting job its turn to start, reserve or claim, and last
//! put what is left of reserved room to use on trial.

use allot_model::Time;

use crate::change::Change;
use crate::jobs::Basis;
use crate::place::{self, Blockers, Streak};
use crate::state::ledger::Life;
use crate::state::shape::Seats;
use crate::state::{JobKey, LaneKey, PartitionKey};
use crate::{Engine, Steps};

/// Looking at so many nodes and victims takes about as long as a placement.
const WORK_PER_STEP: u64 = 32;
/// Sleepers look again after each new offer. If each look cost a step, a stream of offers could use
/// up every round before it reached the first lane that can start.
const FREE_LOOKS: u32 = 2000;
const FREE_WORK_PER_OFFER: u64 = 2000;

pub(crate) struct Budget {
    steps: u64,
    /// Work that does not add up to a step yet.
    unpaid: u64,
    free_looks: u32,
}

impl Budget {
    pub(crate) fn spend(&mut self, steps: u64) {
        self.steps = self.steps.saturating_sub(steps);
    }

    /// Pays for a search that took so much work.
    pub(crate) fn spend_work(&mut self, work: u64) {
        let work = self.unpaid + work;
        self.spend(work / WORK_PER_STEP);
        self.unpaid = work % WORK_PER_STEP;
    }

    fn spend_on_sleeper(&mut self) {
        match self.free_looks.checked_sub(1) {
            Some(left) => self.free_looks = left,
            None => self.spend(1),
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.steps == 0
    }
}

impl Engine {
    pub(crate) fn run_round(&mut self, steps: Steps) {
        let mut budget = Budget { steps: steps.0, unpaid: 0, free_looks: FREE_LOOKS };
        if !budget.is_spent() {
            self.pass_deadlines();
        }
        while let Some(key) = self.agenda.next().filter(|_| !budget.is_spent()) {
            if self.is_changed_by(key, |engine| engine.start_work(key, &mut budget))
                || budget.is_spent()
            {
                continue;
            }
            if !self.agenda.of(key).claim_scan.is_unfinished()
                && !self.is_changed_by(key, |engine| engine.review_trials(key, &mut budget))
                && !budget.is_spent()
            {
                self.waiting.withdraw_offers(key);
                self.wake();
                self.agenda.finish(key);
            }
        }
    }

    fn is_changed_by(&mut self, key: PartitionKey, phase: impl FnOnce(&mut Self)) -> bool {
        let before = self.agenda.of(key).changes();
        phase(self);
        self.wake();
        self.agenda.of(key).changes() != before
    }

    pub(crate) fn first_deadline(&self) -> Option<Time> {
        let deadlines = [
            self.agenda.next_deadline(),
            self.waiting.next_deadline(),
            self.state.windows.next_turn(),
            self.budgeted_reservations().map(|(_, time)| time).min(),
            self.state.jobs.next_return(),
            self.state.ledger.stopping().next().map(|(overdue, _)| overdue),
            self.state.holds.next_expiry().map(|(expiry, _)| expiry),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn pass_deadlines(&mut self) {
        let now = self.state.now;
        if self.waiting.pass_time(now) {
            for (partition, _) in self.state.nodes.partitions() {
                self.agenda.note_change(partition);
            }
        }
        self.pass_windows();
        while let Some(node) = self.agenda.next_to_clear(now) {
            self.changes.push(Change::RoomTaken(node));
        }
        for (job, _) in
            Vec::from_iter(self.budgeted_reservations().filter(|(_, time)| *time <= now))
        {
            self.release_reservation(job);
        }
        self.state.jobs.end_pauses(now, &mut self.changes);
        let overdue = self.state.ledger.stopping().take_while(|(overdue, _)| *overdue <= now);
        for (_, key) in Vec::from_iter(overdue) {
            if let Some(cause) = self.state.ledger[key].stop_cause() {
                self.set_life(key, (Life::Stuck { cause }, Time::NEVER));
            }
        }
        while let Some((_, claim)) = self.state.holds.next_expiry().filter(|(at, _)| *at <= now) {
            self.release_claim(claim);
        }
        self.agenda.pass_deadlines(now);
        self.wake();
    }

    fn start_work(&mut self, key: PartitionKey, budget: &mut Budget) {
        while !budget.is_spent() && self.waiting.wake_outdated() {
            budget.spend_on_sleeper();
        }
        if budget.is_spent() {
            return;
        }
        self.refresh(key);
        self.clear_for_windows(key, budget);
        self.serve_critical_jobs(key, budget);
        self.serve_those_going_first(key, budget);
        self.review_reservations(key);
        self.post_offers(key, budget);
        // A large job's end frees thousands of nodes, and no lane is tried until all are on offer.
        if budget.is_spent() {
            return;
        }
        // Claims are paid for afterwards, or many of them would keep everything else from starting.
        let began = self.state.work.get();
        if !self.serve_claims(key) {
            self.agenda.note_lane_change(key);
            return budget.spend_work(self.state.work.get() - began);
        }
        self.scan_for_claimants(key);
        let on_claims = self.state.work.get() - began;
        self.try_lanes(key, budget);
        budget.spend_work(on_claims);
        // A start seldom helps the lanes that the check refused, so they look again only after all
        // starts.
        if self.agenda.is_check_due && !budget.is_spent() {
            self.changes.push(Change::CheckEased);
        }
    }

    fn post_offers(&mut self, key: PartitionKey, budget: &mut Budget) {
        self.wake_and_rank();
        let mut posted = 0;
        while !budget.is_spent()
            && let Some(node) = self.waiting.take_freed(&self.state, key)
        {
            let began = self.state.work.get();
            if posted < self.state.thresholds.nodes_compared || !self.state.is_large(key) {
                self.consider_moving_to(node);
            }
            // A trickle of freed nodes must not use up every round, unless it moves large gangs.
            budget.spend_work((self.state.work.get() - began).saturating_sub(FREE_WORK_PER_OFFER));
            self.post_offer(node);
            posted += 1;
            budget.spend((posted > self.state.thresholds.free_offers).into());
        }
    }

    /// Gives the first lane that may be able to start its turn, until none is left or room is freed.
    fn try_lanes(&mut self, key: PartitionKey, budget: &mut Budget) {
        let mut streak = None;
        loop {
            self.wake_and_rank();
            if budget.is_spent() || self.waiting.has_freed(key) {
                return;
            }
            if self.waiting.has_uncovered(key) {
                for node in self.waiting.uncover(&self.state, key) {
                    self.offer_later(node);
                }
                continue;
            }
            if self.waiting.wake_under_limits(&self.state, key) {
                self.wake_and_rank();
            }
            let Some(lane) = self.waiting.next_to_try(&self.state, key) else { return };
            let account = self.waiting.account_of(self.waiting[lane].head());
            let is_claimant = self.waiting.begin_claimants_turn(lane);
            let blocked = self.try_lane(key, lane, &mut streak, budget);
            if is_claimant && let Some(job) = blocked {
                self.try_to_claim(lane, job, budget);
            }
            if is_claimant || blocked.is_none() {
                self.name_more_claimants(key, account.filter(|_| is_claimant), budget);
            }
        }
    }

    /// Returns the lane's first job if that cannot start.
    fn try_lane(
        &mut self,
        home: PartitionKey,
        lane: LaneKey,
        streak: &mut Option<Streak>,
        budget: &mut Budget,
    ) -> Option<JobKey> {
        let job = self.waiting[lane].head();
        self.state.work.raise();
        let next = streak.take().and_then(|streak| streak.next_seat(&self.state, job));
        let began = self.state.work.get();
        let found = next.map_or_else(|| self.search_for_lane(lane), Ok);
        budget.spend_work(self.state.work.get() - began);
        let seats = match found {
            Ok(seats) => seats,
            Err(blockers) => {
                if self.waiting[lane].is_awake() {
                    budget.spend(1);
                    self.note_lane_for_trials(home, lane);
                } else {
                    budget.spend_on_sleeper();
                }
                self.put_to_sleep(lane, &blockers);
                return Some(job);
            }
        };
        // A job that this one would overtake reserves first. On lent room it overtakes all the
        // lender's work.
        let host = seats.first().map_or(home, |seat| self.state.nodes[seat.node].partition);
        let lender =
            || if host == home { None } else { self.waiting.first_to_reserve(&self.state, host) };
        let began = self.state.work.get();
        if let Some(first) = self.first_overtaken(home, job).or_else(lender) {
            if !self.promote_due_ahead_of(self.waiting[first].head()) {
                self.reserve(first);
            }
            budget.spend(1);
            budget.spend_work(self.state.work.get() - began);
            return None;
        }
        budget.spend(seats.len() as u64);
        if !place::is_clear_of_trials(&self.state, job, &seats) {
            let has_advanced = self.take_from_trials(lane, job, &seats);
            budget.spend_work(self.state.work.get() - began);
            // A claimant that is not reported as blocked would be given its turn again and again.
            return (!has_advanced).then_some(job);
        }
        *streak = seats.first().map(|seat| Streak { job, node: seat.node });
        let claim =
            seats.first().and_then(|seat| place::claim_replaced_by(&self.state, job, seat.group));
        self.start(job, seats, Basis::Ordinary(claim));
        None
    }

    /// The first lane that would reserve, if it comes before the job.
    fn first_overtaken(&self, partition: PartitionKey, job: JobKey) -> Option<LaneKey> {
        let first = self.waiting.first_to_reserve(&self.state, partition)?;
        self.waiting.precedes(&self.state, self.waiting[first].head(), job).then_some(first)
    }

    fn search_for_lane(&mut self, lane: LaneKey) -> Result<Seats, Blockers> {
        let (job, offered) = (self.waiting[lane].head(), self.waiting.offered_to(lane));
        if offered.is_none() || self.state.jobs[job].shape.is_gang() {
            self.state.reindex();
        }
        self.state.checker.forget_refusals();
        place::find_start(&self.state, job, offered)
    }
}
