//! Operators' objects that say which pods start together.
//!
//! Tenants write them, and their schemas vary with the version that is installed. So a field that
//! cannot be read fails its object, and never the list.

use std::collections::BTreeMap;

use allot_model::Resources;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kind, Meta, Pod, Quantities, to_request};

/// Of Volcano, or of the coscheduling plugin, which has fewer fields.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub(crate) struct PodGroup {
    metadata: Meta,
    /// The error says why its spec cannot be read.
    pub(crate) needs: Result<GroupNeeds, String>,
    pub(crate) queue: Option<String>,
    pub(crate) priority_class: Option<String>,
    /// A field that asks for what allot does not implement.
    pub(crate) unsupported: Option<String>,
    pub(crate) status: GroupStatus,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct GroupNeeds {
    pub(crate) members: usize,
    /// The least number of members in each of these roles.
    pub(crate) roles: BTreeMap<String, usize>,
    /// Of all its pods together.
    pub(crate) resources: Resources,
}

/// All statuses compare as equal, since allot itself writes them and they are no news to the
/// group's pods.
#[derive(Debug, Clone)]
pub(crate) struct GroupStatus {
    pub(crate) phase: String,
    pub(crate) running: u64,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "Raw")]
pub(crate) struct LeaderWorkerSet {
    metadata: Meta,
    /// Its workers are made only once their leader is ready.
    pub(crate) waits_for_leader: bool,
    /// As its template has it.
    pub(crate) worker: Option<Pod>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Raw {
    metadata: Meta,
    spec: Value,
    status: Value,
}

impl PartialEq for GroupStatus {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Kind for PodGroup {
    const IF_FORBIDDEN: Option<&str> = Some("so pods that name such a PodGroup wait");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl Kind for LeaderWorkerSet {
    const IF_FORBIDDEN: Option<&str> =
        Some("so workers that do not exist yet are taken to be like their leader");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl From<Raw> for PodGroup {
    fn from(Raw { metadata, spec, status }: Raw) -> Self {
        let text = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
        let is_hard = |topology: &Value| topology.is_object() && topology["mode"] != "soft";
        let has_items = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
        let fields = [
            ("spec.networkTopology", is_hard(&spec["networkTopology"])),
            ("spec.subGroupPolicy", has_items(&spec["subGroupPolicy"])),
            (
                "spec.topologyAffinity",
                has_items(&spec["topologyAffinity"]["podGroupAntiAffinity"]["required"]),
            ),
        ];
        Self {
            // With no subresource for the status, each write of that is a new generation.
            metadata: Meta { generation: 0, ..metadata },
            needs: GroupNeeds::read(&spec),
            queue: text(&spec["queue"]),
            priority_class: text(&spec["priorityClassName"]),
            unsupported: fields
                .into_iter()
                .find(|(_, is_used)| *is_used)
                .map(|(name, _)| name.to_owned()),
            status: GroupStatus {
                phase: text(&status["phase"]).unwrap_or_default(),
                running: status["running"].as_u64().unwrap_or(0),
            },
        }
    }
}

impl GroupNeeds {
    fn read(spec: &Value) -> Result<Self, String> {
        fn field<'a, T: Deserialize<'a> + Default>(
            spec: &'a Value,
            name: &str,
        ) -> Result<T, String> {
            let value = Option::deserialize(&spec[name]);
            value.map(Option::unwrap_or_default).map_err(|error| format!("spec.{name}: {error}"))
        }
        let members = usize::try_from(field::<i64>(spec, "minMember")?).unwrap_or(0).max(1);
        let mut roles: BTreeMap<String, usize> = field(spec, "minTaskMember")?;
        // Volcano too ignores the roles if they need more members than the group does.
        if roles.values().copied().fold(0, usize::saturating_add) > members {
            roles.clear();
        }
        // Volcano's own controller also writes the keys of a ResourceQuota here.
        let is_of_quota =
            |name: &str| ["count/", "requests.", "limits."].iter().any(|it| name.starts_with(it));
        let mut amounts: Quantities = field(spec, "minResources")?;
        amounts.retain(|name, _| name != "pods" && !is_of_quota(name));
        Ok(Self { members, roles, resources: to_request(&amounts) })
    }
}

impl From<Raw> for LeaderWorkerSet {
    fn from(Raw { metadata, spec, .. }: Raw) -> Self {
        let template = &spec["leaderWorkerTemplate"]["workerTemplate"];
        let mut pod_spec = template["spec"].clone();
        request_the_limits(&mut pod_spec);
        let labels = template["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        let of_pod = json!({"namespace": metadata.namespace, "labels": labels});
        Self {
            waits_for_leader: spec["startupPolicy"] == "LeaderReady",
            worker: serde_json::from_value(json!({"metadata": of_pod, "spec": pod_spec})).ok(),
            metadata,
        }
    }
}

/// Requests default to limits. The API server does this to a pod, but not to a template.
fn request_the_limits(spec: &mut Value) {
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for resources in containers.filter_map(|it| it.get_mut("resources")?.as_object_mut()) {
            let amounts =
                ["limits", "requests"].map(|key| resources.get(key)?.as_object().cloned());
            let requests = amounts.into_iter().flatten().flatten().collect();
            resources.insert("requests".to_owned(), requests);
        }
    }
}
