//! The route that changes many jobs at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::api::{
    Change, ChangeJobs, Changed, ErrorCode, JobFilter, JobSummary, MAX_CHANGED, MAX_PAGE, Refused,
};
use allot_model::{Invalid, JobId};
use axum::Json;
use axum::extract::State;

use crate::access::{Actor, Bearer, beyond_a_session};
use crate::rate_limit::RateLimit;
use crate::request::Body;
use crate::session::is_session;
use crate::{Control, Failure, Person, no_such_job};

const MAX_STRETCHES_IN_ALL: usize = 1_000_000;

/// One job that is refused does not keep the others from the change.
pub(crate) async fn change_jobs<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Bearer(token): Bearer,
    rate: RateLimit,
    Body(request): Body<ChangeJobs>,
) -> Result<Json<Changed>, Failure> {
    request.validate()?;
    let ChangeJobs { change, jobs, filter, tasks, dry_run } = request;
    // By a filter, one request could retry all the work that has ever failed.
    if is_session(&token) && (filter.is_some() || !is_open_to_sessions(&change)) {
        return Err(beyond_a_session().into());
    }
    let is_filtered = filter.is_some();
    let mut chosen = match filter {
        Some(filter) => {
            rate.admit(&person, 1).await?;
            matching(&*backend, &person, &change, filter, jobs.into_iter().collect()).await?
        }
        None => named(&*backend, &person, &change, jobs).await?,
    };
    if tasks.as_ref().is_some_and(|it| it.stretches() * chosen.jobs.len() > MAX_STRETCHES_IN_ALL) {
        let message = format!("stands for over {MAX_STRETCHES_IN_ALL} stretches in all these jobs");
        return Err(Invalid::new(message).at("tasks").into());
    }
    if !dry_run {
        let ids = chosen.jobs.iter().map(|job| job.id).collect();
        let Changed { jobs, refused } = backend.change(person, ids, tasks, change).await?;
        let matters = |it: &Refused| !is_filtered || it.error.code != ErrorCode::Conflict;
        chosen.refused.extend(refused.into_iter().filter(matters));
        chosen.jobs = jobs;
    }
    chosen.jobs.sort_by_key(|job| job.id);
    chosen.refused.sort_by_key(|refused| refused.job);
    Ok(Json(chosen))
}

/// None of these chooses what runs, where or as whom. A retry repeats what a token once submitted.
fn is_open_to_sessions(change: &Change) -> bool {
    matches!(change, Change::Cancel | Change::Hold | Change::Release | Change::Retry)
}

async fn named(
    backend: &impl Control,
    person: &Person,
    change: &Change,
    ids: Vec<JobId>,
) -> Result<Changed, Failure> {
    let (ids, config) = (BTreeSet::from_iter(ids), backend.config()?);
    let found = backend.jobs_by_id(ids.iter().copied().collect()).await?;
    let mut found = BTreeMap::from_iter(found.into_iter().map(|job| (job.id, job)));
    let mut chosen = Changed::default();
    for id in ids {
        let permitted = |job: JobSummary| person.check_change(&job, change, &config).map(|()| job);
        match found.remove(&id).ok_or_else(|| no_such_job(id)).and_then(permitted) {
            Ok(job) => chosen.jobs.push(job),
            Err(error) => chosen.refused.push(Refused { job: id, error }),
        }
    }
    Ok(chosen)
}

async fn matching(
    backend: &impl Control,
    person: &Person,
    change: &Change,
    filter: JobFilter,
    among: BTreeSet<JobId>,
) -> Result<Changed, Failure> {
    let (config, filter) = (backend.config()?, JobFilter { newest_first: false, ..filter });
    let (mut chosen, mut after) = (Changed::default(), JobId(0));
    loop {
        let page = backend.jobs(&filter, after, MAX_PAGE).await?;
        let Some(last) = page.last() else { return Ok(chosen) };
        after = last.id;
        let permitted = |job: &JobSummary| {
            (among.is_empty() || among.contains(&job.id))
                && person.check_change(job, change, &config).is_ok()
        };
        chosen.jobs.extend(page.into_iter().filter(permitted));
        if chosen.jobs.len() > MAX_CHANGED {
            let message = format!("matches more than {MAX_CHANGED} jobs; narrow it");
            return Err(Invalid::new(message).at("filter").into());
        }
    }
}
