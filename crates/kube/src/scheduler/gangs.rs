//! A gang's life: it gathers, waits as one job, starts, and takes in latecomers.

use std::collections::BTreeSet;

use allot_engine::Prospect;
use allot_model::{JobId, Time};

use super::gang_shape::{Declaration, GangKey, GangShape};
use super::job_header::JobHeader;
use super::pods::State;
use super::repair::Damage;
use super::report::{Obstacle, ObstacleReason};
use super::task_list::TaskList;
use super::{Scheduler, Timer};
use crate::names::PodId;
use crate::object::Pod;
use crate::write::Action;

/// YuniKorn's reason for a gang that has timed out, which operators look for.
const TIMED_OUT: &str = "ResourceReservationTimeout";
/// Placing a gang takes time with the square of its kinds of pod.
const MAX_KINDS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Gang {
    pub(super) members: BTreeSet<PodId>,
    /// Its job that has yet to start: the whole gang, or what a running one lacks.
    waiting: Option<JobId>,
    pub(super) running: Option<JobId>,
    /// Replacements that have started. They join `running` once they are bound, so that a binding
    /// that fails undoes only them.
    pub(super) joining: Vec<JobId>,
    /// The pod that gave the gang its queue and user, as that pod was then. No later pod or label
    /// changes those.
    pub(super) founder: Option<Box<Pod>>,
    /// The most members that it has had at once since it started, up to what it still needs.
    pub(super) most_members: usize,
    pub(super) damage: Damage,
    /// Since when it has waited for room.
    since: Option<Time>,
    /// When it was found bound by an earlier leader, while it may still lack something.
    pub(super) resumed: Option<Time>,
    /// It has timed out, and its pods go one by one.
    is_dissolved: bool,
}

impl Gang {
    pub(super) fn has_job(&self, id: JobId) -> bool {
        [self.waiting, self.running].contains(&Some(id))
    }
}

impl Scheduler {
    pub(super) fn change_gang(&mut self, id: PodId, new: Option<GangKey>) {
        let Some(tracked) = self.pods.get_mut(&id).filter(|its| its.gang != new) else { return };
        if let Some(old) = std::mem::replace(&mut tracked.gang, new.clone()) {
            self.gangs.entry(old).and_modify(|gang| _ = gang.members.remove(&id));
        }
        if let Some(new) = new {
            self.gang(&new).members.insert(id);
        }
    }

    pub(super) fn gang(&mut self, key: &GangKey) -> &mut Gang {
        self.gangs.entry(key.clone()).or_default()
    }

    /// The members that meet the condition, oldest first.
    pub(super) fn members(&self, key: &GangKey, is_wanted: impl Fn(PodId) -> bool) -> Vec<PodId> {
        self.gangs[key].members.iter().copied().filter(|id| is_wanted(*id)).collect()
    }

    /// The members that have a seat in the gang, and are staying.
    fn active_members(&self, key: &GangKey) -> Vec<PodId> {
        self.members(key, |id| {
            let tracked = &self.pods[&id];
            matches!(tracked.state, State::Seated { job, .. } if self.jobs[&job].gang.is_some())
                && !tracked.is_going()
        })
    }

    pub(super) fn attend_to_gang(&mut self, key: &GangKey) {
        let Some(gang) = self.gangs.get_mut(key) else { return };
        gang.waiting.take_if(|job| !self.jobs.contains_key(job));
        if let Some(job) = gang.waiting.take_if(|job| self.jobs[job].started.is_some()) {
            gang.since = None;
            let completes_start = gang.resumed.take().is_some();
            if gang.running.is_some() && !completes_start {
                gang.joining.push(job);
            } else if let Some(first) = gang.running.replace(job) {
                self.rebuild(key, &[first, job], Vec::new());
            }
        }
        self.take_in_replacements(key);
        self.resume(key);
        let active = self.active_members(key);
        let gang = self.gang(key);
        gang.most_members = gang.most_members.max(active.len());
        if active.is_empty() {
            (gang.resumed, gang.most_members) = (None, 0);
            if let Some(job) = gang.running.take() {
                self.end_awaited_seats(job);
            }
        }
        if self.gangs[key].members.is_empty() {
            self.end_repair(key);
            self.withdraw_gang(key);
            self.gangs.remove(key);
        } else {
            self.place_members(key, &active);
        }
    }

