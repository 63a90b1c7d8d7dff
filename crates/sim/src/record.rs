//! What has become of one job.

use allot_engine::Terms;
use allot_model::{CPU, JobSpec, JobState, Name, Resources, Span, Time, WHOLE};

/// Where a job stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Stage {
    /// It has yet to arrive.
    #[default]
    Expected,
    Rejected(String),
    /// It waits or runs.
    Accepted,
    Ended(JobState, Time),
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Record {
    pub(crate) stage: Stage,
    pub(crate) place: Option<Place>,
    /// Of a rejected job: the queue that it would have gone to, or else the one that it asked for.
    pub(crate) missed_queue: Option<Name>,
    pub(crate) terms: Terms,
    pub(crate) is_held: bool,
    /// How many of its dependencies are open.
    pub(crate) awaited: usize,
    /// When it arrived, or was last freed from a dependency, a hold or its `not_before`. Its wait
    /// counts from then.
    pub(crate) ready: Time,
    /// Its tasks that count as waiting in the gauges.
    pub(crate) waiting: u32,
    pub(crate) first_start: Option<Time>,
    pub(crate) evictions: u64,
    /// For each of its groups.
    work: Vec<TaskTime>,
}

/// Where a job was accepted.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub(crate) queue: Name,
    pub(crate) partition: Name,
}

/// Milliseconds, summed over tasks.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct TaskTime {
    pub(crate) busy: u128,
    /// The part of `busy` that has to be done again.
    pub(crate) lost: u128,
}

impl Record {
    pub(crate) fn charge(&mut self, group: usize, ran: Span, is_lost: bool) {
        self.work.resize(self.work.len().max(group + 1), TaskTime::default());
        self.work[group].busy += u128::from(ran.milliseconds());
        if is_lost {
            self.work[group].lost += u128::from(ran.milliseconds());
        }
    }

    /// What a task of each of its groups holds.
    pub(crate) fn demands<'a>(&'a self, spec: &'a JobSpec) -> impl Iterator<Item = &'a Resources> {
        let written = spec.demands().enumerate();
        written.map(|(group, (_, asked))| self.terms.resources.get(group).unwrap_or(asked))
    }

    pub(crate) fn work(&self) -> &[TaskTime] {
        &self.work
    }

    pub(crate) fn wait(&self) -> Option<Span> {
        Some(self.first_start? - self.ready)
    }
}

/// The queues above `queue`, nearest first, without the root.
pub(crate) fn ancestors(queue: &str) -> impl Iterator<Item = &str> {
    queue.rmatch_indices('.').map(|(dot, _)| &queue[..dot])
}

/// What a task holds that asks for `resources`.
pub(crate) fn held(resources: &Resources) -> impl Iterator<Item = (&str, u64)> {
    let implied = resources.get(CPU).is_none().then_some((CPU, WHOLE));
    resources.iter().chain(implied)
}
