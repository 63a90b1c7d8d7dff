//! Plans where a job would start if others made room, and who they are. Nothing here changes any state.

mod claimant;
mod exposed;
mod force;
mod opening;
mod plan;
mod reach;
mod rights;
mod search;
mod spare;
mod victim;
mod victims;

use allot_model::Time;

pub(crate) use self::force::victims_but_for_guards;
pub(crate) use self::plan::{Plan, critical_plan, plan, plan_against_trials};
pub(crate) use self::reach::Reaches;
pub(crate) use self::rights::Rights;
use crate::place;
use crate::state::shape::Request;
use crate::state::{JobKey, State};

const TASKS_PLANNED_TOGETHER: u32 = 32;

/// When a job has waited long enough to claim.
pub(crate) fn claims_from(state: &State, key: JobKey) -> Time {
    let job = &state.jobs[key];
    (job.since + state.queues.queue_of(job.account).preemption_delay())
        .max(place::locality_wait_end(state, key))
}

/// Whether any request of the job still lacks a claim. The job must have a request.
pub(crate) fn has_unclaimed_tasks(state: &State, job: JobKey) -> bool {
    state.holds.claims_of(job).is_empty() || unclaimed_requests(state, job).next().is_some()
}

pub(crate) fn unclaimed_requests(state: &State, job: JobKey) -> impl Iterator<Item = Request> {
    state.jobs[job].requests().filter(move |request| state.is_unclaimed(job, request))
}

/// The plan for a job's gang, or for its next tasks. Those are planned several at a time, since the
/// victim of a later one may leave room enough for an earlier one too.
pub(crate) fn next_plan(state: &State, key: JobKey) -> Option<Plan> {
    let (job, vetoes) = (&state.jobs[key], state.checker.vetoes());
    let found = unclaimed_requests(state, key)
        .find_map(|request| plan(state, key, &request).map(|plan| (request, plan)));
    let Some((request, first)) = found else {
        if job.forces_from == Time::NEVER || state.checker.vetoes() == vetoes {
            return None;
        }
        return unclaimed_requests(state, key).find_map(|it| force::plan_by_force(state, key, &it));
    };
    let group = request.parts[0].0;
    if job.shape.is_gang() || first.victims.is_empty() {
        return Some(first);
    }
    let rights = |request: &Request| Rights::of(state, job.account, job.priority, &request.total);
    let most = state.unclaimed_tasks(key, group).min(TASKS_PLANNED_TOGETHER);
    let counts =
        std::iter::successors(Some(most), |count| Some(count / 2)).take_while(|count| *count > 1);
    let several = counts.map(|count| Request::new(&job.shape, [(group, count)]));
    let mut alike =
        several.filter(|several| rights(several).are_of_the_kinds_of(&rights(&request)));
    alike.find_map(|several| plan(state, key, &several)).or(Some(first))
}
