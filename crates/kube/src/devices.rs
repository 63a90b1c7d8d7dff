//! Dynamic resource allocation: which devices a pod's resource claims can get, and do get.
//!
//! The engine sees devices only as amounts, by which it keeps queues within their limits. Whether
//! a node has the right ones is a question to its check, which is answered here.
//!
//! | Module | Job |
//! |---|---|
//! | `catalog`, `counting` | The devices that there are, and what each counts as |
//! | `selector`, `selection` | CEL, and which devices its expressions pick |
//! | `share` | How much of that work one namespace may cause |
//! | `claims`, `pending` | Who has which device, and who is about to get some |
//! | `demand`, `quote` | What a pod needs, and what it is charged for that |
//! | `search`, `grant` | Devices for claims, and the allocation that says so |

mod catalog;
mod claims;
mod counting;
mod demand;
mod grant;
mod pending;
mod quote;
mod search;
mod selection;
mod selector;
mod share;

use std::sync::Arc;

use allot_model::{AttemptId, Name};

use crate::object::{Change, DeviceClass, DeviceId, Meta, Node, Reach, Slice, Table};
pub(crate) use catalog::Affected;
use catalog::{Catalog, Item, Shelf};
use claims::Availability;
pub(crate) use claims::{Claims, Hold};
pub(crate) use counting::Counts;
pub use counting::DeviceResource;
pub(crate) use demand::{Demand, Hindrance, Stake};
use demand::{Need, Want};
use pending::Pending;
pub(crate) use quote::Lasts;
use quote::Offers;
use search::{Shortage, Task, search};
use selection::Selections;
use share::Shares;

/// The API server's limit on the pods that one claim is reserved for.
pub(crate) const MAX_CONSUMERS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Devices {
    pub(crate) classes: Table<DeviceClass>,
    pub(crate) claims: Claims,
    catalog: Catalog,
    selections: Selections,
    shares: Shares,
    pending: Pending,
    offers: Offers,
}

/// A demand on a node.
pub(crate) type Ask<'a> = (&'a Demand, &'a Meta);

/// Which attempts are supposed to have ended.
#[derive(Clone, Copy)]
pub(crate) enum Ended<'a> {
    These(&'a [AttemptId]),
    All,
}

impl Ended<'_> {
    fn includes(self, attempt: &AttemptId) -> bool {
        match self {
            Self::These(attempts) => attempts.contains(attempt),
            Self::All => true,
        }
    }
}

impl Devices {
    pub(crate) fn new(counting: Vec<DeviceResource>) -> Self {
        Self { catalog: Catalog::new(counting), ..Self::default() }
    }

    pub(crate) fn change_slices(&mut self, change: Change<Slice>) -> Affected {
        self.catalog.change(change)
    }

    /// What a claim's devices count as.
    pub(crate) fn count_of(&self, claim: &str) -> Counts {
        let devices = self.claims.devices_of(claim).iter();
        Vec::from_iter(devices.filter_map(|id| self.catalog.resource_of(id))).iter().collect()
    }

