//! The routes about jobs that exist.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use allot_model::api::{
    Attempt, AttemptFilter, Change, Explanation, Job, JobFilter, JobSummary, LogFilter, LogLine,
    MAX_PAGE, Page, Scale, Watch,
};
use allot_model::{Invalid, JobId};
use axum::Json;
use axum::extract::State;
use futures_util::StreamExt;

use crate::access::{Actor, forbidden};
use crate::page::Cursor;
use crate::rate_limit::RateLimit;
use crate::request::{Body, Path, Query};
use crate::stream::Streamed;
use crate::vintage::Vintage;
use crate::{Control, Failure, Person, Submitter, View};

const MAX_WATCHED: usize = 100_000;

pub(crate) async fn list_jobs<B: View>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    vintage: Vintage,
    Query(filter): Query<JobFilter>,
) -> Result<Json<Page<JobSummary>>, Failure> {
    let cursor = Cursor::new(filter.page.as_deref(), filter.limit)?;
    rate.admit(&person, 1).await?;
    let jobs = matching(&*backend, &person, filter, &cursor).await?;
    Ok(Json(cursor.cut(vintage.suit(jobs), |job| job.id)))
}

pub(crate) async fn matching(
    backend: &impl View,
    person: &Person,
    filter: JobFilter,
    cursor: &Cursor<JobId>,
) -> Result<Vec<JobSummary>, Failure> {
    let start = JobId(if filter.newest_first { u64::MAX } else { 0 });
    let (after, reach) = (cursor.after.unwrap_or(start), cursor.reach());
    match person.task.filter(|task| !task.may_list) {
        Some(task) => jobs_seen_from(task.job, backend, person, filter, (after, reach)).await,
        None => Ok(backend.jobs_in(&person.sight, &filter, after, reach).await?),
    }
}

/// What a task of the job `own` sees is among its user's jobs, and none of it is older than `own`.
async fn jobs_seen_from(
    own: JobId,
    backend: &impl View,
    task: &Person,
    mut filter: JobFilter,
    (mut after, reach): (JobId, u32),
) -> Result<Vec<JobSummary>, Failure> {
    filter.user.get_or_insert_with(|| task.user.to_string());
    if !filter.newest_first {
        after = after.max(JobId(own.0 - 1));
    }
    let mut seen = Vec::new();
    while seen.len() < reach as usize && !(filter.newest_first && after <= own) {
        let jobs = backend.jobs(&filter, after, MAX_PAGE).await?;
        let Some(last) = jobs.last() else { break };
        after = last.id;
        seen.extend(jobs.into_iter().filter(|job| task.may_see(job)));
    }
    seen.truncate(reach as usize);
    Ok(seen)
}

pub(crate) async fn get_job<B: View>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    vintage: Vintage,
    Path(id): Path<JobId>,
) -> Result<Json<Job>, Failure> {
    let summary = backend.job(id).await?;
    person.check_sight(&summary)?;
    let mut spec = backend.spec(id).await?;
    if !person.may_look_inside(&summary) {
        (spec.env, spec.script) = Default::default();
    }
    let page = page_of_attempts(&*backend, &person, id, AttemptFilter::default()).await?;
    let may_manage = person.may_manage(&summary, &*backend.config()?);
    let Submitter { groups, is_admin: by_admin, indexes } = backend.submitter(id).await?;
    let Page { items: attempts, next: next_attempts } = page;
    let job = Job { summary, spec, indexes, groups, by_admin, may_manage, attempts, next_attempts };
    Ok(Json(vintage.suit(job)))
}

pub(crate) async fn list_attempts<B: View>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    vintage: Vintage,
    Path(id): Path<JobId>,
    Query(filter): Query<AttemptFilter>,
) -> Result<Json<Page<Attempt>>, Failure> {
    person.check_sight(&backend.job(id).await?)?;
    let Page { items, next } = page_of_attempts(&*backend, &person, id, filter).await?;
    Ok(Json(Page { items: vintage.suit(items), next }))
}

