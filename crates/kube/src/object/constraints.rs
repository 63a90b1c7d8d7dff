//! What a pod requires of a node and of its neighbours.

use std::sync::Arc;

use allot_model::{Labels, Name, Resources, Selector};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::preferences::{NodePreference, PodPreference, Preferences};
use super::selector::{NodeTerm, Requirement, has_all};
use super::{LabelSelector, Meta, NodeSelector, Taint};
use crate::devices::Demand;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Constraints {
    pub(crate) node_selector: Labels,
    node_affinity: Option<NodeSelector>,
    tolerations: Vec<Toleration>,
    pub(crate) affinity: Vec<Term>,
    pub(crate) anti_affinity: Vec<Term>,
    pub(crate) spread: Vec<Spread>,
    pub(crate) preferences: Preferences,
    pub(crate) ports: Vec<Port>,
    /// The keys of its volume claims.
    pub(crate) claims: Vec<Name>,
    /// The part of its request that only a device plugin can serve.
    pub(crate) from_plugins: Resources,
    /// What its resource claims need. The scheduler fills it in.
    pub(crate) devices: Option<Arc<Demand>>,
}

/// Some pods, and the label that says which nodes are near them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Term {
    /// Absent: no pod.
    pub(crate) label_selector: Option<LabelSelector>,
    pub(crate) namespaces: Vec<Name>,
    pub(crate) namespace_selector: Option<LabelSelector>,
    pub(crate) topology_key: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spread {
    pub(crate) label_selector: Option<LabelSelector>,
    pub(crate) topology_key: String,
    pub(crate) max_skew: i64,
    pub(crate) min_domains: i64,
    pub(crate) node_affinity_policy: String,
    pub(crate) node_taints_policy: String,
    when_unsatisfiable: String,
    match_label_keys: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct Port {
    #[serde(rename = "hostPort")]
    pub(crate) number: i64,
    #[serde(rename = "hostIP")]
    address: String,
    protocol: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

/// As a pod's spec and a task group both write them.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RawConstraints {
    pub(super) node_selector: Option<Labels>,
    pub(super) affinity: Option<Affinity>,
    pub(super) tolerations: Option<Vec<Toleration>>,
    pub(super) topology_spread_constraints: Option<Vec<Spread>>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Affinity {
    node_affinity: NodeAffinity,
    pod_affinity: PodAffinity,
    pod_anti_affinity: PodAffinity,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<NodePreference>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Term>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<PodPreference>,
}

impl RawConstraints {
    /// What it waits for during `locality_wait`: the weightiest term of its preferred node affinity
    /// that only lists values of labels.
    pub(super) fn preference(&self) -> Selector {
        let is_plain = |each: &&NodePreference| {
            let NodeTerm { match_expressions, match_fields } = &each.preference;
            match_fields.is_empty() && match_expressions.iter().all(|one| one.operator == "In")
        };
        let all = self.affinity.iter().flat_map(|affinity| &affinity.node_affinity.preferred);
        let best = all.filter(is_plain).max_by_key(|each| each.weight);
        let mut selector = Selector::default();
        for requirement in best.iter().flat_map(|best| &best.preference.match_expressions) {
            for value in &requirement.values {
                selector.allow(&requirement.key, value);
            }
        }
        selector
    }

    /// For a pod in this namespace with these labels.
    pub(crate) fn resolve(self, namespace: &Name, labels: &Labels) -> Constraints {
        let Affinity { node_affinity, pod_affinity, pod_anti_affinity } =
            self.affinity.unwrap_or_default();
        let at_home = |mut term: Term| {
            if term.namespaces.is_empty() && term.namespace_selector.is_none() {
                term.namespaces.push(namespace.clone());
            }
            term
        };
        let mut spread = self.topology_spread_constraints.unwrap_or_default();
        for Spread { label_selector, match_label_keys, .. } in &mut spread {
            let own = |key: String| Some(Requirement::one_of(&key, labels.get(&key)?));
            if let Some(selector) = label_selector {
                selector.match_expressions.extend(match_label_keys.drain(..).filter_map(own));
            }
        }
        let (soft_spread, spread) =
            spread.into_iter().partition(|spread| spread.when_unsatisfiable == "ScheduleAnyway");
        let signed = |sign: i32| {
            move |PodPreference { weight, term }| PodPreference {
                weight: weight.saturating_mul(sign),
                term: at_home(term),
            }
        };
        let near = pod_affinity.preferred.into_iter().map(signed(1));
        let pods = near.chain(pod_anti_affinity.preferred.into_iter().map(signed(-1))).collect();
        Constraints {
            preferences: Preferences { nodes: node_affinity.preferred, pods, spread: soft_spread },
            node_selector: self.node_selector.unwrap_or_default(),
            node_affinity: node_affinity.required,
            tolerations: self.tolerations.unwrap_or_default(),
            affinity: pod_affinity.required.into_iter().map(at_home).collect(),
            anti_affinity: pod_anti_affinity.required.into_iter().map(at_home).collect(),
            spread,
            ..Constraints::default()
        }
    }
}

impl Constraints {
    pub(crate) fn selects(&self, node: &Meta) -> bool {
        has_all(&node.labels, &self.node_selector)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.matches(node))
    }

    pub(crate) fn untolerated<'a>(&self, taints: &'a [Taint]) -> Option<&'a Taint> {
        taints.iter().find(|taint| !self.tolerates(taint))
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|own| own.tolerates(taint))
    }

    /// The one node that its affinity names, as that of a DaemonSet's pod does.
    pub(crate) fn only_node(&self) -> Option<&str> {
        self.node_affinity.as_ref()?.only_node()
    }

    /// Adds what it requires of a node's labels and taints to a pod's `spec`.
    pub(crate) fn write_node_rules(&self, spec: &mut Value) {
        spec["nodeSelector"] = json!(self.node_selector);
        spec["tolerations"] = json!(self.tolerations);
        spec["affinity"]["nodeAffinity"] =
            json!({"requiredDuringSchedulingIgnoredDuringExecution": self.node_affinity});
    }

    /// All by which it picks out other pods.
    pub(crate) fn pod_selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        self.required_selectors().chain(self.preferences.pod_selectors())
    }

    /// Those of them that can rule a node out.
    pub(crate) fn required_selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        let terms = self.affinity.iter().chain(&self.anti_affinity);
        let spread = self.spread.iter().map(|spread| &spread.label_selector);
        terms.map(|term| &term.label_selector).chain(spread).flatten()
    }

    pub(super) fn unknown_operator(&self) -> Option<&str> {
        let terms = self.node_affinity.iter().flat_map(|own| &own.node_selector_terms);
        let of_nodes = terms.flat_map(|term| &term.match_expressions);
        let of_pods = self.required_selectors().flat_map(|selector| &selector.match_expressions);
        let unknown = of_nodes.chain(of_pods).find(|requirement| !requirement.is_known());
        let mut of_taints = self.tolerations.iter().map(|own| own.operator.as_str());
        let of_taint = of_taints.find(|operator| !["", "Equal", "Exists"].contains(operator));
        unknown.map(|requirement| requirement.operator.as_str()).or(of_taint)
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

impl Port {
    pub(crate) fn clashes_with(&self, other: &Self) -> bool {
        let is_everywhere = |port: &Self| port.address.is_empty() || port.address == "0.0.0.0";
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address == other.address || is_everywhere(self) || is_everywhere(other))
    }
}
