//! From a seat to claims that are allocated and reserved, which a binding has to wait for.

use allot_model::{Name, Span};

use super::{Links, Stay};
use crate::devices::Hold;
use crate::names::PodId;
use crate::scheduler::report::{Obstacle, ObstacleReason};
use crate::scheduler::{Scheduler, Timer};

/// How long a pod keeps its seat while it waits for its claims.
const TIMEOUT: Span = Span::from_seconds(180);

enum Readiness {
    Ready,
    /// What it waits for.
    Wait(String),
    Failed(String),
}

impl Scheduler {
    /// Chooses a seated pod's devices if it has none, and returns whether it may be bound.
    pub(in crate::scheduler) fn toward_devices(&mut self, id: PodId) -> bool {
        if self.pods[&id].pod.device_claims.is_none() {
            return true;
        }
        let Some(&Stay { since, .. }) = self.stay(id) else { return false };
        let failure = match self.choose_devices(id).map(|()| self.readiness_of_claims(id)) {
            Ok(Readiness::Ready) => return true,
            Ok(Readiness::Wait(what)) if self.has_come(since + TIMEOUT, Timer::Pod(id)) => {
                format!("it waited in vain for {what}")
            }
            Ok(Readiness::Wait(_)) => {
                self.report_soon(id);
                return false;
            }
            Ok(Readiness::Failed(message)) | Err(message) => message,
        };
        self.note_failure(id, Some(failure));
        self.release(id);
        false
    }

    pub(in crate::scheduler) fn has_devices(&self, id: PodId) -> bool {
        self.pods[&id].pod.device_claims.is_none()
            || self.pods[&id].pod.node.is_some()
            || matches!(self.readiness_of_claims(id), Readiness::Ready)
    }

    pub(in crate::scheduler) fn awaited_devices(&self, id: PodId) -> Option<Obstacle> {
        let node = &self.stay(id)?.node;
        let Readiness::Wait(what) = self.readiness_of_claims(id) else { return None };
        let message = format!("it has room on {node}, and waits for {what}");
        Some(Obstacle::new(ObstacleReason::WaitingForDevices, message))
    }

    fn stay(&self, id: PodId) -> Option<&Stay> {
        self.device_users.pods.get(&id)?.seat.as_ref()
    }

    /// Does nothing while one of its own claims has yet to give up earlier devices.
    fn choose_devices(&mut self, id: PodId) -> Result<(), String> {
        let Some(user) = self.device_users.pods.get_mut(&id) else { return Ok(()) };
        let (Some(stay @ Stay { allocated: None, .. }), Some(attempt)) =
            (&mut user.seat, user.links.attempt)
        else {
            return Ok(());
        };
        let mut guard = self.rules.lock();
        let (rules, keys) = (&mut *guard, &user.links.keys);
        let claims = &rules.devices.claims;
        if keys.iter().any(|key| *claims.hold(key) == Hold::Fading) {
            return Ok(());
        }
        let open =
            Vec::from_iter(keys.iter().filter(|key| claims.allocation(key).is_none()).cloned());
        let own = user.demand.as_deref().zip(rules.nodes.get(&stay.node).map(|it| &it.metadata));
        if !own.is_some_and(|own| rules.devices.allocate(attempt, own, keys, &rules.nodes)) {
            return Err(format!("the devices for its claims on {} have gone", stay.node));
        }
        drop(guard);
        stay.allocated = Some(open.clone());
        let links = Links { holds: true, ..user.links.clone() };
        self.link(id, links);
        for key in &open {
            self.device_users.wake(std::slice::from_ref(key), &mut self.agenda);
        }
        self.device_users.note_change(self.now, &mut self.agenda, &mut self.timers);
        Ok(())
    }

    fn readiness_of_claims(&self, id: PodId) -> Readiness {
        let rules = self.rules.lock();
        let (claims, user) = (&rules.devices.claims, self.device_users.pods.get(&id));
        let keys = user.map_or(&[][..], |user| &user.links.keys);
        let to_deallocate = |key| format!("claim {key} to give up its devices");
        let Some(Stay { node, allocated: Some(allocated), .. }) = self.stay(id) else {
            let fading = keys.iter().find(|key| *claims.hold(key) == Hold::Fading);
            return Readiness::Wait(fading.map_or_else(|| "its devices".to_owned(), to_deallocate));
        };
        let mut readiness = Readiness::Ready;
        for key in keys {
            let on_node = claims.allocation(key).zip(rules.nodes.get(node));
            if !on_node.is_some_and(|(allocation, node)| allocation.reaches(&node.metadata)) {
                return Readiness::Failed(format!("claim {key} has no devices for node {node}"));
            }
            let rivals = || claims.rivals(key).filter(|_| allocated.contains(key));
            if let Some(rival) = rivals().find(|rival| *claims.hold(rival) != Hold::Fading) {
                let rival = self.name_for(id, rival);
                return Readiness::Failed(format!("{rival} has taken a device of claim {key}"));
            }
            if let Some(rival) = rivals().next() {
                readiness =
                    Readiness::Wait(format!("{} to give up a device", self.name_for(id, rival)));
            } else if !claims
                .get(key)
                .is_some_and(|it| it.is_reserved_for(&self.pods[&id].pod.metadata))
                || self.device_users.claims[key].may_lose_pods()
            {
                readiness = Readiness::Wait(format!("claim {key} to be reserved for it"));
            }
        }
        readiness
    }

    /// A tenant is not told the names of other namespaces' claims.
    fn name_for(&self, id: PodId, claim: &str) -> String {
        match claim.split_once('/') {
            Some((namespace, _)) if *namespace == *self.pods[&id].pod.metadata.namespace => {
                format!("claim {claim}")
            }
            _ => "a claim of another namespace".to_owned(),
        }
    }

    /// Call this when the API server has refused a change to a claim that the pod holds.
    pub(super) fn give_up_unless_reserved(&mut self, id: PodId, key: &Name, cause: &str) {
        let pod = &self.pods[&id].pod.metadata;
        let is_reserved =
            self.rules.lock().devices.claims.get(key).is_some_and(|it| it.is_reserved_for(pod));
        if !is_reserved && self.stay(id).is_some() {
            self.note_failure(id, Some(format!("cannot reserve claim {key} for it: {cause}")));
            self.release(id);
        }
    }
}
