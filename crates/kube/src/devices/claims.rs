//! Which claim has which device, as the API server shows it and as has been decided here.

use std::collections::HashMap;

use allot_model::{AttemptId, Name};
use serde_json::Value;

use crate::object::{Allocation, DeviceClaim, DeviceId, Table};

/// `takers` lists exactly the devices of the allocations in `shown` and `plans`, and `orphans`.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    shown: Table<DeviceClaim>,
    /// Only for claims that are shown, and shown without an allocation.
    plans: HashMap<Name, Plan>,
    /// By a pod's uid: the devices on which it still runs, though their claim has been deleted.
    orphans: HashMap<Name, Vec<DeviceId>>,
    /// A device has several while a claim is about to give it up, or if two schedulers chose it.
    takers: HashMap<DeviceId, Vec<Name>>,
    holds: HashMap<Name, Hold>,
}

/// An allocation that the API server does not show yet.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) allocation: Allocation,
    /// The whole of `status.allocation`.
    pub(crate) written: Value,
}

/// What keeps a claim's devices from others.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Hold {
    /// No pod of ours names it.
    #[default]
    Foreign,
    /// So many pods keep it, and it would not be deallocated if ours ended.
    Lasting(usize),
    /// It is deallocated once all these have ended.
    Attempts(Vec<AttemptId>),
    /// Its pods have gone or lost their seats, so it is about to be deallocated.
    Fading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Availability {
    Free,
    Soon,
    Taken,
}

impl Claims {
    pub(crate) fn get(&self, key: &str) -> Option<&DeviceClaim> {
        self.shown.get(key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Name> {
        self.shown.keys()
    }

    pub(crate) fn plan(&self, key: &str) -> Option<&Plan> {
        self.plans.get(key)
    }

    pub(crate) fn hold(&self, key: &str) -> &Hold {
        self.holds.get(key).unwrap_or(&Hold::Foreign)
    }

    /// Shown or planned.
    pub(crate) fn allocation(&self, key: &str) -> Option<&Allocation> {
        let planned = || Some(&self.plans.get(key)?.allocation);
        self.shown.get(key)?.allocation.as_ref().or_else(planned)
    }

    /// The same, unless it is about to go.
    pub(crate) fn lasting_allocation(&self, key: &str) -> Option<&Allocation> {
        self.allocation(key).filter(|_| *self.hold(key) != Hold::Fading)
    }

    pub(crate) fn devices_of(&self, key: &str) -> &[DeviceId] {
        let allocated = self.allocation(key).map(|allocation| &allocation.devices);
        allocated.or_else(|| self.orphans.get(key)).map_or(&[], Vec::as_slice)
    }

    /// The other claims that have one of its devices.
    pub(crate) fn rivals<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Name> {
        let takers = self.devices_of(key).iter().flat_map(|device| self.takers_of(device));
        takers.filter(move |taker| ***taker != *key)
    }

    pub(super) fn takers_of(&self, device: &DeviceId) -> &[Name] {
        self.takers.get(device).map_or(&[], Vec::as_slice)
    }

    pub(super) fn availability(
        &self,
        device: &DeviceId,
        has_ended: impl Fn(&AttemptId) -> bool,
    ) -> Availability {
        let of_taker = |taker: &Name| match self.hold(taker) {
            Hold::Fading => Availability::Soon,
            Hold::Attempts(attempts) if attempts.iter().all(&has_ended) => Availability::Soon,
            _ => Availability::Taken,
        };
        self.takers_of(device).iter().map(of_taker).max().unwrap_or(Availability::Free)
    }

    /// Absent: it is gone.
    pub(crate) fn show(&mut self, key: &Name, claim: Option<DeviceClaim>) {
        self.change(key, |claims| {
            let known = claims.shown.remove(key).map(|known| known.metadata.uid);
            let is_still_open = |claim: &DeviceClaim| {
                claim.allocation.is_none() && Some(&claim.metadata.uid) == known.as_ref()
            };
            if !claim.as_ref().is_some_and(is_still_open) {
                claims.plans.remove(key);
            }
            if let Some(claim) = claim {
                claims.shown.insert(key.clone(), claim);
            }
        });
    }

    pub(super) fn add_plan(&mut self, key: &Name, plan: Plan) {
        self.change(key, |claims| _ = claims.plans.insert(key.clone(), plan));
    }

    pub(crate) fn drop_plan(&mut self, key: &Name) {
        self.change(key, |claims| _ = claims.plans.remove(key));
    }

    pub(crate) fn add_orphans(&mut self, pod: &Name, devices: &[DeviceId]) {
        self.change(pod, |it| {
            it.orphans.entry(pod.clone()).or_default().extend_from_slice(devices)
        });
        self.set_hold(pod, Hold::Lasting(1));
    }

    pub(crate) fn drop_orphans(&mut self, pod: &Name) {
        self.change(pod, |claims| _ = claims.orphans.remove(pod));
        self.set_hold(pod, Hold::Foreign);
    }

    /// Returns the hold that it had.
    pub(crate) fn set_hold(&mut self, key: &Name, hold: Hold) -> Hold {
        let before = match hold {
            Hold::Foreign => self.holds.remove(key),
            hold => self.holds.insert(key.clone(), hold),
        };
        before.unwrap_or_default()
    }

    fn change(&mut self, key: &Name, change: impl FnOnce(&mut Self)) {
        for device in self.devices_of(key).to_vec() {
            let takers = self.takers.entry(device.clone()).or_default();
            takers.retain(|taker| taker != key);
            if takers.is_empty() {
                self.takers.remove(&device);
            }
        }
        change(self);
        for device in self.devices_of(key).to_vec() {
            self.takers.entry(device).or_default().push(key.clone());
        }
    }
}

impl Hold {
    /// How many pods the claim is reserved for, or is about to be.
    pub(super) fn consumers(&self, has_ended: impl Fn(&AttemptId) -> bool) -> usize {
        match self {
            Self::Foreign | Self::Fading => 0,
            Self::Lasting(consumers) => *consumers,
            Self::Attempts(attempts) => attempts.iter().filter(|it| !has_ended(it)).count(),
        }
    }
}
