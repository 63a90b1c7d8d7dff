//! Victims whom the driver's check would not let go, and when a plan may take them all the same.

use allot_model::AttemptId;

use super::claimant::Claimant;
use super::plan::{Plan, plan, plan_for};
use super::rights::Right;
use crate::state::shape::Request;
use crate::state::{AttemptKey, JobKey, State};

/// Which guards a claimant may overrule. This applies only to work that it takes by a right that
/// [may force](Right::may_force).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Force {
    None,
    /// Those that the check allows to be overruled.
    Allowed,
    /// All, to find out who is in the way. Such a plan is never carried out.
    Supposed,
}

/// What protects a victim. A plan takes the least protected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Guard {
    #[default]
    None,
    Yielding,
    Firm,
}

impl Claimant<'_> {
    /// Whether the claimant may overrule the check for victims that it takes by this right.
    pub(super) fn forces(&self, right: Right) -> bool {
        self.force != Force::None && right.may_force()
    }

    /// The guard that the claimant would overrule to take the attempt and its gang. `None` if it
    /// may not.
    pub(super) fn guard_to_overrule(&self, key: AttemptKey, right: Right) -> Option<Guard> {
        if !self.forces(right) {
            return Some(Guard::None);
        }
        let (state, attempt) = (self.state, &self.state.ledger[key]);
        let unit =
            Vec::from_iter(state.stopping_with(key).into_iter().map(|it| state.attempt_id(it)));
        let is_opted_out = !attempt.shape.preemptible && right != Right::Critical;
        if !is_opted_out && state.checker.lets_go(|| unit.clone()) {
            Some(Guard::None)
        } else if !is_opted_out && state.checker.may_force(&unit) {
            Some(Guard::Yielding)
        } else {
            (self.force == Force::Supposed).then_some(Guard::Firm)
        }
    }
}

/// Plans with force, for a request that has no other plan. If the job may not force yet, the scan
/// is told when to come back.
pub(super) fn plan_by_force(state: &State, job: JobKey, request: &Request) -> Option<Plan> {
    let from = state.jobs[job].forces_from;
    if state.now < from {
        state.expect_victim_at(from);
        return None;
    }
    plan_with(state, job, request, Force::Allowed)
}

fn plan_with(state: &State, job: JobKey, request: &Request, force: Force) -> Option<Plan> {
    plan_for(&Claimant::new(state, job, request)?.using(force), None)
}

/// The victims of the plan that a job would have if nothing protected borrowers. Empty if it has a
/// plan as it is.
pub(crate) fn victims_but_for_guards(state: &State, job: JobKey) -> Vec<AttemptId> {
    let supposed = |request: Request| {
        let rights = Claimant::new(state, job, &request)?.rights;
        let is_owed = rights.has_guarantee() || state.ledger.has_guests(state.partition_of(job));
        if !is_owed {
            return None;
        }
        plan_with(state, job, &request, Force::Supposed)
            .filter(|_| plan(state, job, &request).is_none())
    };
    let plan = super::unclaimed_requests(state, job).find_map(supposed);
    plan.iter().flat_map(|plan| &plan.victims).map(|(key, _)| state.attempt_id(*key)).collect()
}
