//! What a pod needs of devices, in a form that is equal for all pods that need the same.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_model::{Name, Time};

use super::Devices;
use super::counting::Counts;
use super::selection::Selection;
use crate::object::{
    Alternative, ClaimSpec, DeviceClaim, DeviceRequest, Meta, NodeSelector, PodClaims,
};

/// For all claims of one pod together. It bounds the work for each node.
const MAX_WAYS: usize = 64;
/// The API server's limit for one claim.
pub(super) const MAX_DEVICES: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Demand {
    /// One for each of the pod's claims.
    pub(super) wants: Vec<Want>,
    /// What its queue is charged for the claims that it allocates. They get no more than this.
    pub(super) budget: Counts,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Want {
    /// The claim's key. Absent if the claim is open and the pod's alone, since its name then makes
    /// no difference.
    pub(super) key: Option<Name>,
    pub(super) need: Need,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Need {
    /// The pod is charged for the claim, so it may allocate it.
    Allocate(Spec),
    /// The claim has its devices, and they are within reach of these nodes.
    Join(Option<NodeSelector>),
    /// Another pod of its gang is charged for the claim, and allocates it.
    Follow,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Spec {
    pub(super) requests: Vec<Request>,
    /// The attribute of each `matchAttribute`.
    pub(super) matched: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub(super) name: Name,
    /// One for each of its alternatives.
    pub(super) ways: Vec<Way>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub(super) selection: Arc<Selection>,
    /// Absent: all that match.
    pub(super) count: Option<usize>,
    pub(super) is_for_admin: bool,
    /// Indexes into its claim's `matched`.
    pub(super) constraints: Vec<usize>,
    pub(super) has_networked: bool,
}

/// How a pod stands to one of its claims.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stake {
    pub(crate) is_shared: bool,
    pub(crate) pays: bool,
}

/// Why a pod's claims cannot be given to the engine.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Hindrance {
    Waiting(String),
    /// Its text is worded to follow "it requires".
    Unsupported(String),
    Rejected(String),
    /// Its namespace has had its share of the scheduler's time for now.
    Busy,
}

/// What a pod's claims may count as.
#[derive(Default)]
pub(super) struct Estimate {
    /// For those that are allocated.
    pub(super) settled: Counts,
    /// For the others. If `varies`, that depends on the node, and this is only one possibility.
    pub(super) open: Counts,
    pub(super) varies: bool,
}

impl Demand {
    /// Whether it bears on what pods on other nodes can get.
    pub(super) fn is_wide(&self) -> bool {
        self.has_networked() || self.wants.iter().any(|want| want.key.is_some())
    }

    pub(super) fn competes_across_nodes(&self, other: &Self) -> bool {
        self.has_networked() && other.has_networked()
            || self.wants.iter().filter_map(|want| want.key.as_ref()).any(|key| other.names(key))
    }

    pub(super) fn names(&self, key: &Name) -> bool {
        self.wants.iter().any(|want| want.key.as_ref() == Some(key))
    }

    fn has_networked(&self) -> bool {
        let requests = self.wants.iter().filter_map(Want::spec).flat_map(|spec| &spec.requests);
        requests.flat_map(|request| &request.ways).any(|way| way.has_networked)
    }
}

impl Want {
    pub(super) fn spec(&self) -> Option<&Spec> {
        if let Need::Allocate(spec) = &self.need { Some(spec) } else { None }
    }
}

impl Devices {
    /// `stakes` has one for each of the claims.
    pub(super) fn read_wants(
        &mut self,
        (pod, claims): (&Meta, &PodClaims),
        stakes: &[Stake],
        now: Time,
    ) -> Result<(Vec<Want>, Estimate), Hindrance> {
        if let Some(template) = &claims.awaited_template {
            let message = format!(
                "its resource claim has yet to be made from template {template}, which has to exist"
            );
            return Err(Hindrance::Waiting(message));
        }
        let (mut wants, mut estimate, mut ways) = (Vec::new(), Estimate::default(), 0);
        for (key, Stake { is_shared, pays }) in claims.keys.iter().zip(stakes) {
            let claim = self.usable_claim(key, pod, claims)?;
            let alternatives = claim.spec.requests.iter().flat_map(DeviceRequest::alternatives);
            ways += alternatives.count().max(1);
            if ways > MAX_WAYS {
                let what = format!("more than {MAX_WAYS} requests for devices");
                return Err(Hindrance::Unsupported(what));
            }
            let need = match self.claims.lasting_allocation(key) {
                Some(allocation) => {
                    if *pays {
                        estimate.settled.add(&self.count_of(key));
                    }
                    Need::Join(allocation.node_selector.clone())
                }
                None if *pays => {
                    let spec = claim.spec.clone();
                    let spec = self.read_spec(&spec, (&pod.namespace, now), &mut estimate);
                    Need::Allocate(spec.map_err(|hindrance| hindrance.of_claim(key))?)
                }
                None => Need::Follow,
            };
            let is_anonymous = !is_shared && matches!(need, Need::Allocate(_));
            wants.push(Want { key: (!is_anonymous).then(|| key.clone()), need });
        }
        Ok((wants, estimate))
    }

    fn usable_claim(
        &self,
        key: &Name,
        pod: &Meta,
        claims: &PodClaims,
    ) -> Result<&DeviceClaim, Hindrance> {
        let is_own = |claim: &Meta| claim.controller.as_ref().is_some_and(|it| it.uid == pod.uid);
        let fault = match self.claims.get(key) {
            None => "does not exist",
            Some(claim) if claim.metadata.is_deleted() => "is being deleted",
            Some(claim) if claims.generated.contains(key) && !is_own(&claim.metadata) => {
                "belongs to another pod"
            }
            Some(claim) => return Ok(claim),
        };
        Err(Hindrance::Waiting(fault.to_owned()).of_claim(key))
    }

    fn read_spec(
        &mut self,
        spec: &ClaimSpec,
        asker: (&Name, Time),
        estimate: &mut Estimate,
    ) -> Result<Spec, Hindrance> {
        if let Some(field) = spec.unsupported() {
            return Err(Hindrance::Unsupported(field));
        }
        let least = |request: &DeviceRequest| {
            request.alternatives().map(|it| it.count().unwrap_or(1)).min().unwrap_or(0)
        };
        if spec.requests.iter().map(least).fold(0, usize::saturating_add) > MAX_DEVICES {
            return Err(Hindrance::Rejected(format!("asks for more than {MAX_DEVICES} devices")));
        }
        let read = |request| self.read_request(spec, request, asker, estimate);
        let requests = spec.requests.iter().map(read).collect::<Result<_, _>>()?;
        let matched = spec.constraints.iter().map(|it| it.match_attribute.clone()).collect();
        Ok(Spec { requests, matched })
    }

    fn read_request(
        &mut self,
        spec: &ClaimSpec,
        request: &DeviceRequest,
        (namespace, now): (&Name, Time),
        estimate: &mut Estimate,
    ) -> Result<Request, Hindrance> {
        let (mut ways, mut costs, mut failure) = (Vec::new(), BTreeSet::new(), None);
        // With no device to go by, a class is taken to be named after its driver, as most are.
        let mut assumed = None;
        for alternative in request.alternatives() {
            let expressions = self.expressions_of(alternative)?;
            let share = self.shares.of(namespace, now);
            let (selection, overview) =
                self.selections.prepare(expressions, &self.catalog, (share, now))?;
            let (count, is_for_admin) = (alternative.count(), alternative.admin_access);
            let cost = |resource: &Option<Name>| {
                let resource = resource.as_ref().filter(|_| !is_for_admin);
                Counts::of(resource, count.unwrap_or(1).min(MAX_DEVICES))
            };
            costs.extend(overview.resources.iter().map(cost));
            assumed = assumed.or_else(|| {
                Some(cost(&self.catalog.resource_of_driver(&alternative.device_class_name)))
            });
            estimate.varies |= count.is_none() && !is_for_admin;
            failure = failure.or_else(|| overview.failure.clone());
            let applies =
                |at: &usize| request.is_among(alternative, &spec.constraints[*at].requests);
            let constraints = (0..spec.constraints.len()).filter(applies).collect();
            let has_networked = overview.has_networked;
            ways.push(Way { selection, count, is_for_admin, constraints, has_networked });
        }
        if let Some(failure) = failure.filter(|_| costs.is_empty()) {
            let message = format!("has a selector in request `{}` that {failure}", request.name);
            return Err(Hindrance::Rejected(message));
        }
        estimate.varies |= costs.len() > 1;
        estimate.open.add(&costs.pop_first().or(assumed).unwrap_or_default());
        Ok(Request { name: request.name.clone(), ways })
    }

    fn expressions_of(&self, alternative: &Alternative) -> Result<Vec<Name>, Hindrance> {
        let name = &alternative.device_class_name;
        let missing =
            || Hindrance::Waiting(format!("needs DeviceClass {name}, which does not exist"));
        let class = self.classes.get(name).ok_or_else(missing)?;
        if class.spec.has_unreadable_config() {
            let what =
                format!("the `config` of DeviceClass {name}, too deep or malformed to be read,");
            return Err(Hindrance::Unsupported(what));
        }
        let selectors = class.spec.selectors.iter().chain(&alternative.selectors);
        let expressions: Option<_> = selectors.map(|it| it.expression().cloned()).collect();
        expressions.ok_or_else(|| Hindrance::Unsupported("a selector that is not CEL".to_owned()))
    }
}

impl Hindrance {
    fn of_claim(self, key: &str) -> Self {
        match self {
            Self::Waiting(fault) => Self::Waiting(format!("its resource claim {key} {fault}")),
            Self::Rejected(fault) => Self::Rejected(format!("its resource claim {key} {fault}")),
            Self::Unsupported(what) => Self::Unsupported(format!("{what} in resource claim {key}")),
            Self::Busy => Self::Busy,
        }
    }
}
