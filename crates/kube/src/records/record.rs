//! One job: a pod or a gang, with an attempt for each pod that was bound.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use allot_model::api::{Attempt, AttemptState, JobSummary};
use allot_model::{EventKind, JobId, JobState, Name, Resources, TaskCounts, Time};

use super::run::{Run, end_event};
use super::{Outcome, Sighting};
use crate::names::{PodId, job_name};

/// A gang forgets the oldest beyond so many that have ended. Its counts stay true.
const MAX_ATTEMPTS: usize = 1000;
/// A pod may name any number, and its record outlasts it.
const MAX_RESOURCES: usize = 32;

pub(crate) struct Record {
    id: JobId,
    name: Name,
    namespace: Name,
    gang: Option<Name>,
    /// This, `priority` and `request` are those of its oldest pod.
    place: Option<Place>,
    priority: i32,
    request: Resources,
    submitted: Time,
    started: Option<Time>,
    end: Option<Box<End>>,
    /// Those that have not ended.
    pods: BTreeSet<PodId>,
    /// How many of them are bound.
    running: u32,
    /// How many tasks have had a pod, and how many of them have succeeded.
    tasks: u32,
    succeeded: u32,
    /// The tasks whose pods are leaving or have not succeeded. The next pods to be bound take them.
    vacant: BTreeMap<u32, Vacancy>,
    /// Of the last pod that ended unbound.
    unbound: Option<Box<Outcome>>,
    /// Those that have ended, each with its pod's name.
    attempts: VecDeque<(Name, Attempt)>,
}

#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub(crate) queue: Name,
    pub(crate) partition: Name,
    pub(crate) user: Name,
}

struct Vacancy {
    attempt: u32,
    /// Absent while the pod is leaving.
    outcome: Option<Box<Outcome>>,
}

struct End {
    time: Time,
    state: JobState,
    exit_status: Option<i32>,
    message: Option<String>,
}

impl Record {
    pub(super) fn new(id: JobId, Sighting { pod, gang, .. }: &Sighting<'_>) -> Self {
        let namespace = pod.metadata.namespace.clone();
        Self {
            id,
            name: job_name(&namespace, gang.unwrap_or(&pod.metadata.name)).into(),
            namespace,
            gang: gang.cloned(),
            place: None,
            priority: pod.priority,
            request: pod.request.iter().take(MAX_RESOURCES).collect(),
            submitted: pod.age().0,
            started: None,
            end: None,
            pods: BTreeSet::new(),
            running: 0,
            tasks: 0,
            succeeded: 0,
            vacant: BTreeMap::new(),
            unbound: None,
            attempts: VecDeque::new(),
        }
    }

    pub(crate) fn id(&self) -> JobId {
        self.id
    }

    pub(crate) fn name(&self) -> &Name {
        &self.name
    }

    pub(crate) fn namespace(&self) -> &Name {
        &self.namespace
    }

    pub(crate) fn gang(&self) -> Option<&Name> {
        self.gang.as_ref()
    }

    pub(crate) fn request(&self) -> &Resources {
        &self.request
    }

    pub(crate) fn pods(&self) -> &BTreeSet<PodId> {
        &self.pods
    }

    pub(crate) fn ended(&self) -> Option<Time> {
        self.end.as_ref().map(|end| end.time)
    }

