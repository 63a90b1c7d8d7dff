//! Gangs that an earlier leader has bound, wholly or in part.

use allot_model::JobId;

use super::gang_shape::{GangKey, GangShape, NEXT_IN_GANG};
use super::gangs::Gang;
use super::pods::{PodId, State};
use super::seats::Taker;
use super::task_list::{Group, Placed, TaskList};
use super::{Scheduler, Timer};

impl Scheduler {
    /// Makes one job of the members that were found bound.
    pub(super) fn resume(&mut self, key: &GangKey) {
        let found = self.members(key, |id| {
            let its = &self.pods[&id];
            its.state == State::New && its.pod.node.is_some() && !self.agenda.pods.contains(&id)
        });
        let placed = |id: &PodId| {
            let pod = &self.pods[id].pod;
            let group = self.group_for(*id, key.role_of(pod));
            Some(Placed { group, node: pod.node.clone()?, pod: Some(*id) })
        };
        let tasks = found.iter().filter_map(placed).collect();
        if self.gangs[key].running.is_none() && self.restore_gang(key, tasks) {
            self.gang(key).resumed = Some(self.now);
        } else {
            for pod in found {
                self.restore_alone(pod);
            }
        }
    }

    fn restore_gang(&mut self, key: &GangKey, tasks: Vec<Placed>) -> bool {
        let Some(first) = tasks.iter().filter_map(|task| task.pod).min() else { return false };
        let header = self.job_header_to_restore(&self.pods[&first].pod, &key.name);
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
            self.enter(key, shape, task_list, ready);
        } else {
            self.roll_back(key, running);
        }
        true
    }

    /// A resumed job and the one that completes it become one, so that they are evicted together.
    pub(super) fn merge(&mut self, key: &GangKey, jobs: [JobId; 2]) {
        let (mut seats, mut tasks) = (Vec::new(), Vec::new());
        for (id, job) in jobs.iter().filter_map(|id| self.jobs.get_key_value(id)) {
            for (task, seat) in job.seats.iter().enumerate().filter(|(_, s)| s.taker != Taker::Gone)
            {
                let group = Group { count: 1, ..job.groups[seat.group].clone() };
                tasks.push(Placed { group, node: seat.node.clone(), pod: seat.pod() });
                seats.push((*id, task));
            }
        }
        let mut pods = tasks.iter().filter_map(|task| task.pod);
        if pods.all(|id| self.pods[&id].removal.is_none()) && self.restore_gang(key, tasks) {
            for (job, task) in seats {
                self.end_seat(job, task);
            }
        }
    }
}
