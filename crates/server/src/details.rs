//! Adds to each job of a list its spec, its waiting tasks and its attempts.

use std::collections::BTreeMap;

use allot_api::off_runtime;
use allot_model::api::{Attempt, Error, JobDetails, JobSummary, Page};
use allot_model::{JobId, Name, Span, TaskSet};
use allot_store::{Launch, PackedLaunch};

use crate::term::{REASONS_PER_STEP, Term, unreadable};

/// A job that has had more shows only those that run.
const MAX_ATTEMPTS: u64 = 64;
/// A page ends once its jobs' launches have so many bytes.
const PAGE_BYTES: usize = 16 << 20;
const JOBS_PER_QUERY: usize = 64;
/// So many are looked at in one step on the scheduler's thread.
const JOBS_PER_SCAN: usize = 1024;

/// What the scheduler knows of a job that has yet to settle, all as of one moment.
pub(crate) struct Live {
    pub(crate) summary: JobSummary,
    /// Absent if it is to be listed without its spec.
    pub(crate) launch: Option<PackedLaunch>,
    pub(crate) time_limit: Option<Span>,
    pub(crate) waiting: TaskSet,
    pub(crate) running: Vec<Attempt>,
    pub(crate) starts: u64,
}

struct Parts {
    job: JobSummary,
    launch: Option<PackedLaunch>,
    time_limit: Option<Span>,
    waiting: TaskSet,
    attempts: Vec<Attempt>,
    has_more_attempts: bool,
}

pub(crate) async fn unsettled(
    term: &Term,
    user: Option<Name>,
    after: JobId,
    limit: usize,
) -> Result<Vec<JobId>, Error> {
    let (mut all, mut next) = (Vec::new(), Some(after));
    while let Some(after) = next.filter(|_| all.len() < limit) {
        let user = user.clone();
        let step =
            term.scheduler.read(move |it| it.unsettled(user.as_deref(), after, JOBS_PER_SCAN));
        let (found, last) = step.await?;
        all.extend(found);
        next = last;
    }
    all.truncate(limit);
    Ok(all)
}

pub(crate) async fn of(
    term: &Term,
    jobs: &[JobId],
    is_brief: bool,
) -> Result<Page<JobDetails>, Error> {
    let steps = Vec::from_iter(jobs.chunks(REASONS_PER_STEP).map(<[_]>::to_vec));
    let live = term.scheduler.read_each(steps, move |it, ids| it.live(&ids, is_brief)).await?;
    if live.iter().flatten().any(|live| live.as_ref().is_none_or(Live::has_past)) {
        // The store must have caught up, or a task that has just ended would be found nowhere.
        term.scheduler.decide(|_| Ok(())).await?;
    }
    let mut rest = jobs.iter().copied().zip(live.into_iter().flatten()).peekable();
    let (mut all, mut bytes) = (Vec::with_capacity(jobs.len()), 0);
    while rest.peek().is_some() && bytes < PAGE_BYTES {
        let more = gather(term, rest.by_ref().take(JOBS_PER_QUERY).collect()).await?;
        bytes += more.iter().flat_map(|it| &it.launch).map(PackedLaunch::bytes).sum::<usize>();
        all.extend(more);
    }
    let next = rest.peek().and(all.last()).map(|last| last.job.id.to_string());
    Ok(Page { items: off_runtime(|| all.into_iter().map(Parts::join).collect()).await?, next })
}

/// Leaves out a job that has been forgotten since it was listed.
async fn gather(term: &Term, jobs: Vec<(JobId, Option<Live>)>) -> Result<Vec<Parts>, Error> {
    let mut stored = Stored::read(term, &jobs).await?;
    let parts = |(id, live)| {
        let past = stored.attempts.remove(&id);
        Some(match live {
            Some(Live { summary, launch, time_limit, waiting, running, starts }) => Parts {
                job: summary,
                launch,
                time_limit,
                waiting,
                has_more_attempts: past.is_none() && starts > running.len() as u64,
                attempts: merged(past.unwrap_or_default(), running),
            },
            None => {
                let (job, starts) = stored.settled.remove(&id)?;
                Parts {
                    job,
                    launch: Some(stored.launches.remove(&id).unwrap_or_default()),
                    time_limit: None,
                    waiting: TaskSet::default(),
                    has_more_attempts: past.is_none() && starts > 0,
                    attempts: past.unwrap_or_default(),
                }
            }
        })
    };
    Ok(jobs.into_iter().filter_map(parts).collect())
}

/// What the store has and the scheduler lacks.
#[derive(Default)]
struct Stored {
    /// Each with its count of starts.
    settled: BTreeMap<JobId, (JobSummary, u64)>,
    launches: BTreeMap<JobId, PackedLaunch>,
    attempts: BTreeMap<JobId, Vec<Attempt>>,
}

impl Stored {
    async fn read(term: &Term, jobs: &[(JobId, Option<Live>)]) -> Result<Self, Error> {
        let (mut stored, mut settled, mut with_past) = (Self::default(), Vec::new(), Vec::new());
        for (job, live) in jobs {
            match live {
                None => settled.push(*job),
                Some(live) if !live.has_past() => {}
                Some(live) if live.starts <= MAX_ATTEMPTS => with_past.push(*job),
                Some(_) => {}
            }
        }
        if !settled.is_empty() {
            stored.launches.extend(term.store.launches(&settled).await.map_err(unreadable)?);
        }
        for record in term.store.jobs_by_id(&settled).await.map_err(unreadable)? {
            if (1..=MAX_ATTEMPTS).contains(&record.starts) {
                with_past.push(record.summary.id);
            }
            stored.settled.insert(record.summary.id, (record.summary.into(), record.starts));
        }
        if !with_past.is_empty() {
            for (job, record) in term.store.all_attempts(&with_past).await.map_err(unreadable)? {
                stored.attempts.entry(job).or_default().push(record.into());
            }
        }
        Ok(stored)
    }
}

/// The scheduler's word counts where both have an attempt, since it agrees with the waiting tasks.
fn merged(stored: Vec<Attempt>, running: Vec<Attempt>) -> Vec<Attempt> {
    let keyed = stored.into_iter().chain(running).map(|it| ((it.task, it.attempt), it));
    BTreeMap::from_iter(keyed).into_values().collect()
}

impl Live {
    fn has_past(&self) -> bool {
        self.starts > self.running.len() as u64
    }
}

impl Parts {
    /// A launch that is lost or cannot be read spoils no list.
    fn join(self) -> JobDetails {
        let Self { job, launch, mut time_limit, waiting, attempts, has_more_attempts } = self;
        let (mut spec, mut indexes) = (None, None);
        if let Some(launch) = launch {
            let Launch { spec: mut own, only, .. } = launch.unpack().unwrap_or_default();
            (own.env, own.script) = Default::default();
            indexes = only.or_else(|| own.indexes.clone());
            time_limit = own.time_limit;
            spec = Some(Box::new(own));
        }
        let waiting = Some(waiting).filter(|tasks| !tasks.is_empty());
        JobDetails { job, spec, time_limit, indexes, waiting, attempts, has_more_attempts }
    }
}
