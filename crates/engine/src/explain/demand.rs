//! Which waiting jobs more nodes would let in, given that they share their queues' limits.

use std::collections::BTreeMap;

use allot_model::{JobId, Name, Party, Percent, Portion};

use super::limits::whose;
use crate::Engine;
use crate::place::{self, Bound, Limit};
use crate::state::shape::Request;
use crate::state::{JobKey, QueueKey, State};

/// What the jobs that have asked for nodes would take of each limit. A driver keeps it from one
/// question to the next. Both totals are sums over `by_job`.
#[derive(Debug, Default)]
pub struct Demand {
    by_job: BTreeMap<JobId, Ask>,
    amounts: BTreeMap<Bound, i64>,
    /// With how many of its jobs each has asked.
    runners: BTreeMap<Census, BTreeMap<Runner, u32>>,
}

/// Whether more nodes would let a job start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Prospect {
    Nodes,
    /// A max holds it back, but that is a percentage, which they would raise far enough.
    NodesToRaiseMax,
    /// No, for a limit that `why` names.
    Limited,
    /// No, because jobs that have asked before it would use up this limit.
    Outnumbered(String),
}

#[derive(Debug, Default)]
struct Ask {
    amounts: Vec<(Bound, i64)>,
    runners: Vec<(Census, Runner)>,
}

/// The running jobs of a queue, or of a party there.
type Census = (QueueKey, Option<Party>);

/// What counts as one running job.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Runner {
    Job(JobId),
    Application(Name),
}

impl Demand {
    /// Call this when a job no longer waits. Returns whether it had a part in the demand.
    pub fn withdraw(&mut self, job: JobId) -> bool {
        let Some(Ask { amounts, runners }) = self.by_job.remove(&job) else { return false };
        for (bound, amount) in amounts {
            match self.amount(&bound) - amount {
                0 => self.amounts.remove(&bound),
                left => self.amounts.insert(bound, left),
            };
        }
        for (census, runner) in runners {
            let counted = self.runners.entry(census.clone()).or_default();
            if let Some(jobs @ 2..) = counted.remove(&runner) {
                counted.insert(runner, jobs - 1);
            } else if counted.is_empty() {
                self.runners.remove(&census);
            }
        }
        true
    }

    /// Whether the job has asked for nodes under some limit.
    pub fn includes(&self, job: JobId) -> bool {
        self.by_job.contains_key(&job)
    }

    fn amount(&self, bound: &Bound) -> i64 {
        self.amounts.get(bound).copied().unwrap_or(0)
    }

    fn add(&mut self, job: JobId, ask: Ask) {
        if ask.amounts.is_empty() && ask.runners.is_empty() {
            return;
        }
        for (bound, amount) in &ask.amounts {
            *self.amounts.entry(bound.clone()).or_default() += amount;
        }
        for (census, runner) in ask.runners.iter().cloned() {
            *self.runners.entry(census).or_default().entry(runner).or_default() += 1;
        }
        self.by_job.insert(job, ask);
    }
}

impl Engine {
    /// Judges the job's next task, or its gang, beside the rest of `demand`, and adds it there if
    /// nodes would help. It looks at no node.
    pub fn ask_for_nodes(&mut self, job: JobId, demand: &mut Demand) -> Prospect {
        self.prepare_to_explain();
        demand.withdraw(job);
        let state = &self.state;
        let Ok(key) = state.jobs.live(job) else { return Prospect::Limited };
        let Some(request) = state.jobs[key].requests().next() else { return Prospect::Limited };
        if !state.queues.account(state.jobs[key].account).limited {
            return Prospect::Nodes;
        }
        let limits = place::limits_on_start(state, key, &request);
        let may_rise =
            |limit: &Limit| limit.bound().is_some_and(|it| percent(state, &it).is_some());
        if !limits.iter().all(may_rise) {
            return Prospect::Limited;
        }
        let ask = amounts(state, key, &request, demand)
            .and_then(|amounts| Ok(Ask { amounts, runners: runners(state, key, demand)? }));
        match (ask, limits.is_empty()) {
            (Ok(ask), is_within_limits) => {
                demand.add(job, ask);
                if is_within_limits { Prospect::Nodes } else { Prospect::NodesToRaiseMax }
            }
            (Err(limit), true) => Prospect::Outnumbered(limit),
            (Err(_), false) => Prospect::Limited,
        }
    }
}

