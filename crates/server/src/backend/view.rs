//! The routes that only read, and that any driver has.

use std::sync::Arc;

use allot_api::{
    Caller, Lines, Person, QueueReading, Samples, Sight, Submitter, View, no_such_job, off_runtime,
};
use allot_model::api::{
    Attempt, AttemptFilter, Concern, Error, ErrorCode, EventFilter, Explanation, JobFilter,
    JobMeasures, JobSummary, Node, NumberedEvent, QueueUsage, UsageFilter, WindowStatus,
};
use allot_model::{
    Config, ConfigDryRun, Entitlement, JobId, JobSpec, QueueStatus, Sample, Time, UserStatus,
    Window,
};
use allot_store::{Launch, Summary};

use super::Backend;
use crate::events::Cursor;
use crate::scheduler::Scheduler;
use crate::task_tokens;
use crate::term::{Term, unreadable};
use crate::{clock, measures, secret};

const EVICTIONS_EXPLAINED: u32 = 10;

impl View for Backend {
    fn health(&self) -> Result<(), Error> {
        self.term().map(drop)
    }

    async fn authenticate(&self, token: &str) -> Result<Caller, Error> {
        let (term, digest) = (self.term()?, secret::digest(allot_tls::secret(token)));
        let refuse = |message| Error::new(ErrorCode::Unauthenticated, message);
        // A server that was paused past its lease has not heard what another has revoked.
        if !term.lease.is_held() {
            return Err(Error::new(ErrorCode::Unavailable, "this server's lease is over"));
        }
        if token.starts_with(task_tokens::PREFIX) {
            let task = self.task_with(&term, token).await?.map(Caller::Person);
            return task
                .ok_or_else(|| refuse("a task's own token holds only while its attempt runs"));
        }
        if let Some(claim) = self.logins.read(allot_tls::secret(token)) {
            return term
                .roster
                .logged_in(claim, term.clock.now())
                .map(Caller::Person)
                .map_err(refuse);
        } else if let Some(found) = term.roster.bearer(&digest, term.clock.now()) {
            return found.map_err(refuse);
        }
        let node = term.store.node_with_credential(&digest).await.map_err(unreadable)?;
        node.map(Caller::Node).ok_or_else(|| refuse("this token is unknown, or has been revoked"))
    }

