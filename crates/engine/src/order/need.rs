//! What a lane needs under a limit, and what the limit has room for.

use allot_model::{Party, Span};

use crate::base::amounts::Resource;
use crate::base::tree::Summary;
use crate::place::{Excess, Limit, ReservedMax};
use crate::state::{AccountKey, JobKey, PartitionKey, State};

/// One bound of an account, or of a party there.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LimitId {
    pub(super) account: AccountKey,
    pub(super) party: Option<Party>,
    pub(super) measure: Measure,
}

/// What a limit counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    RunningJobs,
    All(Resource),
    /// Only work that may not be evicted, against the guarantee.
    Protected(Resource),
}

/// What a lane needs under a limit, or the least that some lanes need.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Need {
    pub(super) amount: i64,
    /// What it needs beside a reservation under the limit, unless it ends before that starts.
    pub(super) beside_reservation: i64,
    time_limit: Span,
}

/// Stands for a time limit that is not set.
const ENDLESS: Span = Span::from_milliseconds(u64::MAX);

impl Summary for Need {
    const EMPTY: Self =
        Self { amount: i64::MAX, beside_reservation: i64::MAX, time_limit: ENDLESS };

    fn join(&self, other: &Self) -> Self {
        Self {
            amount: self.amount.min(other.amount),
            beside_reservation: self.beside_reservation.min(other.beside_reservation),
            time_limit: self.time_limit.min(other.time_limit),
        }
    }
}

/// What a limit has room for. A need is never met at the moment at which its lane goes to sleep.
pub(super) struct Headroom {
    pub(super) amount: i64,
    /// What a reservation leaves spare, and how long it is until that starts, if that is known.
    pub(super) reserved: Option<(i64, Option<Span>)>,
}

impl Headroom {
    pub(super) fn of(state: &State, LimitId { account, party, measure }: &LimitId) -> Self {
        let (own, party) = (state.queues.account(*account), party.as_ref());
        let resource = match measure {
            Measure::All(resource) => resource,
            Measure::RunningJobs => {
                let running = state.ledger.census(own.queue, party).map_or(0, |it| it.count());
                let most = state.queues[own.queue].most_running_jobs(party);
                let amount = most.map_or(i64::MAX, |most| i64::from(most) - i64::from(running));
                return Self { amount, reserved: None };
            }
            Measure::Protected(resource) => {
                let taken = state.ledger.of_account(*account).protected.get(resource);
                let amount = own.quotas.guaranteed.get(resource).unwrap_or(0) - taken;
                return Self { amount, reserved: None };
            }
        };
        let Some(bound) = own.quotas.max_of(party).and_then(|max| max.get(resource)) else {
            return Self { amount: i64::MAX, reserved: None };
        };
        let reserved = if party.is_none() { ReservedMax::of(state, *account) } else { None };
        Self {
            amount: bound - state.ledger.tally(*account, party).committed(resource),
            reserved: reserved
                .map(|it| (it.spare(resource, bound), it.start.map(|at| at - state.now))),
        }
    }

    pub(super) fn meets(&self, need: &Need) -> bool {
        need.amount <= self.amount
            && self.reserved.is_none_or(|(spare, window)| {
                need.beside_reservation <= spare || Some(need.time_limit) <= window
            })
    }
}

/// What the job needs under a limit. `None` for a budget, which eases only with time.
pub(super) fn need_under(
    state: &State,
    limit: &Limit,
    partition: PartitionKey,
    job: JobKey,
) -> Option<(LimitId, Need)> {
    let time_limit = state.jobs[job].shape.time_limit.unwrap_or(ENDLESS);
    let (account, party, measure, amount, asked) = match limit {
        Limit::Budget(_) => return None,
        Limit::Guarantee(Excess { account, resource, load, asked, .. }) => {
            let own = state.ledger.of_account(*account).protected.get(resource) - load;
            (*account, None, Measure::Protected(resource.clone()), asked - own, *asked)
        }
        Limit::Max(excess) | Limit::PartyMax(_, excess) => {
            let party = if let Limit::PartyMax(party, _) = limit { Some(party) } else { None };
            // It needs less than it asks for if the start takes the place of a claim of its own.
            let own =
                state.ledger.tally(excess.account, party).committed(&excess.resource) - excess.load;
            (
                excess.account,
                party,
                Measure::All(excess.resource.clone()),
                excess.asked - own,
                excess.asked,
            )
        }
        Limit::Reserved { account, resource, asked, .. } => {
            let amount = if state.holds.claims_of(job).is_empty() { *asked } else { i64::MIN };
            (*account, None, Measure::All(resource.clone()), amount, *asked)
        }
        Limit::RunningJobs { queue, party, .. } => {
            let amount = i64::from(!state.ledger.of_job(job).is_active());
            (
                state.queues[*queue].accounts[&partition],
                party.as_ref(),
                Measure::RunningJobs,
                amount,
                amount,
            )
        }
    };
    let id = LimitId { account, party: party.cloned(), measure };
    Some((id, Need { amount, beside_reservation: asked, time_limit }))
}
