//! What a job would meet if it were submitted now.

use std::collections::BTreeMap;

use allot_model::{DryRun, PlannedEviction, PlannedTasks};

use crate::change::Change;
use crate::evict::{self, Plan};
use crate::place;
use crate::state::ledger::Attempt;
use crate::state::shape::{Request, Seat};
use crate::state::{AttemptKey, JobKey};
use crate::{Engine, Rejection, Submission};

/// A dry run looks no further than this many tasks of a job that is not a gang.
const MAX_STARTS: usize = 10_000;
const MAX_CLAIMS: u32 = 256;

impl Engine {
    /// The job enters the ledger but no lane, and leaves it again without a trace.
    pub(crate) fn try_out(&mut self, submission: Submission<'_>) -> Result<DryRun, Rejection> {
        self.remove_idle_queues();
        let (job, _) = self.receive(submission)?;
        let account = self.state.jobs[job].account;
        // The job, and any queue that is made for it, are removed again below. Only quotas that it
        // brought remain, so only they may wake anyone.
        let has_new_quotas =
            self.changes.iter().any(|change| matches!(change, Change::Reconfigured));
        self.changes.retain(|change| has_new_quotas && !matches!(change, Change::JobChanged(_)));
        self.wake();
        let was_check_due = self.agenda.is_check_due;
        let attempts = self.try_starts(job);
        self.agenda.is_check_due = was_check_due;
        let plan = self.try_claims(job);
        let evictions = plan.iter().flat_map(|plan| &plan.victims).map(|(victim, reason)| {
            let (id, node) = (self.state.attempt_id(*victim), self.state.ledger[*victim].seat.node);
            let node = self.state.nodes[node].spec.name.clone();
            PlannedEviction { job: id.job, task: id.task, node, reason: *reason }
        });
        let dry_run = DryRun {
            queue: self.state.queues.path_of(account).clone(),
            partition: self.state.nodes.partition(self.state.partition_of(job)).name.clone(),
            starts: self.by_node(attempts.iter().map(|attempt| &self.state.ledger[*attempt].seat)),
            claims: self.by_node(plan.iter().flat_map(|plan| &plan.seats)),
            evictions: evictions.collect(),
            why: self.explain(job),
        };
        for attempt in attempts.into_iter().rev() {
            self.discharge(attempt);
        }
        self.state.jobs.remove(job, &mut self.changes);
        self.state.queues.leave(account);
        self.state.queues.remove_idle(&self.state.nodes, &mut self.changes);
        self.reindex_only();
        Ok(dry_run)
    }

    /// Drops the changes so far, which will be undone, and lets only the index follow them.
    fn reindex_only(&mut self) {
        for change in self.changes.drain(..) {
            if let Change::RoomTaken(node)
            | Change::RoomFreed(node)
            | Change::CalendarChanged(node) = change
            {
                self.state.nodes.fall_behind(node);
            }
        }
        self.state.reindex();
    }

    fn try_starts(&mut self, job: JobKey) -> Vec<AttemptKey> {
        let mut attempts = Vec::new();
        while self.state.has_request(job)
            && attempts.len() < MAX_STARTS
            && let Ok(seats) = place::find_start(&self.state, job, None)
            && place::is_clear_of_trials(&self.state, job, &seats)
        {
            for seat in seats {
                let record = self.state.jobs.change(job, &mut self.changes);
                let task = record.groups[seat.group].take();
                let attempt = Attempt::new((job, record), task, seat, self.state.now);
                attempts.push(self.charge(attempt));
            }
            self.reindex_only();
        }
        attempts
    }

    /// The plan for the gang, or for as many of one group's tasks as have one.
    fn try_claims(&self, key: JobKey) -> Option<Plan> {
        let (state, job) = (&self.state, &self.state.jobs[key]);
        if state.has_request(key)
            && let Ok(seats) = place::find_start(state, key, None)
            && !place::is_clear_of_trials(state, key, &seats)
        {
            return evict::plan_against_trials(
                state,
                key,
                &Request::of_seats(&job.shape, &seats),
                &seats,
            );
        }
        let mut blocked = job.requests().filter(|r| {
            self.state.has_request(key) && place::find_seats(&self.state, key, r).is_err()
        });
        blocked.find_map(|request| {
            let mut best = evict::plan(&self.state, key, &request)?;
            let group = request.parts[0].0;
            let most = if job.shape.is_gang() { 1 } else { job.groups[group].waiting() };
            let most = most.min(self.state.room_under_cap(key));
            let (mut possible, mut too_many) = (1, most.min(MAX_CLAIMS) + 1);
            while possible + 1 < too_many {
                let count = possible.midpoint(too_many);
                match evict::plan(&self.state, key, &Request::new(&job.shape, [(group, count)])) {
                    Some(plan) => (best, possible) = (plan, count),
                    None => too_many = count,
                }
            }
            Some(best)
        })
    }

    fn by_node<'a>(&self, seats: impl Iterator<Item = &'a Seat>) -> Vec<PlannedTasks> {
        let mut counts = BTreeMap::new();
        for seat in seats {
            *counts.entry(&self.state.nodes[seat.node].spec.name).or_default() += 1;
        }
        counts.into_iter().map(|(node, tasks)| PlannedTasks { node: node.clone(), tasks }).collect()
    }
}
