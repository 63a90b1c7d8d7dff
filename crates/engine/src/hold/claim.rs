//! Records, serves and ends claims.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{EvictionReason, PreemptFor, Time};

use super::{Cause, Claim, ClaimKey};
use crate::base::amounts::{Amounts, Resource};
use crate::base::room::Room;
use crate::check::places_of;
use crate::place::Outlook;
use crate::state::attempt::KILL_WAIT;
use crate::state::node::ClaimedSeat;
use crate::state::shape::{Seat, Seats};
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey};
use crate::{Decision, Engine};

fn nodes_of(seats: &[Seat]) -> BTreeSet<NodeKey> {
    seats.iter().map(|seat| seat.node).collect()
}

impl Engine {
    pub(crate) fn claim(&mut self, job: JobKey, seats: Seats, cause: Cause) {
        let is_held = |node: NodeKey| self.nodes[node].claimed.iter().any(|seat| seat.job == job);
        let nodes: Vec<_> = nodes_of(&seats).into_iter().map(|n| (n, is_held(n))).collect();
        self.record_claim(job, seats, cause, self.now, self.now + self.scheduling.grace_period);
        nodes.into_iter().for_each(|(node, renewed)| self.announce_claims(job, node, renewed));
        self.release_reservation(job);
        self.stop_passing_over(job);
    }

    pub(crate) fn record_claim(
        &mut self,
        job: JobKey,
        seats: Seats,
        cause: Cause,
        made: Time,
        due: Time,
    ) {
        let key = ClaimKey { made, turn: self.next_hold_age() };
        let mut total = Amounts::default();
        for Seat { group, node, devices } in seats.iter().cloned() {
            total += &self.jobs[job].shape.asks[group];
            self.nodes[node].claimed.push(ClaimedSeat { claim: key, job, group, devices });
            self.touch_node(node);
        }
        self.post_claimed(job, &total, 1);
        self.claims.insert(key, Claim { job, seats, total, cause, due });
        self.claim_expiries.insert((due + KILL_WAIT, key));
        self.change_activity(job, |job| job.claims.extend([key]));
        let partition = self.partition_of(job);
        self.partitions[partition].due_claims.insert(key);
        self.refile_holder(job);
    }

    pub(crate) fn release_claim(&mut self, key: ClaimKey) {
        let Some(Claim { job, seats, total, due, .. }) = self.claims.remove(&key) else { return };
        self.claim_expiries.remove(&(due + KILL_WAIT, key));
        self.post_claimed(job, &total, -1);
        self.change_activity(job, |job| {
            job.claims.remove(&key);
        });
        for node in nodes_of(&seats) {
            self.nodes[node].claimed.retain(|seat| seat.claim != key);
            self.announce_claims(job, node, true);
            self.touch_node(node);
            self.offer(node);
        }
        self.relieve(job);
        self.recheck();
        self.refile_holder(job);
    }

    /// Tells the driver all that a job now claims on a node.
    fn announce_claims(&mut self, key: JobKey, node: NodeKey, renewed: bool) {
        let (job, node) = (&self.jobs[key], &self.nodes[node]);
        let mut tasks = vec![0; job.groups.len()];
        let mut oldest = None;
        for seat in node.claimed.iter().filter(|seat| seat.job == key) {
            tasks[seat.group] += 1;
            oldest.get_or_insert((seat.claim.made, self.claims[&seat.claim].cause));
        }
        let node = node.spec.name.clone();
        let decision = match oldest {
            None => Decision::Released { job: job.id, node: Some(node) },
            Some((made, Cause { reason, shield, won_for })) => {
                let [shield, won_for] = [shield, won_for].map(|at| Some(self.path_of(at?).clone()));
                let claim = crate::Claim { node, made, tasks, reason, shield, won_for };
                Decision::Claimed { job: job.id, claim, renewed }
            }
        };
        self.log.push(decision);
    }

    /// The claim that a job lets go of when a task of `group` starts elsewhere.
    pub(crate) fn spare_claim(&self, job: JobKey, group: usize) -> Option<ClaimKey> {
        let is_for_group =
            |key: &&ClaimKey| self.claims[*key].seats.iter().any(|s| s.group == group);
        let mut claims = self.jobs[job].claims.iter().filter(is_for_group).copied();
        // Under a limit the start uses the room of its oldest claim, or it would delay other jobs'.
        if self.accounts[self.jobs[job].account].limited {
            claims.next()
        } else {
            claims.next_back()
        }
    }

    /// Starts, oldest first, each claim whose room has come.
    pub(crate) fn serve_claims(&mut self, partition: PartitionKey) {
        let mut held_back = BTreeSet::new();
        while let Some(key) = self.partitions[partition].due_claims.pop_first() {
            let Some(claim) = self.claims.get(&key) else { continue };
            let Some(seats) = self.seats_now(key, claim) else { continue };
            if self.limits(claim.job, &claim.total, Outlook::Claim(key)).is_empty()
                && self.check_allows_all(claim.job, places_of(&seats), &[])
            {
                self.start(claim.job, seats, Some(key), Some(claim.cause));
            } else {
                // Its victims are on other nodes, whose offers do not reach it.
                held_back.insert(key);
            }
        }
        self.partitions[partition].due_claims = held_back;
    }

