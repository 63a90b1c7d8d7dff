//! Answers the routes about jobs, from their records and from how their pods stand now.

use std::collections::BTreeSet;

use allot_api::{Sight, select_jobs};
use allot_model::api::{Allocation, Attempt, Explanation, JobFilter, JobSummary};
use allot_model::{Entitlement, JobId, JobSpec, Name, Reason, ReasonCode, Why};

use super::Scheduler;
use super::jobs::Job;
use super::pods::{State, Tracked};
use super::recording::sighting;
use super::report::{Obstacle, ObstacleReason};
use super::seats::{Seat, Taker};
use super::task_list::describe_tasks;
use crate::names::PodId;
use crate::records::{Record, running_attempt};

/// Of a gang whose pods wait for different things, so many causes are told.
const MAX_CAUSES: usize = 5;
const EVICTIONS_EXPLAINED: usize = 20;

/// What a pod that is not bound waits for.
enum Wait {
    Engine(JobId),
    Other(Reason),
}

impl Obstacle {
    fn as_reason(&self) -> Reason {
        let code = match self.reason {
            ObstacleReason::SchedulingGated
            | ObstacleReason::WaitingForGang
            | ObstacleReason::WaitingForDevices
            | ObstacleReason::WaitingForVolumes => ReasonCode::Dependency,
            _ => ReasonCode::Constraint,
        };
        Reason { code, message: self.message.clone(), remedy: String::new() }
    }
}

impl Scheduler {
    /// The id under which people know one of the engine's jobs.
    pub(super) fn shown_id(&self, id: JobId) -> JobId {
        let records = self.records();
        let Some(job) = self.jobs.get(&id) else {
            return records.job_of(PodId(id.0)).unwrap_or(id);
        };
        let waiting = job.waiting.iter().map(|(pod, _)| *pod);
        let mut pods = waiting.chain(job.seats.iter().filter_map(Seat::pod));
        let of_gang =
            || job.gang.as_ref().and_then(|it| records.job_of_gang(&it.namespace, &it.name));
        pods.find_map(|pod| records.job_of(pod)).or_else(of_gang).unwrap_or(id)
    }

