//! Which nodes a job reserves.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use allot_model::{Placement, Time};

use crate::base::amounts::{Amounts, Share};
use crate::check::{Purpose, places_in};
use crate::order::Refusal;
use crate::place::{self, Arrangement, Bin, Supposing, all_fit};
use crate::state::holds::{Asker, Layout, Reservation, Usable};
use crate::state::nodes::in_turn;
use crate::state::shape::Request;
use crate::state::{JobKey, NodeKey, State};

/// How well a node would serve some tasks. Lower is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Prospect {
    time: Time,
    shortfall: Share,
    displaces: bool,
    node: NodeKey,
}

/// The nodes that will serve a request soonest, or else fall least short. It leaves
/// alone those that the gangs `ahead` of it could use.
pub(super) fn choose_nodes(
    state: &State,
    job: JobKey,
    request: &Request,
    ahead: &[JobKey],
) -> Result<Layout, Refusal> {
    let (shape, key) = (&state.jobs[job].shape, state.partition_of(job));
    // Rule out first what no choice would serve, since that looks at every node.
    if request.parts.len() > 1 && !place::fits_when_empty(state, shape, request, key) {
        return Err(Refusal::Hopeless);
    }
    let (last, enough) = match state.is_large(key) {
        true => (
            Some(state.holds.in_partition(key).last_reserved),
            state.thresholds.nodes_compared * request.task_count() as usize,
        ),
        false => (None, usize::MAX),
    };
    let index = &state.nodes.partition(key).index;
    let labels = last.and_then(|last| Some(&state.nodes.get(last)?.labels));
    let whole = shape
        .constraints
        .same
        .is_none()
        .then(|| index.around(&shape.constraints.selector, shape.least_ask(), last));
    let domains = shape.constraints.same.iter().flat_map(|label| index.domains(label, labels));
    let domains =
        domains.map(|nodes| Box::new(in_turn(nodes, last)) as Box<dyn Iterator<Item = _>>);
    let (mut layouts, mut seen) = (Vec::new(), 0);
    for domain in whole.into_iter().chain(domains) {
        let mut usable = domain
            .filter(|node| could_use(state, job, *node) && is_available(state, job, *node, ahead));
        let mut nodes: BTreeSet<_> = usable.by_ref().take(enough).collect();
        let layout = lay_out(state, job, request, &nodes).or_else(|| {
            nodes.insert(usable.next()?);
            nodes.extend(usable);
            lay_out(state, job, request, &nodes)
        });
        seen += layout.as_ref().map_or(0, |_| nodes.len());
        layouts.extend(layout);
        if seen >= enough {
            break;
        }
    }
    match layouts.into_iter().min_by_key(|layout| rate(state, job, layout)) {
        Some(layout) => Ok(layout),
        None if place::fits_when_empty(state, shape, request, key) => Err(Refusal::Denied),
        None => Err(Refusal::Hopeless),
    }
}

/// The best that a job can do with the nodes that it has and one more.
pub(super) fn choose_with(
    state: &State,
    job: JobKey,
    held: &Reservation,
    node: NodeKey,
    ahead: &[JobKey],
) -> Option<Layout> {
    if !is_available(state, job, node, ahead) {
        return None;
    }
    lay_out(state, job, &held.request, &held.nodes.keys().copied().chain([node]).collect())
}

fn is_available(state: &State, job: JobKey, node: NodeKey, ahead: &[JobKey]) -> bool {
    match state.holds.calendar(node).reserved_by() {
        Some(holder) if holder == job => true,
        holder => {
            holder.is_none_or(|holder| state.yields_on(node, holder, job))
                && !ahead.iter().any(|gang| could_use(state, *gang, node))
        }
    }
}

fn lay_out(
    state: &State,
    job: JobKey,
    request: &Request,
    nodes: &BTreeSet<NodeKey>,
) -> Option<Layout> {
    soonest_layout(state, job, request, nodes).or_else(|| any_layout(state, job, request, nodes))
}

fn could_use(state: &State, job: JobKey, node: NodeKey) -> bool {
    place::could_use(state, &state.jobs[job].shape, node)
}

