//! Selectors of labels and of nodes.

use allot_model::Labels;
use serde::{Deserialize, Serialize};

use super::Meta;

/// The only field of a node that can be selected by.
const NAME_FIELD: &str = "metadata.name";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct LabelSelector {
    pub(crate) match_labels: Labels,
    pub(crate) match_expressions: Vec<Requirement>,
}

/// A node has to match one of its terms.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSelector {
    pub(super) node_selector_terms: Vec<NodeTerm>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeTerm {
    pub(super) match_expressions: Vec<Requirement>,
    pub(super) match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Requirement {
    pub(super) key: String,
    pub(super) operator: String,
    pub(super) values: Vec<String>,
}

impl Requirement {
    pub(super) fn one_of(key: &str, value: &str) -> Self {
        Self { key: key.to_owned(), operator: "In".to_owned(), values: vec![value.to_owned()] }
    }

    /// `None` for an operator that allot does not know.
    fn judge(&self, value: Option<&str>) -> Option<bool> {
        let is_listed = || value.is_some_and(|value| self.values.iter().any(|own| own == value));
        let order = || {
            let bound: i64 = self.values.first()?.parse().ok()?;
            Some(value?.parse::<i64>().ok()?.cmp(&bound))
        };
        Some(match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => return None,
        })
    }

    pub(super) fn is_known(&self) -> bool {
        self.judge(None).is_some()
    }

    fn is_met_by(&self, labels: &Labels) -> bool {
        self.judge(labels.get(&self.key).map(String::as_str)) == Some(true)
    }
}

pub(super) fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted.iter().all(|(key, value)| labels.get(key) == Some(value))
}

impl LabelSelector {
    pub(crate) fn matches(&self, labels: &Labels) -> bool {
        has_all(labels, &self.match_labels)
            && self.match_expressions.iter().all(|requirement| requirement.is_met_by(labels))
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.match_labels.keys().chain(self.match_expressions.iter().map(|each| &each.key))
    }
}

impl NodeSelector {
    pub(crate) fn matches(&self, node: &Meta) -> bool {
        self.node_selector_terms.iter().any(|term| term.matches(node))
    }

    /// The one node that it names, in the form in which a DaemonSet's controller writes that.
    pub(super) fn only_node(&self) -> Option<&str> {
        let [NodeTerm { match_fields, .. }] = &self.node_selector_terms[..] else { return None };
        let is_name = |field: &&Requirement| field.key == NAME_FIELD && field.operator == "In";
        let [name] = &match_fields.iter().find(is_name)?.values[..] else { return None };
        Some(name)
    }
}

impl NodeTerm {
    pub(super) fn matches(&self, node: &Meta) -> bool {
        let Self { match_expressions, match_fields } = self;
        let has_field = |field: &Requirement| {
            field.key == NAME_FIELD && field.judge(Some(&node.name)) == Some(true)
        };
        let is_empty = match_expressions.is_empty() && match_fields.is_empty();
        !is_empty
            && match_expressions.iter().all(|requirement| requirement.is_met_by(&node.labels))
            && match_fields.iter().all(has_field)
    }
}
