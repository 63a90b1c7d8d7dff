//! Pods as the groups of a job's tasks.

use allot_model::{GroupSpec, JobSpec, Name, Resources, Span};

use super::Scheduler;
use super::gang_shape::GangKey;
use crate::names::PodId;
use crate::object::{Constraints, covers};
use crate::rules::ClassRef;

/// Tasks that are alike.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Group {
    /// Its task group, or else empty.
    pub(super) role: Name,
    pub(super) class_ref: ClassRef,
    pub(super) request: Resources,
    pub(super) count: u32,
}

/// A job's tasks, and the pods that there are for them so far.
#[derive(Default)]
pub(super) struct TaskList {
    pub(super) groups: Vec<Group>,
    pub(super) pods: Vec<(PodId, usize)>,
    pub(super) gang: Option<GangKey>,
    pub(super) keep_seats_for: Option<Span>,
    /// A label of nodes, of which all its tasks need the same value.
    pub(super) same: Option<String>,
    /// It completes a gang that runs.
    pub(super) goes_first: bool,
}

/// A task that has its node already.
pub(super) struct Placed {
    pub(super) group: Group,
    pub(super) node: Name,
    pub(super) pod: Option<PodId>,
}

impl TaskList {
    /// Whether each of `others` could take the place of one of these tasks.
    pub(super) fn has_room_for(&self, others: &Self) -> bool {
        let mut places = self.groups.clone();
        others.pods.iter().all(|(_, group)| {
            let request = &others.groups[*group].request;
            let fitting =
                places.iter_mut().filter(|it| it.count > 0 && covers(&it.request, request));
            let best = fitting.min_by_key(|place| place.request != *request);
            let Some(best) = best else { return false };
            best.count -= 1;
            true
        })
    }

    /// Returns the index of the group that the tasks have joined.
    pub(super) fn add(&mut self, tasks: Group, pod: Option<PodId>) -> usize {
        let is_alike = |group: &Group| {
            (&group.role, &group.class_ref, &group.request)
                == (&tasks.role, &tasks.class_ref, &tasks.request)
        };
        let index = self.groups.iter().position(is_alike).unwrap_or(self.groups.len());
        match self.groups.get_mut(index) {
            Some(group) => group.count = group.count.saturating_add(tasks.count),
            None => self.groups.push(tasks),
        }
        self.pods.extend(pod.map(|pod| (pod, index)));
        index
    }
}

pub(super) fn describe_tasks(groups: &[Group], is_gang: bool, spec: &mut JobSpec) {
    spec.gang = is_gang;
    if let [only] = groups {
        (spec.tasks, spec.resources) = (only.count, only.request.clone());
        return;
    }
    let describe = |(index, group): (usize, &Group)| GroupSpec {
        name: format!("{index} {}", group.role).trim_end().to_owned(),
        tasks: group.count,
        resources: group.request.clone(),
        command: Vec::new(),
    };
    spec.groups = groups.iter().enumerate().map(describe).collect();
}

impl Scheduler {
    pub(super) fn group_for(&self, id: PodId, role: &str) -> Group {
        let pod = &self.pods[&id].pod;
        // Where a bound pod may go matters only for the room that is kept for its replacement.
        let constraints = match pod.node {
            None => pod.constraints.clone(),
            Some(_) if self.pods[&id].gang.is_some() => {
                let mut constraints = pod.constraints.clone();
                constraints.claims.clear();
                constraints
            }
            Some(_) => Constraints::default(),
        };
        let class_ref = self.rules.lock().profiles.classify(&pod.metadata, constraints);
        Group { role: role.into(), class_ref, request: pod.request.clone(), count: 1 }
    }
}
