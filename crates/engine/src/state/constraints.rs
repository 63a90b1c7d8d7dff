//! Which nodes a job may use, whatever room they have.

use allot_model::{Capabilities, Name};
use thin_vec::ThinVec;

use super::nodes::Node;
use crate::base::labels::{Selector, Word};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Constraints {
    pub(crate) selector: Selector,
    /// The label of which all its nodes have to have one value.
    pub(crate) same: Option<Word>,
    pub(crate) tolerate: ThinVec<Word>,
    pub(crate) needs: Capabilities,
    /// The job's `only_nodes` and `avoid_nodes`. These and `avoided` are sorted by name.
    pub(crate) only: ThinVec<Name>,
    pub(crate) barred: ThinVec<Name>,
    /// Nodes on which it could not start.
    pub(crate) avoided: ThinVec<Name>,
}

impl Constraints {
    pub(crate) fn admit(&self, node: &Node) -> bool {
        self.untolerated(node).is_none()
            && self.select(node)
            && node.capabilities.covers(self.needs)
            && self.allow_name(node)
            && !self.avoid(node)
    }

    pub(crate) fn select(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels)
            && self.same.as_ref().is_none_or(|label| node.labels.get(label).is_some())
    }

    pub(crate) fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Word> {
        node.taints.iter().find(|taint| !self.tolerate.contains(taint))
    }

    pub(crate) fn allow_name(&self, node: &Node) -> bool {
        let is_in = |names: &[Name]| names.binary_search(&node.spec.name).is_ok();
        (self.only.is_empty() || is_in(&self.only)) && !is_in(&self.barred)
    }

    pub(crate) fn avoid(&self, node: &Node) -> bool {
        self.avoided.binary_search(&node.spec.name).is_ok()
    }

    /// This may be false where it could be true, but is never true wrongly.
    pub(super) fn are_at_least_as_strict_as(&self, other: &Self) -> bool {
        (other.selector.is_empty() || other.selector == self.selector)
            && (&self.same, &self.tolerate, self.needs, &self.avoided)
                == (&other.same, &other.tolerate, other.needs, &other.avoided)
            && (&self.only, &self.barred) == (&other.only, &other.barred)
    }
}
