//! What clients ask of the scheduler about jobs.

use std::collections::{BTreeMap, BTreeSet};

use allot_api::Person;
use allot_engine::{Fate, Input, Rejection};
use allot_model::api::{Error, ErrorCode};
use allot_model::{
    DryRun, Invalid, JobId, JobSpec, JobState, Name, ReasonCode, Span, TaskCounts, Why,
};
use allot_store::{
    Accepted, AcceptedJob, AttemptRecord, JobRecord, Launch, PackedLaunch, Receipt, StoredFate,
};

use super::accounting::Demands;
use super::launch_faults::LaunchFaults;
use super::nodes::Node;
use super::{Scheduler, refusal};
use crate::submission::{Dependency, Draft, Intake, States};

const MAX_JOBS_PER_USER: usize = 1_000_000;

pub(super) struct Job {
    pub(super) record: JobRecord,
    pub(super) launch: PackedLaunch,
    pub(super) is_gang: bool,
    pub(super) demands: Demands,
    /// Retries used up, by each task that has used any and will run again.
    pub(super) failures: BTreeMap<u32, u32>,
    /// In a gang, where each task that has succeeded ran. It keeps its rank if the rest restart.
    pub(super) finished_on: BTreeMap<u32, Name>,
    /// Where its command was last seen to run.
    pub(super) launched_on: Option<Name>,
    pub(super) launch_faults: Option<Box<LaunchFaults>>,
}

impl Job {
    pub(super) fn new(record: JobRecord, launch: PackedLaunch, spec: &JobSpec) -> Self {
        let (failures, finished_on) = Default::default();
        Self {
            launched_on: None,
            launch_faults: None,
            record,
            launch,
            is_gang: spec.gang,
            demands: Demands::of(spec),
            failures,
            finished_on,
        }
    }

    /// A gang's tasks are tried together.
    pub(super) fn task_for_tries(&self, task: u32) -> u32 {
        if self.is_gang { 0 } else { task }
    }

    /// Keeps what later starts need to know of an attempt that has ended.
    pub(super) fn remember(&mut self, attempt: &AttemptRecord) {
        let task = attempt.details.task;
        match attempt.fate {
            Some(StoredFate(Fate::Succeeded)) if self.is_gang => {
                self.finished_on.insert(task, attempt.details.node.clone());
            }
            Some(StoredFate(Fate::Waiting | Fate::Dropped)) if attempt.failures > 0 => {
                self.failures.insert(task, attempt.failures);
            }
            _ => {}
        }
    }
}

/// A draft's dependencies as they stand now.
#[derive(Default)]
struct Unmet {
    open: Vec<JobId>,
    failed: Option<JobId>,
}

impl Scheduler {
    /// `None` if `states` is out of date.
    pub(crate) fn submit(
        &mut self,
        intake: &Intake,
        states: &States,
    ) -> Result<Option<Accepted>, Error> {
        let held = self.jobs_by_user.get(&intake.by.user).copied().unwrap_or(0);
        if held + intake.drafts.len() > MAX_JOBS_PER_USER {
            let message = format!("a user has at most {MAX_JOBS_PER_USER} unfinished jobs");
            return Err(Error::new(ErrorCode::LimitReached, message));
        }
        let mut checked = Vec::new();
        for (index, draft) in intake.drafts.iter().enumerate() {
            let Some(unmet) = self.unmet(draft, states) else { return Ok(None) };
            let id = self.next_job(index);
            let time_limit = self.engine.check(intake.submission(id, &draft.spec, &unmet.open));
            checked.push((
                id,
                unmet,
                time_limit.map_err(|rejection| refusal_of(index, rejection))?,
            ));
        }

        self.round.changes.counters.last_job += intake.drafts.len() as u64;
        let (digest, environment) = &intake.environment;
        self.round
            .changes
            .environments
            .entry(digest.clone())
            .or_insert_with(|| environment.clone());
        let mut refused = BTreeSet::new();
        for (draft, (id, unmet, time_limit)) in intake.drafts.iter().zip(&checked) {
            // Each was checked alone, and together they may ask for more queues than there can be.
            if let Err(rejection) = self.accept(*id, draft, intake, unmet.open.clone(), *time_limit)
            {
                self.fail_refused(*id, &rejection);
                refused.insert(*id);
            }
        }
        // Only now, so that the engine passes each cancellation on to the jobs that follow.
        let mut answer = Accepted { jobs: Vec::new() };
        for (draft, (id, unmet, _)) in intake.drafts.iter().zip(checked) {
            let failed = unmet.failed.or(unmet.open.into_iter().find(|job| refused.contains(job)));
            let warning = match failed.map(dependency_failed) {
                Some(message) => {
                    self.withdraw(id, message.clone());
                    Some(message)
                }
                None => self.engine.warning(id),
            };
            let warnings = warning.into_iter().collect();
            answer.jobs.push(AcceptedJob { id, name: draft.name.clone(), warnings });
        }
        if let Some((key, request)) = intake.key.clone() {
            let (user, answer) = (intake.by.user.clone(), answer.clone());
            self.round.changes.receipts.push(Receipt {
                user,
                key,
                created: self.now,
                request,
                answer,
            });
        }
        Ok(Some(answer))
    }

    pub(crate) fn dry_run(
        &mut self,
        intake: &Intake,
        index: usize,
        states: &States,
    ) -> Result<DryRun, Error> {
        let draft = &intake.drafts[index];
        let unmet = self.unmet(draft, states).unwrap_or_default();
        let after: Vec<_> = unmet.open.into_iter().chain(unmet.failed).collect();
        let id = self.next_job(index);
        let submission = intake.submission(id, &draft.spec, &after);
        self.engine.dry_run(self.now, submission).map_err(|rejection| refusal_of(index, rejection))
    }

