//! Applies a configuration under running work.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_model::{Config, DEFAULT, QueueConfig};

use super::{Origin, Queues};
use crate::state::QueueKey;

impl Queues {
    /// `config` is valid. Queues keep their identity, so the ledger stands. Each partition's
    /// accounts have to be resolved afterwards.
    pub(crate) fn configure(&mut self, config: &Arc<Config>) {
        self.config = config.clone();
        let has_reasons = |queue: &QueueConfig| queue.preempt_for.iter().any(|all| !all.is_empty());
        self.may_preempt |= self.has_own_guarantee
            || config.all_queues().any(|it| has_guarantee(it) || has_reasons(it));
        self.has_budgets |= config.all_queues().any(|queue| queue.budgets().next().is_some());
        self.leaves_by_name.clear();
        for queue in self.queues.values_mut() {
            (queue.origin, queue.is_parent) = (Origin::Draining, false);
            queue.children.clear();
        }
        let root = &mut self.queues[self.root];
        (root.config, root.origin, root.is_parent) =
            (config.root.clone(), Origin::Configured, true);
        root.config.preemption_delay.get_or_insert(config.scheduling.preemption_delay);
        let default = [QueueConfig { name: DEFAULT.to_owned(), ..QueueConfig::default() }];
        for queue in if config.queues.is_empty() { &default[..] } else { &config.queues } {
            self.configure_queue(queue, self.root);
        }
        let unlisted = self.queues.iter().filter(|(_, queue)| queue.origin == Origin::Draining);
        let unlisted: Vec<_> = unlisted.map(|(key, _)| key).collect();
        let parents: BTreeSet<_> = unlisted.iter().map(|key| self.queues[*key].parent).collect();
        for key in unlisted.iter().filter(|key| !parents.contains(&Some(**key))) {
            self.derive_queue(*key);
        }
        self.idle.extend(unlisted);
    }

    fn configure_queue(&mut self, written: &QueueConfig, parent: QueueKey) {
        let above = &self.queues[parent];
        let dot = if above.path.is_empty() { "" } else { "." };
        let path = format!("{}{dot}{}", above.path, written.name);
        let config = inherit(QueueConfig { queues: Vec::new(), ..written.clone() }, &above.config);
        let inherited_fence = above.fence;
        let key = self.queue_named(&path);
        self.queues[parent].children.insert(key);
        let queue = &mut self.queues[key];
        queue.fence = config.preemption_fence.then_some(key).or(inherited_fence);
        (queue.config, queue.origin, queue.is_parent) =
            (config, Origin::Configured, written.is_parent());
        if !written.is_parent() {
            let namesake = self.leaves_by_name.entry(written.name.clone());
            namesake.and_modify(|leaf| *leaf = None).or_insert(Some(key));
        }
        for child in &written.queues {
            self.configure_queue(child, key);
        }
    }
}

pub(super) fn has_guarantee(config: &QueueConfig) -> bool {
    config.guaranteed.is_some() || config.partitions.values().any(|own| own.guaranteed.is_some())
}

/// Fills in what a queue takes from its parent.
pub(super) fn inherit(mut config: QueueConfig, above: &QueueConfig) -> QueueConfig {
    config.stopped |= above.stopped;
    config.preemption_exempt |= above.preemption_exempt;
    if config.allow_non_preemptible.is_refused() {
        config.allow_non_preemptible = above.allow_non_preemptible;
    }
    config.admins.0.extend(above.admins.0.iter().cloned());
    QueueConfig {
        preempt_for: config.preempt_for.or_else(|| above.preempt_for.clone()),
        preemption_delay: config.preemption_delay.or(above.preemption_delay),
        default_time_limit: config.default_time_limit.or(above.default_time_limit),
        max_time_limit: config.max_time_limit.or(above.max_time_limit),
        default_memory_per_cpu: config.default_memory_per_cpu.or(above.default_memory_per_cpu),
        share_among_users: config.share_among_users.or(above.share_among_users),
        min_run_time: config.min_run_time.or(above.min_run_time),
        max_gpu_idle_time: config.max_gpu_idle_time.or(above.max_gpu_idle_time),
        max_priority: config.max_priority.or(above.max_priority),
        allowed_partitions: config.allowed_partitions.or_else(|| above.allowed_partitions.clone()),
        default_partition: config.default_partition.or_else(|| above.default_partition.clone()),
        submitters: config.submitters.or_else(|| above.submitters.clone()),
        template: config.template.or_else(|| above.template.clone()),
        ..config
    }
}
