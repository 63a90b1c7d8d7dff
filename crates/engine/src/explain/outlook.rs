//! What will help a job that waits, and what would but cannot.

use allot_model::PreemptFor;

use super::{count, list};
use crate::state::JobKey;
use crate::state::shape::Request;
use crate::{Engine, evict};

/// Counting stops here, so that an answer costs little however long the queue.
const MOST_COUNTED: usize = 10_000;

impl Engine {
    /// What will happen for a job that lacks room, if nothing else changes.
    pub(super) fn outlook(&self, key: JobKey, request: &Request) -> String {
        let (state, from) = (&self.state, evict::claims_from(&self.state, key));
        if state.now < from && evict::plan(state, key, request).is_some() {
            return format!("it may claim room in {}", self.time_until(from));
        }
        let reserved = state.holds.reservation(key).filter(|held| !held.nodes.is_empty());
        let reserved = reserved.map(|held| {
            format!(
                "it has reserved {}",
                list(held.nodes.keys().map(|it| &state.nodes[*it].spec.name))
            )
        });
        let parts = [
            Some("running work has to end".to_owned()),
            reserved.or_else(|| self.explain_cap_on_reservations(key)),
            self.explain_guarantee(key, request),
            self.explain_young_victims(key, request),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join("; ")
    }

    fn explain_young_victims(&self, key: JobKey, request: &Request) -> Option<String> {
        let state = &self.state;
        if state.queues.config().all_queues().all(|queue| queue.min_run_time.is_none()) {
            return None;
        }
        state.next_victim.set(None);
        let plan = evict::plan(state, key, request);
        let left = self.time_until(state.next_victim.take().filter(|_| plan.is_none())?);
        Some(format!(
            "work that it may evict is within its min_run_time, the first for {left} more"
        ))
    }

    fn explain_cap_on_reservations(&self, key: JobKey) -> Option<String> {
        let (state, most) = (&self.state, self.state.scheduling.max_reservations);
        let holders = state.holds.in_partition(state.partition_of(key));
        let may_take_over =
            holders.count_in(state.jobs[key].account) + 2 <= holders.most_in_one_queue;
        if holders.jobs.len() < most as usize || holders.jobs.contains(&key) || may_take_over {
            None
        } else if most == 0 {
            Some("it cannot reserve, since max_reservations is 0".to_owned())
        } else {
            Some(format!("it cannot reserve, since max_reservations is {most} and all are taken"))
        }
    }

    /// Why no guarantee above the job lets it claim room. It quotes the nearest guarantee that the
    /// request would exceed.
    fn explain_guarantee(&self, key: JobKey, Request { total, .. }: &Request) -> Option<String> {
        let (state, job) = (&self.state, &self.state.jobs[key]);
        let taken = |account, resource: &_| {
            state.ledger.tally(account, None).promised_with_trials(resource)
        };
        let guarantees =
            || state.queues.lineage(job.account).map(|(at, own)| (at, &own.quotas.guaranteed));
        if !job.shape.may_evict
            || !state.queues.queue_of(job.account).preempts_for(PreemptFor::Guarantee)
            || guarantees().any(|(at, bounds)| bounds.cover(total, |resource| taken(at, resource)))
        {
            return None;
        }
        let mut bounds =
            guarantees().flat_map(|(at, all)| all.on(total).map(move |bound| (at, bound)));
        let (at, (resource, bound)) = bounds
            .find(|(at, (resource, bound))| taken(*at, resource) > bound - total.get(resource))?;
        let [guaranteed, asked, taken] = [bound, total.get(resource), taken(at, resource)]
            .map(|amount| resource.describe(amount));
        let queue = format!("queue `{}` is guaranteed {guaranteed}", state.queues.path_of(at));
        Some(match total.get(resource) > bound {
            true => format!("no guarantee lets it claim room: it asks for {asked}, and {queue}"),
            false => format!(
                "no guarantee lets it claim room: {queue}, with {taken} taken and {asked} asked for"
            ),
        })
    }

    /// Who goes before the job, if anyone does.
    pub(super) fn explain_place_in_line(&self, key: JobKey) -> Option<String> {
        let counted = |number: usize, noun: &str| match number > MOST_COUNTED {
            true => format!("over {}", count(MOST_COUNTED as u64, noun)),
            false => count(number as u64, noun),
        };
        let (state, account) = (&self.state, self.state.jobs[key].account);
        let jobs = self.waiting.ahead_in_queue(state, key, MOST_COUNTED + 1).len();
        let queues = self.waiting.queues_ahead(state, account, MOST_COUNTED + 1);
        let is_users = state.queues.account(account).user.is_some();
        let (whose, others) =
            if is_users { (" of its user", "other user") } else { ("", "other queue") };
        let in_queue = || {
            format!("{}{whose} in queue `{}`", counted(jobs, "job"), state.queues.path_of(account))
        };
        let or_queues = match (is_users, queues) {
            (false, _) => "",
            (true, 1) => " or queue",
            (true, _) => " or queues",
        };
        let elsewhere = || format!("the work of {}{or_queues}", counted(queues, others));
        match (jobs, queues) {
            (0, 0) => None,
            (_, 0) => Some(format!("it waits behind {}", in_queue())),
            (0, _) => Some(format!("it waits behind {}", elsewhere())),
            _ => Some(format!("it waits behind {}, and behind {}", in_queue(), elsewhere())),
        }
    }
}
