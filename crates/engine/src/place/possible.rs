//! Where a job could run at all, whatever runs there now.

use std::collections::BTreeSet;

use allot_model::Placement;

use super::arrange::{Bin, Supposing};
use super::search::Gathered;
use crate::Engine;
use crate::state::shape::{Request, Shape};
use crate::state::{JobKey, NodeKey, PartitionKey};

impl Engine {
    /// Whether the job could use a node for a task of `group`, were the node empty.
    pub(crate) fn could_serve(&self, shape: &Shape, group: usize, key: NodeKey) -> bool {
        self.nodes_visited.raise();
        let node = &self.nodes[key];
        node.capacity.fits(&shape.asks[group])
            && shape.admits(node)
            && self.check_admits(shape, (group, key)).is_ok()
    }

    /// The sets of nodes within which a request must stay: one for each value of `same`.
    pub(crate) fn domains<'a>(
        &'a self,
        shape: &'a Shape,
        partition: PartitionKey,
    ) -> impl Iterator<Item = &'a BTreeSet<NodeKey>> {
        let index = &self.partitions[partition].index;
        let whole = shape.same.is_none().then_some(&index.members);
        whole.into_iter().chain(shape.same.iter().flat_map(|label| index.domains(label)))
    }

    /// Whether a partition could run the request if nothing else ran.
    pub(crate) fn fits_when_empty(&self, job: JobKey, request: &Request, at: PartitionKey) -> bool {
        let shape = &self.jobs[job].shape;
        let seats = shape.max_per_node.unwrap_or(u32::MAX);
        self.domains(shape, at).any(|nodes| {
            let mut gathered = Gathered::new(request, Placement::Pack);
            for (group, _) in &request.parts {
                let mut able = nodes.iter().filter(|node| self.could_serve(shape, *group, **node));
                able.any(|&node| {
                    let room = self.nodes[node].capacity.clone();
                    gathered.add(shape, *group, Bin { node, room, seats })
                });
            }
            self.arrange(job, request, gathered.bins, Placement::Pack, Supposing::Idle).is_some()
        })
    }
}