    /// The same for each "job 7" in one of the engine's sentences.
    pub(super) fn with_shown_ids(&self, text: &str) -> String {
        let mut parts = text.split("job ");
        let mut shown = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let rest = part.trim_start_matches(|it: char| it.is_ascii_digit());
            shown += &match part[..part.len() - rest.len()].parse() {
                Ok(id) => format!("job {}{rest}", self.shown_id(JobId(id))),
                Err(_) => format!("job {part}"),
            };
        }
        shown
    }

    fn record_of(&self, id: JobId) -> Option<&Record> {
        self.records().get(id).or_else(|| self.records().get(self.shown_id(id)))
    }

    fn pods_of<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (PodId, &'a Tracked)> {
        record.pods().iter().filter_map(|id| Some((*id, &**self.pods.get(id)?)))
    }

    /// The engine's jobs that hold or ask for a gang's room together.
    fn gang_jobs<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Job> {
        let jobs = record.gang().filter(|_| record.ended().is_none()).map(|_| self.jobs.values());
        jobs.into_iter().flatten().map(|job| &**job).filter(|job| {
            let key = job.gang.as_ref();
            key.is_some_and(|it| {
                (&it.namespace, Some(&it.name)) == (record.namespace(), record.gang())
            })
        })
    }

    /// A pod's name stands for its gang.
    pub(crate) fn resolve_name(&self, name: &str) -> Option<Name> {
        let (namespace, own) = name.split_once('/')?;
        let has_name = |record: &&Record| {
            &**record.name() == name
                || &**record.namespace() == namespace
                    && (record.has_had(own)
                        || self.pods_of(record).any(|(_, it)| &*it.pod.metadata.name == own))
        };
        self.records().all().filter(has_name).last().map(|record| record.name().clone())
    }

    pub(crate) fn list_jobs(
        &mut self,
        sight: &Sight,
        mut filter: JobFilter,
        after: JobId,
        limit: u32,
    ) -> Vec<JobSummary> {
        if let Some(name) = filter.name.as_deref().and_then(|name| self.resolve_name(name)) {
            filter.name = Some(name.to_string());
        }
        let is_wanted = |record: &&Record| {
            sight.covers(record.namespace())
                && (record.ended().is_none() || filter.includes_final())
        };
        let summaries = self.records().all().filter(is_wanted).map(|record| {
            let with_ended = filter.node.is_some() && filter.includes_final();
            JobSummary { allocation: self.allocation(record, with_ended), ..self.summarize(record) }
        });
        let mut jobs = select_jobs(&filter, after, limit, summaries);
        for job in jobs.iter_mut().filter(|_| filter.node.is_some()) {
            job.allocation = self.records().get(job.id).and_then(|it| self.allocation(it, false));
        }
        self.add_reasons(&mut jobs);
        jobs
    }

    pub(crate) fn summary(&mut self, id: JobId) -> Option<JobSummary> {
        let mut summary = self.summarize(self.record_of(id)?);
        self.add_reasons(std::slice::from_mut(&mut summary));
        Some(summary)
    }

    /// It lacks the reason, which costs more.
    fn summarize(&self, record: &Record) -> JobSummary {
        let Some((id, oldest)) = self.pods_of(record).next() else { return record.summary(None) };
        let mut summary = record.summary(sighting(id, oldest, &self.jobs).place);
        if let State::Waiting(job) | State::Seated { job, .. } = &oldest.state
            && let Some(job) = self.jobs.get(job)
        {
            summary.priority = job.priority;
            // Task groups count before their pods exist.
            summary.tasks = summary.tasks.max(job.groups.iter().map(|group| group.count).sum());
        }
        summary
    }

    /// It has only the job's nodes, and no amounts.
    fn allocation(&self, record: &Record, with_ended: bool) -> Option<Allocation> {
        let present = self.pods_of(record).filter_map(|(_, tracked)| tracked.pod.node.as_ref());
        let earlier = record.ended_attempts().filter(|_| with_ended).map(|attempt| &attempt.node);
        let mut seen = BTreeSet::new();
        let nodes = Vec::from_iter(present.chain(earlier).filter(|it| seen.insert(*it)).cloned());
        (!nodes.is_empty()).then(|| Allocation { nodes, ..Allocation::default() })
    }

    fn add_reasons(&mut self, jobs: &mut [JobSummary]) {
        let mut of_engine = Vec::new();
        for job in jobs.iter_mut().filter(|job| job.counts.waiting > 0) {
            match self.records().get(job.id).and_then(|it| self.waits(it).into_iter().next()) {
                Some(Wait::Engine(id)) => of_engine.push((id, job)),
                Some(Wait::Other(reason)) => job.reason = Some(reason.code),
                None => {}
            }
        }
        let ids = Vec::from_iter(of_engine.iter().map(|(id, _)| *id));
        for ((_, job), reason) in
            of_engine.into_iter().zip(self.engine.short_reasons(self.now, &ids))
        {
            job.reason = reason;
        }
    }

    /// Like the job's reason, it goes by the first thing that its pods wait for.
    pub(crate) fn entitlement(&mut self, job: JobId) -> Entitlement {
        match self.records().get(job).and_then(|it| self.waits(it).into_iter().next()) {
            Some(Wait::Engine(id)) => self.engine.entitlement(id),
            Some(Wait::Other(_)) | None => Entitlement::Ordinary,
        }
    }

    /// Each cause once. That a pod waits for the rest of its gang comes last.
    fn waits(&self, record: &Record) -> Vec<Wait> {
        let (mut waits, mut for_gang) = (Vec::new(), None);
        let (mut jobs, mut messages) = (BTreeSet::new(), BTreeSet::new());
        for (_, tracked) in self.pods_of(record).filter(|(_, it)| it.pod.node.is_none()) {
            let obstacle = match &tracked.state {
                State::Waiting(job) if jobs.insert(*job) => {
                    waits.push(Wait::Engine(*job));
                    None
                }
                State::Blocked(obstacle) => Some(obstacle.clone()),
                State::Seated { .. } => obstacle_on_seat(tracked),
                _ => None,
            };
            if let Some(obstacle) = obstacle.filter(|it| messages.insert(it.message.clone())) {
                let mut reason = obstacle.as_reason();
                if obstacle.reason == ObstacleReason::WaitingForGang {
                    for_gang = Some(Wait::Other(reason));
                    continue;
                } else if record.gang().is_some() {
                    reason.message =
                        format!("pod {}: {}", tracked.pod.metadata.name, reason.message);
                }
                waits.push(Wait::Other(reason));
            }
            if waits.len() == MAX_CAUSES {
                break;
            }
        }
        waits.extend(for_gang);
        waits
    }

    pub(crate) fn spec(&self, id: JobId) -> Option<JobSpec> {
        let record = self.record_of(id)?;
        let JobSummary { name, priority, queue, tasks, .. } = self.summarize(record);
        let mut spec = JobSpec {
            name: Some(name.to_string()),
            priority,
            queue: Some(queue.to_string()).filter(|queue| !queue.is_empty()),
            tasks,
            gang: record.gang().is_some(),
            resources: record.request().clone(),
            ..JobSpec::default()
        };
        if let Some(job) = self.gang_jobs(record).next().filter(|job| job.groups.len() > 1) {
            (spec.tasks, spec.resources) = (JobSpec::default().tasks, Default::default());
            describe_tasks(&job.groups, true, &mut spec);
        } else if let Some((id, tracked)) = self.pods_of(record).next() {
            spec.resources = sighting(id, tracked, &self.jobs).request.clone();
        }
        Some(spec)
    }

    /// One for each pod that is or was bound, and one for each seat that is kept.
    pub(crate) fn attempts(&self, id: JobId) -> Vec<Attempt> {
        let Some(record) = self.record_of(id) else { return Vec::new() };
        let mut attempts = Vec::from_iter(record.ended_attempts().cloned());
        attempts.extend(self.pods_of(record).filter_map(|(id, tracked)| {
            let on_trial = self.standing(tracked).on_trial;
            Some(Attempt { on_trial, ..self.records().attempt_of(id)? })
        }));
        attempts.sort_by_key(|attempt| (attempt.task, attempt.attempt));
        let mut next = attempts.last().map_or(0, |last| last.task + 1)..;
        for job in self.gang_jobs(record) {
            let kept = job.seats.iter().filter(|seat| seat.taker == Taker::Awaited);
            attempts.extend(kept.zip(&mut next).map(|(seat, task)| Attempt {
                message: Some("kept for a pod to come".to_owned()),
                on_trial: job.on_trial,
                ..running_attempt(task, 1, seat.node.clone(), job.started.unwrap_or(self.now))
            }));
        }
        attempts
    }

    pub(crate) fn why(&mut self, id: JobId) -> Option<Explanation> {
        let record = self.record_of(id)?;
        let (JobSummary { state, message, .. }, waits) = (record.summary(None), self.waits(record));
        let gang = self.pods_of(record).find_map(|(_, tracked)| tracked.gang.as_ref());
        let damage = gang.and_then(|gang| self.explain_damage(gang));
        let mut evicted = self.attempts(id);
        evicted.retain(|attempt| attempt.eviction.is_some());
        evicted.sort_by_key(|it| std::cmp::Reverse(it.eviction.as_ref().map(|by| by.time)));
        let evicted_earlier = evicted.len().saturating_sub(EVICTIONS_EXPLAINED) as u64;
        evicted.truncate(EVICTIONS_EXPLAINED);
        let mut why = Why::default();
        for wait in waits {
            match wait {
                Wait::Other(reason) => why.reasons.push(reason),
                Wait::Engine(job) => self.add_why_of_engine(job, &mut why),
            }
        }
        why.reasons.splice(..0, damage);
        Some(Explanation { state, why, evicted, evicted_earlier, message })
    }

    fn add_why_of_engine(&mut self, job: JobId, why: &mut Why) {
        let Some(own) = self.engine.why(self.now, job) else { return };
        let protected = self.protection(job).map(|it| it.reason(self.jobs[&job].forces_from));
        if why.reasons.is_empty() {
            why.funnel = own.funnel.map(|funnel| self.with_shown_ids(&funnel));
            why.latest_start = own.latest_start;
            // The estimate would count on evictions that are not allowed.
            if protected.is_none() {
                why.estimated_start = self.engine.estimated_start(self.now, job);
            }
        }
        let reasons = own.reasons.into_iter().chain(protected).chain(self.explain_outnumbered(job));
        for Reason { code, message, remedy } in reasons {
            let [message, remedy] = [message, remedy].map(|text| self.with_shown_ids(&text));
            if why.reasons.iter().all(|earlier| earlier.message != message) {
                why.reasons.push(Reason { code, message, remedy });
            }
        }
    }
}

/// Of a pod that has its room. Its condition may still tell of its wait for that.
fn obstacle_on_seat(tracked: &Tracked) -> Option<Obstacle> {
    if let Some(error) = &tracked.last_error {
        return Some(Obstacle::new(ObstacleReason::SchedulerError, error));
    }
    let condition = tracked.pod.condition.as_ref()?;
    let reason = match &*condition.reason {
        "WaitingForVolumes" => ObstacleReason::WaitingForVolumes,
        "WaitingForDevices" => ObstacleReason::WaitingForDevices,
        _ => return None,
    };
    Some(Obstacle::new(reason, &condition.message))
}
