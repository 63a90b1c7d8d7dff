//! The sizes at which the engine changes its method.

use crate::order::FAMILY_BITS;

/// Tests shrink them, so that small clusters take the paths of large ones. The rules hold under any.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Thresholds {
    /// A label on no more nodes than this is served from its list; a commoner one gets a bit.
    pub(crate) few_nodes: usize,
    /// In a partition with more nodes than this, a reservation compares only `nodes_compared` nodes
    /// for each of its tasks. It also looks at only that many of the nodes that are freed at a
    /// time. Room is freed so often there that it soon moves on to the best ones.
    pub(crate) large_partition: usize,
    pub(crate) nodes_compared: usize,
    /// The search for victims stops once this many nodes have a plan. After `work_per_plan`, a
    /// tenth as many are enough. After four times that work, one is enough in a large partition.
    nodes_with_a_plan: usize,
    work_per_plan: u64,
    /// After so much work, the scan for claimants lets waiting jobs start before it goes on. It is
    /// also what the queues of one scan share for work that finds no plan, and what a stretch of
    /// serving claims may take.
    pub(crate) work_per_scan: u64,
    /// So many freed nodes cost no steps, so that a trickle of them cannot use up every round.
    pub(crate) free_offers: usize,
    /// A limit with sleepers in no more queues than this wakes the first of each.
    pub(crate) queues_woken_at_once: usize,
    /// More families than this share bits.
    pub(crate) family_bits: usize,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            few_nodes: 64,
            large_partition: 100,
            nodes_compared: 32,
            nodes_with_a_plan: 100,
            work_per_plan: 500,
            work_per_scan: 20_000,
            free_offers: 16,
            queues_woken_at_once: 4,
            family_bits: FAMILY_BITS,
        }
    }
}

impl Thresholds {
    /// For tests.
    pub const TINY: Self = Self {
        few_nodes: 1,
        large_partition: 2,
        nodes_compared: 1,
        nodes_with_a_plan: 2,
        work_per_plan: 500,
        work_per_scan: 8,
        free_offers: 1,
        queues_woken_at_once: 1,
        family_bits: 2,
    };

    pub(crate) fn has_compared_enough(&self, plans: usize, work: u64, is_large: bool) -> bool {
        plans >= self.nodes_with_a_plan
            || work >= self.work_per_plan
                && (plans * 10 >= self.nodes_with_a_plan
                    || plans > 0 && is_large && work >= 4 * self.work_per_plan)
    }
}
