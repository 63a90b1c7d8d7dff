//! The tasks of a job that has started, and the pods that take their places.

use allot_engine::{Check, Input, Outcome, Supposition};
use allot_model::{AttemptId, JobId, Name, Span};

use super::gang_shape::GangKey;
use super::pods::State;
use super::task_list::Group;
use super::{Scheduler, Timer};
use crate::names::PodId;
use crate::object::covers;
use crate::write::Action;

pub(super) struct Seat {
    pub(super) attempt: AttemptId,
    pub(super) group: usize,
    pub(super) node: Name,
    pub(super) taker: Taker,
    /// Its gang is incomplete until a pod is bound here.
    pub(super) is_due: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Taker {
    /// The room is kept for a pod that is yet to come.
    Awaited,
    Pod(PodId),
    Gone,
}

impl Seat {
    pub(super) fn pod(&self) -> Option<PodId> {
        match self.taker {
            Taker::Pod(pod) => Some(pod),
            Taker::Awaited | Taker::Gone => None,
        }
    }
}

impl Scheduler {
    pub(super) fn add_seat(
        &mut self,
        attempt: AttemptId,
        group: usize,
        node: Name,
        pod: Option<PodId>,
    ) {
        let Some(job) = self.jobs.get_mut(&attempt.job) else { return };
        let is_due =
            job.gang.is_some() && pod.is_some_and(|pod| self.pods[&pod].pod.node.is_none());
        job.seats.push(Seat { attempt, group, node, taker: Taker::Awaited, is_due });
        self.agenda.gangs.extend(job.gang.clone());
        self.agenda.jobs.insert(attempt.job);
        if let Some(pod) = pod {
            self.agenda.gangs.extend(self.pods[&pod].gang.clone());
            self.seat(pod, attempt.job, attempt.task as usize);
        }
    }

    fn seat(&mut self, pod: PodId, job: JobId, task: usize) {
        self.jobs.entry(job).and_modify(|job| job.seats[task].taker = Taker::Pod(pod));
        self.change_pod(pod, |its| {
            its.state = State::Seated { job, task, has_chosen_volumes: false, waits_since: None }
        });
    }

    /// Gives a member that comes late a seat that was kept, if there is one that suits it.
    pub(super) fn seat_latecomer(&mut self, id: JobId, pod: PodId, role: &str) -> bool {
        let own = self.group_for(pod, role);
        while let Some((task, attempt, node)) = self.kept_seat(id, &own) {
            // Other schedulers do not see kept room, and may have filled it.
            if self.is_overcommitted(&node, &own.request) {
                self.end_seat(id, task);
                continue;
            }
            // The next latecomer has to be judged against this one.
            self.rules.entered(attempt, own.class_ref.class, &node);
            self.agenda.recheck = true;
            self.seat(pod, id, task);
            return true;
        }
        false
    }

    fn kept_seat(&self, id: JobId, own: &Group) -> Option<(usize, AttemptId, Name)> {
        let job = self.jobs.get(&id)?;
        let suits = |seat: &Seat| {
            let (group, class) = (&job.groups[seat.group], own.class_ref.class);
            let instead = Supposition { added: &[], removed: &[seat.attempt] };
            (seat.taker, &group.role) == (Taker::Awaited, &own.role)
                && covers(&group.request, &own.request)
                && self.rules.admits(class, &seat.node).is_ok()
                && self.rules.allows(class, &seat.node, instead).is_ok()
        };
        let task = job.seats.iter().position(suits)?;
        Some((task, job.seats[task].attempt, job.seats[task].node.clone()))
    }

    /// Call this when a seat's pod has left unbound. A gang keeps the room for another pod.
    pub(super) fn reopen_seat(&mut self, id: JobId, task: usize) {
        // Nobody would take or free a seat in a job that its gang has left behind.
        let gang = self.jobs.get(&id).and_then(|job| self.gangs.get(job.gang.as_ref()?));
        let is_current = gang.is_some_and(|gang| gang.has_job(id));
        let Some(job) = self.jobs.get_mut(&id).filter(|_| is_current) else {
            return self.end_seat(id, task);
        };
        let seat = &mut job.seats[task];
        seat.taker = Taker::Awaited;
        seat.is_due &= job.keep_seats_for.is_none();
        self.rules.entered(seat.attempt, job.groups[seat.group].class_ref.class, &seat.node);
        self.agenda.recheck = true;
        self.agenda.jobs.insert(id);
    }

