//! Each claim's next write, which follows from how its pods stand.
//!
//! A claim is reserved for the pods that hold it, and given up by those that have lost their seats.
//! So what an earlier leader left half done is undone like anything else.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{AttemptId, Name, Span, Time};

use super::Links;
use crate::devices::{Claims, Hold, MAX_CONSUMERS};
use crate::names::PodId;
use crate::object::{Change, Consumer, DeviceClaim, Table};
use crate::scheduler::{Scheduler, Timer};
use crate::write::{Action, ClaimChange, Refusal, Target};

/// A claim that has not been deallocated this long after its last pod counts as taken.
const FADE_FOR: Span = Span::from_seconds(60);
/// A write that got no answer may take effect until then. The API server gives up after a minute.
const DOUBT_FOR: Span = Span::from_seconds(120);
const RETRY_AFTER: Span = Span::from_seconds(1);
const RETRY_REFUSED_AFTER: Span = Span::from_seconds(10);

/// A claim that our pods name, or lately did.
#[derive(Default)]
pub(super) struct ClaimUse {
    users: BTreeSet<PodId>,
    holders: BTreeMap<PodId, Option<AttemptId>>,
    /// The pods that are charged for it and have their room.
    payers: BTreeSet<PodId>,
    /// The uids of pods that have ended, for which it may still be reserved.
    departed: BTreeSet<Name>,
    fades_since: Option<Time>,
    /// Someone has taken the finalizer off. It is put back, or nothing would deallocate the claim.
    pub(super) has_lost_finalizer: bool,
    /// Its last write, until that has been answered and the watch shows a later version.
    last_write: Option<LastWrite>,
}

struct LastWrite {
    version: String,
    allocates: bool,
    releases: bool,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    UnderWay,
    Done,
    Unknown(Time),
    Refused(Time),
}

/// Who a claim is reserved for.
enum Party {
    /// A pod of ours that holds it.
    Holder,
    /// A pod of ours that has lost its seat.
    Unseated(PodId),
    Departed,
    Other,
}

impl ClaimUse {
    pub(super) fn users(&self) -> impl Iterator<Item = PodId> {
        self.users.iter().copied()
    }

    pub(super) fn payers(&self) -> impl Iterator<Item = PodId> {
        self.payers.iter().copied()
    }

    pub(super) fn note_departure(&mut self, uid: &Name) {
        self.departed.insert(uid.clone());
    }

    /// With no links the pod is taken out. Returns whether the other pods' charges may change.
    pub(super) fn record(&mut self, id: PodId, links: Option<&Links>, key: &Name) -> bool {
        let outline = |it: &Self| (it.users.len() > 1, it.payers.is_empty());
        let before = outline(self);
        self.users.remove(&id);
        self.holders.remove(&id);
        self.payers.remove(&id);
        if let Some(Links { paid, attempt, is_bound, holds, .. }) = links {
            self.users.insert(id);
            if *holds {
                self.holders.insert(id, *attempt);
            }
            if paid.contains(key) && (*is_bound || attempt.is_some()) {
                self.payers.insert(id);
            }
        }
        outline(self) != before || links.is_none() && self.payers.is_empty()
    }

    /// Whether it may no longer be reserved for a pod for which the watch shows that it is.
    pub(super) fn may_lose_pods(&self) -> bool {
        let last = self.last_write.as_ref();
        last.is_some_and(|last| last.releases && !matches!(last.fate, Fate::Refused(_)))
    }
}

impl Scheduler {
    pub(in crate::scheduler) fn hear_of_device_claims(&mut self, change: Change<DeviceClaim>) {
        match change {
            Change::Put(claim) => self.show_claim(&claim.metadata.key(), Some(*claim)),
            Change::Gone(claim) => self.show_claim(&claim.metadata.key(), None),
            Change::All(claims) => {
                let listed: Table<_> =
                    claims.into_iter().map(|it| (it.metadata.key(), it)).collect();
                let known = Vec::from_iter(self.rules.lock().devices.claims.keys().cloned());
                for gone in known.iter().filter(|key| !listed.contains_key(*key)) {
                    self.show_claim(gone, None);
                }
                for (key, claim) in listed {
                    self.show_claim(&key, Some(claim));
                }
            }
        }
    }

    fn show_claim(&mut self, key: &Name, claim: Option<DeviceClaim>) {
        let uid = |claims: &Claims| claims.get(key).map(|claim| claim.metadata.uid.clone());
        let before = uid(&self.rules.lock().devices.claims);
        self.guard_claim(key, claim.as_ref());
        self.change_claim(key, |claims| claims.show(key, claim));
        let Some(used) = self.device_users.claims.get(key) else { return };
        self.agenda.pods.extend(used.users());
        if before != uid(&self.rules.lock().devices.claims) {
            // The seats of these pods were found for an earlier claim of the same name.
            let is_choosing = |id: &PodId| {
                let user = &self.device_users.pods[id];
                user.seat.is_some() && !user.links.holds
            };
            for id in Vec::from_iter(used.users().filter(is_choosing)) {
                self.release(id);
            }
        }
        self.review_hold(key);
    }