    /// Decides how the members that have no seat are to get one.
    fn place_members(&mut self, key: &GangKey, active: &[PodId]) {
        // Pods beyond its size, and those that were bound by others, are jobs of their own.
        let staying = self.members(key, |id| self.pods[&id].keeps_a_seat());
        let shape = match self.gangs[key].is_dissolved {
            true => Ok(self.shape_of(key).ok().flatten().and_then(GangShape::dissolved)),
            false => self.shape_of(key),
        };
        let (shape, is_to_start, missing) = match shape {
            Ok(Some(GangShape::Gathered(size))) => {
                let size = self.size_left(key, size);
                let is_to_start = active.is_empty() && staying.len() < size;
                let missing = self.missing_members(key, size, staying.len());
                (Ok(Some(GangShape::Gathered(size))), is_to_start, missing)
            }
            Ok(Some(GangShape::Declared(ref declaration))) => {
                let size = declaration.least_members();
                let missing = size.map_or(0, |size| self.missing_members(key, size, staying.len()));
                (shape, staying.is_empty(), missing)
            }
            Ok(None) => (shape, false, 0),
            Err(_) => (shape, staying.is_empty(), 0),
        };
        if missing == 0 {
            self.end_repair(key);
        }
        if is_to_start || missing > 0 {
            for pod in self.members(key, |id| self.pods[&id].state == State::Waiting(JobId(id.0))) {
                self.release(pod);
            }
        }
        let ready = self.ready_members(key);
        match shape {
            Ok(Some(shape)) if is_to_start => self.form(key, &shape, &ready, &staying),
            Err(obstacle) if is_to_start => self.block_all(key, &ready, &obstacle),
            Ok(Some(shape)) if self.complete(key, &shape, &ready, active) => {}
            _ if missing > 0 => self.repair(key, missing, &ready),
            _ => self.admit_latecomers(key, ready),
        }
    }

    fn admit_latecomers(&mut self, key: &GangKey, ready: Vec<PodId>) {
        self.withdraw_gang(key);
        for pod in ready {
            if !self.seat_late_member(key, pod) {
                self.submit_alone(pod);
            }
        }
    }

    /// The members that have yet to get a seat and that nothing holds back.
    fn ready_members(&mut self, key: &GangKey) -> Vec<PodId> {
        let waiting = self.gangs[key].waiting.map(State::Waiting);
        let mut members = self.members(key, |id| {
            let its = &self.pods[&id];
            let is_free = matches!(its.state, State::New | State::Blocked(_));
            let is_unseated = is_free || Some(&its.state) == waiting.as_ref();
            is_unseated && its.pod.node.is_none() && !its.is_going()
        });
        members.retain(|id| {
            let obstacle = self.obstacle(*id);
            let obstacle =
                obstacle.or_else(|| self.job_header(&self.pods[id].pod, &key.name).err());
            let Some(obstacle) = obstacle else { return true };
            self.block(*id, obstacle);
            false
        });
        members
    }

    pub(super) fn withdraw_gang(&mut self, key: &GangKey) {
        self.gang(key).since = None;
        if let Some(job) = self.gang(key).waiting.take() {
            self.withdraw(job);
        }
    }

    pub(super) fn block_all(&mut self, key: &GangKey, pods: &[PodId], obstacle: &Obstacle) {
        self.withdraw_gang(key);
        for pod in pods {
            self.block(*pod, obstacle.clone());
        }
    }

    fn form(&mut self, key: &GangKey, shape: &GangShape, ready: &[PodId], staying: &[PodId]) {
        if let Some(job) =
            self.enter(key, shape, self.list_tasks(key, shape, ready, staying), ready)
            && let GangShape::Declared(declaration) = shape
            && declaration.gives_up()
        {
            self.check_timeout(key, job, declaration, ready);
        }
    }

