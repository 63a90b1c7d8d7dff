//! What a pod that waits is charged for its devices.
//!
//! The engine needs a pod's request before it chooses a node. Most claims count as the same
//! everywhere. For the others, one of the amounts that they could count as is chosen here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allot_model::{Resources, Time};

use super::Devices;
use super::claims::Availability;
use super::counting::Counts;
use super::demand::{Demand, Hindrance, Stake, Want};
use super::search::{Task, search};
use crate::object::{Constraints, DeviceId, Meta, Node, Pod, PodClaims, Table, covers};

/// What it takes to try one alternative on one node, in the steps of a namespace's share.
const STEPS_PER_WAY: usize = 50;

pub(crate) struct Quote {
    pub(crate) demand: Arc<Demand>,
    pub(crate) charge: Counts,
    pub(crate) lasts: Lasts,
}

/// For how long no other amount could suit the pod better.
pub(crate) enum Lasts {
    Always,
    UntilDevicesChange,
    /// Its namespace has had its share of time, so the pod has kept the amount that it had.
    ForNow,
}

/// What like pods were offered. It is kept for a second, since working it out takes a look at every
/// node.
#[derive(Debug, Default)]
pub(super) struct Offers {
    /// That second, and the version of the catalog.
    as_of: (u64, u64),
    by_asker: HashMap<(Vec<Want>, Constraints, Resources), Vec<Offer>>,
}

#[derive(Debug)]
struct Offer {
    budget: Counts,
    is_free: bool,
}

impl Devices {
    /// With `is_settled` the pod keeps the amount that it has, if any node could still serve that.
    pub(crate) fn quote(
        &mut self,
        (pod, claims): (&Pod, &PodClaims),
        (stakes, is_settled): (&[Stake], bool),
        nodes: &Table<Node>,
        now: Time,
    ) -> Result<Quote, Hindrance> {
        let (wants, estimate) = self.read_wants((&pod.metadata, claims), stakes, now)?;
        let present = pod.constraints.devices.as_ref().map(|demand| &demand.budget);
        let (budget, lasts) = if estimate.varies {
            match (self.offers_for(&wants, (pod, claims), nodes, now), present) {
                (Ok(offers), _) => {
                    let offer = choose(offers, present, is_settled);
                    (offer.map_or(estimate.open, |it| it.budget.clone()), Lasts::UntilDevicesChange)
                }
                (Err(_), Some(present)) => (present.clone(), Lasts::ForNow),
                (Err(hindrance), None) => return Err(hindrance),
            }
        } else {
            (estimate.open, Lasts::Always)
        };
        let mut charge = estimate.settled;
        charge.add(&budget);
        Ok(Quote { demand: Arc::new(Demand { wants, budget }), charge, lasts })
    }

    fn offers_for(
        &mut self,
        wants: &[Want],
        (pod, claims): (&Pod, &PodClaims),
        nodes: &Table<Node>,
        now: Time,
    ) -> Result<&[Offer], Hindrance> {
        let as_of = (now.milliseconds() / 1000, self.catalog.version());
        if std::mem::replace(&mut self.offers.as_of, as_of) != as_of {
            self.offers.by_asker.clear();
        }
        let mut constraints = pod.constraints.clone();
        (constraints.devices, constraints.claims) = Default::default();
        let asker = (wants.to_vec(), constraints, claims.own_request.clone());
        if !self.offers.by_asker.contains_key(&asker) {
            let suits = |node: &&Node| {
                pod.constraints.selects(&node.metadata)
                    && pod.constraints.untolerated(&node.taints).is_none()
                    && covers(&node.allocatable, &claims.own_request)
            };
            let suited = Vec::from_iter(nodes.values().filter(suits));
            let requests = wants.iter().filter_map(Want::spec).flat_map(|spec| &spec.requests);
            let ways: usize = requests.map(|request| request.ways.len()).sum();
            let steps = nodes.len() + suited.len() * ways * STEPS_PER_WAY;
            self.shares.of(&pod.metadata.namespace, now).spend(steps as u64)?;
            let offers = self.find_offers(wants, &suited);
            self.offers.by_asker.insert(asker.clone(), offers);
        }
        Ok(&self.offers.by_asker[&asker])
    }

    /// Those that are free come first, then the preferred alternatives, then those of most nodes.
    fn find_offers(&self, wants: &[Want], nodes: &[&Node]) -> Vec<Offer> {
        let as_it_is = |device: &DeviceId| self.claims.availability(device, |_| false);
        let mut found = BTreeMap::<_, usize>::new();
        for Node { metadata: node, .. } in nodes {
            let now = self.cost_on(wants, node, &as_it_is).map(|cost| (true, cost));
            let idle = || Some((false, self.cost_on(wants, node, &|_| Availability::Free)?));
            if let Some(offer) = now.or_else(idle) {
                *found.entry(offer).or_default() += 1;
            }
        }
        let mut found = Vec::from_iter(found);
        found
            .sort_by_key(|((is_free, (ways, _)), nodes)| (!is_free, ways.clone(), Reverse(*nodes)));
        found.into_iter().map(|((is_free, (_, budget)), _)| Offer { budget, is_free }).collect()
    }

    /// The alternatives that the claims would get there, and what their devices count as.
    fn cost_on(
        &self,
        wants: &[Want],
        node: &Meta,
        availability: &dyn Fn(&DeviceId) -> Availability,
    ) -> Option<(Vec<usize>, Counts)> {
        let task = |spec| Task { spec, nodes: vec![node], payer: 0, budget: None };
        let tasks = Vec::from_iter(wants.iter().filter_map(Want::spec).map(task));
        let grants = search(&self.catalog, &tasks, availability).ok()?;
        let requests = tasks.iter().flat_map(|task| &task.spec.requests);
        let (mut ways, mut cost) = (Vec::new(), Counts::default());
        for (request, (way, items)) in requests.zip(grants.iter().flatten()) {
            ways.push(*way);
            if !request.ways[*way].is_for_admin {
                cost.add(&items.iter().filter_map(|item| item.resource).collect());
            }
        }
        Some((ways, cost))
    }
}

/// Changing its amount costs the pod its place in the queue, so it changes only to an amount that
/// is free.
fn choose<'a>(
    offers: &'a [Offer],
    present: Option<&Counts>,
    is_settled: bool,
) -> Option<&'a Offer> {
    let best = offers.first()?;
    match offers.iter().find(|offer| Some(&offer.budget) == present) {
        Some(own) if own.is_free || !best.is_free || is_settled => Some(own),
        _ => Some(best),
    }
}