    /// Frees a seat's room. A pod that goes has done its work as far as the engine is concerned:
    /// if it is to run again, its controller makes another.
    pub(super) fn end_seat(&mut self, id: JobId, task: usize) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.seats[task].taker = Taker::Gone;
        let attempt = job.seats[task].attempt;
        self.agenda.jobs.insert(id);
        if job.seats.iter().all(|seat| seat.taker == Taker::Gone) {
            self.jobs.remove(&id);
            self.rules.lock().ties.forget(id);
        }
        self.tell(Input::Ended { attempt, outcome: Outcome::Succeeded });
    }

    /// Releases the seat's pod, if it has one, and ends the seat.
    pub(super) fn clear_seat(&mut self, id: JobId, task: usize) {
        if let Some(pod) = self.jobs.get(&id).and_then(|job| job.seats[task].pod()) {
            self.release(pod);
        }
        self.end_seat(id, task);
    }

    /// Ends all seats of a job whose pods, if it had any, have seats in another.
    pub(super) fn abandon(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let left = job.seats.iter().enumerate().filter(|(_, seat)| seat.taker != Taker::Gone);
        let tasks = Vec::from_iter(left.map(|(task, _)| task));
        // Without a cancellation, the engine would learn a run time from these seats.
        self.tell(Input::Cancel(id));
        for task in tasks {
            self.end_seat(id, task);
        }
    }

    pub(super) fn end_awaited_seats(&mut self, id: JobId) {
        let seats = self.jobs.get(&id).into_iter().flat_map(|job| job.seats.iter().enumerate());
        let awaited = seats.filter(|(_, seat)| seat.taker == Taker::Awaited).map(|(task, _)| task);
        for task in Vec::from_iter(awaited) {
            self.end_seat(id, task);
        }
    }

    /// Lets the members of task groups be evicted one by one, once those that exist are bound.
    fn part(&mut self, id: JobId) {
        let Some(job) = self.jobs.get(&id) else { return };
        let mut rules = self.rules.lock();
        if job.gang.as_ref().is_some_and(|gang| self.goes_singly(gang))
            && !rules.ties.goes_singly(id)
            && job.seats.iter().all(|seat| !seat.is_due)
        {
            let members = job.seats.iter().filter_map(|seat| Some((seat.pod()?, seat.attempt)));
            let first = members.min().map(|(_, attempt)| attempt);
            rules.ties.part(id, first, job.seats.iter().map(|seat| seat.attempt).collect());
            self.agenda.recheck = true;
        }
    }

    pub(super) fn attend_to_job(&mut self, id: JobId) {
        if !self.jobs.contains_key(&id) || self.review_restart(id) {
            return;
        }
        let job = &self.jobs[&id];
        self.agenda.pods.extend(&job.victims);
        let (time_limit, keep_seats_for) = (job.time_limit, job.keep_seats_for);
        let Some(started) = job.started else {
            self.nominate(id);
            return self.insist(id);
        };
        let joins = |key: &GangKey| self.gangs.get(key).is_some_and(|it| it.joining.contains(&id));
        self.agenda.gangs.extend(job.gang.clone().filter(joins));
        self.oversee_binding(id);
        self.part(id);
        self.shrink_seats(id);
        let mut has_passed = |span: &Span| self.has_come(started + *span, Timer::Job(id));
        let (time_limit, keep_seats_for) =
            (time_limit.filter(&mut has_passed), keep_seats_for.filter(has_passed));
        if keep_seats_for.is_some() {
            self.end_awaited_seats(id);
        }
        if let Some((limit, job)) = time_limit.zip(self.jobs.get(&id)) {
            // The kubelet ends a pod whose own limit is no longer than this one.
            let outlasts = |id: &PodId| self.pods[id].pod.time_limit.is_none_or(|own| own > limit);
            for pod in Vec::from_iter(job.seats.iter().filter_map(Seat::pod).filter(outlasts)) {
                let message = format!("it has run for its time limit of {limit}");
                self.plan_removal(pod, Action::Delete, "TimeLimitExceeded", message);
            }
        }
    }
}
