//! Cancels, holds, releases, requeues and signals jobs, or some of their tasks.

use allot_api::Person;
use allot_engine::Input;
use allot_model::api::{Change, Error, ErrorCode, NewSignal, Refused};
use allot_model::protocol::Order;
use allot_model::{AttemptId, Capability, EventKind, JobId, Name, TaskSet};
use allot_store::AttemptRecord;

use super::{Scheduler, ending, refusal};

/// A job's record lists its held and cancelled tasks, and is written with each of its changes.
const MAX_STRETCHES_SET_ASIDE: usize = 100_000;
const JOBS_NAMED_IN_AUDIT: usize = 50;

impl Scheduler {
    /// Returns the jobs that were changed, and those that were refused. No task starts meanwhile.
    pub(crate) fn change_jobs(
        &mut self,
        by: &Person,
        jobs: Vec<JobId>,
        tasks: Option<&TaskSet>,
        change: &Change,
    ) -> (Vec<JobId>, Vec<Refused>) {
        let (mut changed, mut refused) = (Vec::new(), Vec::new());
        // Later jobs go first, so that none is cancelled merely for waiting on an earlier one.
        for job in jobs.into_iter().rev() {
            self.give_way();
            match self.change_job(by, job, tasks, change) {
                Ok(()) => changed.push(job),
                Err(error) => refused.push(Refused { job, error }),
            }
        }
        changed.reverse();
        self.audit_change(by, &changed, tasks, change);
        (changed, refused)
    }

    pub(crate) fn audit_change(
        &mut self,
        by: &Person,
        jobs: &[JobId],
        tasks: Option<&TaskSet>,
        change: &Change,
    ) {
        let named = Vec::from_iter(jobs.iter().take(JOBS_NAMED_IN_AUDIT).map(JobId::to_string));
        let jobs = match (jobs.len(), named.join(", ")) {
            (0, _) => return,
            (1, only) => format!("job {only}"),
            (..=JOBS_NAMED_IN_AUDIT, all) => format!("jobs {all}"),
            (count, first) => format!("jobs {first} and {} more", count - JOBS_NAMED_IN_AUDIT),
        };
        let what = match tasks {
            Some(tasks) => format!("tasks {} of {jobs}", ending::shorten(&tasks.to_string())),
            None => jobs,
        };
        let action = match change {
            Change::Cancel => format!("cancelled {what}"),
            Change::Hold => format!("held {what}"),
            Change::Release => format!("released {what}"),
            Change::Requeue => format!("requeued {what}"),
            Change::Retry => format!("retried {what}"),
            Change::Signal(signal) => format!("sent {} to {what}", signal.name),
            Change::Update(terms) => format!("gave {what} {}", ending::shorten(&terms.to_string())),
        };
        self.note_action(by.user.clone(), by.token, action);
    }

    fn change_job(
        &mut self,
        by: &Person,
        job: JobId,
        tasks: Option<&TaskSet>,
        change: &Change,
    ) -> Result<(), Error> {
        let live = self.jobs.get(&job).filter(|it| !it.record.summary.state.is_final());
        let record = &live.ok_or_else(|| conflict(format!("job {job} has ended")))?.record;
        let (summary, is_owner) = (&record.summary, record.summary.user == by.user);
        let set_aside = summary.held_tasks.iter().chain(&summary.cancelled_tasks);
        if tasks.is_some()
            && set_aside.map(TaskSet::stretches).sum::<usize>() > MAX_STRETCHES_SET_ASIDE
        {
            let message = format!(
                "job {job} has over {MAX_STRETCHES_SET_ASIDE} stretches of held or cancelled tasks"
            );
            return Err(Error::new(ErrorCode::LimitReached, message));
        }
        match (change, tasks) {
            (Change::Cancel, None) => _ = self.withdraw(job, format!("cancelled by {}", by.user)),
            (Change::Cancel, Some(tasks)) => self.cancel_tasks(by, job, tasks)?,
            (Change::Hold, _) => {
                self.input(Input::Hold { job, tasks }).map_err(refusal)?;
                if let Some(job) = self.touch(job) {
                    job.record.is_held_by_admin |= !is_owner;
                }
            }
            (Change::Release, _)
                if record.is_held_by_admin && !by.administers(&summary.queue, &self.config) =>
            {
                let message =
                    format!("an admin has held job {job}, so only an admin may release it");
                return Err(Error::new(ErrorCode::Forbidden, message));
            }
            (Change::Release, _) if !summary.is_held && summary.held_tasks.is_none() => {
                return Err(conflict(format!("job {job} is not held")));
            }
            (Change::Release, _) => self.input(Input::Release { job, tasks }).map_err(refusal)?,
            (Change::Requeue, _) => self.requeue(job, tasks)?,
            (Change::Signal(signal), _) => return self.signal(job, tasks, *signal),
            (Change::Update(terms), _) => self.update(by, job, tasks, terms)?,
            (Change::Retry, _) => return Err(conflict("a retry makes a new job".to_owned())),
        }
        self.note_set_aside(job);
        // Only a release lifts an admin's hold. If a cancel did, a retry would get round it.
        if *change == Change::Release
            && let Some(job) = self.touch(job)
        {
            let summary = &job.record.summary;
            job.record.is_held_by_admin &= summary.is_held || summary.held_tasks.is_some();
        }
        self.recall_ranges_of(job);
        Ok(())
    }

