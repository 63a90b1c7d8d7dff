//! How much of a Kubernetes cluster a person sees. There a job is named `NAMESPACE/NAME`.
//!
//! Nodes, queues and job ids are common knowledge, since they explain every wait. The names of
//! another namespace's jobs and users are not.

use std::collections::BTreeSet;
use std::sync::Arc;

use allot_model::api::{Attempt, NumberedEvent};
use allot_model::{EventKind, EvictionReason, JobId, Name};

/// In place of a job's name, and of its user's.
const HIDDEN_JOB: &str = "another namespace's job";
const HIDDEN_USER: &str = "another user";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Sight {
    #[default]
    Everything,
    Namespaces(Arc<BTreeSet<Name>>),
}

/// What some namespaces have.
#[derive(Debug, Default)]
pub struct Belongings {
    /// Those that have not ended.
    pub jobs: BTreeSet<JobId>,
    pub users: BTreeSet<Name>,
}

impl Sight {
    pub fn covers(&self, namespace: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Namespaces(own) => own.contains(namespace),
        }
    }

    pub fn covers_job(&self, name: &str) -> bool {
        self.covers(name.split_once('/').map_or("", |(namespace, _)| namespace))
    }

    pub(crate) fn is_limited(&self) -> bool {
        *self != Self::Everything
    }

    pub(crate) fn namespaces(&self) -> Option<Vec<Name>> {
        match self {
            Self::Everything => None,
            Self::Namespaces(own) => Some(own.iter().cloned().collect()),
        }
    }

    /// Hides for whom they were evicted, where that is a job out of sight.
    pub(crate) fn hide_claimants(&self, attempts: &mut [Attempt]) {
        for eviction in attempts.iter_mut().filter_map(|attempt| attempt.eviction.as_mut()) {
            if eviction.reason != EvictionReason::Window && !self.covers_job(&eviction.name) {
                (eviction.name, eviction.user) = (HIDDEN_JOB.into(), Some(HIDDEN_USER.into()));
            }
        }
    }

    pub(crate) fn hide_claimant(&self, mut numbered: NumberedEvent) -> NumberedEvent {
        if let EventKind::Evicting { claimant, reason, .. } = &mut numbered.event.kind
            && *reason != EvictionReason::Window
            && !self.covers_job(claimant)
        {
            *claimant = HIDDEN_JOB.into();
        }
        numbered
    }
}
