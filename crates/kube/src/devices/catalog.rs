//! Which devices there are, and which nodes reach them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use allot_model::Name;

use super::counting::{DeviceResource, resource_of};
use crate::object::{Change, Device, DeviceId, Meta, Reach, Slice, Table};

#[derive(Debug, Default)]
pub(super) struct Catalog {
    counting: Vec<DeviceResource>,
    slices: Table<Slice>,
    /// The names of each pool's slices, of all generations.
    pools: HashMap<Name, BTreeSet<Name>>,
    /// The slices that are in force: those of their pool's last generation.
    listings: BTreeMap<Name, Listing>,
    /// The names of those, by their one node. `networked` has the rest.
    local: HashMap<Name, BTreeSet<Name>>,
    networked: BTreeSet<Name>,
    by_serial: BTreeMap<u64, Name>,
    version: u64,
}

#[derive(Debug)]
struct Listing {
    node: Option<Name>,
    serial: u64,
    is_pool_complete: bool,
    resources: Vec<Option<Name>>,
}

/// A slice that is in force.
#[derive(Clone, Copy)]
pub(super) struct Shelf<'a> {
    pub(super) slice: &'a Slice,
    listing: &'a Listing,
}

/// A device on its shelf.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) device: &'a Device,
    pub(super) reach: &'a Reach,
    pub(super) resource: Option<&'a Name>,
}

/// The nodes whose devices have changed.
#[derive(Default)]
pub(crate) struct Affected {
    pub(crate) nodes: BTreeSet<Name>,
    pub(crate) is_any_node: bool,
}

impl Catalog {
    pub(super) fn new(counting: Vec<DeviceResource>) -> Self {
        Self { counting, ..Self::default() }
    }

    /// It rises with each change.
    pub(super) fn version(&self) -> u64 {
        self.version
    }

    pub(super) fn change(&mut self, change: Change<Slice>) -> Affected {
        let pool_of = |slice: &Slice| (slice.metadata.key(), slice.pool.clone());
        let before: HashMap<_, _> = match &change {
            Change::All(_) => self.slices.values().map(pool_of).collect(),
            Change::Put(slice) | Change::Gone(slice) => {
                self.slices.get(&slice.metadata.key()).map(pool_of).into_iter().collect()
            }
        };
        let (mut affected, mut pools) = (Affected::default(), BTreeSet::new());
        for name in change.apply(&mut self.slices) {
            self.unlist(&name, &mut affected);
            if let Some(pool) = before.get(&name) {
                self.pools.entry(pool.clone()).or_default().remove(&name);
                pools.insert(pool.clone());
            }
            if let Some(Slice { pool, .. }) = self.slices.get(&name) {
                self.pools.entry(pool.clone()).or_default().insert(name);
                pools.insert(pool.clone());
            }
        }
        for pool in &pools {
            self.list_pool(pool, &mut affected);
        }
        affected
    }

    fn unlist(&mut self, name: &Name, affected: &mut Affected) {
        let Some(Listing { node, serial, .. }) = self.listings.remove(name) else { return };
        self.by_serial.remove(&serial);
        self.version += 1;
        affected.add(node.as_ref());
        self.networked.remove(name);
        if let Some(node) = node
            && let Some(names) = self.local.get_mut(&node)
            && names.remove(name)
            && names.is_empty()
        {
            self.local.remove(&node);
        }
    }

    fn list_pool(&mut self, pool: &Name, affected: &mut Affected) {
        let names = self.pools.remove(pool).unwrap_or_default();
        for name in &names {
            self.unlist(name, affected);
        }
        let slices = || names.iter().filter_map(|name| self.slices.get(name));
        let Some(generation) = slices().map(|slice| slice.generation).max() else { return };
        let current = Vec::from_iter(slices().filter(|slice| slice.generation == generation));
        let mut seen = HashSet::new();
        let mut devices = current.iter().flat_map(|slice| &slice.devices);
        if let Some(twice) = devices.find(|device| !seen.insert(&device.id)) {
            tracing::warn!("leaves pool {pool} alone, since it lists {} twice", twice.id.name());
        } else {
            for slice in current.iter().filter(|slice| slice.reach != Reach::Unknown) {
                let name = slice.metadata.key();
                let node = if let Reach::Node(node) = &slice.reach { Some(node) } else { None };
                affected.add(node);
                match node {
                    Some(node) => self.local.entry(node.clone()).or_default().insert(name.clone()),
                    None => self.networked.insert(name.clone()),
                };
                self.version += 1;
                let count = |it: &Device| resource_of(&self.counting, it.id.driver(), Some(it));
                let listing = Listing {
                    node: node.cloned(),
                    serial: self.version,
                    is_pool_complete: current.len() == slice.slices_in_pool,
                    resources: slice.devices.iter().map(count).collect(),
                };
                self.by_serial.insert(self.version, name.clone());
                self.listings.insert(name, listing);
            }
        }
        self.pools.insert(pool.clone(), names);
    }

    fn shelf(&self, name: &Name) -> Option<Shelf<'_>> {
        Some(Shelf { slice: self.slices.get(name)?, listing: self.listings.get(name)? })
    }

    /// Those with a higher serial, in its order.
    pub(super) fn shelves_after(&self, serial: u64) -> impl Iterator<Item = Shelf<'_>> {
        self.by_serial.range(serial + 1..).filter_map(|(_, name)| self.shelf(name))
    }

    pub(super) fn has_shelf(&self, serial: u64) -> bool {
        self.by_serial.contains_key(&serial)
    }

    pub(super) fn shelf_count(&self) -> usize {
        self.by_serial.len()
    }

    /// The node's own come first.
    pub(super) fn shelves_of<'a>(&'a self, node: &Meta) -> impl Iterator<Item = Shelf<'a>> {
        let names = self.local.get(&node.name).into_iter().flatten().chain(&self.networked);
        names.filter_map(|name| self.shelf(name)).filter(|shelf| shelf.slice.reach.includes(node))
    }

    pub(super) fn find(&self, id: &DeviceId) -> Option<Item<'_>> {
        let shelves = self.pools.get(id.pool())?.iter().filter_map(|name| self.shelf(name));
        shelves.flat_map(Shelf::items).find(|item| item.device.id == *id)
    }

    /// Also of a device that is no longer published.
    pub(super) fn resource_of(&self, id: &DeviceId) -> Option<Name> {
        self.find(id)
            .map_or_else(|| self.resource_of_driver(id.driver()), |it| it.resource.cloned())
    }

    pub(super) fn resource_of_driver(&self, driver: &str) -> Option<Name> {
        resource_of(&self.counting, driver, None)
    }
}

impl<'a> Shelf<'a> {
    /// A number that no other slice has had. A slice gets a new one when its devices change.
    pub(super) fn serial(self) -> u64 {
        self.listing.serial
    }

    pub(super) fn is_pool_complete(self) -> bool {
        self.listing.is_pool_complete
    }

    pub(super) fn is_networked(self) -> bool {
        self.listing.node.is_none()
    }

    pub(super) fn items(self) -> impl Iterator<Item = Item<'a>> {
        let (reach, devices) = (&self.slice.reach, self.slice.devices.iter());
        let pairs = devices.zip(&self.listing.resources);
        pairs.map(move |(device, resource)| Item { device, reach, resource: resource.as_ref() })
    }
}

impl Affected {
    fn add(&mut self, node: Option<&Name>) {
        self.is_any_node |= node.is_none();
        self.nodes.extend(node.cloned());
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.is_any_node && self.nodes.is_empty()
    }
}
