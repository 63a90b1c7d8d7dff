//! From a seat to a binding: volumes first, and a gang whole or not at all.

use allot_model::{JobId, Span};

use super::pods::State;
use super::seats::Seat;
use super::{Scheduler, Timer};
use crate::names::PodId;
use crate::rules::{Provision, Readiness};
use crate::write::{Action, Target};

/// How long a claim keeps off a node for which it got no volume.
const AVOID_NODE_FOR: Span = Span::from_seconds(60);
/// How long a pod keeps its seat while it waits for a volume, as with kube-scheduler.
const VOLUME_TIMEOUT: Span = Span::from_seconds(600);
/// How long it then leaves the room to others.
const STAND_ASIDE: Span = Span::from_seconds(60);

impl Scheduler {
    /// The next write for a pod that has a seat and is not bound.
    pub(super) fn toward_binding(&mut self, id: PodId, job: JobId, task: usize) -> Option<Action> {
        let node = self.jobs[&job].seats[task].node.clone();
        if !self.toward_devices(id) {
            return None;
        }
        self.choose_volumes(id, &node);
        match self.readiness(id, &node) {
            Readiness::Ready => {}
            Readiness::Ask(claim, provision) => return self.ask_for_volume(&claim, provision),
            Readiness::Wait(claim) => {
                self.wait_for_volume(id, &claim);
                return None;
            }
            Readiness::Failed(claim) => {
                self.note_failure(id, Some(format!("claim {claim} got no volume for node {node}")));
                self.rules.lock().storage.refusals.insert((claim.clone(), node.clone()));
                self.timers.insert((self.now + AVOID_NODE_FOR, Timer::RetryVolumeOn(claim, node)));
                self.release(id);
                return None;
            }
        }
        let its = &self.jobs[&job];
        if its.gang.is_some() && its.bind_by.is_none() {
            self.agenda.jobs.insert(job);
            return None;
        }
        let next = its.gang.as_ref().map(|_| {
            let (before, after) = its.seats.split_at(task + 1);
            let due = after.iter().chain(before).filter(|seat| seat.is_due).find_map(Seat::pod);
            self.pods[&due.unwrap_or(id)].pod.metadata.uid.clone()
        });
        let queue = self.inherited_queue(&self.pods[&id].pod.metadata);
        Some(Action::Bind { node, next, on_trial: its.on_trial, queue })
    }

    fn wait_for_volume(&mut self, id: PodId, claim: &str) {
        let state = self.pods.get_mut(&id).map(|tracked| &mut tracked.state);
        let Some(State::Seated { waits_since, .. }) = state else { return };
        let deadline = *waits_since.get_or_insert(self.now) + VOLUME_TIMEOUT;
        if !self.has_come(deadline, Timer::Pod(id)) {
            self.awaiting_objects.insert(id);
            return self.report_soon(id);
        }
        self.note_failure(id, Some(format!("claim {claim} got no volume within {VOLUME_TIMEOUT}")));
        self.back_off(id, STAND_ASIDE);
        self.rules.lock().storage.drop_assumed(&self.pods[&id].pod.constraints.claims);
        self.release(id);
    }

    fn choose_volumes(&mut self, id: PodId, node: &str) {
        let Some(tracked) = self.pods.get_mut(&id) else { return };
        let rules = &mut *self.rules.lock();
        if let State::Seated { has_chosen_volumes, .. } = &mut tracked.state
            && !std::mem::replace(has_chosen_volumes, true)
            && let Some(node) = rules.nodes.get(node)
        {
            rules.storage.assume(&tracked.pod.constraints.claims, &node.metadata);
        }
    }

    pub(super) fn readiness(&self, id: PodId, node: &str) -> Readiness {
        let (rules, claims) = (self.rules.lock(), &self.pods[&id].pod.constraints.claims);
        let node = rules.nodes.get(node);
        node.map_or(Readiness::Ready, |node| rules.storage.readiness(claims, &node.metadata))
    }

    fn ask_for_volume(&self, claim: &str, provision: Provision) -> Option<Action> {
        let storage = &self.rules.lock().storage;
        let claim = Box::new(Target::of(&storage.claims.get(claim)?.metadata));
        Some(match provision {
            Provision::New { node } => Action::SelectNode { claim, node },
            Provision::Existing { volume } => {
                let volume = Box::new(Target::of(&storage.volumes.get(&volume)?.metadata));
                Action::KeepVolume { claim, volume }
            }
        })
    }

    /// Lets a gang's binding begin once all its pods are ready, and undoes it if it does not end.
    pub(super) fn oversee_binding(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        let Some(gang) = job.gang.clone() else { return };
        let due: Vec<_> = job.seats.iter().filter(|seat| seat.is_due).collect();
        let pods: Vec<_> = due.iter().filter_map(|seat| seat.pod()).collect();
        let has_lost_a_pod = pods.len() < due.len();
        let is_ready = |seat: &&Seat| {
            seat.pod().is_some_and(|pod| {
                self.has_devices(pod) && matches!(self.readiness(pod, &seat.node), Readiness::Ready)
            })
        };
        match job.bind_by {
            None if has_lost_a_pod => return self.roll_back(&gang, Some(id)),
            None if due.iter().all(is_ready) => {
                self.agenda.pods.extend(job.seats.iter().filter_map(Seat::pod));
            }
            Some(deadline) if deadline <= self.now && !due.is_empty() => {
                // Bindings that are only slow get more time.
                if has_lost_a_pod || pods.iter().any(|pod| self.pods[pod].failures > 0) {
                    return self.roll_back(&gang, Some(id));
                }
            }
            _ => return,
        }
        let deadline = self.now + self.settings.bind_timeout;
        self.jobs.entry(id).and_modify(|job| job.bind_by = Some(deadline));
        self.timers.insert((deadline, Timer::Job(id)));
    }
}
