//! Jobs that go first. They are few, so each is tried in every round, apart from the order.

use crate::Engine;
use crate::jobs::Basis;
use crate::place;
use crate::round::Budget;
use crate::state::{JobKey, LaneKey, PartitionKey};

impl Engine {
    pub(crate) fn serve_those_going_first(&mut self, partition: PartitionKey, budget: &mut Budget) {
        let jobs = self.state.jobs.going_first();
        for job in Vec::from_iter(jobs.filter(|job| self.state.partition_of(*job) == partition)) {
            self.wake_and_rank();
            if let Some(lane) = self.waiting.lane_of(job) {
                self.start_or_reserve(lane, job, budget);
            }
        }
    }

    /// A search that fails costs no budget. Otherwise these jobs could use up every round.
    fn start_or_reserve(&mut self, lane: LaneKey, job: JobKey, budget: &mut Budget) {
        self.state.reindex();
        match place::find_start(&self.state, job, None) {
            Ok(seats) if place::is_clear_of_trials(&self.state, job, &seats) => {
                budget.spend(seats.len() as u64);
                let claim = place::claim_replaced_by(&self.state, job, seats[0].group);
                self.start(job, seats, Basis::Ordinary(claim));
            }
            // The arms below put the lane to sleep if they fail, so a sleeping lane has tried them
            // already.
            _ if !self.waiting[lane].is_awake() => {}
            Ok(seats) => {
                budget.spend(1);
                self.take_from_trials(lane, job, &seats);
            }
            Err(_) if self.may_reserve_at_once(lane, job) => {
                budget.spend(1);
                self.reserve(lane);
            }
            Err(_) => {}
        }
    }

    /// Such a job reserves only while reservations are to spare. If it took over another job's,
    /// that job could take it back.
    fn may_reserve_at_once(&self, lane: LaneKey, job: JobKey) -> bool {
        let state = &self.state;
        let holders = state.holds.in_partition(state.partition_of(job)).jobs.len();
        self.waiting[lane].head() == job
            && !state.holds.holds_anything(job)
            && state.jobs[job].rests_until <= state.now
            && holders < state.scheduling.max_reservations as usize
    }
}
