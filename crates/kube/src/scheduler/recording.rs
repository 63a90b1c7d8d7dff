//! Tells the records how each pod stands, whenever it has been attended to.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use allot_model::api::Eviction;
use allot_model::{Event, EventKind, JobId, Name, Span, Time};

use super::Scheduler;
use super::gang_shape::GangKey;
use super::jobs::Job;
use super::pods::{State, Tracked};
use crate::names::PodId;
use crate::object::Pod;
use crate::past::Usage;
use crate::records::{Outcome, Place, Records, Removed, Sighting};
use crate::write::{Action, Claimant};

pub(super) struct Recording {
    records: Records,
    /// Until the first lists have come.
    opening: Option<Opening>,
    /// What the records have yet to hear of.
    pods: BTreeSet<PodId>,
    holds: Vec<(JobId, EventKind)>,
}

struct Opening {
    /// What the last leader left.
    usage: Usage,
    /// The pods that had finished before this leader saw them, by uid.
    finished: BTreeMap<Name, (PodId, Pod)>,
}

impl Recording {
    pub(super) fn new(usage: Usage) -> Self {
        let records = Records::new(Time::ZERO, Usage::default());
        let opening = Some(Opening { usage, finished: BTreeMap::new() });
        Self { records, opening, pods: BTreeSet::new(), holds: Vec::new() }
    }

    pub(super) fn look_at(&mut self, pod: PodId) {
        self.pods.insert(pod);
    }

    /// Of the engine's events only those about room are taken. The others tell of its own jobs.
    pub(super) fn note_holds(&mut self, events: &[Event]) {
        use EventKind::{Claimed, Released, Reserved};
        let is_hold =
            |it: &&Event| matches!(it.kind, Reserved { .. } | Claimed { .. } | Released { .. });
        self.holds.extend(events.iter().filter(is_hold).map(|it| (it.id, it.kind.clone())));
    }
}

impl Scheduler {
    pub(crate) fn records(&self) -> &Records {
        &self.recording.records
    }

    /// Call this at the end of each step.
    pub(super) fn record(&mut self) {
        if let Some(opening) = self.recording.opening.take() {
            self.open_records(opening);
        }
        let pods = take(&mut self.recording.pods);
        for id in &pods {
            self.admit_to_records(*id);
        }
        for (job, kind) in take(&mut self.recording.holds) {
            self.recording.records.add_event(self.shown_id(job), kind, self.now);
        }
        for id in pods {
            self.update_records(id, false);
        }
    }

    /// Call this before the pod is forgotten. `last` has finished or is gone.
    pub(super) fn record_end(&mut self, last: &Pod) {
        if !self.is_ours(last) {
            return;
        }
        let known = self.ids_by_uid.get(&last.metadata.uid).copied();
        match (known, self.recording.opening.is_some()) {
            (Some(id), false) => self.end_in_records(id, Some(last)),
            (_, true) if last.is_finished() => {
                let id = PodId(self.next_number());
                if let Some(Opening { finished, .. }) = &mut self.recording.opening {
                    finished.entry(last.metadata.uid.clone()).or_insert_with(|| (id, last.clone()));
                }
            }
            _ => {}
        }
    }

    /// The same for a pod that a new list lacks.
    pub(super) fn record_loss(&mut self, uid: &Name) {
        if let Some(id) = self.ids_by_uid.get(uid).filter(|_| self.recording.opening.is_none()) {
            self.end_in_records(*id, None);
        }
    }

    fn end_in_records(&mut self, id: PodId, last: Option<&Pod>) {
        let tracked = &self.pods[&id];
        if !self.is_ours(&tracked.pod) {
            return;
        }
        let is_deleted = last.is_none_or(|last| last.metadata.is_deleted() || !last.is_finished());
        // The watch may show the outcome of a write before its answer comes.
        let removal = tracked.removal.as_ref().filter(|it| it.is_done || tracked.is_writing);
        let removed = removal.map(|removal| Removed {
            is_past_time_limit: removal.event.reason == "TimeLimitExceeded",
            message: &removal.event.message,
        });
        let outcome = match last {
            None if !tracked.is_going() => Outcome::unseen(),
            _ => Outcome::of(last.unwrap_or(&tracked.pod), removed),
        };
        self.admit_to_records(id);
        self.update_records(id, is_deleted);
        self.recording.records.end(id, outcome, self.now);
        self.has_news_of_past = true;
    }

