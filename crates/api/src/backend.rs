//! What the routes need of a driver.
//!
//! Access has been checked by the time a method is called. A list takes the key after which it
//! starts and the most items to give.

use std::sync::Arc;

use allot_model::api::channel::Purpose;
use allot_model::api::{
    Action, Attempt, AttemptFilter, Change, Changed, Concern, Error, EventFilter, Explanation,
    IssuedToken, JobDetails, JobFilter, JobMeasures, JobSummary, LogFilter, LogLine, Login,
    NewDrain, NewLogin, NewStep, NewToken, NewWindow, Node, NodeChange, NumberedEvent, Page,
    QueueUsage, RecordsBegin, Step, StepEnd, StepId, Submit, Submitted, Token, UsageFilter, User,
    WindowStatus,
};
use allot_model::{
    Config, ConfigDryRun, DryRun, Entitlement, JobId, JobSpec, Name, QueueStatus, Sample, TaskSet,
    Time, UserStatus, Window,
};
use axum::extract::ws::WebSocket;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::{Belongings, BodySize, Caller, Person, QueueReading, Samples, Sight};

/// A stream that meets a fault just ends, and its reader comes again.
pub type Lines<T> = BoxStream<'static, T>;

/// Serves a client's end of a channel.
pub type Relay = Box<dyn FnOnce(WebSocket) -> BoxFuture<'static, ()> + Send>;

/// A future that a route can await.
pub trait Answer<T>: Future<Output = Result<T, Error>> + Send {}

impl<T, F: Future<Output = Result<T, Error>> + Send> Answer<T> for F {}

pub trait View: Send + Sync + 'static {
    /// An error while requests cannot be served.
    fn health(&self) -> Result<(), Error>;
    fn authenticate(&self, token: &str) -> impl Answer<Caller>;
    /// With `newest_first`, the jobs after an id are those below it.
    fn jobs(&self, filter: &JobFilter, after: JobId, limit: u32) -> impl Answer<Vec<JobSummary>>;
    /// As [`View::jobs`], of those in sight. A driver that limits anybody's sight must give this.
    fn jobs_in(
        &self,
        _: &Sight,
        filter: &JobFilter,
        after: JobId,
        limit: u32,
    ) -> impl Answer<Vec<JobSummary>> {
        self.jobs(filter, after, limit)
    }
    /// Is asked only of a sight that is limited.
    fn belongings(&self, _: &Sight) -> impl Answer<Belongings> {
        async { Ok(Belongings::default()) }
    }
    fn job(&self, job: JobId) -> impl Answer<JobSummary>;
    fn spec(&self, job: JobId) -> impl Answer<JobSpec>;
    fn submitter(&self, _: JobId) -> impl Answer<Submitter> {
        async { Ok(Submitter::default()) }
    }
    /// Ordered and keyed by task and attempt. It ignores the filter's `page` and `limit`.
    fn attempts(
        &self,
        job: JobId,
        filter: &AttemptFilter,
        after: (u32, u32),
        limit: u32,
    ) -> impl Answer<Vec<Attempt>>;
    fn why(&self, job: JobId) -> impl Answer<Explanation>;
    /// Empty from a driver that measures nothing, as is [`View::queue_measures`].
    fn job_measures(&self, _: JobId, _task: Option<u32>) -> impl Answer<JobMeasures> {
        async { Ok(JobMeasures::default()) }
    }
    /// By queue, partition and user. All see these, so a driver that limits sight must give none.
    fn queue_measures(&self) -> impl Answer<Vec<QueueReading>> {
        async { Ok(Vec::new()) }
    }
    /// One for each job.
    fn entitlements(&self, jobs: Vec<JobId>) -> impl Answer<Vec<Entitlement>>;
    fn queues(&self) -> impl Answer<Vec<QueueStatus>>;
    /// By queue and name: those who have recent use or a budget of their own.
    fn user_statuses(&self) -> impl Answer<Vec<UserStatus>>;
    /// Those that have not ended.
    fn windows(&self) -> impl Answer<Vec<WindowStatus>>;
    fn ended_windows(&self) -> impl Answer<Vec<Window>> {
        async { Ok(Vec::new()) }
    }
    /// In the order of their names.
    fn nodes(&self) -> impl Answer<Vec<Node>>;
    fn config(&self) -> Result<Arc<Config>, Error>;
    fn dry_run_config(&self, config: Config) -> impl Answer<ConfigDryRun>;
    /// By the clock that dates its jobs.
    fn now(&self) -> Time {
        crate::now()
    }
    /// What has gone wrong in the driver itself.
    fn concerns(&self) -> impl Answer<Vec<Concern>> {
        async { Ok(Vec::new()) }
    }
    /// Room that is wasted, and waits that another setting would shorten.
    fn advice(&self) -> impl Answer<Vec<Concern>>;
    /// This, [`View::follow_events`] and [`View::usage`] give only what is in sight, and ignore the
    /// filter's `page` and `limit`.
    fn events(
        &self,
        sight: &Sight,
        filter: EventFilter,
        limit: u32,
    ) -> impl Answer<Vec<NumberedEvent>>;
    fn follow_events(&self, by: &Person, filter: EventFilter) -> impl Answer<Lines<NumberedEvent>>;
    /// The whole list, by queue and then user.
    fn usage(&self, sight: &Sight, filter: &UsageFilter) -> impl Answer<Vec<QueueUsage>>;
    /// The samples of the overview's history, with those that earlier leaders have stored.
    fn samples(&self) -> impl Answer<Arc<Samples>>;
    /// Stores a sample that has just been added to [`View::samples`].
    fn keep_sample(&self, sample: &Sample, is_lasting: bool) -> impl Answer<()>;
    /// From when on the records are complete. Only a driver that has no store gives this.
    fn records_begin(&self) -> impl Answer<Option<RecordsBegin>> {
        async { Ok(None) }
    }
}

