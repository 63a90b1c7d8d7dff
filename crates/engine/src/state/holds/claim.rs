//! Claims: room kept for a job while its victims stop.

use std::collections::BTreeSet;
use std::ops::Index;

use allot_model::{EvictionReason, Time};

use super::{ClaimedSeat, Holds};
use crate::base::amounts::Amounts;
use crate::change::{Change, Changes};
use crate::state::ledger::KILL_WAIT;
use crate::state::shape::{Request, Seat, Seats};
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey, State};

/// Older claims have lower keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimKey {
    pub(crate) made: Time,
    age: u64,
}

/// Room for one request, on its nodes and under its queues' limits.
#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub(crate) job: JobKey,
    pub(crate) partition: PartitionKey,
    pub(crate) seats: Seats,
    pub(crate) total: Amounts,
    pub(crate) cause: Cause,
    /// When its victims are gone at the latest.
    pub(crate) due: Time,
    /// When its work has ended at the latest, if it takes the room from trials. Such a claim stands
    /// for an ordinary start, so it must not put off a reservation's forecast more than that start
    /// would.
    pub(crate) deadline: Time,
}

/// The right under which room is claimed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cause {
    pub(crate) reason: EvictionReason,
    /// The account whose guarantee covers the claim.
    pub(crate) shield: Option<AccountKey>,
    /// The highest branch for which it takes room from another.
    pub(crate) won_for: Option<AccountKey>,
}

impl Claim {
    pub(crate) fn nodes(&self) -> BTreeSet<NodeKey> {
        self.seats.iter().map(|seat| seat.node).collect()
    }
}

impl Index<ClaimKey> for Holds {
    type Output = Claim;

    fn index(&self, key: ClaimKey) -> &Claim {
        &self.claims[&key]
    }
}

impl State {
    /// Whether none of the job's claims stands for one of its requests.
    pub(crate) fn is_unclaimed(&self, job: JobKey, request: &Request) -> bool {
        request.parts.first().is_some_and(|(group, _)| self.unclaimed_tasks(job, *group) > 0)
    }

    pub(crate) fn unclaimed_tasks(&self, key: JobKey, group: usize) -> u32 {
        let (job, claims) = (&self.jobs[key], self.holds.claims_of(key));
        let waiting = job.groups[group].waiting();
        let claimed = match job.groups.len() {
            _ if job.shape.is_gang() => return if claims.is_empty() { waiting } else { 0 },
            1 => claims.len(),
            _ => claims.iter().filter(|claim| self.holds[**claim].seats[0].group == group).count(),
        };
        let under_cap = self.room_under_cap(key).saturating_sub(claims.len() as u32);
        waiting.saturating_sub(claimed as u32).min(under_cap)
    }
}

impl Holds {
    pub(crate) fn claim(&self, key: ClaimKey) -> Option<&Claim> {
        self.claims.get(&key)
    }

    /// Oldest first.
    pub(crate) fn claims(&self) -> impl ExactSizeIterator<Item = (ClaimKey, &Claim)> {
        self.claims.iter().map(|(key, claim)| (*key, claim))
    }

    pub(crate) fn claims_of(&self, job: JobKey) -> &BTreeSet<ClaimKey> {
        self.claims_by_job.get(&job).unwrap_or(&self.empty.2)
    }

    /// The claim that is first to give up on victims that will not die, and when.
    pub(crate) fn next_expiry(&self) -> Option<(Time, ClaimKey)> {
        self.expiries.first().copied()
    }

    pub(crate) fn add_claim(
        &mut self,
        claim: Claim,
        made: Time,
        changes: &mut Changes,
    ) -> ClaimKey {
        let key = ClaimKey { made, age: self.next_age() };
        self.index_claim(key, &claim);
        if let Some(last) = claim.seats.last() {
            self.partitions.of(claim.partition).last_claimed = last.node;
        }
        changes.extend(claim.nodes().into_iter().map(Change::RoomTaken));
        changes.extend([Change::ClaimMade(claim.partition, key), Change::JobUnblocked(claim.job)]);
        self.claims.insert(key, claim);
        key
    }

    pub(crate) fn remove_claim(&mut self, key: ClaimKey, changes: &mut Changes) -> Option<Claim> {
        let claim = self.unindex_claim(key)?;
        changes.extend(claim.nodes().into_iter().map(Change::RoomFreed));
        changes.extend([Change::CheckEased, Change::JobUnblocked(claim.job)]);
        Some(claim)
    }

    /// Gives a claim other devices on the same nodes.
    pub(crate) fn reseat_claim(&mut self, key: ClaimKey, seats: Seats, changes: &mut Changes) {
        if let Some(claim) = self.unindex_claim(key) {
            // If two claims had both counted on a device, moving one of them frees room.
            let moved = claim.seats.iter().zip(&seats).filter(|(old, new)| old != new);
            changes.extend(moved.map(|(_, seat)| Change::RoomFreed(seat.node)));
            let claim = Claim { seats, ..claim };
            self.index_claim(key, &claim);
            self.claims.insert(key, claim);
        }
    }

    pub(super) fn index_claim(&mut self, key: ClaimKey, claim: &Claim) {
        for Seat { group, node, devices } in claim.seats.iter().cloned() {
            let seats = &mut self.calendars.entry(node).or_default().claimed;
            let at = seats.partition_point(|seat| seat.claim <= key);
            seats.insert(at, ClaimedSeat { claim: key, job: claim.job, group, devices });
        }
        self.claims_by_job.entry(claim.job).or_default().insert(key);
        self.expiries.insert((claim.due + KILL_WAIT, key));
    }

    fn unindex_claim(&mut self, key: ClaimKey) -> Option<Claim> {
        let claim = self.claims.remove(&key)?;
        for node in claim.nodes() {
            self.change_calendar(node, |calendar| {
                calendar.claimed.retain(|seat| seat.claim != key)
            });
        }
        let own = self.claims_by_job.entry(claim.job).or_default();
        own.remove(&key);
        if own.is_empty() {
            self.claims_by_job.remove(&claim.job);
        }
        self.expiries.remove(&(claim.due + KILL_WAIT, key));
        Some(claim)
    }
}