    /// Makes this the gang's waiting job. One with the same tasks keeps its place in the order.
    pub(super) fn enter(
        &mut self,
        key: &GangKey,
        shape: &GangShape,
        task_list: Option<TaskList>,
        ready: &[PodId],
    ) -> Option<JobId> {
        let Some(task_list) = task_list else {
            let lack = match shape {
                GangShape::Gathered(size) => format!("fewer than {size} pods"),
                GangShape::Declared(_) => "no pod".to_owned(),
            };
            let message = format!("gang {} has {lack} that could start", key.name);
            self.block_all(key, ready, &Obstacle::new(ObstacleReason::WaitingForGang, message));
            return None;
        };
        if task_list.groups.len() > MAX_KINDS {
            let message = format!(
                "a gang has at most {MAX_KINDS} kinds of pod, by request, constraints and claims"
            );
            self.block_all(key, ready, &Obstacle::new(ObstacleReason::Rejected, message));
            return None;
        }
        let listed: BTreeSet<_> = task_list.pods.iter().map(|(pod, _)| *pod).collect();
        let waiting = self.gang(key).waiting;
        let known = waiting.and_then(|id| Some((id, self.jobs.get_mut(&id)?)));
        let id = match known.filter(|(_, job)| {
            (&job.groups, job.goes_first) == (&task_list.groups, task_list.goes_first)
        }) {
            Some((id, job)) => {
                job.waiting = task_list.pods;
                self.mark_waiting(id);
                // The job needs attention, since these pods may differ from the last in whether
                // they would be replaced.
                self.agenda.jobs.insert(id);
                id
            }
            None => {
                if let Some(job) = self.gang(key).waiting.take() {
                    self.withdraw(job);
                }
                let first = listed.first().or(self.gangs[key].members.first())?;
                let header = self.gang_header(key, *first);
                let id = JobId(self.next_number());
                if let Err(obstacle) = header.and_then(|header| self.submit(id, header, task_list))
                {
                    self.block_all(key, ready, &obstacle);
                    return None;
                }
                id
            }
        };
        self.gang(key).waiting = Some(id);
        for pod in ready.iter().filter(|pod| !listed.contains(pod)) {
            // If an older pod has taken its place, that is no cause to withdraw the job.
            if self.pods[pod].state == State::Waiting(id) {
                self.change_pod(*pod, |its| (its.state, its.nomination) = (State::New, None));
            }
            let message = format!("it follows once gang {} has started", key.name);
            self.block(*pod, Obstacle::new(ObstacleReason::WaitingForGang, message));
        }
        Some(id)
    }

    /// The header of the gang's founder, which is `pod` unless the gang runs.
    pub(super) fn gang_header(&mut self, key: &GangKey, pod: PodId) -> Result<JobHeader, Obstacle> {
        let founder = self.founder(key, pod);
        self.job_header(&founder, &key.name)
    }

    pub(super) fn founder(&mut self, key: &GangKey, pod: PodId) -> Pod {
        let pod = Box::new(self.pods[&pod].pod.clone());
        let gang = self.gang(key);
        gang.founder.take_if(|_| gang.running.is_none());
        Pod::clone(gang.founder.get_or_insert(pod))
    }

    fn check_timeout(&mut self, key: &GangKey, job: JobId, asked: &Declaration, pods: &[PodId]) {
        let now = self.now;
        let since = *self.gang(key).since.get_or_insert(now);
        if !self.has_come(since + asked.timeout, Timer::Gang(key.clone())) {
            return;
        }
        self.agenda.gangs.insert(key.clone());
        // As in YuniKorn, time spent behind a queue's limit does not count.
        if self.engine.is_limited(job)
            || !self.jobs[&job].claims.is_empty()
            || matches!(self.ask_for_nodes(job), Prospect::Outnumbered(_))
        {
            self.gang(key).since = None;
            return;
        }
        self.withdraw_gang(key);
        self.gang(key).is_dissolved = !asked.is_hard;
        if !asked.is_hard {
            return;
        }
        for pod in pods {
            let message = format!("gang {} found no room within {}", key.name, asked.timeout);
            let action = Action::Fail { reason: TIMED_OUT, message: message.clone() };
            self.plan_removal(*pod, action, TIMED_OUT, message);
        }
    }

    pub(super) fn roll_back(&mut self, key: &GangKey, id: Option<JobId>) {
        let message = format!("not all pods of gang {} could be bound", key.name);
        self.take_down(key, id, "GangRolledBack", &message);
    }

    /// Deletes the job's pods that may be bound, and lets the others wait again.
    pub(super) fn take_down(
        &mut self,
        key: &GangKey,
        id: Option<JobId>,
        reason: &'static str,
        message: &str,
    ) {
        let Some((id, job)) = id.and_then(|id| Some((id, self.jobs.get_mut(&id)?))) else { return };
        for seat in &mut job.seats {
            seat.is_due = false;
        }
        for pod in Vec::from_iter(job.seats.iter().filter_map(|seat| seat.pod())) {
            match self.pods[&pod].may_be_bound() {
                true => self.plan_removal(
                    pod,
                    Action::Disrupt { reason, grace: None },
                    reason,
                    message.to_owned(),
                ),
                false => self.release(pod),
            }
        }
        self.end_awaited_seats(id);
        self.agenda.gangs.insert(key.clone());
    }
}
