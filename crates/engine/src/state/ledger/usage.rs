//! What the ledger's entries add up to on a node, for a job and in an account.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Party, Time};

use crate::base::amounts::{Amounts, Resource};
use crate::base::room::Room;
use crate::state::holds::ClaimKey;
use crate::state::{AttemptKey, NodeKey, PartitionKey};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeUsage {
    pub(crate) free: Room,
    /// By deadline.
    pub(crate) attempts: BTreeSet<(Time, AttemptKey)>,
    /// How many of them are stopping.
    pub(crate) leaving: u32,
    /// The node's. An attempt that asked for another is a guest there.
    pub(super) partition: PartitionKey,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct JobUsage {
    /// By task.
    pub(super) attempts: BTreeMap<u32, AttemptKey>,
    pub(crate) used: Amounts,
    /// The part of `used` that has been told to stop, if there is one.
    pub(super) leaving: Option<Box<Amounts>>,
    /// Its attempts on each node, kept only under `max_per_node`.
    pub(super) per_node: BTreeMap<NodeKey, u32>,
    pub(super) claims: u32,
}

impl JobUsage {
    pub(crate) fn is_running(&self) -> bool {
        !self.attempts.is_empty()
    }

    /// Whether it counts toward `max_running_jobs`. A claim keeps its job's place there too.
    pub(crate) fn is_active(&self) -> bool {
        self.is_running() || self.claims > 0
    }

    pub(crate) fn staying(&self) -> Amounts {
        let mut staying = self.used.clone();
        if let Some(leaving) = &self.leaving {
            staying -= leaving;
        }
        staying
    }

    pub(crate) fn running(&self) -> u32 {
        self.attempts.len() as u32
    }

    pub(crate) fn running_on(&self, node: NodeKey) -> u32 {
        self.per_node.get(&node).copied().unwrap_or(0)
    }

    pub(crate) fn attempt(&self, task: u32) -> Option<AttemptKey> {
        self.attempts.get(&task).copied()
    }

    /// The attempts of this task and all higher ones.
    pub(crate) fn attempts_from(&self, task: u32) -> impl Iterator<Item = AttemptKey> {
        self.attempts.range(task..).map(|(_, attempt)| *attempt)
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = AttemptKey> {
        self.attempts_from(0)
    }
}

/// Of a queue and all beneath it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct AccountUsage {
    pub(crate) tally: Tally,
    /// Its own jobs that run or claim, counted by priority. Kept only if it preempts for priority.
    pub(crate) priorities: BTreeMap<i32, u32>,
    /// This and the rest are kept only where resources are limited. It has those that use anything.
    pub(crate) parties: BTreeMap<Party, Tally>,
    /// By deadline.
    pub(crate) attempts: BTreeSet<(Time, AttemptKey)>,
    pub(crate) claims: BTreeSet<ClaimKey>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    pub(crate) used: Amounts,
    /// The part of `used` that has been told to stop.
    pub(crate) leaving: Amounts,
    pub(crate) claimed: Amounts,
}

impl Tally {
    /// What a start has to find room beside.
    pub(crate) fn committed(&self, resource: &Resource) -> i64 {
        self.used.get(resource) + self.claimed.get(resource)
    }

    pub(crate) fn staying(&self, resource: &Resource) -> i64 {
        self.used.get(resource) - self.leaving.get(resource)
    }

    /// What will be in use once all victims have gone and all claims have been served.
    pub(crate) fn promised(&self, resource: &Resource) -> i64 {
        self.staying(resource) + self.claimed.get(resource)
    }

    pub(crate) fn all_staying(&self) -> Amounts {
        let mut staying = self.used.clone();
        staying -= &self.leaving;
        staying
    }
}
