//! Makes and ends reservations.

use super::choose;
use crate::change::Change;
use crate::order::{Depths, Refusal, ToReserve};
use crate::place::{self, Blocker, Limit, Outlook};
use crate::state::holds::Layout;
use crate::state::shape::Request;
use crate::state::{AccountKey, JobKey, LaneKey, State};
use crate::{Decision, Engine};

/// What a job would reserve for a request that has this blocker.
fn to_reserve(
    state: &State,
    job: JobKey,
    request: &Request,
    blocker: &Blocker,
) -> Option<ToReserve> {
    let held = state.holds.reservation(job);
    if !state.holds.claims_of(job).is_empty()
        || held.is_some_and(|held| held.request.parts != request.parts)
    {
        return None;
    }
    match blocker {
        Blocker::Room if held.is_none_or(|held| held.nodes.is_empty()) => Some(ToReserve::Nodes),
        Blocker::Limits(limits) => {
            let wanted = wanted_maxes(state, job, limits);
            let mut holders = wanted.iter().filter_map(|key| state.holds.holder_of_max(*key));
            let displaces = holders.any(|holder| state.jobs[holder].yields_to(&state.jobs[job]));
            let first = if displaces { Depths::DISPLACING } else { Depths::default() };
            let depths = wanted.iter().fold(first, |all, key| all.with(state.queues.account(*key)));
            (!wanted.is_empty()).then_some(ToReserve::Maxes(depths))
        }
        _ => None,
    }
}

/// The accounts whose max holds the job back, unless a limit that it cannot reserve does too.
fn wanted_maxes(state: &State, job: JobKey, limits: &[Limit]) -> Vec<AccountKey> {
    let account_of = |limit: &Limit| match limit {
        Limit::Max(excess) => Some(excess.account),
        Limit::Reserved { account, .. } => Some(*account),
        _ => None,
    };
    let mut accounts =
        limits.iter().map(account_of).collect::<Option<Vec<_>>>().unwrap_or_default();
    accounts.retain(|account| state.holds.holder_of_max(*account) != Some(job));
    accounts.dedup();
    accounts
}

impl Engine {
    /// `blockers` has one for each request of the lane's first job.
    pub(crate) fn put_to_sleep(&mut self, lane: LaneKey, blockers: &[Blocker]) {
        let (state, job) = (&self.state, self.waiting[lane].head());
        let wanted = (state.jobs[job].requests().zip(blockers))
            .find_map(|(request, blocker)| to_reserve(state, job, &request, blocker));
        self.waiting.put_to_sleep(state, lane, blockers, wanted);
        // The driver's check may never let the job use the room that it has kept under a max.
        let has_only_max = state.holds.reservation(job).is_some_and(|held| held.nodes.is_empty());
        if has_only_max && state.checker.has_refused() && matches!(blockers, [Blocker::Room]) {
            self.release_reservation(job);
        }
    }

    /// Reserves for a lane's first job, or notes why it cannot, so that it is not asked again.
    pub(crate) fn reserve(&mut self, lane: LaneKey) {
        let job = self.waiting[lane].head();
        self.state.reindex();
        self.state.checker.forget_refusals();
        let Err(blockers) = place::find_start(&self.state, job, None) else {
            return self.waiting.wake(lane);
        };
        // What blocks it may have changed while it slept.
        self.put_to_sleep(lane, &blockers);
        let mut refusal = Refusal::Hopeless;
        for (request, blocker) in Vec::from_iter(self.state.jobs[job].requests().zip(blockers)) {
            let outcome = match (to_reserve(&self.state, job, &request, &blocker), blocker) {
                (None, _) => continue,
                (_, Blocker::Limits(limits)) => self.reserve_maxes(job, request, &limits),
                _ => self.reserve_nodes(job, request),
            };
            match outcome {
                Ok(()) => return self.changes.push(Change::JobServed(job)),
                Err(why) => refusal = refusal.min(why),
            }
        }
        self.waiting.refuse(&self.state, lane, refusal);
    }

    /// The gangs ahead of the job that could not reserve, since nodes that they need are reserved.
    /// Only a gang can have a call on free nodes: a single task is denied only while all its nodes
    /// are held.
    pub(super) fn gangs_ahead_of(&self, job: JobKey) -> Vec<JobKey> {
        let (state, waiting) = (&self.state, &self.waiting);
        let gangs = waiting
            .passed_over(state.partition_of(job))
            .filter(|it| state.jobs[*it].shape.is_gang());
        gangs.filter(|gang| *gang != job && waiting.precedes(state, *gang, job)).collect()
    }

    fn reserve_nodes(&mut self, job: JobKey, request: Request) -> Result<(), Refusal> {
        let layout = choose::choose_nodes(&self.state, job, &request, &self.gangs_ahead_of(job))?;
        self.open_reservation(job, request);
        self.reserve_layout(job, layout);
        Ok(())
    }

