//! Accepts the jobs of one request, all of them or none.

use std::collections::BTreeSet;

use allot_engine::{Input, Rejection};
use allot_model::api::{Error, ErrorCode};
use allot_model::{DryRun, Invalid, JobId, JobSpec, JobState, Span};
use allot_store::{Accepted, AcceptedJob, JobRecord, Launch, Receipt};

use super::jobs::{Job, dependency_failed};
use super::{Scheduler, refusal};
use crate::submission::{Dependency, Draft, PreparedSubmit, States};

/// A draft's dependencies as they stand now.
#[derive(Default)]
struct Unmet {
    open: Vec<JobId>,
    failed: Option<JobId>,
}

impl Scheduler {
    /// `None` if `states` is out of date. Only the answer for a single job has its
    /// [`Self::warning`].
    pub(crate) fn submit(
        &mut self,
        prepared: &PreparedSubmit,
        states: &States,
    ) -> Result<Option<Accepted>, Error> {
        let mut checked = Vec::new();
        for (index, draft) in prepared.drafts.iter().enumerate() {
            self.give_way();
            let Some(unmet) = self.unmet(draft, states) else { return Ok(None) };
            self.check_may_submit(index, &draft.spec)?;
            let id = self.next_job(index);
            let time_limit = self.engine.check(prepared.submission(id, &draft.spec, &unmet.open));
            let time_limit = time_limit.map_err(|rejection| refusal_of(index, rejection))?;
            checked.push((self.new_job(id, draft, prepared, &unmet.open, time_limit), unmet));
        }
        self.footprints.check(&prepared.by.user, checked.iter().map(|(job, _)| job.footprint))?;

        self.round.changes.counters.last_job += prepared.drafts.len() as u64;
        let (digest, environment) = &prepared.environment;
        self.round
            .changes
            .environments
            .entry(digest.clone())
            .or_insert_with(|| environment.clone());
        let (mut refused, mut entered) = (BTreeSet::new(), Vec::new());
        for (draft, (job, unmet)) in prepared.drafts.iter().zip(checked) {
            let id = job.record.summary.id;
            self.round.changes.launches.push((id, digest.clone(), job.launch.clone()));
            self.hold_job(job);
            // Each was checked alone, and together they may ask for more queues than there can be.
            if let Err(rejection) =
                self.input(Input::Submit(prepared.submission(id, &draft.spec, &unmet.open)))
            {
                self.fail_refused(id, &rejection);
                refused.insert(id);
            }
            entered.push((id, unmet));
        }
        // Cancel only once all are in the engine, so that it also cancels the jobs that follow
        // these.
        let mut answer = Accepted { jobs: Vec::new() };
        for (draft, (id, unmet)) in prepared.drafts.iter().zip(entered) {
            self.give_way();
            let failed = unmet.failed.or(unmet.open.into_iter().find(|job| refused.contains(job)));
            let mut warnings = Vec::new();
            if let Some(message) = failed.map(dependency_failed) {
                self.withdraw(id, message.clone());
                warnings.push(message);
            }
            if prepared.is_single() {
                warnings.extend(self.warning(id));
            }
            answer.jobs.push(AcceptedJob { id, name: draft.name.clone(), warnings });
        }
        self.save_receipt(prepared, &answer);
        Ok(Some(answer))
    }

    /// Stores the answer under the request's key if it has one, in place of any earlier answer.
    pub(crate) fn save_receipt(&mut self, prepared: &PreparedSubmit, answer: &Accepted) {
        if let Some((key, request)) = prepared.key.clone() {
            let (user, answer, created) = (prepared.by.user.clone(), answer.clone(), self.now);
            self.round.changes.receipts.push(Receipt { user, key, created, request, answer });
        }
    }

    /// Says so if today's cluster could never run the job.
    pub(crate) fn warning(&mut self, job: JobId) -> Option<String> {
        self.engine.warning(job)
    }

    pub(crate) fn dry_run(
        &mut self,
        prepared: &PreparedSubmit,
        index: usize,
        states: &States,
    ) -> Result<DryRun, Error> {
        let draft = &prepared.drafts[index];
        self.check_may_submit(index, &draft.spec)?;
        let unmet = self.unmet(draft, states).unwrap_or_default();
        let after: Vec<_> = unmet.open.into_iter().chain(unmet.failed).collect();
        let id = self.next_job(index);
        let submission = prepared.submission(id, &draft.spec, &after);
        self.engine.dry_run(self.now, submission).map_err(|rejection| refusal_of(index, rejection))
    }

    fn check_may_submit(&self, index: usize, spec: &JobSpec) -> Result<(), Error> {
        if spec.may_submit && !self.config.allows_may_submit() {
            let forbidden =
                Invalid::new("this cluster has `allow_may_submit: false`").at("may_submit");
            return Err(refusal_of(index, Rejection::Forbidden(forbidden)));
        }
        Ok(())
    }

    fn next_job(&self, index: usize) -> JobId {
        JobId(self.round.changes.counters.last_job + 1 + index as u64)
    }

    /// `None` if a job has settled since the store was read.
    fn unmet(&self, draft: &Draft, states: &States) -> Option<Unmet> {
        let mut unmet = Unmet::default();
        for dependency in &draft.after {
            let (id, state) = match *dependency {
                Dependency::Sibling(index) => (self.next_job(index), JobState::Pending),
                Dependency::Earlier(id) => match self.jobs.get(&id) {
                    Some(job) => (id, job.record.summary.state),
                    None => (id, *states.get(&id).filter(|state| state.is_final())?),
                },
            };
            match state {
                JobState::Succeeded => {}
                JobState::Pending | JobState::Running => unmet.open.push(id),
                JobState::Failed | JobState::Cancelled => unmet.failed = Some(id),
            }
        }
        Some(unmet)
    }

    fn new_job(
        &self,
        id: JobId,
        draft: &Draft,
        prepared: &PreparedSubmit,
        after: &[JobId],
        time_limit: Option<Span>,
    ) -> Job {
        let launch = Launch {
            user: prepared.by.user.clone(),
            groups: prepared.by.groups.clone(),
            by_admin: prepared.by.is_admin,
            spec: JobSpec { time_limit, ..draft.spec.clone() },
            after: after.to_vec(),
            environment: prepared.environment.0.clone(),
        };
        let (name, user) = (draft.name.clone(), prepared.by.user.clone());
        // The engine names its queue and partition when it accepts the job, and counts its tasks.
        let mut record = JobRecord::new(id, name, user, self.now);
        (record.summary.tasks, record.summary.priority) =
            (draft.spec.task_count(), draft.spec.priority);
        record.summary.parent = prepared.by.task.map(|task| task.job);
        Job::new(record, launch.pack(), &launch.spec)
    }

    fn fail_refused(&mut self, id: JobId, rejection: &Rejection) {
        let now = self.now;
        let Some(summary) = self.touch(id).map(|job| &mut job.record.summary) else { return };
        (summary.state, summary.ended, summary.exit_status) =
            (JobState::Failed, Some(now), Some(1));
        summary.message = Some(rejection.to_string());
    }
}

fn refusal_of(index: usize, rejection: Rejection) -> Error {
    let in_job = |invalid: Invalid| Error::from(invalid.at(format_args!("jobs[{index}]")));
    match rejection {
        Rejection::Invalid(invalid) => in_job(invalid),
        Rejection::Forbidden(invalid) => Error { code: ErrorCode::Forbidden, ..in_job(invalid) },
        other => refusal(other),
    }
}
