//! A trial is marked on its pod, and one that is lost is remembered by the pod's controller.

use std::collections::BTreeMap;

use allot_model::{JobId, Name, Span, Time};

use super::seats::Seat;
use super::{Scheduler, Timer};
use crate::names::{ON_TRIAL, PodId};
use crate::object::{Meta, Pod};
use crate::past::LostTrial;
use crate::write::Action;

/// How long after a controller's last lost trial its new pods still inherit that.
const REMEMBER_FOR: Span = Span::from_seconds(7 * 24 * 3600);
/// The wait after a mark could not be changed.
const RETRY_MARK: Span = Span::from_seconds(10);

/// The trials that each controller's pods have lost. A replacement is a new job to the engine, so
/// without this it could be tried and evicted for ever.
pub(super) struct LostTrials {
    by_controller: BTreeMap<Name, LostTrial>,
    /// At this size, those that are forgotten are dropped.
    next_sweep: usize,
}

impl LostTrials {
    pub(super) fn recalled(by_controller: BTreeMap<Name, LostTrial>) -> Self {
        Self { by_controller, next_sweep: 0 }
    }

    pub(super) fn note(&mut self, pod: &Meta, ran: Span, now: Time) {
        if self.by_controller.len() >= self.next_sweep {
            self.by_controller = self.all(now);
            self.next_sweep = 2 * self.by_controller.len();
        }
        let ran = ran.max(self.of(pod, now));
        self.by_controller.insert(controller_of(pod), LostTrial { ran, latest: now });
    }

    pub(super) fn of(&self, pod: &Meta, now: Time) -> Span {
        if self.by_controller.is_empty() {
            return Span::ZERO;
        }
        let lost = self.by_controller.get(&controller_of(pod));
        lost.filter(|lost| is_remembered(lost, now)).map_or(Span::ZERO, |lost| lost.ran)
    }

    pub(super) fn all(&self, now: Time) -> BTreeMap<Name, LostTrial> {
        let remembered = self.by_controller.iter().filter(|(_, lost)| is_remembered(lost, now));
        remembered.map(|(controller, lost)| (controller.clone(), *lost)).collect()
    }
}

fn is_remembered(lost: &LostTrial, now: Time) -> bool {
    now < lost.latest + REMEMBER_FOR
}

/// By name, since some controllers are themselves made again. A pod that has none stands for itself.
fn controller_of(pod: &Meta) -> Name {
    let owner = pod.controller.as_ref();
    let (kind, name) = owner.map_or(("Pod", &pod.name), |owner| (&*owner.kind, &owner.name));
    format!("{}/{kind}/{name}", pod.namespace).into()
}

pub(super) fn is_marked(pod: &Pod) -> bool {
    pod.node.is_some() && pod.metadata.annotation(ON_TRIAL).is_some()
}

impl Scheduler {
    /// A gang is on trial as a whole, so the first of its promotions is for all.
    pub(super) fn promote(&mut self, id: JobId) {
        if let Some(job) = self.jobs.get_mut(&id).filter(|job| job.on_trial) {
            job.on_trial = false;
            self.agenda.pods.extend(job.seats.iter().filter_map(Seat::pod));
        }
    }

    /// The write that makes a bound pod's mark true, also after its owner has changed it.
    pub(super) fn toward_true_mark(&mut self, id: PodId, job: JobId) -> Option<Action> {
        let (tracked, on_trial) = (&self.pods[&id], self.jobs[&job].on_trial);
        let (is_wrong, due) = (is_marked(&tracked.pod) != on_trial, tracked.next_mark);
        (is_wrong && self.has_come(due, Timer::Pod(id))).then_some(Action::MarkTrial(on_trial))
    }

    /// A failed write of the mark does not make the pod back off, since that would shield it from
    /// eviction.
    pub(super) fn hear_of_mark(&mut self, id: PodId, written: Option<bool>) {
        let retry = self.now + RETRY_MARK;
        self.change_pod(id, |tracked| {
            let annotations = &mut tracked.pod.metadata.annotations;
            match written {
                Some(true) => _ = annotations.insert(ON_TRIAL.to_owned(), "true".to_owned()),
                Some(false) => _ = annotations.remove(ON_TRIAL),
                None => tracked.next_mark = retry,
            }
        });
    }
}
