//! What is done when someone takes the finalizer off a claim that our pods have.

use allot_model::Name;

use crate::object::DeviceClaim;
use crate::scheduler::Scheduler;

impl Scheduler {
    /// Call this before the rules are shown the claim as it is `now`.
    pub(super) fn guard_claim(&mut self, key: &Name, now: Option<&DeviceClaim>) {
        let Some(used) = self.device_users.claims.get_mut(key) else { return };
        let rules = self.rules.lock();
        let Some(before) = rules.devices.claims.get(key) else { return };
        let now = now.filter(|now| now.metadata.uid == before.metadata.uid);
        // A claim that never had the finalizer is meant to stay allocated.
        let had_finalizer = used.has_lost_finalizer || before.has_finalizer;
        used.has_lost_finalizer =
            had_finalizer && now.is_some_and(|now| now.allocation.is_some() && !now.has_finalizer);
        let (None, Some(allocation)) = (now, &before.allocation) else { return };
        let pods = used.users().filter_map(|id| self.pods.get(&id));
        let pods = pods.filter(|it| it.pod.node.is_some());
        let pods = pods.map(|it| &it.pod.metadata).filter(|pod| before.is_reserved_for(pod));
        let (uids, devices) =
            (Vec::from_iter(pods.map(|pod| pod.uid.clone())), allocation.devices.clone());
        drop(rules);
        for uid in &uids {
            self.change_claim(uid, |claims| claims.add_orphans(uid, &devices));
        }
    }
}
