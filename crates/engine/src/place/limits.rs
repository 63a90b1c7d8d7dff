//! A queue's limits on resources, running jobs and hours, in all and for each party.

use allot_model::{Party, Time};

use super::budgets::{Spent, spent_in};
use crate::base::amounts::{Amounts, Resource};
use crate::base::bounds::Bounds;
use crate::base::outline::Outline;
use crate::state::holds::ClaimKey;
use crate::state::ledger::Life;
use crate::state::shape::Request;
use crate::state::{AccountKey, JobKey, QueueKey, State};

#[derive(Debug, Clone)]
pub(crate) enum Limit {
    Max(Excess),
    PartyMax(Party, Excess),
    RunningJobs {
        queue: QueueKey,
        party: Option<Party>,
        most: u32,
    },
    Budget(Spent),
    /// The queue's work that may not be evicted would be more than its guarantee.
    Guarantee(Excess),
    /// There is room under the account's max, but another job has reserved it.
    Reserved {
        account: AccountKey,
        holder: JobKey,
        resource: Resource,
        asked: i64,
    },
}

/// `load` and `asked` together are more than `bound`.
#[derive(Debug, Clone)]
pub(crate) struct Excess {
    pub(crate) account: AccountKey,
    pub(crate) resource: Resource,
    pub(crate) bound: i64,
    pub(crate) load: i64,
    pub(crate) asked: i64,
}

pub(crate) type Limits = Vec<Limit>;

/// Which usage counts toward a limit.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Outlook {
    /// All that runs but for trials, and every claim.
    Start,
    /// The same with only other jobs' claims. The start takes the place of one of this job's own.
    InPlaceOfClaim(JobKey),
    /// As `Start`, or with a job as `InPlaceOfClaim`, but trials count too.
    BesideTrials(Option<JobKey>),
    /// All that runs, and the claims that are older than this one.
    Claim(ClaimKey),
    /// What remains once all victims have gone and all claims but this one have been served.
    Promised(Option<ClaimKey>),
    /// Nothing.
    Empty,
}

/// One resource of an account's max, or of a party's there.
pub(crate) type Bound = (AccountKey, Option<Party>, Resource);

impl Outlook {
    /// Whether it judges work that has a claim already, which a spent budget does not stop.
    fn is_of_a_claim(self) -> bool {
        use Outlook::*;
        matches!(self, InPlaceOfClaim(_) | BesideTrials(Some(_)) | Claim(_) | Promised(Some(_)))
    }
}

impl Limit {
    /// The bound that would be broken, if that is what this is.
    pub(crate) fn bound(&self) -> Option<Bound> {
        match self {
            Self::Max(excess) => Some((excess.account, None, excess.resource.clone())),
            Self::PartyMax(party, excess) => {
                Some((excess.account, Some(party.clone()), excess.resource.clone()))
            }
            _ => None,
        }
    }

    /// Whether it is of a kind under which no room can be reserved.
    pub(crate) fn is_firm(&self) -> bool {
        !matches!(self, Self::Max(_) | Self::Reserved { .. })
    }
}

impl Excess {
    pub(crate) fn amount(&self) -> i64 {
        self.load.saturating_add(self.asked) - self.bound
    }
}

/// Every limit that keeps the request from starting now.
pub(crate) fn limits_on_start(state: &State, job: JobKey, request: &Request) -> Limits {
    if !state.queues.account(state.jobs[job].account).limited {
        return Limits::new();
    }
    let own = request.parts.first().and_then(|(group, _)| claim_replaced_by(state, job, *group));
    let outlook = if own.is_some() { Outlook::InPlaceOfClaim(job) } else { Outlook::Start };
    let mut limits = limits(state, job, &request.total, outlook);
    if limits.is_empty() {
        let end = state.jobs[job].shape.deadline(state.now);
        limits.extend(reserved_maxes(state, job, &request.total, end));
    }
    limits
}

/// The claim that a job lets go of when a task of `group` starts elsewhere.
pub(crate) fn claim_replaced_by(state: &State, job: JobKey, group: usize) -> Option<ClaimKey> {
    let is_for_group =
        |key: &ClaimKey| state.holds[*key].seats.iter().any(|seat| seat.group == group);
    let mut claims = state.holds.claims_of(job).iter().copied().filter(is_for_group);
    // Under a limit the start must replace the job's oldest claim. Otherwise it would delay the
    // claims of other jobs.
    if state.queues.account(state.jobs[job].account).limited {
        claims.next()
    } else {
        claims.next_back()
    }
}

