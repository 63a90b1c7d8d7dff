//! The NVIDIA GPUs that a node offers, as of the driver's latest word.
//!
//! The server chooses among whole GPUs, by their [seats](seats). MIG instances are countable
//! resources to it, and the node chooses among those.

mod files;
mod labels;
mod listing;
mod probe;
mod reading;
mod seats;
mod share;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{GPU, NodeSpec, WHOLE};

pub(crate) use self::files::of_gpu as file_of;
pub(crate) use self::listing::Listing;
pub use self::listing::list_gpus;
use self::listing::{Instance, Listed};
pub(crate) use self::probe::Probe;
pub use self::reading::read_gpus;
pub(crate) use self::reading::{ProcessUse, Question, Reading, Readings};
use self::seats::Seat;
pub(crate) use self::seats::Seats;
pub(crate) use self::share::Share;
pub(crate) use self::watch::monitor;
use crate::cgroup::DeviceNumber;
use crate::cpus::Cpus;

pub(crate) const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

pub(crate) struct Gpus {
    seats: Seats,
    listing: Listing,
    /// The resources that stand for MIG instances, also those of which none is left.
    profiles: BTreeSet<String>,
    /// The node fences GPUs, and so cannot offer a device whose files are unknown.
    is_fenced: bool,
}

/// A whole GPU or a MIG instance that a task can be given.
#[derive(Clone)]
pub(crate) struct Device {
    /// What CUDA calls it.
    pub(crate) name: String,
    pub(crate) near: Cpus,
    /// The number of its `/dev/nvidiaN`.
    minor: Option<u32>,
    instance_files: Vec<DeviceNumber>,
}

impl Gpus {
    pub(crate) fn new(seats: Seats, listing: Listing, is_fenced: bool) -> Self {
        let mut gpus =
            Self { seats, listing: Listing::NoLibrary, profiles: BTreeSet::new(), is_fenced };
        gpus.update(listing);
        gpus
    }

    pub(crate) fn update(&mut self, listing: Listing) {
        self.seats.update(&listing);
        self.listing = listing;
        self.profiles.extend(self.instances().into_iter().map(|(resource, _)| resource));
    }

    pub(crate) fn seats(&self) -> &Seats {
        &self.seats
    }

    /// By seat, withdrawn ones included.
    pub(crate) fn names(&self) -> Vec<String> {
        self.seats.all().iter().map(|seat| seat.name.clone()).collect()
    }

    /// By seat, for those that are offered and that the driver knows.
    pub(crate) fn uuids(&self) -> BTreeMap<u16, String> {
        let uuid = |seat: &Seat| {
            let instance = self.all_instances().find(|(_, it)| it.is_called(&seat.name));
            seat.uuid().map(str::to_owned).or(instance.map(|(_, it)| it.uuid.clone()))
        };
        let offered = (0..).zip(self.seats.all()).filter(|(_, seat)| self.device_in(seat).is_ok());
        offered.filter_map(|(number, seat)| Some((number, uuid(seat)?))).collect()
    }

    /// The GPU in a seat, or why it cannot be given out.
    pub(crate) fn whole(&self, seat: u16) -> Result<Device, String> {
        let seated = self.seats.all().get(usize::from(seat));
        self.device_in(seated.ok_or_else(|| format!("the node has no GPU number {seat}"))?)
    }

    /// Each with the name of the resource that counts it.
    pub(crate) fn instances(&self) -> Vec<(String, Device)> {
        let counts_as_whole = |instance: &Instance| {
            self.seats.all().iter().any(|seat| instance.is_called(&seat.name))
        };
        let offered = self.own_instances().filter(|(gpu, instance)| {
            let can_be_fenced = gpu.minor.is_some() && !instance.files.is_empty();
            gpu.fault.is_none() && !counts_as_whole(instance) && (can_be_fenced || !self.is_fenced)
        });
        let counted = |(gpu, instance): (&Listed, &Instance)| {
            let resource = format!("mig-{}", instance.profile.replace(['+', ','], "."));
            (resource, Device::new(&instance.uuid, gpu, Some(instance)))
        };
        offered.map(counted).collect()
    }

    /// Whether `resource` counts MIG instances. A name that the operator declares in that form does
    /// too, unless the machine has no driver to ask.
    pub(crate) fn is_profile(&self, resource: &str) -> bool {
        let profile = resource.strip_prefix("mig-").unwrap_or_default();
        let looks_like_one = profile.starts_with(char::is_numeric) && profile.contains("g.");
        self.profiles.contains(resource) || looks_like_one && self.listing != Listing::NoLibrary
    }

    /// Every GPU's files but those of `own`, whether or not the GPU is the agent's, or there yet.
    pub(crate) fn closed_to(&self, own: &[Device]) -> Vec<DeviceNumber> {
        let is_own = |minor: &u32| own.iter().any(|device| device.minor == Some(*minor));
        let known = self.listing.devices().iter().filter_map(|gpu| gpu.minor);
        let minors = 0..known.map(|minor| minor + 1).fold(files::MOST_GPUS, u32::max);
        let gpus = minors.filter(|minor| !is_own(minor)).map(files::of_gpu);
        let instances = self.all_instances().flat_map(|(_, instance)| &instance.files).copied();
        let is_open = |file: &DeviceNumber| own.iter().any(|own| own.instance_files.contains(file));
        gpus.chain(instances.filter(|file| !is_open(file))).collect()
    }

