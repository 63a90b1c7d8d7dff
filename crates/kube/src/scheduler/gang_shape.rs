//! Which gang a pod belongs to, and what that gang needs.

mod pod_groups;
mod sets;
mod task_groups;
mod total;

use allot_model::{JobId, Name, Span};

use super::Scheduler;
use super::applications::application;
use super::report::{Obstacle, ObstacleReason};
use super::task_list::TaskList;
use crate::names::PodId;
use crate::object::{Meta, Pod};
pub(super) use pod_groups::{GroupApi, PodGroups, VOLCANO_GROUP};
use sets::Followers;
pub(super) use sets::JOB_SET;
use task_groups::{TASK_GROUP, TASK_GROUPS, TaskGroup};
use total::Total;

const GANG: &str = "allot/gang";
const GANG_SIZE: &str = "allot/gang-size";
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
    Coscheduling,
    TaskGroups,
    Volcano,
    JobSet,
    LeaderWorkerSet,
    Kueue,
}

pub(super) enum GangShape {
    /// So many pods have to exist before any starts.
    Gathered(usize),
    /// The first pod says what the others will need.
    Declared(Declaration),
}

pub(super) struct Declaration {
    by: PodId,
    needs: Needs,
    /// For finding room, and then for the pods to come.
    pub(super) timeout: Span,
    /// At the timeout its pods fail. Otherwise they are then scheduled one by one.
    pub(super) is_hard: bool,
}

enum Needs {
    TaskGroups(Vec<TaskGroup>),
    Total(Total),
    Followers(Followers),
}

impl GangKey {
    fn new(object: &Meta, name: &str, source: Source) -> Self {
        Self { namespace: object.namespace.clone(), name: name.into(), source }
    }

    /// A gang that the pod names goes before one that follows from its controller.
    pub(super) fn of(pod: &Pod) -> Option<Self> {
        let meta = &pod.metadata;
        let named = |name: Option<&str>, source| Some(Self::new(meta, name?, source));
        let has_task_group =
            [TASK_GROUPS, TASK_GROUP].iter().any(|key| meta.annotation(key).is_some());
        // To YuniKorn, all pods of a namespace that name no application are one.
        let declared =
            has_task_group.then(|| application(meta).unwrap_or((*meta.namespace).into()));
        // A JobSet's or LeaderWorkerSet's exclusive group goes before a named gang. That larger
        // gang would wait for ever for pods that are made only once this one is bound.
        let leading = sets::exclusive_topology(meta).filter(|_| !has_task_group);
        (leading.and_then(|_| sets::set_of(meta)))
            .or_else(|| named(meta.label_or_annotation(GANG), Source::Own))
            .or_else(|| named(pod_groups::coscheduling_group(meta), Source::Coscheduling))
            .or_else(|| named(declared.as_deref(), Source::TaskGroups))
            .or_else(|| named(pod_groups::volcano_group(meta), Source::Volcano))
            .or_else(|| sets::set_of(meta))
            .or_else(|| named(sets::kueue_group(meta), Source::Kueue))
    }

    pub(super) fn role_of<'a>(&self, pod: &'a Pod) -> &'a str {
        let role = pod.metadata.annotation(TASK_GROUP);
        role.filter(|_| self.source == Source::TaskGroups).unwrap_or_default()
    }
}

impl Declaration {
    fn new(by: PodId, needs: Needs) -> Self {
        Self { by, needs, timeout: DEFAULT_TIMEOUT, is_hard: false }
    }

    /// How many pods it cannot do without. Task groups go on with any number.
    pub(super) fn least_members(&self) -> Option<usize> {
        match &self.needs {
            Needs::TaskGroups(_) => None,
            Needs::Total(total) => Some(total.members),
            Needs::Followers(followers) => Some(followers.size),
        }
    }

    /// Whether it stops waiting for room at its timeout.
    pub(super) fn gives_up(&self) -> bool {
        !matches!(self.needs, Needs::Followers(Followers { are_known: true, .. }))
    }
}

impl GangShape {
    pub(super) fn keep_seats_for(&self) -> Option<Span> {
        match self {
            Self::Gathered(_) => None,
            Self::Declared(declaration) => Some(declaration.timeout),
        }
    }

