//! What needs attention now or later, and the order in which it gets it.

use std::collections::BTreeSet;
use std::mem::take;

use allot_engine::Input;
use allot_model::{JobId, Name, Time};

use super::Scheduler;
use super::gang_shape::GangKey;
use crate::names::PodId;
use crate::write::Subject;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Pod(PodId),
    Gang(GangKey),
    Job(JobId),
    Report(PodId),
    DeviceClaim(Name),
    Errand(Subject),
    KeptNodes,
    Asking,
    /// The volume claim, which is the first name, may try this node again.
    RetryVolumeOn(Name, Name),
}

/// What needs attention.
#[derive(Default)]
pub(super) struct Agenda {
    pub(super) nodes: BTreeSet<Name>,
    pub(super) pods: BTreeSet<PodId>,
    pub(super) gangs: BTreeSet<GangKey>,
    pub(super) jobs: BTreeSet<JobId>,
    pub(super) reports: BTreeSet<PodId>,
    pub(super) device_claims: BTreeSet<Name>,
    /// The rules may give other answers than before, so the engine must ask them again.
    pub(super) recheck: bool,
    /// The engine has more to decide.
    pub(super) round: bool,
}

impl Agenda {
    pub(super) fn is_clear(&self) -> bool {
        self.nodes.is_empty()
            && self.pods.is_empty()
            && self.gangs.is_empty()
            && self.jobs.is_empty()
            && self.device_claims.is_empty()
    }
}

impl Scheduler {
    pub(super) fn pass_timers(&mut self) {
        while self.timers.first().is_some_and(|(at, _)| *at <= self.now) {
            match self.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Pod(pod)) => _ = self.agenda.pods.insert(pod),
                Some(Timer::Gang(gang)) => _ = self.agenda.gangs.insert(gang),
                Some(Timer::Job(job)) => _ = self.agenda.jobs.insert(job),
                Some(Timer::DeviceClaim(claim)) => _ = self.agenda.device_claims.insert(claim),
                Some(Timer::Report(pod)) => _ = self.agenda.reports.insert(pod),
                Some(Timer::Errand(subject)) => self.errands.review(subject),
                Some(Timer::Asking) => self.review_asking(),
                Some(Timer::KeptNodes) => self.survey_kept_nodes(),
                Some(Timer::RetryVolumeOn(claim, node)) => {
                    self.agenda.recheck |=
                        self.rules.lock().storage.refusals.remove(&(claim, node));
                }
                None => {}
            }
        }
    }

    /// Whether a time has come. If not, the timer is set for it.
    pub(super) fn has_come(&mut self, time: Time, timer: Timer) -> bool {
        if self.now < time {
            self.timers.insert((time, timer));
        }
        time <= self.now
    }

    pub(super) fn attend(&mut self) {
        self.attend_to_applications();
        self.reclassify_by_new_labels();
        while !self.agenda.is_clear() {
            for node in &take(&mut self.agenda.nodes) {
                self.attend_to_node(node);
            }
            for pod in take(&mut self.agenda.pods) {
                self.attend_to_pod(pod);
                self.recording.look_at(pod);
            }
            for claim in &take(&mut self.agenda.device_claims) {
                self.attend_to_device_claim(claim);
            }
            for gang in &take(&mut self.agenda.gangs) {
                self.attend_to_gang(gang);
                self.time_wait_for_owner(gang);
                self.review_phase(gang);
            }
            for job in take(&mut self.agenda.jobs) {
                self.attend_to_job(job);
                self.note_seats(job);
            }
            self.reclassify_by_new_labels();
        }
        if take(&mut self.agenda.recheck) {
            self.tell(Input::Recheck { node: None });
        }
    }
}
