//! Where a job could run at all, whatever runs there now.

use std::collections::BTreeSet;

use allot_model::{Name, Placement};

use super::search::Gathered;
use super::{Bin, Supposing, arrange, partitions_for};
use crate::state::State;
use crate::state::shape::{Request, Shape};
use crate::state::{JobKey, NodeKey, PartitionKey};

/// Whether the job could use a node for a task of `group`, were the node empty.
pub(crate) fn could_serve(state: &State, shape: &Shape, group: usize, key: NodeKey) -> bool {
    state.work.raise();
    let node = &state.nodes[key];
    node.capacity.fits(&shape.asks[group])
        && shape.admits(node)
        && state.check_admits(shape, (group, key)).is_ok()
}

/// The sets of nodes within which a request must stay: one for each value of `same`.
pub(crate) fn domains<'a>(
    state: &'a State,
    shape: &'a Shape,
    partition: PartitionKey,
) -> impl Iterator<Item = &'a BTreeSet<NodeKey>> {
    let index = &state.nodes.partition(partition).index;
    let whole = shape.same.is_none().then_some(index.members());
    whole.into_iter().chain(shape.same.iter().flat_map(|label| index.domains(label)))
}

/// Whether a partition could run the request if nothing else ran.
pub(crate) fn fits_when_empty(
    state: &State,
    shape: &Shape,
    request: &Request,
    at: PartitionKey,
) -> bool {
    let seats = shape.max_per_node.unwrap_or(u32::MAX);
    domains(state, shape, at).any(|nodes| {
        let mut gathered = Gathered::new(request, Placement::Pack);
        for (group, _) in &request.parts {
            let mut able = nodes.iter().filter(|node| could_serve(state, shape, *group, **node));
            able.any(|&node| {
                let room = state.nodes[node].capacity.clone();
                gathered.add(shape, *group, Bin { node, room, seats })
            });
        }
        arrange(state, shape, request, gathered.bins, Placement::Pack, Supposing::Idle).is_some()
    })
}

/// Whether the gang, or a task of each group, would fit on other nodes if nothing else ran.
pub(crate) fn has_nodes_besides(state: &State, job: JobKey, nodes: Vec<Name>) -> bool {
    let shape = &state.jobs[job].shape.avoiding(nodes);
    let fits =
        |request| partitions_for(state, job).any(|at| fits_when_empty(state, shape, &request, at));
    match &shape.gang {
        Some(sizes) => fits(Request::new(shape, sizes.iter().copied().enumerate())),
        None => (0..shape.asks.len()).all(|group| fits(Request::new(shape, [(group, 1)]))),
    }
}