    /// The node's devices that our pods have or could get.
    pub(crate) fn count_on(&self, node: &Meta) -> Counts {
        let is_ours = |Item { device, reach, .. }: &Item<'_>| {
            let takers = self.claims.takers_of(&device.id);
            match (reach, takers) {
                (Reach::Node(_), [_, ..]) => {
                    takers.iter().any(|taker| *self.claims.hold(taker) != Hold::Foreign)
                }
                // A networked device counts whoever has it. Otherwise each change of its holder
                // would change all nodes.
                _ => !device.is_left_alone,
            }
        };
        let items = self.catalog.shelves_of(node).flat_map(Shelf::items);
        items.filter(is_ours).filter_map(|item| item.resource).collect()
    }

    /// The nodes whose count depends on who has these devices.
    pub(crate) fn nodes_of(&self, devices: &[DeviceId]) -> Vec<Name> {
        let items = devices.iter().filter_map(|id| self.catalog.find(id));
        let node = |item: Item<'_>| match item.reach {
            Reach::Node(node) => Some(node.clone()),
            _ => None,
        };
        items.filter_map(node).collect()
    }

    pub(crate) fn has_any_as(&self, resource: &str, node: &Meta) -> bool {
        let mut items = self.catalog.shelves_of(node).flat_map(Shelf::items);
        items.any(|item| item.resource.is_some_and(|own| **own == *resource))
    }

    /// Records what the engine has placed, or replaces what was recorded.
    pub(crate) fn enter(&mut self, attempt: AttemptId, demand: Option<&Arc<Demand>>, node: &Name) {
        match demand {
            Some(demand) => self.pending.insert(attempt, demand.clone(), node),
            None => self.leave(attempt),
        }
    }

    /// The attempt has ended, or its pod has its devices.
    pub(crate) fn leave(&mut self, attempt: AttemptId) {
        self.pending.remove(attempt);
    }

    /// Whether the node could serve the demand if all its devices were free.
    pub(crate) fn admits(&self, (demand, node): Ask<'_>) -> Result<(), Name> {
        for Want { key, need } in &demand.wants {
            if let (Some(key), Need::Join(Some(selector))) = (key, need)
                && !selector.matches(node)
            {
                return Err(out_of_reach(key));
            }
        }
        let task = |spec| Task { spec, nodes: vec![node], payer: 0, budget: Some(&demand.budget) };
        let tasks = Vec::from_iter(demand.wants.iter().filter_map(Want::spec).map(task));
        match search(&self.catalog, &tasks, &|_| Availability::Free) {
            Ok(_) => Ok(()),
            Err(Shortage::Of(name)) => {
                Err(format!("without devices for its request `{name}`").into())
            }
            Err(Shortage::Together) => Err("without devices for all its requests at once".into()),
        }
    }

    /// Whether it can serve the demand beside what is pending and `added`.
    pub(crate) fn allows<'a>(
        &'a self,
        own @ (demand, node): Ask<'a>,
        added: impl Iterator<Item = (&'a Demand, &'a str)>,
        (ended, nodes): (Ended<'_>, &'a Table<Node>),
    ) -> Result<(), Name> {
        let has_ended = |attempt: &AttemptId| ended.includes(attempt);
        let asks = self.competing(own, added, ended, nodes);
        for Want { key, .. } in &demand.wants {
            let Some(key) = key else { continue };
            let sharers = || asks.iter().filter(|(other, _)| other.names(key));
            let is_allocated_by = |(other, _): &Ask<'_>| {
                other.wants.iter().any(|it| it.key.as_ref() == Some(key) && it.spec().is_some())
            };
            match self.claims.lasting_allocation(key) {
                Some(allocation) if !allocation.reaches(node) => return Err(out_of_reach(key)),
                None if !sharers().any(is_allocated_by) => {
                    return Err(format!("until another pod has devices for claim {key}").into());
                }
                _ if self.claims.hold(key).consumers(has_ended) + sharers().count()
                    > MAX_CONSUMERS =>
                {
                    return Err(format!("while claim {key} has {MAX_CONSUMERS} pods").into());
                }
                _ => {}
            }
        }
        let (tasks, _) = self.tasks_for(&asks);
        let availability = |device: &DeviceId| self.claims.availability(device, has_ended);
        match search(&self.catalog, &tasks, &availability) {
            Ok(_) => Ok(()),
            Err(_) => Err("with the devices for its claims in use".into()),
        }
    }

    /// Chooses devices for the claims of an attempt's pod that have none. Returns whether all have
    /// some now. `keys` has one for each of the demand's wants.
    pub(crate) fn allocate(
        &mut self,
        attempt: AttemptId,
        own: Ask<'_>,
        keys: &[Name],
        nodes: &Table<Node>,
    ) -> bool {
        let asks = self.competing(own, std::iter::empty(), Ended::These(&[attempt]), nodes);
        let availability = |device: &DeviceId| self.claims.availability(device, |_| false);
        // If another scheduler has left too few for all, the pod may still have what it needs.
        let plans = [&asks[..], &asks[..1]].into_iter().find_map(|asks| {
            let (tasks, own_wants) = self.tasks_for(asks);
            let grants = search(&self.catalog, &tasks, &availability).ok()?;
            let plan = |(want, grant): (usize, _)| {
                let key = &keys[want];
                let claim =
                    self.claims.get(key).filter(|_| self.claims.allocation(key).is_none())?;
                Some((key, grant::plan(&claim.spec, grant, &self.classes)?))
            };
            own_wants.into_iter().zip(&grants).map(plan).collect::<Option<Vec<_>>>()
        });
        let Some(plans) = plans else { return false };
        for (key, plan) in plans {
            self.claims.add_plan(key, plan);
        }
        self.leave(attempt);
        keys.iter().all(|key| self.claims.allocation(key).is_some())
    }

    /// `own`, and after it all that it has to be served together with.
    fn competing<'a>(
        &'a self,
        own @ (demand, node): Ask<'a>,
        added: impl Iterator<Item = (&'a Demand, &'a str)>,
        ended: Ended<'_>,
        nodes: &'a Table<Node>,
    ) -> Vec<Ask<'a>> {
        let pending = self.pending.around(demand, &node.name);
        let pending = pending.filter(|(attempt, ..)| !ended.includes(attempt));
        let others = pending.map(|(_, other, at)| (other, at)).chain(added);
        let others =
            others.filter(|(other, at)| **at == *node.name || demand.competes_across_nodes(other));
        let others = others.filter_map(|(other, at)| Some((other, &nodes.get(at)?.metadata)));
        std::iter::once(own).chain(others).collect()
    }

    /// The claims to allocate, each once. Those of the first ask come first, and the indexes of
    /// their wants are given too.
    fn tasks_for<'a>(&self, asks: &[Ask<'a>]) -> (Vec<Task<'a>>, Vec<usize>) {
        let (mut tasks, mut own_wants, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        for (payer, (demand, node)) in asks.iter().enumerate() {
            for (index, want) in demand.wants.iter().enumerate() {
                let Some(spec) = want.spec() else { continue };
                let mut nodes = vec![*node];
                if let Some(key) = &want.key {
                    if shared.contains(&key) || self.claims.lasting_allocation(key).is_some() {
                        continue;
                    }
                    shared.push(key);
                    nodes.extend(asks.iter().filter(|(it, _)| it.names(key)).map(|(_, at)| *at));
                }
                tasks.push(Task { spec, nodes, payer, budget: Some(&demand.budget) });
                if payer == 0 {
                    own_wants.push(index);
                }
            }
        }
        (tasks, own_wants)
    }
}

fn out_of_reach(claim: &str) -> Name {
    format!("out of reach of the devices of claim {claim}").into()
}
