//! Decides where a pod stands, and shows that to the rules.

use allot_engine::Input;

use super::pods::{State, Tracked};
use super::report::{Obstacle, ObstacleReason};
use super::{Scheduler, Timer};
use crate::names::{NEXT_IN_GANG, PodId};
use crate::object::Pod;
use crate::rules::{Guard, Occupant, Presence};

impl Scheduler {
    pub(super) fn attend_to_pod(&mut self, id: PodId) {
        self.review_devices(id);
        let Some(Tracked { pod, state, .. }) = self.pods.get(&id).map(|its| &**its) else { return };
        match state {
            State::New | State::Blocked(_) => self.place(id),
            State::Foreign if self.is_ours(pod) && self.knows_node_of(pod) => self.release(id),
            State::Foreign if self.is_ours(pod) => _ = self.awaiting_objects.insert(id),
            _ => {}
        }
        self.show_to_rules(id);
        self.write_next(id);
    }

    pub(super) fn knows_node_of(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|node| self.rules.lock().nodes.contains_key(node))
    }

    /// Decides the state of a new or blocked pod. `attend_to_gang` does so for a member of a gang.
    fn place(&mut self, id: PodId) {
        let tracked = &self.pods[&id];
        let Tracked { pod, gang, .. } = &**tracked;
        let was_bound_in_gang = gang.is_some() && pod.metadata.annotation(NEXT_IN_GANG).is_some();
        self.agenda.gangs.extend(gang.clone());
        let node = if self.is_ours(pod) { pod.node.as_ref() } else { pod.room_on() };
        match node.cloned() {
            Some(node) if !self.is_ours(pod) || !self.knows_node_of(pod) => {
                let (is_ours, request) = (self.is_ours(pod), pod.request.clone());
                if is_ours {
                    self.awaiting_objects.insert(id);
                }
                self.count_foreign(&node, &request, 1);
                self.set_state(id, State::Foreign);
            }
            Some(_) if was_bound_in_gang => {}
            Some(_) => self.restore_alone(id),
            None if tracked.is_going() => self.set_state(id, State::New),
            None => {
                // Whatever becomes of a new pod, its reason is looked at until it is bound or gone.
                let (is_new, is_alone) = (tracked.state == State::New, gang.is_none());
                if is_new {
                    self.report_soon(id);
                }
                if is_alone {
                    self.submit_alone(id);
                }
            }
        }
    }

    /// Why a pod cannot go to the engine yet. Its queue and its gang are checked elsewhere.
    pub(super) fn obstacle(&mut self, id: PodId) -> Option<Obstacle> {
        let Tracked { pod, last_error, backs_off_until, .. } = &*self.pods[&id];
        if pod.is_gated {
            return Some(Obstacle::new(
                ObstacleReason::SchedulingGated,
                "it has a scheduling gate",
            ));
        } else if let Some(what) = &pod.unsupported {
            return Some(Obstacle::unsupported(what));
        } else if let Some(message) = self.rules.lock().storage.obstacle(pod) {
            return Some(Obstacle::new(ObstacleReason::WaitingForVolumes, message));
        } else if let Some(obstacle) = self.device_users.obstacle(id) {
            return Some(obstacle);
        }
        let (obstacle, until) =
            (Obstacle::new(ObstacleReason::SchedulerError, last_error.clone()?), *backs_off_until);
        (!self.has_come(until, Timer::Pod(id))).then_some(obstacle)
    }

    pub(super) fn block(&mut self, id: PodId, obstacle: Obstacle) {
        if matches!(self.pods[&id].state, State::Waiting(_)) {
            self.release(id);
        }
        self.awaiting_objects.insert(id);
        let state = State::Blocked(obstacle);
        if self.pods[&id].state != state {
            self.set_state(id, state);
            self.report_soon(id);
        }
    }

    /// Brings what the rules and the engine know of a pod on a node up to date.
    fn show_to_rules(&mut self, id: PodId) {
        let tracked = &self.pods[&id];
        let (pod, budgets_yield_at) = (&tracked.pod, self.budgets_yield_at(tracked));
        let (who, node) = match (&tracked.state, pod.room_on()) {
            (State::Foreign, Some(node)) => (Occupant::Foreign(id.0), node),
            (&State::Seated { job: id, task, .. }, _) => {
                let Some(job) = self.jobs.get_mut(&id) else { return };
                if pod.node.is_some() && job.gang.is_some() && job.note_bound(task, &pod.request) {
                    self.agenda.jobs.insert(id);
                }
                let seat = &job.seats[task];
                (Occupant::Attempt(seat.attempt), &seat.node)
            }
            _ => return,
        };
        let mut rules = self.rules.lock();
        let presence = match (who, &pod.node) {
            (Occupant::Foreign(_), None) => Presence::expected(&pod.constraints),
            _ => rules.profiles.presence(&pod.metadata, &pod.constraints),
        };
        self.agenda.recheck |= rules.record(who, node, presence);
        let Occupant::Attempt(attempt) = who else { return };
        rules.ties.record(attempt, &pod.metadata);
        let is_gone = pod.metadata.is_deleted()
            || tracked.removal.as_ref().is_some_and(|removal| removal.is_done);
        let is_spared =
            pod.node.is_some() && !tracked.is_going() && self.now < tracked.backs_off_until;
        let heeds_budgets = pod.is_running && self.now < budgets_yield_at;
        let guard = match (is_gone, pod.is_critical() || is_spared, heeds_budgets) {
            (false, true, _) => Guard::Exempt,
            (false, false, true) => Guard::Budgets,
            _ => Guard::None,
        };
        self.agenda.recheck |= rules.guard(attempt, guard);
        drop(rules);
        if is_gone {
            self.tell(Input::Leaving(attempt));
        }
    }
}
