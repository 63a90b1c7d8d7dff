//! Which gang a pod belongs to, and what that gang needs.

use allot_model::{CPU, Labels, Name, Span};
use serde::Deserialize;

use super::Scheduler;
use super::applications::application;
use super::job_header::unreadable;
use super::pods::PodId;
use super::report::{Obstacle, ObstacleReason};
use super::task_list::{Group, TaskList};
use crate::object::{Meta, Pod, Quantities, RawConstraints, key, to_request};

const GANG: &str = "allot/gang";
const GANG_SIZE: &str = "allot/gang-size";
/// Each member is bound with the uid of the next that has to be, in a ring. A later leader that
/// finds such a pod unbound knows that the gang's binding was cut short.
pub(crate) const NEXT_IN_GANG: &str = "allot/next-in-gang";

const POD_GROUP: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
const DEFAULT_TIMEOUT: Span = Span::from_seconds(900);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GangKey {
    pub(super) namespace: Name,
    pub(super) name: Name,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Own,
    PodGroup,
    TaskGroups,
}

pub(super) enum GangShape {
    /// So many pods have to exist before any starts.
    Gathered(usize),
    /// The first pod says what the others will need.
    Declared(Declaration),
}

pub(super) struct Declaration {
    by: PodId,
    groups: Vec<TaskGroup>,
    pub(super) timeout: Span,
    /// At the timeout its pods fail. Otherwise they are then scheduled one by one.
    pub(super) is_hard: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskGroup {
    name: Name,
    min_member: u32,
    min_resource: Quantities,
    labels: Option<Labels>,
    #[serde(flatten)]
    constraints: RawConstraints,
}

impl GangKey {
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let meta = &pod.metadata;
        let has_task_group = [TASK_GROUPS, TASK_GROUP].iter().any(|k| meta.annotation(k).is_some());
        // To YuniKorn, all pods of a namespace that name no application are one.
        let declared =
            has_task_group.then(|| application(meta).unwrap_or((*meta.namespace).into()));
        let (name, source) = [
            (meta.label_or_annotation(GANG), Source::Own),
            (POD_GROUP.iter().find_map(|key| meta.label(key)), Source::PodGroup),
            (declared.as_deref(), Source::TaskGroups),
        ]
        .into_iter()
        .find_map(|(name, source)| Some((name?, source)))?;
        Some(Self { namespace: meta.namespace.clone(), name: name.into(), source })
    }

    pub(super) fn of_group(key: &str) -> Option<Self> {
        let (namespace, name) = key.split_once('/')?;
        Some(Self { namespace: namespace.into(), name: name.into(), source: Source::PodGroup })
    }

    pub(super) fn role_of<'a>(&self, pod: &'a Pod) -> &'a str {
        let role = pod.metadata.annotation(TASK_GROUP);
        role.filter(|_| self.source == Source::TaskGroups).unwrap_or_default()
    }
}

impl Declaration {
    fn read(by: PodId, pod: &Meta, text: &str) -> Result<Self, String> {
        let groups: Vec<TaskGroup> = serde_json::from_str(text).map_err(unreadable(TASK_GROUPS))?;
        let names = std::collections::BTreeSet::from_iter(groups.iter().map(|group| &group.name));
        if names.len() < groups.len() {
            return Err(unreadable(TASK_GROUPS)("two task groups have the same name"));
        }
        let mut declaration = Self { by, groups, timeout: DEFAULT_TIMEOUT, is_hard: false };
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

impl GangShape {
    pub(super) fn keep_seats_for(&self) -> Option<Span> {
        match self {
            Self::Gathered(_) => None,
            Self::Declared(declaration) => Some(declaration.timeout),
        }
    }
}

impl Scheduler {
    /// `None` if no member says what the gang needs, as YuniKorn allows.
    pub(super) fn shape_of(&self, gang: &GangKey) -> Result<Option<GangShape>, Obstacle> {
        let staying = self.gangs[gang].members.iter().filter(|id| !self.pods[id].is_going());
        let mut members = staying.map(|id| (*id, &self.pods[id].pod.metadata));
        let shape = match gang.source {
            Source::Own => {
                let size = members.find_map(|(_, pod)| pod.label_or_annotation(GANG_SIZE));
                let size = size.and_then(|size| size.parse().ok()).filter(|size| *size > 0);
                size.map(|size| Some(GangShape::Gathered(size)))
                    .ok_or_else(|| format!("{GANG} needs {GANG_SIZE}, a whole number above 0"))
            }
            Source::PodGroup => {
                let missing = || format!("its PodGroup {} does not exist", gang.name);
                let group = self.pod_groups.get(&key(&gang.namespace, &gang.name));
                let group = group
                    .ok_or_else(|| Obstacle::new(ObstacleReason::WaitingForGang, missing()))?;
                Ok(Some(GangShape::Gathered(group.size())))
            }
            Source::TaskGroups => members
                .find_map(|(id, pod)| {
                    Some(Declaration::read(id, pod, pod.annotation(TASK_GROUPS)?))
                })
                .transpose()
                .map(|declaration| declaration.map(GangShape::Declared)),
        };
        shape.map_err(|message| Obstacle::new(ObstacleReason::Rejected, message))
    }

    /// The tasks that a gang needs beside its `active` pods. `None` while too few are `ready`.
    pub(super) fn list_tasks(
        &self,
        gang: &GangKey,
        shape: &GangShape,
        ready: &[PodId],
        active: &[PodId],
    ) -> Option<TaskList> {
        let keep_seats_for = shape.keep_seats_for();
        let mut task_list =
            TaskList { gang: Some(gang.clone()), keep_seats_for, ..TaskList::default() };
        let declaration = match shape {
            GangShape::Declared(declaration) => declaration,
            GangShape::Gathered(size) => {
                for pod in ready.get(..size.saturating_sub(active.len()))? {
                    task_list.add(self.group_for(*pod, ""), Some(*pod));
                }
                return Some(task_list);
            }
        };
        for group in &declaration.groups {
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
        // A driver need not be in any task group, and the others still depend on it.
        if active.is_empty() && task_list.pods.is_empty() {
            let driver = *ready.iter().find(|pod| **pod == declaration.by)?;
            task_list.add(self.group_for(driver, ""), Some(driver));
        }
        Some(task_list)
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
