//! What the node gives an attempt beyond what the server chose: CPUs, MIG instances and a fence.

use std::collections::HashMap;

use allot_model::protocol::{Exit, Start};
use allot_model::{AttemptId, CPU, WHOLE};
use serde::{Deserialize, Serialize};

use crate::cgroup::DeviceNumber;
use crate::cpus::{Cpus, Topology};
use crate::gpu::{Device, Gpus};

/// The attempt's keeper remembers it for the next agent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Grant {
    /// It has whole GPUs or MIG instances.
    pub(crate) has_gpus: bool,
    /// By their UUIDs.
    pub(crate) instances: Vec<String>,
    /// Present on a node that pins.
    pub(crate) cpus: Option<Cpus>,
    /// The `cpus` are its alone. Other tasks share those that nobody owns, which keep changing.
    owns_cpus: bool,
    /// The devices that it may not open, on a node that fences.
    pub(crate) fence: Option<Vec<DeviceNumber>>,
}

/// No two of these own the same CPU or instance.
pub(crate) struct Grants {
    held: HashMap<AttemptId, Grant>,
    pinning: Option<Topology>,
    is_fenced: bool,
    /// Those that share CPUs may have to move.
    is_unsettled: bool,
}

impl Grants {
    pub(crate) fn new(pinning: Option<Topology>, is_fenced: bool) -> Self {
        Self { held: HashMap::new(), pinning, is_fenced, is_unsettled: false }
    }

    /// Fails if a device was withdrawn while the order was on its way.
    pub(crate) fn make(&mut self, start: &Start, gpus: &Gpus) -> Result<Grant, Exit> {
        let whole = start.gpus.iter().map(|seat| gpus.whole(*seat));
        let mut devices = whole.collect::<Result<Vec<_>, _>>().map_err(Exit::NodeFault)?;
        let instances = self.choose_instances(start, gpus).map_err(Exit::NodeFault)?;
        if !devices.is_empty() && !instances.is_empty() {
            return Err(Exit::JobFault("a task may have GPUs or MIG instances, not both".into()));
        }
        let names = instances.iter().map(|instance| instance.name.clone()).collect();
        devices.extend(instances);
        let own_cpus = self.choose_cpus(start, &devices);
        let grant = Grant {
            has_gpus: !devices.is_empty(),
            instances: names,
            owns_cpus: own_cpus.is_some(),
            cpus: own_cpus.or_else(|| self.shared_cpus()),
            fence: self.is_fenced.then(|| gpus.closed_to(&devices)),
        };
        self.adopt(start.attempt, grant.clone());
        Ok(grant)
    }

    pub(crate) fn adopt(&mut self, attempt: AttemptId, grant: Grant) {
        self.is_unsettled = true;
        self.held.insert(attempt, grant);
    }

    /// Both attempts hold the grant, until the `earlier` one is released.
    pub(crate) fn pass_on(&mut self, earlier: AttemptId, successor: AttemptId) {
        self.adopt(successor, self.held.get(&earlier).cloned().unwrap_or_default());
    }

    pub(crate) fn release(&mut self, attempt: AttemptId) -> Grant {
        self.is_unsettled = true;
        self.held.remove(&attempt).unwrap_or_default()
    }

    /// The attempts that share CPUs and must move to others, each with those.
    pub(crate) fn take_moves(&mut self) -> Vec<(AttemptId, Cpus)> {
        if !std::mem::take(&mut self.is_unsettled) {
            return Vec::new();
        }
        let Some(shared) = self.shared_cpus() else { return Vec::new() };
        let mut moves = Vec::new();
        for (attempt, grant) in self.held.iter_mut().filter(|(_, grant)| !grant.owns_cpus) {
            if let Some(cpus) = grant.cpus.as_mut().filter(|cpus| **cpus != shared) {
                cpus.clone_from(&shared);
                moves.push((*attempt, shared.clone()));
            }
        }
        moves
    }

    fn choose_instances(&self, start: &Start, gpus: &Gpus) -> Result<Vec<Device>, String> {
        let is_free = |device: &Device| {
            self.held.values().all(|grant| !grant.instances.contains(&device.name))
        };
        let mut chosen = Vec::new();
        for (resource, count) in start.resources.iter().filter(|(name, _)| gpus.is_profile(name)) {
            let of_the_kind = gpus.instances().into_iter().filter(|(kind, _)| kind == resource);
            let free = of_the_kind.map(|(_, device)| device).filter(is_free);
            let taken = Vec::from_iter(free.take(count as usize));
            if taken.len() < count as usize {
                return Err(format!("no {resource} is free"));
            }
            chosen.extend(taken);
        }
        Ok(chosen)
    }

    fn choose_cpus(&self, start: &Start, devices: &[Device]) -> Option<Cpus> {
        let (topology, asked) = (self.pinning.as_ref()?, start.resources.get(CPU).unwrap_or(WHOLE));
        let (free, count) = (self.unowned(topology), (asked / WHOLE) as usize);
        let near = Vec::from_iter(devices.iter().map(|device| &device.near));
        let can_own = asked.is_multiple_of(WHOLE) && (1..=free.len()).contains(&count);
        can_own.then(|| topology.choose(&free, count, &near))
    }

    /// Only tasks that asked for no CPU at all can find every one owned.
    fn shared_cpus(&self) -> Option<Cpus> {
        let topology = self.pinning.as_ref()?;
        let unowned = self.unowned(topology);
        Some(if unowned.is_empty() { topology.all() } else { unowned })
    }

    fn unowned(&self, topology: &Topology) -> Cpus {
        let owners = self.held.values().filter(|grant| grant.owns_cpus);
        &topology.all() - &owners.flat_map(|grant| &grant.cpus).flat_map(Cpus::iter).collect()
    }
}
