//! Preemption: which waiting job may claim room, whom it evicts, and carrying that out.

mod reprieve;

use std::collections::BTreeSet;

use allot_model::{PreemptFor, Span, Time};

use self::reprieve::Told;
use crate::evict::{self, Plan};
use crate::round::Budget;
use crate::state::shape::Request;
use crate::state::{AccountKey, AttemptKey, JobKey, LaneKey, PartitionKey};
use crate::{Engine, StopCause, place};

/// Looking at this many nodes in vain buys a millisecond without another look. A small cluster
/// never waits, and a large one spends a few percent of its time on jobs that cannot be helped.
const NODES_PER_MILLISECOND: u64 = 100;
const NODES_PER_STEP: u64 = 8;

/// When a partition's waiting jobs are next searched for one that may claim.
///
/// Nearly any start or end can make a plan possible, so each change asks for another pass.
#[derive(Debug, Clone, Default)]
pub(crate) struct ClaimSearch {
    /// The pass that a round's budget cut short.
    pass: Option<Pass>,
    /// The partition's count of changes when the last pass began.
    seen: u64,
    /// No pass begins between these two times.
    rest: (Time, Time),
    /// When a pass is due although nothing changes.
    due: Option<Time>,
}

#[derive(Debug, Clone, Default)]
struct Pass {
    failed: BTreeSet<LaneKey>,
    wasted: u64,
    due: Option<Time>,
}

impl ClaimSearch {
    pub(crate) fn deadline(&self) -> Option<Time> {
        self.due
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.pass.is_some()
    }
}