/// What the request takes of each max above the job, or else the max that has no room for it.
fn amounts(
    state: &State,
    key: JobKey,
    request: &Request,
    demand: &Demand,
) -> Result<Vec<(Bound, i64)>, String> {
    let (job, mut amounts) = (&state.jobs[key], Vec::new());
    for (at, account) in state.queues.ancestry(job.account) {
        let parties = account.limited_parties(&state.queues, &job.owner).map(Some);
        for party in [None].into_iter().chain(parties) {
            let Some(bounds) = account.quotas.max_of(party.as_ref()) else { continue };
            for (resource, max) in bounds.on(&request.total) {
                let bound = (at, party.clone(), resource.clone());
                let (asked, ahead) = (request.total.get(resource), demand.amount(&bound));
                let taken = state.ledger.tally(at, party.as_ref()).committed(resource);
                let wanted = ahead.saturating_add(asked);
                let needed = taken.saturating_add(wanted);
                // New nodes may be of any size, so a job that has the max to itself may always ask
                // for them.
                let rises_enough = |percent: Percent| {
                    let total = total_with_nodes_for(state, &bound, wanted);
                    needed == asked || needed.unsigned_abs() <= percent.of(total)
                };
                if needed > max && !percent(state, &bound).is_some_and(rises_enough) {
                    let [max, taken, ahead] = [max, taken, ahead].map(|n| resource.describe(n));
                    let whose = whose(state.queues.path_of(at), party.as_ref());
                    return Err(format!(
                        "{whose} has a max of {max}, with {taken} taken and {ahead} waiting for nodes"
                    ));
                }
                amounts.push((bound, asked));
            }
        }
    }
    Ok(amounts)
}

/// The counts of running jobs that this job would add to, or else the limit that has no room for
/// it.
fn runners(state: &State, key: JobKey, demand: &Demand) -> Result<Vec<(Census, Runner)>, String> {
    let (job, mut runners) = (&state.jobs[key], Vec::new());
    let application = job.owner.application.as_ref();
    let runner = application.cloned().map_or(Runner::Job(job.id), Runner::Application);
    let accounts = state
        .queues
        .ancestry(job.account)
        .filter(|(_, it)| it.limits_running_jobs && !job.shape.goes_first);
    for (at, account) in accounts {
        for (party, most) in state.queues[account.queue].running_job_limits(&job.owner) {
            let running = state.ledger.census(account.queue, party.as_ref());
            if running.zip(application).is_some_and(|(running, name)| running.jobs_of(name) > 0) {
                continue;
            }
            let (running, census) = (running.map_or(0, |it| it.count()), (account.queue, party));
            let ahead = demand.runners.get(&census);
            let has_asked = ahead.is_some_and(|ahead| ahead.contains_key(&runner));
            let ahead = ahead.map_or(0, BTreeMap::len);
            if !has_asked && running as usize + ahead >= most as usize {
                let whose = whose(state.queues.path_of(at), census.1.as_ref());
                let most = super::count(most, "job");
                return Err(format!(
                    "{whose} may run {most}, with {running} running and {ahead} waiting for nodes"
                ));
            }
            runners.push((census, runner.clone()));
        }
    }
    Ok(runners)
}

/// The bound's percentage, if it is written as one above 0.
fn percent(state: &State, (at, party, resource): &Bound) -> Option<Percent> {
    let account = state.queues.account(*at);
    let config = &state.queues[account.queue].config;
    let written = config.quotas_in(&state.nodes.partition(account.partition).name);
    let quota = match party {
        Some(party) => {
            config.limits.get(party).and_then(|own| own.max.clone()).or(written.user_max)
        }
        None => written.max,
    };
    match quota?.portion(resource.name())? {
        Portion::Percent(percent) if percent > Percent::from_millionths(0) => Some(percent),
        _ => None,
    }
}

/// What the partition has of a resource once enough nodes of its mean size have come for `wanted`.
fn total_with_nodes_for(state: &State, (at, _, resource): &Bound, wanted: i64) -> u64 {
    let partition = state.nodes.partition(state.queues.account(*at).partition);
    let total = partition.total.get(resource).unsigned_abs();
    let node = total.checked_div(partition.index.members().len() as u64).unwrap_or(0).max(1);
    total.saturating_add(wanted.unsigned_abs().div_ceil(node).saturating_mul(node))
}
