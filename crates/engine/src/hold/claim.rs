//! Records, serves and ends claims.

use std::collections::BTreeMap;

use allot_model::{EvictionReason, PreemptFor, Time};
use smallvec::smallvec;

use crate::base::amounts::{Amounts, Resource};
use crate::base::room::Room;
use crate::change::Change;
use crate::check::{Purpose, places_of};
use crate::jobs::Basis;
use crate::place::{self, Bound, Limit, Outlook};
use crate::state::holds::{Asker, Cause, Claim, ClaimKey, Usable};
use crate::state::shape::{Seat, Seats};
use crate::state::{AccountKey, JobKey, NodeKey, PartitionKey, State};
use crate::{Decision, Engine};

impl Engine {
    /// A gang has one claim for all its seats. Other tasks have one each, and start one by one.
    pub(crate) fn claim(&mut self, job: JobKey, seats: Seats, cause: Cause) {
        let is_held = |node| self.state.holds.calendar(node).claimed_by(job).next().is_some();
        let nodes: BTreeMap<_, _> =
            seats.iter().map(|seat| (seat.node, is_held(seat.node))).collect();
        let (now, due) = (self.state.now, self.state.now + self.state.scheduling.grace_period);
        if self.state.jobs[job].shape.is_gang() {
            self.record_claim(job, seats, cause, now, due);
        } else {
            for seat in seats {
                self.record_claim(job, smallvec![seat], cause, now, due);
            }
        }
        for (node, renewed) in nodes {
            self.announce_claims(job, node, renewed);
        }
        self.release_reservation(job);
        self.changes.push(Change::JobServed(job));
    }

    pub(crate) fn record_claim(
        &mut self,
        job: JobKey,
        seats: Seats,
        cause: Cause,
        made: Time,
        due: Time,
    ) {
        let partition = self.state.partition_of(job);
        let State { holds, ledger, jobs, queues, .. } = &mut self.state;
        let mut total = Amounts::default();
        for seat in &seats {
            total += &jobs[job].shape.asks[seat.group];
        }
        let is_backfill = cause.reason == EvictionReason::Backfill;
        let deadline = if is_backfill { jobs[job].shape.deadline(due) } else { Time::NEVER };
        let claim = Claim { job, partition, seats, total: total.clone(), cause, due, deadline };
        let key = holds.add_claim(claim, made, &mut self.changes);
        ledger.promise(key, (job, &jobs[job]), (total, deadline), queues, &mut self.changes);
    }

    pub(crate) fn release_claim(&mut self, key: ClaimKey) {
        let Some(claim) = self.state.holds.remove_claim(key, &mut self.changes) else { return };
        self.state.ledger.drop_promise(key, &self.state.queues, &mut self.changes);
        for node in claim.nodes() {
            self.announce_claims(claim.job, node, true);
        }
    }

    /// Tells the driver all that a job now claims on a node.
    fn announce_claims(&mut self, key: JobKey, node: NodeKey, renewed: bool) {
        let job = &self.state.jobs[key];
        let mut tasks = vec![0; job.groups.len()];
        let mut oldest = None;
        for seat in self.state.holds.calendar(node).claimed_by(key) {
            tasks[seat.group] += 1;
            oldest.get_or_insert((seat.claim.made, self.state.holds[seat.claim].cause));
        }
        let node = self.state.nodes[node].spec.name.clone();
        let decision = match oldest {
            None => Decision::Released { job: job.id, node: Some(node) },
            Some((made, Cause { reason, shield, won_for })) => {
                let [shield, won_for] =
                    [shield, won_for].map(|at| Some(self.state.queues.path_of(at?).clone()));
                let claim = crate::Claim { node, made, tasks, reason, shield, won_for };
                Decision::Claimed { job: job.id, claim, renewed }
            }
        };
        self.log.push(decision);
    }

    /// Starts, oldest first, each claim whose room has come. Returns false if the bound on work cut
    /// that short.
    pub(crate) fn serve_claims(&mut self, partition: PartitionKey) -> bool {
        self.wake();
        let until = self.state.work.get() + self.state.thresholds.work_per_scan;
        while self.state.work.get() <= until {
            if let Some(key) = self.agenda.of(partition).due_claims.pop_first() {
                self.serve_claim(partition, key);
                continue;
            }
            let Some((bound, key)) = self.agenda.of(partition).held_back.take_next() else {
                return true;
            };
            // The oldest claim under a bound keeps its room there, so the rest wait while it does.
            if self.serve_claim(partition, key).is_some_and(|own| Some(own) == bound) {
                self.agenda.of(partition).held_back.pass_over();
            }
        }
        false
    }

    /// Starts the claim if it can. Returns the bound that holds it back, if one does.
    fn serve_claim(&mut self, partition: PartitionKey, key: ClaimKey) -> Option<Bound> {
        let claim = self.state.holds.claim(key)?;
        let seats = self.seats_now(key, claim)?;
        if self.meets_window(claim) {
            self.release_claim(key);
            return None;
        }
        let limits = place::limits(&self.state, claim.job, &claim.total, Outlook::Claim(key));
        if limits.is_empty()
            && self.state.check_allows_all(claim.job, places_of(&seats), Purpose::Start)
        {
            self.start(claim.job, seats, Basis::Claim(key, claim.cause));
            return None;
        }
        let bound = limits.first().and_then(Limit::bound);
        self.agenda.of(partition).held_back.insert(bound.clone(), key);
        bound
    }

