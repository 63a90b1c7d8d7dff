//! A request that had no plan rules out those that are as hard to place and have no more rights.

use std::sync::Arc;

use allot_model::Time;

use crate::evict::Rights;
use crate::place::{self, Limit, Outlook};
use crate::state::job::Owner;
use crate::state::shape::Shape;
use crate::state::{JobKey, State};

/// Only so many are compared with each job.
const MOST: usize = 32;

/// The requests that have had no plan in one scan.
#[derive(Debug, Clone, Default)]
pub(super) struct Failures(Vec<Failure>);

#[derive(Debug, Clone)]
struct Failure {
    shape: Arc<Shape>,
    priority: i32,
    rights: Rights,
    /// An ousted job has to leave some work alone that others may evict.
    ousted: bool,
    /// A job that may use force sooner may have a plan sooner.
    forces_from: Time,
    /// A limit was in its way, which tells nothing about other queues.
    is_limited: bool,
    /// Its owner, if that limit was not a queue's max.
    owner: Option<Arc<Owner>>,
}

impl Failures {
    pub(super) fn add(&mut self, state: &State, key: JobKey) {
        let job = &state.jobs[key];
        // Its own tasks may be all that kept it off the nodes.
        let is_in_own_way =
            job.shape.max_per_node.is_some() && state.ledger.of_job(key).is_active();
        let Some(request) = job.requests().next() else { return };
        if is_in_own_way || job.groups.len() > 1 {
            return;
        }
        let limits = place::limits(state, key, &request.total, Outlook::Promised(None));
        // The earliest failures are kept, since they are those of the strongest claimants and rule
        // out the most.
        self.0.truncate(MOST - 1);
        self.0.push(Failure {
            shape: job.shape.clone(),
            priority: job.priority,
            rights: Rights::of(state, job.account, job.priority, &request.total),
            ousted: job.ousted,
            forces_from: job.forces_from,
            is_limited: !limits.is_empty(),
            owner: limits.iter().any(Limit::is_firm).then(|| job.owner.clone()),
        });
    }

    pub(super) fn rule_out(&self, state: &State, job: JobKey, rights: &Rights) -> bool {
        self.0.iter().any(|failure| failure.rules_out(state, job, rights))
            && !has_an_edge(state, job)
    }
}

impl Failure {
    fn rules_out(&self, state: &State, key: JobKey, rights: &Rights) -> bool {
        let (job, account) = (&state.jobs[key], self.rights.account());
        let has_no_more_rights = || match &self.owner {
            // A limit on running jobs does not bind one that runs.
            Some(owner) => {
                (job.account, &job.owner) == (account, owner)
                    && job.priority <= self.priority
                    && !state.ledger.of_job(key).is_running()
            }
            None if job.account == account => job.priority <= self.priority,
            None => {
                !self.is_limited
                    && self.rights.include(rights, state)
                    && !state.holds.in_partition(state.partition_of(key)).has_lower_than(job)
            }
        };
        // A window may let in what is harder to place: another queue's work, or work with no limit.
        let meets_windows_alike = state.windows.is_empty()
            || job.account == account
                && (job.shape.time_limit, job.shape.is_evictable())
                    == (self.shape.time_limit, self.shape.is_evictable());
        (job.ousted || !self.ousted)
            && self.forces_from <= job.forces_from.max(state.now)
            && meets_windows_alike
            && (self.shape.preemptible || !job.shape.preemptible || self.owner.is_none())
            && job.shape.is_at_least_as_hard_as(&self.shape)
            && has_no_more_rights()
    }
}

/// Whether a job may have a plan where others of its shape and rights have none: its gang is smaller
/// by now, or room is being vacated that it has reserved.
fn has_an_edge(state: &State, key: JobKey) -> bool {
    let is_being_vacated = state.holds.reservation(key).is_some_and(|held| {
        let is_leaving =
            |account: &_| state.ledger.tally(*account, None).leaving != Default::default();
        held.nodes.keys().any(|node| state.ledger.on_node(*node).leaving > 0)
            || held.accounts.iter().any(is_leaving)
    });
    is_being_vacated || state.jobs[key].shape.is_gang() && state.jobs[key].succeeded > 0
}
