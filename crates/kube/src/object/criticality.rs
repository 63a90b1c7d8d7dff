//! Pods that the cluster needs where they are.

use std::fmt::{self, Display};

use super::Pod;

/// The priority of `system-cluster-critical`. No class of a user's reaches it.
const CRITICAL: i32 = 2_000_000_000;

/// Why a pod is never a victim.
pub(crate) enum Criticality<'a> {
    PriorityClass(&'a str),
    DaemonSet(&'a str),
    Static,
}

impl Pod {
    pub(crate) fn is_critical(&self) -> bool {
        self.criticality().is_some()
    }

    pub(crate) fn criticality(&self) -> Option<Criticality<'_>> {
        if self.priority >= CRITICAL {
            Some(Criticality::PriorityClass(self.priority_class.as_deref().unwrap_or_default()))
        } else if self.metadata.annotations.contains_key("kubernetes.io/config.mirror") {
            Some(Criticality::Static)
        } else {
            self.daemon_set().map(Criticality::DaemonSet)
        }
    }

    /// The node that cannot do without it: that of a DaemonSet's pod with a system-critical priority.
    pub(crate) fn needed_on(&self) -> Option<&str> {
        let is_needed = self.daemon_set().is_some() && self.priority >= CRITICAL && self.may_evict;
        if is_needed { self.constraints.only_node() } else { None }
    }

    fn daemon_set(&self) -> Option<&str> {
        let owner = self.metadata.controller.as_ref().filter(|it| &*it.kind == "DaemonSet")?;
        Some(&owner.name)
    }
}

impl Display for Criticality<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PriorityClass(name) => write!(f, "the priority class {name}"),
            Self::DaemonSet(name) => write!(f, "the DaemonSet {name}"),
            Self::Static => f.write_str("the static manifest"),
        }
    }
}
