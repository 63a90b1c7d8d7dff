//! Gangs that are found bound, wholly or in part, and the one job that holds all of a gang.

use allot_model::JobId;

use super::gang_shape::{GangKey, GangShape};
use super::gangs::Gang;
use super::pods::State;
use super::seats::{Seat, Taker};
use super::task_list::{Group, Placed, TaskList};
use super::{Scheduler, Timer};
use crate::names::{NEXT_IN_GANG, PodId};

impl Scheduler {
    /// Makes one job of the members that were found bound.
    pub(super) fn resume(&mut self, key: &GangKey) {
        let found = self.members(key, |id| {
            let its = &self.pods[&id];
            its.state == State::New
                && self.knows_node_of(&its.pod)
                && !self.agenda.pods.contains(&id)
        });
        let placed = |id: &PodId| {
            let pod = &self.pods[id].pod;
            let group = self.group_for(*id, key.role_of(pod));
            Some(Placed { group, node: pod.node.clone()?, pod: Some(*id) })
        };
        let tasks = found.iter().filter_map(placed).collect();
        let running = self.gangs[key].running;
        if found.is_empty() {
            return;
        } else if !self.rebuild(key, running.as_slice(), tasks) {
            for pod in found {
                self.restore_alone(pod);
            }
            return;
        }
        if running.is_none() {
            self.gang(key).resumed = Some(self.now);
            self.look_for_losses(key, &found);
        }
    }

    fn restore_gang(&mut self, key: &GangKey, tasks: Vec<Placed>) -> bool {
        let Some(first) = tasks.iter().filter_map(|task| task.pod).min() else { return false };
        let founder = self.founder(key, first);
        let header = self.job_header_to_restore(&founder, &key.name);
        let keep_seats_for =
            self.shape_of(key).ok().flatten().and_then(|shape| shape.keep_seats_for());
        let task_list = TaskList { gang: Some(key.clone()), keep_seats_for, ..TaskList::default() };
        let id = JobId(self.next_number());
        let is_restored = self.restore(id, header, task_list, tasks).is_ok();
        if is_restored {
            self.gang(key).running = Some(id);
        }
        is_restored
    }

    /// Asks for what a resumed gang lacks. Returns whether it lacks anything.
    pub(super) fn complete(
        &mut self,
        key: &GangKey,
        shape: &GangShape,
        ready: &[PodId],
        active: &[PodId],
    ) -> bool {
        let Gang { resumed: Some(resumed), running, .. } = self.gangs[key] else { return false };
        let is_unbound =
            |uid: &str| self.ids_by_uid.get(uid).is_some_and(|id| self.pods[id].pod.node.is_none());
        let mut named = active.iter().map(|id| self.pods[id].pod.metadata.annotation(NEXT_IN_GANG));
        let was_cut_short = named.any(|next| next.is_some_and(is_unbound));
        let started = running.and_then(|job| self.jobs.get(&job)?.started);
        let until = match was_cut_short {
            true => Some(resumed + self.settings.bind_timeout),
            false => started
                .zip(shape.keep_seats_for())
                .map(|(started, keep_seats_for)| started + keep_seats_for),
        };
        let is_in_time = until.is_some_and(|until| !self.has_come(until, Timer::Gang(key.clone())));
        let task_list = self.list_tasks(key, shape, ready, active);
        let is_whole = task_list.as_ref().is_some_and(|task_list| task_list.groups.is_empty());
        if is_whole || !is_in_time && !was_cut_short {
            self.gang(key).resumed = None;
            return false;
        } else if is_in_time {
            let goes_first = was_cut_short;
            self.enter(key, shape, task_list.map(|tasks| TaskList { goes_first, ..tasks }), ready);
        } else {
            self.roll_back(key, running);
        }
        true
    }

    /// Makes one job of the seats of these `jobs` and of `tasks`, so that they are evicted together.
    /// Returns whether it has, which it cannot while one of them is being removed.
    pub(super) fn rebuild(
        &mut self,
        key: &GangKey,
        jobs: &[JobId],
        mut tasks: Vec<Placed>,
    ) -> bool {
        for job in jobs.iter().filter_map(|id| self.jobs.get(id)) {
            for seat in job.seats.iter().filter(|seat| seat.taker != Taker::Gone) {
                let mut group = Group { count: 1, ..job.groups[seat.group].clone() };
                if let Some(pod) = seat.pod() {
                    group.request = self.pods[&pod].pod.request.clone();
                }
                tasks.push(Placed { group, node: seat.node.clone(), pod: seat.pod() });
            }
        }
        let mut pods = tasks.iter().filter_map(|task| task.pod);
        let is_rebuilt =
            pods.all(|id| self.pods[&id].removal.is_none()) && self.restore_gang(key, tasks);
        if is_rebuilt {
            for job in jobs {
                self.abandon(*job);
            }
        }
        is_rebuilt
    }

    /// Once no seat is kept any more, frees what the pods do not use of the room that was declared.
    pub(super) fn shrink_seats(&mut self, id: JobId) {
        let Some((job, key)) = self.jobs.get(&id).and_then(|job| Some((job, job.gang.clone()?)))
        else {
            return;
        };
        let pod_of = |seat: &Seat| seat.pod().map(|pod| &self.pods[&pod].pod);
        let is_settled = |seat: &Seat| {
            seat.taker == Taker::Gone || pod_of(seat).is_some_and(|pod| pod.node.is_some())
        };
        let is_too_large = |seat: &Seat| {
            pod_of(seat).is_some_and(|pod| pod.request != job.groups[seat.group].request)
        };
        if self.gangs.get(&key).is_some_and(|gang| gang.running == Some(id))
            && job.seats.iter().all(is_settled)
            && job.seats.iter().any(is_too_large)
        {
            self.rebuild(&key, &[id], Vec::new());
        }
    }
}
