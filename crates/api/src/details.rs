//! The route that lists jobs with their specs and attempts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allot_model::api::{DetailsQuery, JobDetails, JobFilter, JobSummary, MAX_PAGE, Page};
use allot_model::{Invalid, JobId, JobSpec, Name};
use axum::Json;
use axum::extract::State;

use crate::access::Actor;
use crate::page::Cursor;
use crate::rate_limit::RateLimit;
use crate::request::Body;
use crate::{Control, Failure, jobs};

pub(crate) async fn list_details<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    Body(DetailsQuery { jobs: ids, filter, brief }): Body<DetailsQuery>,
) -> Result<Json<Page<JobDetails>>, Failure> {
    let cursor = Cursor::new(filter.page.as_deref(), filter.limit).map_err(|it| it.at("filter"))?;
    if ids.len() > MAX_PAGE as usize {
        return Err(Invalid::new(format!("at most {MAX_PAGE} at once")).at("jobs").into());
    }
    rate.admit(&person, 1).await?;
    let ids = BTreeSet::from_iter(ids);
    let id_of = |job: JobSummary| job.id;
    let jobs = if !ids.is_empty() {
        let owners = owners(&*backend, &ids).await?.into_iter();
        owners.filter(|job| person.may_see(job) && Some(job.id) > cursor.after).map(id_of).collect()
    } else if person.sees_all_jobs() && asks_for_unsettled(&filter) {
        let after = cursor.after.unwrap_or(JobId(0));
        backend.unsettled(filter.user.as_deref().map(Name::from), after, cursor.reach()).await?
    } else {
        jobs::matching(&*backend, &person, filter, &cursor).await?.into_iter().map(id_of).collect()
    };
    let Page { items: jobs, next } = cursor.cut(jobs, |id| *id);
    let Page { mut items, next: sooner } = backend.details(jobs, brief).await?;
    let is_named = |JobDetails { job, spec, .. }: &JobDetails| {
        let count = spec.as_deref().map_or(1, JobSpec::id_count);
        ids.range(job.id..JobId(job.id.0 + count)).next().is_some()
    };
    items.retain(|details| ids.is_empty() || is_named(details));
    Ok(Json(Page { items, next: sooner.or(next) }))
}

fn asks_for_unsettled(filter: &JobFilter) -> bool {
    let rest = JobFilter { user: None, page: None, limit: None, ..filter.clone() };
    rest == JobFilter { stopping: true, ..JobFilter::default() }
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