pub(crate) async fn explain_job<B: View>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    vintage: Vintage,
    Path(id): Path<JobId>,
) -> Result<Json<Explanation>, Failure> {
    rate.admit(&person, 1).await?;
    check_sight(&*backend, &person, &[id]).await?;
    let mut explanation = backend.why(id).await?;
    person.sight.hide_claimants(&mut explanation.evicted);
    Ok(Json(vintage.suit(explanation)))
}

pub(crate) async fn watch_jobs<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    vintage: Vintage,
    Body(Watch { jobs }): Body<Watch>,
) -> Result<Streamed<JobSummary>, Failure> {
    if jobs.len() > MAX_WATCHED {
        return Err(Invalid::new(format!("at most {MAX_WATCHED} at once")).at("jobs").into());
    }
    check_sight(&*backend, &person, &jobs).await?;
    Ok(Streamed(backend.watch(person.user, jobs).await?.map(move |job| vintage.suit(job)).boxed()))
}

pub(crate) async fn stream_logs<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Query(filter): Query<LogFilter>,
) -> Result<Streamed<LogLine>, Failure> {
    let job = backend.job(id).await?;
    person.check_sight(&job)?;
    if !person.may_look_inside(&job) {
        return Err(forbidden(format!("only {} and admins may read its output", job.user)).into());
    }
    if let Some(task) = filter.task {
        check_task(&*backend, &job, task).await?;
    }
    Ok(Streamed(backend.logs(person.user, id, filter).await?))
}

pub(crate) async fn cancel_job<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
) -> Result<Json<JobSummary>, Failure> {
    authorize(&*backend, &person, id).await?;
    backend.cancel(person, id).await?;
    Ok(Json(backend.job(id).await?))
}

pub(crate) async fn scale_job<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    vintage: Vintage,
    Body(Scale { tasks }): Body<Scale>,
) -> Result<Json<JobSummary>, Failure> {
    authorize(&*backend, &person, id).await?;
    backend.scale(person, id, tasks).await?;
    Ok(Json(vintage.suit(backend.job(id).await?)))
}

/// A task above the count may have run before the job was scaled down.
pub(crate) async fn check_task(
    backend: &impl View,
    job: &JobSummary,
    task: u32,
) -> Result<(), Failure> {
    let its_own = AttemptFilter { task: Some(task), ..AttemptFilter::default() };
    let message = match backend.submitter(job.id).await?.indexes {
        Some(tasks) if tasks.contains(task) => return Ok(()),
        Some(_) => format!("job {} has no task {task}", job.id),
        None if task < job.tasks => return Ok(()),
        None if !backend.attempts(job.id, &its_own, (0, 0), 1).await?.is_empty() => return Ok(()),
        None => format!("job {} has tasks 0 to {}", job.id, job.tasks.saturating_sub(1)),
    };
    Err(Invalid::new(message).at("task").into())
}

async fn authorize(backend: &impl View, person: &Person, id: JobId) -> Result<(), Failure> {
    Ok(person.check_change(&backend.job(id).await?, &Change::Cancel, &*backend.config()?)?)
}

/// Most people see every job, and for them no job has to be fetched.
async fn check_sight(backend: &impl View, person: &Person, jobs: &[JobId]) -> Result<(), Failure> {
    if person.task.is_some() || person.sight.is_limited() {
        for id in jobs {
            person.check_sight(&backend.job(*id).await?)?;
        }
    }
    Ok(())
}

async fn page_of_attempts(
    backend: &impl View,
    person: &Person,
    id: JobId,
    filter: AttemptFilter,
) -> Result<Page<Attempt>, Failure> {
    let cursor = Cursor::<AttemptKey>::new(filter.page.as_deref(), filter.limit)?;
    let after = cursor.after.as_ref().map_or((0, 0), |key| (key.task, key.attempt));
    let mut attempts = backend.attempts(id, &filter, after, cursor.reach()).await?;
    person.sight.hide_claimants(&mut attempts);
    Ok(cursor.cut(attempts, |last| AttemptKey { task: last.task, attempt: last.attempt }))
}

struct AttemptKey {
    task: u32,
    attempt: u32,
}

impl fmt::Display for AttemptKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.task, self.attempt)
    }
}

impl FromStr for AttemptKey {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (task, attempt) = text.split_once('.').unwrap_or_default();
        Ok(Self { task: task.parse()?, attempt: attempt.parse()? })
    }
}
