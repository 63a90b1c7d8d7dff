//! What the command line chooses.

use allot_model::Span;

use crate::devices::DeviceResource;

#[derive(Debug, Clone)]
pub struct Settings {
    /// The `schedulerName` of the pods to schedule. It also names the Lease.
    pub name: String,
    /// More values of `schedulerName` to answer to.
    pub other_names: Vec<String>,
    /// The label that names a node's partition.
    pub partition_label: String,
    /// How long a gang may be bound only in part.
    pub bind_timeout: Span,
    /// How long a borrower's disruption budget may delay a guarantee. Absent: for ever.
    pub disruption_budget_timeout: Option<Span>,
    /// How long a gang's replacements may wait before the rest of it lets go of its room.
    pub repair_timeout: Span,
    /// Whether each pod gets an Event when it is bound.
    pub scheduled_events: bool,
    /// What the devices of some drivers count as.
    pub device_resources: Vec<DeviceResource>,
    /// Whether autoscalers are shown the pods that a waiting gang has yet to make.
    pub makes_placeholders: bool,
    /// Whether autoscalers are told to leave the nodes on which room is kept.
    pub annotates_nodes: bool,
    /// The scheduler's own. The driver fills it in.
    pub namespace: String,
    /// The name and uid of the pod in which it runs, if it does.
    pub own_pod: Option<(String, String)>,
}

impl Settings {
    pub(super) fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.other_names.iter().any(|other| other == name)
    }
}
