//! Keeps reservations true as nodes and queues change: their starts shift, and they time out or
//! lose their right.

use allot_model::Time;

use super::choose;
use crate::Engine;
use crate::base::amounts::Share;
use crate::check::{Purpose, places_in};
use crate::place::{self, all_fit};
use crate::state::holds::{Layout, Outlook, Reservation};
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey, State};

impl Engine {
    fn holders(&self, partition: PartitionKey) -> Vec<JobKey> {
        self.state.holds.in_partition(partition).jobs.iter().copied().collect()
    }

    /// Looks again at the reservations whose nodes or limits have changed, and ends stalled ones.
    pub(crate) fn review_reservations(&mut self, partition: PartitionKey) {
        self.wake();
        let mut doubted = self.state.holds.take_doubted(partition);
        // Nothing says when the driver's check would answer otherwise.
        if self.state.checker.is_present() {
            doubted.extend(self.holders(partition));
        }
        for job in doubted {
            let is_barred = |held: &Reservation| {
                !held.nodes.is_empty()
                    && !place::limits_on_start(&self.state, job, &held.request).is_empty()
                    || !self.state.check_allows_all(
                        job,
                        places_in(&held.nodes),
                        Purpose::Reservation,
                    )
            };
            if self.state.holds.reservation(job).is_some_and(is_barred) {
                self.reserve_layout(job, Layout::new());
            }
            self.keep_room_under_maxes(job);
            if self.update_outlook(job) {
                self.move_if_sooner(job, None);
            }
        }
        while let Some((_, job)) = self.first_timeout(partition).filter(|it| it.0 <= self.state.now)
        {
            self.state.jobs.change(job, &mut self.changes).rests_until =
                self.state.now + self.state.scheduling.reservation_timeout;
            self.release_reservation(job);
        }
        self.agenda.of(partition).next_timeout = self.first_timeout(partition).map(|(at, _)| at);
    }

    /// Each reservation that a budget binds, and when that budget will be spent if all that runs
    /// goes on.
    pub(crate) fn budgeted_reservations(&self) -> impl Iterator<Item = (JobKey, Time)> {
        let state = &self.state;
        let held = state.holds.reservations().take_while(|_| state.queues.has_budgets());
        held.filter_map(|(job, it)| {
            Some((job, place::budget_runs_out(state, job, &it.request.total)?))
        })
    }

    fn first_timeout(&self, partition: PartitionKey) -> Option<(Time, JobKey)> {
        let (since, job) = self.state.holds.in_partition(partition).stalled.first()?;
        Some((*since + self.state.scheduling.reservation_timeout, *job))
    }

    /// Returns whether its nodes will serve the job later than was thought.
    pub(super) fn update_outlook(&mut self, job: JobKey) -> bool {
        let Some(held) = self.state.holds.reservation(job) else { return false };
        let (start, shortfall) = match held.nodes.is_empty() {
            true => self.max_outlook(held),
            false if held.is_stale => (
                place::layout_forecast(&self.state, job, &held.nodes),
                choose::layout_shortfall(&self.state, job, &held.nodes),
            ),
            false => return false,
        };
        // A start that lies in the past stays put, or every round would find that it had changed.
        let start = if start <= self.state.now { start.min(held.start) } else { start };
        let is_later = start > held.start && !held.nodes.is_empty();
        let each = held
            .nodes
            .iter()
            .map(|(node, groups)| choose::standing(&self.state, job, *node, groups));
        let outlook = Outlook { start, shortfall, worst: each.max().unwrap_or_default() };
        let State { holds, jobs, now, .. } = &mut self.state;
        holds.set_outlook((job, &jobs[job]), outlook, *now, &mut self.changes);
        is_later
    }

    /// When the room under its accounts' limits comes, and how far short they are now.
    fn max_outlook(&self, held: &Reservation) -> (Time, Share) {
        let wanted = &held.request.total;
        let accounts = || held.accounts.iter().copied();
        let start = accounts()
            .map(|at| place::max_forecast(&self.state, at, wanted, self.state.now).0)
            .max();
        let lacking = accounts().flat_map(|account| {
            self.state.queues.account(account).quotas.max.on(wanted).map(
                move |(resource, bound)| {
                    let asked = wanted.get(resource);
                    (
                        self.state.ledger.tally(account, None).used.get(resource) - (bound - asked),
                        asked,
                    )
                },
            )
        });
        (start.unwrap_or(Time::NEVER), Share::largest(lacking, 1))
    }

    /// Ends the reservations that a change of nodes or configuration has left without a purpose.
    pub(crate) fn release_void_reservations(&mut self, partition: PartitionKey) {
        let mut holders = self.holders(partition);
        holders.sort_by_key(|job| self.state.jobs[*job].arrival);
        for (index, job) in holders.into_iter().enumerate() {
            let is_allowed = index < self.state.scheduling.max_reservations as usize;
            if !is_allowed
                || self.state.holds.reservation(job).is_some_and(|held| self.is_void(job, held))
            {
                self.release_reservation(job);
            }
        }
    }

    fn is_void(&self, job: JobKey, held: &Reservation) -> bool {
        let shape = &self.state.jobs[job].shape;
        let domain = |node: &NodeKey| shape.domain_of(&self.state.nodes[*node]);
        let serves = |(key, groups): (&NodeKey, &Vec<usize>)| {
            let node = &self.state.nodes[*key];
            shape.admits(node)
                && all_fit(&node.capacity, shape, groups)
                && held.nodes.keys().next().is_none_or(|first| domain(first) == domain(key))
        };
        let has_max = |account: &AccountKey| {
            self.state.queues.account(*account).quotas.max.on(&held.request.total).next().is_some()
        };
        !held.nodes.iter().all(serves)
            || !held.accounts.iter().all(has_max)
            || !held.accounts.is_empty() && !self.could_ever_start(job, &held.request)
            || place::locality_wait_of(&self.state, job).is_some()
    }
}
