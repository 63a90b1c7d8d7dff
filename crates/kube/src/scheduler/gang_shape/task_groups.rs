//! YuniKorn's task groups, by which one pod declares all that its application needs.

use allot_model::{CPU, Labels, Name, Span};
use serde::Deserialize;

use super::{DEFAULT_TIMEOUT, Declaration, GangKey, Needs};
use crate::names::PodId;
use crate::object::{Meta, Pod, Quantities, RawConstraints, to_request};
use crate::scheduler::Scheduler;
use crate::scheduler::job_header::unreadable;
use crate::scheduler::task_list::{Group, TaskList};

pub(super) const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub(super) const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaskGroup {
    name: Name,
    min_member: u32,
    min_resource: Quantities,
    labels: Option<Labels>,
    #[serde(flatten)]
    constraints: RawConstraints,
}

impl Declaration {
    pub(super) fn read(by: PodId, pod: &Meta, text: &str) -> Result<Self, String> {
        let groups: Vec<TaskGroup> = serde_json::from_str(text).map_err(unreadable(TASK_GROUPS))?;
        let names = std::collections::BTreeSet::from_iter(groups.iter().map(|group| &group.name));
        if names.len() < groups.len() {
            return Err(unreadable(TASK_GROUPS)("two task groups have the same name"));
        }
        let mut declaration = Self::new(by, Needs::TaskGroups(groups));
        let parameters = pod.annotation(PARAMETERS).unwrap_or_default().split_whitespace();
        for parameter in parameters.filter_map(|parameter| parameter.split_once('=')) {
            match parameter {
                ("placeholderTimeoutInSeconds", seconds) => {
                    let seconds: u32 = seconds.parse().map_err(unreadable(PARAMETERS))?;
                    let asked = (seconds > 0).then(|| Span::from_seconds(seconds.into()));
                    declaration.timeout = asked.unwrap_or(DEFAULT_TIMEOUT);
                }
                ("gangSchedulingStyle", style) => {
                    declaration.is_hard = style.eq_ignore_ascii_case("hard");
                }
                _ => {}
            }
        }
        Ok(declaration)
    }
}

impl Scheduler {
    /// Adds the members that each group lacks beside the `active` pods.
    pub(super) fn list_task_groups(
        &self,
        gang: &GangKey,
        groups: &[TaskGroup],
        (ready, active): (&[PodId], &[PodId]),
        task_list: &mut TaskList,
    ) {
        for group in groups {
            let plays_it = |id: &&PodId| gang.role_of(&self.pods[*id].pod) == &*group.name;
            let seated = active.iter().filter(plays_it).count() as u32;
            let mut missing = group.min_member.saturating_sub(seated);
            let mut model = None;
            for pod in ready.iter().filter(plays_it).take(missing as usize) {
                let task = self.task_for(gang, group, Some(&self.pods[pod].pod));
                // Pods that are yet to come most likely resemble this one, unless it has its own
                // volumes.
                let is_typical = task.class_ref.profile.constraints.claims.is_empty();
                model = model.or_else(|| is_typical.then(|| task.clone()));
                task_list.add(task, Some(*pod));
                missing -= 1;
            }
            if missing > 0 {
                let model = model.unwrap_or_else(|| self.task_for(gang, group, None));
                task_list.add(Group { count: missing, ..model }, None);
            }
        }
    }

    /// A task that meets both its task group and its pod, if that exists.
    fn task_for(&self, gang: &GangKey, group: &TaskGroup, pod: Option<&Pod>) -> Group {
        let labels = group.labels.clone().unwrap_or_default();
        let declared = Meta { namespace: gang.namespace.clone(), labels, ..Meta::default() };
        let mut constraints = group.constraints.clone().resolve(&gang.namespace, &declared.labels);
        let mut request = to_request(&group.min_resource);
        request.set(CPU, request.get(CPU).unwrap_or(0));
        if let Some(pod) = pod {
            let mut selector = constraints.node_selector;
            constraints = pod.constraints.clone();
            selector.append(&mut constraints.node_selector);
            constraints.node_selector = selector;
            for (name, amount) in pod.request.iter() {
                request.set(name, amount.max(request.get(name).unwrap_or(0)));
            }
        }
        let profiles = &mut self.rules.lock().profiles;
        profiles.track_keys_of(constraints.pod_selectors());
        let class_ref = profiles.classify(pod.map_or(&declared, |pod| &pod.metadata), constraints);
        Group { role: group.name.clone(), class_ref, request, count: 1 }
    }
}
