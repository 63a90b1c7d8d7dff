//! One round: serve claims, then give each waiting job its turn to start, reserve or claim.

use allot_model::Time;
use smallvec::SmallVec;

use crate::change::Change;
use crate::place::{self, Blockers, Streak};
use crate::state::ledger::Life;
use crate::state::shape::Seats;
use crate::state::{JobKey, LaneKey, PartitionKey};
use crate::{Engine, Steps};

pub(crate) struct Budget(u64);

impl Budget {
    pub(crate) fn spend(&mut self, steps: u64) {
        self.0 = self.0.saturating_sub(steps);
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.0 == 0
    }
}

impl Engine {
    pub(crate) fn run_round(&mut self, steps: Steps) {
        let mut budget = Budget(steps.0);
        if !budget.is_spent() {
            self.pass_deadlines();
        }
        while let Some(key) = self.agenda.next().filter(|_| !budget.is_spent()) {
            if self.is_changed_by(key, |engine| engine.start_work(key, &mut budget))
                || budget.is_spent()
            {
                continue;
            }
            if !self.agenda.of(key).claim_scan.is_unfinished() {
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
            self.waiting.next_locality_timeout(),
            self.state.jobs.next_return(),
            self.state.ledger.stopping().next().map(|(overdue, _)| overdue),
            self.state.holds.next_expiry().map(|(expiry, _)| expiry),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn pass_deadlines(&mut self) {
        let now = self.state.now;
        self.waiting.end_locality_waits(now);
        self.state.jobs.end_back_offs(now, &mut self.changes);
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
        self.refresh(key);
        self.review_reservations(key);
        self.post_offers(key, budget);
        // A large job's end frees thousands of nodes, and no lane is tried until all are on offer.
        if budget.is_spent() {
            return;
        }
        self.serve_claims(key);
        // The scan is paid for afterwards, or a long one would keep everything from starting.
        let scanned = self.scan_for_claimants(key);
        self.try_lanes(key, budget);
        budget.spend(scanned);
        // Starts seldom help those that the check refused, so they look again only now.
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
            self.consider_moving_to(node);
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
            if self.waiting.wake_under_limits(&self.state, key) {
                self.wake_and_rank();
            }
            let Some(lane) = self.waiting.next_to_try(&self.state, key) else { return };
            let account = self.waiting.account_of(self.waiting[lane].head());
            let is_claimant = self.waiting.begin_claimants_turn(lane);
            let blocked = self.try_lane(key, lane, &mut streak, budget);
            if is_claimant && let Some(job) = blocked {
                self.try_to_claim(job, budget);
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
        let next = streak.take().and_then(|streak| streak.next_seat(&self.state, job));
        let seats = match next.map_or_else(|| self.search_for_lane(lane), Ok) {
            Ok(seats) => seats,
            Err(blockers) => {
                // Sleepers look again after each new offer. If that cost steps, a stream of offers
                // could use up every round before it reached the first lane that can start.
                budget.spend(self.waiting[lane].is_awake().into());
                self.put_to_sleep(lane, &blockers);
                return Some(job);
            }
        };
        // Whoever it would overtake reserves first. On lent room it overtakes all the lender's work.
        let host = seats.first().map_or(home, |seat| self.state.nodes[seat.node].partition);
        let is_ahead =
            |first: &LaneKey| self.waiting.precedes(&self.state, self.waiting[*first].head(), job);
        let first_in = |partition| self.waiting.first_to_reserve(&self.state, partition);
        let lender = || if host == home { None } else { first_in(host) };
        if let Some(first) = first_in(home).filter(is_ahead).or_else(lender) {
            budget.spend(1);
            self.reserve(first);
            return None;
        }
        budget.spend(seats.len() as u64);
        let nodes: SmallVec<[_; 2]> = seats.iter().map(|seat| seat.node).collect();
        let claim =
            seats.first().and_then(|seat| place::claim_replaced_by(&self.state, job, seat.group));
        self.start(job, seats, claim, None);
        *streak = nodes.first().map(|&node| Streak { job, node });
        nodes.into_iter().for_each(|node| self.waiting.reduce_offer(&self.state, home, node));
        None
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
