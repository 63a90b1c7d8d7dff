//! Whether a pod would be made again after an eviction: what the engine calls `restart`.
//!
//! Only such a pod goes on trial, or is evicted for a window.

use std::collections::{BTreeSet, HashMap};

use allot_model::{Backfill, JobId, Name};

use super::Scheduler;
use super::pods::State;
use super::seats::Seat;
use crate::names::PodId;
use crate::object::{BatchJob, Change, Meta, Pod, Table};

/// `true` or `false`, in place of what its controller suggests.
const RESTART: &str = "allot/restart";
/// Other controllers may take an eviction for a failure of all their work.
const REPLACING: [&str; 3] = ["ReplicaSet", "ReplicationController", "StatefulSet"];

/// Kubernetes' Jobs, and their pods.
#[derive(Default)]
pub(super) struct Controllers {
    jobs: Table<BatchJob>,
    /// No set is empty.
    pods: HashMap<Name, BTreeSet<PodId>>,
}

impl Controllers {
    pub(super) fn add(&mut self, id: PodId, pod: &Pod) {
        if let Some(job) = pod.metadata.batch_job() {
            self.pods.entry(job).or_default().insert(id);
        }
    }

    pub(super) fn remove(&mut self, id: PodId, pod: &Pod) {
        if let Some(job) = pod.metadata.batch_job()
            && let Some(pods) = self.pods.get_mut(&job)
            && pods.remove(&id)
            && pods.is_empty()
        {
            self.pods.remove(&job);
        }
    }

    pub(super) fn job_of(&self, pod: &Meta) -> Option<&BatchJob> {
        self.jobs.get(&pod.batch_job()?).filter(|job| job.owns(pod))
    }

    pub(super) fn would_replace(&self, pod: &Pod) -> bool {
        let meta = &pod.metadata;
        let by_controller = || match meta.batch_job() {
            Some(job) => self.jobs.get(&job).is_some_and(|job| job.would_replace(meta)),
            None => meta.controller.as_ref().is_some_and(|owner| REPLACING.contains(&&*owner.kind)),
        };
        let said = meta.label_or_annotation(RESTART);
        !pod.is_critical()
            && said.map_or_else(by_controller, |said| said.eq_ignore_ascii_case("true"))
    }
}

impl Scheduler {
    pub(super) fn hear_of_batch_jobs(&mut self, change: Change<BatchJob>) {
        let changed = change.apply(&mut self.controllers.jobs);
        let pods = changed.iter().filter_map(|job| self.controllers.pods.get(job));
        let pods = Vec::from_iter(pods.flatten().copied());
        // A Job that has less work left makes its gang smaller.
        self.agenda.gangs.extend(pods.iter().filter_map(|pod| self.pods[pod].gang.clone()));
        self.doubt_restarts_of(pods);
    }

    /// Call this when trials or windows may have come into use.
    pub(super) fn doubt_restarts(&mut self) {
        self.doubt_restarts_of(self.controllers.pods.values().flatten().copied().collect());
    }

    pub(super) fn doubt_restarts_of(&mut self, pods: Vec<PodId>) {
        for pod in pods {
            if let State::Waiting(job) | State::Seated { job, .. } = self.pods[&pod].state {
                self.agenda.jobs.insert(job);
            }
        }
    }

    /// Gives the engine a job anew whose pods' Job has come into sight or run out of retries.
    /// Returns whether it has.
    pub(super) fn review_restart(&mut self, id: JobId) -> bool {
        // A waiting pod loses its place by this, so it is done only if trials or windows are in
        // use.
        if self.config.scheduling.backfill == Backfill::Safe && self.windows.is_empty() {
            return false;
        }
        let job = &self.jobs[&id];
        let would_replace = |pod: &PodId| self.controllers.would_replace(&self.pods[pod].pod);
        let outdated = match job.started {
            None => {
                let restarts = job.waiting.iter().all(|(pod, _)| would_replace(pod));
                job.waiting.first().map(|(pod, _)| *pod).filter(|_| restarts != job.restarts)
            }
            // A pod that has started as evictable stays so, or its owner could keep reserved room.
            Some(_) if job.restarts || job.gang.is_some() => None,
            Some(_) => job.seats.iter().find_map(Seat::pod).filter(|pod| {
                self.pods[pod].pod.node.is_some()
                    && !self.pods[pod].is_going()
                    && would_replace(pod)
            }),
        };
        if let Some(pod) = outdated {
            self.release(pod);
        }
        outdated.is_some()
    }
}