    fn meets_window(&self, Claim { job, seats, .. }: &Claim) -> bool {
        let starts = (self.state.now, self.state.now);
        seats.iter().any(|seat| self.state.window_in_the_way(*job, seat.node, starts).is_some())
    }

    /// The claim's own seats if they are free, or else other devices on its nodes that no claim
    /// counts on.
    fn seats_now(&self, key: ClaimKey, claim: &Claim) -> Option<Seats> {
        let beside =
            |node, asker| Usable::on(&self.state, node, asker).beside_trials().into_owned();
        if self.seats_fit(claim, |node| beside(node, Asker::DueClaim(key))) {
            return Some(claim.seats.clone());
        }
        let mut rooms = BTreeMap::new();
        let reseat = |&Seat { group, node, .. }: &Seat| {
            let room = rooms.entry(node).or_insert_with(|| beside(node, Asker::MovingClaim(key)));
            let ask = &self.state.jobs[claim.job].shape.asks[group];
            room.fits(ask).then(|| Seat { group, node, devices: room.seat(ask) })
        };
        claim.seats.iter().map(reseat).collect()
    }

    fn seats_fit(&self, claim: &Claim, room_on: impl Fn(NodeKey) -> Room) -> bool {
        let mut rooms = BTreeMap::new();
        claim.seats.iter().all(|Seat { group, node, devices }| {
            let room = rooms.entry(*node).or_insert_with(|| room_on(*node));
            let ask = &self.state.jobs[claim.job].shape.asks[*group];
            let fits = room.fits_on(ask, devices);
            room.take(ask, devices);
            fits
        })
    }

    /// What a claim may count on, once all that is stopping on the node has gone.
    fn room_coming(&self, claim: ClaimKey, node: NodeKey) -> Room {
        Usable::on(&self.state, node, Asker::Claim(claim)).once_vacated()
    }

    /// Ends, youngest first, the claims that a change of nodes or configuration has undone.
    pub(crate) fn release_void_claims(&mut self, partition: PartitionKey) {
        let claims = self.state.holds.claims().filter(|(_, claim)| claim.partition == partition);
        let claims: Vec<_> = claims.map(|(key, _)| key).collect();
        for key in &claims {
            self.reseat_claim(*key);
        }
        for key in claims.into_iter().rev() {
            if self.claim_stands(key) {
                self.agenda.of(partition).due_claims.insert(key);
            } else {
                self.release_claim(key);
            }
        }
    }

    /// Chooses a claim's devices again if they are taken: a node may lose one, and after a restart
    /// a claim comes back before some of the work around it.
    fn reseat_claim(&mut self, key: ClaimKey) {
        let Some(claim) = self.state.holds.claim(key) else { return };
        let (shape, mut seats) = (self.state.jobs[claim.job].shape.clone(), claim.seats.clone());
        let mut rooms = BTreeMap::new();
        for Seat { group, node, devices } in &mut seats {
            let older = || self.room_coming(key, *node);
            let room = rooms.entry(*node).or_insert_with(older);
            let ask = &shape.asks[*group];
            if !room.has_devices(ask, devices) {
                *devices = room.choose_devices(ask);
            }
            room.take(ask, devices);
        }
        self.state.holds.reseat_claim(key, seats, &mut self.changes);
    }

    fn claim_stands(&self, key: ClaimKey) -> bool {
        let claim = &self.state.holds[key];
        let job = &self.state.jobs[claim.job];
        let queue = &self.state.queues[self.state.queues.account(job.account).queue];
        let is_covered = |shield: AccountKey| {
            self.state.queues.account(shield).quotas.guaranteed.cover(&claim.total, |_| 0)
        };
        let has_right = match claim.cause.reason {
            EvictionReason::Reclaim | EvictionReason::Backfill | EvictionReason::Window => true,
            EvictionReason::FairShare => queue.preempts_for(PreemptFor::FairShare),
            EvictionReason::Priority => {
                job.shape.is_critical || queue.preempts_for(PreemptFor::Priority)
            }
            EvictionReason::Guarantee => {
                queue.preempts_for(PreemptFor::Guarantee)
                    && claim.cause.shield.is_none_or(is_covered)
            }
        };
        let domain = |seat: &Seat| job.shape.domain_of(&self.state.nodes[seat.node]);
        let admits = |seat: &Seat| {
            job.shape.admits(&self.state.nodes[seat.node])
                && domain(seat) == domain(&claim.seats[0])
        };
        // Slots come and go for a while after a restart. A claim waits for them until it expires.
        let room_on = |node| {
            let mut room = self.room_coming(key, node);
            room.amounts.set(&Resource::SLOT, u32::MAX.into());
            room
        };
        has_right
            && !self.meets_window(claim)
            && claim.seats.iter().all(admits)
            && self.seats_fit(claim, room_on)
            && self.state.check_allows_all(
                claim.job,
                places_of(&claim.seats),
                Purpose::OldClaim(&self.state.with_leaving(std::iter::empty())),
            )
            && place::limits(&self.state, claim.job, &claim.total, Outlook::Promised(Some(key)))
                .is_empty()
    }
}
