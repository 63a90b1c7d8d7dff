//! What clients ask of the scheduler about jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use allot_api::Person;
use allot_engine::{Fate, Input};
use allot_model::api::{Allocation, Error, JobSummary};
use allot_model::{
    CPU, Entitlement, GPU, JobId, JobState, Name, ReasonCode, Span, TaskCounts, TaskSet, Why,
};
use allot_store::{AttemptRecord, JobRecord, Launch, PackedLaunch, StoredFate};

use super::accounting::Demands;
use super::launch_faults::LaunchFaults;
use super::nodes::Node;
use super::notices::Wishes;
use super::pace::Pace;
use super::{Scheduler, refusal};
use crate::details::Live;
use crate::footprint::Footprint;

pub(super) struct Job {
    pub(super) record: JobRecord,
    pub(super) launch: PackedLaunch,
    pub(super) footprint: Footprint,
    pub(super) is_gang: bool,
    pub(super) has_image: bool,
    pub(super) time_limit: Option<Span>,
    /// The numbers of its tasks, unless they are all from 0 on.
    pub(super) indexes: Option<Box<TaskSet>>,
    pub(super) wishes: Option<Box<Wishes>>,
    /// A container takes longer to start than a task of a range runs. And if a range is lost, so is
    /// each of its tasks, which `restart: false` would turn into failures.
    pub(super) may_have_ranges: bool,
    pub(super) pace: Pace,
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
    pub(super) fn new(record: JobRecord, launch: PackedLaunch, unpacked: &Launch) -> Self {
        let spec = &unpacked.spec;
        let (failures, finished_on) = Default::default();
        Self {
            launched_on: None,
            launch_faults: None,
            footprint: Footprint::of(spec, launch.bytes()),
            record,
            launch,
            is_gang: spec.gang,
            has_image: spec.image.is_some(),
            may_have_ranges: !spec.gang
                && spec.image.is_none()
                && !spec.is_interactive()
                && spec.restart,
            time_limit: spec.time_limit,
            indexes: unpacked.indexes().cloned().map(Box::new),
            wishes: Wishes::of(&spec.notify),
            pace: Pace::default(),
            demands: Demands::of(spec),
            failures,
            finished_on,
        }
    }

