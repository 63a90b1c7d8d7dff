//! A pod from its binding to its end, as one attempt of a task.

use allot_model::api::{Attempt, AttemptState, Eviction};
use allot_model::{EventKind, Name, Time};

use super::Sighting;
use crate::past::Holding;

pub(super) struct Run {
    pod: Name,
    task: u32,
    attempt: u32,
    node: Name,
    started: Time,
    is_leaving: bool,
    /// It may still be called off, until it `is_evicted`.
    eviction: Option<Box<Eviction>>,
    is_evicted: bool,
    pub(super) on_trial: bool,
    pub(super) holding: Option<Holding>,
}

impl Run {
    pub(super) fn new(
        seen: &Sighting<'_>,
        (task, attempt): (u32, u32),
        node: &Name,
        time: Time,
    ) -> Self {
        Self {
            pod: seen.pod.metadata.name.clone(),
            task,
            attempt,
            node: node.clone(),
            started: time,
            is_leaving: false,
            eviction: None,
            is_evicted: false,
            on_trial: seen.on_trial,
            holding: None,
        }
    }

    pub(super) fn pod(&self) -> &Name {
        &self.pod
    }

    /// Returns its task and attempt, the first time.
    pub(super) fn leave(&mut self) -> Option<(u32, u32)> {
        let was_leaving = std::mem::replace(&mut self.is_leaving, true);
        (!was_leaving).then_some((self.task, self.attempt))
    }

    pub(super) fn attempt(&self) -> Attempt {
        let is_stopping = self.is_leaving || self.is_evicted;
        Attempt {
            state: if is_stopping { AttemptState::Stopping } else { AttemptState::Running },
            message: Some(format!("pod {}", self.pod)),
            eviction: self.eviction.as_deref().filter(|_| self.is_evicted).cloned(),
            on_trial: self.on_trial,
            ..running_attempt(self.task, self.attempt, self.node.clone(), self.started)
        }
    }

    pub(super) fn start_event(&self) -> EventKind {
        let Self { task, attempt, on_trial, .. } = *self;
        EventKind::Started { task, attempt, node: self.node.clone(), gpus: Vec::new(), on_trial }
    }

    pub(super) fn plan_eviction(&mut self, eviction: Option<Eviction>) {
        if !self.is_evicted {
            self.eviction = eviction.map(Box::new);
        }
    }

    /// Returns the event, the first time.
    pub(super) fn confirm_eviction(&mut self, now: Time) -> Option<EventKind> {
        let eviction = self.eviction.as_mut().filter(|_| !self.is_evicted)?;
        (eviction.time, self.is_evicted) = (now, true);
        let (task, attempt, node) = (self.task, self.attempt, self.node.clone());
        let (claimant, reason) = (eviction.name.clone(), eviction.reason);
        Some(EventKind::Evicting { task, attempt, node, claimant, reason })
    }
}

/// With nothing in the fields that Kubernetes does not tell a scheduler.
pub(crate) fn running_attempt(task: u32, attempt: u32, node: Name, started: Time) -> Attempt {
    Attempt {
        task,
        attempt,
        node,
        gpus: Vec::new(),
        state: AttemptState::Running,
        started,
        ended: None,
        exit_code: None,
        signal: None,
        message: None,
        cpu_time: None,
        peak_memory: None,
        eviction: None,
        unenforced: Vec::new(),
        gpu_time: None,
        peak_gpu_memory: None,
        measured: None,
        time_limit: None,
        steps: 0,
        on_trial: false,
        stopped: false,
    }
}

pub(super) fn end_event(ended: &Attempt) -> Option<EventKind> {
    let (task, attempt, node) = (ended.task, ended.attempt, ended.node.clone());
    Some(match ended.state {
        AttemptState::Succeeded => EventKind::Finished { task, attempt, node },
        AttemptState::Failed => EventKind::Failed { task, attempt, node },
        AttemptState::TimedOut => EventKind::TimedOut { task, attempt, node },
        AttemptState::Lost => EventKind::Lost { task, attempt, node },
        AttemptState::Evicted => EventKind::Evicted { task, attempt, node },
        AttemptState::Cancelled | AttemptState::Running | AttemptState::Stopping => return None,
    })
}
