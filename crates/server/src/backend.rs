//! Answers the API's routes from the current term.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use allot_api::{
    BodySize, Caller, Control, Lines, NodeCommand, Person, Relay, Samples, SessionKey, Sight,
    Submitter, View, no_such_job, off_runtime,
};
use allot_model::api::channel::Purpose;
use allot_model::api::{
    Action, Attempt, AttemptFilter, Change, Changed, Concern, Error, ErrorCode, EventFilter,
    Explanation, IssuedToken, JobDetails, JobFilter, JobSummary, LogFilter, LogLine, Login,
    NewLogin, NewStep, NewToken, NewWindow, Node, NumberedEvent, Page, QueueUsage, Role, Step,
    StepEnd, StepId, Submit, Submitted, Token, UsageFilter, User, WindowStatus,
};
use allot_model::{
    Config, ConfigDryRun, DryRun, Entitlement, JobId, JobSpec, Name, QueueStatus, Sample, TaskSet,
    Time, UserStatus, Window,
};
use allot_store::{Launch, Summary};
use rustls::pki_types::CertificateDer;
use tokio::sync::{Mutex, watch};

use crate::events::Cursor;
use crate::leader::CurrentTerm;
use crate::logins::{self, Claim, Logins};
use crate::scheduler::Scheduler;
use crate::streams::Streams;
use crate::submission::{self, PreparedSubmit};
use crate::task_tokens::{self, TaskTokens};
use crate::term::{Term, unreadable};
use crate::{channels, clock, details, logs, retry, secret};

/// A request that shares its lock with another waits for that one's commit.
const KEY_LOCKS: usize = 8192;
const EVICTIONS_EXPLAINED: u32 = 10;

pub(crate) struct Backend {
    current_term: watch::Receiver<CurrentTerm>,
    /// The certificate whose fingerprint new tokens carry.
    pin: Option<CertificateDer<'static>>,
    task_tokens: TaskTokens,
    logins: Logins,
    streams: Streams,
    /// Each idempotency key hashes to one.
    key_locks: Vec<Arc<Mutex<()>>>,
    hasher: RandomState,
}

