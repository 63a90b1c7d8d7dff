//! The jobs that wait or run, and which of them run after which.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

use allot_model::{Awaited, Dependency, JobId, Time};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;

use super::JobKey;
use super::job::{Job, Owner, Phase};
use super::shape::Shape;
use crate::Rejection;
use crate::base::pool::Pool;
use crate::change::{Change, Changes};

#[derive(Debug, Clone, Default)]
pub(crate) struct Jobs {
    jobs: SlotMap<JobKey, Job>,
    keys: FxHashMap<JobId, JobKey>,
    shapes: Pool<Shape>,
    owners: Pool<Owner>,
    arrivals: u64,
    /// Each dependency of some job, paired with that job.
    dependents: BTreeSet<(Dependency, JobId)>,
    /// Those that go first, by arrival.
    going_first: BTreeSet<(u64, JobKey)>,
    /// The `not_before` of each job that has one.
    postponed: BTreeSet<(Time, JobKey)>,
    /// When each task that backs off returns. The job may have ended or shrunk since.
    back_offs: BTreeSet<(Time, JobKey, u32)>,
}

impl Index<JobKey> for Jobs {
    type Output = Job;

    fn index(&self, key: JobKey) -> &Job {
        &self.jobs[key]
    }
}

impl Jobs {
    pub(crate) fn get(&self, key: JobKey) -> Option<&Job> {
        self.jobs.get(key)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (JobKey, &Job)> {
        self.jobs.iter()
    }

    pub(crate) fn key_of(&self, id: JobId) -> Option<JobKey> {
        self.keys.get(&id).copied()
    }

    /// A job that is not final.
    pub(crate) fn live(&self, id: JobId) -> Result<JobKey, Rejection> {
        let is_live = |key: &JobKey| self.jobs[*key].phase != Phase::Cancelled;
        self.key_of(id).filter(is_live).ok_or(Rejection::UnknownJob(id))
    }

    pub(crate) fn going_first(&self) -> impl Iterator<Item = JobKey> {
        self.going_first.iter().map(|(_, key)| *key)
    }

    pub(crate) fn share_shape(&mut self, shape: Shape) -> Arc<Shape> {
        let bytes = shape.bytes();
        self.shapes.share(shape, bytes)
    }

    pub(crate) fn share_owner(&mut self, owner: Owner) -> Arc<Owner> {
        let bytes = size_of_val(&*owner.groups);
        self.owners.share(owner, bytes)
    }

    /// Gives the job the last place in the order of arrival.
    pub(crate) fn insert(&mut self, mut job: Job, changes: &mut Changes) -> JobKey {
        job.arrival = self.arrivals;
        self.arrivals += 1;
        let (id, not_before) = (job.id, job.not_before);
        self.dependents.extend(job.after.iter().map(|dependency| (*dependency, id)));
        let key = self.jobs.insert(job);
        self.keys.insert(id, key);
        if self.jobs[key].shape.goes_first {
            self.going_first.insert((self.jobs[key].arrival, key));
        }
        if not_before != Time::ZERO {
            self.postponed.insert((not_before, key));
        }
        changes.push(Change::JobChanged(key));
        key
    }

    pub(crate) fn change(&mut self, key: JobKey, changes: &mut Changes) -> &mut Job {
        changes.push(Change::JobChanged(key));
        &mut self.jobs[key]
    }

    pub(crate) fn remove(&mut self, key: JobKey, changes: &mut Changes) -> Option<Job> {
        self.drop_dependencies(key);
        let job = self.jobs.remove(key)?;
        self.keys.remove(&job.id);
        self.going_first.remove(&(job.arrival, key));
        self.postponed.remove(&(job.not_before, key));
        changes.push(Change::JobChanged(key));
        Some(job)
    }

    pub(crate) fn cancel(&mut self, key: JobKey, changes: &mut Changes) {
        self.drop_dependencies(key);
        self.change(key, changes).phase = Phase::Cancelled;
    }

    fn drop_dependencies(&mut self, key: JobKey) {
        let job = &mut self.jobs[key];
        for dependency in std::mem::take(&mut job.after) {
            self.dependents.remove(&(dependency, job.id));
        }
    }

    /// Takes one of the jobs that await such an end of `job`, and drops that dependency from it.
    pub(crate) fn take_dependent(
        &mut self,
        job: JobId,
        awaited: Awaited,
        changes: &mut Changes,
    ) -> Option<JobKey> {
        let dependency = Dependency { job, awaited };
        let range = (dependency, JobId(0))..=(dependency, JobId(u64::MAX));
        let &(_, dependent) = self.dependents.range(range).next()?;
        self.dependents.remove(&(dependency, dependent));
        let key = self.key_of(dependent)?;
        let after = &mut self.change(key, changes).after;
        if let Ok(at) = after.binary_search(&dependency) {
            after.remove(at);
        }
        Some(key)
    }

    /// Keeps a task that waits to run again from doing so before `until`.
    pub(crate) fn back_off(&mut self, key: JobKey, task: u32, until: Time, changes: &mut Changes) {
        if self.change(key, changes).tasks_of(task).back_off(task, until) {
            self.back_offs.insert((until, key, task));
        }
    }

    pub(crate) fn postpone(&mut self, key: JobKey, until: Time, now: Time, changes: &mut Changes) {
        let (job, until) =
            (self.change(key, changes), if until > now { until } else { Time::ZERO });
        let old = std::mem::replace(&mut job.not_before, until);
        if old != Time::ZERO {
            job.since = now;
            self.postponed.remove(&(old, key));
        }
        if until != Time::ZERO {
            self.postponed.insert((until, key));
        }
    }

    /// When a back-off or a wait for `not_before` next ends.
    pub(crate) fn next_return(&self) -> Option<Time> {
        let back_off = self.back_offs.first().map(|(until, ..)| *until);
        back_off.into_iter().chain(self.postponed.first().map(|(until, _)| *until)).min()
    }

    pub(crate) fn end_pauses(&mut self, now: Time, changes: &mut Changes) {
        while self.postponed.first().is_some_and(|(until, _)| *until <= now)
            && let Some((until, key)) = self.postponed.pop_first()
        {
            let job = self.change(key, changes);
            (job.not_before, job.since) = (Time::ZERO, job.since.max(until));
        }
        while self.back_offs.first().is_some_and(|(until, ..)| *until <= now)
            && let Some((_, key, task)) = self.back_offs.pop_first()
        {
            if self.jobs.get_mut(key).is_some_and(|job| job.tasks_of(task).end_back_off(task)) {
                changes.push(Change::JobUnblocked(key));
            }
        }
    }

    pub(super) fn check_invariants(&self) {
        assert_eq!(self.keys.len(), self.jobs.len(), "jobs by id");
        let mut dependents = BTreeSet::new();
        for (key, job) in &self.jobs {
            assert_eq!(self.key_of(job.id), Some(key), "jobs by id");
            dependents.extend(job.after.iter().map(|dependency| (*dependency, job.id)));
            for (task, until) in job.groups.iter().flat_map(|tasks| tasks.backing_off()) {
                assert!(self.back_offs.contains(&(until, key, task)), "a back-off never ends");
            }
        }
        assert_eq!(self.dependents, dependents);
        let first = self.jobs.iter().filter(|(_, job)| job.shape.goes_first);
        assert_eq!(self.going_first, first.map(|(key, job)| (job.arrival, key)).collect());
        let times = self.jobs.iter().map(|(key, job)| (job.not_before, key));
        assert_eq!(self.postponed, times.filter(|(until, _)| *until != Time::ZERO).collect());
    }
}
