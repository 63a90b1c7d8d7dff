//! Where a job's next tasks can start now, or what stops them. Nothing here changes any state.

pub(crate) mod arrange;
mod fragmentation;
mod limits;
mod possible;
mod search;
mod streak;
mod usable;

use allot_model::Time;
pub(crate) use limits::{Excess, Limit, Limits, Outlook};
pub(crate) use search::Taste;
use smallvec::SmallVec;
pub(crate) use streak::Streak;

use crate::Engine;
use crate::order::FamilyKey;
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

impl Engine {
    pub(crate) fn partition_of(&self, job: JobKey) -> PartitionKey {
        self.accounts[self.jobs[job].account].partition
    }

    /// Seats for the first of a job's requests that can start, or else what blocks each.
    pub(crate) fn find_start(&self, job: JobKey) -> Result<Seats, Blockers> {
        self.find_start_in(job, None)
    }

    /// With a family, it knows that only nodes on offer to that have gained room.
    pub(crate) fn find_start_in(
        &self,
        job: JobKey,
        offered_to: Option<FamilyKey>,
    ) -> Result<Seats, Blockers> {
        let mut blockers = Blockers::new();
        for request in self.jobs[job].requests() {
            match self.find_seats_in(job, &request, offered_to) {
                Ok(seats) => return Ok(seats),
                Err(blocker) => blockers.push(blocker),
            }
        }
        Err(blockers)
    }

    pub(crate) fn find_seats(&self, job: JobKey, request: &Request) -> Result<Seats, Blocker> {
        self.find_seats_in(job, request, None)
    }

    fn find_seats_in(
        &self,
        job: JobKey,
        request: &Request,
        offered_to: Option<FamilyKey>,
    ) -> Result<Seats, Blocker> {
        let limits = self.limits_on_start(job, request);
        if !limits.is_empty() {
            return Err(Blocker::Limits(limits));
        }
        let failures = self.jobs[job].failures_of(request);
        // It tries a node on which it has not failed, then any but the last, and then any.
        let counts = [failures.len(), 1, 0];
        let first_try = 2 - failures.len().min(2);
        let seats = counts[first_try..].iter().find_map(|count| {
            self.find_seats_off(job, request, &failures[failures.len() - count..], offered_to)
        });
        seats.ok_or_else(|| match self.locality_wait_of(job) {
            Some(until) => Blocker::Locality { until },
            None => Blocker::Room,
        })
    }

    fn find_seats_off(
        &self,
        job: JobKey,
        request: &Request,
        shunned: &[NodeKey],
        offered_to: Option<FamilyKey>,
    ) -> Option<Seats> {
        let search = |partition, preferred| {
            self.search(job, request, partition, Taste { preferred, shunned }, offered_to)
        };
        // It borrows only what it would take anywhere, so not while it holds out for a node.
        if self.locality_wait_of(job).is_some() {
            return search(self.partition_of(job), true);
        }
        let prefers = !self.jobs[job].shape.prefer.is_empty();
        self.partitions_for(job).find_map(|partition| {
            prefers.then(|| search(partition, true)).flatten().or_else(|| search(partition, false))
        })
    }

    /// Its own partition, and then those that would lend it room.
    pub(crate) fn partitions_for(&self, job: JobKey) -> impl Iterator<Item = PartitionKey> {
        let home = self.partition_of(job);
        let borrows = home == self.default_partition && self.jobs[job].shape.preemptible;
        let lenders = if borrows { &self.lenders[..] } else { &[] };
        std::iter::once(home).chain(lenders.iter().copied())
    }

    /// When the job stops holding out for a preferred node, if it still does.
    pub(crate) fn locality_wait_of(&self, job: JobKey) -> Option<Time> {
        let job = &self.jobs[job];
        let until = job.since + self.scheduling.locality_wait;
        (!job.shape.prefer.is_empty() && self.now < until).then_some(until)
    }
}
