//! What a queue allows a job, and fills in for it.

use allot_model::{CPU, GPU, Invalid, JobSpec, MEMORY, Name, QueueConfig, Resources, Span, WHOLE};

use crate::base::amounts::Resource;
use crate::state::shape::Shape;
use crate::state::{PartitionKey, State};
use crate::{Rejection, Submission};

/// A default stays within what a job may ask for, or the stored job could not be read again.
const LEAST_DEFAULT_MEMORY: u64 = 1 << 20;
const MOST_DEFAULT_MEMORY: u64 = 1 << 50;

/// What a job runs with, where its queue or its nodes have a say.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Terms {
    /// The job's own, or else its queue's.
    pub time_limit: Option<Span>,
    /// For each of its groups. Empty if all are as the job wrote them.
    pub resources: Vec<Resources>,
}

impl Terms {
    /// The job as it is to be stored, run and restored.
    pub fn applied_to(&self, spec: &JobSpec) -> JobSpec {
        let mut spec = JobSpec { time_limit: self.time_limit, ..spec.clone() };
        let whole = spec.groups.is_empty().then_some(&mut spec.resources);
        let groups = spec.groups.iter_mut().map(|group| &mut group.resources);
        for (written, settled) in whole.into_iter().chain(groups).zip(&self.resources) {
            written.clone_from(settled);
        }
        spec
    }
}

pub(super) fn time_limit_in(
    (path, queue): (&str, &QueueConfig),
    asked: Option<Span>,
) -> Result<Option<Span>, Invalid> {
    match (asked, queue.max_time_limit) {
        (Some(asked), Some(most)) if asked > most => {
            let message =
                format!("{asked} is above the max_time_limit of queue `{path}`, which is {most}");
            Err(Invalid::new(message).at("time_limit"))
        }
        (asked, most) => Ok(asked.or(queue.default_time_limit.into_iter().chain(most).min())),
    }
}

/// Who asks for a priority.
#[derive(Debug, Clone, Copy)]
pub struct Requester<'a> {
    pub user: &'a str,
    pub groups: &'a [Name],
    pub is_admin: bool,
    pub is_task: bool,
}

pub(super) fn check_priority(
    (path, queue): (&str, &QueueConfig),
    priority: i32,
    by: Requester<'_>,
) -> Result<(), Rejection> {
    let administers = || by.is_admin || !by.is_task && queue.admins.include(by.user, by.groups);
    match queue.max_priority {
        Some(most) if priority > most && !administers() => {
            let message = format!(
                "{priority} is above the max_priority of queue `{path}`, which is {most}; only its \
                 admins may go higher"
            );
            Err(Rejection::Forbidden(Invalid::new(message).at("priority")))
        }
        _ => Ok(()),
    }
}

/// Empty if the job gets just what it wrote. `shape` is made of what it wrote.
pub(super) fn resources_in(
    state: &State,
    (queue, partition): (&QueueConfig, PartitionKey),
    submission: Submission<'_>,
    shape: &Shape,
) -> Vec<Resources> {
    let per_cpu = queue.default_memory_per_cpu.filter(|_| submission.takes_default_memory);
    if per_cpu.is_none() && !submission.spec.whole_node {
        return Vec::new();
    }
    let settle = |(group, (_, written)): (usize, (u32, &Resources))| {
        let mut resources = written.clone();
        let least = |resource: Resource| least_node(state, partition, (shape, group), &resource);
        // Nobody else can use the node, so the queue's limits and guarantee have to count it all.
        if submission.spec.whole_node {
            for (name, amount) in [(CPU, least(Resource::CPU)), (GPU, least(Resource::GPU))] {
                if let Some(amount) = amount.filter(|amount| *amount > 0) {
                    resources.set(name, amount);
                }
            }
        }
        if let Some(per_cpu) = per_cpu.filter(|_| written.get(MEMORY).is_none()) {
            let cpus = u128::from(resources.get(CPU).unwrap_or(WHOLE));
            let bytes = u128::from(per_cpu.bytes) * cpus / u128::from(WHOLE);
            // The default must not keep a `whole_node` task off the nodes that could otherwise
            // serve it.
            let most = submission.spec.whole_node.then(|| least(Resource::MEMORY)).flatten();
            let bytes = bytes.min(most.unwrap_or(MOST_DEFAULT_MEMORY).into()) as u64;
            if bytes > 0 {
                resources.set(MEMORY, bytes.max(LEAST_DEFAULT_MEMORY));
            }
        }
        resources
    };
    submission.spec.demands().enumerate().map(settle).collect()
}

/// The least that any node has of a resource, among those that could serve a task of the group.
fn least_node(
    state: &State,
    partition: PartitionKey,
    (shape, group): (&Shape, usize),
    resource: &Resource,
) -> Option<u64> {
    let nodes = state.nodes.iter().map(|(_, node)| node).filter(|node| {
        node.partition == partition && shape.admits(node) && node.capacity.fits(&shape.asks[group])
    });
    nodes.map(|node| node.capacity.amounts.get(resource).unsigned_abs()).min()
}
