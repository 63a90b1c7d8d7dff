//! Adds to each job of a list its spec, its waiting tasks and its attempts.

use std::collections::BTreeMap;

use allot_api::off_runtime;
use allot_model::api::{Attempt, Error, JobDetails, JobSummary};
use allot_model::{JobId, TaskSet};
use allot_store::{Launch, PackedLaunch};

use crate::term::{Term, unreadable};

/// A job that has had more shows only those that run.
const MAX_ATTEMPTS: u64 = 64;
/// A page ends once its jobs' launches have so many bytes.
const PAGE_BYTES: usize = 16 << 20;
const JOBS_PER_QUERY: usize = 64;

/// What the scheduler knows of a job that has yet to settle, all as of one moment.
pub(crate) struct Live {
    pub(crate) summary: JobSummary,
    pub(crate) launch: PackedLaunch,
    pub(crate) waiting: TaskSet,
    pub(crate) running: Vec<Attempt>,
    pub(crate) starts: u64,
}

struct Parts {
    job: JobSummary,
    launch: PackedLaunch,
    waiting: TaskSet,
    attempts: Vec<Attempt>,
    has_more_attempts: bool,
}

pub(crate) async fn of(term: &Term, mut jobs: Vec<JobSummary>) -> Result<Vec<JobDetails>, Error> {
    term.add_reasons(&mut jobs).await?;
    let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
    let live = term.scheduler.read_each(ids, |scheduler, id| scheduler.live(id)).await?;
    if live.iter().flatten().any(Live::has_past) {
        // The store must have caught up, or a task that has just ended would be found nowhere.
        term.scheduler.decide(|_| Ok(())).await?;
    }
    let (mut jobs, mut all, mut bytes) = (jobs.into_iter().zip(live), Vec::new(), 0);
    while jobs.len() > 0 && bytes < PAGE_BYTES {
        let more = gather(term, jobs.by_ref().take(JOBS_PER_QUERY).collect()).await?;
        bytes += more.iter().map(|parts| parts.launch.bytes()).sum::<usize>();
        all.extend(more);
    }
    off_runtime(|| all.into_iter().map(Parts::join).collect()).await
}

async fn gather(term: &Term, jobs: Vec<(JobSummary, Option<Live>)>) -> Result<Vec<Parts>, Error> {
    let mut stored = Stored::read(term, &jobs).await?;
    let mut all = Vec::new();
    for (listed, live) in jobs {
        let past = stored.attempts.remove(&listed.id);
        all.push(match live {
            Some(Live { summary, launch, waiting, running, starts }) => Parts {
                job: JobSummary { reason: listed.reason, allocation: listed.allocation, ..summary },
                launch,
                waiting,
                has_more_attempts: past.is_none() && starts > running.len() as u64,
                attempts: merged(past.unwrap_or_default(), running),
            },
            None => {
                let (job, starts) = stored.settled.remove(&listed.id).unwrap_or((listed, 0));
                Parts {
                    launch: stored.launches.remove(&job.id).unwrap_or_default(),
                    job,
                    waiting: TaskSet::default(),
                    has_more_attempts: past.is_none() && starts > 0,
                    attempts: past.unwrap_or_default(),
                }
            }
        });
    }
    Ok(all)
}

/// What the store has and the scheduler lacks.
#[derive(Default)]
struct Stored {
    /// Each with its count of starts. It is read anew, since it may have settled since it was listed.
    settled: BTreeMap<JobId, (JobSummary, u64)>,
    launches: BTreeMap<JobId, PackedLaunch>,
    attempts: BTreeMap<JobId, Vec<Attempt>>,
}

impl Stored {
    async fn read(term: &Term, jobs: &[(JobSummary, Option<Live>)]) -> Result<Self, Error> {
        let (mut stored, mut settled, mut with_past) = (Self::default(), Vec::new(), Vec::new());
        for (job, live) in jobs {
            match live {
                None => settled.push(job.id),
                Some(live) if !live.has_past() => {}
                Some(live) if live.starts <= MAX_ATTEMPTS => with_past.push(job.id),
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
        let Self { job, launch, waiting, attempts, has_more_attempts } = self;
        let Launch { mut spec, only, .. } = launch.unpack().unwrap_or_default();
        (spec.env, spec.script) = Default::default();
        let indexes = only.or_else(|| spec.indexes.clone());
        let waiting = Some(waiting).filter(|tasks| !tasks.is_empty());
        JobDetails { job, spec, indexes, waiting, attempts, has_more_attempts }
    }
}
