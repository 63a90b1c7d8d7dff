//! Waits that another setting would shorten.

use std::collections::BTreeMap;

use allot_model::api::{Concern, ConcernCode};
use allot_model::{Backfill, Span, Time};

use super::count;
use crate::Engine;
use crate::base::outline::Outline;
use crate::order::TooWide;
use crate::place::{self, Blocker, Way};
use crate::state::holds::{Asker, Usable};
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey};

/// Shorter waits are no concern.
const PATIENCE: Span = Span::from_seconds(5 * 60);
/// Fewer tasks of one user are no backlog.
const BACKLOG: u32 = 20;
/// How many reserved nodes, queues, and lanes of a queue are looked at.
const LOOKS: usize = 200;
const MOST_COUNTED: usize = 10_000;

impl Engine {
    /// The first few of each kind.
    pub fn concerns(&mut self, now: Time) -> Vec<Concern> {
        self.advance_to(now);
        self.prepare_to_explain();
        let (state, mut backlogs, mut looks) = (&self.state, Vec::new(), 0);
        let partitions = || state.nodes.partitions().map(|(key, _)| key);
        for root in partitions().filter_map(|key| state.queues.root_account(key)) {
            self.waiting.find_account(root, &|_| true, &mut |account| {
                backlogs.extend(self.backlog_in(account));
                looks += 1;
                (backlogs.len() >= super::NAMED || looks >= LOOKS).then_some(())
            });
        }
        partitions().filter_map(|key| self.idle_room_in(key)).chain(backlogs).collect()
    }

    fn has_waited_long(&self, job: JobKey) -> bool {
        self.state.jobs[job].since + PATIENCE <= self.state.now
    }

    /// In whole minutes.
    fn time_since(&self, time: Time) -> Span {
        Span::from_seconds((self.state.now - time).milliseconds() / 60_000 * 60)
    }

    /// Reserved room that a waiting job could have had on trial.
    fn idle_room_in(&self, partition: PartitionKey) -> Option<Concern> {
        let state = &self.state;
        let old = state.holds.reservations_in(partition).filter(|(_, held)| {
            state.scheduling.backfill == Backfill::Safe && held.made + PATIENCE <= state.now
        });
        let nodes =
            old.flat_map(|(job, held)| held.nodes.keys().map(move |node| (job, held, *node)));
        nodes.take(LOOKS).find_map(|(holder, held, node)| {
            let free = Usable::on(state, node, Asker::Anyone).beside_trials();
            let first = self.first_for_trial(node, free.outline(), holder)?;
            let name = &state.nodes[node].spec.name;
            let [holder, first] = [holder, first].map(|job| state.jobs[job].id);
            let message = format!(
                "{name} has been reserved for job {holder} for {}, and has {} idle that job {first} \
                 could use; `backfill: evictable` would lend it until it is needed",
                self.time_since(held.made),
                free.amounts.to_resources(),
            );
            let (code, node) = (ConcernCode::IdleReservation, Some(name.clone()));
            Some(Concern { node, job: Some(holder), ..Concern::new(code, message) })
        })
    }

    /// The first evictable job that a node's `free` room may serve, if it has long waited and could run.
    fn first_for_trial(&self, node: NodeKey, free: Outline, holder: JobKey) -> Option<JobKey> {
        let (state, partition, mut looks) = (&self.state, self.state.nodes[node].partition, 0);
        let room = self.waiting.trial_room_on(state, node, free, TooWide::default())?;
        let root = state.queues.root_account(partition)?;
        let first = self.waiting.find_for_trial(root, &room, &mut |lane| {
            let job = self.waiting[lane].head();
            let is_fit = job != holder && state.is_evictable(&state.jobs[job]);
            looks += 1;
            (is_fit || looks >= LOOKS).then_some(is_fit.then_some(job))
        })??;
        let request = state.jobs[first].requests().next()?;
        let could_run = self.has_waited_long(first)
            && place::limits_on_start(state, first, &request).is_empty()
            && place::search(state, first, &request, partition, Way::OnTrial.into(), None)
                .is_some();
        could_run.then_some(first)
    }

    /// A job that has long waited for room behind many tasks of another user.
    fn backlog_in(&self, account: AccountKey) -> Option<Concern> {
        let (state, mut first_user, mut looks) = (&self.state, None, 0);
        let behind = self.waiting.find_lane(account, &|_| true, &mut |lane| {
            let job = self.waiting[lane].head();
            let is_other = *first_user.get_or_insert(&state.jobs[job].owner.user)
                != &state.jobs[job].owner.user;
            looks += 1;
            (is_other || looks >= MOST_COUNTED).then(|| Some(job).filter(|_| is_other))
        })?;
        let behind = behind.filter(|job| self.has_waited_long(*job))?;
        let (job, mut tasks) = (&state.jobs[behind], BTreeMap::<_, u32>::new());
        for other in self.waiting.ahead_in_queue(state, behind, MOST_COUNTED) {
            let own = tasks.entry(&state.jobs[other].owner.user).or_default();
            *own = own.saturating_add(state.jobs[other].waiting());
        }
        let (user, tasks) = tasks.into_iter().max_by_key(|(_, tasks)| *tasks)?;
        let lacks_room = || match place::find_start(state, behind, None) {
            Ok(_) => false,
            Err(blockers) => blockers.iter().all(|blocker| match blocker {
                Blocker::Limits(limits) => !limits.iter().any(place::Limit::is_firm),
                _ => true,
            }),
        };
        if tasks < BACKLOG || !lacks_room() || self.explain_never(behind).is_some() {
            return None;
        }
        let path = state.queues.path_of(account);
        let message = format!(
            "in queue {path}, job {} of {} has waited {} behind {} of {user}; \
             `share_among_users: true` would let them take turns",
            job.id,
            job.owner.user,
            self.time_since(job.since),
            count(tasks, "task"),
        );
        let (code, queue) = (ConcernCode::UserBacklog, Some(path.clone()));
        Some(Concern { queue, job: Some(job.id), ..Concern::new(code, message) })
    }
}