    fn reserve_maxes(
        &mut self,
        job: JobKey,
        request: Request,
        by: &[Limit],
    ) -> Result<(), Refusal> {
        if !self.could_ever_start(job, &request) {
            return Err(Refusal::Hopeless);
        }
        let State { holds, jobs, .. } = &self.state;
        let mut accounts = wanted_maxes(&self.state, job, by);
        accounts.retain(|account| {
            holds.holder_of_max(*account).is_none_or(|holder| jobs[holder].yields_to(&jobs[job]))
        });
        if accounts.is_empty() {
            return Err(Refusal::Denied);
        }
        let (id, is_told) = (jobs[job].id, holds.reservation(job).is_some_and(|held| held.for_max));
        self.open_reservation(job, request);
        for account in accounts {
            if let Some(holder) = self.state.holds.holder_of_max(account) {
                self.release_reservation(holder);
            }
            self.state.holds.reserve_max(job, account, true, &mut self.changes);
        }
        if !is_told {
            self.log.push(Decision::Reserved { job: id, node: None });
        }
        Ok(())
    }

    pub(super) fn could_ever_start(&self, job: JobKey, request: &Request) -> bool {
        let state = &self.state;
        place::limits(state, job, &request.total, Outlook::Empty).is_empty()
            && place::fits_when_empty(
                state,
                &state.jobs[job].shape,
                request,
                state.partition_of(job),
            )
    }

    /// When all reservations are taken, it takes one over from the queue that holds most.
    fn open_reservation(&mut self, job: JobKey, request: Request) {
        let partition = self.state.partition_of(job);
        let (holds, most) = (&self.state.holds, self.state.scheduling.max_reservations as usize);
        if holds.reservation(job).is_none()
            && holds.in_partition(partition).jobs.len() >= most
            && let Some(newest) = holds.newest_of_queue_with_most(partition)
        {
            self.release_reservation(newest);
        }
        let State { holds, jobs, now, .. } = &mut self.state;
        holds.open_reservation((job, &jobs[job]), partition, request, *now, &mut self.changes);
    }

    /// Moves a job's reservation to these nodes. With no nodes, the job keeps only its room under a
    /// max that held it back.
    pub(super) fn reserve_layout(&mut self, job: JobKey, layout: Layout) {
        if layout.is_empty() && self.state.holds.reservation(job).is_none_or(|held| !held.for_max) {
            return self.release_reservation(job);
        }
        for node in layout.keys() {
            let holder = self.state.holds.calendar(*node).reserved_by();
            if let Some(displaced) = holder.filter(|holder| *holder != job) {
                self.reserve_layout(displaced, Layout::new());
            }
        }
        let start = place::layout_forecast(&self.state, job, &layout);
        let State { holds, jobs, nodes, .. } = &mut self.state;
        let old = holds.reserve_nodes((job, &jobs[job]), layout.clone(), start, &mut self.changes);
        for key in layout.keys().filter(|node| !old.contains_key(node)) {
            let node = Some(nodes[*key].spec.name.clone());
            self.log.push(Decision::Reserved { job: jobs[job].id, node });
        }
        self.announce_release(job, &old);
        self.keep_room_under_maxes(job);
    }

    /// Nodes are of no use to a job if others fill its queue's max while it waits for them.
    pub(super) fn keep_room_under_maxes(&mut self, job: JobKey) {
        let State { holds, jobs, queues, .. } = &mut self.state;
        for (key, account) in queues.ancestry(jobs[job].account).take_while(|(_, it)| it.limited) {
            let held = holds.reservation(job).filter(|held| !held.nodes.is_empty());
            if held.is_some_and(|held| account.quotas.max.on(&held.request.total).next().is_some())
                && holds.holder_of_max(key).is_none()
            {
                holds.reserve_max(job, key, false, &mut self.changes);
            }
        }
    }

    pub(crate) fn release_reservation(&mut self, job: JobKey) {
        let State { holds, jobs, .. } = &mut self.state;
        let Some(held) = holds.close_reservation((job, &jobs[job]), &mut self.changes) else {
            return;
        };
        if held.for_max {
            self.log.push(Decision::Released { job: jobs[job].id, node: None });
        }
        self.announce_release(job, &held.nodes);
    }

    /// Tells the driver of those nodes that the job no longer holds. A claim that takes the place
    /// of a reservation on a node stands for both.
    fn announce_release(&mut self, job: JobKey, nodes: &Layout) {
        for key in nodes.keys() {
            let calendar = self.state.holds.calendar(*key);
            if calendar.reserved_by() != Some(job) && calendar.claimed_by(job).next().is_none() {
                let node = Some(self.state.nodes[*key].spec.name.clone());
                self.log.push(Decision::Released { job: self.state.jobs[job].id, node });
            }
        }
    }
}