    /// Brings the record up to date at once, since the next change may come in the same round.
    pub(super) fn note_set_aside(&mut self, id: JobId) {
        if let Some((set_aside, job)) = self.engine.set_aside(id).zip(self.jobs.get_mut(&id)) {
            let (summary, some) =
                (&mut job.record.summary, |set: TaskSet| (!set.is_empty()).then_some(set));
            if std::mem::replace(&mut summary.is_held, set_aside.is_held) && !set_aside.is_held {
                job.record.released = Some(self.now);
            }
            (summary.held_tasks, summary.cancelled_tasks) =
                (some(set_aside.held), some(set_aside.cancelled));
            self.touched.insert(id);
        }
    }

    fn cancel_tasks(&mut self, by: &Person, job: JobId, tasks: &TaskSet) -> Result<(), Error> {
        self.engine.handle(self.now, Input::CancelTasks { job, tasks }).map_err(refusal)?;
        self.record_event(job, EventKind::TasksCancelled { tasks: tasks.clone() });
        if let Some(job) = self.touch(job) {
            let message = &mut job.record.summary.message;
            message.get_or_insert_with(|| format!("some tasks were cancelled by {}", by.user));
        }
        self.collect();
        Ok(())
    }

    fn requeue(&mut self, job: JobId, tasks: Option<&TaskSet>) -> Result<(), Error> {
        self.running_among(job, tasks)?;
        self.engine.handle(self.now, Input::Requeue { job, tasks }).map_err(refusal)?;
        self.record_event(job, EventKind::Requeued { tasks: tasks.cloned() });
        self.collect();
        Ok(())
    }

    /// A signal is not kept for a node that is away, since it could come at a very wrong time.
    fn signal(
        &mut self,
        job: JobId,
        tasks: Option<&TaskSet>,
        signal: NewSignal,
    ) -> Result<(), Error> {
        let attempts = self.running_among(job, tasks)?;
        for (attempt, node) in &attempts {
            self.check_control(*attempt)?;
            if self.nodes.get(node).is_none_or(|node| node.connection().is_none()) {
                let message = format!("node {node} is not connected, so job {job} got no signal");
                return Err(Error::new(ErrorCode::Unavailable, message));
            }
        }
        let (signal, audience) = (signal.name, signal.audience());
        for (attempt, node) in attempts {
            self.order(&node, Order::Signal { attempt, signal, audience });
        }
        self.record_event(job, EventKind::Signalled { signal, tasks: tasks.cloned() });
        Ok(())
    }

    /// The attempts of those tasks with their nodes, of which there has to be one.
    pub(super) fn running_among(
        &self,
        job: JobId,
        tasks: Option<&TaskSet>,
    ) -> Result<Vec<(AttemptId, Name)>, Error> {
        let is_chosen = |(id, _): &(&AttemptId, _)| tasks.is_none_or(|it| it.contains(id.task));
        let placed =
            |(id, record): (&AttemptId, &AttemptRecord)| (*id, record.details.node.clone());
        let found = Vec::from_iter(self.running_from(job, 0).filter(is_chosen).map(placed));
        let which = if tasks.is_some() { "none of those tasks" } else { "no task" };
        if found.is_empty() {
            Err(conflict(format!("job {job} has {which} running")))
        } else {
            Ok(found)
        }
    }

    /// Whether the attempt's node would heed a signal or a new time limit.
    pub(super) fn check_control(&self, id: AttemptId) -> Result<(), Error> {
        let Some(AttemptRecord { details, stamp, .. }) = self.attempts.get(&id) else {
            return Ok(());
        };
        let node = self.nodes.get(&details.node);
        // An attempt with no stamp is still in the hands of a keeper of the first release.
        if stamp.is_some() && node.is_some_and(|it| it.record.capabilities.has(Capability::Control))
        {
            return Ok(());
        }
        let message = format!(
            "task {} of job {} was started on {} by an agent that is too old for this",
            id.task, id.job, details.node
        );
        Err(Error::new(ErrorCode::Invalid, message))
    }
}

fn conflict(message: String) -> Error {
    Error::new(ErrorCode::Conflict, message)
}
