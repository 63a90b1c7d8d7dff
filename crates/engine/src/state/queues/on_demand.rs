//! Queues that the configuration does not list: they come with a job, and go with the last one.

use allot_model::{Name, QueueConfig};

use super::configure::{has_guarantee, inherit};
use super::{Origin, Queue, Queues};
use crate::OwnQuotas;
use crate::base::sign::Sign;
use crate::change::{Change, Changes};
use crate::state::QueueKey;
use crate::state::nodes::Nodes;

impl Queues {
    /// The deepest configured queue on the way to `path`, not counting `path` itself.
    pub(crate) fn configured_above(&self, path: &str) -> QueueKey {
        let above = path.rmatch_indices('.').filter_map(|(dot, _)| self.keys.get(&path[..dot]));
        let mut above = above.copied();
        above.find(|key| self.queues[*key].origin == Origin::Configured).unwrap_or(self.root)
    }

    /// The settings of a leaf that is made on demand beneath a configured queue.
    pub(crate) fn settings_on_demand(&self, above: QueueKey, own: &OwnQuotas) -> QueueConfig {
        let above = &self.queues[above].config;
        let mut config = above.template.as_deref().cloned().unwrap_or_default();
        config.guaranteed = own.guaranteed.clone().or(config.guaranteed);
        config.max = own.max.clone().or(config.max);
        config.max_running_jobs = own.max_running_jobs.or(config.max_running_jobs);
        inherit(config, above)
    }

    /// Gives a queue that was made on demand other quotas of its own. Returns whether the
    /// configuration has to be applied again: they differ from those that it had, or bring the
    /// first guarantee.
    pub(crate) fn replace_own_quotas(&mut self, path: &str, own: &OwnQuotas) -> bool {
        self.has_own_guarantee |= own.guaranteed.is_some();
        let is_first = self.has_own_guarantee && !self.may_preempt;
        let Some(queue) = self.keys.get(path).map(|key| &mut self.queues[*key]) else {
            return is_first;
        };
        let is_in_use = queue.origin != Origin::Configured && !queue.accounts.is_empty();
        is_in_use && std::mem::replace(&mut queue.own_quotas, own.clone()) != *own || is_first
    }

    /// The queue at `path`, for a job that is about to join it. `own` applies if it is made now, on demand.
    pub(crate) fn enter(
        &mut self,
        path: &str,
        own: Option<&OwnQuotas>,
        nodes: &Nodes,
        changes: &mut Changes,
    ) -> QueueKey {
        let key = self.queue_named(path);
        let queue = &mut self.queues[key];
        if queue.origin != Origin::Configured && queue.accounts.is_empty() {
            queue.own_quotas = own.unwrap_or(&queue.own_quotas).clone();
            self.unlist(key, nodes, changes);
            self.derive_queue(key);
            if self.queues[key].origin == Origin::OnDemand {
                self.post_guarantee(key, Sign::Plus, nodes, changes);
            }
        }
        key
    }

    /// Takes a queue out of its parent's children.
    fn unlist(&mut self, key: QueueKey, nodes: &Nodes, changes: &mut Changes) {
        if let Some(parent) = self.queues[key].parent
            && self.queues[parent].children.remove(&key)
        {
            self.post_guarantee(key, Sign::Minus, nodes, changes);
        }
    }

    /// The queue at `path`, which is made if it is new. A new one drains until it is given
    /// settings.
    pub(super) fn queue_named(&mut self, path: &str) -> QueueKey {
        if let Some(queue) = self.keys.get(path) {
            return *queue;
        }
        let parent = path.rsplit_once('.').map_or(self.root, |(above, _)| self.queue_named(above));
        self.queues[parent].queues_beneath += 1;
        let config = inherit(QueueConfig::default(), &self.queues[parent].config);
        let (path, origin) = (Name::from(path), Origin::Draining);
        let queue =
            Queue { path: path.clone(), parent: Some(parent), config, origin, ..Queue::default() };
        let key = self.queues.insert(queue);
        self.keys.insert(path, key);
        key
    }

    /// Gives a leaf that is not configured its template's settings, if a rule could make it today.
    pub(super) fn derive_queue(&mut self, key: QueueKey) {
        let path = &self.queues[key].path;
        let above = self.configured_above(path);
        let rules = self.config.placement_rules.iter();
        let creating = rules.filter(|rule| rule.may_create(path, self.queues[above].name()));
        let mut patterns = creating.filter_map(|rule| rule.queue.as_ref());
        if !self.queues[above].is_parent || !patterns.any(|pattern| pattern.could_give(path)) {
            return;
        }
        let mut config = self.settings_on_demand(above, &self.queues[key].own_quotas);
        let mut next = key;
        while let Some(parent) = self.queues[next].parent.filter(|_| next != above) {
            if next == key || self.queues[next].origin == Origin::Draining {
                let fence = config.preemption_fence.then_some(next).or(self.queues[above].fence);
                let queue = &mut self.queues[next];
                (queue.config, queue.fence, queue.origin) = (config, fence, Origin::OnDemand);
                self.queues[parent].children.insert(next);
            }
            (config, next) = (inherit(QueueConfig::default(), &self.queues[above].config), parent);
        }
    }

    /// A parent with no guarantee of its own has its children's, so one more or less bears on it.
    fn post_guarantee(&mut self, key: QueueKey, sign: Sign, nodes: &Nodes, changes: &mut Changes) {
        if !has_guarantee(&self.queues[key].config) {
            return;
        }
        for (at, partition) in nodes.partitions() {
            let (own, mut child) = (self.guarantee(key, partition), key);
            while let Some(parent) = self.queues[child].parent.filter(|it| *it != self.root)
                && (child == key || self.queues[parent].children.contains(&child))
                && self.queues[parent].config.quotas_in(&partition.name).guaranteed.is_none()
            {
                if let Some(account) = self.queues[parent].accounts.get(&at).copied() {
                    // Whether any other child names a resource is found out only by asking them all.
                    if !self.accounts[account].quotas.guaranteed.post(&own, sign) {
                        self.accounts[account].quotas.guaranteed =
                            self.guarantee(parent, partition);
                    }
                    changes.push(Change::ShareChanged(account));
                }
                child = parent;
            }
        }
    }

    pub(crate) fn has_idle(&self) -> bool {
        !self.idle.is_empty() || !self.idle_users.is_empty()
    }

    /// Removes the queues and users' accounts that are idle. Those accounts must have left the
    /// order of the waiting list.
    pub(crate) fn remove_idle(&mut self, nodes: &Nodes, changes: &mut Changes) {
        self.remove_idle_users();
        while let Some(key) = self.idle.pop() {
            let idle = self.queues.get(key).filter(|queue| queue.is_idle());
            let Some(parent) = idle.and_then(|queue| queue.parent) else { continue };
            self.unlist(key, nodes, changes);
            let Some(queue) = self.queues.remove(key) else { continue };
            self.keys.remove(&queue.path);
            for key in queue.accounts.into_values() {
                self.remove_account(key);
            }
            self.queues[parent].queues_beneath -= 1;
            self.idle.push(parent);
        }
    }
}
