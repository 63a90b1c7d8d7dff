//! What the read routes ask of the scheduler.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};

use allot_api::{Caller, Metrics, Person, View, no_such_job, select_jobs};
use allot_model::api::{
    Attempt, Concern, ConcernCode, Error, ErrorCode, Explanation, JobFilter, JobSummary, Node,
    WindowStatus,
};
use allot_model::{Config, ConfigDryRun, JobId, JobSpec, QueueStatus, UserStatus};
use ring::digest::{SHA256, digest};
use tokio::sync::{oneshot, watch};

use crate::config::Current;
use crate::scheduler::Scheduler;
use crate::term::Message;

pub(crate) struct Backend {
    pub(crate) token: String,
    pub(crate) config: Current,
    pub(crate) metrics: Arc<Metrics>,
    /// The way to the scheduler, while this replica leads and has read the cluster.
    pub(crate) scheduler_inbox: watch::Sender<Weak<Sender<Message>>>,
    /// What keeps the past from outliving this leader.
    pub(crate) past_fault: watch::Sender<Option<String>>,
}

impl Backend {
    pub(crate) fn new(token: String, config: Current, metrics: Arc<Metrics>) -> Self {
        let (scheduler_inbox, past_fault) = Default::default();
        Self { token, config, metrics, scheduler_inbox, past_fault }
    }

    fn inbox(&self) -> Result<Arc<Sender<Message>>, Error> {
        self.scheduler_inbox.borrow().upgrade().ok_or_else(not_leading)
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let question = Box::new(|scheduler: &mut Scheduler| _ = reply.send(question(scheduler)));
        self.inbox()?.send(Message::Question(question)).map_err(|_| not_leading())?;
        answer.await.map_err(|_| not_leading())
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
        // Comparing digests takes a time that says nothing of the token.
        let [shown, own] = [token, &self.token].map(|token| digest(&SHA256, token.as_bytes()));
        if shown.as_ref() != own.as_ref() {
            return Err(Error::new(ErrorCode::Unauthenticated, "this token is not valid"));
        }
        Ok(Caller::Person(Person {
            task: None,
            token: 0,
            user: "admin".into(),
            groups: Vec::new(),
            is_admin: true,
        }))
    }

    async fn jobs(
        &self,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobSummary>, Error> {
        let mut filter = filter.clone();
        let list = move |scheduler: &mut Scheduler| {
            filter.name = filter.name.map(|name| scheduler.resolve_name(&name).unwrap_or(name));
            let mut jobs = select_jobs(&filter, after, limit, scheduler.summaries());
            scheduler.add_reasons(&mut jobs);
            jobs
        };
        self.ask(list).await
    }

    async fn job(&self, job: JobId) -> Result<JobSummary, Error> {
        let find = move |scheduler: &mut Scheduler| {
            let mut summary = scheduler.summary(job);
            scheduler.add_reasons(summary.as_mut_slice());
            summary
        };
        self.ask(find).await?.ok_or_else(|| no_such_job(job))
    }

    async fn spec(&self, job: JobId) -> Result<JobSpec, Error> {
        self.ask(move |scheduler| scheduler.spec(job)).await?.ok_or_else(|| no_such_job(job))
    }

    async fn attempts(
        &self,
        job: JobId,
        task: Option<u32>,
        after: (u32, u32),
        limit: u32,
    ) -> Result<Vec<Attempt>, Error> {
        let mut attempts = self.ask(move |scheduler| scheduler.attempts(job)).await?;
        attempts
            .retain(|own| (own.task, own.attempt) > after && task.is_none_or(|it| it == own.task));
        attempts.truncate(limit as usize);
        Ok(attempts)
    }

    async fn why(&self, job: JobId) -> Result<Explanation, Error> {
        self.ask(move |scheduler| scheduler.why(job)).await?.ok_or_else(|| no_such_job(job))
    }

    async fn queues(&self) -> Result<Vec<QueueStatus>, Error> {
        self.ask(|scheduler| scheduler.queues()).await
    }

    async fn user_statuses(&self) -> Result<Vec<UserStatus>, Error> {
        self.ask(|scheduler| scheduler.user_statuses()).await
    }

    async fn windows(&self) -> Result<Vec<WindowStatus>, Error> {
        self.ask(|scheduler| scheduler.windows()).await
    }

    async fn concerns(&self) -> Result<Vec<Concern>, Error> {
        // Clients of earlier releases know no code of its own, and the server's faults have this.
        let code = ConcernCode::JobCannotStart;
        let concern = |message| Concern { code, message, node: None, queue: None, job: None };
        Ok(Vec::from_iter(self.past_fault.borrow().clone().map(concern)))
    }

    async fn dry_run_config(&self, config: Config) -> Result<ConfigDryRun, Error> {
        allot_api::off_runtime(self.ask(|scheduler| scheduler.dry_run_config(config)).await?)
            .await?
    }

    async fn advice(&self) -> Result<Vec<Concern>, Error> {
        self.ask(|scheduler| scheduler.advice()).await
    }

    async fn nodes(&self) -> Result<Vec<Node>, Error> {
        self.ask(|scheduler| scheduler.nodes()).await
    }

    fn config(&self) -> Result<Arc<Config>, Error> {
        let none = || Error::new(ErrorCode::Unavailable, "there is no valid configuration yet");
        self.config.borrow().clone().ok_or_else(none)
    }
}
