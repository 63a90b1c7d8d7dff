//! Carries out what the engine decides, and keeps the records and the events in step.

use allot_engine::{Decision, Ending, Steps, StopCause};
use allot_model::{Event, EventKind, JobId};

use super::Simulation;
use crate::record::{Place, Stage};
use crate::workload::index;

impl Simulation<'_> {
    /// Acts on one batch, and says whether the budget cut it short.
    pub(super) fn decide(&mut self, budget: Steps) -> bool {
        let batch = self.engine.schedule(self.now, budget);
        for decision in batch.decisions {
            let workload = self.workload;
            for kind in decision.events(|claimant| workload.job(claimant).name.clone()) {
                self.log(decision.job(), kind);
            }
            let job = decision.job();
            self.act(decision);
            self.gauge_backlog(job);
        }
        batch.unfinished
    }

    fn act(&mut self, decision: Decision) {
        let (now, job) = (self.now, self.workload.job(decision.job()));
        let record = &mut self.records[index(decision.job())];
        match decision {
            Decision::Accepted { queue, partition, terms, .. } => {
                record.terms = terms;
                (record.stage, record.place) = (Stage::Accepted, Some(Place { queue, partition }));
            }
            Decision::Start { tasks, .. } => {
                record.first_start.get_or_insert(now);
                let time_limit = record.terms.time_limit;
                self.obstacles = None;
                for attempt in tasks.into_iter().map(|task| task.attempt) {
                    let is_room = job.spec.first_only && attempt.task > 0;
                    let runtime = job.runtime(attempt.task).filter(|_| !is_room);
                    self.machines.start(now, attempt, runtime, time_limit.filter(|_| !is_room));
                    self.gauge_task(attempt, 1);
                }
            }
            Decision::Stop { attempt, cause: StopCause::Evicted { .. }, grace, .. } => {
                self.machines.stop(attempt, now + job.stops_after.unwrap_or(grace).min(grace));
            }
            Decision::Stop { attempt, .. } => self.machines.stop(attempt, now),
            Decision::End { attempt, ending, .. } => {
                let started = self.machines.forget(attempt).unwrap_or(now);
                let is_lost = matches!(ending, Ending::Evicted | Ending::Lost);
                record.charge(job.spec.group_of(attempt.task).0, now - started, is_lost);
                record.evictions += u64::from(ending == Ending::Evicted);
                self.gauge_task(attempt, -1);
            }
            Decision::Final { job, state, .. } => self.close(job, Stage::Ended(state, now)),
            Decision::Held { .. } => record.is_held = true,
            Decision::Unheld { .. } => {
                record.is_held = false;
                if record.first_start.is_none() {
                    record.ready = record.ready.max(now);
                }
            }
            // A simulation grants no ranges and updates no job.
            Decision::Follow { .. }
            | Decision::Updated { .. }
            | Decision::Promoted(_)
            | Decision::Reserved { .. }
            | Decision::Claimed { .. }
            | Decision::Released { .. } => {
                return;
            }
        }
        self.last_activity = now;
    }

    pub(super) fn close(&mut self, job: JobId, stage: Stage) {
        self.records[index(job)].stage = stage;
        self.jobs_over += 1;
        for dependant in self.dependants.remove(&job).into_iter().flatten() {
            let record = &mut self.records[index(dependant)];
            (record.awaited, record.ready) = (record.awaited - 1, record.ready.max(self.now));
            self.gauge_backlog(dependant);
        }
    }

    pub(super) fn log(&mut self, id: JobId, kind: EventKind) {
        let job = self.workload.job(id).name.clone();
        self.events.push(Event { time: self.now, kind, job, id });
    }
}