    /// Tells all whom it concerns if that changes the claim's devices.
    pub(super) fn change_claim(&mut self, key: &Name, change: impl FnOnce(&mut Claims)) {
        let devices = &mut self.rules.lock().devices;
        let before = devices.claims.devices_of(key).to_vec();
        let mut rivals = Vec::from_iter(devices.claims.rivals(key).cloned());
        change(&mut devices.claims);
        if before != devices.claims.devices_of(key) {
            rivals.extend(devices.claims.rivals(key).cloned());
            self.agenda.nodes.extend(devices.nodes_of(&before));
            self.agenda.nodes.extend(devices.nodes_of(devices.claims.devices_of(key)));
            self.device_users.wake(&rivals, &mut self.agenda);
            self.device_users.note_change(self.now, &mut self.agenda, &mut self.timers);
        }
    }

    /// A pod that a claim is reserved for, and that the first list lacks, has ended.
    pub(super) fn recover_device_claims(&mut self) {
        let mut keys = Vec::new();
        let rules = self.rules.lock();
        for claim in rules.devices.claims.keys().filter_map(|key| rules.devices.claims.get(key)) {
            let is_gone =
                |it: &&Consumer| &*it.resource == "pods" && !self.ids_by_uid.contains_key(&it.uid);
            for Consumer { uid, .. } in claim.reserved_for.iter().filter(is_gone) {
                keys.push(claim.metadata.key());
                self.device_users
                    .claims
                    .entry(claim.metadata.key())
                    .or_default()
                    .note_departure(uid);
            }
        }
        drop(rules);
        for key in &keys {
            self.review_hold(key);
        }
    }

    fn party(&self, used: &ClaimUse, Consumer { uid, .. }: &Consumer) -> Party {
        match self.ids_by_uid.get(uid) {
            Some(id) if used.holders.contains_key(id) => Party::Holder,
            Some(id) if used.users.contains(id) && self.pods[id].pod.node.is_none() => {
                Party::Unseated(*id)
            }
            None if used.departed.contains(uid) => Party::Departed,
            _ => Party::Other,
        }
    }

    /// Tells the rules what keeps the claim's devices from others.
    pub(super) fn review_hold(&mut self, key: &Name) {
        self.agenda.device_claims.insert(key.clone());
        let mut hold = self.hold_on(key);
        let Some(used) = self.device_users.claims.get_mut(key) else { return };
        let is_planned = self.rules.lock().devices.claims.plan(key).is_some();
        if hold == Hold::Fading && !is_planned {
            let until = *used.fades_since.get_or_insert(self.now) + FADE_FOR;
            let otherwise = if used.users.is_empty() { Hold::Foreign } else { Hold::Lasting(0) };
            if self.has_come(until, Timer::DeviceClaim(key.clone())) {
                hold = otherwise;
            }
        } else {
            used.fades_since = None;
        }
        let devices = &mut self.rules.lock().devices;
        let before = devices.claims.set_hold(key, hold.clone());
        let crosses = |state: Hold| (before == state) != (hold == state);
        self.agenda.recheck |= before != hold;
        if crosses(Hold::Foreign) {
            self.agenda.nodes.extend(devices.nodes_of(devices.claims.devices_of(key)));
        }
        if crosses(Hold::Fading) {
            let concerned = devices.claims.rivals(key).chain([key]);
            self.device_users.wake(&Vec::from_iter(concerned.cloned()), &mut self.agenda);
            self.device_users.note_change(self.now, &mut self.agenda, &mut self.timers);
        }
    }

    fn hold_on(&self, key: &Name) -> Hold {
        let claims = &self.rules.lock().devices.claims;
        let (Some(used), Some(claim)) = (self.device_users.claims.get(key), claims.get(key)) else {
            return Hold::Foreign;
        };
        let parties = claim.reserved_for.iter().map(|consumer| self.party(used, consumer));
        let others = parties.filter(|party| matches!(party, Party::Other)).count();
        let is_planned = claims.plan(key).is_some();
        // The controller deallocates only a claim with the finalizer, and only as its last pod ends.
        let ends_with_ours = others == 0 && (is_planned || claim.has_finalizer);
        let was_reserved = is_planned || !claim.reserved_for.is_empty();
        match used.holders.values().copied().collect::<Option<Vec<_>>>() {
            Some(attempts) if ends_with_ours && !attempts.is_empty() => Hold::Attempts(attempts),
            Some(_) if ends_with_ours && was_reserved => Hold::Fading,
            _ if used.users.is_empty() => Hold::Foreign,
            _ => Hold::Lasting(others + used.holders.len()),
        }
    }

