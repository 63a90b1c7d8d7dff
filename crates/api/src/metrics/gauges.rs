//! The cluster as it stands. The gauges are made anew for each scrape, so none goes stale.

use std::collections::BTreeSet;

use allot_model::api::Node;
use allot_model::{CPU, GPU, MEMORY, QueueStatus, Resources};
use prometheus::{GaugeVec, Opts, Registry};

use super::register;
use crate::attention::has_problem;
use crate::overview::partitions;
use crate::readings::{depth, in_units, shallowest};

/// Counting a queue once in each of its partitions.
pub(super) const MAX_QUEUES: usize = 512;
const MAX_PARTITIONS: usize = 64;
/// Besides CPU, GPU and memory.
const MAX_OTHER_RESOURCES: usize = 8;

struct Gauges<'a> {
    registry: Registry,
    resources: Vec<&'a str>,
}

pub(super) fn of(cluster: Option<(&[QueueStatus], &[Node])>) -> Registry {
    let (queues, nodes) = cluster.unwrap_or_default();
    let mut partitions = partitions(queues, nodes);
    partitions.truncate(MAX_PARTITIONS);
    let offered = partitions.iter().flat_map(|partition| partition.capacity.iter());
    let usual = [CPU, GPU, MEMORY];
    let others: BTreeSet<_> =
        offered.map(|(name, _)| name).filter(|name| !usual.contains(name)).collect();
    let resources = usual.into_iter().chain(others.into_iter().take(MAX_OTHER_RESOURCES)).collect();
    let gauges = Gauges { registry: Registry::new(), resources };

    let leads = gauges.new_gauge("allot_leader", "1 if this server schedules.", &["version"]);
    leads.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(u8::from(cluster.is_some()).into());
    gauges.add_queues(queues);

    let amounts = |name, help| gauges.new_gauge(name, help, &["partition", "resource"]);
    let capacity =
        amounts("allot_partition_capacity", "What its nodes have, unless they are down.");
    let used = amounts("allot_partition_used", "What is in use on those nodes.");
    let taken = amounts(
        "allot_partition_used_by_other_schedulers",
        "What their pods take of those nodes on Kubernetes, beside the capacity.",
    );
    let states = gauges.new_gauge("allot_nodes", "Nodes by state.", &["partition", "state"]);
    let count = |name, help| gauges.new_gauge(name, help, &["partition"]);
    let troubled = count("allot_nodes_with_problems", "Nodes that are not down, and not well.");
    let slots = count("allot_ready_slots", "Slots that are ready or busy.");
    let with_problems: Vec<_> = nodes.iter().filter(|node| has_problem(node)).collect();
    for partition in &partitions {
        let name = &*partition.name;
        gauges.set_amounts(&capacity, &[name], &partition.capacity, &Resources::default());
        gauges.set_amounts(&used, &[name], &partition.used, &partition.capacity);
        let others = partition.other_schedulers.clone().unwrap_or_default();
        gauges.set_amounts(&taken, &[name], &others.used, &partition.capacity);
        for (state, count) in [
            ("up", partition.nodes_up),
            ("draining", partition.nodes_draining),
            ("down", partition.nodes_down),
        ] {
            states.with_label_values(&[name, state]).set(count.into());
        }
        let own = with_problems.iter().filter(|node| node.status.spec.partition == partition.name);
        troubled.with_label_values(&[name]).set(own.count() as f64);
        slots.with_label_values(&[name]).set(partition.ready_slots as f64);
    }
    gauges.registry
}

impl Gauges<'_> {
    fn new_gauge(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        register(&self.registry, GaugeVec::new(Opts::new(name, help), labels))
    }

    fn add_queues(&self, queues: &[QueueStatus]) {
        let labels = ["queue", "partition", "depth", "resource"];
        let amounts = |name, help| self.new_gauge(name, help, &labels);
        let used =
            amounts("allot_queue_used", "What its tasks hold, with those of queues under it.");
        let guaranteed = amounts("allot_queue_guaranteed", "Its guarantee, where it has one.");
        let max = amounts("allot_queue_max", "Its max, where it has one.");
        let tasks = |name, help| self.new_gauge(name, help, &labels[..3]);
        let running = tasks("allot_queue_running_tasks", "Tasks that run in it or under it.");
        let waiting = tasks("allot_queue_waiting_tasks", "Tasks that wait in it or under it.");
        for queue in shallowest(queues.iter(), MAX_QUEUES) {
            let labels = [&*queue.name, &queue.partition, &depth(&queue.name).to_string()];
            let limited = queue.guaranteed.iter().chain(queue.max.iter()).chain([(CPU, 0)]);
            self.set_amounts(&used, &labels, &queue.used, &limited.collect());
            self.set_amounts(&guaranteed, &labels, &queue.guaranteed, &Resources::default());
            self.set_amounts(&max, &labels, &queue.max, &Resources::default());
            running.with_label_values(&labels).set(queue.running_tasks as f64);
            waiting.with_label_values(&labels).set(queue.waiting_tasks as f64);
        }
    }

    /// What only `compared` names is given as zero, so that a query can divide one by the other.
    fn set_amounts(
        &self,
        gauge: &GaugeVec,
        labels: &[&str],
        own: &Resources,
        compared: &Resources,
    ) {
        for resource in &self.resources {
            if let Some(amount) = own.get(resource).or(compared.get(resource).map(|_| 0)) {
                let labels = [labels, &[resource]].concat();
                gauge.with_label_values(&labels).set(in_units(resource, amount));
            }
        }
    }
}
