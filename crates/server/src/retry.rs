//! Makes new jobs of the tasks that did not succeed. A finished task is final, so the old job stays
//! as it is.

use std::collections::BTreeMap;

use allot_api::{Person, no_such_job};
use allot_model::api::{Change, Error, ErrorCode, Refused};
use allot_model::{Awaited, JobId, JobReference, JobSpec, TaskSet};
use allot_store::{JobRecord, Launch};

use crate::submission::{self, PreparedSubmit, Retry};
use crate::term::{Term, unreadable};

/// The list is stored with the new job, and sent to a node with each of its starts.
const MAX_STRETCHES: usize = 50_000;

/// Gives the new jobs. One that waited for another among `jobs` waits for that one's retry.
pub(crate) async fn retry(
    term: &Term,
    by: Person,
    jobs: Vec<JobId>,
    tasks: Option<TaskSet>,
) -> Result<(Vec<JobId>, Vec<Refused>), Error> {
    let (mut retries, mut refused) = (BTreeMap::new(), Vec::new());
    for job in jobs {
        match retry_one(term, &by, job, tasks.as_ref(), &retries).await {
            Ok(new) => _ = retries.insert(job, new),
            Err(error) => refused.push(Refused { job, error: Error { path: None, ..error } }),
        }
    }
    let (old, new): (Vec<_>, _) = retries.into_iter().unzip();
    let audited = term.scheduler.decide(move |scheduler| {
        scheduler.audit_change(&by, &old, tasks.as_ref(), &Change::Retry);
        Ok(())
    });
    audited.await.map(|()| (new, refused))
}

async fn retry_one(
    term: &Term,
    by: &Person,
    id: JobId,
    chosen: Option<&TaskSet>,
    retries: &BTreeMap<JobId, JobId>,
) -> Result<JobId, Error> {
    let record = term.job(id).await?;
    if record.is_held_by_admin && !by.administers(&record.summary.queue, &term.config()) {
        let message = format!("an admin has held job {id}, so only an admin may retry it");
        return Err(Error::new(ErrorCode::Forbidden, message));
    }
    let launch = term.store.launch(id).await.map_err(unreadable)?.ok_or_else(|| no_such_job(id))?;
    let environment = term.store.environment(&launch.environment).await.map_err(unreadable)?;
    let environment = environment.ok_or_else(|| conflict(id, "has lost its environment"))?;
    let tasks = tasks_to_retry(term, &record, &launch, chosen).await?;

    let (summary, awaited) = (&record.summary, launch.dependencies());
    let mut spec = JobSpec {
        name: Some(summary.name.to_string()),
        held: false,
        not_before: None,
        ..launch.spec
    };
    if spec.groups.is_empty() && spec.indexes.is_none() && launch.only.is_none() {
        spec.tasks = summary.tasks;
    }
    Awaited::ALL.into_iter().for_each(|awaited| spec.after_mut(awaited).clear());
    for dependency in awaited.into_iter().filter(|_| record.starts == 0) {
        let job = retries.get(&dependency.job).unwrap_or(&dependency.job);
        spec.after_mut(dependency.awaited).push(JobReference(job.to_string()));
    }
    // An admin may have raised it above what its owner may ask.
    spec.priority = spec.priority.min(launch.asked_priority.unwrap_or(spec.priority));
    let owner = if by.user == launch.user {
        by.clone()
    } else {
        // The job is its owner's, so whoever retries it lends it no rights.
        let is_admin = by.is_admin && launch.by_admin;
        Person { user: launch.user, groups: launch.groups, is_admin, ..by.clone() }
    };
    let retry = Retry { of: id, parent: summary.parent, tasks };
    let prepared = PreparedSubmit::of_retry(owner, spec, environment, retry)?;
    let submitted = submission::submit(term, prepared, None).await?;
    submitted.jobs.first().map(|job| job.id).ok_or_else(|| no_such_job(id))
}

/// Of a job that goes on, only those that are over.
async fn tasks_to_retry(
    term: &Term,
    JobRecord { summary, .. }: &JobRecord,
    launch: &Launch,
    chosen: Option<&TaskSet>,
) -> Result<TaskSet, Error> {
    let (id, is_over) = (summary.id, summary.state.is_final());
    let all = launch.indexes().cloned().unwrap_or_else(|| (0..summary.tasks).into());
    if launch.spec.is_interactive() {
        return Err(conflict(id, "had a terminal or stdin, so start it anew"));
    } else if is_over && summary.counts.running > 0 {
        return Err(conflict(id, "is still stopping; retry it once `allot wait` has returned"));
    } else if launch.spec.gang && chosen.is_some() {
        return Err(Error::new(ErrorCode::Invalid, "a gang runs again only as a whole"));
    }
    let finished = async |has_succeeded| {
        term.store.finished_tasks(id, has_succeeded).await.map_err(unreadable)
    };
    let mut tasks = match (is_over, launch.spec.gang) {
        _ if summary.exit_status == Some(0) => TaskSet::default(),
        (true, true) => all,
        (true, false) => all.without(&finished(true).await?),
        (false, true) => TaskSet::default(),
        (false, false) => all.intersection(&finished(false).await?),
    };
    if let Some(chosen) = chosen {
        tasks = tasks.intersection(chosen);
    }
    if tasks.is_empty() {
        Err(conflict(
            id,
            if chosen.is_some() {
                "has no failure among those tasks"
            } else {
                "has no task that failed"
            },
        ))
    } else if tasks.stretches() > MAX_STRETCHES {
        let message = format!("has over {MAX_STRETCHES} stretches of tasks to retry; choose some");
        Err(Error { code: ErrorCode::LimitReached, ..conflict(id, &message) })
    } else {
        Ok(tasks)
    }
}

fn conflict(job: JobId, fault: &str) -> Error {
    Error::new(ErrorCode::Conflict, format!("job {job} {fault}"))
}