    /// The numbers up to the job's next task count as begun too, so that a list with gaps still
    /// makes one range.
    pub(super) fn note_begun(&mut self, task: u32) {
        let next = self.indexes.as_ref().and_then(|indexes| indexes.first_from(task + 1));
        self.record.begun.insert(task..next.unwrap_or(task + 1));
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

impl Scheduler {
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
        self.recall_ranges_of(id);
        if !self.owns(by, id) {
            self.audit(by, format!("scaled job {id} to {tasks} tasks"));
        }
        Ok(())
    }

    pub(crate) fn why(&mut self, job: JobId) -> Option<Why> {
        let mut why = self.engine.why(self.now, job)?;
        if !why.reasons.is_empty() {
            why.estimated_start = self.engine.estimated_start(self.now, job);
        }
        let is_held_by_admin = self.jobs.get(&job).is_some_and(|job| job.record.is_held_by_admin);
        for reason in &mut why.reasons {
            if reason.code == ReasonCode::Held && is_held_by_admin {
                reason.remedy =
                    format!("an admin held it, so only an admin's `allot release {job}` will do");
            }
            // The engine sees a node that is away or unfit only as one without slots.
            let is_troubled = |node: &Node| node.is_troubled(self.moment);
            if reason.code == ReasonCode::NoReadySlot && self.nodes.values().any(is_troubled) {
                reason.remedy += "; `allot nodes` shows which nodes take no work, and why";
            }
        }
        Some(why)
    }

    pub(crate) fn reasons(&mut self, jobs: &[JobId]) -> Vec<Option<ReasonCode>> {
        self.engine.short_reasons(self.now, jobs)
    }

    pub(crate) fn entitlement(&mut self, job: JobId) -> Entitlement {
        self.engine.entitlement(job)
    }

    /// `None` if none of its tasks runs.
    pub(crate) fn allocation(&self, id: JobId) -> Option<Allocation> {
        let (job, mut seen) = (self.jobs.get(&id)?, BTreeSet::new());
        let (mut allocation, mut cpu, mut gpu) = (Allocation::default(), 0, 0);
        for (attempt, AttemptRecord { details, time_limit, .. }) in self.running_from(id, 0) {
            if seen.insert(&details.node) {
                allocation.nodes.push(details.node.clone());
            }
            let own = job.demands.of_task(attempt.task)?;
            (cpu, gpu) = (cpu + own.cpu, gpu + own.gpu);
            let deadline = time_limit.or(job.time_limit).map(|limit| details.started + limit);
            allocation.deadline = allocation.deadline.max(deadline);
        }
        allocation.resources =
            [(CPU, cpu), (GPU, gpu)].into_iter().filter(|(_, amount)| *amount > 0).collect();
        (!allocation.nodes.is_empty()).then_some(allocation)
    }

    /// Looks at `count` jobs. Gives those of `user`, and the last that it saw if there may be more.
    pub(crate) fn unsettled(
        &self,
        user: Option<&str>,
        after: JobId,
        count: usize,
    ) -> (Vec<JobId>, Option<JobId>) {
        let later = self.jobs.range((Bound::Excluded(after), Bound::Unbounded));
        let seen =
            Vec::from_iter(later.take_while(|(id, _)| **id <= self.last_saved_job).take(count));
        let is_theirs = |job: &Job| user.is_none_or(|user| *job.record.summary.user == *user);
        let theirs = seen.iter().filter(|(_, job)| is_theirs(job)).map(|(id, _)| **id);
        (theirs.collect(), seen.get(count - 1).map(|(id, _)| **id))
    }

    /// `None` for one that has settled.
    pub(crate) fn live(&mut self, jobs: &[JobId], is_brief: bool) -> Vec<Option<Live>> {
        let reasons = self.reasons(jobs);
        let live = |(&id, reason): (&JobId, Option<ReasonCode>)| {
            let job = self.jobs.get(&id)?;
            let running = Vec::from_iter(self.running_from(id, 0).map(|(_, attempt)| attempt));
            let followers = running.iter().map(|attempt| attempt.followers.clone()).collect();
            let mut summary = JobSummary::from(job.record.summary.clone());
            summary.reason = reason.filter(|_| summary.counts.waiting > 0);
            summary.allocation = running.first().and_then(|_| self.allocation(id));
            summary.measured = self.measured(id);
            let attempt = |record: &AttemptRecord| self.with_measures(id, record.clone().into());
            let is_plain = summary.tasks == 1 && !job.is_gang && job.indexes.is_none();
            Some(Live {
                summary,
                launch: (!(is_brief && is_plain)).then(|| job.launch.clone()),
                time_limit: job.time_limit,
                waiting: self.engine.waiting_tasks(id).union(&followers),
                running: running.into_iter().map(attempt).collect(),
                starts: job.record.starts,
            })
        };
        jobs.iter().zip(reasons).map(live).collect()
    }

    /// Gives a job to be changed, and marks it to be stored.
    pub(super) fn touch(&mut self, id: JobId) -> Option<&mut Job> {
        let job = self.jobs.get_mut(&id)?;
        self.touched.insert(id);
        Some(job)
    }

    pub(super) fn insert_job(&mut self, job: Job) {
        self.footprints.add(&job.record.summary.user, job.footprint);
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
            self.footprints.remove(&job.record.summary.user, job.footprint);
            self.jobs.remove(&id);
            self.close_series(id);
        }
        if !agrees {
            self.disagree(format!("it has not the same running tasks of job {id}"));
        }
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

pub(super) fn dependency_unmet(dependency: JobId, has_succeeded: bool) -> String {
    match has_succeeded {
        true => format!("cancelled because job {dependency}, whose failure it awaited, succeeded"),
        false => {
            format!("cancelled because job {dependency}, which it was to follow, did not succeed")
        }
    }
}
