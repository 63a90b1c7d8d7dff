//! Where a job could run at all, whatever runs there now.

use std::collections::BTreeSet;

use allot_model::{Name, Placement};

use super::search::Gathered;
use super::{Arrangement, Bin, Supposing, partitions_for};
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

/// The same for a task of any of its groups.
pub(crate) fn could_use(state: &State, shape: &Shape, node: NodeKey) -> bool {
    (0..shape.asks.len()).any(|group| could_serve(state, shape, group, node))
}

/// The nodes of the job's own partition that could serve a task of `group`.
pub(crate) fn nodes_to_serve(
    state: &State,
    job: JobKey,
    group: usize,
) -> impl Iterator<Item = NodeKey> {
    let shape = &state.jobs[job].shape;
    let index = &state.nodes.partition(state.partition_of(job)).index;
    let nodes = index.around(&shape.constraints.selector, shape.asks[group].outline(), None);
    nodes.filter(move |node| could_serve(state, shape, group, *node))
}

/// The sets of nodes within which a request must stay: one for each value of `same`.
pub(crate) fn domains<'a>(
    state: &'a State,
    shape: &'a Shape,
    partition: PartitionKey,
) -> impl Iterator<Item = &'a BTreeSet<NodeKey>> {
    let index = &state.nodes.partition(partition).index;
    let whole = shape.constraints.same.is_none().then_some(index.members());
    whole
        .into_iter()
        .chain(shape.constraints.same.iter().flat_map(|label| index.domains(label, None)))
}

/// Whether a partition could run the request if nothing else ran.
pub(crate) fn fits_when_empty(
    state: &State,
    shape: &Shape,
    request: &Request,
    at: PartitionKey,
) -> bool {
    let (index, seats) = (&state.nodes.partition(at).index, shape.max_per_node.unwrap_or(u32::MAX));
    let arrangement = Arrangement::new(state, shape, request, Supposing::Idle);
    let fits_among = |nodes_for: &NodesFor<'_>| {
        let mut gathered = Gathered::new(request, Placement::Pack);
        for (group, _) in &request.parts {
            let mut able =
                nodes_for(*group).filter(|node| could_serve(state, shape, *group, *node));
            able.any(|node| {
                let room = state.nodes[node].capacity.clone();
                gathered.add(shape, *group, Bin { node, room, seats })
            });
        }
        arrangement.seats_in(gathered.bins, Placement::Pack).is_some()
    };
    let Some(label) = &shape.constraints.same else {
        return fits_among(&|group| {
            index.around(&shape.constraints.selector, shape.asks[group].outline(), None)
        });
    };
    index.domains(label, None).any(|nodes| {
        arrangement.may_fit_in(nodes.iter().map(|node| &state.nodes[*node].capacity))
            && fits_among(&|_| Box::new(nodes.iter().copied()))
    })
}

/// Gives the nodes to look at for a group.
type NodesFor<'a> = dyn Fn(usize) -> Box<dyn Iterator<Item = NodeKey> + 'a> + 'a;

/// Whether each of the partition's nodes that could serve the shape has a reservation.
pub(crate) fn are_all_reserved(state: &State, shape: &Shape, at: PartitionKey) -> bool {
    let mut nodes = state.nodes.partition(at).index.around(
        &shape.constraints.selector,
        shape.least_ask(),
        None,
    );
    nodes.all(|node| {
        state.holds.calendar(node).reserved_by().is_some() || !could_use(state, shape, node)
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
