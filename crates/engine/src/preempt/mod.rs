//! Preemption: a job that may claim room does so in its turn, before work behind it starts.

mod critical;
mod failures;
mod scan;
mod sweep;

use allot_model::{EvictionReason, Span};

pub(crate) use self::scan::ClaimScan;
use crate::evict::{self, Plan};
use crate::round::Budget;
use crate::state::{AccountKey, AttemptKey, JobKey, LaneKey, PartitionKey};
use crate::{Engine, StopCause};

/// What even the simplest plan costs, with the turn in which it is tried.
const WORK_PER_PLAN: u64 = 48;

impl Engine {
    /// Goes on with the scan for jobs that may claim, or begins another.
    pub(crate) fn scan_for_claimants(&mut self, partition: PartitionKey) {
        let scan = &mut self.agenda.of(partition).claim_scan;
        if !self.state.queues.is_contested(partition) && !self.state.ledger.has_guests(partition) {
            return scan.stand_down();
        }
        self.waiting.note_claim_delays(&self.state, partition);
        self.wake_and_rank();
        self.state.reindex();
        self.agenda.of(partition).claim_scan.advance(&self.state, &mut self.waiting, partition);
    }

    /// Names further claimants after a start, or after a claimant's turn. The claimant's `account`
    /// may have another.
    pub(crate) fn name_more_claimants(
        &mut self,
        partition: PartitionKey,
        account: Option<AccountKey>,
        budget: &mut Budget,
    ) {
        if account.is_none() && !self.agenda.of(partition).claim_scan.has_queues_left() {
            return;
        }
        self.wake();
        self.state.reindex();
        let (scan, began) = (&mut self.agenda.of(partition).claim_scan, self.state.work.get());
        if let Some(account) = account {
            scan.name_next(&self.state, &mut self.waiting, account);
        }
        scan.name_another(&self.state, &mut self.waiting);
        budget.spend_work(self.state.work.get() - began);
    }

    /// The turn of a job that the scan has named, and that cannot start.
    pub(crate) fn try_to_claim(&mut self, lane: LaneKey, job: JobKey, budget: &mut Budget) {
        self.state.reindex();
        let (state, began) = (&self.state, self.state.work.get());
        state.next_victim.set(None);
        let plan = evict::next_plan(state, job);
        state.work.add(WORK_PER_PLAN);
        let work = state.work.get() - began;
        budget.spend_work(work);
        let is_too_soon = plan.as_ref().is_some_and(|plan| self.is_too_soon_for(plan));
        let scan = &mut self.agenda.of(self.state.partition_of(job)).claim_scan;
        match plan {
            Some(plan) if !is_too_soon => self.carry_out(job, plan),
            Some(_) => scan.put_off(lane, self.state.now + Span::from_milliseconds(1)),
            None => {
                scan.note_failure(&self.state, lane, job, work);
                scan.come_back(self.state.next_victim.take());
            }
        }
    }

    /// Nothing is evicted at the time at which it started.
    pub(crate) fn is_too_soon_for(&self, plan: &Plan) -> bool {
        let mut victims = plan.victims.iter().map(|(key, _)| *key);
        victims.any(|key| self.state.ledger[key].started >= self.state.now && !self.can_undo(key))
    }

    fn can_undo(&self, key: AttemptKey) -> bool {
        self.state.ledger[key].logged.is_some_and(|position| self.log.can_retract(position))
    }

    pub(crate) fn carry_out(&mut self, job: JobKey, plan: Plan) {
        let (undone, evicted): (Vec<_>, Vec<_>) =
            plan.victims.into_iter().partition(|(victim, _)| self.can_undo(*victim));
        for (victim, _) in undone {
            self.undo_start(victim);
        }
        for (claim, reason) in plan.yielding {
            let loser = self.state.holds[claim].job;
            self.note_loser(loser, reason);
            // The loser rests for a moment, or it would at once reserve the room that it has just
            // lost.
            let job = self.state.jobs.change(loser, &mut self.changes);
            job.rests_until = job.rests_until.max(self.state.now + Span::from_milliseconds(1));
            self.release_claim(claim);
        }
        self.claim(job, plan.seats, plan.cause);
        let claimant = Some(self.state.jobs[job].id);
        for (attempt, reason) in evicted {
            self.note_loser(self.state.ledger[attempt].job, reason);
            self.stop(attempt, StopCause::Evicted { claimant, reason });
        }
    }

    fn note_loser(&mut self, job: JobKey, reason: EvictionReason) {
        if matches!(reason, EvictionReason::Guarantee | EvictionReason::FairShare) {
            self.state.jobs.change(job, &mut self.changes).ousted = true;
        }
    }
}