    pub(crate) fn cancel(&mut self, by: &Person, id: JobId) -> Result<(), Error> {
        if self.withdraw(id, format!("cancelled by {}", by.user)) && !self.owns(by, id) {
            self.audit(by, format!("cancelled job {id}"));
        }
        Ok(())
    }

    pub(crate) fn scale(&mut self, by: &Person, id: JobId, tasks: u32) -> Result<(), Error> {
        self.input(Input::Scale { job: id, tasks }).map_err(refusal)?;
        if let Some(job) = self.touch(id) {
            job.record.summary.tasks = tasks;
        }
        if !self.owns(by, id) {
            self.audit(by, format!("scaled job {id} to {tasks} tasks"));
        }
        Ok(())
    }

    pub(crate) fn why(&mut self, job: JobId) -> Option<Why> {
        let mut why = self.engine.why(self.now, job)?;
        // The engine sees a node that is away or unfit only as one without slots.
        for reason in &mut why.reasons {
            if reason.code == ReasonCode::NoReadySlot && self.nodes.values().any(Node::is_troubled)
            {
                reason.remedy += "; `allot nodes` shows which nodes take no work, and why";
            }
        }
        Some(why)
    }

    pub(crate) fn reasons(&mut self, jobs: &[JobId]) -> Vec<Option<ReasonCode>> {
        self.engine.short_reasons(self.now, jobs)
    }

    /// Gives a job to be changed, and marks it to be stored.
    pub(super) fn touch(&mut self, id: JobId) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&id)?;
        self.touched.insert(id);
        Some(job)
    }

    pub(super) fn hold_job(&mut self, job: Job) {
        *self.jobs_by_user.entry(job.record.summary.user.clone()).or_default() += 1;
        self.jobs.insert(job.record.summary.id, Box::new(job));
    }

    /// Puts a job's record into the round. A job that has settled leaves memory with that.
    pub(super) fn save_job(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.record.ousted = self.engine.is_ousted(id);
        let (summary, mut agrees) = (&mut job.record.summary, true);
        if summary.state.is_final() {
            summary.counts.waiting = 0;
        } else {
            let engine = self.engine.task_counts(id);
            agrees = engine.is_some_and(|engine| engine.running == summary.counts.running);
            let engine = engine.unwrap_or(summary.counts);
            summary.counts = TaskCounts { running: summary.counts.running, ..engine };
            let runs = summary.counts.running > 0;
            summary.state = if runs { JobState::Running } else { JobState::Pending };
        }
        self.round.changes.jobs.insert(id, job.record.clone());
        if job.record.is_settled() {
            self.jobs_by_user
                .entry(job.record.summary.user.clone())
                .and_modify(|count| *count -= 1);
            self.jobs.remove(&id);
        }
        if !agrees {
            self.disagree(format!("it has not the same running tasks of job {id}"));
        }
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

    fn accept(
        &mut self,
        id: JobId,
        draft: &Draft,
        intake: &Intake,
        after: Vec<JobId>,
        time_limit: Option<Span>,
    ) -> Result<(), Rejection> {
        let launch = Launch {
            user: intake.by.user.clone(),
            groups: intake.by.groups.clone(),
            by_admin: intake.by.is_admin,
            spec: JobSpec { time_limit, ..draft.spec.clone() },
            after,
            environment: intake.environment.0.clone(),
        };
        let (name, user) = (draft.name.clone(), intake.by.user.clone());
        // The engine names its queue and partition when it accepts the job, and counts its tasks.
        let mut record = JobRecord::new(id, name, user, self.now);
        (record.summary.tasks, record.summary.priority) =
            (draft.spec.task_count(), draft.spec.priority);
        let packed = launch.pack();
        self.hold_job(Job::new(record, packed.clone(), &draft.spec));
        let accepted =
            self.input(Input::Submit(intake.submission(id, &launch.spec, &launch.after)));
        self.round.changes.launches.push((id, launch.environment, packed));
        accepted
    }

    fn fail_refused(&mut self, id: JobId, rejection: &Rejection) {
        let now = self.now;
        let Some(summary) = self.touch(id).map(|job| &mut job.record.summary) else { return };
        (summary.state, summary.ended, summary.exit_status) =
            (JobState::Failed, Some(now), Some(1));
        summary.message = Some(rejection.to_string());
    }

    /// Cancels a job, and says whether it was still there to cancel.
    pub(super) fn withdraw(&mut self, id: JobId, message: String) -> bool {
        let Some(job) = self.touch(id).filter(|job| !job.record.summary.state.is_final()) else {
            return false;
        };
        job.record.summary.message = Some(message);
        self.inform(Input::Cancel(id));
        true
    }

    fn owns(&self, person: &Person, id: JobId) -> bool {
        self.jobs.get(&id).is_some_and(|job| job.record.summary.user == person.user)
    }
}

pub(super) fn dependency_failed(dependency: JobId) -> String {
    format!("cancelled because job {dependency}, which it was to follow, did not succeed")
}

fn refusal_of(index: usize, rejection: Rejection) -> Error {
    let in_job = |invalid: Invalid| Error::from(invalid.at(format_args!("jobs[{index}]")));
    match rejection {
        Rejection::Invalid(invalid) => in_job(invalid),
        Rejection::Forbidden(invalid) => Error { code: ErrorCode::Forbidden, ..in_job(invalid) },
        other => refusal(other),
    }
}
