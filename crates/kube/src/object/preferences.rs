//! What a pod would like of a node and of its neighbours, and can do without.

use serde::Deserialize;

use super::selector::NodeTerm;
use super::{LabelSelector, Meta, Spread, Term};

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Preferences {
    pub(super) nodes: Vec<NodePreference>,
    /// Those of its anti-affinity have negative weights.
    pub(crate) pods: Vec<PodPreference>,
    /// Those that say `ScheduleAnyway`.
    pub(crate) spread: Vec<Spread>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct NodePreference {
    pub(super) weight: i32,
    pub(super) preference: NodeTerm,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct PodPreference {
    pub(crate) weight: i32,
    #[serde(rename = "podAffinityTerm")]
    pub(crate) term: Term,
}

impl Preferences {
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.pods.is_empty() && self.spread.is_empty()
    }

    /// The weights of the terms of its node affinity: of those that a node meets, and of all.
    pub(crate) fn weights_met_by(&self, node: &Meta) -> (i64, i64) {
        self.nodes.iter().fold((0, 0), |(met, all), NodePreference { weight, preference }| {
            let weight = i64::from(*weight);
            (if preference.matches(node) { met + weight } else { met }, all + weight)
        })
    }

    pub(super) fn pod_selectors(&self) -> impl Iterator<Item = &LabelSelector> {
        let spread = self.spread.iter().map(|spread| &spread.label_selector);
        self.pods.iter().map(|each| &each.term.label_selector).chain(spread).flatten()
    }
}