/// Every limit that `total` more for the job would break.
pub(crate) fn limits(state: &State, key: JobKey, total: &Amounts, outlook: Outlook) -> Limits {
    let job = &state.jobs[key];
    let mut limits = Limits::new();
    if job.shape.is_critical {
        return limits;
    }
    for (at, account) in
        state.queues.ancestry(job.account).take_while(|(_, account)| account.limited)
    {
        let parties = account.limited_parties(&state.queues, &job.owner).map(Some);
        for party in [None].into_iter().chain(parties) {
            let bounds = account.quotas.max_of(party.as_ref());
            for (resource, bound) in bounds.into_iter().flat_map(|bounds| bounds.on(total)) {
                let asked = total.get(resource);
                let load = load(state, (at, party.as_ref()), (resource, bound - asked), outlook);
                let excess = Excess { account: at, resource: resource.clone(), bound, load, asked };
                if excess.amount() > 0 {
                    limits.push(match party.clone() {
                        Some(party) => Limit::PartyMax(party, excess),
                        None => Limit::Max(excess),
                    });
                }
            }
        }
        if account.limits_running_jobs {
            limits.extend(limits_on_running(state, key, account.queue, outlook));
        }
        if account.has_budgets && !outlook.is_of_a_claim() {
            let is_fresh = matches!(outlook, Outlook::Empty);
            limits.extend(spent_in(state, at, (key, total), is_fresh).map(Limit::Budget));
        }
    }
    if !job.shape.preemptible {
        let account = state.queues.whole_account(job.account);
        limits.extend(beyond_guarantee(state, account, total, outlook).map(Limit::Guarantee));
    }
    limits
}

/// By how much `total` more of work that may not be evicted would exceed the guarantee. A guarantee
/// that names none of its resources covers none of it.
fn beyond_guarantee(
    state: &State,
    at: AccountKey,
    total: &Amounts,
    outlook: Outlook,
) -> Option<Excess> {
    let account = state.queues.account(at);
    if !account.bounds_protected_work || matches!(outlook, Outlook::Claim(_)) {
        return None;
    }
    let excess = |resource: &Resource, bound| {
        let asked = total.get(resource);
        let load = match outlook {
            Outlook::Empty => 0,
            _ if outlook.is_of_a_claim() => {
                state.ledger.of_account(at).protected.get(resource) - asked
            }
            _ => state.ledger.of_account(at).protected.get(resource),
        };
        Excess { account: at, resource: resource.clone(), bound, load, asked }
    };
    let mut named = account.quotas.guaranteed.on(total).peekable();
    if named.peek().is_none() {
        return total.iter().next().map(|(resource, _)| excess(&resource, 0));
    }
    named.map(|(resource, bound)| excess(resource, bound)).find(|it| it.amount() > 0)
}

/// Whether a job's work counts toward an account's own limits, or toward a party's there.
pub(crate) fn counts_toward(
    state: &State,
    job: JobKey,
    at: AccountKey,
    party: Option<&Party>,
) -> bool {
    let (job, queue) = (&state.jobs[job], state.queues.queue_of(at));
    state.queues.is_within(job.account, at)
        && party.is_none_or(|party| queue.parties(&job.owner).any(|own| own == *party))
}

fn limits_on_running(
    state: &State,
    job: JobKey,
    queue: QueueKey,
    outlook: Outlook,
) -> impl Iterator<Item = Limit> {
    let (owner, usage) = (&state.jobs[job].owner, state.ledger.of_job(job));
    state.queues[queue].running_job_limits(owner).filter_map(move |(party, most)| {
        let census = state
            .ledger
            .census(queue, party.as_ref())
            .filter(|_| !matches!(outlook, Outlook::Empty));
        let runs = match outlook {
            Outlook::Promised(_) => {
                usage.attempts().any(|key| state.ledger[key].life == Life::Running)
            }
            _ => usage.is_running(),
        };
        let itself = u32::from(usage.is_active());
        let application = census.zip(owner.application.as_ref());
        let is_let_in = runs
            || state.jobs[job].shape.goes_first
            || application.is_some_and(|(census, name)| census.jobs_of(name) > itself);
        let others = census.map_or(0, |census| census.count() - itself);
        (!is_let_in && others >= most).then_some(Limit::RunningJobs { queue, party, most })
    })
}

