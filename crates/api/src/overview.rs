//! The cluster at a glance.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_model::api::{JobFilter, MAX_PAGE, Node, Overview, PartitionStatus};
use allot_model::{DEFAULT, JobId, JobState, Name, NodeState, QueueStatus, Resources};
use axum::extract::State;
use axum::{Extension, Json};

use crate::readings::{Age, depth, is_active};
use crate::vintage::Vintage;
use crate::{Context, Failure, Person, View, attention, measures};

pub(crate) async fn get_overview<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    Person { sight, .. }: Person,
    vintage: Vintage,
) -> Result<Json<Overview>, Failure> {
    let queues = context.readings.queues(&*backend, Age::Recent).await?;
    let nodes = context.readings.nodes(&*backend, Age::Recent).await?;
    let windows = context.readings.windows(&*backend, Age::Recent).await?;
    let windows = Vec::from_iter(windows.iter().map(|status| &status.window));
    let pending = JobFilter { state: Some(JobState::Pending), ..JobFilter::default() };
    let oldest = backend.jobs_in(&sight, &pending, JobId(0), MAX_PAGE).await?;
    let entitlements = backend.entitlements(oldest.iter().map(|job| job.id).collect()).await?;
    let oldest = Vec::from_iter(oldest.into_iter().zip(entitlements));
    // These are for those who run the cluster, and may name anybody's work.
    let (faults, advice) = match sight.is_limited() {
        true => Default::default(),
        false => (backend.concerns().await?, backend.advice().await?),
    };
    let time = backend.now();
    let mut attention = attention::first_few(faults.into_iter(), "faults are in the server's log");
    attention.extend(attention::concerns(
        time,
        &*backend.config()?,
        &queues,
        &nodes,
        &windows,
        &oldest,
    ));
    attention.extend(advice);
    Ok(Json(Overview {
        time,
        partitions: partitions(&queues, &nodes),
        attention: vintage.suit(attention),
    }))
}

pub(crate) fn partitions(queues: &[QueueStatus], nodes: &[Node]) -> Vec<PartitionStatus> {
    let mut partitions = BTreeMap::<&Name, PartitionStatus>::new();
    for Node { status, other_schedulers, measured, .. } in nodes {
        let partition = partitions.entry(&status.spec.partition).or_default();
        match status.state {
            NodeState::Up => partition.nodes_up += 1,
            NodeState::Draining => {
                partition.nodes_draining += 1;
                let room = partition.draining.get_or_insert_default();
                add(&mut room.capacity, &status.spec.resources);
                add(&mut room.used, &status.used);
            }
            NodeState::Down => {
                partition.nodes_down += 1;
                continue;
            }
        }
        add(&mut partition.capacity, &status.spec.resources);
        add(&mut partition.used, &status.used);
        partition.running_tasks += u64::from(status.running_tasks);
        partition.ready_slots += status.spec.slots.map_or(0, |_| u64::from(status.ready_slots));
        if let Some(measured) = *measured {
            partition.measured = Some(measures::sum(partition.measured, measured));
        }
        if let Some(others) = other_schedulers {
            let sum = partition.other_schedulers.get_or_insert_default();
            sum.pods += others.pods;
            add(&mut sum.used, &others.used);
        }
    }
    for queue in queues.iter().filter(|queue| depth(&queue.name) == 1 && is_active(queue)) {
        partitions.entry(&queue.partition).or_default().waiting_tasks += queue.waiting_tasks;
    }
    let named = |(name, sums): (&Name, _)| PartitionStatus { name: name.clone(), ..sums };
    let mut partitions: Vec<_> = partitions.into_iter().map(named).collect();
    partitions.sort_by_key(|partition| *partition.name != *DEFAULT);
    partitions
}

fn add(sum: &mut Resources, term: &Resources) {
    for (resource, amount) in term.iter() {
        sum.set(resource, sum.get(resource).unwrap_or(0).saturating_add(amount));
    }
}
