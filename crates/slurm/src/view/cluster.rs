//! Partitions and nodes.

use allot_client::Client;
use allot_model::api::Node;
use allot_model::{
    CPU, Config, DEFAULT, GPU, MEMORY, NodeState, QueueConfig, Resources, Span, WHOLE,
};

use crate::fault::Result;
use crate::site::{GPU_MODEL, Site};
use crate::syntax::hosts;

pub(crate) struct Cluster {
    pub(crate) config: Config,
    /// In the order of their names.
    pub(crate) machines: Vec<Machine>,
}

pub(crate) struct Machine(pub(crate) Node);

#[derive(Clone)]
pub(crate) struct Partition<'a> {
    /// The site's.
    pub(crate) name: &'a str,
    pub(crate) is_default: bool,
    pub(crate) machines: Vec<&'a Machine>,
    config: &'a Config,
}

/// In the order of Slurm's numbers for them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Condition {
    Idle,
    Allocated,
    Mixed,
    Drained,
    Draining,
    Down,
}

impl Cluster {
    pub(crate) async fn load(client: &Client) -> Result<Self> {
        let (config, nodes): (_, Vec<Node>) =
            tokio::try_join!(client.get("/config"), client.list("/nodes", &()))?;
        let mut machines = Vec::from_iter(nodes.into_iter().map(Machine));
        machines
            .sort_by(|one, other| hosts::sort_key(one.name()).cmp(&hosts::sort_key(other.name())));
        Ok(Self { config, machines })
    }

    /// Every cluster has `default`, which is left out if nothing is in it or goes to it.
    pub(crate) fn partitions<'a>(&'a self, site: &'a Site) -> Vec<Partition<'a>> {
        let (config, mut all) = (&self.config, Vec::new());
        let usual = default_partition(config, DEFAULT);
        let named = config.partitions.iter().map(|it| &*it.name).filter(|name| *name != DEFAULT);
        for ours in std::iter::once(DEFAULT).chain(named) {
            let is_in = |machine: &&Machine| *machine.0.status.spec.partition == *ours;
            let machines = Vec::from_iter(self.machines.iter().filter(is_in));
            if ours == DEFAULT && usual != DEFAULT && machines.is_empty() {
                continue;
            }
            for (place, name) in site.partition_names(ours).into_iter().enumerate() {
                let is_default = ours == usual && place == 0;
                all.push(Partition { name, is_default, machines: machines.clone(), config });
            }
        }
        all
    }
}

impl<'a> Partition<'a> {
    /// The same, with only those nodes.
    pub(crate) fn with(&self, machines: Vec<&'a Machine>) -> Self {
        Self { machines, ..*self }
    }

    /// With each node once, in the order of their names.
    pub(crate) fn in_order(mut self) -> Self {
        self.machines.sort_by_key(|machine| hosts::sort_key(machine.name()));
        self.machines.dedup_by_key(|machine| machine.name());
        self
    }

    /// Limits are a queue's, so this shows those of a job that names no account.
    fn of_usual_queue<T>(&self, read: impl Fn(&QueueConfig) -> Option<T>) -> Option<T> {
        self.config.lineage(DEFAULT).filter_map(read).last()
    }

    pub(crate) fn max_time(&self) -> Option<Span> {
        self.of_usual_queue(|queue| queue.max_time_limit)
    }

    pub(crate) fn default_time(&self) -> Option<Span> {
        self.of_usual_queue(|queue| queue.default_time_limit)
    }

    /// In bytes.
    pub(crate) fn default_memory_per_cpu(&self) -> Option<u64> {
        self.of_usual_queue(|queue| Some(queue.default_memory_per_cpu.as_ref()?.bytes))
    }

    pub(crate) fn total(&self, resource: &str) -> u64 {
        self.machines.iter().map(|machine| machine.has(resource)).sum()
    }

    pub(crate) fn node_list(&self) -> String {
        hosts::compress(self.machines.iter().map(|machine| machine.name()))
    }
}

impl Machine {
    pub(crate) fn name(&self) -> &str {
        &self.0.status.spec.name
    }

    /// CPUs and GPUs are whole, and memory is in bytes.
    pub(crate) fn has(&self, resource: &str) -> u64 {
        whole(&self.0.status.spec.resources, resource)
    }

    pub(crate) fn uses(&self, resource: &str) -> u64 {
        whole(&self.0.status.used, resource).min(self.has(resource))
    }

    pub(crate) fn condition(&self) -> Condition {
        match (self.0.status.state, self.0.status.running_tasks) {
            (NodeState::Down, _) => Condition::Down,
            (NodeState::Draining, 0) => Condition::Drained,
            (NodeState::Draining, _) => Condition::Draining,
            (NodeState::Up, 0) => Condition::Idle,
            (NodeState::Up, _) if self.uses(CPU) == self.has(CPU) => Condition::Allocated,
            (NodeState::Up, _) => Condition::Mixed,
        }
    }

    /// What follows the name of its state.
    pub(crate) fn mark(&self) -> &'static str {
        if self.0.connected { "" } else { "*" }
    }

    pub(crate) fn reason(&self) -> Option<&str> {
        let drained = self.0.drain.as_ref().map(|it| it.reason.as_deref().unwrap_or("drained"));
        drained.or((self.condition() == Condition::Down).then_some("Not responding"))
    }

    /// As in `gpu:a100:4`, with the figures of `count`.
    pub(crate) fn generic_resources(
        &self,
        site: &Site,
        count: fn(&Self, &str) -> u64,
    ) -> Option<String> {
        let spec = &self.0.status.spec;
        let others = spec
            .resources
            .iter()
            .filter(|(name, amount)| ![CPU, MEMORY].contains(name) && *amount > 0);
        let entry =
            |(name, _): (&str, u64)| match spec.labels.get(GPU_MODEL).filter(|_| name == GPU) {
                Some(model) => format!("{name}:{}:{}", site.gpu_type(model), count(self, name)),
                None => format!("{name}:{}", count(self, name)),
            };
        Some(Vec::from_iter(others.map(entry)).join(",")).filter(|list| !list.is_empty())
    }

    pub(crate) fn features(&self, site: &Site) -> Option<String> {
        let labels = &self.0.status.spec.labels;
        let plain = labels.iter().filter(|(_, value)| *value == "true").map(|(label, _)| &**label);
        let named = site.features().filter(|(_, it)| it.matches(labels)).map(|(name, _)| name);
        let all = std::collections::BTreeSet::from_iter(plain.chain(named));
        Some(Vec::from_iter(all).join(",")).filter(|list| !list.is_empty())
    }
}

impl Condition {
    pub(crate) const ALL: [Self; 6] =
        [Self::Idle, Self::Allocated, Self::Mixed, Self::Drained, Self::Draining, Self::Down];

    pub(crate) fn long(self) -> &'static str {
        ["idle", "allocated", "mixed", "drained", "draining", "down"][self as usize]
    }

    pub(crate) fn short(self) -> &'static str {
        ["idle", "alloc", "mix", "drain", "drng", "down"][self as usize]
    }

    pub(crate) fn takes_work(self) -> bool {
        self <= Self::Mixed
    }
}

fn whole(resources: &Resources, resource: &str) -> u64 {
    let amount = resources.get(resource).unwrap_or(0);
    if [CPU, GPU].contains(&resource) { amount.div_ceil(WHOLE) } else { amount }
}

pub(crate) fn default_partition<'a>(config: &'a Config, queue: &'a str) -> &'a str {
    config.lineage(queue).filter_map(|it| it.default_partition.as_deref()).last().unwrap_or(DEFAULT)
}