/// The usage that counts under `outlook`. For a claim, counting may stop once it is known whether
/// the load is above `most`.
fn load(
    state: &State,
    (at, party): (AccountKey, Option<&Party>),
    (resource, most): (&Resource, i64),
    outlook: Outlook,
) -> i64 {
    let tally = state.ledger.tally(at, party);
    let amount = |claim: &ClaimKey| state.holds[*claim].total.get(resource);
    let claimed_by = |job| state.holds.claims_of(job).iter().map(amount).sum::<i64>();
    match outlook {
        Outlook::Start => tally.committed(resource),
        Outlook::InPlaceOfClaim(job) => tally.committed(resource) - claimed_by(job),
        Outlook::BesideTrials(job) => {
            tally.committed(resource) + tally.on_trial(resource) - job.map_or(0, claimed_by)
        }
        Outlook::Claim(claim) => {
            let mut load = tally.used.get(resource) + tally.on_trial(resource);
            let all = load + tally.claimed.get(resource) - amount(&claim);
            if load > most || all <= most {
                return load;
            }
            let job_of = |claim: &ClaimKey| state.holds[*claim].job;
            let claims = state.ledger.of_account(at).claims.get(&party.cloned());
            let older = claims.into_iter().flat_map(|claims| claims.range(..claim).rev());
            // A job's claims may be served in any order, as long as no other job's is passed.
            for older in older.skip_while(|older| job_of(older) == job_of(&claim)) {
                state.work.raise();
                load += amount(older);
                if load > most {
                    break;
                }
            }
            load
        }
        Outlook::Promised(claim) => {
            tally.promised_with_trials(resource) - claim.as_ref().map_or(0, amount)
        }
        Outlook::Empty => 0,
    }
}

/// Room that a job has reserved under a max.
pub(crate) struct ReservedMax<'a> {
    holder: JobKey,
    wanted: &'a Amounts,
    /// When it has that room at the latest, if that is known.
    pub(crate) start: Option<Time>,
    /// What other work will have in use at that start.
    load: Amounts,
}

impl<'a> ReservedMax<'a> {
    pub(crate) fn of(state: &'a State, account: AccountKey) -> Option<Self> {
        let holder = state.holds.holder_of_max(account)?;
        let held = state.holds.reservation(holder)?;
        let from = if held.nodes.is_empty() { state.now } else { held.start };
        let wanted = &held.request.total;
        let (start, load) = max_forecast(state, account, wanted, from);
        Some(Self { holder, wanted, start: (start != Time::NEVER).then_some(start), load })
    }

    pub(crate) fn spare_outline(&self, max: &Bounds) -> Outline {
        max.outline_beside(|resource| match self.wanted.get(resource) {
            0 => i64::MIN,
            wanted => wanted + self.load.get(resource),
        })
    }

    /// How much more of a resource may be in use when it starts.
    pub(crate) fn spare(&self, resource: &Resource, bound: i64) -> i64 {
        match self.wanted.get(resource) {
            0 => i64::MAX,
            wanted => bound - wanted - self.load.get(resource),
        }
    }
}

/// The reservations under a max that `total` more for the job would delay, if it ends at `end`.
pub(crate) fn reserved_maxes(
    state: &State,
    job: JobKey,
    total: &Amounts,
    end: Time,
) -> impl Iterator<Item = Limit> {
    state.queues.lineage(state.jobs[job].account).filter_map(move |(key, account)| {
        state.holds.holder_of_max(key).filter(|holder| binds(state, *holder, job))?;
        let reserved = ReservedMax::of(state, key).filter(|reserved| Some(end) > reserved.start)?;
        let mut bounds = account.quotas.max.on(total);
        let (resource, _) = bounds
            .find(|(resource, bound)| total.get(resource) > reserved.spare(resource, *bound))?;
        let (holder, asked) = (reserved.holder, total.get(resource));
        Some(Limit::Reserved { account: key, holder, resource: resource.clone(), asked })
    })
}

/// Whether the holder's reservation binds the job. An older reservation is never bound by a
/// younger, so two under nested limits cannot block each other.
fn binds(state: &State, holder: JobKey, job: JobKey) -> bool {
    let age = |job: JobKey| state.holds.reservation(job).map(|held| held.age);
    age(job).is_none_or(|own| age(holder) < Some(own))
        && !state.jobs[holder].yields_to(&state.jobs[job])
        && !state.jobs[job].shape.is_critical
}

/// When, no sooner than `from`, `wanted` fits under an account's max by the time limits, and the
/// load then. If that time is unknown, the load is today's.
pub(crate) fn max_forecast(
    state: &State,
    account: AccountKey,
    wanted: &Amounts,
    from: Time,
) -> (Time, Amounts) {
    let (usage, max) =
        (state.ledger.of_account(account), &state.queues.account(account).quotas.max);
    let mut today = usage.tally.used.clone();
    today += &usage.tally.claimed;
    if from == Time::NEVER {
        return (from, today);
    }
    let is_enough = |freed: &Amounts| {
        state.work.raise();
        max.on(wanted).all(|(r, bound)| today.get(r) - freed.get(r) <= bound - wanted.get(r))
    };
    let Some((time, freed)) = usage.endings.first_time(from.max(state.now), is_enough) else {
        return (Time::NEVER, today);
    };
    today -= &freed;
    (time, today)
}
