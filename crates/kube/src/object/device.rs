//! The devices that drivers publish, and the classes that administrators sort them into.

use std::collections::BTreeMap;

use allot_model::Name;
use serde::Deserialize;
use serde_json::Value;

use super::{Kind, Meta, NodeSelector, Quantity, UNREADABLE};

/// The fields of an object that no other field of its type takes.
pub(super) type OtherFields = BTreeMap<String, Value>;

/// `DRIVER/POOL/DEVICE`. Only the pool's name may hold further slashes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct DeviceId(Name);

/// A ResourceSlice: some of the devices of one pool.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "RawSlice")]
pub(crate) struct Slice {
    pub(crate) metadata: Meta,
    /// `DRIVER/POOL`.
    pub(crate) pool: Name,
    pub(crate) generation: i64,
    pub(crate) slices_in_pool: usize,
    pub(crate) reach: Reach,
    pub(crate) devices: Vec<Device>,
}

/// The nodes that can use a slice's devices.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reach {
    Node(Name),
    /// With the selector's one term as it was written, for allocations to repeat.
    Selected(NodeSelector, Value),
    AllNodes,
    /// As with `perDeviceNodeSelection`. No node gets such a device from allot.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Device {
    pub(crate) id: DeviceId,
    /// By their names as they were written, in which the driver's own domain may be left out.
    attributes: Vec<(Box<str>, Attribute)>,
    capacity: Vec<(Box<str>, Quantity)>,
    /// It has a field that allot does not honour, so it is never allocated.
    pub(crate) is_left_alone: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Attribute {
    Int(i64),
    Bool(bool),
    String(Box<str>),
    Version(Box<str>),
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceClass {
    pub(crate) metadata: Meta,
    pub(crate) spec: ClassSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct ClassSpec {
    pub(crate) selectors: Vec<DeviceSelector>,
    /// For the driver. It is copied into allocations unread.
    pub(crate) config: Vec<OtherFields>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceSelector {
    cel: Option<Cel>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Cel {
    expression: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSlice {
    metadata: Meta,
    spec: SliceSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: String,
    pool: Pool,
    node_name: Option<Name>,
    node_selector: Option<Value>,
    all_nodes: bool,
    devices: Option<Vec<RawDevice>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: String,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawDevice {
    name: String,
    attributes: BTreeMap<Box<str>, Value>,
    capacity: BTreeMap<Box<str>, Capacity>,
    taints: Vec<DeviceTaint>,
    #[serde(flatten)]
    others: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capacity {
    value: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceTaint {
    effect: String,
}

impl Kind for Slice {
    const IF_FORBIDDEN: Option<&str> = Some("so it finds no devices for resource claims");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl Kind for DeviceClass {
    const IF_FORBIDDEN: Option<&str> = Some("so it allocates no resource claims");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl DeviceId {
    pub(super) fn new(driver: &str, pool: &str, device: &str) -> Self {
        Self(format!("{driver}/{pool}/{device}").into())
    }

    pub(crate) fn driver(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    /// As in [`Slice::pool`].
    pub(crate) fn pool(&self) -> &str {
        self.0.rsplit_once('/').unwrap_or_default().0
    }

    pub(crate) fn pool_name(&self) -> &str {
        self.pool().split_once('/').unwrap_or_default().1
    }

    pub(crate) fn name(&self) -> &str {
        self.0.rsplit_once('/').unwrap_or_default().1
    }
}

impl std::fmt::Display for DeviceId {
    fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(to)
    }
}

impl Reach {
    pub(crate) fn includes(&self, node: &Meta) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Selected(selector, _) => selector.matches(node),
            Self::AllNodes => true,
            Self::Unknown => false,
        }
    }

    fn selected_by(written: &Value) -> Option<Self> {
        let [term] = &written["nodeSelectorTerms"].as_array()?[..] else { return None };
        Some(Self::Selected(NodeSelector::deserialize(written).ok()?, term.clone()))
    }
}

impl Device {
    /// Each with its domain and its name in that.
    pub(crate) fn attributes(&self) -> impl Iterator<Item = ((&str, &str), &Attribute)> {
        self.attributes.iter().map(|(name, value)| (self.qualify(name), value))
    }

    pub(crate) fn capacity(&self) -> impl Iterator<Item = ((&str, &str), Quantity)> {
        self.capacity.iter().map(|(name, value)| (self.qualify(name), *value))
    }

    pub(crate) fn attribute(&self, name: &str) -> Option<&Attribute> {
        let wanted = self.qualify(name);
        self.attributes().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    fn qualify<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or_else(|| (self.id.driver(), name))
    }
}

impl DeviceSelector {
    /// `None` for a selector of some other kind.
    pub(crate) fn expression(&self) -> Option<&Name> {
        self.cel.as_ref().map(|cel| &cel.expression)
    }
}

impl ClassSpec {
    pub(crate) fn has_unreadable_config(&self) -> bool {
        self.config.iter().flat_map(OtherFields::values).any(has_unreadable_part)
    }
}

/// A configuration with a part that could not be read must not reach a driver.
pub(super) fn has_unreadable_part(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_unreadable_part),
        Value::Object(entries) => entries.values().any(has_unreadable_part),
        other => other == UNREADABLE,
    }
}

/// The first of these fields that says anything.
pub(super) fn first_in_use(fields: &OtherFields) -> Option<&str> {
    let is_in_use = |value: &Value| match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    };
    fields.iter().find(|(_, value)| is_in_use(value)).map(|(name, _)| name.as_str())
}

impl From<RawSlice> for Slice {
    fn from(RawSlice { metadata, spec }: RawSlice) -> Self {
        let SliceSpec { driver, pool, node_name, node_selector, all_nodes, devices } = spec;
        let reach = match (node_name.filter(|name| !name.is_empty()), node_selector) {
            (Some(node), _) => Reach::Node(node),
            (None, Some(selector)) => Reach::selected_by(&selector).unwrap_or(Reach::Unknown),
            (None, None) if all_nodes => Reach::AllNodes,
            (None, None) => Reach::Unknown,
        };
        let read = |raw: RawDevice| {
            let written = raw.attributes.len();
            let known = |(name, value)| Some((name, Attribute::deserialize(&value).ok()?));
            let attributes = Vec::from_iter(raw.attributes.into_iter().filter_map(known));
            Device {
                id: DeviceId::new(&driver, &pool.name, &raw.name),
                is_left_alone: attributes.len() < written
                    || raw.taints.iter().any(|taint| taint.effect != "None")
                    || first_in_use(&raw.others).is_some(),
                attributes,
                capacity: raw.capacity.into_iter().map(|(name, it)| (name, it.value)).collect(),
            }
        };
        Self {
            metadata,
            devices: devices.into_iter().flatten().map(read).collect(),
            pool: format!("{driver}/{}", pool.name).into(),
            generation: pool.generation,
            slices_in_pool: pool.resource_slice_count,
            reach,
        }
    }
}
