//! One spell of leading: restores the scheduler, then stores its decisions and acts on them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::Display;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use allot_api::{Metrics, Samples};
use allot_model::api::{self, ErrorCode, JobSummary};
use allot_model::{Config, JobId, Sample, Span, Time};
use allot_store::{Foundation, JobRecord, Lease, Store};
use tokio::sync::{Notify, OnceCell, broadcast, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::accounts::Accounts;
use crate::channels::Tickets;
use crate::clock::Clock;
use crate::environments::Environments;
use crate::handle::{Answer, Handle};
use crate::notifier;
use crate::receipts::Receipts;
use crate::roster::Roster;
use crate::scheduler::{Round, Scheduler};
use crate::switchboard::Switchboard;

pub(crate) const SHUTTING_DOWN: &str = "the server is shutting down";

const JOBS_PER_RESTORE: u32 = 4096;
/// How many jobs get their reason in one step. Jobs that wait alike share the cost, but unlike ones
/// would make a larger step long.
pub(crate) const REASONS_PER_STEP: usize = 32;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const PAST_SWEEP_INTERVAL: Duration = Duration::from_secs(86_400);
const CLOCK_INTERVAL: Duration = Duration::from_secs(1);
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(100);
/// A watcher that falls further behind than this many commits reads all its jobs again.
const COMMITS_REMEMBERED: usize = 256;

pub(crate) struct Term {
    pub(crate) store: Store,
    pub(crate) lease: Lease,
    pub(crate) clock: Arc<Clock>,
    pub(crate) scheduler: Handle,
    pub(crate) switchboard: Switchboard,
    pub(crate) tickets: Tickets,
    pub(crate) metrics: Arc<Metrics>,
    /// The number of the last event that is stored.
    pub(crate) last_event: watch::Sender<u64>,
    /// As stored, which may lag the scheduler's.
    config: watch::Sender<Arc<Config>>,
    pub(crate) roster: Roster,
    pub(crate) accounts: Accounts,
    /// Rung by each commit that stores a notice.
    pub(crate) has_notices: Notify,
    pub(crate) receipts: Receipts,
    pub(crate) environments: Environments,
    pub(crate) commits: broadcast::Sender<Commit>,
    /// Read from the store when first needed, so that they hold up no takeover.
    samples: OnceCell<Arc<Samples>>,
}

/// The jobs that one commit changed, each with whether it has settled.
pub(crate) type Commit = Arc<BTreeMap<JobId, bool>>;

impl Term {
    pub(crate) async fn begin(
        store: Store,
        lease: Lease,
        metrics: Arc<Metrics>,
        retention: Span,
        notify: Option<Arc<str>>,
        stop: CancellationToken,
    ) -> Result<Arc<Self>, Error> {
        let read = async {
            let foundation = store.foundation().await?;
            let clock = Arc::new(Clock::resume(&foundation.counters));
            if clock.now() < foundation.counters.time {
                lease.take_usage_back(clock.now()).await?;
            }
            Ok::<_, Error>((foundation, clock))
        };
        let (mut foundation, clock) = tokio::select! {
            read = read => read?,
            error = lease.keep() => return Err(error.into()),
        };
        let (tokens, users) = (take(&mut foundation.tokens), take(&mut foundation.users));
        let (counters, roster) = (foundation.counters, Roster::new(tokens, users));
        let scheduler = Handle::spawn(counters, clock.clone(), metrics.clone())
            .map_err(|error| Error::Scheduler(format!("cannot start the scheduler: {error}")))?;
        let receipts = Receipts::spawn(store.clone());
        let config = watch::Sender::new(Arc::new(foundation.config.clone()));
        let commits = broadcast::Sender::new(COMMITS_REMEMBERED);
        let last_event = watch::Sender::new(counters.last_event);
        let term = Arc::new(Self {
            store,
            lease,
            clock,
            scheduler,
            switchboard: Switchboard::default(),
            tickets: Tickets::default(),
            metrics,
            last_event,
            config,
            roster,
            accounts: Accounts::default(),
            has_notices: Notify::new(),
            receipts,
            environments: Environments::new(),
            commits,
            samples: OnceCell::new(),
        });
        tokio::spawn(term.clone().guard());
        tokio::spawn(term.clone().run(retention, stop));
        if let Some(command) = notify {
            let _ = term.scheduler.tell(Scheduler::expect_notifier).await;
            tokio::spawn(term.clone().notify(command));
        }
        let restored = tokio::select! {
            restored = term.restore(foundation) => restored,
            cause = term.scheduler.ended() => Err(Error::Scheduler(cause.message)),
        };
        restored.inspect_err(|error| term.end(error))?;
        Ok(term)
    }

    pub(crate) fn end(&self, cause: impl Display) {
        self.scheduler.end(cause.to_string());
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Adds the reason why each job waits, which is never stored.
    pub(crate) async fn summaries(
        &self,
        records: Vec<JobRecord>,
    ) -> Result<Vec<JobSummary>, api::Error> {
        let mut jobs: Vec<_> =
            records.into_iter().map(|record| JobSummary::from(record.summary)).collect();
        let waits = |job: &JobSummary| job.counts.waiting > 0;
        let waiting: Vec<_> = jobs.iter().filter(|job| waits(job)).map(|job| job.id).collect();
        if !waiting.is_empty() {
            let steps: Vec<_> = waiting.chunks(REASONS_PER_STEP).map(<[_]>::to_vec).collect();
            let reasons = self.scheduler.read_each(steps, |scheduler, ids| scheduler.reasons(&ids));
            let reasons = reasons.await?.into_iter().flatten();
            for (job, reason) in jobs.iter_mut().filter(|job| waits(job)).zip(reasons) {
                job.reason = reason;
            }
        }
        Ok(jobs)
    }

    /// Adds what each running job has and uses, which is never stored either.
    pub(crate) async fn add_present(&self, jobs: &mut [JobSummary]) -> Result<(), api::Error> {
        let running = Vec::from_iter(jobs.iter_mut().filter(|job| job.counts.running > 0));
        if !running.is_empty() {
            let ids = Vec::from_iter(running.iter().map(|job| job.id));
            let found =
                self.scheduler.read_each(ids, |it, id| (it.allocation(id), it.measured(id)));
            for (job, present) in running.into_iter().zip(found.await?) {
                (job.allocation, job.measured) = present;
            }
        }
        Ok(())
    }

    pub(crate) async fn samples(&self) -> Result<Arc<Samples>, api::Error> {
        let read = async || self.store.samples().await.map(|all| Arc::new(Samples::from_iter(all)));
        self.samples.get_or_try_init(read).await.cloned().map_err(unreadable)
    }

    pub(crate) async fn keep_sample(
        &self,
        sample: &Sample,
        is_lasting: bool,
    ) -> Result<(), api::Error> {
        let kept = self.lease.keep_sample(sample, is_lasting).await;
        kept.map_err(|error| api::Error::new(ErrorCode::Unavailable, unwritable(error)))
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<JobRecord, api::Error> {
        let found = self.store.jobs_by_id(&[id]).await.map_err(unreadable)?.pop();
        found.ok_or_else(|| allot_api::no_such_job(id))
    }

    async fn restore(&self, foundation: Foundation) -> Result<(), Error> {
        let refused = |error| Error::Scheduler(format!("cannot restore the cluster: {error}"));
        let cluster = self.scheduler.ask(|scheduler| scheduler.restore_cluster(foundation));
        cluster.await.map_err(refused)?;

        let mut jobs = self.store.unsettled(JobId(0), JOBS_PER_RESTORE).await?;
        while let Some(last) = jobs.last().map(|job| job.record.summary.id) {
            let restored = self.scheduler.ask(|scheduler| scheduler.restore_jobs(jobs));
            let (restored, next) =
                tokio::join!(restored, self.store.unsettled(last, JOBS_PER_RESTORE));
            restored.map_err(refused)?;
            jobs = next?;
        }
        if self.scheduler.ask(|scheduler| scheduler.has_unusable_jobs()).await.map_err(refused)? {
            // The ends of those jobs' attempts cannot be counted one by one, so usage is reconciled
            // as a whole.
            self.scheduler.decide(|_| Ok(())).await.map_err(refused)?;
            let held = self.store.held().await?;
            self.scheduler
                .ask(|scheduler| scheduler.fail_unusable_jobs(held))
                .await
                .map_err(refused)?;
        }
        let finished = self.scheduler.decide(|scheduler| {
            scheduler.finish_restoring();
            Ok(())
        });
        finished.await.map_err(refused)
    }

    /// In a task of its own, so that preparing a large commit holds up no renewal.
    async fn guard(self: Arc<Self>) {
        tokio::select! {
            _ = self.scheduler.ended() => {}
            error = self.lease.keep() => self.end(format!("the lease cannot be renewed: {error}")),
            error = self.lease.watch() => self.end(unwritable(error)),
        }
    }

    async fn run(self: Arc<Self>, retention: Span, stop: CancellationToken) {
        tokio::select! {
            _ = self.scheduler.ended() => {}
            () = stop.cancelled() => self.end(SHUTTING_DOWN),
            () = self.watch_clock() => self.end("it began at a wrong date, which has been put right"),
            Err(error) = self.write(retention) => self.end(error),
        }
    }

    async fn notify(self: Arc<Self>, command: Arc<str>) {
        tokio::select! {
            _ = self.scheduler.ended() => {}
            never = notifier::run(&self, &command) => match never {},
        }
    }

    /// Returns if the time has proved wrong.
    async fn watch_clock(&self) {
        while !self.clock.trust().is_refuted {
            sleep(CLOCK_INTERVAL).await;
        }
    }

    /// What is decided during one commit makes up the next, so commits grow with the load.
    async fn write(&self, retention: Span) -> Result<Infallible, String> {
        let interval = Duration::from(retention).clamp(MIN_SWEEP_INTERVAL, SWEEP_INTERVAL);
        let mut next_sweep = Instant::now() + interval;
        let mut next_past_sweep = next_sweep;
        loop {
            tokio::select! {
                () = self.scheduler.has_decided() => {
                    let round = self.scheduler.take_round().await;
                    let (round, answers) = round.map_err(|error| error.message)?;
                    self.commit(round, answers).await?;
                }
                () = sleep_until(next_sweep) => {
                    if !self.sweep(retention).await.map_err(unwritable)? {
                        next_sweep = Instant::now() + interval;
                    }
                }
                () = sleep_until(next_past_sweep) => {
                    self.lease.forget_old_past(self.certain_time()).await.map_err(unwritable)?;
                    next_past_sweep = Instant::now() + PAST_SWEEP_INTERVAL;
                }
            }
        }
    }

    /// The time that deletions go by, since what a wrong date has deleted could not be brought
    /// back.
    fn certain_time(&self) -> Time {
        self.clock.trust().certain_time.unwrap_or_else(|| self.clock.now())
    }

    /// Does one small step of housekeeping, and says whether there may be more to do.
    async fn sweep(&self, retention: Span) -> Result<bool, allot_store::Error> {
        let now = self.certain_time();
        let has_forgotten = self.lease.forget(now - retention).await?;
        Ok(self.lease.compact_usage(now).await? || has_forgotten)
    }

    async fn commit(&self, round: Round, answers: Vec<Answer>) -> Result<(), String> {
        let Round { changes, effects, .. } = round;
        if !changes.is_empty() {
            let began = Instant::now();
            // Ending the term before the answers are dropped lets those who wait see the cause.
            let committed = self.lease.commit(&changes).await;
            committed.map_err(unwritable).inspect_err(|cause| self.end(cause))?;
            self.metrics.committed(began.elapsed());
        }
        if !changes.events.is_empty() {
            self.last_event.send_replace(changes.counters.last_event);
        }
        if let Some(config) = changes.config {
            self.config.send_replace(Arc::new(config));
        }
        if !changes.notices.is_empty() {
            self.has_notices.notify_one();
        }
        self.roster.apply(changes.tokens, changes.users.into_values().collect());
        self.switchboard.carry_out(effects);
        for answer in answers {
            answer();
        }
        if !changes.jobs.is_empty() {
            let jobs = changes.jobs.iter().map(|(id, job)| (*id, job.is_settled()));
            // It fails only when nobody watches.
            let _ = self.commits.send(Arc::new(jobs.collect()));
        }
        Ok(())
    }
}

pub(crate) fn unreadable(error: allot_store::Error) -> api::Error {
    api::Error::new(ErrorCode::Unavailable, format!("the store cannot be read: {error}"))
}

fn unwritable(error: allot_store::Error) -> String {
    format!("the store cannot be written: {error}")
}
