//! Which nodes can reach a pod's volumes, and which volume a waiting claim is to get.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use allot_model::Name;

use super::{Presence, Rules, SupposedChange};
use crate::object::{CsiNode, Meta, Node, Pod, StorageClass, Table, Volume, VolumeClaim};

#[derive(Debug, Default)]
pub(crate) struct Storage {
    pub(crate) claims: Table<VolumeClaim>,
    pub(crate) volumes: Table<Volume>,
    pub(crate) classes: Table<StorageClass>,
    pub(crate) csi_nodes: Table<CsiNode>,
    /// By claim: what has been decided, and the API server does not show yet.
    assumed: BTreeMap<Name, Assumption>,
    /// Pairs of a claim and a node for which its provisioner has lately given up.
    pub(crate) refusals: BTreeSet<(Name, Name)>,
}

#[derive(Debug)]
struct Assumption {
    provision: Provision,
    is_written: bool,
}

/// How a claim that waits for its first consumer gets its volume.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Provision {
    Existing { volume: Name },
    New { node: Name },
}

/// What a pod that has been given a node still needs.
pub(crate) enum Readiness {
    Ready,
    /// This has to be written for the claim.
    Ask(Name, Provision),
    Wait(Name),
    /// The claim gets no volume that the node can reach.
    Failed(Name),
}

impl Rules {
    pub(super) fn judge_volumes(
        &self,
        own: &Presence,
        node: &Node,
        neighbours: &[&Presence],
        changes: &[SupposedChange<'_>],
    ) -> Result<(), Name> {
        let storage = &self.storage;
        for key in &own.claims {
            let supposed = changes.iter().filter(|(other, ..)| other.claims.contains(key));
            let users = self.residents.claim_users.get(key).copied().unwrap_or(0)
                + supposed.map(|(_, _, sign)| sign).sum::<i64>();
            if users > 0 && storage.claims.get(key).is_some_and(VolumeClaim::is_for_one_pod) {
                return Err(format!("while another pod has claim {key}").into());
            }
        }
        // Pods that were placed a moment ago will take volumes too.
        let here = neighbours.iter().map(|other| (*other, node));
        let elsewhere = changes.iter().filter(|(_, _, sign)| *sign > 0);
        let elsewhere = elsewhere.filter_map(|(other, at, _)| Some((*other, self.nodes.get(*at)?)));
        // Such a pod is a rival only if it can reach a volume that this pod could get.
        let wanted = storage.candidates(&own.claims, &node.metadata);
        let is_rival = |(_, at): &(&Presence, &Node)| {
            wanted.iter().any(|volume| volume.is_reachable_from(&at.metadata))
        };
        let mut plan = BTreeMap::new();
        for (other, node) in
            here.chain(elsewhere).take_while(|_| !wanted.is_empty()).filter(is_rival)
        {
            let unshared = other.claims.iter().filter(|key| !own.claims.contains(key));
            for key in unshared {
                storage.plan(key, &node.metadata, &mut plan);
            }
        }
        if !own.claims.iter().all(|key| storage.plan(key, &node.metadata, &mut plan)) {
            return Err("out of reach of its volumes".into());
        }
        match storage.exhausted_driver(own, &node.metadata.name, neighbours) {
            Some(driver) => Err(format!("at the limit of volumes from {driver}").into()),
            None => Ok(()),
        }
    }
}

impl Storage {
    /// Why no node can be chosen for the pod yet.
    pub(crate) fn obstacle(&self, pod: &Pod) -> Option<String> {
        pod.constraints.claims.iter().find_map(|key| {
            let Some(claim) = self.claims.get(key) else {
                return Some(format!("its claim {key} does not exist"));
            };
            let owner = claim.metadata.controller.as_ref().map(|owner| &owner.uid);
            let class = self.classes.get(claim.class());
            let waits =
                claim.volume().is_none() && class.is_some_and(StorageClass::waits_for_consumer);
            let fault = if claim.metadata.is_deleted() {
                "is being deleted"
            } else if pod.ephemeral_claims.contains(key) && owner != Some(&pod.metadata.uid) {
                "belongs to another pod"
            } else if !waits && self.bound_volume(claim).is_none() {
                "is not bound to a volume"
            } else {
                return None;
            };
            Some(format!("its claim {key} {fault}"))
        })
    }

    fn bound_volume(&self, claim: &VolumeClaim) -> Option<&Volume> {
        self.volumes.get(claim.volume().filter(|_| claim.is_bound())?)
    }

    /// What the API server shows of a claim's way to its volume.
    fn shown(&self, claim: &VolumeClaim) -> Option<Provision> {
        let kept = || self.volumes.iter().find(|(_, volume)| volume.is_kept_for(claim));
        match (claim.volume(), claim.selected_node()) {
            (Some(volume), _) => Some(Provision::Existing { volume: volume.clone() }),
            (None, Some(node)) => Some(Provision::New { node: node.into() }),
            (None, None) => kept().map(|(name, _)| Provision::Existing { volume: name.clone() }),
        }
    }

    fn promised(&self, key: &Name, claim: &VolumeClaim) -> Option<Provision> {
        self.shown(claim).or_else(|| Some(self.assumed.get(key)?.provision.clone()))
    }

