//! Spares the victims that were taken for one task and made needless by those for later ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use allot_model::Placement;

use super::claimant::Claimant;
use super::plan::Draft;
use super::victim::Victim;
use crate::check::Purpose;
use crate::place::{self, Arrangement, Bin, Supposing, all_fit};
use crate::state::NodeKey;
use crate::state::holds::Layout;
use crate::state::shape::Seat;

/// A gang of unlike groups is arranged anew without each victim, as long as its tasks times its
/// victims are no more than this. A larger one spares a victim only if its tasks fit where they are
/// without it.
const MOST_REARRANGED: usize = 20_000;

impl Draft<'_> {
    /// Leaves `seats` and `layout` true for the victims that remain.
    pub(super) fn spare_the_needless(&mut self) {
        let Claimant { state, job, shape, request, .. } = self.victims.claimant();
        let mut victims = Vec::from_iter(self.victims.iter().cloned());
        victims.sort_by_key(|victim| Reverse(victim.preference()));
        let mut bins: BTreeMap<_, _> =
            self.nodes_with_room().into_iter().map(|at| (at, self.bin(at))).collect();
        let seats_in = |bin: &Bin, part: usize| i64::from(bin.count(shape, request.parts[part].0));
        // For each group, how many more seats there are than tasks, if the other groups are
        // ignored.
        let surplus_of = |(part, (_, tasks)): (usize, &(usize, u32))| {
            bins.values().map(|bin| seats_in(bin, part)).sum::<i64>() - i64::from(*tasks)
        };
        let mut surplus: Vec<_> = request.parts.iter().enumerate().map(surplus_of).collect();
        let is_checked = state.is_checked(shape);
        let is_count_enough = request.parts.len() == 1 && !is_checked;
        let may_rearrange =
            is_checked || request.task_count() as usize * victims.len() <= MOST_REARRANGED;
        let arrange = |draft: &Self, bins: &BTreeMap<_, Bin>| {
            let (bins, removed) = (bins.values().cloned().collect(), draft.victims.removed());
            Arrangement::new(
                state,
                shape,
                request,
                Supposing::For(*job, Purpose::NewClaim(&removed)),
            )
            .seats_in(bins, Placement::Pack)
        };
        let count = victims.len();
        for victim in victims {
            self.victims.spare(&victim);
            let (before, surplus_before) = (self.shrink(&mut bins, &victim), surplus.clone());
            for (part, surplus) in surplus.iter_mut().enumerate() {
                *surplus -= before
                    .iter()
                    .map(|old| seats_in(old, part) - seats_in(&bins[&old.node], part))
                    .sum::<i64>();
            }
            let keeps_its_tasks = |old: &Bin| {
                self.layout
                    .get(&old.node)
                    .is_none_or(|groups| all_fit(&bins[&old.node].room, shape, groups))
            };
            let mut is_needless =
                self.victims.are_within_limits() && surplus.iter().all(|seats| *seats >= 0);
            if is_needless
                && !is_count_enough
                && (is_checked || !before.iter().all(keeps_its_tasks))
            {
                let seats = if may_rearrange { arrange(self, &bins) } else { None };
                is_needless = seats.map(|seats| self.layout = layout_of(&seats)).is_some();
            }
            if !is_needless {
                self.victims.add(&victim);
                bins.extend(before.into_iter().map(|bin| (bin.node, bin)));
                surplus = surplus_before;
            }
        }
        if is_count_enough
            && self.victims.iter().len() < count
            && let Some(seats) = arrange(self, &bins)
        {
            self.layout = layout_of(&seats);
        }
    }

    /// Takes the room of a spared victim out of the bins. Returns the changed bins as they were
    /// before.
    fn shrink(&self, bins: &mut BTreeMap<NodeKey, Bin>, spared: &Victim) -> Vec<Bin> {
        let nodes = BTreeSet::from_iter(self.victims.nodes_of(spared.unit));
        let shrink = |node| bins.get_mut(&node).map(|bin| std::mem::replace(bin, self.bin(node)));
        nodes.into_iter().filter_map(shrink).collect()
    }

    fn bin(&self, node: NodeKey) -> Bin {
        let claimant @ Claimant { state, job, .. } = self.victims.claimant();
        let mut room = self.victims.room_on(node);
        if let Some(bound) = claimant.bound_on(node) {
            room.meet(&bound);
        }
        Bin { node, room, seats: place::seats_left(state, *job, node) }
    }

    /// The nodes on which the tasks could be arranged anew.
    fn nodes_with_room(&self) -> BTreeSet<NodeKey> {
        let claimant @ Claimant { state, shape, request, .. } = self.victims.claimant();
        let mut nodes = BTreeSet::from_iter(self.layout.keys().copied());
        nodes.extend(self.victims.iter().flat_map(|victim| self.victims.nodes_of(victim.unit)));
        for (group, _) in request.parts.iter().filter(|_| !self.respects_reservations) {
            // One node for each task is enough, unless the driver's check may refuse it.
            let mut fitting = BTreeSet::new();
            claimant.visit_nodes_with_room(self.nodes, *group, |node| {
                if shape.admits(&state.nodes[node]) && self.bin(node).fits(shape, *group) {
                    fitting.insert(node);
                }
                fitting.len() >= request.task_count() as usize && !state.is_checked(shape)
            });
            nodes.append(&mut fitting);
        }
        nodes.retain(|node| self.nodes.contains(node) && shape.admits(&state.nodes[*node]));
        nodes
    }
}

fn layout_of(seats: &[Seat]) -> Layout {
    let mut layout = Layout::new();
    for seat in seats {
        layout.entry(seat.node).or_default().push(seat.group);
    }
    layout
}
