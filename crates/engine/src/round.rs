//! One round: serve claims, start all that can start, then claim room for what cannot.

use allot_model::Time;

use crate::base::counter::Counter;
use crate::order::Demand;
use crate::place::{Blockers, Streak};
use crate::state::attempt::Life;
use crate::state::shape::Seats;
use crate::state::{LaneKey, PartitionKey};
use crate::{Engine, Steps};

/// So many freed nodes cost no steps, so that a trickle of them cannot use up every round.
const FREE_OFFERS: u32 = 16;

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
    /// Notes that something changed in a partition.
    pub(crate) fn stir(&mut self, key: PartitionKey) {
        self.partitions[key].changes += 1;
        self.queue_round(key);
    }

    fn queue_round(&mut self, key: PartitionKey) {
        if !std::mem::replace(&mut self.partitions[key].pending, true) {
            self.pending.insert(key);
        }
    }

    pub(crate) fn run_round(&mut self, steps: Steps) {
        let mut budget = Budget(steps.0);
        if !budget.is_spent() {
            self.pass_deadlines();
        }
        // The default partition has the lowest key. It goes last, so it borrows only idle room.
        while let Some(key) = self.pending.last().copied().filter(|_| !budget.is_spent()) {
            let changes = self.partitions[key].changes;
            if !self.attend_to_changes(key, &mut budget) {
                return;
            }
            self.try_lanes(key, &mut budget);
            // Starts seldom help those that the check refused, so they look again only now.
            if self.checker.is_due && !budget.is_spent() {
                self.recheck();
            }
            if self.partitions[key].changes != changes || budget.is_spent() {
                continue;
            }
            self.withdraw_offers(key);
            self.reindex_nodes();
            let changes = self.partitions[key].changes;
            self.claim_room(key, &mut budget);
            if self.partitions[key].changes == changes && !self.partitions[key].pace.is_cut_short()
            {
                self.partitions[key].pending = false;
                self.pending.remove(&key);
            }
        }
    }

    pub(crate) fn first_deadline(&self) -> Option<Time> {
        let of_partitions = self.partitions.values().filter_map(|partition| partition.deadline());
        let others = [
            self.locality_waits.first().map(|(until, _)| *until),
            self.back_offs.first().map(|(until, ..)| *until),
            self.stopping.first().map(|(overdue, _)| *overdue),
            self.claim_expiries.first().map(|(expiry, _)| *expiry),
        ];
        of_partitions.chain(others.into_iter().flatten()).min()
    }

    fn pass_deadlines(&mut self) {
        let now = self.now;
        while let Some((until, job)) = self.locality_waits.first().copied().filter(|w| w.0 <= now) {
            self.locality_waits.remove(&(until, job));
            if self.jobs.contains_key(job) {
                self.wake_job(job);
            }
        }
        while self.back_offs.first().is_some_and(|(until, ..)| *until <= now)
            && let Some((_, job, task)) = self.back_offs.pop_first()
        {
            self.end_back_off(job, task);
        }
        while let Some((_, key)) = self.stopping.first().copied().filter(|(at, _)| *at <= now)
            && let Some(cause) = self.attempts[key].stop_cause()
        {
            self.set_life(key, Life::Stuck { cause }, Time::NEVER);
        }
        while let Some((_, claim)) = self.claim_expiries.first().copied().filter(|c| c.0 <= now) {
            self.release_claim(claim);
        }
        let due = self.partitions.iter().filter(|(_, p)| p.deadline().is_some_and(|at| at <= now));
        for key in due.map(|(key, _)| key).collect::<Vec<_>>() {
            self.queue_round(key);
        }
    }

    /// Returns whether it got through them. A large job's end frees thousands of nodes, and no lane
    /// is tried until all are on offer.
    fn attend_to_changes(&mut self, key: PartitionKey, budget: &mut Budget) -> bool {
        self.refresh(key);
        self.rerank_accounts();
        self.review_reservations(key);
        let (mut posted, mut seekers) = (0, None);
        while let Some(node) = self.partitions[key].freed.pop_first() {
            let seekers = seekers.get_or_insert_with(|| self.seekers(key));
            self.consider_moving_to(node, seekers);
            self.post_offer(node);
            posted += 1;
            budget.spend((posted > FREE_OFFERS).into());
            if budget.is_spent() {
                return false;
            }
        }
        self.serve_claims(key);
        true
    }

    /// Gives the first lane that may be able to start its turn, until none is left or room is freed.
    fn try_lanes(&mut self, key: PartitionKey, budget: &mut Budget) {
        let mut streak = None;
        while self.partitions[key].freed.is_empty() {
            self.rerank_accounts();
            let partition = &self.partitions[key];
            let offer = partition.offers.sum();
            let may_start = |demand: &Demand| demand.awake || offer.may_serve(demand);
            match self.first_lane(partition.root, &may_start).filter(|_| !budget.is_spent()) {
                Some(lane) => self.try_lane(key, lane, &mut streak, budget),
                None => return,
            }
        }
    }

    fn try_lane(
        &mut self,
        home: PartitionKey,
        lane: LaneKey,
        streak: &mut Option<Streak>,
        budget: &mut Budget,
    ) {
        let job = self.lanes[lane].head();
        let next = streak.take().and_then(|streak| self.continue_streak(job, streak));
        let seats = match next.map_or_else(|| self.search_for_lane(lane), Ok) {
            Ok(seats) => seats,
            Err(blockers) => {
                // Sleepers look again after each new offer. If that cost steps, a stream of offers
                // could use up every round before it reached the first lane that can start.
                budget.spend(self.lanes[lane].is_awake().into());
                return self.put_to_sleep(lane, &blockers);
            }
        };
        // Whoever it would overtake reserves first. On lent room it overtakes all the lender's work.
        let host = seats.first().map_or(home, |seat| self.nodes[seat.node].partition);
        let ahead = |first: &LaneKey| self.precedes(self.lanes[*first].head(), job);
        let overtaken = self.first_to_reserve(home).filter(ahead);
        if let Some(first) =
            overtaken.or_else(|| (host != home).then(|| self.first_to_reserve(host))?)
        {
            budget.spend(1);
            return self.reserve(first);
        }
        budget.spend(seats.len() as u64);
        let nodes: smallvec::SmallVec<[_; 2]> = seats.iter().map(|seat| seat.node).collect();
        let claim = seats.first().and_then(|seat| self.spare_claim(job, seat.group));
        self.start(job, seats, claim, None);
        *streak = nodes.first().map(|&node| Streak { job, node });
        nodes.into_iter().for_each(|node| self.reduce_offer(home, node));
    }

    fn search_for_lane(&mut self, lane: LaneKey) -> Result<Seats, Blockers> {
        let (job, offered_to) = (self.lanes[lane].head(), self.lanes[lane].awaits_offers());
        if offered_to.is_none() || self.jobs[job].shape.is_gang() {
            self.reindex_nodes();
        }
        self.checker.refusals = Counter::default();
        self.find_start_in(job, offered_to)
    }
}
