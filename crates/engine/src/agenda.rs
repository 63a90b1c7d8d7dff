//! What the next round has to do in each partition.

use std::collections::BTreeSet;

use allot_model::{JobId, Time};

use crate::hold::HeldBack;
use crate::preempt::ClaimScan;
use crate::state::holds::ClaimKey;
use crate::state::{NodeKey, PartitionKey, PerPartition};
use crate::trial::TrialAgenda;

#[derive(Debug, Clone, Default)]
pub(crate) struct Agenda {
    partitions: PerPartition<Items>,
    /// A task has started that the driver's check knows of, so it may answer otherwise.
    pub(crate) is_check_due: bool,
    /// When to look again at nodes that could not be cleared for a window.
    to_clear_later: BTreeSet<(Time, NodeKey)>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Items {
    needs_round: bool,
    /// Rises with every change to the partition's nodes, queues or jobs.
    changes: u64,
    /// The partition's nodes or the configuration changed, so quotas and holds are to be judged
    /// again.
    pub(crate) is_stale: bool,
    /// Claims whose room may have come.
    pub(crate) due_claims: BTreeSet<ClaimKey>,
    pub(crate) held_back: HeldBack,
    /// When the first reservation times out.
    pub(crate) next_timeout: Option<Time>,
    pub(crate) claim_scan: ClaimScan,
    /// Critical jobs that are owed a turn.
    pub(crate) insisting: BTreeSet<JobId>,
    pub(crate) trials: TrialAgenda,
    /// Nodes that may have work that has to leave for a window.
    pub(crate) to_clear: BTreeSet<NodeKey>,
}

impl Items {
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn retry_claims(&mut self) {
        self.needs_round |= self.held_back.ease();
    }

    /// When it needs a round although nothing changes.
    fn deadline(&self) -> Option<Time> {
        self.next_timeout.into_iter().chain(self.claim_scan.deadline()).min()
    }
}

impl Agenda {
    pub(crate) fn of(&mut self, partition: PartitionKey) -> &mut Items {
        self.partitions.of(partition)
    }

    /// Notes a change to what runs, waits or is held, which may also make a claim possible.
    pub(crate) fn note_change(&mut self, partition: PartitionKey) -> &mut Items {
        let items = self.note_lane_change(partition);
        items.claim_scan.note_change();
        items
    }

    /// Notes that a lane has woken, gone to sleep or moved.
    pub(crate) fn note_lane_change(&mut self, partition: PartitionKey) -> &mut Items {
        let items = self.of(partition);
        items.changes += 1;
        items.needs_round = true;
        items
    }

    /// The default partition has the lowest key. It goes last, so it borrows only idle room.
    pub(crate) fn next(&self) -> Option<PartitionKey> {
        self.partitions.iter().filter(|(_, items)| items.needs_round).map(|(key, _)| key).last()
    }

    pub(crate) fn retry_all_claims(&mut self) {
        for items in self.partitions.values_mut() {
            items.retry_claims();
        }
    }

    pub(crate) fn finish(&mut self, partition: PartitionKey) {
        self.of(partition).needs_round = false;
    }

    pub(crate) fn stale(&self) -> Vec<PartitionKey> {
        self.partitions.iter().filter(|(_, items)| items.is_stale).map(|(key, _)| key).collect()
    }

    pub(crate) fn next_deadline(&self) -> Option<Time> {
        let deadlines = self.partitions.iter().filter_map(|(_, items)| items.deadline());
        deadlines.chain(self.to_clear_later.first().map(|(time, _)| *time)).min()
    }

    pub(crate) fn clear_later(&mut self, node: NodeKey, time: Time) {
        self.to_clear_later.insert((time, node));
    }

    pub(crate) fn next_to_clear(&mut self, now: Time) -> Option<NodeKey> {
        self.to_clear_later.first().filter(|(time, _)| *time <= now)?;
        self.to_clear_later.pop_first().map(|(_, node)| node)
    }

    pub(crate) fn pass_deadlines(&mut self, now: Time) {
        for items in self.partitions.values_mut() {
            items.needs_round |= items.deadline().is_some_and(|at| at <= now);
        }
    }
}
