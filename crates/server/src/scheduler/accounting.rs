//! Keeps the events, the hours of use and the metrics in step with the engine's decisions.

use allot_engine::Decision;
use allot_model::api::AttemptState;
use allot_model::{
    AttemptId, CPU, Event, EventKind, GPU, JobId, JobSpec, MEMORY, Resources, Time, WHOLE,
};
use allot_store::{AttemptRecord, Holding};

use super::{Observation, Scheduler};

/// For each of a job's groups: its first task, and what each of its tasks holds.
pub(super) struct Demands(Box<[(u32, Demand)]>);

#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// This and `gpu` are in thousandths.
    pub(super) cpu: u64,
    pub(super) gpu: u64,
    /// In bytes.
    pub(super) memory: u64,
}

impl Demand {
    /// How many GPUs it has, in whole or in part.
    pub(super) fn devices(self) -> u64 {
        self.gpu.div_ceil(WHOLE)
    }
}

impl Demands {
    pub(super) fn of(spec: &JobSpec) -> Self {
        let mut next = 0;
        let group = |(tasks, asked): (u32, &Resources)| {
            let first = next;
            next = tasks.saturating_add(first);
            let [gpu, memory] = [GPU, MEMORY].map(|resource| asked.get(resource).unwrap_or(0));
            (first, Demand { cpu: asked.get(CPU).unwrap_or(WHOLE), gpu, memory })
        };
        Self(spec.demands().map(group).collect())
    }

    pub(super) fn of_task(&self, task: u32) -> Option<Demand> {
        self.0.iter().rfind(|(first, _)| *first <= task).map(|(_, demand)| *demand)
    }
}

impl Scheduler {
    pub(super) fn record_events(&mut self, decisions: &[Decision]) {
        let mut events = Vec::new();
        for decision in decisions {
            self.give_way();
            let name_of = |id: JobId| {
                self.jobs.get(&id).map(|job| job.record.summary.name.clone()).unwrap_or_default()
            };
            let (id, job) = (decision.job(), name_of(decision.job()));
            let event = |kind| Event { time: self.now, kind, job: job.clone(), id };
            events.extend(decision.events(name_of).map(event));
        }
        self.store_events(events);
    }

    /// For what befalls a job without a decision of the engine's.
    pub(super) fn record_event(&mut self, id: JobId, kind: EventKind) {
        let job = self.jobs.get(&id).map(|job| job.record.summary.name.clone()).unwrap_or_default();
        self.store_events(vec![Event { time: self.now, kind, job, id }]);
    }

    fn store_events(&mut self, events: Vec<Event>) {
        if events.is_empty() {
            return;
        }
        let first = self.round.changes.events.len();
        self.round.observations.push(Observation::Events(first..first + events.len()));
        self.round.changes.counters.last_event += events.len() as u64;
        self.round.changes.events.extend(events);
    }

    pub(super) fn account_for_start(&mut self, id: AttemptId, started: Time) {
        let (Some(holding), Some(job)) = (self.holding(id), self.jobs.get(&id.job)) else { return };
        if id.attempt == 1 {
            let (queue, waited) = (holding.queue.clone(), started - job.record.summary.submitted);
            self.round.observations.push(Observation::FirstStart { queue, waited });
        }
        self.round.changes.usage.begin(started, holding);
    }

    /// The attempt has run on since it was given up at `lost`.
    pub(super) fn account_for_adoption(&mut self, id: AttemptId, lost: Time) {
        if let Some(holding) = self.holding(id) {
            self.round.changes.usage.begin(lost, holding);
        }
    }

    pub(super) fn account_for_end(&mut self, id: AttemptId, attempt: &AttemptRecord) {
        let details = &attempt.details;
        let (Some(holding), Some(ended)) = (self.holding(id), details.ended) else { return };
        if let (AttemptState::Evicted, Some(eviction)) = (details.state, &details.eviction) {
            let (held, ran) = (holding.clone(), ended - details.started);
            self.round.observations.push(Observation::Eviction {
                held,
                reason: eviction.reason,
                ran,
            });
        }
        self.round.changes.usage.end(ended, holding);
    }

    /// Ends whatever the store counts as `held` beyond the attempts in the ledger.
    pub(super) fn reconcile_usage(&mut self, held: Vec<Holding>) {
        for holding in held {
            self.round.changes.usage.end(self.now, holding);
        }
        for holding in Vec::from_iter(self.attempts.keys().filter_map(|id| self.holding(*id))) {
            self.round.changes.usage.begin(self.now, holding);
        }
    }

    pub(super) fn holding(&self, id: AttemptId) -> Option<Holding> {
        let job = self.jobs.get(&id.job)?;
        let Demand { cpu, gpu, .. } = job.demands.of_task(id.task)?;
        let summary = &job.record.summary;
        Some(Holding { queue: summary.queue.clone(), user: summary.user.clone(), cpu, gpu })
    }
}
