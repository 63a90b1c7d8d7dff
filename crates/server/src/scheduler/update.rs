//! Gives a job another priority, time limit, queue, cap, start time, name or comment.

use allot_api::Person;
use allot_engine::{Input, Requester, Submission, Update};
use allot_model::api::{Error, ErrorCode, NewTerms};
use allot_model::protocol::Order;
use allot_model::{AttemptId, EventKind, Invalid, JobId, Name, Span, TaskSet, Time, When};
use allot_store::Launch;

use super::decisions::Unknown;
use super::{Scheduler, refusal};
use crate::footprint::Footprint;
use crate::submission::{self, check_start};

impl Scheduler {
    pub(super) fn update(
        &mut self,
        by: &Person,
        job: JobId,
        tasks: Option<&TaskSet>,
        terms: &NewTerms,
    ) -> Result<(), Error> {
        if let Some(time_limit) = terms.time_limit {
            self.check_new_limit(by, job, tasks, time_limit)?;
        }
        let start = terms.not_before.map(|when| check_start(when).and(when.time(self.now)));
        let not_before = start.transpose().map_err(|error| error.at("not_before"))?;
        if let Some((tasks, time_limit)) = tasks.zip(terms.time_limit) {
            let attempts = self.running_among(job, Some(tasks))?;
            self.input(Input::Limit { job, tasks, time_limit }).map_err(refusal)?;
            for (attempt, _) in attempts {
                self.limit(attempt, time_limit);
            }
        } else {
            self.update_whole(by, job, terms, not_before)?;
        }
        let NewTerms { priority, time_limit, max_running, .. } = *terms;
        let moved = self.jobs.get(&job).filter(|_| terms.queue.is_some());
        let queue = moved.map(|job| job.record.summary.queue.clone());
        let tasks = tasks.cloned();
        self.record_event(
            job,
            EventKind::Updated { priority, time_limit, queue, max_running, not_before, tasks },
        );
        Ok(())
    }

    /// Only a queue's admins may raise the limit of a running task, since reservations count on it.
    fn check_new_limit(
        &self,
        by: &Person,
        id: JobId,
        tasks: Option<&TaskSet>,
        limit: Span,
    ) -> Result<(), Error> {
        let Some(job) = self.jobs.get(&id) else { return Ok(()) };
        let queue = &job.record.summary.queue;
        for (attempt, _) in self.running_among(id, tasks).unwrap_or_default() {
            self.check_control(attempt)?;
            let own = self.attempts.get(&attempt).and_then(|record| record.time_limit);
            let rises = own.or(job.time_limit).is_some_and(|old| limit > old);
            if rises && !by.administers(queue, &self.config) {
                let message = format!(
                    "job {id} is running, so only admins of `{queue}` may raise its time limit"
                );
                return Err(Error::new(ErrorCode::Forbidden, message));
            }
        }
        Ok(())
    }