    /// What is left of it once it has given up the room for pods that do not exist.
    pub(super) fn dissolved(self) -> Option<Self> {
        match self {
            Self::Declared(Declaration { needs: Needs::Total(total), .. }) => {
                Some(Self::Gathered(total.members))
            }
            Self::Declared(_) => None,
            Self::Gathered(_) => Some(self),
        }
    }
}

impl Scheduler {
    /// `None` if its pods are to go one by one, as when no member of an application lists task groups.
    pub(super) fn shape_of(&self, gang: &GangKey) -> Result<Option<GangShape>, Obstacle> {
        let members = self.members(gang, |id| !self.pods[&id].is_going());
        match gang.source {
            Source::Own => Ok(Some(GangShape::Gathered(self.size_by(&members, GANG, GANG_SIZE)?))),
            Source::Coscheduling | Source::Volcano => {
                self.shape_of_pod_group(gang, &members).map(Some)
            }
            Source::TaskGroups => {
                let declaration = members.into_iter().find_map(|id| {
                    let pod = &self.pods[&id].pod.metadata;
                    Some(Declaration::read(id, pod, pod.annotation(TASK_GROUPS)?))
                });
                let rejected = |message| Obstacle::new(ObstacleReason::Rejected, message);
                Ok(declaration.transpose().map_err(rejected)?.map(GangShape::Declared))
            }
            Source::JobSet | Source::LeaderWorkerSet => self.shape_of_set(gang, &members),
            Source::Kueue => self.shape_of_kueue_group(&members).map(Some),
        }
    }

    /// The number that the first member to have `key` gives.
    fn size_by(&self, members: &[PodId], what: &str, key: &str) -> Result<usize, Obstacle> {
        let size =
            members.iter().find_map(|id| self.pods[id].pod.metadata.label_or_annotation(key));
        size.and_then(|size| size.parse().ok()).filter(|size| *size > 0).ok_or_else(|| {
            let message = format!("{what} needs {key}, a whole number above 0");
            Obstacle::new(ObstacleReason::Rejected, message)
        })
    }

    /// Whether its members are evicted one by one once it has started, as a driver's executors are.
    pub(super) fn goes_singly(&self, gang: &GangKey) -> bool {
        gang.source == Source::TaskGroups
            || self.pod_groups.needs_of(gang).is_some_and(|needs| needs.members == 1)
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
        let Declaration { by, needs, .. } = match shape {
            GangShape::Declared(declaration) => declaration,
            GangShape::Gathered(size) => {
                for pod in self.gather(gang, ready, size.saturating_sub(active.len()))? {
                    task_list.add(self.group_for(pod, ""), Some(pod));
                }
                return Some(task_list);
            }
        };
        let pods = (ready, active);
        match needs {
            Needs::TaskGroups(groups) => self.list_task_groups(gang, groups, pods, &mut task_list),
            Needs::Followers(followers) => {
                self.list_followers(*by, followers, pods, &mut task_list)
            }
            Needs::Total(total) => return self.list_total(gang, total, pods, task_list),
        }
        // A driver need not be in any task group, and the others still depend on it.
        if active.is_empty() && task_list.pods.is_empty() {
            let driver = *ready.iter().find(|pod| *pod == by)?;
            task_list.add(self.group_for(driver, ""), Some(driver));
        }
        Some(task_list)
    }

    /// Gives a member that comes late a seat that its running gang has kept. Returns whether it has.
    pub(super) fn seat_late_member(&mut self, gang: &GangKey, pod: PodId) -> bool {
        let running = |scheduler: &Self| scheduler.gangs[gang].running;
        let keeps_seats =
            |id: &JobId| self.jobs.get(id).is_some_and(|it| it.keep_seats_for.is_some());
        // Only task groups say for certain what their pods will be like.
        let guessed =
            running(self).filter(|id| gang.source != Source::TaskGroups && keeps_seats(id));
        if let Some(job) = guessed
            && matches!(gang.source, Source::Coscheduling | Source::Volcano)
        {
            self.recut_seats(gang, job, pod);
        }
        let Some(job) = running(self) else { return false };
        let role = gang.role_of(&self.pods[&pod].pod).to_owned();
        let is_seated = self.seat_latecomer(job, pod, &role);
        // Room that was kept on a wrong guess would now only be in its way.
        if !is_seated && guessed.is_some() {
            self.end_awaited_seats(job);
        }
        is_seated
    }
}
