//! Keeps reservations true as nodes and queues change: their starts shift, and they time out or
//! lose their right.

use allot_model::Time;

use super::{Layout, Reservation};
use crate::Engine;
use crate::base::amounts::Share;
use crate::check::places_in;
use crate::place::arrange::all_fit;
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey};

impl Engine {
    fn holders(&self, partition: PartitionKey) -> Vec<JobKey> {
        self.partitions[partition].holders.iter().copied().collect()
    }

    pub(super) fn reservation(&self, job: JobKey) -> Option<&Reservation> {
        self.jobs[job].reservation.as_deref()
    }

    pub(crate) fn review_reservations(&mut self, partition: PartitionKey) {
        let mut next_timeout = None;
        for job in self.holders(partition) {
            let is_barred = |held: &Reservation| {
                !held.nodes.is_empty() && !self.limits_on_start(job, &held.request).is_empty()
                    || !self.check_allows_all(job, places_in(&held.nodes), &[])
            };
            if self.reservation(job).is_some_and(is_barred) {
                self.reserve_layout(job, Layout::new());
            }
            self.keep_room_under_limits(job);
            self.update_start(job);
            match self.timeout_of(job) {
                Some(timeout) if timeout <= self.now => {
                    self.jobs[job].rests_until = self.now + self.scheduling.reservation_timeout;
                    self.release_reservation(job);
                }
                Some(timeout) => next_timeout = Some(timeout.min(next_timeout.unwrap_or(timeout))),
                None => {}
            }
        }
        self.partitions[partition].next_timeout = next_timeout;
    }

    fn update_start(&mut self, job: JobKey) {
        let Some(held) = self.reservation(job) else { return };
        let (start, shortfall) = match held.nodes.is_empty() {
            true => self.quota_outlook(held),
            false if held.stale => {
                (self.layout_forecast(job, &held.nodes), self.layout_shortfall(job, &held.nodes))
            }
            false => return,
        };
        // A start that lies in the past stays put, or every round would find that it had changed.
        let start = if start <= self.now { start.min(held.start) } else { start };
        let (before, nodes) = (held.start, held.nodes.keys().copied().collect::<Vec<_>>());
        let worst = held.nodes.iter().map(|(node, groups)| self.standing(job, *node, groups)).max();
        let Some(held) = &mut self.jobs[job].reservation else { return };
        held.worst = worst.unwrap_or_default();
        if shortfall < held.shortfall || before != Time::NEVER {
            (held.shortfall, held.gained) = (shortfall, self.now);
        }
        (held.start, held.stale) = (start, false);
        if start != before && !nodes.is_empty() {
            nodes.into_iter().for_each(|node| self.offer(node));
            self.relieve(job);
            if start > before {
                self.move_if_sooner(job, None);
            }
        }
    }

    /// When the room under its accounts' limits comes, and how far short they are now.
    fn quota_outlook(&self, held: &Reservation) -> (Time, Share) {
        let wanted = &held.request.total;
        let accounts = || held.accounts.iter().map(|account| &self.accounts[*account]);
        let start =
            accounts().map(|account| self.quota_forecast(account, wanted, self.now).0).max();
        let lacking = accounts().flat_map(|account| {
            account.quotas.max.on(wanted).map(|(resource, bound)| {
                let asked = wanted.get(resource);
                (account.tally.used.get(resource) - (bound - asked), asked)
            })
        });
        (start.unwrap_or(Time::NEVER), Share::largest(lacking, 1))
    }

    fn timeout_of(&self, job: JobKey) -> Option<Time> {
        let held = self.reservation(job).filter(|held| held.start == Time::NEVER)?;
        Some(held.gained + self.scheduling.reservation_timeout)
    }

    /// Ends the reservations that a change of nodes or configuration has left without a purpose.
    pub(crate) fn release_void_reservations(&mut self, partition: PartitionKey) {
        let mut holders = self.holders(partition);
        holders.sort_by_key(|job| self.jobs[*job].arrival);
        for (index, job) in holders.into_iter().enumerate() {
            let is_allowed = index < self.scheduling.max_reservations as usize;
            if !is_allowed || self.reservation(job).is_some_and(|held| self.is_void(job, held)) {
                self.release_reservation(job);
            }
        }
    }

    fn is_void(&self, job: JobKey, held: &Reservation) -> bool {
        let shape = &self.jobs[job].shape;
        let domain = |node: &NodeKey| self.domain_of(job, *node);
        let serves = |(key, groups): (&NodeKey, &Vec<usize>)| {
            let node = &self.nodes[*key];
            shape.admits(node)
                && all_fit(&node.capacity, shape, groups)
                && held.nodes.keys().next().is_none_or(|first| domain(first) == domain(key))
        };
        let has_max = |account: &AccountKey| {
            self.accounts[*account].quotas.max.on(&held.request.total).next().is_some()
        };
        !held.nodes.iter().all(serves)
            || !held.accounts.iter().all(has_max)
            || !held.accounts.is_empty() && !self.could_ever_start(job, &held.request)
            || self.locality_wait_of(job).is_some()
    }
}