    fn update_whole(
        &mut self,
        by: &Person,
        id: JobId,
        terms: &NewTerms,
        not_before: Option<Time>,
    ) -> Result<(), Error> {
        let Some(job) = self.jobs.get(&id) else { return Ok(()) };
        let (summary, old_limit) = (&job.record.summary, job.time_limit);
        let mut launch = job.launch.unpack().map_err(|error| Invalid::new(error.to_string()))?;
        let spec = &mut launch.spec;
        if terms.priority.is_some() {
            launch.asked_priority =
                (by.user != launch.user).then(|| launch.asked_priority.unwrap_or(spec.priority));
        }
        spec.priority = terms.priority.unwrap_or(spec.priority);
        spec.time_limit = terms.time_limit.or(spec.time_limit);
        // A job's wait counts from its `not_before`. So a time that has passed is ignored for a job
        // that was not postponed, or its wait would begin anew.
        let was_postponed = submission::not_before(spec, summary.submitted) > self.now;
        let not_before = not_before.filter(|time| was_postponed || *time > self.now);
        spec.not_before = not_before.map(|time| When::At(time.max(self.now))).or(spec.not_before);
        spec.name = terms.name.clone().or(spec.name.take());
        spec.comment = terms.comment.clone().or(spec.comment.take());
        if let Some(most) = terms.max_running {
            spec.max_running = Some(most).filter(|most| *most > 0);
        }
        let destination = terms.queue.as_ref().filter(|queue| **queue != *summary.queue);
        if let Some(queue) = destination {
            (spec.queue, spec.partition) =
                (Some(queue.clone()), Some(summary.partition.to_string()));
        }
        spec.validate()?;
        let groups = if by.user == launch.user { &by.groups } else { &launch.groups };
        let moved = destination.map(|_| Submission {
            groups,
            is_admin: by.is_admin,
            is_by_task: by.task.is_some(),
            takes_default_memory: false,
            ..Submission::new(id, &launch.user, &launch.spec)
        });
        let update = Update {
            by: Requester {
                user: &by.user,
                groups: &by.groups,
                is_admin: by.is_admin,
                is_task: by.task.is_some(),
            },
            priority: terms.priority,
            time_limit: terms.time_limit,
            max_running: terms.max_running.map(|_| launch.spec.max_running.unwrap_or(u32::MAX)),
            moved,
        };
        self.input(Input::Update(id, update)).map_err(refusal)?;
        if let Some(until) = not_before {
            self.inform(Input::Postpone { job: id, until });
        }

        if terms.name.is_some() {
            self.round.changes.renamed.push(id);
        }
        let Some(job) = self.touch(id) else { return Ok(()) };
        if let Some(name) = &terms.name {
            job.record.summary.name = name.as_str().into();
        }
        job.record.summary.priority = launch.spec.priority;
        launch.spec.time_limit = job.time_limit;
        let new_limit =
            job.time_limit.filter(|new| terms.time_limit.is_some() || Some(*new) != old_limit);
        if let Some(time_limit) = new_limit {
            let attempts = self.running_among(id, None).unwrap_or_default();
            for (attempt, _) in attempts {
                self.limit(attempt, time_limit);
            }
        }
        self.replace_launch(id, &launch);
        Ok(())
    }

    /// Records an update that the engine has made. Hours of use count toward the new queue from now on.
    pub(super) fn note_update(
        &mut self,
        id: JobId,
        queue: Name,
        time_limit: Option<Span>,
    ) -> Result<(), Unknown> {
        let attempts = self.running_among(id, None).unwrap_or_default();
        let holdings = |scheduler: &Self| {
            Vec::from_iter(attempts.iter().filter_map(|(attempt, _)| scheduler.holding(*attempt)))
        };
        let before = holdings(self);
        if self.jobs.get(&id).is_some_and(|job| job.record.summary.queue != queue) {
            for (attempt, _) in &attempts {
                self.give_way();
                self.save_measures(*attempt);
            }
        }
        let job = self.touch_known(id)?;
        (job.record.summary.queue, job.time_limit) = (queue, time_limit);
        for (old, new) in before.into_iter().zip(holdings(self)) {
            self.round.changes.usage.end(self.now, old);
            self.round.changes.usage.begin(self.now, new);
        }
        Ok(())
    }

    /// It is stored with the attempt, so that a node which is away hears of it on its return.
    pub(super) fn limit(&mut self, attempt: AttemptId, time_limit: Span) {
        let can_hear = self.check_control(attempt).is_ok();
        let Some(record) = self.attempts.get_mut(&attempt).filter(|_| can_hear) else { return };
        record.time_limit = Some(time_limit);
        self.round.changes.attempts.insert(attempt, record.clone());
        let node = record.details.node.clone();
        self.order(&node, Order::Limit { attempt, time_limit });
    }

    fn replace_launch(&mut self, id: JobId, launch: &Launch) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        self.footprints.remove(&launch.user, job.footprint);
        job.launch = launch.pack();
        job.footprint = Footprint::of(&launch.spec, job.launch.bytes());
        self.footprints.add(&launch.user, job.footprint);
        self.round.changes.launches.insert(id, (launch.environment.clone(), job.launch.clone()));
    }
}
