//! Who holds each of a node's GPUs, and how busy it is.

use std::collections::BTreeMap;

use allot_model::api::NodeGpu;
use allot_model::{GPU, NodeSpec, WHOLE};

use super::Scheduler;
use super::nodes::Node;

impl Scheduler {
    /// By number. One that has been withdrawn is among them only while a task still holds it.
    pub(super) fn gpus_of(&self, node: &Node) -> Vec<NodeGpu> {
        let free = |gpu| NodeGpu { gpu, ..NodeGpu::default() };
        let mut gpus = BTreeMap::from_iter(offered(&node.record.spec).map(|gpu| (gpu, free(gpu))));
        if gpus.is_empty() && node.record.spec.withdrawn_gpus.is_empty() {
            return Vec::new();
        }
        for id in &node.attempts {
            let Some(attempt) = self.attempts.get(id) else { continue };
            let demand = self.jobs.get(&id.job).and_then(|job| job.demands.of_task(id.task));
            // A task has either a share of one device, or whole ones.
            let share = demand.map_or(WHOLE, |demand| demand.gpu.min(WHOLE));
            for &number in &attempt.details.gpus {
                let gpu = gpus.entry(number).or_insert_with(|| free(number));
                gpu.held += share;
                if gpu.jobs.last() != Some(&id.job) {
                    gpu.jobs.push(id.job);
                }
            }
        }
        for measure in self.present.of_gpus(&node.record.spec.name) {
            if let Some(gpu) = gpus.get_mut(&measure.gpu) {
                gpu.busy_percent = measure.busy_percent;
                (gpu.memory, gpu.total_memory) = (measure.memory, measure.total_memory);
            }
        }
        gpus.into_values().collect()
    }
}

fn offered(spec: &NodeSpec) -> impl Iterator<Item = u16> {
    let count = spec.resources.get(GPU).unwrap_or(0) / WHOLE;
    (0..=u16::MAX).filter(|gpu| !spec.withdrawn_gpus.contains(gpu)).take(count as usize)
}