/// A change is stored by the time its method returns.
pub trait Control: View {
    fn submit(&self, by: Person, request: Submit, size: BodySize) -> impl Answer<Submitted>;
    fn dry_run(&self, by: Person, request: Submit) -> impl Answer<Vec<DryRun>>;
    fn watch(&self, user: Name, jobs: Vec<JobId>) -> impl Answer<Lines<JobSummary>>;
    fn logs(&self, user: Name, job: JobId, filter: LogFilter) -> impl Answer<Lines<LogLine>>;
    /// The jobs that wait, run or are stopping, oldest first. It is quicker than [`View::jobs`].
    fn unsettled(&self, user: Option<Name>, after: JobId, limit: u32) -> impl Answer<Vec<JobId>>;
    /// Where the jobs are large, it covers only the first few, and has a `next`.
    fn details(&self, jobs: Vec<JobId>, is_brief: bool) -> impl Answer<Page<JobDetails>>;
    fn steps(&self, job: JobId, after: StepId, limit: u32) -> impl Answer<Vec<Step>>;
    fn begin_step(&self, job: JobId, step: NewStep) -> impl Answer<Step>;
    fn end_step(&self, job: JobId, end: StepEnd) -> impl Answer<()>;
    fn cancel(&self, by: Person, job: JobId) -> impl Answer<()>;
    /// Those that exist, in any order.
    fn jobs_by_id(&self, jobs: Vec<JobId>) -> impl Answer<Vec<JobSummary>>;
    /// `jobs` ascend.
    fn change(
        &self,
        by: Person,
        jobs: Vec<JobId>,
        tasks: Option<TaskSet>,
        change: Change,
    ) -> impl Answer<Changed>;
    /// With no `task`, the channel leads into the lowest task that runs.
    fn open_channel(
        &self,
        by: Person,
        job: JobId,
        task: Option<u32>,
        purpose: Purpose,
    ) -> impl Answer<Relay>;
    fn scale(&self, by: Person, job: JobId, tasks: u32) -> impl Answer<()>;
    fn change_node(&self, by: Person, node: Name, command: NodeCommand) -> impl Answer<()>;
    fn create_window(&self, by: Person, request: NewWindow) -> impl Answer<WindowStatus>;
    fn delete_window(&self, by: Person, name: Name) -> impl Answer<()>;
    fn configure(&self, by: Person, config: Config) -> impl Answer<()>;
    fn create_token(&self, by: Person, request: NewToken) -> impl Answer<IssuedToken>;
    fn revoke_token(&self, by: Person, token: u64) -> impl Answer<()>;
    fn tokens(&self, after: u64, limit: u32) -> impl Answer<Vec<Token>>;
    /// In the order of their names.
    fn users(&self) -> Result<Vec<User>, Error>;
    fn set_user(&self, by: Person, user: Name, groups: Vec<Name>) -> impl Answer<()>;
    fn remove_user(&self, by: Person, user: Name) -> impl Answer<()>;
    /// `voucher` is the id of the token that asks.
    fn create_login(&self, voucher: u64, request: NewLogin) -> Result<Login, Error>;
    fn audit(&self, after: u64, limit: u32) -> impl Answer<Vec<Action>>;
}

/// What a job's user was when they submitted it, and which tasks they asked for.
#[derive(Debug, Clone, Default)]
pub struct Submitter {
    pub groups: Vec<Name>,
    pub is_admin: bool,
    /// Absent if they are all from 0 on.
    pub indexes: Option<TaskSet>,
}

#[derive(Debug, Clone)]
pub enum NodeCommand {
    Drain(NewDrain),
    Resume,
    Remove,
    Set(NodeChange),
}
