//! What the read routes ask of the scheduler.

mod following;
mod turns;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use allot_api::{Belongings, Caller, Lines, Metrics, Person, Samples, Sight, View, no_such_job};
use allot_model::api::{
    Attempt, AttemptFilter, AttemptState, Concern, ConcernCode, Error, ErrorCode, EventFilter,
    Explanation, JobFilter, JobSummary, Node, NumberedEvent, QueueUsage, RecordsBegin, UsageFilter,
    WindowStatus,
};
use allot_model::{
    Config, ConfigDryRun, Entitlement, JobId, JobSpec, QueueStatus, Sample, UserStatus,
};
use tokio::sync::{oneshot, watch};

use crate::access::Access;
use crate::config::{Current, Faults};
use crate::past::History;
use crate::records::Found;
use crate::scheduler::{Message, Scheduler};
use following::{Follower, Followers};
use turns::Turns;

pub(crate) struct Backend {
    pub(crate) access: Access,
    followers: Followers,
    turns: Turns,
    pub(crate) config: Current,
    config_faults: Faults,
    pub(crate) metrics: Arc<Metrics>,
    /// The way to the scheduler, while this replica leads and has read the cluster.
    pub(crate) scheduler_inbox: watch::Sender<Weak<Sender<Message>>>,
    /// The fault, if any, that keeps the past from being saved for the next leader.
    pub(crate) past_fault: watch::Sender<Option<String>>,
    pub(crate) history: History,
}

impl Backend {
    pub(crate) fn new(
        access: Access,
        config: Current,
        config_faults: Faults,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (followers, turns, scheduler_inbox, past_fault) = Default::default();
        Self {
            access,
            followers,
            turns,
            config,
            config_faults,
            metrics,
            scheduler_inbox,
            past_fault,
            history: History::default(),
        }
    }

    fn inbox(&self) -> Result<Arc<Sender<Message>>, Error> {
        self.scheduler_inbox.borrow().upgrade().ok_or_else(not_leading)
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let inbox = self.scheduler_inbox.borrow().clone();
        ask(&inbox, question).await
    }

    /// The same for a route, which waits its turn.
    async fn read<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let inbox = self.scheduler_inbox.borrow().clone();
        self.turns.ask(&inbox, question).await
    }
}

/// Asks the scheduler of one term.
async fn ask<T: Send + 'static>(
    inbox: &Weak<Sender<Message>>,
    question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
) -> Result<T, Error> {
    let (reply, answer) = oneshot::channel();
    let question = Box::new(|scheduler: &mut Scheduler| _ = reply.send(question(scheduler)));
    inbox
        .upgrade()
        .ok_or_else(not_leading)?
        .send(Message::Question(question))
        .map_err(|_| not_leading())?;
    answer.await.map_err(|_| not_leading())
}

/// Fails if the filter names a job that is not in sight.
fn find_events(
    scheduler: &Scheduler,
    sight: &Sight,
    filter: &EventFilter,
    limit: u32,
) -> Result<Found, Error> {
    let is_seen = |job| scheduler.records().get(job).is_some_and(|it| sight.covers(it.namespace()));
    match filter.job {
        Some(job) if !is_seen(job) => Err(no_such_job(job)),
        _ => scheduler.records().events().find(sight, filter, limit),
    }
}

fn not_leading() -> Error {
    Error::new(
        ErrorCode::Unavailable,
        "this replica does not lead, or is still reading the cluster",
    )
}

impl View for Backend {
    fn health(&self) -> Result<(), Error> {
        self.config()?;
        self.inbox().map(drop)
    }

    async fn authenticate(&self, token: &str) -> Result<Caller, Error> {
        let namespaces = self.read(|scheduler| scheduler.namespaces());
        self.access.authenticate(token, namespaces).await.map(Caller::Person)
    }

