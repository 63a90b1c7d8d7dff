//! The nodes that work is leaving, by the room that no claim counts on yet.

use super::NodeKey;
use crate::base::outline::Outline;
use crate::base::tree::{Summary, Tree};

/// A job that claims for thousands of tasks would otherwise look, for each, at all its victims' nodes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Vacating(Tree<NodeKey, Coming>);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Coming(Outline);

impl Summary for Coming {
    const EMPTY: Self = Self(Outline::NOTHING);

    fn join(&self, other: &Self) -> Self {
        Self(self.0.most(&other.0))
    }
}

impl Vacating {
    /// The first answer that `visit` gives among the nodes that may come to fit `ask`.
    pub(crate) fn find<T>(
        &self,
        ask: &Outline,
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        self.0.find(&|coming| coming.0.covers(ask), &mut |node| visit(*node))
    }

    pub(super) fn set(&mut self, node: NodeKey, room: Option<Outline>) {
        if room.is_some() || !self.0.is_empty() {
            self.0.replace(Some(node), room.map(|room| (node, Coming(room))));
        }
    }

    pub(super) fn checked_entries(&self) -> impl Iterator<Item = (NodeKey, Outline)> {
        self.0.checked_entries().into_iter().map(|(node, coming)| (node, coming.0))
    }
}