    /// The volumes in the node's reach that could serve one of these claims which has none yet.
    fn candidates(&self, keys: &[Name], node: &Meta) -> Vec<&Volume> {
        let claims = keys.iter().filter_map(|key| Some((key, self.claims.get(key)?)));
        let open = claims.filter(|(key, claim)| self.promised(key, claim).is_none());
        let serving =
            open.flat_map(|(_, claim)| self.volumes.values().filter(|it| it.could_serve(claim)));
        serving.filter(|volume| volume.is_reachable_from(node)).collect()
    }

    /// Whether the claim has or can get a volume for this node. What it would get joins `plan`.
    fn plan(&self, key: &Name, node: &Meta, plan: &mut BTreeMap<Name, Provision>) -> bool {
        let Some(claim) = self.claims.get(key) else { return false };
        match self.promised(key, claim).or_else(|| plan.get(key).cloned()) {
            Some(Provision::Existing { volume }) => {
                self.volumes.get(&volume).is_some_and(|volume| volume.is_reachable_from(node))
            }
            Some(Provision::New { node: selected }) => selected == node.name,
            None => {
                let Some(chosen) = self.choose(key, claim, node, plan) else { return false };
                plan.insert(key.clone(), chosen);
                true
            }
        }
    }

    /// The smallest volume that will do, or else a new one.
    fn choose(
        &self,
        key: &Name,
        claim: &VolumeClaim,
        node: &Meta,
        plan: &BTreeMap<Name, Provision>,
    ) -> Option<Provision> {
        let existing =
            |volume: &Volume| Provision::Existing { volume: volume.metadata.name.clone() };
        let taken = self.assumed.values().map(|each| &each.provision).chain(plan.values());
        let taken = LazyCell::new(|| BTreeSet::from_iter(taken));
        let is_free = |volume: &&Volume| !taken.contains(&existing(volume));
        let suits = |volume: &&Volume| volume.could_serve(claim) && volume.is_reachable_from(node);
        let smallest =
            self.volumes.values().filter(suits).filter(is_free).min_by_key(|volume| volume.size());
        smallest.map(existing).or_else(|| {
            let provisions = self.classes.get(claim.class())?.provisions_for(node)
                && !self.refusals.contains(&(key.clone(), node.name.clone()));
            provisions.then(|| Provision::New { node: node.name.clone() })
        })
    }

    fn exhausted_driver(&self, own: &Presence, node: &str, others: &[&Presence]) -> Option<&str> {
        let driver_of = |key: &Name| {
            let claim = self.claims.get(key)?;
            let of_class = || Some(self.classes.get(claim.class())?.provisioner.as_str());
            self.bound_volume(claim).map_or_else(of_class, Volume::driver)
        };
        let attached: BTreeSet<_> = others.iter().flat_map(|other| &other.claims).collect();
        let is_exhausted = |(driver, most): &(&str, usize)| {
            let is_its = |key: &&Name| driver_of(key) == Some(driver);
            let more = own.claims.iter().filter(is_its).filter(|key| !attached.contains(key));
            let more = more.count();
            more > 0 && more + attached.iter().copied().filter(is_its).count() > *most
        };
        self.csi_nodes.get(node)?.limits().find(is_exhausted).map(|(driver, _)| driver)
    }

    /// Decides on a volume for each claim that has none. One that gets none then counts as failed.
    pub(crate) fn assume(&mut self, claims: &[Name], node: &Meta) {
        let mut plan = BTreeMap::new();
        for key in claims {
            self.plan(key, node, &mut plan);
        }
        let unwritten = |(key, provision)| (key, Assumption { provision, is_written: false });
        self.assumed.extend(plan.into_iter().map(unwritten));
    }

    pub(crate) fn readiness(&self, claims: &[Name], node: &Meta) -> Readiness {
        let mut readiness = Readiness::Ready;
        for key in claims {
            let Some(claim) = self.claims.get(key) else { return Readiness::Failed(key.clone()) };
            match (self.bound_volume(claim), self.assumed.get(key)) {
                (Some(volume), _) if volume.is_reachable_from(node) => {}
                (None, Some(Assumption { provision, is_written: false })) => {
                    return Readiness::Ask(key.clone(), provision.clone());
                }
                (None, _) if self.promised(key, claim).is_some() => {
                    readiness = Readiness::Wait(key.clone());
                }
                _ => return Readiness::Failed(key.clone()),
            }
        }
        readiness
    }

    pub(crate) fn note_written(&mut self, claim: &Name) {
        self.assumed.entry(claim.clone()).and_modify(|assumed| assumed.is_written = true);
    }

    pub(crate) fn drop_unwritten(&mut self, claims: &[Name]) {
        self.assumed.retain(|key, assumed| assumed.is_written || !claims.contains(key));
    }

    pub(crate) fn drop_assumed(&mut self, claims: &[Name]) {
        self.assumed.retain(|key, _| !claims.contains(key));
    }

    /// Forgets what the API server now shows, or has overtaken.
    pub(crate) fn drop_shown(&mut self) {
        let mut assumed = std::mem::take(&mut self.assumed);
        let is_possible = |provision: &Provision, claim| match provision {
            Provision::Existing { volume } => {
                self.volumes.get(volume).is_some_and(|volume| volume.could_serve(claim))
            }
            Provision::New { .. } => true,
        };
        assumed.retain(|key, Assumption { provision, .. }| {
            let claim = self.claims.get(key);
            claim.is_some_and(|claim| self.shown(claim).is_none() && is_possible(provision, claim))
        });
        self.assumed = assumed;
    }
}