    async fn jobs(
        &self,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobSummary>, Error> {
        self.jobs_in(&Sight::Everything, filter, after, limit).await
    }

    async fn jobs_in(
        &self,
        sight: &Sight,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobSummary>, Error> {
        let (sight, filter) = (sight.clone(), filter.clone());
        self.read(move |scheduler| scheduler.list_jobs(&sight, filter, after, limit)).await
    }

    async fn belongings(&self, sight: &Sight) -> Result<Belongings, Error> {
        let sight = sight.clone();
        self.read(move |scheduler| scheduler.belongings(&sight)).await
    }

    async fn job(&self, job: JobId) -> Result<JobSummary, Error> {
        self.read(move |scheduler| scheduler.summary(job)).await?.ok_or_else(|| no_such_job(job))
    }

    async fn spec(&self, job: JobId) -> Result<JobSpec, Error> {
        self.read(move |scheduler| scheduler.spec(job)).await?.ok_or_else(|| no_such_job(job))
    }

    async fn attempts(
        &self,
        job: JobId,
        filter: &AttemptFilter,
        after: (u32, u32),
        limit: u32,
    ) -> Result<Vec<Attempt>, Error> {
        let mut attempts = self.read(move |scheduler| scheduler.attempts(job)).await?;
        // No pod runs again, so one that is lost or evicted has failed too.
        let has_failed = |state: AttemptState| {
            state.is_failure() || matches!(state, AttemptState::Lost | AttemptState::Evicted)
        };
        attempts.retain(|own| {
            (own.task, own.attempt) > after
                && filter.task.is_none_or(|task| task == own.task)
                && (!(filter.failed || filter.failed_for_good) || has_failed(own.state))
        });
        attempts.truncate(limit as usize);
        Ok(attempts)
    }

    async fn why(&self, job: JobId) -> Result<Explanation, Error> {
        self.read(move |scheduler| scheduler.why(job)).await?.ok_or_else(|| no_such_job(job))
    }

    async fn queues(&self) -> Result<Vec<QueueStatus>, Error> {
        self.read(|scheduler| scheduler.queues()).await
    }

    async fn user_statuses(&self) -> Result<Vec<UserStatus>, Error> {
        self.read(|scheduler| scheduler.user_statuses()).await
    }

    async fn windows(&self) -> Result<Vec<WindowStatus>, Error> {
        self.read(|scheduler| scheduler.windows()).await
    }

    async fn concerns(&self) -> Result<Vec<Concern>, Error> {
        // Clients of earlier releases would not know a new code, so this uses the one that the
        // server's faults have.
        let concern = |message| Concern::new(ConcernCode::JobCannotStart, message);
        let faults = self.config_faults.all().into_iter().chain(self.past_fault.borrow().clone());
        Ok(faults.map(concern).collect())
    }

    async fn dry_run_config(&self, config: Config) -> Result<ConfigDryRun, Error> {
        allot_api::off_runtime(self.read(|scheduler| scheduler.dry_run_config(config)).await?)
            .await?
    }

    async fn entitlements(&self, jobs: Vec<JobId>) -> Result<Vec<Entitlement>, Error> {
        self.read(|scheduler| jobs.into_iter().map(|job| scheduler.entitlement(job)).collect())
            .await
    }

    async fn samples(&self) -> Result<Arc<Samples>, Error> {
        Ok(self.history.samples())
    }

    async fn keep_sample(&self, _: &Sample, is_lasting: bool) -> Result<(), Error> {
        if is_lasting {
            self.history.note_news();
        }
        Ok(())
    }

    async fn advice(&self) -> Result<Vec<Concern>, Error> {
        self.read(|scheduler| scheduler.advice()).await
    }

    async fn events(
        &self,
        sight: &Sight,
        filter: EventFilter,
        limit: u32,
    ) -> Result<Vec<NumberedEvent>, Error> {
        let sight = sight.clone();
        Ok(self
            .read(move |scheduler| find_events(scheduler, &sight, &filter, limit))
            .await??
            .events)
    }

    async fn follow_events(
        &self,
        by: &Person,
        filter: EventFilter,
    ) -> Result<Lines<NumberedEvent>, Error> {
        let (_place, sight) = (self.followers.admit(by)?, by.sight.clone());
        let (inbox, turns) = (self.scheduler_inbox.borrow().clone(), self.turns.clone());
        let follower = self.read(move |scheduler| {
            find_events(scheduler, &sight, &filter, 0)?;
            let added = scheduler.records().events().subscribe();
            Ok::<_, Error>(Follower { inbox, turns, added, sight, filter, _place })
        });
        Ok(follower.await??.follow())
    }

    async fn usage(&self, sight: &Sight, filter: &UsageFilter) -> Result<Vec<QueueUsage>, Error> {
        let (sight, filter) = (sight.clone(), filter.clone());
        self.read(move |scheduler| scheduler.usage(&sight, &filter)).await
    }

    async fn records_begin(&self) -> Result<Option<RecordsBegin>, Error> {
        // A replica that does not lead can still say who is asking, so this must not fail.
        Ok(self.read(|scheduler| scheduler.records().begin()).await.ok())
    }

    async fn nodes(&self) -> Result<Vec<Node>, Error> {
        self.read(|scheduler| scheduler.nodes()).await
    }

    fn config(&self) -> Result<Arc<Config>, Error> {
        let none = || Error::new(ErrorCode::Unavailable, "there is no valid configuration yet");
        self.config.borrow().as_ref().map(|parsed| parsed.config.clone()).ok_or_else(none)
    }
}
