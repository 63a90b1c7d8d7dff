//! How many nodes there are of each size.

use std::collections::HashMap;

use allot_model::{CPU, GPU, MEMORY, NodeState, NodeStatus, Resources};

pub(super) struct Sizes(HashMap<Resources, u32>);

impl Sizes {
    pub(super) fn of(nodes: &[NodeStatus]) -> Self {
        Self::count(nodes.iter().map(|node| node.spec.resources.clone()))
    }

    /// Of the room that they could give now.
    pub(super) fn free_of(nodes: &[NodeStatus]) -> Self {
        let free = |node: &NodeStatus| {
            let left = |(name, amount): (_, u64)| {
                (name, amount.saturating_sub(node.used.get(name).unwrap_or(0)))
            };
            node.spec.resources.iter().map(left).collect()
        };
        Self::count(nodes.iter().filter(|node| node.state == NodeState::Up).map(free))
    }

    fn count(sizes: impl Iterator<Item = Resources>) -> Self {
        let mut counts = HashMap::new();
        sizes.for_each(|size| *counts.entry(size).or_default() += 1);
        Self(counts)
    }

    fn holding(&self, asked: &Resources) -> impl Iterator<Item = (&Resources, &u32)> {
        let holds =
            |size: &Resources| asked.iter().all(|(name, it)| size.get(name).unwrap_or(0) >= it);
        self.0.iter().filter(move |(size, _)| holds(size))
    }

    pub(super) fn count_holding(&self, asked: &Resources) -> u32 {
        self.holding(asked).map(|(_, count)| count).sum()
    }

    /// What every node has that could hold `asked`.
    pub(super) fn least_holding(&self, asked: &Resources) -> Resources {
        let least = |name| self.holding(asked).map(|(size, _)| size.get(name).unwrap_or(0)).min();
        [CPU, GPU, MEMORY].into_iter().filter_map(|name| Some((name, least(name)?))).collect()
    }
}