    pub(crate) fn ended_attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().map(|(_, attempt)| attempt)
    }

    pub(crate) fn has_had(&self, pod: &str) -> bool {
        self.attempts.iter().any(|(name, _)| &**name == pod)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.state == JobState::Cancelled)
    }

    pub(super) fn size(&self) -> usize {
        1 + self.attempts.len()
    }

    /// `place` is where it stands now, if that is known.
    pub(crate) fn summary(&self, place: Option<Place>) -> JobSummary {
        let (queue, partition, user) = match place.or_else(|| self.place.clone()) {
            Some(Place { queue, partition, user }) => (queue, partition, user),
            None => (Name::default(), Name::default(), self.namespace.clone()),
        };
        let (running, succeeded) = (self.running, self.succeeded);
        let waiting = self.pods.len() as u32 - running;
        // A pod that waits will take a vacant task, if there is one.
        let failed = (self.failures().count() as u32).saturating_sub(waiting);
        let added = waiting.saturating_sub(self.vacant.len() as u32);
        let live = if running > 0 { JobState::Running } else { JobState::Pending };
        let end = self.end.as_deref();
        JobSummary {
            queue,
            partition,
            state: end.map_or(live, |end| end.state),
            tasks: self.tasks.saturating_add(added).max(1),
            counts: TaskCounts { waiting, running, succeeded, failed },
            started: self.started,
            ended: self.ended(),
            exit_status: end.and_then(|end| end.exit_status),
            message: end.and_then(|end| end.message.clone()),
            ..JobSummary::new(self.id, self.name.clone(), user, self.priority, self.submitted)
        }
    }

    /// Of the tasks that no pod has taken since.
    fn failures(&self) -> impl Iterator<Item = &Outcome> {
        let outcomes = self.vacant.values().filter_map(|task| task.outcome.as_deref());
        outcomes.filter(|outcome| outcome.state != AttemptState::Cancelled)
    }

    pub(super) fn add(&mut self, seen: &Sighting<'_>) {
        self.pods.insert(seen.id);
        self.submitted = self.submitted.min(seen.pod.age().0);
    }

    pub(super) fn follow(&mut self, seen: &Sighting<'_>) {
        if seen.place.is_some() && (self.place.is_none() || self.pods.first() == Some(&seen.id)) {
            self.place.clone_from(&seen.place);
        }
    }

    pub(super) fn start(&mut self, seen: &Sighting<'_>, node: &Name, time: Time) -> Run {
        let (task, attempt) = match self.vacant.pop_first() {
            Some((task, Vacancy { attempt, .. })) => (task, attempt.saturating_add(1)),
            None => (self.tasks, 1),
        };
        self.tasks = self.tasks.max(task.saturating_add(1));
        self.running += 1;
        self.started.get_or_insert(time);
        Run::new(seen, (task, attempt), node, time)
    }

    /// A controller may replace a pod as soon as its deletion has begun.
    pub(super) fn vacate(&mut self, run: &mut Run) {
        if let Some((task, attempt)) = run.leave() {
            self.vacant.insert(task, Vacancy { attempt, outcome: None });
        }
    }

    /// Returns the event, if its end has one of its own.
    pub(super) fn finish(
        &mut self,
        pod: PodId,
        mut run: Run,
        mut outcome: Outcome,
        time: Time,
    ) -> Option<EventKind> {
        self.pods.remove(&pod);
        self.running -= 1;
        let mut attempt = run.attempt();
        if let Some(eviction) = &attempt.eviction {
            (outcome.state, outcome.cause) = (AttemptState::Evicted, Some(eviction.remark()));
        }
        (attempt.state, attempt.exit_code) = (outcome.state, outcome.exit_code);
        attempt.stopped = outcome.stopped && attempt.eviction.is_none();
        attempt.ended = Some(time);
        let told = outcome.cause.as_ref().map(|cause| format!("pod {}: {cause}", run.pod()));
        attempt.message = told.clone().or(attempt.message);
        if self.gang.is_some() {
            outcome.cause = told;
        }
        if outcome.state == AttemptState::Succeeded {
            self.succeeded = self.succeeded.saturating_add(1);
        } else {
            self.vacate(&mut run);
            let vacancy = self.vacant.get_mut(&attempt.task);
            if let Some(vacancy) = vacancy.filter(|it| it.attempt == attempt.attempt) {
                vacancy.outcome = Some(Box::new(outcome));
            }
        }
        if self.attempts.len() == MAX_ATTEMPTS {
            self.attempts.pop_front();
        }
        let event = end_event(&attempt);
        self.attempts.push_back((run.pod().clone(), attempt));
        event
    }

    /// With no outcome, the pod has only gone over to another job.
    pub(super) fn remove_unbound(&mut self, pod: PodId, outcome: Option<Outcome>) {
        self.pods.remove(&pod);
        self.unbound = outcome.map(Box::new).or(self.unbound.take());
    }

    /// Call this once it has no pods. Returns whether any pod has ended in it.
    pub(super) fn close(&mut self, time: Time) -> bool {
        let unbound = self.unbound.as_deref();
        let refused = unbound.filter(|outcome| outcome.state != AttemptState::Cancelled);
        let deleted = self.vacant.values().find_map(|task| task.outcome.as_deref()).or(unbound);
        let (state, exit_status, message) = match (self.failures().next().or(refused), deleted) {
            (Some(it), _) => (JobState::Failed, Some(it.exit_status()), it.cause.clone()),
            (None, Some(it)) if self.succeeded == 0 => {
                (JobState::Cancelled, None, it.cause.clone())
            }
            (None, None) if self.succeeded == 0 => return false,
            // Operators delete the workers of a launcher or a driver that has succeeded.
            (None, deleted) => {
                let message = deleted.map(|_| "some of its pods were deleted".to_owned());
                (JobState::Succeeded, Some(0), message)
            }
        };
        self.attempts.shrink_to_fit();
        // An annotation may have given the gang's name any length, and no pod is compared with it
        // any more. So the job's name, which is bounded, takes its place.
        self.gang = self.gang.as_ref().map(|_| self.name.clone());
        self.end = Some(Box::new(End { time, state, exit_status, message }));
        true
    }
}
