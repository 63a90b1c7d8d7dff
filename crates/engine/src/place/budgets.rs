//! Which budgets bind a job, and whether they are spent.

use allot_model::{Budget, Name, Time};

use crate::base::amounts::{Amounts, Resource};
use crate::state::past::Spending;
use crate::state::{AccountKey, JobKey, State};

/// Nothing is left of one resource in an account's budget, or in a user's there.
#[derive(Debug, Clone)]
pub(crate) struct Spent {
    pub(crate) account: AccountKey,
    pub(crate) user: Option<Name>,
    pub(crate) budget: Budget,
    pub(crate) resource: Resource,
}

/// The account's own budget, and that of the job's user there.
fn budgets_in(
    state: &State,
    at: AccountKey,
    job: JobKey,
) -> impl Iterator<Item = (Option<&Name>, Budget)> {
    let config = &state.queues.queue_of(at).config;
    let whose = [None, Some(&state.jobs[job].owner.user)];
    whose.into_iter().filter_map(|user| Some((user, config.budget_of(user)?)))
}

/// Those of the account's budgets that keep the job from starting `total`. With `is_fresh`, it
/// judges a period in which nothing has run.
pub(super) fn spent_in(
    state: &State,
    account: AccountKey,
    (job, total): (JobKey, &Amounts),
    is_fresh: bool,
) -> impl Iterator<Item = Spent> {
    budgets_in(state, account, job).filter_map(move |(user, budget)| {
        let whose = (state.queues.path_of(account), user);
        let nothing = Spending::default();
        let spending = if is_fresh { &nothing } else { &state.past.spending };
        let resource = spending.used_up(whose, budget, total, state.now)?;
        Some(Spent { account, user: user.cloned(), budget, resource })
    })
}

/// When a budget will keep the job from starting `total`, if all that runs goes on.
pub(crate) fn budget_runs_out(state: &State, job: JobKey, total: &Amounts) -> Option<Time> {
    let limited = state.queues.ancestry(state.jobs[job].account).take_while(|(_, it)| it.limited);
    let times = limited.filter(|(_, account)| account.has_budgets).flat_map(|(at, _)| {
        budgets_in(state, at, job).filter_map(move |(user, budget)| {
            state.past.spending.runs_out((state.queues.path_of(at), user), budget, total, state.now)
        })
    });
    times.min()
}