impl Pass {
    fn come_back_at(&mut self, time: Time) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Engine {
    /// Makes every claim that has a plan, in the order of queues, until the budget runs out.
    pub(crate) fn claim_room(&mut self, key: PartitionKey, budget: &mut Budget) {
        self.wake_and_rank();
        let Some(root) = self.state.queues.root_account(key) else { return };
        let Some(mut pass) = self.begin_pass(key) else { return };
        let mut told = Vec::new();
        self.state.reindex();
        while let Some((job, plan)) = self.next_plan(root, &mut pass, budget) {
            told.push((job, self.carry_out(job, plan)));
            self.wake_and_rank();
            self.state.reindex();
        }
        self.reprieve(told);
        let search = &mut self.agenda.of(key).claim_search;
        if budget.is_spent() {
            return search.pass = Some(pass);
        }
        let rest = Span::from_milliseconds(pass.wasted / NODES_PER_MILLISECOND);
        (search.rest, search.due) = ((self.state.now, self.state.now + rest), pass.due);
        if search.seen != self.agenda.of(key).changes() {
            self.agenda.note_change(key);
        }
    }

    fn begin_pass(&mut self, key: PartitionKey) -> Option<Pass> {
        let items = self.agenda.of(key);
        let (changes, search) = (items.changes(), &mut items.claim_search);
        if !self.state.queues.is_contested(key) && !self.state.ledger.has_guests(key) {
            *search = ClaimSearch::default();
            return None;
        } else if search.pass.is_some() {
            return search.pass.take();
        } else if search.seen == changes && search.due.is_none_or(|due| self.state.now < due) {
            return None;
        } else if search.rest.0 < self.state.now && self.state.now < search.rest.1 {
            search.due = Some(search.rest.1);
            return None;
        }
        (search.seen, search.due) = (changes, None);
        Some(Pass::default())
    }

    /// The first job in the order that has a plan.
    fn next_plan(
        &self,
        root: AccountKey,
        pass: &mut Pass,
        budget: &mut Budget,
    ) -> Option<(JobKey, Plan)> {
        self.waiting.find_account(root, &|_| true, &mut |account| {
            if !self.may_claim(account) {
                return None;
            }
            self.waiting
                .find_lane(account, &|_| true, &mut |lane| self.plan_for_lane(lane, pass, budget))
        })
    }

    /// A quick test of whether any job of a queue could have a right to claim.
    fn may_claim(&self, leaf: AccountKey) -> bool {
        let account = self.state.queues.account(leaf);
        let queue = &self.state.queues[account.queue];
        let is_owed = || {
            self.state.queues.lineage(leaf).any(|(key, account)| {
                account
                    .quotas
                    .guaranteed
                    .any_unreached(|resource| self.state.ledger.tally(key, None).promised(resource))
            })
        };
        self.state.ledger.has_guests(account.partition)
            || queue.preempts_for(PreemptFor::FairShare)
            || queue.preempts_for(PreemptFor::Priority)
            || queue.preempts_for(PreemptFor::Guarantee) && is_owed()
    }

    fn plan_for_lane(
        &self,
        lane: LaneKey,
        pass: &mut Pass,
        budget: &mut Budget,
    ) -> Option<(JobKey, Plan)> {
        if budget.is_spent() || pass.failed.contains(&lane) {
            return None;
        }
        let job = self.waiting[lane].head();
        let visited = self.state.work.get();
        let from = self.claims_from(job);
        let plan = if self.state.now < from {
            pass.come_back_at(from);
            None
        } else {
            self.unclaimed_requests(job).find_map(|request| evict::plan(&self.state, job, &request))
        };
        let visited = self.state.work.get() - visited + 1;
        budget.spend(visited.div_ceil(NODES_PER_STEP));
        match plan {
            Some(plan) if !plan.victims.iter().any(|(victim, _)| self.is_too_young(*victim)) => {
                return Some((job, plan));
            }
            Some(_) => pass.come_back_at(self.state.now + Span::from_milliseconds(1)),
            None => pass.wasted += visited,
        }
        pass.failed.insert(lane);
        None
    }

    /// When a job has waited long enough to claim.
    pub(crate) fn claims_from(&self, key: JobKey) -> Time {
        let job = &self.state.jobs[key];
        let delay =
            self.state.queues[self.state.queues.account(job.account).queue].preemption_delay();
        (job.since + delay).max(place::locality_wait_of(&self.state, key).unwrap_or_default())
    }

    fn unclaimed_requests(&self, key: JobKey) -> impl Iterator<Item = Request> {
        let job = &self.state.jobs[key];
        job.requests().filter(move |request| {
            let Some((group, _)) = request.parts.first() else { return false };
            let claims =
                self.state.holds.claims_of(key).iter().map(|claim| &self.state.holds[*claim]);
            let claimed = match job.groups.len() {
                1 => self.state.holds.claims_of(key).len(),
                _ => claims.filter(|claim| claim.seats[0].group == *group).count(),
            };
            match job.shape.is_gang() {
                true => self.state.holds.claims_of(key).is_empty(),
                false => claimed < job.groups[*group].waiting() as usize,
            }
        })
    }

    /// Nothing is evicted at the time at which it started.
    fn is_too_young(&self, key: AttemptKey) -> bool {
        self.state.ledger[key].started >= self.state.now && !self.can_undo(key)
    }

    fn can_undo(&self, key: AttemptKey) -> bool {
        self.state.ledger[key].logged.is_some_and(|position| self.log.can_retract(position))
    }

    fn carry_out(&mut self, job: JobKey, plan: Plan) -> Vec<Told> {
        let (undone, evicted): (Vec<_>, Vec<_>) =
            plan.victims.into_iter().partition(|(victim, _)| self.can_undo(*victim));
        undone.into_iter().for_each(|(victim, _)| self.undo_start(victim));
        self.claim(job, plan.seats, plan.cause);
        let claimant = self.state.jobs[job].id;
        let tell = |(attempt, reason)| {
            let position = self.log.next_position();
            self.stop(attempt, StopCause::Evicted { claimant, reason });
            Told { attempt, reason, position }
        };
        evicted.into_iter().map(tell).collect()
    }
}
