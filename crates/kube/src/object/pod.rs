//! A pod.

use allot_model::{CPU, GPU, Labels, Name, Resources, Selector, Span, Time};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::constraints::{Affinity, Toleration};
use super::device_claim::{ClaimReference, PodClaims};
use super::ending::{Ending, Finish, Signs};
use super::request::{Container, ContainerStatus, Parts, Requests};
use super::{Constraints, Meta, Quantities, RawConstraints, Spread, key, to_request, unsupported};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "RawPod")]
pub(crate) struct Pod {
    pub(crate) metadata: Meta,
    pub(crate) scheduler: Name,
    pub(crate) node: Option<Name>,
    /// Always names `cpu`, of which the engine would otherwise assume one.
    pub(crate) request: Resources,
    pub(crate) constraints: Constraints,
    pub(crate) preference: Selector,
    /// Those of its claims that it has to own.
    pub(crate) ephemeral_claims: Vec<Name>,
    pub(crate) device_claims: Option<Box<PodClaims>>,
    /// A requirement that allot does not implement.
    pub(crate) unsupported: Option<String>,
    pub(crate) is_gated: bool,
    pub(crate) priority: i32,
    pub(crate) priority_class: Option<Name>,
    pub(crate) may_evict: bool,
    pub(crate) grace: Span,
    pub(crate) time_limit: Option<Span>,
    pub(crate) is_running: bool,
    pub(crate) nominated: Option<Name>,
    /// Its `PodScheduled` condition, while that is false.
    pub(crate) condition: Option<Condition>,
    /// When that condition turned true.
    pub(crate) scheduled: Option<Time>,
    pub(crate) ending: Option<Box<Ending>>,
}

