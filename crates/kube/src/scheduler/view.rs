//! Answers the read routes. A pod that is kept from the engine shows as a job too.

use std::collections::BTreeSet;

use allot_model::api::{
    Allocation, Attempt, AttemptState, Concern, Explanation, JobSummary, Node, WindowStatus,
};
use allot_model::{
    JobId, JobSpec, JobState, NodeState, QueueStatus, Reason, ReasonCode, UserStatus, Why,
};

use super::Scheduler;
use super::job_header::job_name;
use super::pods::{PodId, State, Tracked};
use super::report::{Obstacle, ObstacleReason};
use super::seats::Taker;
use super::task_list::describe_tasks;
use crate::object::Pod;

impl Obstacle {
    fn as_reason(&self) -> Reason {
        let code = match self.reason {
            ObstacleReason::SchedulingGated
            | ObstacleReason::WaitingForGang
            | ObstacleReason::WaitingForVolumes => ReasonCode::Dependency,
            _ => ReasonCode::Constraint,
        };
        Reason { code, message: self.message.clone(), remedy: String::new() }
    }
}

impl Scheduler {
    fn held(&self, id: JobId) -> Option<(&Pod, &Obstacle)> {
        let tracked = self.pods.get(&PodId(id.0))?;
        let State::Blocked(obstacle) = &tracked.state else { return None };
        Some((&tracked.pod, obstacle))
    }

    /// A pod's name stands for its gang, and that of a gang that is still gathering for its first pod.
    pub(crate) fn resolve_name(&self, name: &str) -> Option<String> {
        if self.jobs.values().any(|job| &*job.name == name) {
            return None;
        }
        let (namespace, own) = name.split_once('/')?;
        let gangs = self.gangs.iter().filter(|(key, _)| &*key.namespace == namespace);
        let mut members =
            gangs.flat_map(|(key, gang)| gang.members.iter().map(move |id| (key, id)));
        members.find_map(|(gang, id)| {
            let Tracked { pod, state, .. } = &*self.pods[id];
            match state {
                State::Waiting(job) | State::Seated { job, .. } if &*pod.metadata.name == own => {
                    Some(self.jobs[job].name.to_string())
                }
                State::Blocked(_) if &*gang.name == own => {
                    Some(job_name(namespace, &pod.metadata.name))
                }
                _ => None,
            }
        })
    }

