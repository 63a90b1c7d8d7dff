//! The nodes that open windows keep. A wait that they explain needs no attention.

use allot_model::api::Node;
use allot_model::{NodeSpec, NodeState, QueueStatus, Time, Window};

/// Each node that is up, with the open windows that keep it. It is empty if no window is open.
pub(super) struct Closed<'a>(Vec<(&'a NodeSpec, Vec<&'a Window>)>);

impl<'a> Closed<'a> {
    pub(super) fn at(now: Time, windows: &[&'a Window], nodes: &'a [Node]) -> Self {
        let open =
            Vec::from_iter(windows.iter().copied().filter(|it| (it.from..it.until).contains(&now)));
        if open.is_empty() {
            return Self(Vec::new());
        }
        let up = nodes.iter().map(|node| &node.status).filter(|node| node.state == NodeState::Up);
        let keeping = |spec| open.iter().copied().filter(|window| window.keeps(spec)).collect();
        Self(up.map(|node| (&node.spec, keeping(&node.spec))).collect())
    }

    /// Whether they keep the whole partition from the queue.
    pub(super) fn leave_nothing(&self, queue: &str, partition: &str) -> bool {
        let mut nodes = self.nodes(queue, partition).peekable();
        nodes.peek().is_some() && nodes.all(|(_, is_closed)| is_closed)
    }

    /// Whether they keep so much from the queue that the rest is less than its guarantee.
    pub(super) fn leave_too_little(&self, queue: &QueueStatus) -> bool {
        let nodes = || self.nodes(&queue.name, &queue.partition);
        let left = |resource| {
            let open = nodes().filter(|(_, is_closed)| !is_closed);
            open.filter_map(|(spec, _)| spec.resources.get(resource)).fold(0, u64::saturating_add)
        };
        nodes().any(|(_, is_closed)| is_closed)
            && queue.guaranteed.iter().any(|(resource, amount)| left(resource) < amount)
    }

    /// Those of the partition, each with whether it is closed to the queue.
    fn nodes(&self, queue: &str, partition: &str) -> impl Iterator<Item = (&NodeSpec, bool)> {
        let own = self.0.iter().filter(move |(spec, _)| *spec.partition == *partition);
        own.map(move |(spec, windows)| (*spec, windows.iter().any(|window| !window.is_for(queue))))
    }
}
