//! Where each pod stands.

use std::collections::HashSet;

use allot_engine::Input;
use allot_model::{JobId, Name, Time};

use super::gang_shape::GangKey;
use super::report::{Obstacle, Reporting};
use super::writing::Removal;
use super::{Scheduler, trials};
use crate::names::PodId;
use crate::object::{Change, Pod, covers};
use crate::rules::Occupant;
use crate::write::Action;

pub(super) struct Tracked {
    /// As the watch last showed it, and with what has been written to it since.
    pub(super) pod: Pod,
    pub(super) state: State,
    pub(super) gang: Option<GangKey>,
    /// What `nominatedNodeName` should be.
    pub(super) nomination: Option<Name>,
    pub(super) removal: Option<Box<Removal>>,
    /// A pod has one write under way at a time, its condition aside.
    pub(super) is_writing: bool,
    /// Its last binding had no clear answer.
    pub(super) is_in_doubt: bool,
    /// Failed writes in a row, and when the next may be tried.
    pub(super) failures: u32,
    pub(super) backs_off_until: Time,
    /// Why it was not bound when it last had a seat.
    pub(super) last_error: Option<String>,
    pub(super) reporting: Reporting,
    /// Its trial mark is not written again before this.
    pub(super) next_mark: Time,
    /// The seat that it has given up in this term, if any.
    last_seat: Option<Standing>,
}

/// What a pod brings along when the engine is told that it runs.
#[derive(Debug, Clone, Copy)]
pub(super) struct Standing {
    /// This leader has charged budgets for it up to this time.
    pub(super) charged_until: Time,
    pub(super) on_trial: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum State {
    /// Its state is about to be decided, or it is being removed and was never bound.
    New,
    /// It cannot be given to the engine yet.
    Blocked(Obstacle),
    Waiting(JobId),
    /// It is bound to its seat's node, or about to be.
    Seated {
        job: JobId,
        task: usize,
        has_chosen_volumes: bool,
        /// Since when it has waited here for a volume.
        waits_since: Option<Time>,
    },
    /// It takes room on a node and belongs to no queue.
    Foreign,
}

impl Tracked {
    /// A pod that may be bound keeps its room until the API server shows it gone.
    pub(super) fn may_be_bound(&self) -> bool {
        self.pod.node.is_some() || self.is_writing || self.is_in_doubt
    }

    pub(super) fn is_going(&self) -> bool {
        self.pod.metadata.is_deleted() || self.removal.is_some()
    }

    pub(super) fn keeps_a_seat(&self) -> bool {
        matches!(self.state, State::Seated { .. }) && !self.is_going()
    }
}

impl Scheduler {
    pub(super) fn hear_of_pods(&mut self, change: Change<Pod>) {
        self.hear_of_placeholders(&change);
        self.hear_of_successes(&change);
        match change {
            Change::Put(pod) => self.put_pod(*pod),
            Change::Gone(pod) => self.end_pod(&pod),
            Change::All(mut pods) => {
                let listed: HashSet<_> = pods.iter().map(|pod| &pod.metadata.uid).collect();
                let gone = self.ids_by_uid.keys().filter(|uid| !listed.contains(uid));
                for uid in &Vec::from_iter(gone.cloned()) {
                    self.record_loss(uid);
                    self.remove_pod(uid);
                }
                pods.sort_unstable_by(|left, right| left.age().cmp(&right.age()));
                for pod in pods {
                    self.put_pod(pod);
                }
            }
        }
    }

    pub(super) fn is_ours(&self, pod: &Pod) -> bool {
        self.settings.answers_to(&pod.scheduler)
    }

