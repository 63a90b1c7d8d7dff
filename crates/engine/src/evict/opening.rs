//! Seats tasks one after another on the node that is cheapest to clear for one more.

use std::collections::{BTreeMap, BTreeSet};

use super::claimant::Claimant;
use super::plan::Draft;
use super::search::Goal;
use super::victim::{Unit, Victim};
use super::victims::{Cost, cost};
use crate::state::NodeKey;

/// The nodes that are being compared, each with the victims for one more task there. A seat changes
/// only its own node and those of a gang that goes for it, so the others are not judged again.
#[derive(Default)]
struct Openings {
    by_node: BTreeMap<NodeKey, Vec<Victim>>,
    by_cost: BTreeSet<(Cost, NodeKey)>,
}

impl Openings {
    fn replace(&mut self, node: NodeKey, victims: Option<Vec<Victim>>) {
        if let Some(old) = self.by_node.remove(&node) {
            self.by_cost.remove(&(cost(&old), node));
        }
        if let Some(victims) = victims {
            self.by_cost.insert((cost(&victims), node));
            self.by_node.insert(node, victims);
        }
    }

    fn has_free(&self) -> bool {
        self.by_cost.first().is_some_and(|(least, _)| *least == cost([]))
    }

    fn take_cheapest(&mut self) -> Option<(NodeKey, Vec<Victim>)> {
        self.by_node.remove_entry(&self.by_cost.pop_first()?.1)
    }
}

impl Draft<'_> {
    /// Returns whether all `count` tasks found a seat. With `limits`, the search for each node's
    /// victims also makes room under the limits.
    pub(super) fn seat_with_victims(
        &mut self,
        group: usize,
        mut count: u32,
        limits: Option<&[Victim]>,
    ) -> bool {
        let claimant @ Claimant { state, job, shape, .. } = self.victims.claimant();
        // Beginning at the last claim skips the nodes that earlier claims have emptied.
        let (first, nodes) =
            (state.holds.in_partition(state.partition_of(*job)).last_claimed, self.nodes);
        // A node with no victim is of use only if the driver's check may come to allow it.
        let few = if count > 0 && !state.is_checked(shape) { claimant.few_nodes() } else { None };
        let (walked, other) = match few {
            Some(few) if few.len() < nodes.len() => (few, Some(nodes)),
            _ => (nodes, few),
        };
        let in_turn = || {
            let all = walked.range(first..).chain(walked.range(..first)).copied();
            all.filter(|node| other.is_none_or(|other| other.contains(node)))
        };
        let (mut unseen, mut openings) = (in_turn(), Openings::default());
        while count > 0 {
            let began = state.work.get();
            while !openings.has_free()
                && !claimant.has_compared_enough(openings.by_node.len(), began)
                && let Some(node) = unseen.next()
            {
                openings.replace(node, self.opening(node, group, limits));
            }
            let Some((node, victims)) = openings.take_cheapest() else { return false };
            let mut changed = BTreeSet::from([node]);
            // Victims taken elsewhere since it was judged may have brought a queue to its guarantee.
            let taken = victims.iter().take_while(|victim| self.victims.try_add(victim)).count();
            if taken < victims.len() {
                for victim in &victims[..taken] {
                    self.victims.spare(victim);
                }
            } else {
                self.layout.entry(node).or_default().push(group);
                count -= 1;
                let wide = victims.iter().filter(|victim| !matches!(victim.unit, Unit::Task(_)));
                changed.extend(wide.flat_map(|victim| self.victims.nodes_of(victim.unit)));
                // The driver's check may answer otherwise for every node now.
                if state.is_checked(shape) {
                    (unseen, openings, changed) = (in_turn(), Openings::default(), BTreeSet::new());
                }
            }
            for node in changed.into_iter().filter(|node| count > 0 && nodes.contains(node)) {
                openings.replace(node, self.opening(node, group, limits));
            }
        }
        true
    }

    /// The victims with which the node would take one more task of `group`.
    fn opening(
        &mut self,
        node: NodeKey,
        group: usize,
        limits: Option<&[Victim]>,
    ) -> Option<Vec<Victim>> {
        let groups = self.with_one_more(node, group)?;
        let victims = self.victims.find(Goal {
            seats: Some((node, &groups)),
            beside: &self.layout,
            limits,
        })?;
        (!victims.iter().all(Victim::is_trial) || !self.is_barred(node, &groups)).then_some(victims)
    }
}
