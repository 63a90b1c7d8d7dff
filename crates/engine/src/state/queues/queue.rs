//! One queue, with the settings that it has and inherits.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Name, Party, PreemptFor, QueueConfig, Span};

use crate::OwnQuotas;
use crate::state::job::Owner;
use crate::state::{AccountKey, PartitionKey, QueueKey};

#[derive(Debug, Clone, Default)]
pub(crate) struct Queue {
    /// Dotted. The root's is empty.
    pub(crate) path: Name,
    pub(crate) parent: Option<QueueKey>,
    /// Those that do not drain.
    pub(crate) children: BTreeSet<QueueKey>,
    /// Its own settings with the inherited ones filled in, and without its children.
    pub(crate) config: QueueConfig,
    /// Whether the configuration gives it children or a template, so that it takes no jobs.
    pub(crate) is_parent: bool,
    /// The nearest queue at or above it that evicts only inside its subtree.
    pub(crate) fence: Option<QueueKey>,
    pub(crate) origin: Origin,
    pub(crate) own_quotas: OwnQuotas,
    /// Its own jobs. With none, and no queue beneath it, only a configured queue stays.
    pub(super) jobs: usize,
    /// Its children, draining ones too.
    pub(super) queues_beneath: usize,
    /// Made when a job first needs one.
    pub(crate) accounts: BTreeMap<PartitionKey, AccountKey>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Configured,
    OnDemand,
    /// It has left the configuration, and keeps its last settings for the jobs that it has.
    Draining,
}

impl Queue {
    /// Its path, as messages give it.
    pub(crate) fn name(&self) -> &str {
        if self.parent.is_some() { &self.path } else { "root" }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.jobs == 0 && self.is_leaf() && self.origin != Origin::Configured
    }

    /// Whether no queue lies beneath it, not even one that drains.
    pub(crate) fn is_leaf(&self) -> bool {
        self.queues_beneath == 0
    }

    pub(crate) fn preempts_for(&self, reason: PreemptFor) -> bool {
        match &self.config.preempt_for {
            Some(reasons) => reasons.contains(&reason),
            None => reason == PreemptFor::Guarantee,
        }
    }

    pub(crate) fn shares_among_users(&self) -> bool {
        self.config.share_among_users == Some(true)
    }

    pub(crate) fn preemption_delay(&self) -> Span {
        self.config.preemption_delay.unwrap_or_default()
    }

    /// Those toward whose limits here an owner's work counts.
    pub(crate) fn parties<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = Party> + 'a {
        let is_listed = |party: &Party| self.config.limits.contains_key(party);
        let groups = owner.groups.iter().cloned().map(Party::Group).filter(is_listed);
        let others = Some(Party::OtherGroups).filter(is_listed);
        let others = others.filter(|_| groups.clone().next().is_none());
        [Party::User(owner.user.clone())].into_iter().chain(groups).chain(others)
    }

    pub(crate) fn limits_running_jobs(&self) -> bool {
        self.config.max_running_jobs.is_some()
            || self.config.user_max_running_jobs.is_some()
            || self.config.limits.values().any(|limits| limits.max_running_jobs.is_some())
    }

    /// Each limit on running jobs that binds an owner: the queue's own, and those of its parties.
    pub(crate) fn running_job_limits<'a>(
        &'a self,
        owner: &'a Owner,
    ) -> impl Iterator<Item = (Option<Party>, u32)> + 'a {
        let whose = [None].into_iter().chain(self.parties(owner).map(Some));
        whose.filter_map(|party| self.most_running_jobs(party.as_ref()).map(|most| (party, most)))
    }

    /// Its own limit on running jobs, or that of a party here.
    pub(crate) fn most_running_jobs(&self, party: Option<&Party>) -> Option<u32> {
        let config = &self.config;
        let Some(party) = party else { return config.max_running_jobs };
        let named = config.limits.get(party).and_then(|limits| limits.max_running_jobs);
        named.or(config.user_max_running_jobs.filter(|_| matches!(party, Party::User(_))))
    }
}

pub(crate) fn allows(config: &QueueConfig, partition: &str) -> bool {
    let allowed = config.allowed_partitions.as_ref();
    allowed.is_none_or(|names| names.iter().any(|name| name == partition))
}