    pub(super) fn put_pod(&mut self, mut pod: Pod) {
        if pod.is_finished() || !self.is_ours(&pod) && pod.room_on().is_none() {
            return self.end_pod(&pod);
        }
        self.rules.lock().profiles.track_keys_of(pod.constraints.pod_selectors());
        let gang = GangKey::of(&pod).filter(|_| self.is_ours(&pod));
        if let Some(gang) = &gang {
            self.review_phase(gang);
        }
        let Some(&id) = self.ids_by_uid.get(&pod.metadata.uid) else {
            return self.add_pod(pod, gang);
        };
        // The watch has yet to catch up with a binding.
        if pod.node.is_none() && self.pods[&id].pod.node.is_some() {
            return;
        }
        self.device_users.add_to(id, &mut pod);
        if !self.keeps_state(&self.pods[&id], &pod) {
            self.release(id);
            self.change_gang(id, gang);
        }
        if self.pods[&id].pod.metadata.controller != pod.metadata.controller {
            self.controllers.remove(id, &self.pods[&id].pod);
            self.controllers.add(id, &pod);
        }
        // Its Job may have come into sight while it was being bound.
        if self.pods[&id].pod.node.is_none()
            && pod.node.is_some()
            && pod.metadata.batch_job().is_some()
            && self.pods[&id].gang.is_none()
        {
            self.doubt_restarts_of(vec![id]);
        }
        if self.is_ours(&pod) {
            self.applications.remove(id, &self.pods[&id].pod.metadata);
            self.applications.add(id, &pod.metadata);
        }
        // A member that begins to leave is lost to its gang.
        if pod.metadata.is_deleted() {
            self.agenda.gangs.extend(self.pods[&id].gang.clone());
        }
        self.change_pod(id, |tracked| tracked.pod = pod);
    }

    fn add_pod(&mut self, pod: Pod, gang: Option<GangKey>) {
        let id = PodId(self.next_number());
        self.ids_by_uid.insert(pod.metadata.uid.clone(), id);
        self.controllers.add(id, &pod);
        if self.is_ours(&pod) {
            self.applications.add(id, &pod.metadata);
        }
        let tracked = Tracked {
            pod,
            state: State::New,
            gang: None,
            nomination: None,
            removal: None,
            is_writing: false,
            is_in_doubt: false,
            failures: 0,
            backs_off_until: Time::ZERO,
            last_error: None,
            reporting: Reporting::default(),
            next_mark: Time::ZERO,
            last_seat: None,
        };
        self.pods.insert(id, Box::new(tracked));
        self.agenda.pods.insert(id);
        self.change_gang(id, gang);
    }

    /// `last` has finished, is gone, or no longer takes room.
    fn end_pod(&mut self, last: &Pod) {
        self.record_end(last);
        self.remove_pod(&last.metadata.uid);
    }

    fn remove_pod(&mut self, uid: &Name) {
        let Some(id) = self.ids_by_uid.remove(uid) else { return };
        self.count_if_evicted(id);
        self.release(id);
        self.change_gang(id, None);
        self.forget_device_user(id, uid);
        if let Some(tracked) = self.pods.remove(&id) {
            self.controllers.remove(id, &tracked.pod);
            self.applications.remove(id, &tracked.pod.metadata);
        }
        self.awaiting_objects.remove(&id);
    }

    fn keeps_state(&self, Tracked { pod: old, state, .. }: &Tracked, new: &Pod) -> bool {
        match *state {
            State::Foreign => (&old.request, old.room_on()) == (&new.request, new.room_on()),
            State::Waiting(_) | State::Blocked(_) => {
                new.node.is_none()
                    && (&old.metadata, &old.request) == (&new.metadata, &new.request)
                    && (&old.constraints, old.is_gated) == (&new.constraints, new.is_gated)
            }
            State::Seated { job, task, .. } => {
                let job = &self.jobs[&job];
                let (seat, room) = (&job.seats[task], &job.groups[job.seats[task].group].request);
                let fits = *room == new.request || job.gang.is_some() && covers(room, &new.request);
                fits && new.node.as_ref().map_or(!new.metadata.is_deleted(), |at| *at == seat.node)
            }
            State::New => false,
        }
    }

    /// Changes a pod, if it is still there, and puts it on the agenda.
    pub(super) fn change_pod(&mut self, id: PodId, change: impl FnOnce(&mut Tracked)) {
        if let Some(tracked) = self.pods.get_mut(&id) {
            change(tracked);
            self.agenda.pods.insert(id);
        }
    }