    /// Adds the GPUs to a node. The operator's labels stand, and so does an amount that is lower.
    pub(crate) fn describe(&self, mut spec: NodeSpec) -> NodeSpec {
        let seats = self.seats.all();
        let withdrawn = seats.iter().zip(0..).filter(|(seat, _)| self.device_in(seat).is_err());
        spec.withdrawn_gpus = withdrawn.map(|(_, number)| number).collect();
        if !seats.is_empty() || spec.resources.get(GPU).is_some() {
            spec.resources.set(GPU, (seats.len() - spec.withdrawn_gpus.len()) as u64 * WHOLE);
        }
        let instances = self.instances();
        let declared = spec.resources.iter().map(|(resource, _)| resource.to_owned());
        let profiles = BTreeSet::from_iter(declared.filter(|resource| self.is_profile(resource)));
        for resource in self.profiles.union(&profiles) {
            let found = instances.iter().filter(|(other, _)| other == resource).count() as u64;
            spec.resources.set(resource, spec.resources.get(resource).unwrap_or(found).min(found));
        }
        let whole = self.own_seats().filter_map(|seat| seat.device.as_ref());
        let split = self.own_instances().map(|(gpu, _)| gpu);
        for (label, value) in labels::of(&Vec::from_iter(whole.chain(split))) {
            spec.labels.entry(label).or_insert(value);
        }
        spec
    }

    /// What an operator should put right.
    pub(crate) fn problems(&self) -> Vec<String> {
        let (share, count) = (self.seats.share(), self.seats.count());
        let mut problems = Vec::from_iter(match &self.listing {
            Listing::Failed(cause) => Some(format!("NVIDIA's driver cannot list GPUs: {cause}")),
            Listing::NoDriver if files::has_card() => Some(NO_DRIVER.to_owned()),
            _ => None,
        });
        problems.extend(self.own_seats().filter_map(|seat| self.device_in(seat).err()));
        for gpu in self.listing.devices().iter().filter(|gpu| share.has(gpu)) {
            if let (Some(fault), Some(_)) = (&gpu.fault, &gpu.instances) {
                problems.push(format!("GPU {}'s instances are withdrawn: {fault}", gpu.index));
            }
        }
        if self.is_fenced && self.own_instances().any(|(_, instance)| instance.files.is_empty()) {
            problems.push(format!("MIG instances are withdrawn: {CANNOT_BE_FENCED}"));
        }
        let stray =
            |entry| format!("the agent's {VISIBLE_DEVICES} has {entry}, which is not found");
        problems.extend(share.strays(&self.listing).into_iter().map(stray));
        if let Some(declared) = share.declared().filter(|declared| *declared > count) {
            problems.push(format!("--resources has gpu={declared}, and the agent has {count}"));
        }
        problems
    }

    /// What is worth knowing, and may be as the operator wants it.
    pub(crate) fn notes(&self) -> Vec<String> {
        let is_bare = |gpu: &&Listed| gpu.instances.as_ref().is_some_and(Vec::is_empty);
        let own = self.listing.devices().iter().filter(|gpu| self.seats.share().has(gpu));
        let bare = |gpu: &Listed| format!("GPU {} is in MIG mode and has no instance", gpu.index);
        let mut notes = Vec::from_iter(own.filter(is_bare).map(bare));
        if self.listing == Listing::NoDriver && !files::has_card() {
            notes.push(NO_DRIVER.to_owned());
        }
        notes
    }

    fn device_in(&self, Seat { name, device, fault, .. }: &Seat) -> Result<Device, String> {
        let instance = self.all_instances().find(|(_, instance)| instance.is_called(name));
        let device = match (device, instance) {
            (Some(gpu), _) => Device::new(name, gpu, None),
            (None, Some((gpu, instance))) => Device::new(name, gpu, Some(instance)),
            (None, None) => {
                Device::new(name, &Listed { minor: name.parse().ok(), ..Listed::default() }, None)
            }
        };
        let lacks_files =
            device.minor.is_none() || instance.is_some() && device.instance_files.is_empty();
        let unfenced = (self.is_fenced && lacks_files).then_some(CANNOT_BE_FENCED);
        let of_its_gpu = instance.and_then(|(gpu, _)| gpu.fault.as_deref());
        match fault.as_deref().or(of_its_gpu).or(unfenced) {
            Some(fault) => Err(format!("GPU {name} is withdrawn: {fault}")),
            None => Ok(device),
        }
    }

    fn own_seats(&self) -> impl Iterator<Item = &Seat> {
        self.seats.all().iter().filter(|seat| !seat.is_retired)
    }

    fn all_instances(&self) -> impl Iterator<Item = (&Listed, &Instance)> {
        let devices = self.listing.devices().iter();
        devices.flat_map(|gpu| gpu.instances.iter().flatten().map(move |instance| (gpu, instance)))
    }

    fn own_instances(&self) -> impl Iterator<Item = (&Listed, &Instance)> {
        self.all_instances()
            .filter(|(gpu, instance)| self.seats.share().has_instance(gpu, instance))
    }
}

const NO_DRIVER: &str = "NVIDIA's driver is not loaded, so no GPU is found";
const CANNOT_BE_FENCED: &str = "--fence-gpus needs device files, which the driver does not name";

impl Device {
    fn new(name: &str, gpu: &Listed, instance: Option<&Instance>) -> Self {
        let instance_files = instance.map(|instance| instance.files.clone()).unwrap_or_default();
        Self { name: name.to_owned(), near: gpu.near.clone(), minor: gpu.minor, instance_files }
    }
}
