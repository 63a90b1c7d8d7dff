//! What the ledger's entries add up to on a node, for a job and in an account.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Party, Time};

use super::Attempt;
use super::endings::Endings;
use crate::base::amounts::{Amounts, Resource};
use crate::base::bounds::Bounds;
use crate::base::room::Room;
use crate::base::sign::Sign;
use crate::state::holds::ClaimKey;
use crate::state::{AttemptKey, NodeKey, PartitionKey};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct NodeUsage {
    /// This and the next two leave trials out. So whatever reads them decides as if none ran.
    pub(crate) free: Room,
    /// By deadline.
    pub(crate) attempts: BTreeSet<(Time, AttemptKey)>,
    /// How many of them are stopping.
    pub(crate) leaving: u32,
    pub(crate) trials: BTreeSet<AttemptKey>,
    /// The node's partition. An attempt that asked for another is a guest there.
    pub(super) partition: PartitionKey,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct JobUsage {
    /// The attempt of its lowest task, and the others by task. Most jobs have only one.
    first: Option<(u32, AttemptKey)>,
    others: BTreeMap<u32, AttemptKey>,
    pub(crate) used: Amounts,
    /// The part of `used` that has been told to stop, if there is one.
    pub(super) leaving: Option<Box<Amounts>>,
    /// Its attempts on each node, kept only under `max_per_node`.
    pub(super) per_node: BTreeMap<NodeKey, u32>,
    pub(super) claims: u32,
    /// How many tasks are to follow its attempts.
    pub(crate) followers: u32,
}

impl JobUsage {
    pub(super) fn post(&mut self, task: u32, key: AttemptKey, sign: Sign) {
        match (sign, self.first) {
            (Sign::Plus, None) => self.first = Some((task, key)),
            (Sign::Plus, Some(first)) => {
                self.first = Some(first.min((task, key)));
                self.others.extend([first.max((task, key))]);
            }
            (Sign::Minus, Some((first, _))) if first == task => {
                self.first = self.others.pop_first()
            }
            (Sign::Minus, _) => _ = self.others.remove(&task),
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.first.is_some()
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
        u32::from(self.is_running()) + self.others.len() as u32
    }

    pub(crate) fn running_on(&self, node: NodeKey) -> u32 {
        self.per_node.get(&node).copied().unwrap_or(0)
    }

    pub(crate) fn attempt(&self, task: u32) -> Option<AttemptKey> {
        match self.first? {
            (first, key) if first == task => Some(key),
            _ => self.others.get(&task).copied(),
        }
    }

    /// The attempts of this task and all higher ones.
    pub(crate) fn attempts_from(&self, task: u32) -> impl Iterator<Item = AttemptKey> {
        let first = self.first.filter(|(first, _)| *first >= task).map(|(_, key)| key);
        first.into_iter().chain(self.others.range(task..).map(|(_, key)| *key))
    }

    pub(crate) fn attempts(&self) -> impl Iterator<Item = AttemptKey> {
        self.attempts_from(0)
    }
}

/// Of a queue and all beneath it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct AccountUsage {
    pub(crate) tally: Tally,
    /// The part of what its own jobs and users run and claim that is not preemptible.
    pub(crate) protected: Amounts,
    /// How many of its attempts and claims ask for no CPU.
    pub(super) without_cpu: u32,
    /// Its own jobs that run or claim, counted by priority. Kept only if it preempts for priority.
    pub(crate) priorities: BTreeMap<i32, u32>,
    /// Its own attempts that have not been told to stop, by priority and each with its node. Kept
    /// only once any queue may preempt.
    pub(crate) running: BTreeMap<(i32, AttemptKey), NodeKey>,
    /// This field and those below are kept only where resources are limited. It has the parties
    /// that use anything.
    pub(crate) parties: BTreeMap<Party, Tally>,
    pub(crate) endings: Endings,
    /// All claims under `None`, and those of each party.
    pub(crate) claims: BTreeMap<Option<Party>, BTreeSet<ClaimKey>>,
    /// Those of each party, once any queue may preempt.
    pub(crate) attempts_by_party: BTreeMap<Party, BTreeSet<AttemptKey>>,
}

impl AccountUsage {
    /// Whether a guarantee covers each of its tasks and claims.
    pub(crate) fn is_within(&self, guaranteed: &Bounds) -> bool {
        let is_each_named = guaranteed.get(&Resource::CPU).is_some() && self.without_cpu == 0;
        self.tally == Tally::default()
            || is_each_named && guaranteed.cover(&self.tally.all_promised(), |_| 0)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// It leaves trials out, as do all methods that do not name them.
    pub(crate) used: Amounts,
    /// The part of `used` that has been told to stop.
    pub(crate) leaving: Amounts,
    pub(crate) claimed: Amounts,
    /// What is on trial, if anything is. It has nothing claimed.
    trials: Option<Box<Tally>>,
}

impl Tally {
    pub(super) fn post(&mut self, attempt: &Attempt, sign: Sign) {
        let own = if attempt.on_trial { self.trials.get_or_insert_default() } else { &mut *self };
        sign.add(&mut own.used, attempt.ask());
        if attempt.is_leaving() {
            sign.add(&mut own.leaving, attempt.ask());
        }
        self.trials.take_if(|trials| **trials == Self::default());
    }

    /// All that runs.
    pub(crate) fn with_trials(&self) -> Amounts {
        let mut used = self.used.clone();
        if let Some(trials) = &self.trials {
            used += &trials.used;
        }
        used
    }

    pub(crate) fn on_trial(&self, resource: &Resource) -> i64 {
        self.trials.as_ref().map_or(0, |trials| trials.used.get(resource))
    }

    /// As `promised`, with the trials that have not been told to stop.
    pub(crate) fn promised_with_trials(&self, resource: &Resource) -> i64 {
        self.promised(resource) + self.trials.as_ref().map_or(0, |trials| trials.staying(resource))
    }

    pub(crate) fn all_promised_with_trials(&self) -> Amounts {
        let mut promised = self.all_promised();
        if let Some(trials) = &self.trials {
            promised += &trials.all_staying();
        }
        promised
    }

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

    pub(crate) fn all_promised(&self) -> Amounts {
        let mut promised = self.all_staying();
        promised += &self.claimed;
        promised
    }

    pub(crate) fn all_staying(&self) -> Amounts {
        let mut staying = self.used.clone();
        staying -= &self.leaving;
        staying
    }
}