    async fn jobs(
        &self,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobSummary>, Error> {
        let term = self.term()?;
        let records = match filter.node.clone().filter(|_| !filter.includes_final()) {
            // The store would have to search every unfinished attempt of the cluster.
            Some(node) => {
                let ids = term.scheduler.read(move |scheduler| scheduler.jobs_on(&node)).await?;
                let rest = JobFilter { node: None, ..filter.clone() };
                term.store.jobs_among(ids, &rest, after, limit).await
            }
            None => term.store.jobs(filter, after, limit).await,
        };
        let mut jobs = term.summaries(records.map_err(unreadable)?).await?;
        term.add_present(&mut jobs).await?;
        Ok(jobs)
    }

    async fn job(&self, job: JobId) -> Result<JobSummary, Error> {
        let term = self.term()?;
        let mut jobs = term.summaries(vec![term.job(job).await?]).await?;
        let mut summary = jobs.pop().ok_or_else(|| no_such_job(job))?;
        if summary.counts.running > 0 {
            summary.measured = term.scheduler.read(move |it| it.measured(job)).await?;
        }
        Ok(summary)
    }

    async fn spec(&self, job: JobId) -> Result<JobSpec, Error> {
        Ok(self.launch(job).await?.spec)
    }

    async fn submitter(&self, job: JobId) -> Result<Submitter, Error> {
        let launch = self.launch(job).await?;
        Ok(Submitter {
            indexes: launch.indexes().cloned(),
            groups: launch.groups,
            is_admin: launch.by_admin,
        })
    }

    async fn attempts(
        &self,
        job: JobId,
        filter: &AttemptFilter,
        after: (u32, u32),
        limit: u32,
    ) -> Result<Vec<Attempt>, Error> {
        let term = self.term()?;
        let records =
            term.store.attempts_in(job, filter, after, limit).await.map_err(unreadable)?;
        measures::add_to_attempts(&term, job, records.into_iter().map(Attempt::from).collect())
            .await
    }

    async fn job_measures(&self, job: JobId, task: Option<u32>) -> Result<JobMeasures, Error> {
        measures::of_job(&*self.term()?, job, task).await
    }

    async fn queue_measures(&self) -> Result<Vec<QueueReading>, Error> {
        self.term()?.scheduler.read(|scheduler| scheduler.queue_measures()).await
    }

    async fn why(&self, job: JobId) -> Result<Explanation, Error> {
        let term = self.term()?;
        let Summary { state, message, .. } = term.job(job).await?.summary;
        let why = term.scheduler.read(move |scheduler| scheduler.why(job)).await?;
        let evicted = term.store.evictions(job, EVICTIONS_EXPLAINED).await.map_err(unreadable)?;
        let all = term.store.count_evictions(job).await.map_err(unreadable)?;
        let evicted_earlier = all.saturating_sub(EVICTIONS_EXPLAINED.into());
        let evicted = evicted.into_iter().map(Attempt::from).collect();
        Ok(Explanation { state, why: why.unwrap_or_default(), evicted, evicted_earlier, message })
    }

    async fn entitlements(&self, jobs: Vec<JobId>) -> Result<Vec<Entitlement>, Error> {
        self.term()?.scheduler.read_each(jobs, Scheduler::entitlement).await
    }

    async fn samples(&self) -> Result<Arc<Samples>, Error> {
        self.term()?.samples().await
    }

    async fn keep_sample(&self, sample: &Sample, is_lasting: bool) -> Result<(), Error> {
        self.term()?.keep_sample(sample, is_lasting).await
    }

    async fn queues(&self) -> Result<Vec<QueueStatus>, Error> {
        self.term()?.scheduler.read(|scheduler| scheduler.queues()).await
    }

    async fn user_statuses(&self) -> Result<Vec<UserStatus>, Error> {
        self.term()?.scheduler.read(|scheduler| scheduler.user_statuses()).await
    }

    async fn windows(&self) -> Result<Vec<WindowStatus>, Error> {
        let scheduler = &self.term()?.scheduler;
        let windows = scheduler.read(|scheduler| scheduler.windows()).await?;
        scheduler.read_each(windows, |scheduler, window| scheduler.window_status(window)).await
    }

    async fn ended_windows(&self) -> Result<Vec<Window>, Error> {
        let term = self.term()?;
        let (stored, now) = (term.store.windows().await.map_err(unreadable)?, term.clock.now());
        Ok(stored.into_iter().flatten().filter(|window| window.until <= now).collect())
    }

    async fn nodes(&self) -> Result<Vec<Node>, Error> {
        let scheduler = &self.term()?.scheduler;
        let statuses = scheduler.read(|scheduler| scheduler.node_statuses()).await?;
        let nodes = scheduler.read_each(statuses, |scheduler, status| scheduler.describe(status));
        Ok(nodes.await?.into_iter().flatten().collect())
    }

    fn config(&self) -> Result<Arc<Config>, Error> {
        Ok(self.term()?.config())
    }

    fn now(&self) -> Time {
        self.term().map_or_else(|_| clock::system_time(), |term| term.clock.now())
    }

    async fn concerns(&self) -> Result<Vec<Concern>, Error> {
        self.term()?.scheduler.read(|scheduler| scheduler.concerns()).await
    }

    async fn dry_run_config(&self, config: Config) -> Result<ConfigDryRun, Error> {
        let play =
            self.term()?.scheduler.read(|scheduler| scheduler.dry_run_config(config)).await?;
        off_runtime(play).await?
    }

    async fn advice(&self) -> Result<Vec<Concern>, Error> {
        self.term()?.scheduler.read(|scheduler| scheduler.waste()).await
    }

    async fn events(
        &self,
        _: &Sight,
        filter: EventFilter,
        limit: u32,
    ) -> Result<Vec<NumberedEvent>, Error> {
        Cursor::new(self.term()?, filter).await?.list(limit).await
    }

    async fn follow_events(
        &self,
        by: &Person,
        filter: EventFilter,
    ) -> Result<Lines<NumberedEvent>, Error> {
        let (term, permit) = (self.term()?, self.streams.admit(by.user.clone(), 1)?);
        Ok(permit.cover(term.clone(), Cursor::new(term, filter).await?.follow()))
    }

    async fn usage(&self, _: &Sight, filter: &UsageFilter) -> Result<Vec<QueueUsage>, Error> {
        measures::usage(&*self.term()?, filter).await
    }
}

impl Backend {
    /// `None` once the token's attempt has ended.
    async fn task_with(&self, term: &Term, token: &str) -> Result<Option<Person>, Error> {
        let Some((id, stamp)) = self.task_tokens.read(allot_tls::secret(token)) else {
            return Ok(None);
        };
        let task =
            term.scheduler.read(move |scheduler| scheduler.task_as_person(id, stamp)).await?;
        Ok(task.map(|task| term.roster.restrict_task(task)))
    }

    async fn launch(&self, job: JobId) -> Result<Launch, Error> {
        self.term()?.store.launch(job).await.map_err(unreadable)?.ok_or_else(|| no_such_job(job))
    }
}
