//! Where a job's next tasks can start now, or what stops them. Nothing here changes any state.

mod arrange;
mod budgets;
mod forecast;
mod fragmentation;
mod limits;
mod possible;
mod search;
mod streak;
mod trials;
mod weigh;

use allot_model::Time;
use smallvec::SmallVec;

pub(crate) use self::arrange::{Arrangement, Bin, Supposing, all_fit};
pub(crate) use self::budgets::{Spent, budget_runs_out};
pub(crate) use self::forecast::{
    Way, expected_end, layout_estimate, layout_forecast, node_forecast, seats_left,
};
pub(crate) use self::limits::{
    Bound, Excess, Limit, Limits, Outlook, ReservedMax, claim_replaced_by, counts_toward, limits,
    limits_on_start, max_forecast, reserved_maxes,
};
pub(crate) use self::possible::{
    are_all_reserved, could_serve, could_use, domains, fits_when_empty, has_nodes_besides,
    nodes_to_serve,
};
pub(crate) use self::search::{Narrowing, has_seats_for, search};
pub(crate) use self::streak::Streak;
pub(crate) use self::trials::is_clear_of_trials;
use crate::order::Offered;
use crate::state::State;
use crate::state::shape::{Request, Seats};
use crate::state::{JobKey, NodeKey, PartitionKey};

#[derive(Debug)]
pub(crate) enum Blocker {
    Limits(Limits),
    Room,
    /// No preferred node has room, and it takes no other before `until`.
    Locality {
        until: Time,
    },
}

pub(crate) type Blockers = SmallVec<[Blocker; 1]>;

/// Seats for the first of a job's requests that can start, or else what blocks each. With
/// `offered`, only those nodes are searched, since no other has gained room.
///
/// It gives seats that trials occupy only if the job has no others and may claim them. See
/// [`is_clear_of_trials`].
pub(crate) fn find_start(
    state: &State,
    job: JobKey,
    offered: Option<Offered<'_>>,
) -> Result<Seats, Blockers> {
    let mut blockers = Blockers::new();
    for request in state.jobs[job].requests() {
        match find_seats_in(state, job, &request, offered) {
            Ok(seats) => return Ok(seats),
            Err(blocker) => blockers.push(blocker),
        }
    }
    Err(blockers)
}

pub(crate) fn find_seats(state: &State, job: JobKey, request: &Request) -> Result<Seats, Blocker> {
    find_seats_in(state, job, request, None)
}

fn find_seats_in(
    state: &State,
    job: JobKey,
    request: &Request,
    offered: Option<Offered<'_>>,
) -> Result<Seats, Blocker> {
    let limits = limits_on_start(state, job, request);
    if !limits.is_empty() {
        return Err(Blocker::Limits(limits));
    }
    let find = |way| find_seats_by(state, job, request, way, offered);
    let seats = find(Way::Ordinary).and_then(|seats| {
        if is_clear_of_trials(state, job, &seats) {
            return Some(seats);
        }
        let may_start =
            trials::is_within_limits_beside_trials(state, job, seats[0].group, &request.total);
        let beside = if may_start { find(Way::BesideTrials) } else { None };
        let may_claim = || trials::may_start_after_trials(state, job, request);
        beside.or_else(|| if may_claim() { find(Way::AfterTrials) } else { None })
    });
    seats.ok_or_else(|| match locality_wait_of(state, job) {
        Some(until) => Blocker::Locality { until },
        None => Blocker::Room,
    })
}

fn find_seats_by(
    state: &State,
    job: JobKey,
    request: &Request,
    way: Way,
    offered: Option<Offered<'_>>,
) -> Option<Seats> {
    let failures = state.jobs[job].failures_of(request);
    // First try the nodes on which it has not failed, then all but the last on which it has, and
    // then all.
    let counts = [failures.len(), 1, 0];
    let first_try = 2 - failures.len().min(2);
    counts[first_try..].iter().find_map(|count| {
        find_seats_off(state, job, request, (way, &failures[failures.len() - count..]), offered)
    })
}

fn find_seats_off(
    state: &State,
    job: JobKey,
    request: &Request,
    (way, shunned): (Way, &[NodeKey]),
    offered: Option<Offered<'_>>,
) -> Option<Seats> {
    let holds_out = locality_wait_of(state, job).is_some();
    let search_in = |partition, preferred| {
        let narrowing = Narrowing { preferred, shunned, way };
        let seats = search(state, job, request, partition, narrowing, offered)?;
        let narrowing = Narrowing { preferred: holds_out, ..narrowing };
        Some(search::weighed(state, job, seats, narrowing, offered))
    };
    // A job that holds out for a preferred node borrows no room, since it borrows only what it
    // would take at home too.
    if holds_out {
        return search_in(state.partition_of(job), true);
    }
    let prefers = !state.jobs[job].shape.prefer.is_empty();
    // It has no right against the trials of a partition that only lends it room.
    let partitions = if way == Way::AfterTrials { 1 } else { usize::MAX };
    partitions_for(state, job).take(partitions).find_map(|partition| {
        let preferred = if prefers { search_in(partition, true) } else { None };
        preferred.or_else(|| search_in(partition, false))
    })
}

/// Its own partition, and then those that would lend it room.
pub(crate) fn partitions_for(state: &State, job: JobKey) -> impl Iterator<Item = PartitionKey> {
    let home = state.partition_of(job);
    let borrows = home == state.nodes.default_partition() && state.jobs[job].shape.preemptible;
    let lenders = if borrows { state.nodes.lenders() } else { &[] };
    std::iter::once(home).chain(lenders.iter().copied())
}

/// When the job stops holding out for a preferred node, if it still does.
pub(crate) fn locality_wait_of(state: &State, job: JobKey) -> Option<Time> {
    Some(locality_wait_end(state, job)).filter(|until| state.now < *until)
}

/// When the job stops holding out for a preferred node. `Time::ZERO` for a job that prefers none.
pub(crate) fn locality_wait_end(state: &State, job: JobKey) -> Time {
    let job = &state.jobs[job];
    if job.shape.prefer.is_empty() {
        Time::ZERO
    } else {
        job.since + state.scheduling.locality_wait
    }
}
