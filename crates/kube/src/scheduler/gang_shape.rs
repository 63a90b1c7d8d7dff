//! Which gang a pod belongs to, and what that gang needs.

mod task_groups;

use allot_model::{Name, Span};

use super::Scheduler;
use super::applications::application;
use super::pods::PodId;
use super::report::{Obstacle, ObstacleReason};
use super::task_list::TaskList;
use crate::object::{Pod, key};
use task_groups::{TASK_GROUP, TASK_GROUPS, TaskGroup};

const GANG: &str = "allot/gang";
const GANG_SIZE: &str = "allot/gang-size";
/// Each member is bound with the uid of the next that has to be, in a ring. A later leader that
/// finds such a pod unbound knows that the gang's binding was cut short.
pub(crate) const NEXT_IN_GANG: &str = "allot/next-in-gang";

const POD_GROUP: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
const DEFAULT_TIMEOUT: Span = Span::from_seconds(900);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct GangKey {
    pub(super) namespace: Name,
    pub(super) name: Name,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

    /// Whether its members are evicted one by one once it has started, as a driver's executors are.
    pub(super) fn goes_singly(&self) -> bool {
        self.source == Source::TaskGroups
    }

    pub(super) fn role_of<'a>(&self, pod: &'a Pod) -> &'a str {
        let role = pod.metadata.annotation(TASK_GROUP);
        role.filter(|_| self.source == Source::TaskGroups).unwrap_or_default()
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
        self.list_task_groups(gang, &declaration.groups, (ready, active), &mut task_list);
        // A driver need not be in any task group, and the others still depend on it.
        if active.is_empty() && task_list.pods.is_empty() {
            let driver = *ready.iter().find(|pod| **pod == declaration.by)?;
            task_list.add(self.group_for(driver, ""), Some(driver));
        }
        Some(task_list)
    }
}
