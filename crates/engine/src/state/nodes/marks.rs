//! A sketch of a node's labels and taints, and of what a shape needs of a node.

use std::hash::BuildHasher;

use allot_model::NodeSpec;
use rustc_hash::FxBuildHasher;

use crate::base::outline::Outline;
use crate::state::shape::Shape;

const UNTAINTED: u64 = 1;

/// One bit, by hash, for each label with its value. It rules out most nodes that a shape does not
/// admit without reading any text, and never one that it does. It is for one node at a time: joined
/// over many, their host names would set every bit, so the index gives out bits of its own.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Marks(u64);

/// A node that lacks any of this is of no use to a shape.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Needs {
    pub(crate) room: Outline,
    marks: Marks,
}

impl Marks {
    pub(crate) fn of(node: &NodeSpec) -> Self {
        let labels = node.labels.iter().map(|(label, value)| (label.as_str(), value.as_str()));
        Self::new(labels, node.taints.is_empty())
    }

    fn new<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>, is_untainted: bool) -> Self {
        let bits = labels.map(|label| 2 << (FxBuildHasher.hash_one(label) % 63));
        Self(bits.fold(if is_untainted { UNTAINTED } else { 0 }, |all, bit| all | bit))
    }
}

impl Needs {
    pub(crate) fn of(shape: &Shape) -> Self {
        let marks = Marks::new(shape.selector.exact_terms(), shape.tolerate.is_empty());
        Self { room: shape.least_ask(), marks }
    }

    pub(crate) fn may_be_met(&self, room: &Outline, marks: Marks) -> bool {
        room.covers(&self.room) & (self.marks.0 & !marks.0 == 0)
    }
}
