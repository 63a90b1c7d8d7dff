//! A set of nodes that is shared out on its own.

use allot_model::{Name, Placement};

use super::index::NodeIndex;
use super::mix::Mix;
use crate::base::amounts::Amounts;

#[derive(Debug, Clone, Default)]
pub(crate) struct Partition {
    pub(crate) name: Name,
    pub(crate) configured: bool,
    pub(crate) lends: bool,
    pub(crate) placement: Placement,
    pub(crate) index: NodeIndex,
    /// Kept only under `least_fragmentation`.
    pub(crate) mix: Mix,
    /// The capacity of its open nodes.
    pub(crate) total: Amounts,
    /// What shares are measured against: `total`, and for a resource that it lacks, its lenders'.
    pub(crate) measure: Amounts,
}

impl Partition {
    /// Whether the configuration or an open node names it.
    pub(crate) fn exists(&self) -> bool {
        self.configured || !self.index.members().is_empty()
    }
}
