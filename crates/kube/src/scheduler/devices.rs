//! Our pods that have resource claims: what each is charged, and when it has its devices.
//!
//! A pod's charge is added to its request, and its demand to its constraints. So queues, gangs and
//! preemption treat it like any other pod, and a new charge like any other change to a pod.

mod charges;
mod claims;
mod protection;
mod seating;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use allot_model::{AttemptId, Name, Time};

use super::pods::State;
use super::report::Obstacle;
use super::{Agenda, Scheduler};
use crate::devices::{Counts, Demand};
use crate::names::PodId;
use crate::object::{Change, DeviceClass, Pod, Slice};
use claims::ClaimUse;

/// A claim's `users`, `holders` and `payers` follow from the entries of `pods`.
#[derive(Default)]
pub(super) struct DeviceUsers {
    pods: BTreeMap<PodId, User>,
    claims: HashMap<Name, ClaimUse>,
    /// Those that have no seat.
    waiting: BTreeSet<PodId>,
    /// Those of them whose charge depends on which devices are free.
    changeable: BTreeSet<PodId>,
    /// When devices were last taken or freed.
    last_change: Time,
}

#[derive(Default)]
struct User {
    links: Links,
    seat: Option<Stay>,
    charge: Counts,
    /// Whether the charge is for the devices that it has, and not for those that it asked for.
    is_billed: bool,
    demand: Option<Arc<Demand>>,
    obstacle: Option<Obstacle>,
}

/// All of a pod that bears on its claims and their other pods.
#[derive(Debug, Clone, Default, PartialEq)]
struct Links {
    keys: Vec<Name>,
    /// The claims that its charge covers.
    paid: Vec<Name>,
    attempt: Option<AttemptId>,
    is_bound: bool,
    /// Its claims are to be reserved for it: it has chosen its devices, or may be bound.
    holds: bool,
}

/// A pod's time on a seat before it is bound.
struct Stay {
    node: Name,
    since: Time,
    /// Once its devices are chosen: the claims that got theirs by that choice.
    allocated: Option<Vec<Name>>,
}

impl DeviceUsers {
    /// Gives a pod, as the watch shows it, the charge and the demand that it had.
    pub(super) fn add_to(&self, id: PodId, pod: &mut Pod) {
        if let Some(claims) = &pod.device_claims
            && let Some(user) = self.pods.get(&id)
        {
            pod.request = user.charge.added_to(claims.own_request.clone());
            pod.constraints.devices = user.demand.clone();
        }
    }

    pub(super) fn obstacle(&self, id: PodId) -> Option<Obstacle> {
        self.pods.get(&id)?.obstacle.clone()
    }

    /// Puts these claims and their pods on the agenda.
    fn wake(&self, keys: &[Name], agenda: &mut Agenda) {
        for (key, claim) in keys.iter().filter_map(|key| self.claims.get_key_value(key)) {
            agenda.device_claims.insert(key.clone());
            agenda.pods.extend(claim.users());
        }
    }
}

impl Scheduler {
    pub(super) fn hear_of_slices(&mut self, change: Change<Slice>) {
        let rules = &mut *self.rules.lock();
        let affected = rules.devices.change_slices(change);
        if affected.is_empty() {
            return;
        } else if affected.is_any_node {
            self.agenda.nodes.extend(rules.nodes.keys().cloned());
        }
        self.agenda.nodes.extend(affected.nodes);
        self.agenda.pods.extend(&self.device_users.waiting);
    }

    pub(super) fn hear_of_device_classes(&mut self, change: Change<DeviceClass>) {
        if !change.apply(&mut self.rules.lock().devices.classes).is_empty() {
            self.agenda.pods.extend(&self.device_users.waiting);
        }
    }

    /// Before the first pod goes to the engine, since a gang takes in all its members at once.
    pub(super) fn recover_devices(&mut self) {
        self.recover_device_claims();
        let users = self.pods.iter().filter(|(_, its)| its.pod.device_claims.is_some());
        let mut users = Vec::from_iter(users.map(|(id, its)| (its.pod.node.is_none(), *id)));
        users.sort();
        for (_, id) in users {
            self.review_devices(id);
        }
    }

    /// Brings a pod's links to its claims, and its charge, up to date.
    pub(super) fn review_devices(&mut self, id: PodId) {
        let Some(tracked) = self.pods.get(&id) else { return };
        let Some(claims) = &tracked.pod.device_claims else { return };
        if !self.is_ours(&tracked.pod) {
            return;
        }
        let seat = match tracked.state {
            State::Seated { job, task, .. } => self.jobs.get(&job).map(|job| &job.seats[task]),
            _ => None,
        };
        let (is_bound, attempt) = (tracked.pod.node.is_some(), seat.map(|seat| seat.attempt));
        let user = self.device_users.pods.entry(id).or_default();
        let node = seat.map(|seat| &seat.node).filter(|_| !is_bound);
        if user.seat.as_ref().map(|stay| &stay.node) != node {
            user.seat = node.map(|it| Stay { node: it.clone(), since: self.now, allocated: None });
        }
        let has_devices = is_bound || user.seat.as_ref().is_some_and(|it| it.allocated.is_some());
        if let Some(attempt) = attempt.filter(|_| has_devices) {
            self.rules.lock().devices.leave(attempt);
        }
        let holds = has_devices || user.links.holds && tracked.may_be_bound();
        let (keys, paid) = (claims.keys.clone(), user.links.paid.clone());
        self.link(id, Links { keys, paid, attempt, is_bound, holds });

        self.device_users.changeable.remove(&id);
        self.device_users.waiting.remove(&id);
        if is_bound {
            self.bill(id);
        } else if attempt.is_none() {
            self.device_users.waiting.insert(id);
            self.quote(id);
        }
    }

    /// Call this when a pod is no longer tracked.
    pub(super) fn forget_device_user(&mut self, id: PodId, uid: &Name) {
        let users = &mut self.device_users;
        let Some(user) = users.pods.get(&id) else { return };
        for key in &user.links.keys {
            users.claims.entry(key.clone()).or_default().note_departure(uid);
        }
        self.link(id, Links::default());
        self.change_claim(uid, |claims| claims.drop_orphans(uid));
        self.device_users.pods.remove(&id);
        self.device_users.waiting.remove(&id);
        self.device_users.changeable.remove(&id);
    }

    /// The one way in which a pod's links change.
    fn link(&mut self, id: PodId, links: Links) {
        let Some(user) = self.device_users.pods.get_mut(&id).filter(|it| it.links != links) else {
            return;
        };
        let before = std::mem::replace(&mut user.links, links.clone());
        for key in BTreeSet::from_iter(before.keys.iter().chain(&links.keys)) {
            let claim = self.device_users.claims.entry(key.clone()).or_default();
            if claim.record(id, Some(&links).filter(|links| links.keys.contains(key)), key) {
                self.agenda.pods.extend(claim.users());
            }
            self.review_hold(key);
        }
    }
}
