//! The route that lists jobs with their specs and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::api::{DetailsQuery, JobDetails, JobFilter, JobSummary, MAX_PAGE, Page};
use allot_model::{Invalid, JobId};
use axum::Json;
use axum::extract::State;

use crate::access::Actor;
use crate::page::Window;
use crate::rate_limit::RateLimit;
use crate::request::Body;
use crate::{Control, Failure, jobs};

pub(crate) async fn list_details<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    Body(DetailsQuery { jobs: ids, filter }): Body<DetailsQuery>,
) -> Result<Json<Page<JobDetails>>, Failure> {
    let window = Window::new(filter.page.as_deref(), filter.limit).map_err(|it| it.at("filter"))?;
    if ids.len() > MAX_PAGE as usize {
        return Err(Invalid::new(format!("at most {MAX_PAGE} at once")).at("jobs").into());
    }
    rate.admit(&person, 1).await?;
    let ids = BTreeSet::from_iter(ids);
    let jobs = if ids.is_empty() {
        jobs::matching(&*backend, &person, filter, &window).await?
    } else {
        let mut jobs = owners(&*backend, &ids).await?;
        jobs.retain(|job| person.may_see(job) && Some(job.id) > window.after);
        jobs
    };
    let Page { items: jobs, mut next } = window.cut(jobs, |job| job.id);
    let count = jobs.len();
    let mut items = backend.details(jobs).await?;
    if items.len() < count {
        next = items.last().map(|last| last.job.id.to_string());
    }
    let is_named = |JobDetails { job, spec, .. }: &JobDetails| {
        ids.range(job.id..JobId(job.id.0 + spec.id_count())).next().is_some()
    };
    items.retain(|details| ids.is_empty() || is_named(details));
    Ok(Json(Page { items, next }))
}

/// For each id the job that has it, or else the one before, whose task may have it. Oldest first.
async fn owners(backend: &impl Control, ids: &BTreeSet<JobId>) -> Result<Vec<JobSummary>, Failure> {
    let found = backend.jobs_by_id(ids.iter().copied().collect()).await?;
    let mut found = BTreeMap::from_iter(found.into_iter().map(|job| (job.id, job)));
    let backwards = JobFilter { all: true, newest_first: true, ..JobFilter::default() };
    // One search answers for all the ids down to the job that it finds.
    let mut answered = JobId(u64::MAX);
    for id in ids.iter().rev() {
        if *id < answered && !found.contains_key(id) {
            let Some(before) = backend.jobs(&backwards, *id, 1).await?.pop() else { break };
            answered = before.id;
            found.insert(before.id, before);
        }
    }
    Ok(found.into_values().collect())
}
