//! How a limit holds a job back.

use std::fmt::Display;

use allot_model::{Hours, Party, Reason, ReasonCode};

use super::{count, reason};
use crate::Engine;
use crate::base::amounts::Resource;
use crate::place::{Excess, Limit, Spent};
use crate::state::ledger::Census;

impl Engine {
    pub(super) fn explain_limit(&self, limit: &Limit) -> Reason {
        let figures = |excess: &Excess| {
            let amount = |amount: i64| Resource::describe(&excess.resource, amount);
            let (bound, load) = (amount(excess.bound), amount(excess.load));
            format!("{bound}, with {load} taken and {} asked for", amount(excess.asked))
        };
        let remedy = |excess: &Excess, whose: &str, key: &str| match excess.asked > excess.bound {
            true => format!("ask for less, or raise the {key}"),
            false => {
                let freed = excess.resource.describe(excess.amount());
                format!("{whose} work has to free {freed}, or the {key} be raised")
            }
        };
        match limit {
            Limit::Max(excess) => {
                let (path, figures) = (self.state.queues.path_of(excess.account), figures(excess));
                let message = format!("queue `{path}` has a max of {figures}");
                reason(ReasonCode::QueueMax, message, remedy(excess, "the queue's", "max"))
            }
            Limit::PartyMax(party, excess) => {
                let queue = &self.state.queues[self.state.queues.account(excess.account).queue];
                let is_named = queue.config.limits.get(party).is_some_and(|own| own.max.is_some());
                let key = if is_named { "max" } else { "user_max" };
                let (path, figures) = (queue.name(), figures(excess));
                let message = format!("{} has a {key} of {figures}", whose(path, Some(party)));
                let whose = if let Party::User(_) = party { "the user's" } else { "the group's" };
                reason(ReasonCode::UserMax, message, remedy(excess, whose, key))
            }
            Limit::RunningJobs { queue, party, most } => {
                let running =
                    self.state.ledger.census(*queue, party.as_ref()).map_or(0, Census::count);
                let queue = &self.state.queues[*queue];
                let (path, running) = (queue.name(), count(running, "job"));
                let whose = whose(path, party.as_ref());
                let message = match party {
                    None => format!("{whose} runs {running}, and max_running_jobs is {most}"),
                    Some(_) => format!("{whose} runs {running}, and may run {most}"),
                };
                reason(
                    ReasonCode::MaxRunningJobs,
                    message,
                    "one has to end, or the limit be raised",
                )
            }
            Limit::Budget(spent) => self.explain_budget(spent),
            Limit::Guarantee(excess) => {
                let path = self.state.queues.path_of(excess.account);
                let rule = format!(
                    "queue `{path}` runs work that may not be evicted only within its guarantee"
                );
                let (message, remedy) = match excess.bound {
                    0 => (
                        format!("{rule}, and is guaranteed no {}", excess.resource.name()),
                        "the guarantee has to be raised".to_owned(),
                    ),
                    _ => (
                        format!("{rule} of {}", figures(excess)),
                        remedy(excess, "such", "guarantee"),
                    ),
                };
                reason(
                    ReasonCode::BeyondGuarantee,
                    message,
                    format!("{remedy}; a preemptible job may borrow"),
                )
            }
            Limit::Reserved { account, holder, .. } => {
                let (path, holder) =
                    (self.state.queues.path_of(*account), self.state.jobs[*holder].id);
                let message =
                    format!("room under the max of `{path}` is reserved for job {holder}");
                reason(ReasonCode::ReservedForOther, message, format!("job {holder} has to start"))
            }
        }
    }

    fn explain_budget(&self, Spent { account, user, budget, resource }: &Spent) -> Reason {
        let queue = self.state.queues.queue_of(*account).name();
        let whose = whose(queue, user.as_ref());
        let hours = if *resource == Resource::GPU { budget.gpu_hours } else { budget.cpu_hours };
        let (hours, per) = (hours.unwrap_or(Hours::from_thousandths(0)), budget.per);
        let message =
            format!("{whose} has spent its budget of {hours} {} hours a {per}", resource.name());
        let renewal = self.time_until(per.end(self.state.now));
        let remedy = match hours.thousandths() {
            0 => "the budget has to be raised".to_owned(),
            _ => format!("the next {per} begins in {renewal}, or the budget has to be raised"),
        };
        reason(ReasonCode::Budget, message, remedy)
    }
}

/// The subject of a sentence about a limit: the queue, or a party in it.
pub(super) fn whose(queue: &str, party: Option<impl Display>) -> String {
    match party {
        Some(party) => format!("in queue `{queue}`, {party}"),
        None => format!("queue `{queue}`"),
    }
}
