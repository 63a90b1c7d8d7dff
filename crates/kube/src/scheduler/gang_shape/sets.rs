//! Gangs that have no object of their own: a JobSet's Job, a LeaderWorkerSet's group and Kueue's pod
//! group.
//!
//! In some, the other pods are made only once the first is bound or ready. Waiting for them would
//! never end, so that pod starts with room kept for them.

use allot_model::{Name, Span, Time};

use super::{Declaration, GANG_SIZE, GangKey, GangShape, Needs, Source};
use crate::names::PodId;
use crate::object::{Constraints, LeaderWorkerSet, Meta, Pod, key};
use crate::scheduler::report::{Obstacle, ObstacleReason};
use crate::scheduler::task_list::{Group, TaskList};
use crate::scheduler::{Scheduler, Timer};

pub(in crate::scheduler) const JOB_SET: &str = "jobset.sigs.k8s.io/jobset-name";
/// With it, JobSet gives each pod a node selector and makes them all at once.
const JOB_SET_SELECTS: &str = "alpha.jobset.sigs.k8s.io/node-selector";
const SET: &str = "leaderworkerset.sigs.k8s.io/name";
const SET_GROUP: &str = "leaderworkerset.sigs.k8s.io/group-index";
const SET_GROUP_HASH: &str = "leaderworkerset.sigs.k8s.io/group-key";
const SET_SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
/// Each names a label of nodes. The gang has one value of it to itself.
const EXCLUSIVE: [&str; 2] = [
    "alpha.jobset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
];
const KUEUE_GROUP: &str = "kueue.x-k8s.io/pod-group-name";
const KUEUE_SIZE: &str = "kueue.x-k8s.io/pod-group-total-count";
const KUEUE_MANAGES: &str = "kueue.x-k8s.io/managed";
/// On a StatefulSet's pods, each of which is made when the one before is ready.
const KUEUE_IN_TURN: &str = "kueue.x-k8s.io/pod-group-fast-admission";
/// How long a pod waits for its Job or LeaderWorkerSet to come into sight, which it may never do.
const WAIT_FOR_OWNER: Span = Span::from_seconds(5);

/// A gang of `size` pods, of which the later ones do not exist yet.
pub(super) struct Followers {
    pub(super) size: usize,
    /// Whether they are known to be like their model. If not, the gang does not wait for ever.
    pub(super) are_known: bool,
}

pub(super) fn set_of(pod: &Meta) -> Option<GangKey> {
    if let Some((set, index)) = pod.label(SET).zip(pod.label(SET_GROUP)) {
        return Some(GangKey::new(pod, &format!("{set}-{index}"), Source::LeaderWorkerSet));
    }
    let job = pod.controller.as_ref().filter(|owner| &*owner.kind == "Job")?;
    pod.label(JOB_SET).map(|_| GangKey::new(pod, &job.name, Source::JobSet))
}

pub(super) fn kueue_group(pod: &Meta) -> Option<&str> {
    pod.label_or_annotation(KUEUE_GROUP).filter(|_| pod.annotation(KUEUE_IN_TURN) != Some("true"))
}

/// The annotation by which the other pods are made only once the first is bound, and its value.
pub(super) fn exclusive_topology(pod: &Meta) -> Option<(&'static str, &str)> {
    let found = EXCLUSIVE.into_iter().find_map(|key| Some((key, pod.annotation(key)?)));
    found.filter(|_| !pod.annotations.contains_key(JOB_SET_SELECTS))
}

impl Scheduler {
    /// `members` are those that stay, oldest first, here and below.
    pub(super) fn shape_of_kueue_group(&self, members: &[PodId]) -> Result<GangShape, Obstacle> {
        let size = self.size_by(members, KUEUE_GROUP, KUEUE_SIZE)?;
        // Kueue admits a group only when it is whole, so any that are missing before it runs have
        // finished. Those that go missing while it runs may be lost.
        let is_whole = members.iter().map(|id| &self.pods[id]).all(|member| {
            member.pod.metadata.label(KUEUE_MANAGES).is_some() && member.pod.node.is_none()
        });
        Ok(GangShape::Gathered(if is_whole { size.min(members.len()) } else { size }))
    }

