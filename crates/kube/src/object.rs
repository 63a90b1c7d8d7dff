//! The API's objects, with only the fields that bear on scheduling.
//!
//! A whole pod is many times larger, and most of the time spent on it would go into reading it.
//! Operators and kinds stay text, so that a value from a later Kubernetes fails no list.

mod batch;
mod constraints;
mod criticality;
mod device;
mod device_claim;
mod ending;
mod groups;
mod node;
mod pod;
mod policy;
mod preferences;
mod quantity;
mod request;
mod selector;
mod storage;
mod unsupported;

use std::collections::BTreeMap;
use std::fmt::Debug;

use allot_model::{Labels, Name, Time};
use k8s_openapi::jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

pub(crate) use batch::BatchJob;
pub(crate) use constraints::{Constraints, Port, RawConstraints, Spread, Term};
pub(crate) use device::{Attribute, Device, DeviceClass, DeviceId, DeviceSelector, Reach, Slice};
pub(crate) use device_claim::{
    Allocation, Alternative, ClaimSpec, Consumer, DeviceClaim, DeviceRequest, FINALIZER, PodClaims,
};
pub(crate) use ending::Finish;
pub(crate) use groups::{GroupNeeds, LeaderWorkerSet, PodGroup};
pub(crate) use node::{Node, SPARE_NODE, Taint};
pub(crate) use pod::{Condition, Pod};
pub(crate) use policy::{Budget, ConfigMap, Namespace, PriorityClass};
pub(crate) use quantity::{
    MAX_ON_NODE, NVIDIA_GPU, Quantities, Quantity, covers, to_request, to_resources,
};
pub(crate) use selector::{LabelSelector, NodeSelector};
pub(crate) use storage::{CsiNode, SELECTED_NODE, StorageClass, Volume, VolumeClaim};

/// It stands for a part of an object that cannot be read.
pub(crate) const UNREADABLE: &str = "\0unreadable";

/// No other annotation is kept. Some hold a copy of their whole object.
const ANNOTATIONS: &[&str] = &[
    SPARE_NODE[0],
    SPARE_NODE[1],
    "allot/",
    "yunikorn.apache.org/",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/preemptable",
    "volcano.sh/queue-name",
    "volcano.sh/task-spec",
    "kueue.x-k8s.io/pod-group-",
    "alpha.jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/size",
    "volume.",
    "pv.kubernetes.io/",
    "kubernetes.io/config.m",
    batch::INDEX_FAILURES,
];

pub(crate) trait Kind:
    DeserializeOwned + Clone + Debug + PartialEq + Send + 'static
{
    /// For a kind that allot can do without: what follows if it may not read it.
    const IF_FORBIDDEN: Option<&str> = None;

    fn meta(&self) -> &Meta;
}

macro_rules! kinds {
    ($($kind:ty),*) => {$(
        impl Kind for $kind {
            fn meta(&self) -> &Meta {
                &self.metadata
            }
        }
    )*};
}

kinds!(Pod, Node, Namespace, Budget, PriorityClass, ConfigMap);
kinds!(VolumeClaim, Volume, StorageClass, CsiNode);

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta {
    pub(crate) name: Name,
    pub(crate) namespace: Name,
    pub(crate) uid: Name,
    pub(crate) resource_version: Version,
    pub(crate) generation: i64,
    #[serde(deserialize_with = "time")]
    pub(crate) creation_timestamp: Option<Time>,
    #[serde(deserialize_with = "time")]
    pub(crate) deletion_timestamp: Option<Time>,
    pub(crate) labels: Labels,
    #[serde(deserialize_with = "annotations")]
    pub(crate) annotations: Labels,
    #[serde(rename = "ownerReferences", deserialize_with = "controller")]
    pub(crate) controller: Option<Owner>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Owner {
    pub(crate) kind: Name,
    pub(crate) name: Name,
    pub(crate) uid: Name,
    controller: bool,
}

/// A resource version. All compare as equal, so that a heartbeat, or a change to a field that is
/// not kept, is no news.
#[derive(Debug, Clone, Default, Deserialize)]
pub(crate) struct Version(pub(crate) String);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Meta {
    pub(crate) fn key(&self) -> Name {
        if self.namespace.is_empty() { self.name.clone() } else { key(&self.namespace, &self.name) }
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn label_or_annotation(&self, key: &str) -> Option<&str> {
        self.label(key).or_else(|| self.annotation(key))
    }

    /// The key of the Job that controls it.
    pub(crate) fn batch_job(&self) -> Option<Name> {
        let job = self.controller.as_ref().filter(|owner| &*owner.kind == "Job")?;
        Some(key(&self.namespace, &job.name))
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

pub(crate) fn key(namespace: &str, name: &str) -> Name {
    format!("{namespace}/{name}").into()
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Time>, D::Error> {
    let since_1970 = |time: Timestamp| time.as_millisecond().max(0).unsigned_abs();
    Ok(Option::deserialize(from)?.map(since_1970).map(Time::from_milliseconds))
}

fn annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    let is_kept = |(key, _): &(String, _)| {
        ANNOTATIONS.iter().any(|start| key.starts_with(start)) || unsupported::is_listed(key)
    };
    Ok(Labels::deserialize(from)?.into_iter().filter(is_kept).collect())
}

fn controller<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Owner>, D::Error> {
    Ok(Vec::<Owner>::deserialize(from)?.into_iter().find(|owner| owner.controller))
}

/// What a watch has seen.
#[derive(Debug)]
pub(crate) enum Change<K> {
    /// A whole list, at first and after a watch has expired.
    All(Vec<K>),
    Put(Box<K>),
    Gone(Box<K>),
}

/// All objects of one kind, by [`Meta::key`].
pub(crate) type Table<K> = BTreeMap<Name, K>;

impl<K: Kind> Change<K> {
    /// Returns the keys of the objects that have come, changed or gone.
    pub(crate) fn apply(self, table: &mut Table<K>) -> Vec<Name> {
        match self {
            Self::All(objects) => {
                let listed = objects.into_iter().map(|object| (object.meta().key(), object));
                let mut before = std::mem::replace(table, listed.collect());
                let changed = table.iter().filter(|(key, now)| {
                    let before = before.remove(*key);
                    before.as_ref() != Some(now)
                });
                let changed: Vec<_> = changed.map(|(key, _)| key.clone()).collect();
                changed.into_iter().chain(before.into_keys()).collect()
            }
            Self::Put(object) => {
                let key = object.meta().key();
                let is_news = table.get(&key) != Some(&*object);
                table.insert(key.clone(), *object);
                if is_news { vec![key] } else { Vec::new() }
            }
            Self::Gone(object) => {
                Vec::from_iter(table.remove_entry(&object.meta().key()).map(|(key, _)| key))
            }
        }
    }
}