    fn admit_to_records(&mut self, id: PodId) {
        let Some(tracked) = self.pods.get(&id).filter(|it| self.is_ours(&it.pod)) else { return };
        let gang = tracked.gang.as_ref().map(|gang| &gang.name);
        // A pod that changes its gang needs a new job id, since the job that it leaves may have the
        // pod's number.
        let has_moved = self.recording.records.part_if_moved(id, gang, self.now);
        let job = JobId(if has_moved { self.next_number() } else { id.0 });
        let seen = sighting(id, &self.pods[&id], &self.jobs);
        self.recording.records.admit(&seen, job, self.now);
    }

    fn update_records(&mut self, id: PodId, is_deleted: bool) {
        let Some(tracked) = self.pods.get(&id) else { return };
        self.recording.records.update(&sighting(id, tracked, &self.jobs), self.now);
        let Some(removal) = &tracked.removal else {
            return self.recording.records.plan_eviction(id, None);
        };
        // If the claimant has gone since, what was noted of it stays.
        if let Some(eviction) = self.eviction_by(&removal.action) {
            self.recording.records.plan_eviction(id, Some(eviction));
        }
        let is_deleted = is_deleted || tracked.pod.metadata.is_deleted();
        if removal.is_done || tracked.is_writing && is_deleted {
            self.recording.records.confirm_eviction(id, self.now);
        }
    }

    fn eviction_by(&self, action: &Action) -> Option<Eviction> {
        let Action::Evict { claimant, reason, .. } = action else { return None };
        let (job, name, queue, user) = match claimant {
            Claimant::Window(window) => (None, window.name.clone(), None, None),
            Claimant::Job(id) => {
                let (job, record) = (self.jobs.get(id)?, self.records().get(self.shown_id(*id))?);
                let (queue, user) = (job.route.queue.clone(), job.user.clone());
                (Some(record.id()), record.name().clone(), Some(queue), Some(user))
            }
        };
        Some(Eviction { time: self.now, job, name, queue, user, reason: *reason })
    }

    /// Replays the starts and ends of the pods that exist, in the order in which they came.
    fn open_records(&mut self, Opening { usage, finished }: Opening) {
        let mut records = Records::new(self.now, usage);
        let finished = Vec::from_iter(finished.into_values().map(|(id, pod)| {
            let gang = GangKey::of(&pod);
            (id, pod, gang)
        }));
        let ours = self.pods.iter().filter(|(_, tracked)| self.is_ours(&tracked.pod));
        let mut all = Vec::from_iter(ours.map(|(id, tracked)| sighting(*id, tracked, &self.jobs)));
        all.extend(finished.iter().map(|(id, pod, gang)| {
            let place = self.job_header(pod, &pod.metadata.name).ok().map(|header| Place {
                queue: header.route.queue,
                partition: header.route.partition,
                user: header.identity.user,
            });
            let gang = gang.as_ref().map(|gang| &gang.name);
            Sighting { id: *id, pod, gang, place, request: &pod.request, on_trial: false }
        }));
        all.sort_by_key(|seen| seen.id);
        // Other machines' clocks may be ahead, and none of this is an event of this leader's.
        let latest = self.now - Span::from_milliseconds(1);
        let mut steps = Vec::new();
        for seen in &all {
            records.admit(seen, JobId(seen.id.0), latest);
            let started = seen.pod.scheduled.unwrap_or(seen.pod.age().0).min(latest);
            steps.push((started, seen, None));
            if let Some(finish) = seen.pod.finish() {
                let ended = finish.time.unwrap_or(started).clamp(started, latest);
                steps.push((ended, seen, Some(Outcome::of(seen.pod, None))));
            }
        }
        steps.sort_by_key(|(time, ..)| *time);
        for (time, seen, outcome) in steps {
            match outcome {
                None => records.update(seen, time),
                Some(outcome) => records.end(seen.id, outcome, time),
            }
        }
        self.recording.records = records;
    }
}

pub(super) fn sighting<'a>(
    id: PodId,
    Tracked { pod, state, gang, .. }: &'a Tracked,
    jobs: &'a BTreeMap<JobId, Box<Job>>,
) -> Sighting<'a> {
    let (job, task) = match state {
        State::Waiting(job) => (jobs.get(job), None),
        State::Seated { job, task, .. } => (jobs.get(job), Some(*task)),
        _ => (None, None),
    };
    let seat = job.zip(task).map(|(job, task)| &job.groups[job.seats[task].group].request);
    let place = job.map(|job| Place {
        queue: job.route.queue.clone(),
        partition: job.route.partition.clone(),
        user: job.user.clone(),
    });
    Sighting {
        id,
        pod,
        gang: gang.as_ref().map(|gang| &gang.name),
        place,
        request: seat.unwrap_or(&pod.request),
        on_trial: job.is_some_and(|job| job.on_trial),
    }
}
