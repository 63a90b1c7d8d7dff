//! A ResourceClaim, and how a pod names its own.

use allot_model::{Name, Resources};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::device::{OtherFields, first_in_use, has_unreadable_part};
use super::{DeviceId, DeviceSelector, Kind, Meta, NodeSelector, key};

/// With it, Kubernetes' controller deallocates a claim when its last pod has ended.
pub(crate) const FINALIZER: &str = "resource.kubernetes.io/delete-protection";

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "RawClaim")]
pub(crate) struct DeviceClaim {
    pub(crate) metadata: Meta,
    pub(crate) has_finalizer: bool,
    pub(crate) spec: ClaimSpec,
    pub(crate) allocation: Option<Allocation>,
    pub(crate) reserved_for: Vec<Consumer>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimSpec {
    #[serde(deserialize_with = "or_default")]
    pub(crate) requests: Vec<DeviceRequest>,
    pub(crate) constraints: Vec<DeviceConstraint>,
    pub(crate) config: Vec<ClaimConfig>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceRequest {
    pub(crate) name: Name,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
    #[serde(flatten)]
    others: OtherFields,
}

/// One way to serve a request.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Alternative {
    /// Only those of `firstAvailable` have one.
    name: Option<String>,
    pub(crate) device_class_name: Name,
    pub(crate) selectors: Vec<DeviceSelector>,
    allocation_mode: String,
    count: usize,
    pub(crate) admin_access: bool,
    /// Tainted devices are left alone, whatever a claim tolerates.
    #[serde(rename = "tolerations")]
    _tolerations: Option<IgnoredAny>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DeviceConstraint {
    pub(crate) requests: Vec<Name>,
    pub(crate) match_attribute: Name,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimConfig {
    pub(crate) requests: Vec<Name>,
    #[serde(flatten)]
    pub(crate) for_driver: OtherFields,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(from = "RawAllocation")]
pub(crate) struct Allocation {
    /// Without those for `adminAccess`, which others may still get.
    pub(crate) devices: Vec<DeviceId>,
    /// Absent: every node.
    pub(crate) node_selector: Option<NodeSelector>,
}

/// What a claim is reserved for. It is a pod, unless some other scheduler has other ideas.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Consumer {
    pub(crate) resource: Name,
    pub(crate) uid: Name,
}

/// The resource claims of a pod that has any.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct PodClaims {
    /// Each once, in an order that is the same for all pods of one template.
    pub(crate) keys: Vec<Name>,
    /// Those that were made from templates, which the pod has to own.
    pub(crate) generated: Vec<Name>,
    /// A template from which its claim has yet to be made.
    pub(crate) awaited_template: Option<Name>,
    /// The pod's request before its devices are added to that.
    pub(crate) own_request: Resources,
}

/// An entry of a pod's `resourceClaims` or of its `resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClaimReference {
    name: String,
    resource_claim_name: Option<String>,
    resource_claim_template_name: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawClaim {
    metadata: ClaimMeta,
    spec: RawSpec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimMeta {
    finalizers: Vec<String>,
    #[serde(flatten)]
    rest: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    devices: ClaimSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Consumer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawAllocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<RawResult>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawResult {
    driver: String,
    pool: String,
    device: String,
    admin_access: Option<bool>,
}

/// The API server writes `null` for this list when it is empty.
fn or_default<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<DeviceRequest>, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

impl Kind for DeviceClaim {
    const IF_FORBIDDEN: Option<&str> = Some("so pods with resource claims wait");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl DeviceClaim {
    pub(crate) fn is_reserved_for(&self, pod: &Meta) -> bool {
        self.reserved_for.iter().any(|consumer| consumer.uid == pod.uid)
    }
}

impl Allocation {
    pub(crate) fn reaches(&self, node: &Meta) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(node))
    }
}

impl ClaimSpec {
    /// A field that allot does not honour.
    pub(crate) fn unsupported(&self) -> Option<String> {
        let alternatives = || self.requests.iter().flat_map(DeviceRequest::alternatives);
        let mut others = std::iter::once(&self.others)
            .chain(self.requests.iter().map(|request| &request.others))
            .chain(alternatives().map(|alternative| &alternative.others))
            .chain(self.constraints.iter().map(|constraint| &constraint.others));
        let mut modes = alternatives().map(|alternative| alternative.allocation_mode.as_str());
        if let Some(field) = others.find_map(first_in_use) {
            Some(format!("`{field}`"))
        } else if self.config.iter().flat_map(|it| it.for_driver.values()).any(has_unreadable_part)
        {
            Some("a `config` that is too deep or malformed to be read".to_owned())
        } else if let Some(mode) = modes.find(|mode| !["", "ExactCount", "All"].contains(mode)) {
            Some(format!("`allocationMode: {mode}`"))
        } else if alternatives().any(|it| it.admin_access)
            && !alternatives().all(|it| it.admin_access)
        {
            Some("`adminAccess` for only some of the requests".to_owned())
        } else {
            None
        }
    }
}

impl DeviceRequest {
    /// The preferred one first.
    pub(crate) fn alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.exactly.iter().chain(&self.first_available)
    }

    /// As an allocation gives it.
    pub(crate) fn name_of(&self, alternative: &Alternative) -> Name {
        let own = alternative.name.as_ref();
        own.map_or_else(|| self.name.clone(), |own| format!("{}/{own}", self.name).into())
    }

    /// Whether a constraint or a configuration that lists these requests applies.
    pub(crate) fn is_among(&self, alternative: &Alternative, listed: &[Name]) -> bool {
        listed.is_empty()
            || listed.contains(&self.name)
            || listed.contains(&self.name_of(alternative))
    }
}

impl Alternative {
    /// `None` for all that match.
    pub(crate) fn count(&self) -> Option<usize> {
        (self.allocation_mode != "All").then_some(self.count.max(1))
    }
}

impl PodClaims {
    pub(super) fn read(
        pod: &Meta,
        entries: &[ClaimReference],
        statuses: &[ClaimReference],
        request: &Resources,
    ) -> Option<Box<Self>> {
        if entries.is_empty() {
            return None;
        }
        let (mut keys, mut generated, mut awaited_template) = (Vec::new(), Vec::new(), None);
        let key_of = |reference: &ClaimReference| {
            Some(key(&pod.namespace, reference.resource_claim_name.as_ref()?))
        };
        for entry in entries {
            match (key_of(entry), statuses.iter().find(|status| status.name == entry.name)) {
                (Some(key), _) => keys.push(key),
                // A status with no name says that no claim is needed.
                (None, Some(status)) => generated.extend(key_of(status)),
                (None, None) => {
                    let template = entry.resource_claim_template_name.clone();
                    awaited_template = Some(template.unwrap_or_default());
                }
            }
        }
        keys.extend(generated.iter().cloned());
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        let own_request = request.clone();
        Some(Box::new(Self { keys, generated, awaited_template, own_request }))
    }
}

impl From<RawClaim> for DeviceClaim {
    fn from(RawClaim { metadata, spec, status }: RawClaim) -> Self {
        Self {
            has_finalizer: metadata.finalizers.iter().any(|name| name == FINALIZER),
            metadata: metadata.rest,
            spec: spec.devices,
            allocation: status.allocation,
            reserved_for: status.reserved_for,
        }
    }
}

impl From<RawAllocation> for Allocation {
    fn from(RawAllocation { devices, node_selector }: RawAllocation) -> Self {
        let taken = devices.results.iter().filter(|result| result.admin_access != Some(true));
        let devices = taken.map(|it| DeviceId::new(&it.driver, &it.pool, &it.device)).collect();
        Self { devices, node_selector }
    }
}