    /// The summaries lack the engine's reasons, which cost more.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = JobSummary> {
        let held = self
            .awaiting_objects
            .iter()
            .map(|pod| JobId(pod.0))
            .filter(|id| self.held(*id).is_some());
        self.jobs.keys().copied().chain(held).filter_map(|id| {
            Some(JobSummary { allocation: self.allocation(id), ..self.summary(id)? })
        })
    }

    /// Only its nodes.
    fn allocation(&self, id: JobId) -> Option<Allocation> {
        let seats = self.jobs.get(&id)?.seats.iter().filter(|seat| seat.taker != Taker::Gone);
        let mut seen = BTreeSet::new();
        let nodes =
            Vec::from_iter(seats.map(|seat| &seat.node).filter(|node| seen.insert(*node)).cloned());
        (!nodes.is_empty()).then(|| Allocation { nodes, ..Allocation::default() })
    }

    pub(crate) fn add_reasons(&mut self, jobs: &mut [JobSummary]) {
        let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
        let reasons = self.engine.short_reasons(self.now, &ids);
        for (job, reason) in jobs.iter_mut().zip(reasons) {
            job.reason = job.reason.or(reason);
        }
    }

    pub(crate) fn summary(&self, id: JobId) -> Option<JobSummary> {
        if let Some((pod, obstacle)) = self.held(id) {
            let namespace = &pod.metadata.namespace;
            let name = job_name(namespace, &pod.metadata.name).into();
            let reason = Some(obstacle.as_reason().code);
            return Some(JobSummary {
                reason,
                ..JobSummary::new(id, name, namespace.clone(), pod.priority, pod.age().0)
            });
        }
        let job = self.jobs.get(&id)?;
        Some(JobSummary {
            queue: job.route.queue.clone(),
            partition: job.route.partition.clone(),
            state: job.started.map_or(JobState::Pending, |_| JobState::Running),
            tasks: job.groups.iter().map(|group| group.count).sum(),
            counts: self.engine.task_counts(id)?,
            started: job.started,
            ..JobSummary::new(id, job.name.clone(), job.user.clone(), job.priority, job.submitted)
        })
    }

    pub(crate) fn spec(&self, id: JobId) -> Option<JobSpec> {
        let JobSummary { name, priority, .. } = self.summary(id)?;
        let mut spec = JobSpec { name: Some(name.to_string()), priority, ..JobSpec::default() };
        if let Some(job) = self.jobs.get(&id) {
            spec.queue = Some(job.route.queue.to_string());
            describe_tasks(&job.groups, job.gang.is_some(), &mut spec);
        } else {
            spec.resources = self.held(id)?.0.request.clone();
        }
        Some(spec)
    }

    /// One for each seat that is taken or kept, with its pod's name as the message.
    pub(crate) fn attempts(&self, id: JobId) -> Vec<Attempt> {
        let Some(job) = self.jobs.get(&id) else { return Vec::new() };
        let seats = job.seats.iter().filter(|seat| seat.taker != Taker::Gone);
        let attempts = seats.map(|seat| {
            let tracked = seat.pod().map(|pod| &self.pods[&pod]);
            let is_going = tracked.is_some_and(|tracked| tracked.is_going());
            let message = tracked.map(|tracked| format!("pod {}", tracked.pod.metadata.name));
            Attempt {
                steps: 0,
                on_trial: job.on_trial,
                time_limit: None,
                task: seat.attempt.task,
                attempt: seat.attempt.attempt,
                node: seat.node.clone(),
                gpus: Vec::new(),
                state: if is_going { AttemptState::Stopping } else { AttemptState::Running },
                started: job.started.unwrap_or(self.now),
                ended: None,
                exit_code: None,
                signal: None,
                message: Some(message.unwrap_or_else(|| "kept for a pod to come".to_owned())),
                cpu_time: None,
                peak_memory: None,
                eviction: None,
                unenforced: Vec::new(),
            }
        });
        attempts.collect()
    }

    pub(crate) fn why(&mut self, id: JobId) -> Option<Explanation> {
        let state = self.summary(id)?.state;
        let why = match self.held(id) {
            Some((_, obstacle)) => Why { reasons: vec![obstacle.as_reason()], ..Why::default() },
            None => Why {
                estimated_start: self.engine.estimated_start(self.now, id),
                ..self.engine.why(self.now, id)?
            },
        };
        Some(Explanation { state, why, evicted: Vec::new(), message: None })
    }

    pub(crate) fn queues(&self) -> Vec<QueueStatus> {
        self.engine.queues(self.now)
    }

    pub(crate) fn user_statuses(&self) -> Vec<UserStatus> {
        self.engine.users(self.now)
    }

    pub(crate) fn windows(&self) -> Vec<WindowStatus> {
        let windows = self.engine.windows(self.now).cloned();
        windows
            .map(|window| WindowStatus { effect: self.engine.window_effect(&window), window })
            .collect()
    }

    pub(crate) fn advice(&mut self) -> Vec<Concern> {
        self.engine.concerns(self.now)
    }

    /// Taints and cordons are the rules' matter, so the engine does not show them.
    pub(crate) fn nodes(&self) -> Vec<Node> {
        let (statuses, rules) = (self.engine.nodes(), self.rules.lock());
        let nodes = statuses.into_iter().filter_map(|mut status| {
            let node = rules.nodes.get(&status.spec.name)?;
            status.spec.taints = node.own_taints().iter().map(|taint| taint.key.clone()).collect();
            status.state = match (node.is_ready, node.is_cordoned) {
                (false, _) => NodeState::Down,
                (true, true) => NodeState::Draining,
                (true, false) => NodeState::Up,
            };
            let (problems, version, capabilities, drain) = Default::default();
            let (connected, notes, unenforced) = (node.is_ready, Vec::new(), Vec::new());
            Some(Node {
                status,
                connected,
                problems,
                notes,
                unenforced,
                version,
                capabilities,
                drain,
            })
        });
        nodes.collect()
    }
}
