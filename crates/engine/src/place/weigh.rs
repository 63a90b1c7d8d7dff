//! Moves tasks that have found seats to the nodes that the driver's check likes best.
//!
//! Only a request that can start is weighed, so a preference delays nothing and evicts nobody.

use std::hash::BuildHasher;

use allot_model::Placement;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::smallvec;

use super::Bin;
use super::search::{Candidates, Search};
use crate::check::places_of;
use crate::state::NodeKey;
use crate::state::shape::{Seat, Seats};

/// A task compares the first so many nodes with room, in the partition's order.
const FIRST_NODES: usize = 100;
/// Further nodes are drawn at random from the rest, up to this many in all, since the first ones
/// are much alike.
const MOST_NODES: usize = 500;

/// The seats chosen so far, and the room that they leave.
struct Weighing<'a> {
    search: &'a Search<'a>,
    seats: Seats,
    bins: FxHashMap<NodeKey, Bin>,
}

impl Search<'_> {
    /// Better seats for the same tasks, on the nodes of `scope`. It gives up where the seats that
    /// the first tasks prefer leave a later one none.
    pub(super) fn better_seats(&self, scope: &Candidates<'_>, found: &Seats) -> Option<Seats> {
        if let [only] = &found[..]
            && let Some(seat) = self.early_ideal_seat(scope, only.group)
        {
            return Some(smallvec![seat]);
        }
        let mut weighing = Weighing { search: self, seats: Seats::new(), bins: Default::default() };
        for alike in found.chunk_by(|one, next| one.group == next.group) {
            let mut nodes = self.nodes_with_room(scope, &alike[0]);
            for seat in alike {
                let node = weighing.seat_next(seat, &nodes)?;
                if self.placement() == Placement::Spread {
                    nodes.retain(|other| *other != node);
                    nodes.push(node);
                }
            }
        }
        Some(weighing.seats)
    }

    /// Most preferences only keep a task off a few nodes, and then there is nothing to compare.
    fn early_ideal_seat(&self, scope: &Candidates<'_>, group: usize) -> Option<Seat> {
        let mut seen = 0;
        let found = self.walk(scope, (group, self.reach()), &mut |node| {
            seen += 1;
            if self.state.check_is_content(self.shape, [(group, node)])
                && let Some(seat) = self.way().seat(self.state, self.job, group, node)
            {
                return Some(Some(seat));
            }
            (seen == FIRST_NODES).then_some(None)
        });
        found.flatten()
    }

    /// Those that may have room for a task like the one in `seat`, best first.
    fn nodes_with_room(&self, scope: &Candidates<'_>, seat: &Seat) -> Vec<NodeKey> {
        let domain = |node: NodeKey| self.shape.domain_of(&self.state.nodes[node]);
        let mut nodes = Vec::new();
        self.walk(scope, (seat.group, self.reach()), &mut |node| {
            if domain(node) == domain(seat.node) {
                nodes.push(node);
            }
            None::<()>
        });
        // A few nodes that match `prefer` would otherwise seldom be drawn.
        nodes.sort_by_key(|node| !self.shape.prefer.matches(&self.state.nodes[*node].labels));
        nodes
    }
}

impl Weighing<'_> {
    /// Seats the task that had `found`. Among nodes that the check likes equally, it takes the
    /// first.
    fn seat_next(&mut self, found: &Seat, nodes: &[NodeKey]) -> Option<NodeKey> {
        let (search, group) = (self.search, found.group);
        let Search { state, job, shape, .. } = *search;
        let last = self.seats.last().filter(|_| search.placement() != Placement::Spread);
        let mut compared = Vec::from_iter(last.into_iter().chain([found]).map(|seat| seat.node));
        compared.retain(|node| self.has_room(group, *node));
        compared.extend(self.sample(group, nodes));
        let dislikes = state.check_dislikes(shape, group, &compared, &self.seats);
        let mut ranked = Vec::from_iter(dislikes.into_iter().zip(compared));
        ranked.sort_by_key(|(dislike, _)| *dislike);
        let (_, node) = ranked.into_iter().find(|(_, node)| {
            let beside = places_of(&self.seats);
            state.check_allows(job, (group, *node), beside, search.way().purpose()).is_ok()
        })?;
        self.seats.push(self.bins.get_mut(&node)?.seat(shape, group));
        Some(node)
    }

    /// Up to `MOST_NODES` of these nodes that have room, in the order in which they are given.
    fn sample(&mut self, group: usize, nodes: &[NodeKey]) -> Vec<NodeKey> {
        let task = (self.search.state.jobs[self.search.job].arrival, self.seats.len());
        let (mut places, mut drawn) = (Vec::from_iter(0..nodes.len()), Vec::new());
        for turn in 0..places.len() {
            if drawn.len() == MOST_NODES {
                break;
            } else if drawn.len() >= FIRST_NODES {
                // A shuffle that differs from task to task, and is the same in every run.
                let ahead = FxBuildHasher.hash_one((task, turn)) as usize % (places.len() - turn);
                places.swap(turn, turn + ahead);
            }
            if self.has_room(group, nodes[places[turn]]) {
                drawn.push(places[turn]);
            }
        }
        drawn.sort_unstable();
        drawn.into_iter().map(|place| nodes[place]).collect()
    }

    fn has_room(&mut self, group: usize, node: NodeKey) -> bool {
        let Search { state, shape, .. } = *self.search;
        self.bins.entry(node).or_insert_with(|| self.search.bin(node)).fits(shape, group)
            && state.check_admits(shape, (group, node)).is_ok()
    }
}
