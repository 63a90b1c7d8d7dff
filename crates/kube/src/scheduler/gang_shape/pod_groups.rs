//! The PodGroups of Volcano and of the coscheduling plugin.

use std::collections::BTreeMap;

use allot_model::{DEFAULT, Name, Resources};
use http::Method;
use serde_json::{Value, json};

use super::{Declaration, GangKey, GangShape, Needs, Source, total};
use crate::names::PodId;
use crate::object::{Change, GroupNeeds, Kind, Meta, PodGroup, Table, key};
use crate::scheduler::Scheduler;
use crate::scheduler::report::{Obstacle, ObstacleReason, UNSCHEDULABLE};
use crate::write::Subject;

/// Labels.
const COSCHEDULING: [&str; 2] =
    ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// Annotations.
pub(in crate::scheduler) const VOLCANO_GROUP: [&str; 2] =
    ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
const ROLE: &str = "volcano.sh/task-spec";
/// Only a scheduler that answers to this name writes the status of Volcano's PodGroups. Any other
/// may be running beside Volcano itself.
const VOLCANO: &str = "volcano";

#[derive(Default)]
pub(in crate::scheduler) struct PodGroups([Table<PodGroup>; 3]);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::scheduler) enum GroupApi {
    Coscheduling,
    OlderCoscheduling,
    Volcano,
}

impl PodGroups {
    fn of(&self, gang: &GangKey) -> Option<&PodGroup> {
        let find = |api: GroupApi| self.0[api as usize].get(&key(&gang.namespace, &gang.name));
        match gang.source {
            Source::Volcano => find(GroupApi::Volcano),
            Source::Coscheduling => {
                find(GroupApi::Coscheduling).or_else(|| find(GroupApi::OlderCoscheduling))
            }
            _ => None,
        }
    }

    pub(super) fn needs_of(&self, gang: &GangKey) -> Option<&GroupNeeds> {
        self.of(gang)?.needs.as_ref().ok()
    }

    fn of_pod(&self, pod: &Meta) -> Option<&PodGroup> {
        self.0[GroupApi::Volcano as usize].get(&key(&pod.namespace, volcano_group(pod)?))
    }

    /// Volcano's schema writes `default` into a PodGroup that names no queue.
    pub(in crate::scheduler) fn queue_for(&self, pod: &Meta) -> Option<&str> {
        self.of_pod(pod)?.queue.as_deref().filter(|queue| *queue != DEFAULT)
    }

    pub(in crate::scheduler) fn priority_class_for(&self, pod: &Meta) -> Option<&str> {
        self.of_pod(pod)?.priority_class.as_deref()
    }
}

pub(super) fn volcano_group(pod: &Meta) -> Option<&str> {
    VOLCANO_GROUP.iter().find_map(|key| pod.annotation(key))
}

pub(super) fn coscheduling_group(pod: &Meta) -> Option<&str> {
    COSCHEDULING.iter().find_map(|key| pod.label(key))
}

impl Scheduler {
    /// Returns the keys of those that have changed.
    pub(in crate::scheduler) fn hear_of_pod_groups(
        &mut self,
        api: GroupApi,
        change: Change<PodGroup>,
    ) -> Vec<Name> {
        let source = if api == GroupApi::Volcano { Source::Volcano } else { Source::Coscheduling };
        let shown = match &change {
            Change::All(groups) => groups.as_slice(),
            Change::Put(group) | Change::Gone(group) => std::slice::from_ref(&**group),
        };
        for group in shown {
            self.review_phase(&GangKey::new(group.meta(), &group.meta().name, source));
        }
        let changed = change.apply(&mut self.pod_groups.0[api as usize]);
        for (namespace, name) in changed.iter().filter_map(|key| key.split_once('/')) {
            let gang = GangKey { namespace: namespace.into(), name: name.into(), source };
            if source == Source::Volcano && self.gangs.contains_key(&gang) {
                self.reroute(self.members(&gang, |_| true));
            }
            self.agenda.gangs.insert(gang);
        }
        changed
    }

