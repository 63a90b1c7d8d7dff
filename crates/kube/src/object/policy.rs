//! The objects that say who may run, together with whom, and who may be evicted.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{LabelSelector, Meta};

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct Namespace {
    pub(crate) metadata: Meta,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub(crate) struct PriorityClass {
    pub(crate) metadata: Meta,
    #[serde(default)]
    pub(crate) value: i32,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ConfigMap {
    pub(crate) metadata: Meta,
    pub(crate) data: BTreeMap<String, String>,
    pub(crate) binary_data: BTreeMap<String, ByteString>,
}

/// A PodDisruptionBudget.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    pub(crate) metadata: Meta,
    spec: BudgetSpec,
    status: BudgetStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i64,
}

impl Budget {
    /// Absent: it covers no pod.
    pub(crate) fn selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_ref()
    }

    /// How many evictions the API server would accept now.
    pub(crate) fn allowance(&self) -> i64 {
        let is_current = self.status.observed_generation >= self.metadata.generation;
        if is_current { self.status.disruptions_allowed } else { 0 }
    }
}
