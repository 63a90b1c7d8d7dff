//! Accepts the jobs of one request, all of them or none.

use allot_engine::{Input, Rejection, Terms};
use allot_model::api::{Error, ErrorCode};
use allot_model::{
    Awaited, Dependency, DryRun, EventKind, Invalid, JobId, JobSpec, JobState, Milestone, TaskSet,
    When, fill_number,
};
use allot_store::{Accepted, AcceptedJob, JobRecord, Launch, Receipt};

use super::jobs::{Job, dependency_unmet};
use super::{Scheduler, refusal};
use crate::submission::{Draft, PreparedSubmit, States, Target, not_before};

/// A draft's dependencies as they stand now.
#[derive(Default)]
struct Unmet {
    open: Vec<Dependency>,
    /// These never will be met.
    missed: Vec<Dependency>,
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
            let Some(unmet) = self.unmet(prepared, draft, states) else { return Ok(None) };
            self.check_may_submit(index, &draft.spec)?;
            let id = self.next_job(draft.offset);
            let terms = self.engine.check(prepared.submission(id, draft, &unmet.open, self.now));
            let terms = terms.map_err(|rejection| refusal_of(index, rejection))?;
            checked.push((self.new_job(id, draft, prepared, &unmet, &terms), unmet));
        }
        self.footprints.check(&prepared.by.user, checked.iter().map(|(job, _)| job.footprint))?;

        self.round.changes.counters.last_job += prepared.id_count();
        let (digest, environment) = &prepared.environment;
        self.round
            .changes
            .environments
            .entry(digest.clone())
            .or_insert_with(|| environment.clone());
        let (mut refused, mut entered) = (Vec::new(), Vec::new());
        for (draft, (job, unmet)) in prepared.drafts.iter().zip(checked) {
            let id = job.record.summary.id;
            self.round.changes.launches.insert(id, (digest.clone(), job.launch.clone()));
            self.insert_job(job);
            // Each was checked alone, and together they may ask for more queues than there can be.
            if let Err(rejection) =
                self.input(Input::Submit(prepared.submission(id, draft, &unmet.open, self.now)))
            {
                self.fail_refused(id, &rejection);
                refused.push(id);
            } else if let Some(retry) = &draft.retry {
                self.record_event(
                    id,
                    EventKind::Retried { tasks: retry.tasks.clone(), of: retry.of },
                );
            }
            entered.push((id, unmet));
        }
        // Cancel only once all are in the engine, so that it also cancels the jobs that follow
        // these.
        for job in refused {
            self.inform(Input::Concluded { job, has_succeeded: false });
        }
        let mut answer = Accepted { jobs: Vec::new() };
        for (draft, (id, unmet)) in prepared.drafts.iter().zip(entered) {
            self.give_way();
            let mut warnings = self.advice(id, &draft.spec);
            if let Some(missed) = unmet.missed.last() {
                let message = dependency_unmet(missed.job, missed.awaited == Awaited::Failure);
                self.withdraw(id, message.clone());
                warnings.push(message);
            }
            let warning = if prepared.is_single() { self.warning(id) } else { None };
            let is_stranded = warning.is_some();
            warnings.splice(..0, warning);
            answer.jobs.push(AcceptedJob { id, name: draft.name.clone(), warnings, is_stranded });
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
        let unmet = self.unmet(prepared, draft, states).unwrap_or_default();
        let after: Vec<_> = unmet.open.into_iter().chain(unmet.missed).collect();
        let id = self.next_job(draft.offset);
        let submission = prepared.submission(id, draft, &after, self.now);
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

    fn next_job(&self, offset: u64) -> JobId {
        JobId(self.round.changes.counters.last_job + 1 + offset)
    }

    /// `None` if a job has settled since the store was read.
    fn unmet(&self, prepared: &PreparedSubmit, draft: &Draft, states: &States) -> Option<Unmet> {
        let mut unmet = Unmet::default();
        for (awaited, target) in &draft.after {
            let (job, known) = match *target {
                Target::Sibling(index) => {
                    let job = self.next_job(prepared.drafts[index].offset);
                    unmet.open.push(Dependency { job, awaited: *awaited });
                    continue;
                }
                Target::Earlier(id) => (id, self.jobs.get(&id).map(|job| &job.record)),
                Target::Named(_) => continue,
            };
            let state = match known {
                Some(record) => record.summary.state,
                None => *states.get(&job).filter(|state| state.is_final())?,
            };
            let dependency = Dependency { job, awaited: *awaited };
            if known.is_some_and(|record| record.is_open(*awaited)) {
                unmet.open.push(dependency);
            } else if !awaited.is_met(state == JobState::Succeeded) {
                unmet.missed.push(dependency);
            }
        }
        Some(unmet)
    }

    fn new_job(
        &self,
        id: JobId,
        draft: &Draft,
        prepared: &PreparedSubmit,
        unmet: &Unmet,
        terms: &Terms,
    ) -> Job {
        let [after, after_any, after_failure] = Awaited::ALL.map(|awaited| {
            let all = unmet.open.iter().chain(&unmet.missed);
            all.filter(|it| it.awaited == awaited).map(|it| it.job).collect()
        });
        let mut spec = terms.applied_to(&draft.spec);
        spec.not_before = spec.not_before.map(|_| When::At(not_before(&spec, self.now)));
        for text in spec.output.iter_mut().chain(&mut spec.errors).chain(&mut spec.wrapper) {
            *text = fill_number(text, "first_job", self.next_job(0).0);
        }
        let launch = Launch {
            user: prepared.by.user.clone(),
            groups: prepared.by.groups.clone(),
            by_admin: prepared.by.is_admin,
            spec,
            after,
            after_any,
            after_failure,
            only: draft.only().cloned(),
            asked_priority: None,
            environment: prepared.environment.0.clone(),
        };
        let (name, user) = (draft.name.clone(), prepared.by.user.clone());
        // The engine names its queue and partition when it accepts the job, and counts its tasks.
        let mut record = JobRecord::new(id, name, user, self.now);
        let summary = &mut record.summary;
        summary.tasks = launch.indexes().map_or(draft.spec.task_count(), TaskSet::len);
        (summary.priority, summary.is_held) = (draft.spec.priority, draft.spec.held);
        (summary.parent, summary.retry_of) = match &draft.retry {
            Some(retry) => (retry.parent, Some(retry.of)),
            None => (prepared.by.task.map(|task| task.job), None),
        };
        Job::new(record, launch.pack(), &launch)
    }

    fn fail_refused(&mut self, id: JobId, rejection: &Rejection) {
        let now = self.now;
        let Some(summary) = self.touch(id).map(|job| &mut job.record.summary) else { return };
        (summary.state, summary.ended, summary.exit_status) =
            (JobState::Failed, Some(now), Some(1));
        summary.message = Some(rejection.to_string());
        self.notify(id, Milestone::Failed);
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
