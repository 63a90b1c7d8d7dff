//! Which of the machine's GPUs the agent was given.

use std::collections::BTreeMap;

use allot_model::{GPU, Resources, WHOLE};
use serde::{Deserialize, Serialize};

use super::VISIBLE_DEVICES;
use super::listing::{Instance, Listed, Listing};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Share {
    /// The entries of the agent's own `CUDA_VISIBLE_DEVICES`.
    entries: Option<Vec<String>>,
    /// From `--resources gpu=N`.
    declared: Option<usize>,
    /// The UUID that each index among the entries first stood for. If a GPU leaves the driver's
    /// list, its index passes to somebody else's.
    meanings: BTreeMap<String, String>,
}

impl Share {
    pub(crate) fn of_this_process(declared: &Resources) -> Self {
        let declared = declared.get(GPU).map(|amount| (amount / WHOLE) as usize);
        Self::new(std::env::var(VISIBLE_DEVICES).ok().as_deref(), declared)
    }

    /// As in CUDA, the list ends at an entry that names no device, such as `-1`.
    pub(super) fn new(visible: Option<&str>, declared: Option<usize>) -> Self {
        let is_name = |entry: &&str| {
            entry.parse::<u32>().is_ok() || entry.starts_with("GPU-") || entry.starts_with("MIG-")
        };
        let split = |list: &str| {
            list.split(',').map(str::trim).take_while(is_name).map(str::to_owned).collect()
        };
        Self { entries: visible.map(split), declared, meanings: BTreeMap::new() }
    }

    pub(super) fn is_written_like(&self, other: &Self) -> bool {
        (&self.entries, self.declared) == (&other.entries, other.declared)
    }

    pub(super) fn learn(&mut self, listing: &Listing) {
        for entry in self.entries.iter().flatten() {
            let mut devices = listing.devices().iter();
            let indexed = devices.find(|device| entry.parse() == Ok(device.index));
            if let Some(uuid) = indexed.and_then(|device| device.uuid.clone()) {
                self.meanings.entry(entry.clone()).or_insert(uuid);
            }
        }
    }

    pub(super) fn declared(&self) -> Option<usize> {
        self.declared
    }

    pub(super) fn has(&self, device: &Listed) -> bool {
        self.entries
            .as_ref()
            .is_none_or(|entries| entries.iter().any(|entry| self.names(entry, device)))
    }

    pub(super) fn has_instance(&self, device: &Listed, instance: &Instance) -> bool {
        let is_named = self.entries.iter().flatten().any(|entry| instance.is_called(entry));
        (self.has(device) || is_named) && self.declared != Some(0)
    }

    /// Names for GPUs that are declared and that the driver does not list as whole ones. They are
    /// taken on the operator's word only where the driver cannot contradict it.
    pub(super) fn on_trust(&self, listing: &Listing) -> Vec<&str> {
        let entries = self.entries.iter().flatten().filter(|_| self.declared.is_some());
        let is_instance = |entry: &str| {
            let mut instances = listing.devices().iter().flat_map(|gpu| &gpu.instances).flatten();
            instances.any(|instance| instance.is_called(entry))
        };
        let is_trusted = |entry: &&str| listing.devices().is_empty() || is_instance(entry);
        entries.map(String::as_str).filter(is_trusted).collect()
    }

    /// How many declared GPUs go by bare numbers, which must not be those of somebody else's.
    pub(super) fn numbered(&self, listing: &Listing) -> usize {
        let has_none = match &self.entries {
            None => listing.devices().is_empty(),
            Some(entries) => entries.is_empty() && *listing == Listing::NoLibrary,
        };
        self.declared.filter(|_| has_none).unwrap_or(0)
    }

    /// The entries that name nothing of what the driver has found.
    pub(super) fn strays<'a>(&'a self, listing: &Listing) -> Vec<&'a str> {
        let is_found = |entry: &str| {
            listing.devices().iter().any(|device| {
                let mut instances = device.instances.iter().flatten();
                self.names(entry, device) || instances.any(|instance| instance.is_called(entry))
            })
        };
        let is_stray = |entry: &&str| !listing.devices().is_empty() && !is_found(entry);
        self.entries.iter().flatten().map(String::as_str).filter(is_stray).collect()
    }

    fn names(&self, entry: &str, device: &Listed) -> bool {
        match &device.uuid {
            Some(uuid) => uuid.starts_with(self.meanings.get(entry).map_or(entry, String::as_str)),
            None => entry.parse() == Ok(device.index),
        }
    }
}

impl Instance {
    /// CUDA takes the beginning of a UUID for all of it.
    pub(super) fn is_called(&self, name: &str) -> bool {
        self.uuid.starts_with(name)
    }
}
