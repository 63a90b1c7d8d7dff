//! What tasks are measured to use, by queue. The gauges are made anew for each scrape.

use std::collections::BTreeMap;

use allot_model::api::{Measured, QueueMeasured};
use allot_model::{CPU, GPU, MEMORY, QueueStatus, Span};
use prometheus::{GaugeVec, Opts, Registry};

use super::gauges::MAX_QUEUES;
use super::{register, seconds};
use crate::readings::{depth, in_units, shallowest};
use crate::{QueueReading, measures};

/// No job asks for GPU memory, so it is shown as busy and never as held.
const GPU_MEMORY: &str = "gpu_memory";

/// Of a queue and those under it, in one partition.
#[derive(Default)]
struct Subtree {
    measured: Option<Measured>,
    idle_gpus: u64,
    longest_idle: Span,
}

pub(super) fn of(queues: &[QueueStatus], readings: &[QueueReading]) -> Registry {
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        register(&registry, GaugeVec::new(Opts::new(name, help), labels))
    };
    let by_resource = ["queue", "partition", "depth", "resource"];
    let busy = gauge("allot_queue_measured_busy", "What its measured tasks use.", &by_resource);
    let held = gauge("allot_queue_measured_held", "What those same tasks hold.", &by_resource);
    let by_queue = &by_resource[..3];
    let idle = gauge("allot_queue_idle_gpus", "The GPUs of its tasks that use none.", by_queue);
    let longest = gauge(
        "allot_queue_longest_gpu_idle_seconds",
        "The longest that one of those tasks has left its GPUs idle.",
        by_queue,
    );

    for ((queue, partition), subtree) in subtrees(queues, readings) {
        let Some(Measured { cpu, memory, gpu, gpu_memory, .. }) = subtree.measured else {
            continue;
        };
        let labels = [queue, partition, &depth(queue).to_string()];
        let set = |gauge: &GaugeVec, resource: &str, amount| {
            let labels = [&labels[..], &[resource]].concat();
            gauge.with_label_values(&labels).set(in_units(resource, amount));
        };
        for (resource, figures) in [(CPU, Some(cpu)), (MEMORY, Some(memory)), (GPU, gpu)] {
            if let Some(figures) = figures {
                set(&busy, resource, figures.busy);
                set(&held, resource, figures.held);
            }
        }
        if let Some(bytes) = gpu_memory {
            set(&busy, GPU_MEMORY, bytes);
        }
        if gpu.is_some() || subtree.idle_gpus > 0 {
            idle.with_label_values(&labels).set(in_units(GPU, subtree.idle_gpus));
            longest.with_label_values(&labels).set(seconds(subtree.longest_idle));
        }
    }
    registry
}

/// By queue and partition, for those that the other gauges cover.
fn subtrees<'a>(
    queues: &'a [QueueStatus],
    readings: &'a [QueueReading],
) -> BTreeMap<(&'a str, &'a str), Subtree> {
    let empty = |queue: &'a QueueStatus| ((&*queue.name, &*queue.partition), Subtree::default());
    let mut subtrees =
        BTreeMap::from_iter(shallowest(queues.iter(), MAX_QUEUES).into_iter().map(empty));
    for reading in readings {
        let QueueMeasured { queue, partition, measured, .. } = &reading.figures;
        let parents = queue.match_indices('.').map(|(end, _)| &queue[..end]);
        for name in parents.chain([&**queue]) {
            if let Some(subtree) = subtrees.get_mut(&(name, &**partition)) {
                subtree.measured = Some(measures::sum(subtree.measured, *measured));
                subtree.idle_gpus = subtree.idle_gpus.saturating_add(reading.idle_gpus);
                subtree.longest_idle = subtree.longest_idle.max(reading.longest_idle);
            }
        }
    }
    subtrees
}
