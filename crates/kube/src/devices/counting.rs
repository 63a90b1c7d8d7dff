//! What a device counts as under a queue's limits.

use std::collections::BTreeMap;
use std::str::FromStr;

use allot_model::{CPU, GPU, MEMORY, Name, Resources, WHOLE};

use crate::object::{Attribute, Device, NVIDIA_GPU};

/// `DRIVER=RESOURCE`, or `DRIVER/TYPE=RESOURCE` for the devices with that attribute `type`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceResource {
    driver: String,
    kind: Option<String>,
    /// Absent: they are not counted.
    resource: Option<Name>,
}

/// So many devices of each resource.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Counts(BTreeMap<Name, usize>);

impl FromStr for DeviceResource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_fit = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        let (devices, resource) = text
            .split_once('=')
            .filter(|(devices, resource)| !devices.is_empty() && resource.chars().all(is_fit))
            .ok_or("write DRIVER=RESOURCE or DRIVER/TYPE=RESOURCE, such as gpu.example.com=gpu")?;
        let resource = match resource {
            CPU | MEMORY | "pods" => return Err(format!("devices cannot count as {resource}")),
            "" => None,
            NVIDIA_GPU => Some(GPU.into()),
            _ => Some(resource.into()),
        };
        let (driver, kind) = match devices.split_once('/') {
            Some((driver, kind)) => (driver, Some(kind.to_owned())),
            None => (devices, None),
        };
        Ok(Self { driver: driver.to_owned(), kind, resource })
    }
}

/// A rule for its type goes before one for its driver. Without the device, only the latter apply.
pub(super) fn resource_of(
    rules: &[DeviceResource],
    driver: &str,
    device: Option<&Device>,
) -> Option<Name> {
    let kind = match device.and_then(|device| device.attribute("type")) {
        Some(Attribute::String(kind)) => Some(&**kind),
        _ => None,
    };
    let rule_for =
        |kind| rules.iter().rfind(|it| it.driver == driver && it.kind.as_deref() == kind);
    match rule_for(kind).or_else(|| rule_for(None)) {
        Some(rule) => rule.resource.clone(),
        None if driver.starts_with("gpu.") => Some(GPU.into()),
        None => Some(driver.into()),
    }
}

impl Counts {
    pub(super) fn of(resource: Option<&Name>, devices: usize) -> Self {
        Self(resource.map(|resource| (resource.clone(), devices)).into_iter().collect())
    }

    pub(super) fn get(&self, resource: &str) -> usize {
        self.0.get(resource).copied().unwrap_or(0)
    }

    pub(super) fn resources(&self) -> impl Iterator<Item = &Name> {
        self.0.keys()
    }

    pub(crate) fn add(&mut self, more: &Self) {
        for (resource, devices) in &more.0 {
            let own = self.0.entry(resource.clone()).or_default();
            *own = own.saturating_add(*devices);
        }
    }

    /// In the engine's units.
    pub(crate) fn added_to(&self, mut amounts: Resources) -> Resources {
        for (resource, devices) in &self.0 {
            let unit = if **resource == *GPU { WHOLE } else { 1 };
            let before = amounts.get(resource).unwrap_or(0);
            amounts.set(resource, before.saturating_add(*devices as u64 * unit));
        }
        amounts
    }
}

/// One device for each item.
impl<'a> FromIterator<&'a Name> for Counts {
    fn from_iter<I: IntoIterator<Item = &'a Name>>(resources: I) -> Self {
        let mut counts = Self::default();
        for resource in resources {
            *counts.0.entry(resource.clone()).or_default() += 1;
        }
        counts
    }
}