    /// `members` are those that stay, oldest first.
    pub(super) fn shape_of_pod_group(
        &self,
        gang: &GangKey,
        members: &[PodId],
    ) -> Result<GangShape, Obstacle> {
        let obstacle = |reason, words: &str| {
            Obstacle::new(reason, format!("its PodGroup {} {words}", gang.name))
        };
        let group = self.pod_groups.of(gang);
        let group =
            group.ok_or_else(|| obstacle(ObstacleReason::WaitingForGang, "does not exist"))?;
        if let Some(field) = &group.unsupported {
            let words = format!("has {field}, which allot does not implement");
            return Err(obstacle(ObstacleReason::Unsupported, &words));
        }
        let needs = group.needs.as_ref().map_err(|fault| {
            obstacle(ObstacleReason::Rejected, &format!("cannot be read: {fault}"))
        })?;
        let leaves_room = |first: &[PodId]| !self.left_of(&needs.resources, first).is_empty();
        Ok(match members.get(..needs.members) {
            Some(first) if leaves_room(first) => {
                let total =
                    total::Total { members: needs.members, resources: needs.resources.clone() };
                GangShape::Declared(Declaration::new(first[0], Needs::Total(total)))
            }
            _ => GangShape::Gathered(needs.members),
        })
    }

    /// What these pods leave of `total`, without the resources that they use up.
    pub(super) fn left_of(&self, total: &Resources, pods: &[PodId]) -> Resources {
        let left = total.iter().map(|(name, amount)| {
            let asked = pods.iter().filter_map(|id| self.pods[id].pod.request.get(name));
            (name, asked.fold(amount, u64::saturating_sub))
        });
        left.filter(|(_, amount)| *amount > 0).collect()
    }

    /// The oldest `size` of the pods. For a whole gang they include the least number of each role.
    pub(super) fn gather(
        &self,
        gang: &GangKey,
        ready: &[PodId],
        size: usize,
    ) -> Option<Vec<PodId>> {
        let whole = self.pod_groups.needs_of(gang).filter(|needs| needs.members == size);
        let mut lacking = whole.map_or_else(BTreeMap::new, |needs| needs.roles.clone());
        let is_lacking = |id: &PodId| {
            let role = self.pods[id].pod.metadata.label_or_annotation(ROLE);
            let count = role.and_then(|role| lacking.get_mut(role)).filter(|count| **count > 0);
            let Some(count) = count else { return false };
            *count -= 1;
            true
        };
        let (mut chosen, others): (Vec<_>, Vec<_>) = ready.iter().copied().partition(is_lacking);
        chosen.extend(others.get(..size - chosen.len())?);
        chosen.sort();
        lacking.values().all(|count| *count == 0).then_some(chosen)
    }

    /// Call this when a gang's members or its PodGroup may have changed.
    pub(in crate::scheduler) fn review_phase(&mut self, gang: &GangKey) {
        if gang.source == Source::Volcano && self.settings.answers_to(VOLCANO) {
            self.errands.review(Subject::VolcanoGroup(key(&gang.namespace, &gang.name)));
        }
    }

    /// A group is never left `Pending`, since its operator would then make no pods.
    pub(in crate::scheduler) fn toward_phase(&self, key: &str) -> Option<(Method, String, Value)> {
        let group = self.pod_groups.0[GroupApi::Volcano as usize].get(key)?;
        let Meta { namespace, name, resource_version, .. } = group.meta();
        let gang = self.gangs.get(&GangKey::new(group.meta(), name, Source::Volcano));
        let pods = gang.iter().flat_map(|gang| &gang.members).map(|id| &self.pods[id].pod);
        let (bound, unbound): (Vec<_>, Vec<_>) = pods.partition(|pod| pod.node.is_some());
        let has_run = ["Running", "Unknown", "Completed"].contains(&&*group.status.phase);
        let mut conditions = unbound.iter().filter_map(|pod| pod.condition.as_ref());
        let phase = match bound.len() {
            0 if has_run && unbound.is_empty() => "Completed",
            0 => "Inqueue",
            count if group.needs.as_ref().is_ok_and(|needs| count >= needs.members) => "Running",
            _ if conditions.any(|condition| &*condition.reason == UNSCHEDULABLE) => "Unknown",
            // The others have finished.
            _ if has_run => "Running",
            _ => "Inqueue",
        };
        let running = bound.iter().filter(|pod| pod.is_running).count() as u64;
        if (phase, running) == (&*group.status.phase, group.status.running) {
            return None;
        }
        // This kind has no subresource for its status.
        let path =
            format!("/apis/scheduling.volcano.sh/v1beta1/namespaces/{namespace}/podgroups/{name}");
        let metadata = json!({"resourceVersion": resource_version.0});
        let status = json!({"phase": phase, "running": running});
        Some((Method::PATCH, path, json!({"metadata": metadata, "status": status})))
    }
}