    pub(super) fn shape_of_set(
        &self,
        gang: &GangKey,
        members: &[PodId],
    ) -> Result<Option<GangShape>, Obstacle> {
        let Some(&by) = members.first() else { return Ok(None) };
        let first = &self.pods[&by].pod;
        check_exclusive_topology(first)?;
        if self.awaits_owner_until(gang, first).is_some_and(|until| self.now < until) {
            let message = format!("its {:?}'s size is not known yet", gang.source);
            return Err(Obstacle::new(ObstacleReason::WaitingForGang, message));
        }
        let (meta, is_of_job) = (&first.metadata, gang.source == Source::JobSet);
        // The size that it had at first, and how many of those have yet to finish.
        let (size, left) = match self.controllers.job_of(meta) {
            _ if meta.label_or_annotation(GANG_SIZE).is_some() => {
                self.size_by(members, "a gang", GANG_SIZE).map(|size| (size, size))?
            }
            Some(job) => (job.width().at_first, job.width().now),
            None if is_of_job => return Ok(None),
            None => self.size_by(members, SET, SET_SIZE).map(|size| (size, size))?,
        };
        let set = self.leader_worker_set(meta);
        let leads = exclusive_topology(meta).is_some()
            || !is_of_job && set.map_or(members.len() == 1, |set| set.waits_for_leader);
        Ok(match size {
            ..=1 => None,
            _ if leads && members.len() < left => {
                let are_known = is_of_job || set.is_some_and(|set| set.worker.is_some());
                let followers = Needs::Followers(Followers { size: left, are_known });
                Some(GangShape::Declared(Declaration::new(by, followers)))
            }
            _ => Some(GangShape::Gathered(size)),
        })
    }

    fn leader_worker_set(&self, pod: &Meta) -> Option<&LeaderWorkerSet> {
        self.leader_worker_sets.get(&key(&pod.namespace, pod.label(SET)?))
    }

    /// Absent if the object that says more about the gang is in sight, or is not needed.
    fn awaits_owner_until(&self, gang: &GangKey, first: &Pod) -> Option<Time> {
        let is_missing = match gang.source {
            Source::JobSet => self.controllers.job_of(&first.metadata).is_none(),
            Source::LeaderWorkerSet => {
                self.leader_worker_set(&first.metadata).is_none()
                    && self.gangs[gang].members.len() == 1
            }
            _ => false,
        };
        is_missing.then(|| first.age().0 + WAIT_FOR_OWNER)
    }

    /// Call this when a gang has been attended to.
    pub(in crate::scheduler) fn time_wait_for_owner(&mut self, gang: &GangKey) {
        let members = self.gangs.get(gang).into_iter().flat_map(|gang| &gang.members);
        let first = members.map(|id| &self.pods[id]).find(|member| !member.is_going());
        if let Some(until) = first.and_then(|first| self.awaits_owner_until(gang, &first.pod)) {
            self.has_come(until, Timer::Gang(gang.clone()));
        }
    }

    pub(super) fn list_followers(
        &self,
        first: PodId,
        followers: &Followers,
        (ready, active): (&[PodId], &[PodId]),
        task_list: &mut TaskList,
    ) {
        let lacking = followers.size.saturating_sub(active.len());
        for id in ready.iter().take(lacking) {
            task_list.add(self.group_for(*id, ""), Some(*id));
        }
        let first = &self.pods[&first].pod;
        let domain = exclusive_topology(&first.metadata).map(|(_, label)| label);
        task_list.same = domain.map(str::to_owned);
        let count = u32::try_from(lacking.saturating_sub(ready.len())).unwrap_or(u32::MAX);
        if count > 0 {
            task_list.add(Group { count, ..self.follower_of(first, domain) }, None);
        }
    }

    fn follower_of(&self, first: &Pod, domain: Option<&str>) -> Group {
        let worker = self.leader_worker_set(&first.metadata).and_then(|set| set.worker.as_ref());
        let model = worker.unwrap_or(first);
        let mut meta = model.metadata.clone();
        for key in [SET, SET_GROUP, SET_GROUP_HASH] {
            meta.labels.extend(first.metadata.label(key).map(|value| (key.into(), value.into())));
        }
        let mut constraints = model.constraints.clone();
        constraints.claims.clear();
        let rules = &mut *self.rules.lock();
        let node = first.node.as_ref().and_then(|node| rules.nodes.get(node));
        if let Some((node, label)) = node.zip(domain)
            && let Some(value) = node.metadata.label(label)
        {
            constraints.node_selector.insert(label.to_owned(), value.to_owned());
        }
        rules.profiles.track_keys_of(constraints.pod_selectors());
        let class_ref = rules.profiles.classify(&meta, constraints);
        Group { role: Name::default(), class_ref, request: model.request.clone(), count: 1 }
    }
}

/// The operator's webhook turns the annotation into an affinity or a node selector.
fn check_exclusive_topology(pod: &Pod) -> Result<(), Obstacle> {
    let Some((key, label)) = exclusive_topology(&pod.metadata) else { return Ok(()) };
    let Constraints { affinity, node_selector, .. } = &pod.constraints;
    if affinity.iter().any(|term| term.topology_key == label) || node_selector.contains_key(label) {
        return Ok(());
    }
    let message = format!("it has {key} without the affinity that its operator's webhook adds");
    Err(Obstacle::new(ObstacleReason::Unsupported, message))
}