    /// Its own seats if they are free, or else other devices there that no claim counts on.
    fn seats_now(&self, key: ClaimKey, claim: &Claim) -> Option<Seats> {
        let beside = |node: NodeKey, counts: &dyn Fn(&ClaimedSeat) -> bool| {
            self.unclaimed_room(&self.nodes[node], counts).into_owned()
        };
        if self.seats_fit(claim, |node| beside(node, &|seat| seat.claim < key)) {
            return Some(claim.seats.clone());
        }
        let mut rooms = BTreeMap::new();
        let reseat = |&Seat { group, node, .. }: &Seat| {
            let room = rooms.entry(node).or_insert_with(|| beside(node, &|seat| seat.claim != key));
            let ask = &self.jobs[claim.job].shape.asks[group];
            room.fits(ask).then(|| Seat { group, node, devices: room.seat(ask) })
        };
        claim.seats.iter().map(reseat).collect()
    }

    fn seats_fit(&self, claim: &Claim, room_on: impl Fn(NodeKey) -> Room) -> bool {
        let mut rooms = BTreeMap::new();
        claim.seats.iter().all(|Seat { group, node, devices }| {
            let room = rooms.entry(*node).or_insert_with(|| room_on(*node));
            let ask = &self.jobs[claim.job].shape.asks[*group];
            let fits = room.fits_on(ask, devices);
            room.take(ask, devices);
            fits
        })
    }

    /// A node's room once its stopping work has gone and the claims that `counts` are served.
    pub(crate) fn promised_room(
        &self,
        key: NodeKey,
        counts: impl Fn(&ClaimedSeat) -> bool,
    ) -> Room {
        let node = &self.nodes[key];
        let mut room = self.unclaimed_room(node, counts).into_owned();
        let attempts = node.attempts.iter().map(|(_, attempt)| &self.attempts[*attempt]);
        for attempt in attempts.filter(|attempt| attempt.is_leaving()).take(node.leaving as usize) {
            room.give(self.ask_of(attempt), &attempt.seat.devices);
        }
        room
    }

    /// Ends, youngest first, the claims that a change of nodes or configuration has undone.
    pub(crate) fn release_void_claims(&mut self, partition: PartitionKey) {
        let claims =
            self.claims.iter().filter(|(_, claim)| self.partition_of(claim.job) == partition);
        let claims: Vec<_> = claims.map(|(key, _)| *key).collect();
        claims.iter().for_each(|key| self.reseat_claim(*key));
        for key in claims.into_iter().rev() {
            if self.claim_stands(key) {
                self.partitions[partition].due_claims.insert(key);
            } else {
                self.release_claim(key);
            }
        }
    }

    /// Chooses a claim's devices again if they are taken: a node may lose one, and after a restart
    /// a claim comes back before some of the work around it.
    fn reseat_claim(&mut self, key: ClaimKey) {
        let Some(claim) = self.claims.get(&key) else { return };
        let (shape, mut seats) = (self.jobs[claim.job].shape.clone(), claim.seats.clone());
        let mut rooms = BTreeMap::new();
        for Seat { group, node, devices } in &mut seats {
            let older = || self.promised_room(*node, |seat| seat.claim < key);
            let room = rooms.entry(*node).or_insert_with(older);
            let ask = &shape.asks[*group];
            if !room.has_devices(ask, devices) {
                *devices = room.choose_devices(ask);
            }
            room.take(ask, devices);
        }
        for node in rooms.keys() {
            let held = self.nodes[*node].claimed.iter_mut().filter(|seat| seat.claim == key);
            for (held, seat) in held.zip(seats.iter().filter(|seat| seat.node == *node)) {
                held.devices.clone_from(&seat.devices);
            }
        }
        self.claims.entry(key).and_modify(|claim| claim.seats = seats);
    }

    /// Whether its nodes will have its room once all that is stopping there has gone.
    pub(crate) fn has_room_coming(&self, key: ClaimKey) -> bool {
        self.seats_fit(&self.claims[&key], |node| self.promised_room(node, |seat| seat.claim < key))
    }

    fn claim_stands(&self, key: ClaimKey) -> bool {
        let claim = &self.claims[&key];
        let job = &self.jobs[claim.job];
        let queue = &self.queues[self.accounts[job.account].queue];
        let is_covered =
            |shield: AccountKey| self.accounts[shield].quotas.guaranteed.cover(&claim.total, |_| 0);
        let has_right = match claim.cause.reason {
            EvictionReason::Reclaim => true,
            EvictionReason::FairShare => queue.preempts_for(PreemptFor::FairShare),
            EvictionReason::Priority => queue.preempts_for(PreemptFor::Priority),
            EvictionReason::Guarantee => {
                queue.preempts_for(PreemptFor::Guarantee)
                    && claim.cause.shield.is_none_or(is_covered)
            }
        };
        let spec = |seat: &Seat| &self.nodes[seat.node].spec;
        let domain = |seat: &Seat| spec(seat).labels.get(job.shape.same.as_ref()?);
        let admits = |seat: &Seat| {
            job.shape.admits(&self.nodes[seat.node]) && domain(seat) == domain(&claim.seats[0])
        };
        // Slots come and go for a while after a restart. A claim waits for them until it expires.
        let room_on = |node| {
            let mut room = self.promised_room(node, |seat| seat.claim < key);
            room.amounts.set(&Resource::SLOT, u32::MAX.into());
            room
        };
        has_right
            && claim.seats.iter().all(admits)
            && self.seats_fit(claim, room_on)
            && self.check_allows_all(
                claim.job,
                places_of(&claim.seats),
                &self.with_leaving(std::iter::empty()),
            )
            && self.limits(claim.job, &claim.total, Outlook::Promised(Some(key))).is_empty()
    }
}