/// Seats one task after another where it will fit soonest.
fn soonest_layout(
    state: &State,
    job: JobKey,
    request: &Request,
    nodes: &BTreeSet<NodeKey>,
) -> Option<Layout> {
    let mut layout = Layout::new();
    for (group, count) in &request.parts {
        let prospect = |layout: &Layout, node: NodeKey| {
            let seated = layout.get(&node).map_or(&[][..], Vec::as_slice);
            prospect(state, job, node, seated, *group).map(Reverse)
        };
        let mut best: BinaryHeap<_> = nodes.iter().filter_map(|n| prospect(&layout, *n)).collect();
        for _ in 0..*count {
            let mut best_first = std::iter::from_fn(|| best.pop()).map(|Reverse(next)| next.node);
            let node = best_first.find(|node| {
                state
                    .check_allows(job, (*group, *node), places_in(&layout), Purpose::Reservation)
                    .is_ok()
            })?;
            layout.entry(node).or_default().push(*group);
            best.extend(prospect(&layout, node));
        }
    }
    Some(layout)
}

/// Unlike groups may fit in only a few ways, none of which takes the soonest seat each time.
fn any_layout(
    state: &State,
    job: JobKey,
    request: &Request,
    nodes: &BTreeSet<NodeKey>,
) -> Option<Layout> {
    let shape = &state.jobs[job].shape;
    if request.parts.len() < 2 {
        return None;
    }
    let seats = shape.max_per_node.unwrap_or(u32::MAX);
    let bin =
        |node: &NodeKey| Bin { node: *node, room: state.nodes[*node].capacity.clone(), seats };
    let bins = nodes.iter().filter(|node| could_use(state, job, **node)).map(bin).collect();
    let mut layout = Layout::new();
    let arrangement =
        Arrangement::new(state, shape, request, Supposing::For(job, Purpose::Reservation));
    for seat in arrangement.seats_in(bins, Placement::Pack)? {
        layout.entry(seat.node).or_default().push(seat.group);
    }
    Some(layout)
}

/// How well the node would serve one more task of `group` beside those `seated`. `None` if it could
/// never hold them.
fn prospect(
    state: &State,
    job: JobKey,
    node: NodeKey,
    seated: &[usize],
    group: usize,
) -> Option<Prospect> {
    let shape = &state.jobs[job].shape;
    if !place::could_serve(state, shape, group, node) {
        return None;
    }
    let groups: smallvec::SmallVec<[usize; 8]> = seated.iter().copied().chain([group]).collect();
    let fits = shape.max_per_node.is_none_or(|most| groups.len() <= most as usize)
        && all_fit(&state.nodes[node].capacity, shape, &groups);
    fits.then(|| Prospect {
        time: place::node_forecast(state, job, node, &groups),
        shortfall: shortfall(state, job, node, &groups),
        displaces: state.holds.calendar(node).reserved_by().is_some_and(|holder| holder != job),
        node,
    })
}

/// The largest part of what these tasks need that the node does not have free.
pub(super) fn shortfall(state: &State, job: JobKey, node: NodeKey, groups: &[usize]) -> Share {
    if (place::seats_left(state, job, node) as usize) < groups.len() {
        return Share(u64::MAX);
    }
    let mut needed = Amounts::default();
    for group in groups {
        needed += &state.jobs[job].shape.asks[*group];
    }
    let free = Usable::on(state, node, Asker::Anyone);
    let lacking = needed.iter().map(|(r, n)| (n.saturating_sub(free.now().amounts.get(&r)), n));
    Share::largest(lacking, 1)
}

/// Lower is better: each node's time, the latest first, and then how short they fall.
pub(super) fn rate(state: &State, job: JobKey, layout: &Layout) -> (Vec<Time>, Share) {
    let each = layout.iter().flat_map(|(node, groups)| {
        std::iter::repeat_n(place::node_forecast(state, job, *node, groups), groups.len())
    });
    let mut times: Vec<_> = each.collect();
    times.sort_unstable_by_key(|time| Reverse(*time));
    (times, layout_shortfall(state, job, layout))
}

pub(super) fn layout_shortfall(state: &State, job: JobKey, layout: &Layout) -> Share {
    let each = layout.iter().map(|(node, groups)| shortfall(state, job, *node, groups).0);
    Share(each.map(|share| share >> 20).sum())
}

/// When a node serves these tasks. Where that is unknown, how short it falls stands in for it.
pub(super) fn standing(
    state: &State,
    job: JobKey,
    node: NodeKey,
    groups: &[usize],
) -> (Time, Share) {
    match place::node_forecast(state, job, node, groups) {
        Time::NEVER => (Time::NEVER, shortfall(state, job, node, groups)),
        time => (time, Share::default()),
    }
}
