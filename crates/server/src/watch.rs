//! Tells clients of changes to their jobs, as the commits that make them happen.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use allot_api::{Lines, no_such_job};
use allot_model::JobId;
use allot_model::api::{Error, JobSummary};
use allot_store::JobRecord;
use futures_util::{StreamExt, stream};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep_until};

use crate::term::{Commit, Term, unreadable};

/// A job of short tasks changes with every commit, and reading it that often would slow them down.
const QUIET_TIME: Duration = Duration::from_millis(50);

/// A set of jobs, from which each drops out once it has been seen settled.
pub(crate) struct Watcher {
    term: Arc<Term>,
    commits: Receiver<Commit>,
    open: BTreeSet<JobId>,
    /// Until then, only a job that settles is news.
    quiet_until: Instant,
}

impl Watcher {
    /// Also gives the jobs as they are now.
    pub(crate) async fn new(
        term: Arc<Term>,
        jobs: BTreeSet<JobId>,
    ) -> Result<(Self, Vec<JobRecord>), Error> {
        // Subscribing before reading leaves no gap for a change to fall into.
        let commits = term.commits.subscribe();
        let mut watcher =
            Self { term, commits, open: BTreeSet::new(), quiet_until: Instant::now() };
        let records = watcher.read(&jobs).await?;
        let found: BTreeSet<_> = records.iter().map(|record| record.summary.id).collect();
        match jobs.difference(&found).next() {
            Some(missing) => Err(no_such_job(*missing)),
            None => Ok((watcher, records)),
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    /// Waits until some have changed, and gives those.
    pub(crate) async fn changes(&mut self) -> Result<Vec<JobRecord>, Error> {
        let (mut changed, mut has_settled) = (BTreeSet::new(), false);
        while !(has_settled && self.commits.is_empty()) {
            tokio::select! {
                biased;
                () = until(self.quiet_until), if !changed.is_empty() => break,
                commit = self.commits.recv() => match commit {
                    Ok(commit) => {
                        for (id, settled) in commit.iter().filter(|job| self.open.contains(job.0)) {
                            changed.insert(*id);
                            has_settled |= settled;
                        }
                    }
                    Err(_lagged) => changed.clone_from(&self.open),
                },
            }
        }
        self.quiet_until = Instant::now() + QUIET_TIME;
        self.read(&changed).await
    }

    async fn read(&mut self, jobs: &BTreeSet<JobId>) -> Result<Vec<JobRecord>, Error> {
        let ids: Vec<_> = jobs.iter().copied().collect();
        let mut records = self.term.store.jobs_by_id(&ids).await.map_err(unreadable)?;
        records.sort_by_key(|record| record.summary.id);
        for id in jobs {
            self.open.remove(id);
        }
        let unsettled = records.iter().filter(|record| !record.is_settled());
        self.open.extend(unsettled.map(|record| record.summary.id));
        Ok(records)
    }
}

/// Skips the timer for a moment that has passed, which it would round up to the next millisecond.
async fn until(moment: Instant) {
    if Instant::now() < moment {
        sleep_until(moment).await;
    }
}

pub(crate) async fn watch(term: Arc<Term>, jobs: Vec<JobId>) -> Result<Lines<JobSummary>, Error> {
    let (watcher, first) = Watcher::new(term.clone(), jobs.into_iter().collect()).await?;
    let first = term.summaries(first).await?;
    let later = stream::unfold(watcher, |mut watcher| async {
        if watcher.is_over() {
            return None;
        }
        let records = watcher.changes().await.ok()?;
        Some((stream::iter(watcher.term.summaries(records).await.ok()?), watcher))
    });
    Ok(stream::iter(first).chain(later.flatten()).boxed())
}
