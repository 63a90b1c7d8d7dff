//! A critical job gets its node ahead of all queues, and so takes no part in the scan for claimants.

use crate::jobs::Basis;
use crate::round::Budget;
use crate::state::{JobKey, PartitionKey};
use crate::{Engine, evict, place};

impl Engine {
    pub(crate) fn insist(&mut self, job: JobKey) {
        if self.state.jobs[job].shape.is_critical {
            let id = self.state.jobs[job].id;
            self.agenda.note_lane_change(self.state.partition_of(job)).insisting.insert(id);
        }
    }

    /// Gives each job that the driver has insisted on one turn to start or claim.
    pub(crate) fn serve_critical_jobs(&mut self, partition: PartitionKey, budget: &mut Budget) {
        while !budget.is_spent()
            && let Some(id) = self.agenda.of(partition).insisting.pop_first()
        {
            let began = self.state.work.get();
            if let Ok(job) = self.state.jobs.live(id) {
                self.start_or_claim(job);
                self.wake();
            }
            budget.spend(1);
            budget.spend_work(self.state.work.get() - began);
        }
    }

    fn start_or_claim(&mut self, job: JobKey) {
        self.state.reindex();
        let state = &self.state;
        if !state.has_request(job) || !state.holds.claims_of(job).is_empty() {
            return;
        }
        match place::find_start(state, job, None) {
            Ok(seats) if place::is_clear_of_trials(state, job, &seats) => {
                self.start(job, seats, Basis::Ordinary(None));
            }
            // It takes the room of trials in its ordinary turn.
            Ok(_) => {}
            Err(_) => {
                let plan = evict::critical_plan(state, job);
                if let Some(plan) = plan.filter(|plan| !self.is_too_soon_for(plan)) {
                    self.carry_out(job, plan);
                }
            }
        }
    }
}
