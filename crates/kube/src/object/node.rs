//! A node.

use allot_model::{Resources, Time};
use serde::Deserialize;

use super::{Meta, Quantities, to_resources};

/// Annotations for which, when `true`, Cluster Autoscaler and Karpenter leave a node.
pub(crate) const SPARE_NODE: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub(crate) struct Node {
    pub(crate) metadata: Meta,
    pub(crate) allocatable: Resources,
    pub(crate) max_pods: u32,
    /// Those that keep pods off, a cordon first.
    pub(crate) taints: Vec<Taint>,
    /// Those that say `PreferNoSchedule`.
    pub(crate) soft_taints: Vec<Taint>,
    pub(crate) is_cordoned: bool,
    pub(crate) is_ready: bool,
    pub(crate) unready_since: Option<Time>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Taint {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Quantities,
    conditions: Vec<super::pod::RawCondition>,
}

impl Node {
    pub(crate) fn has_soft_taints(&self) -> bool {
        !self.soft_taints.is_empty()
    }

    /// Without the one that stands for its cordon.
    pub(crate) fn own_taints(&self) -> &[Taint] {
        &self.taints[usize::from(self.is_cordoned)..]
    }
}

impl Taint {
    /// The taint that a pod has to tolerate to land on a cordoned node.
    pub(crate) const CORDON: &str = "node.kubernetes.io/unschedulable";
}

impl From<RawNode> for Node {
    fn from(RawNode { metadata, spec, status }: RawNode) -> Self {
        let all = to_resources(&status.allocatable);
        let cordon = spec.unschedulable.then(|| Taint {
            key: Taint::CORDON.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        });
        let (soft_taints, taints) =
            cordon.into_iter().chain(spec.taints).partition(|it| it.effect == "PreferNoSchedule");
        let readiness = status.conditions.iter().find(|condition| condition.kind == "Ready");
        let is_ready = readiness.is_some_and(|condition| condition.status == "True");
        Self {
            metadata,
            allocatable: all.iter().filter(|(name, n)| *name != "pods" && *n > 0).collect(),
            max_pods: all.get("pods").unwrap_or(0).try_into().unwrap_or(u32::MAX),
            taints,
            soft_taints,
            is_cordoned: spec.unschedulable,
            is_ready,
            unready_since: readiness.filter(|_| !is_ready).and_then(|it| it.last_transition_time),
        }
    }
}
