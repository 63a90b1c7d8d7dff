//! Finds the node that is cheapest to clear for one more task, on all cores where that pays.

use super::plan::Draft;
use super::rights::Victim;
use super::search::Goal;
use super::victims::cost;
use crate::state::NodeKey;

/// A node that would hold one task of each of `groups`, if `victims` went too.
struct Opening {
    node: NodeKey,
    groups: Vec<usize>,
    victims: Vec<Victim>,
}

impl Draft<'_> {
    pub(super) fn seat_with_victims(&mut self, group: usize, limits: bool) -> Option<()> {
        let state = self.claimant.state;
        // Beginning at the last claim skips the nodes that earlier claims have emptied.
        let first = state.holds.in_partition(state.partition_of(self.claimant.job)).last_claimed;
        let mut found: Vec<Opening> = Vec::new();
        for &node in self.nodes.range(first..).chain(self.nodes.range(..first)) {
            let Some(groups) = self.with_one_more(node, group) else { continue };
            let goal = Goal { seats: Some((node, &groups)), beside: &self.layout, limits };
            let Some(victims) = self.victims.find(goal) else { continue };
            let is_free = victims.is_empty();
            if is_free && self.is_barred(node, &groups) {
                continue;
            }
            found.push(Opening { node, groups, victims });
            if is_free || found.len() == state.thresholds.nodes_with_a_plan {
                break;
            }
        }
        let Opening { node, groups, victims: more } =
            found.into_iter().min_by_key(|opening| (cost(opening.victims.iter()), opening.node))?;
        more.iter().for_each(|victim| self.victims.add(victim));
        self.layout.insert(node, groups);
        Some(())
    }
}
