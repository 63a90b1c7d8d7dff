//! When a job may be expected to start, by the run times that have been learnt.
//!
//! A job that has reserved nodes starts when their work is expected to end. For any other, the room
//! that it competes for is taken as one pool, which the jobs ahead of it use in turn.

use std::collections::BTreeMap;

use allot_model::{Span, Time};

use crate::Engine;
use crate::base::amounts::{Amounts, Resource};
use crate::place::{self, Limit};
use crate::state::holds::Layout;
use crate::state::job::Job;
use crate::state::ledger::Attempt;
use crate::state::shape::Request;
use crate::state::{JobKey, State};

/// With more tasks than this running or ahead, it gives no estimate.
const MOST_TASKS: usize = 100_000;
const MOST_JOBS: usize = 10_000;
const NODES_COMPARED: usize = 256;

/// Room that is free from `time` on, and what comes back after that.
struct Pool {
    time: Time,
    size: Amounts,
    free: Amounts,
    returns: BTreeMap<Time, Amounts>,
}

impl Pool {
    /// Moves on to when `total` is free, if it ever is.
    fn wait_for(&mut self, total: &Amounts) -> Option<Time> {
        while !total.iter().all(|(it, amount)| it.is_implied() || self.free.get(&it) >= amount) {
            let (time, freed) = self.returns.pop_first()?;
            self.time = self.time.max(time);
            self.free += &freed;
        }
        Some(self.time)
    }

    fn run(&mut self, total: &Amounts, span: Span) -> Option<()> {
        let end = self.wait_for(total)? + span;
        self.free -= total;
        *self.returns.entry(end).or_default() += total;
        Some(())
    }
}

fn expected(state: &State, job: &Job) -> Option<Span> {
    state.past.run_times.expected(&job.owner, &job.shape)
}

impl Engine {
    pub(crate) fn estimate(&self, key: JobKey) -> Option<Time> {
        let state = &self.state;
        let request = state.jobs[key].requests().next().filter(|_| state.has_request(key))?;
        if !state.holds.claims_of(key).is_empty() || self.explain_never(key).is_some() {
            return None;
        }
        let start = match state.holds.reservation(key).filter(|held| !held.nodes.is_empty()) {
            Some(held) if self.has_learnt_of(&held.nodes) => {
                place::layout_estimate(state, key, &held.nodes)
            }
            Some(_) => return None,
            None => self.estimate_in_line(key, &request)?,
        };
        (start > state.now && start != Time::NEVER).then_some(start)
    }

    fn has_learnt_of(&self, layout: &Layout) -> bool {
        let mut attempts = layout.keys().flat_map(|node| self.state.ledger.attempts_on(*node));
        attempts.all(|(_, attempt)| expected(&self.state, &self.state.jobs[attempt.job]).is_some())
    }

    fn estimate_in_line(&self, key: JobKey, request: &Request) -> Option<Time> {
        let (state, limits) = (&self.state, place::limits_on_start(&self.state, key, request));
        let renewals = limits.iter().filter_map(|limit| match limit {
            Limit::Budget(spent) => Some(spent.budget.per.end(state.now)),
            _ => None,
        });
        if let Some(renewal) = renewals.max() {
            return Some(renewal);
        }
        let (mut pool, mut tasks_left) = (self.pool_for(key, request, limits.first())?, MOST_TASKS);
        let ahead = self.waiting.ahead_in_queue(state, key, MOST_JOBS + 1);
        if ahead.len() > MOST_JOBS {
            return None;
        }
        let is_rival = |other: &JobKey| match limits.first().and_then(Limit::bound) {
            Some((at, party, _)) => place::counts_toward(state, *other, at, party.as_ref()),
            None => true,
        };
        for job in ahead.into_iter().filter(is_rival).map(|other| &state.jobs[other]) {
            let span = expected(state, job)?;
            for request in job.requests() {
                let count =
                    if job.shape.is_gang() { 1 } else { job.groups[request.parts[0].0].waiting() };
                tasks_left = tasks_left.checked_sub(count as usize)?;
                // What could never fit in the pool blocks nobody.
                if pool.size.covers(&request.total) {
                    (0..count).try_for_each(|_| pool.run(&request.total, span))?;
                }
            }
        }
        Some(pool.wait_for(&request.total)?.max(self.first_node_free(key, request)))
    }

    /// The room under the limit that holds it back. With none, it is the queue's own room if other
    /// queues wait too, and otherwise the whole partition's.
    fn pool_for(&self, key: JobKey, request: &Request, limit: Option<&Limit>) -> Option<Pool> {
        let (state, account) = (&self.state, self.state.jobs[key].account);
        let partition = state.partition_of(key);
        let (root, mut size) =
            (state.queues.root_account(partition)?, state.nodes.partition(partition).total.clone());
        let own = state.ledger.tally(account, None).used.clone();
        let (at, party) = match limit {
            Some(Limit::Max(excess) | Limit::PartyMax(_, excess)) => {
                size.set(&excess.resource, excess.bound);
                (excess.account, limit?.bound()?.1)
            }
            Some(Limit::RunningJobs { .. } | Limit::Guarantee(_)) => return None,
            _ if own.covers(&request.total) && self.waiting.has_rivals(state, account) => {
                size = own;
                (account, None)
            }
            _ => (root, None),
        };
        for resource in [Resource::SLOT, Resource::TENANCY] {
            size.set(&resource, i64::MAX);
        }
        let mut pool = Pool { time: state.now, free: size.clone(), size, returns: BTreeMap::new() };
        let counts =
            |it: &&Attempt| !it.on_trial && place::counts_toward(state, it.job, at, party.as_ref());
        if state.ledger.len() > MOST_TASKS {
            return None;
        }
        for attempt in state.ledger.iter().filter(counts) {
            expected(state, &state.jobs[attempt.job])?;
            pool.free -= attempt.ask();
            *pool.returns.entry(place::expected_end(state, attempt)).or_default() += attempt.ask();
        }
        Some(pool)
    }

    /// A pool knows nothing of how room is split among nodes, nor of windows.
    fn first_node_free(&self, key: JobKey, request: &Request) -> Time {
        let (state, group) = (&self.state, request.parts[0].0);
        let times = place::nodes_to_serve(state, key, group)
            .take(NODES_COMPARED)
            .map(|node| place::layout_estimate(state, key, &[(node, vec![group])].into()));
        times.min().unwrap_or(state.now)
    }
}
