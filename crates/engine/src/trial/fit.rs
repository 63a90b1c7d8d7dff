//! Whether and where one job may start on trial. Nothing here changes any state.

use std::cell::RefCell;
use std::collections::BTreeMap;

use allot_model::{Span, Time};
use smallvec::smallvec;

use crate::evict::{self, Rights};
use crate::place::{self, Outlook, Way};
use crate::state::job::Job;
use crate::state::ledger::Census;
use crate::state::shape::{Request, Seats};
use crate::state::{JobKey, NodeKey, State};

/// When each reserved job is expected to want its room. One pass works it out once.
#[derive(Default)]
pub(super) struct Gaps(RefCell<BTreeMap<JobKey, Time>>);

impl Gaps {
    /// How long a trial in these seats may expect to be left alone.
    fn of(&self, state: &State, job: JobKey, seats: &Seats) -> Span {
        let on_nodes =
            seats.iter().filter_map(|seat| state.holds.calendar(seat.node).reserved_by());
        let maxes = state.queues.lineage(state.jobs[job].account);
        let holders = on_nodes.chain(maxes.filter_map(|(key, _)| state.holds.holder_of_max(key)));
        let start = |holder| {
            *self.0.borrow_mut().entry(holder).or_insert_with(|| expected_start(state, holder))
        };
        holders.filter(|holder| *holder != job).map(start).min().unwrap_or(Time::NEVER) - state.now
    }
}

fn expected_start(state: &State, holder: JobKey) -> Time {
    match state.holds.reservation(holder) {
        Some(held) if !held.nodes.is_empty() => place::layout_estimate(state, holder, &held.nodes),
        // With only a max and no time limits, it is taken to be half through its wait.
        Some(held) => held.known_start().unwrap_or(state.now + (state.now - held.made)),
        None => Time::NEVER,
    }
}

/// Twice the job's longest lost trial. So all the trials that it loses add up to about as much as
/// its last.
fn gap_needed(job: &Job) -> Span {
    Span::from_milliseconds(job.lost_trial.milliseconds().saturating_mul(2))
}

/// What has been learnt of its user's jobs, unless the trials that it has lost show more.
pub(super) fn expected_run_time(state: &State, job: &Job) -> Span {
    state.past.run_times.expected(&job.owner, &job.shape).unwrap_or_default().max(gap_needed(job))
}

/// Whether the job is of a kind that may go on trial now.
fn may_try(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    // A gang would give up the nodes that it has gathered, and be evicted for whoever takes them.
    let has_gathered = job.shape.is_gang() && state.holds.holds_anything(key);
    state.is_evictable(job)
        && !has_gathered
        && state.holds.claims_of(key).is_empty()
        && place::locality_wait_of(state, key).is_none()
        && !takes_scarce_place(state, key)
}

/// No eviction lifts a limit on running jobs, so trials leave half its places to ordinary starts.
fn takes_scarce_place(state: &State, key: JobKey) -> bool {
    let job = &state.jobs[key];
    let mut limited = state.queues.ancestry(job.account).filter(|(_, it)| it.limits_running_jobs);
    !state.ledger.of_job(key).is_active()
        && limited.any(|(_, account)| {
            state.queues[account.queue].running_job_limits(&job.owner).any(|(party, most)| {
                state.ledger.census(account.queue, party.as_ref()).map_or(0, Census::count)
                    >= most / 2
            })
        })
}

/// Whether the job's guarantee will get it room for good in a moment, in which case it waits for
/// that.
fn is_about_to_claim(state: &State, key: JobKey, request: &Request) -> bool {
    let job = &state.jobs[key];
    state.now < evict::claims_from(state, key)
        && Rights::of(state, job.account, job.priority, &request.total).has_guarantee()
        && evict::plan(state, key, request).is_some()
}

/// Why a job gets no trial.
#[derive(PartialEq)]
pub(super) enum Miss {
    Room,
    Other,
}

/// With `node`, a single task looks only there.
pub(super) fn seats(
    state: &State,
    key: JobKey,
    node: Option<NodeKey>,
    gaps: &Gaps,
) -> Result<Seats, Miss> {
    let (job, mut miss) = (&state.jobs[key], Miss::Other);
    if !may_try(state, key) {
        return Err(miss);
    }
    let is_within_limits = |request: &Request| {
        place::limits(state, key, &request.total, Outlook::BesideTrials(None)).is_empty()
    };
    for request in job.requests().filter(is_within_limits) {
        let seats = match (node, &request.parts[..]) {
            (Some(node), _) if !job.shape.admits(&state.nodes[node]) => continue,
            (Some(node), [(group, 1)]) => {
                Way::OnTrial.seat(state, key, *group, node).map(|seat| smallvec![seat])
            }
            _ => place::search(
                state,
                key,
                &request,
                state.partition_of(key),
                Way::OnTrial.into(),
                None,
            ),
        };
        let Some(seats) = seats else {
            miss = Miss::Room;
            continue;
        };
        let is_long_enough =
            job.lost_trial == Span::ZERO || gaps.of(state, key, &seats) >= gap_needed(job);
        if is_long_enough && !is_about_to_claim(state, key, &request) {
            return Ok(seats);
        }
    }
    Err(miss)
}