    pub(in crate::scheduler) fn attend_to_device_claim(&mut self, key: &Name) {
        self.review_hold(key);
        self.agenda.device_claims.remove(key);
        let Some(used) = self.device_users.claims.get_mut(key) else { return };
        let rules = self.rules.lock();
        let (claim, is_planned) =
            (rules.devices.claims.get(key), rules.devices.claims.plan(key).is_some());
        let version = claim.map(|claim| &claim.metadata.resource_version.0);
        let is_past =
            |it: &mut LastWrite| it.fate != Fate::UnderWay && Some(&it.version) != version;
        if used.last_write.take_if(is_past).is_some() {
            self.agenda.pods.extend(used.holders.keys());
        }
        if used.last_write.is_none() {
            let mut reserved = BTreeSet::new();
            reserved.extend(claim.iter().flat_map(|it| &it.reserved_for).map(|it| &it.uid));
            used.departed.retain(|uid| reserved.contains(uid));
        }
        drop(rules);
        let last = used.last_write.as_ref().map(|last| (last.fate, last.allocates));
        let is_abandoned = is_planned && used.holders.is_empty();
        let next_at = match last {
            Some((Fate::UnderWay | Fate::Done, _)) => return,
            Some((Fate::Unknown(at), true)) if is_abandoned => at + DOUBT_FOR,
            Some(_) if is_abandoned => self.now,
            Some((Fate::Unknown(at), _)) => at + RETRY_AFTER,
            Some((Fate::Refused(at), _)) => at + RETRY_REFUSED_AFTER,
            None => self.now,
        };
        if !self.has_come(next_at, Timer::DeviceClaim(key.clone())) {
            return;
        }
        if is_abandoned {
            self.change_claim(key, |claims| claims.drop_plan(key));
            self.review_hold(key);
        } else {
            self.write_to_claim(key);
        }
    }

    fn write_to_claim(&mut self, key: &Name) {
        let write = self.next_change(key);
        let is_reserved =
            self.rules.lock().devices.claims.get(key).is_some_and(|it| !it.reserved_for.is_empty());
        let Some(used) = self.device_users.claims.get_mut(key) else { return };
        match (write, used.users.first().copied()) {
            (Some((claim, version, change)), Some(pod)) => {
                let allocates = matches!(change, ClaimChange::Reserve { allocation: Some(_), .. });
                let releases = matches!(change, ClaimChange::Release { .. });
                used.last_write =
                    Some(LastWrite { version, allocates, releases, fate: Fate::UnderWay });
                let (claim, change) = (Box::new(claim), Box::new(change));
                self.write(pod, Action::ChangeClaim { claim, change }, None);
            }
            (_, None) if !is_reserved => {
                self.device_users.claims.remove(key);
            }
            _ => {}
        }
    }

    /// Gives the claim, the version of it that the change is for, and the change.
    fn next_change(&self, key: &Name) -> Option<(Target, String, ClaimChange)> {
        let claims = &self.rules.lock().devices.claims;
        let (used, claim) = (self.device_users.claims.get(key)?, claims.get(key)?);
        let pod = |id: &PodId| &self.pods[id].pod;
        let mut unseated = Vec::new();
        for consumer in &claim.reserved_for {
            if let Party::Unseated(id) = self.party(used, consumer) {
                unseated.push(Target::of(&pod(&id).metadata));
            }
        }
        let lacking = used.holders.keys().map(pod);
        let lacking =
            lacking.filter(|it| it.node.is_none() && !claim.is_reserved_for(&it.metadata));
        let lacking = lacking.take(MAX_CONSUMERS.saturating_sub(claim.reserved_for.len()));
        let pods = Vec::from_iter(lacking.map(|pod| Target::of(&pod.metadata)));
        let is_last = unseated.len() == claim.reserved_for.len() && used.holders.is_empty();
        let change = match claims.plan(key) {
            _ if used.has_lost_finalizer && !claim.metadata.is_deleted() => {
                ClaimChange::AddFinalizer
            }
            _ if !unseated.is_empty() => {
                ClaimChange::Release { pods: unseated, deallocates: is_last && claim.has_finalizer }
            }
            _ if pods.is_empty() => return None,
            None if claim.allocation.is_none() => return None,
            None => ClaimChange::Reserve { pods, allocation: None },
            Some(_) if !claim.has_finalizer => ClaimChange::AddFinalizer,
            Some(_) if claims.rivals(key).next().is_some() => return None,
            Some(plan) => ClaimChange::Reserve { pods, allocation: Some(plan.written.clone()) },
        };
        Some((Target::of(&claim.metadata), claim.metadata.resource_version.0.clone(), change))
    }

    pub(in crate::scheduler) fn hear_of_claim_change(
        &mut self,
        key: &Name,
        outcome: Result<(), Refusal>,
    ) {
        self.agenda.device_claims.insert(key.clone());
        let Some(used) = self.device_users.claims.get_mut(key) else { return };
        let Some(LastWrite { fate, .. }) = &mut used.last_write else { return };
        let Err(Refusal { is_final, message }) = outcome else { return *fate = Fate::Done };
        *fate = if is_final { Fate::Refused(self.now) } else { Fate::Unknown(self.now) };
        tracing::warn!("cannot change resource claim {key}: {message:?}");
        if is_final {
            for id in Vec::from_iter(used.holders.keys().copied()) {
                self.give_up_unless_reserved(id, key, &message);
            }
        }
    }
}
