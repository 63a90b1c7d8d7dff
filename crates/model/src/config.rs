//! The cluster's configuration: timings, partitions and the tree of queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Memory, Name, Party, People, Quota, Span};

mod budget;
mod protection;
mod rule;
mod scheduling;
mod validate;
mod weight;

pub use budget::{Budget, Hours, Period};
pub use protection::NonPreemptible;
pub use rule::{Applicant, Obstacle, PlacementRule, QueuePattern};
pub use scheduling::{Backfill, Fairness, Scheduling};
pub use validate::{MAX_QUEUES, check_queue_path};
pub use weight::Weight;

/// The partition that always exists, and the queue of a configuration that names none.
pub const DEFAULT: &str = "default";

/// What a queue's name may hold besides letters, digits, `-` and `_`.
const QUEUE_SIGNS: &str = "@:#/";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub scheduling: Scheduling,
    /// With `false`, no task may submit jobs by `may_submit`. Absent: true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow_may_submit: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionConfig>,
    /// With none, a job goes to the queue that it names, or else to `default`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub placement_rules: Vec<PlacementRule>,
    /// Limits that span all queues, and the settings that they inherit.
    #[serde(skip_serializing_if = "is_default")]
    pub root: QueueConfig,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueConfig>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PartitionConfig {
    pub name: String,
    /// When false, its idle room is lent to the default partition's work.
    #[serde(default = "yes")]
    pub exclusive: bool,
    #[serde(default)]
    pub placement: Placement,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn yes() -> bool {
    true
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    /// The fullest node that fits.
    #[default]
    Pack,
    /// The emptiest node.
    Spread,
    /// The node and device that leave the most GPU capacity usable by work like that seen so far.
    LeastFragmentation,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct QueueConfig {
    /// Empty for the root and for a template.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub weight: Weight,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_max: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running_jobs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_max_running_jobs: Option<u32>,
    /// For all its work together, in all partitions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// For each user's work in this subtree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_budget: Option<Budget>,
    /// A user's take the place of those that begin with `user_`. A group's come on top.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<Party, PartyLimits>,
    /// For jobs that give none. Absent: its parent's, and failing that `max_time_limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_time_limit: Option<Span>,
    /// Absent: its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_time_limit: Option<Span>,
    /// For tasks that name no memory. Absent: its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_memory_per_cpu: Option<Memory>,
    /// The highest priority that anyone but its admins may give a job. Absent: its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<i32>,
    pub order: Order,
    /// Its users are ordered as if each were a queue. Absent: its parent's, and at the top false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_among_users: Option<bool>,
    /// This subtree takes no new jobs. Those that it has run on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// Absent: `[guarantee]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempt_for: Option<Vec<PreemptFor>>,
    /// Absent: its parent's, and at the top `scheduling.preemption_delay`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preemption_delay: Option<Span>,
    /// Jobs in this subtree evict only inside it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preemption_fence: bool,
    /// Work in this subtree is never a victim.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub preemption_exempt: bool,
    /// Its work is no victim before it has run for so long. Absent: its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_run_time: Option<Span>,
    /// A task ends once all its GPUs have been idle for so long. Absent: its parent's, and at the
    /// top never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gpu_idle_time: Option<Span>,
    #[serde(skip_serializing_if = "NonPreemptible::is_refused")]
    pub allow_non_preemptible: NonPreemptible,
    /// Absent: its parent's. The root may use all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_partitions: Option<Vec<String>>,
    /// Who may submit: users, and groups as `group:NAME`. Absent: its parent's, at the top anyone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitters: Option<People>,
    /// Who may also submit, cancel and scale anywhere in this subtree. Written as `submitters`.
    #[serde(skip_serializing_if = "People::is_empty")]
    pub admins: People,
    /// For jobs that name no partition. Absent: its parent's, and at the top `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_partition: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub partitions: BTreeMap<String, PartitionQuotas>,
    /// The settings of the leaves that are made on demand beneath it. It makes this queue a parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<Arc<QueueConfig>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queues: Vec<QueueConfig>,
}

/// What one user or one group may have in a queue.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PartyLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running_jobs: Option<u32>,
    /// Only a user has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

/// Overrides of a queue's quotas in one partition.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PartitionQuotas {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<Weight>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Quota>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_max: Option<Quota>,
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Fifo,
    Fair,
    /// The least expected work first, with a bound on how long that delays any job.
    Short,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PreemptFor {
    Guarantee,
    FairShare,
    Priority,
}

impl Config {
    pub fn allows_may_submit(&self) -> bool {
        self.allow_may_submit.unwrap_or(true)
    }

    /// A configuration under which no job is accepted.
    pub fn closed() -> Self {
        Self { root: QueueConfig { stopped: true, ..QueueConfig::default() }, ..Self::default() }
    }

    /// The root and every queue and template beneath it, parents first.
    pub fn all_queues(&self) -> impl Iterator<Item = &QueueConfig> {
        let mut left: Vec<_> = self.queues.iter().rev().chain([&self.root]).collect();
        std::iter::from_fn(move || {
            let queue = left.pop()?;
            left.extend(queue.queues.iter().rev().chain(queue.template.as_deref()));
            Some(queue)
        })
    }

    /// How long a job may have to wait before it can claim room.
    pub fn longest_preemption_delay(&self) -> Span {
        let delays = self.all_queues().filter_map(|queue| queue.preemption_delay);
        delays.fold(self.scheduling.preemption_delay, Span::max)
    }

    /// Whether the queue at `path` is configured, or could come to be made on demand.
    pub fn provides_for(&self, path: &str) -> bool {
        let path = queue_path(path);
        let Some((depth, nearest)) = self.lineage(path).enumerate().last() else { return false };
        let could_make = |rule: &PlacementRule| {
            rule.create && rule.queue.as_ref().is_some_and(|pattern| pattern.could_reach(path))
        };
        depth == path.split('.').count()
            || path == DEFAULT && self.queues.is_empty()
            || nearest.template.is_some()
            || (depth == 0 || nearest.is_parent()) && self.placement_rules.iter().any(could_make)
    }

    /// The root, and then the configured queues on the way down to `path`.
    pub fn lineage<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a QueueConfig> {
        let below = queue_path(path).split('.').scan(&self.queues, |siblings, name| {
            let queue = siblings.iter().find(|queue| queue.name == name)?;
            *siblings = &queue.queues;
            Some(queue)
        });
        std::iter::once(&self.root).chain(below)
    }
}

impl QueueConfig {
    pub fn is_parent(&self) -> bool {
        !self.queues.is_empty() || self.template.is_some()
    }

    /// Its own budget, or that of a user here.
    pub fn budget_of(&self, user: Option<&Name>) -> Option<Budget> {
        let Some(user) = user else { return self.budget };
        self.limits.get(&Party::User(user.clone())).and_then(|own| own.budget).or(self.user_budget)
    }

    /// Its own, and those of its users.
    pub fn budgets(&self) -> impl Iterator<Item = Budget> {
        let named = self.limits.values().map(|own| own.budget);
        [self.budget, self.user_budget].into_iter().chain(named).flatten()
    }

    /// The quotas that apply in `partition`.
    pub fn quotas_in(&self, partition: &str) -> PartitionQuotas {
        let own = self.partitions.get(partition).cloned().unwrap_or_default();
        PartitionQuotas {
            weight: own.weight.or(Some(self.weight)),
            guaranteed: own.guaranteed.or_else(|| self.guaranteed.clone()),
            max: own.max.or_else(|| self.max.clone()),
            user_max: own.user_max.or_else(|| self.user_max.clone()),
        }
    }
}

/// A queue's dotted path without the optional leading `root.`.
pub fn queue_path(written: &str) -> &str {
    written.strip_prefix("root.").unwrap_or(written)
}
