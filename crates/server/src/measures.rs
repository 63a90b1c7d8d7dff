//! Joins the measures that are stored with those that only the scheduler has yet.

mod advice;

use std::collections::BTreeMap;

use allot_model::api::{Attempt, Error, JobMeasures, QueueUsage, UsageFilter};
use allot_model::{AttemptId, JobId, Name};
use allot_store::{JobRecord, MeasuredUse, Series};

use crate::term::{Term, unreadable};

/// The most parts of a series that are read. Each term begins a new part, and so does each attempt
/// of a task.
const MOST_PARTS: u32 = 256;

/// Measured use that is in no round yet.
pub(crate) struct Unsaved {
    /// By queue and user.
    pub(crate) by_user: BTreeMap<(Name, Name), MeasuredUse>,
    /// The last attempt that was looked at, if there may be more.
    pub(crate) last: Option<AttemptId>,
}

pub(crate) async fn add_to_attempts(
    term: &Term,
    job: JobId,
    attempts: Vec<Attempt>,
) -> Result<Vec<Attempt>, Error> {
    if attempts.iter().all(|attempt| attempt.ended.is_some()) {
        return Ok(attempts);
    }
    term.scheduler.read_each(attempts, move |it, attempt| it.with_measures(job, attempt)).await
}

pub(crate) async fn of_job(
    term: &Term,
    id: JobId,
    task: Option<u32>,
) -> Result<JobMeasures, Error> {
    let job = term.job(id).await?;
    let mut measures = over_time(term, &job, task).await?;
    if task.is_some() && measures.times.is_empty() && job.summary.tasks == 1 {
        // A job's only task has no series of its own.
        measures = over_time(term, &job, None).await?;
    }
    let (peaks, max_gpu_idle_time) =
        term.scheduler.read(move |it| (it.peaks(id), it.max_gpu_idle_time(id))).await?;
    let peaks = peaks.or(job.peaks.as_deref().copied()).unwrap_or_default();
    if advice::is_due(job.summary.state, job.starts, peaks)
        && let Some(launch) = term.store.launch(id).await.map_err(unreadable)?
    {
        measures.advice = advice::on(&launch.spec, job.summary.state, peaks);
    }
    Ok(JobMeasures { max_gpu_idle_time, ..measures })
}

async fn over_time(
    term: &Term,
    record: &JobRecord,
    task: Option<u32>,
) -> Result<JobMeasures, Error> {
    let job = record.summary.id;
    // This waits for the store to catch up, or a series that has just ended could be found nowhere.
    let growing = match record.is_settled() {
        true => None,
        false => term.scheduler.decide(move |it| Ok(it.growing_series(job, task))).await?,
    };
    let stored = term.store.series(job, task, MOST_PARTS + 1).await.map_err(unreadable)?;
    let partial = stored.len() > MOST_PARTS as usize || stored.contains(&None);
    let mut parts = Vec::from_iter(stored.into_iter().take(MOST_PARTS as usize).flatten());
    if let Some(growing) = growing {
        parts.retain(|part| part.since() != growing.since());
        parts.push(growing);
    }
    Ok(JobMeasures { partial, ..Series::join(&parts).map(JobMeasures::from).unwrap_or_default() })
}

/// The store is read first, so what is saved meanwhile is left unmeasured, and not counted twice.
pub(crate) async fn usage(term: &Term, filter: &UsageFilter) -> Result<Vec<QueueUsage>, Error> {
    let now = term.scheduler.read(|scheduler| scheduler.now()).await?;
    let mut usage = term.store.usage(filter, now).await.map_err(unreadable)?;
    let (since, until) = filter.period(now);
    let (mut unsaved, mut after) = (BTreeMap::<_, MeasuredUse>::new(), None);
    loop {
        let step = term.scheduler.read(move |it| it.unsaved_use(since..until, after)).await?;
        for (whose, used) in step.by_user {
            *unsaved.entry(whose).or_default() += used;
        }
        after = step.last;
        if after.is_none() {
            break;
        }
    }
    for row in &mut usage {
        if let Some(used) = unsaved.get(&(row.queue.clone(), row.user.clone())) {
            used.add_to(row);
        }
    }
    Ok(usage)
}