/// Why a pod is not scheduled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Condition {
    pub(crate) reason: Name,
    pub(crate) message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPod {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: Name,
    node_name: Option<Name>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requests,
    overhead: Quantities,
    node_selector: Option<Labels>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<Toleration>>,
    topology_spread_constraints: Option<Vec<Spread>>,
    volumes: Vec<Mount>,
    scheduling_gates: Vec<IgnoredAny>,
    resource_claims: Vec<ClaimReference>,
    workload_ref: Option<IgnoredAny>,
    scheduling_group: Option<IgnoredAny>,
    priority: i32,
    priority_class_name: Option<Name>,
    preemption_policy: String,
    termination_grace_period_seconds: Option<i64>,
    active_deadline_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Mount {
    name: String,
    persistent_volume_claim: Option<ClaimName>,
    ephemeral: Option<IgnoredAny>,
    // Only one node at a time can attach these, or only so many of them.
    aws_elastic_block_store: Option<IgnoredAny>,
    azure_disk: Option<IgnoredAny>,
    cinder: Option<IgnoredAny>,
    gce_persistent_disk: Option<IgnoredAny>,
    iscsi: Option<IgnoredAny>,
    portworx_volume: Option<IgnoredAny>,
    rbd: Option<IgnoredAny>,
    vsphere_volume: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimName {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    nominated_node_name: Option<Name>,
    conditions: Vec<RawCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resource_claim_statuses: Vec<ClaimReference>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RawCondition {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) status: String,
    reason: String,
    pub(super) message: String,
    #[serde(deserialize_with = "super::time")]
    pub(super) last_transition_time: Option<Time>,
}

impl Pod {
    /// Older pods come first.
    pub(crate) fn age(&self) -> (Time, &str) {
        (self.metadata.creation_timestamp.unwrap_or_default(), &self.metadata.name)
    }

    /// Present once it has succeeded or failed. It then takes no room.
    pub(crate) fn finish(&self) -> Option<&Finish> {
        self.ending.as_ref()?.finish.as_ref()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finish().is_some()
    }

    /// The node that it is bound to, or else the one on which its scheduler is making room for it.
    pub(crate) fn room_on(&self) -> Option<&Name> {
        self.node.as_ref().or(self.nominated.as_ref().filter(|_| !self.metadata.is_deleted()))
    }
}

impl From<RawPod> for Pod {
    fn from(RawPod { metadata, mut spec, mut status }: RawPod) -> Self {
        let raw = RawConstraints {
            node_selector: spec.node_selector.take(),
            affinity: spec.affinity.take(),
            tolerations: spec.tolerations.take(),
            topology_spread_constraints: spec.topology_spread_constraints.take(),
        };
        let preference = raw.preference();
        let mut constraints = raw.resolve(&metadata.namespace, &metadata.labels);
        let sidecars = spec.init_containers.iter().filter(|container| container.is_sidecar());
        let ports = sidecars.chain(&spec.containers).flat_map(|container| &container.ports);
        constraints.ports = ports.filter(|port| port.number > 0).cloned().collect();
        let claims = spec.volumes.iter().filter_map(|mount| mount.claim(&metadata));
        constraints.claims = claims.collect();
        constraints.claims.sort();
        constraints.claims.dedup();
        let ephemeral = spec.volumes.iter().filter(|mount| mount.ephemeral.is_some());
        let operator = constraints.unknown_operator().map(|name| format!("the operator {name}"));
        let request = spec.request(&mut status);
        let is_extended = |(name, _): &(&str, u64)| *name == GPU || name.contains('/');
        constraints.from_plugins = request.iter().filter(is_extended).collect();
        let (entries, statuses) = (&spec.resource_claims, &status.resource_claim_statuses);
        let device_claims = PodClaims::read(&metadata, entries, statuses, &request);
        let Status { phase, reason, message, conditions, container_statuses, .. } = &status;
        let ending =
            Signs { phase, reason, message, conditions, containers: container_statuses }.ending();
        let scheduled = status.conditions.into_iter().find(|each| each.kind == "PodScheduled");
        let (scheduled, condition) = match scheduled {
            Some(met) if met.status == "True" => (met.last_transition_time, None),
            Some(RawCondition { reason, message, .. }) => {
                (None, Some(Condition { reason: reason.into(), message }))
            }
            None => (None, None),
        };
        let span = |seconds: i64| Span::from_seconds(seconds.clamp(0, 1 << 32).unsigned_abs());
        Self {
            request,
            preference,
            ephemeral_claims: ephemeral.filter_map(|mount| mount.claim(&metadata)).collect(),
            device_claims,
            unsupported: spec.unsupported().or(operator).or_else(|| unsupported::key_of(&metadata)),
            constraints,
            metadata,
            scheduler: spec.scheduler_name,
            node: spec.node_name.filter(|name| !name.is_empty()),
            is_gated: !spec.scheduling_gates.is_empty(),
            priority: spec.priority,
            priority_class: spec.priority_class_name,
            may_evict: spec.preemption_policy != "Never",
            grace: span(spec.termination_grace_period_seconds.unwrap_or(30)),
            time_limit: spec.active_deadline_seconds.filter(|seconds| *seconds > 0).map(span),
            is_running: status.phase == "Running",
            nominated: status.nominated_node_name.filter(|name| !name.is_empty()),
            condition,
            scheduled,
            ending,
        }
    }
}

impl Spec {
    fn request(&self, status: &mut Status) -> Resources {
        status.container_statuses.append(&mut status.init_container_statuses);
        let is_refusal =
            |each: &RawCondition| each.kind == "PodResizePending" && each.reason == "Infeasible";
        let parts = Parts {
            containers: &self.containers,
            init_containers: &self.init_containers,
            statuses: &status.container_statuses,
            is_resize_refused: status.conditions.iter().any(is_refusal),
            of_whole_pod: &self.resources.requests,
            overhead: &self.overhead,
        };
        let mut total = parts.total();
        total.retain(|_, amount| amount.0 > 0);
        total.entry(CPU.to_owned()).or_default();
        to_request(&total)
    }

    fn unsupported(&self) -> Option<String> {
        let fields = [
            (self.workload_ref.is_some(), "spec.workloadRef"),
            (self.scheduling_group.is_some(), "spec.schedulingGroup"),
        ];
        let field = fields.iter().find(|(is_used, _)| *is_used).map(|(_, name)| (*name).to_owned());
        field.or_else(|| self.volumes.iter().find_map(Mount::unsupported))
    }
}

impl Mount {
    fn claim(&self, pod: &Meta) -> Option<Name> {
        match (&self.persistent_volume_claim, &self.ephemeral) {
            (Some(ClaimName { claim_name }), _) => Some(key(&pod.namespace, claim_name)),
            (_, Some(_)) => Some(key(&pod.namespace, &format!("{}-{}", pod.name, self.name))),
            _ => None,
        }
    }

    fn unsupported(&self) -> Option<String> {
        let disks = [
            (&self.aws_elastic_block_store, "awsElasticBlockStore"),
            (&self.azure_disk, "azureDisk"),
            (&self.cinder, "cinder"),
            (&self.gce_persistent_disk, "gcePersistentDisk"),
            (&self.iscsi, "iscsi"),
            (&self.portworx_volume, "portworxVolume"),
            (&self.rbd, "rbd"),
            (&self.vsphere_volume, "vsphereVolume"),
        ];
        let (_, kind) = disks.iter().find(|(disk, _)| disk.is_some())?;
        Some(format!("a disk with no claim ({kind} in volume `{}`)", self.name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn asking(name: &str, cpu: &str) -> Value {
        json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
    }

    fn request(pod: Value) -> String {
        from_value::<Pod>(pod).unwrap().request.to_string()
    }

    #[test]
    fn an_init_container_runs_beside_earlier_sidecars_only() {
        let mut sidecar = asking("sidecar", "2");
        sidecar["restartPolicy"] = json!("Always");
        let pod =
            |init| json!({"spec": {"containers": [asking("a", "1")], "initContainers": init}});
        assert_eq!(request(pod(json!([asking("init", "4"), sidecar]))), "cpu=4");
        assert_eq!(request(pod(json!([sidecar, asking("init", "4")]))), "cpu=6");
        assert_eq!(request(pod(json!([sidecar]))), "cpu=3");
    }

    #[test]
    fn the_pods_own_request_replaces_its_containers_and_overhead_comes_on_top() {
        let spec = json!({
            "containers": [{"resources": {"requests": {"cpu": "1", "memory": "1Gi"}}}],
            "resources": {"requests": {"cpu": "3"}},
            "overhead": {"cpu": "250m"},
        });
        assert_eq!(request(json!({"spec": spec})), "cpu=3.25,memory=1Gi");
        assert_eq!(request(json!({"spec": {"containers": [{}]}})), "cpu=0");
    }

    #[test]
    fn a_resize_takes_the_larger_size_unless_the_node_refuses_it() {
        let pod = |wanted, conditions| {
            let status = json!({"containerStatuses": [asking("a", "2")], "conditions": conditions});
            json!({"spec": {"containers": [asking("a", wanted)]}, "status": status})
        };
        assert_eq!(request(pod("1", json!([]))), "cpu=2");
        assert_eq!(request(pod("9", json!([]))), "cpu=9");
        let refused = json!([{"type": "PodResizePending", "reason": "Infeasible"}]);
        assert_eq!(request(pod("9", refused)), "cpu=2");
    }
}