impl Backend {
    pub(crate) fn new(
        current_term: watch::Receiver<CurrentTerm>,
        pin: Option<CertificateDer<'static>>,
        key: &SessionKey,
    ) -> Self {
        Self {
            current_term,
            pin,
            task_tokens: TaskTokens::new(key),
            logins: Logins::new(key),
            streams: Streams::new(),
            key_locks: (0..KEY_LOCKS).map(|_| Arc::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub(crate) fn term(&self) -> Result<Arc<Term>, Error> {
        self.current_term
            .borrow()
            .clone()
            .map_err(|cause| Error::new(ErrorCode::Unavailable, cause))
    }

    pub(crate) fn task_tokens(&self) -> &TaskTokens {
        &self.task_tokens
    }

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
        let records = term.store.jobs(filter, after, limit).await.map_err(unreadable)?;
        let mut jobs = term.summaries(records).await?;
        term.add_allocations(&mut jobs).await?;
        Ok(jobs)
    }

    async fn job(&self, job: JobId) -> Result<JobSummary, Error> {
        let term = self.term()?;
        term.summaries(vec![term.job(job).await?]).await?.pop().ok_or_else(|| no_such_job(job))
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
        let records = self.term()?.store.attempts_in(job, filter, after, limit).await;
        Ok(records.map_err(unreadable)?.into_iter().map(Attempt::from).collect())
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
        self.term()?.scheduler.read(|scheduler| scheduler.settings_to_try()).await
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
        let term = self.term()?;
        let now = term.scheduler.read(|scheduler| scheduler.now()).await?;
        term.store.usage(filter, now).await.map_err(unreadable)
    }
}

impl Control for Backend {
    async fn submit(
        &self,
        by: Person,
        request: Submit,
        size: BodySize,
    ) -> Result<Submitted, Error> {
        let prepared = size.work(|| PreparedSubmit::new(by, request)).await??;
        let mut key_lock = None;
        if let Some((key, _)) = &prepared.key {
            let lock = self.hasher.hash_one((&prepared.by.user, key)) as usize % KEY_LOCKS;
            key_lock = Some(self.key_locks[lock].clone().lock_owned().await);
        }
        let (term, user) = (self.term()?, prepared.by.user.clone());
        let (submitted, warning) = tokio::join!(
            submission::submit(&term, prepared, key_lock),
            term.accounts.warning(&term, &user)
        );
        let mut submitted = submitted?;
        submitted.jobs.iter_mut().for_each(|job| job.warnings.extend(warning.clone()));
        Ok(submitted)
    }

    async fn dry_run(&self, by: Person, request: Submit) -> Result<Vec<DryRun>, Error> {
        let prepared = off_runtime(|| PreparedSubmit::new(by, request)).await??;
        submission::dry_run(&*self.term()?, prepared).await
    }

    async fn watch(&self, user: Name, jobs: Vec<JobId>) -> Result<Lines<JobSummary>, Error> {
        let (term, permit) = (self.term()?, self.streams.admit(user, jobs.len())?);
        Ok(permit.cover(term.clone(), crate::watch::watch(term, jobs).await?))
    }

    async fn logs(
        &self,
        user: Name,
        job: JobId,
        filter: LogFilter,
    ) -> Result<Lines<LogLine>, Error> {
        let (term, permit) = (self.term()?, self.streams.admit(user, 1)?);
        let lines = logs::logs(term.clone(), job, filter, permit.pages());
        Ok(permit.cover(term, lines))
    }

    async fn unsettled(
        &self,
        user: Option<Name>,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobId>, Error> {
        details::unsettled(&*self.term()?, user, after, limit as usize).await
    }

    async fn details(&self, jobs: Vec<JobId>, is_brief: bool) -> Result<Page<JobDetails>, Error> {
        details::of(&*self.term()?, &jobs, is_brief).await
    }

    async fn steps(&self, job: JobId, after: StepId, limit: u32) -> Result<Vec<Step>, Error> {
        self.term()?.store.steps(job, after, limit).await.map_err(unreadable)
    }

    async fn begin_step(&self, job: JobId, step: NewStep) -> Result<Step, Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.begin_step(job, step)).await
    }

    async fn end_step(&self, job: JobId, end: StepEnd) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.end_step(job, end)).await
    }

    async fn cancel(&self, by: Person, job: JobId) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.cancel(&by, job)).await
    }

    async fn jobs_by_id(&self, jobs: Vec<JobId>) -> Result<Vec<JobSummary>, Error> {
        let records = self.term()?.store.jobs_by_id(&jobs).await.map_err(unreadable)?;
        Ok(records.into_iter().map(|record| record.summary.into()).collect())
    }

    async fn change(
        &self,
        by: Person,
        jobs: Vec<JobId>,
        tasks: Option<TaskSet>,
        change: Change,
    ) -> Result<Changed, Error> {
        let term = self.term()?;
        let (changed, refused) = if change == Change::Retry {
            // A task of its own, so that it is finished and audited even if the client hangs up.
            let term = term.clone();
            let retried = tokio::spawn(async move { retry::retry(&term, by, jobs, tasks).await });
            retried
                .await
                .map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))??
        } else {
            let decided = term.scheduler.decide(move |scheduler| {
                Ok(scheduler.change_jobs(&by, jobs, tasks.as_ref(), &change))
            });
            decided.await?
        };
        let records = term.store.jobs_by_id(&changed).await.map_err(unreadable)?;
        Ok(Changed { jobs: term.summaries(records).await?, refused })
    }

    async fn open_channel(
        &self,
        by: Person,
        job: JobId,
        task: Option<u32>,
        purpose: Purpose,
    ) -> Result<Relay, Error> {
        let permit = self.streams.admit_channel(by.user.clone())?;
        channels::open(self.term()?, permit, by, (job, task), purpose).await
    }

    async fn scale(&self, by: Person, job: JobId, tasks: u32) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.scale(&by, job, tasks)).await
    }

    async fn change_node(&self, by: Person, node: Name, command: NodeCommand) -> Result<(), Error> {
        let scheduler = &self.term()?.scheduler;
        scheduler.decide(move |scheduler| scheduler.change_node(&by, &node, command)).await
    }

    async fn create_window(&self, by: Person, request: NewWindow) -> Result<WindowStatus, Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.create_window(&by, request)).await
    }

    async fn delete_window(&self, by: Person, name: Name) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.delete_window(&by, &name)).await
    }

    async fn configure(&self, by: Person, config: Config) -> Result<(), Error> {
        let term = self.term()?;
        let applied = term.scheduler.decide(move |scheduler| {
            scheduler.configure(config)?;
            scheduler.audit(&by, "applied a configuration".to_owned());
            Ok(())
        });
        applied.await
    }

    async fn create_token(&self, by: Person, request: NewToken) -> Result<IssuedToken, Error> {
        let (term, token) = (self.term()?, secret::generate());
        let digest = secret::digest(&token);
        let issued = term.scheduler.decide(move |scheduler| {
            let details = scheduler.issue_token(request, digest);
            scheduler.audit(&by, format!("created {}", describe(&details)));
            Ok(details)
        });
        let token = self.pin.as_ref().map(|pin| allot_tls::pinned(&token, pin)).unwrap_or(token);
        Ok(IssuedToken { details: issued.await?, token })
    }

    async fn revoke_token(&self, by: Person, id: u64) -> Result<(), Error> {
        let found =
            self.tokens(id.saturating_sub(1), 1).await?.pop().filter(|token| token.id == id);
        let missing = || Error::new(ErrorCode::NotFound, format!("there is no token {id}"));
        let (term, token) = (self.term()?, found.ok_or_else(missing)?);
        let revoked = term.scheduler.decide(move |scheduler| {
            scheduler.revoke_token(id);
            scheduler.audit(&by, format!("revoked {}", describe(&token)));
            Ok(())
        });
        revoked.await
    }

    async fn tokens(&self, after: u64, limit: u32) -> Result<Vec<Token>, Error> {
        let records = self.term()?.store.tokens(after, limit).await.map_err(unreadable)?;
        Ok(records.into_iter().map(|record| record.details.into()).collect())
    }

    fn users(&self) -> Result<Vec<User>, Error> {
        Ok(self.term()?.roster.users())
    }

    async fn set_user(&self, by: Person, user: Name, groups: Vec<Name>) -> Result<(), Error> {
        let set = move |scheduler: &mut Scheduler| {
            scheduler.set_user(&by, user, groups);
            Ok(())
        };
        self.term()?.scheduler.decide(set).await
    }

    async fn remove_user(&self, by: Person, user: Name) -> Result<(), Error> {
        let known = self.users()?.into_iter().find(|known| known.name == user);
        let remove = move |scheduler: &mut Scheduler| {
            scheduler.remove_user(&by, user, &known.unwrap_or_default().tokens);
            Ok(())
        };
        self.term()?.scheduler.decide(remove).await
    }

    fn create_login(
        &self,
        voucher: u64,
        NewLogin { user, groups }: NewLogin,
    ) -> Result<Login, Error> {
        let expires = self.term()?.clock.now() + logins::LIFE;
        Ok(Login { token: self.logins.issue(&Claim { user, groups, voucher, expires }), expires })
    }

    async fn audit(&self, after: u64, limit: u32) -> Result<Vec<Action>, Error> {
        let records = self.term()?.store.actions(after, limit).await.map_err(unreadable)?;
        Ok(records.into_iter().map(Action::from).collect())
    }
}

fn describe(token: &Token) -> String {
    match (token.role, &token.user) {
        (Role::Admin, Some(user)) => format!("token {} for the admin {user}", token.id),
        (_, Some(user)) => format!("token {} for the user {user}", token.id),
        (Role::Login, None) => format!("token {} for login machines", token.id),
        (_, None) => format!("token {} for agents", token.id),
    }
}