    pub(super) fn set_state(&mut self, id: PodId, state: State) {
        self.pods.entry(id).and_modify(|tracked| tracked.state = state);
    }

    pub(super) fn standing(&self, tracked: &Tracked) -> Standing {
        let seat = match tracked.state {
            State::Seated { job, .. } => self.jobs.get(&job),
            _ => None,
        };
        let present = seat.map(|job| Standing { charged_until: self.now, on_trial: job.on_trial });
        let shown =
            Standing { charged_until: Time::ZERO, on_trial: trials::is_marked(&tracked.pod) };
        present.or(tracked.last_seat).unwrap_or(shown)
    }

    /// Tells the engine that a pod of its own leaves its seat with its work undone, so that the
    /// time it has run is not learnt as a run time.
    fn cut_short(&mut self, id: PodId, job: JobId) {
        let tracked = &self.pods[&id];
        let has_ended = !self.ids_by_uid.contains_key(&tracked.pod.metadata.uid);
        let is_evicted =
            tracked.removal.as_ref().is_some_and(|it| matches!(it.action, Action::Evict { .. }));
        if (is_evicted || !has_ended) && self.jobs.get(&job).is_some_and(|job| job.gang.is_none()) {
            self.tell(Input::Cancel(job));
        }
    }

    /// Takes a pod out of whatever job, seat or total it is in, to be decided on again.
    pub(super) fn release(&mut self, id: PodId) {
        if let Some(&State::Seated { job, .. }) = self.pods.get(&id).map(|its| &its.state) {
            let standing = self.standing(&self.pods[&id]);
            self.change_pod(id, |tracked| tracked.last_seat = Some(standing));
            self.cut_short(id, job);
        }
        let Some(tracked) = self.pods.get_mut(&id) else { return };
        self.agenda.pods.insert(id);
        self.agenda.gangs.extend(tracked.gang.clone());
        tracked.nomination = None;
        let node = match tracked.state {
            State::Foreign => tracked.pod.room_on().cloned(),
            _ => tracked.pod.node.clone(),
        };
        match (std::mem::replace(&mut tracked.state, State::New), node) {
            (State::Waiting(job), _) => self.withdraw(job),
            (State::Seated { job, task, .. }, Some(_)) => self.end_seat(job, task),
            (State::Seated { job, task, .. }, None) => {
                self.rules.lock().storage.drop_unwritten(&tracked.pod.constraints.claims);
                self.reopen_seat(job, task);
            }
            (State::Foreign, Some(node)) => {
                let request = tracked.pod.request.clone();
                self.count_foreign(&node, &request, -1);
                self.rules.lock().remove(Occupant::Foreign(id.0));
                self.agenda.recheck = true;
            }
            _ => {}
        }
    }

    /// Takes the waiting pods that `is_wanted` picks out of their jobs, to be submitted again.
    pub(super) fn resubmit(&mut self, is_wanted: impl Fn(&Pod) -> bool) {
        let waiting = self.jobs.values().flat_map(|job| &job.waiting).map(|(pod, _)| *pod);
        let affected: Vec<_> = waiting.filter(|id| is_wanted(&self.pods[id].pod)).collect();
        for id in affected {
            self.release(id);
        }
    }

    /// Tells apart the pods that differ only in a label that no selector named until now.
    pub(super) fn reclassify_by_new_labels(&mut self) {
        let keys = self.rules.lock().profiles.take_new_keys();
        if !keys.is_empty() {
            let has_one = |pod: &Pod| keys.iter().any(|key| pod.metadata.labels.contains_key(key));
            self.resubmit(has_one);
            let is_placed = |state: &State| matches!(state, State::Seated { .. } | State::Foreign);
            let affected =
                self.pods.iter().filter(|(_, its)| is_placed(&its.state) && has_one(&its.pod));
            self.agenda.pods.extend(affected.map(|(id, _)| *id));
        }
    }
}
