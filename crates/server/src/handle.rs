//! The scheduler's thread, and the way to it.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_api::Metrics;
use allot_model::api::{Error, ErrorCode};
use allot_store::Counters;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Scheduler;
use super::turns::{Read, TURN, Turns};
use crate::clock::Clock;

/// Senders wait when this many commands, or reads, do.
const INBOX_SIZE: usize = 1024;

type Command = Box<dyn FnOnce(&mut Scheduler) + Send>;

/// Every call fails as `unavailable` once the scheduler has ended.
pub(crate) struct Handle {
    inbox: mpsc::Sender<Command>,
    reads: mpsc::Sender<Read>,
    signals: Arc<Signals>,
}

#[derive(Default)]
struct Signals {
    decided: Notify,
    ended: CancellationToken,
    cause: OnceLock<String>,
}

impl Handle {
    pub(crate) fn spawn(
        counters: Counters,
        clock: Arc<Clock>,
        metrics: Arc<Metrics>,
    ) -> std::io::Result<Self> {
        let (inbox, commands) = mpsc::channel(INBOX_SIZE);
        let (reads, to_read) = mpsc::channel(INBOX_SIZE);
        let signals = Arc::new(Signals::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let shared = signals.clone();
        std::thread::Builder::new().name("scheduler".to_owned()).spawn(move || {
            // A panic ends the term like any other fault, and the next starts from the store.
            let _end = shared.ended.clone().drop_guard();
            let turns = Turns::new(to_read, TURN);
            let scheduler = Scheduler::new(counters, clock, metrics.clone(), turns);
            let work = run(scheduler, commands, &shared.decided);
            runtime.block_on(shared.ended.run_until_cancelled(work));
            metrics.forget_reservations();
        })?;
        Ok(Self { inbox, reads, signals })
    }

    /// Returns once the command is in line.
    pub(crate) async fn tell(
        &self,
        command: impl FnOnce(&mut Scheduler) + Send + 'static,
    ) -> Result<(), Error> {
        self.inbox.send(Box::new(command)).await.map_err(|_| self.unavailable())
    }

    /// A command whose answer comes at once, so it may show what is not yet stored.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |scheduler| drop(reply.send(question(scheduler)))).await?;
        answer.await.map_err(|_| self.unavailable())
    }

    /// As [`Self::ask`] for what changes nothing. It overtakes commands, and may see half of one.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let answers = self.read_each([question], |scheduler, question| question(scheduler)).await;
        answers?.pop().ok_or_else(|| self.unavailable())
    }

    /// A [`Self::read`] with one step for each item. It ends early if the caller stops waiting.
    pub(crate) async fn read_each<I: Send + 'static, T: Send + 'static>(
        &self,
        items: impl IntoIterator<Item = I, IntoIter: Send + 'static>,
        mut question: impl FnMut(&mut Scheduler, I) -> T + Send + 'static,
    ) -> Result<Vec<T>, Error> {
        let (reply, answer) = oneshot::channel();
        let (mut items, mut unfinished) = (items.into_iter().peekable(), Some((reply, Vec::new())));
        let step = move |scheduler: &mut Scheduler| {
            if let Some((reply, answers)) = &mut unfinished
                && !reply.is_closed()
                && let Some(item) = items.next()
            {
                answers.push(question(scheduler, item));
                if items.peek().is_some() {
                    return ControlFlow::Continue(());
                }
            }
            if let Some((reply, answers)) = unfinished.take() {
                let _ = reply.send(answers);
            }
            ControlFlow::Break(())
        };
        self.reads.send(Box::new(step)).await.map_err(|_| self.unavailable())?;
        answer.await.map_err(|_| self.unavailable())
    }

    /// The answer comes once this and all earlier decisions are stored.
    pub(crate) async fn decide<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Scheduler) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        let command = move |scheduler: &mut Scheduler| {
            let outcome = change(scheduler);
            scheduler.round.once_stored(move || drop(reply.send(outcome)));
        };
        self.tell(command).await?;
        answer.await.map_err(|_| self.unavailable())?
    }

    /// Waits until there may be a round to take.
    pub(crate) async fn has_decided(&self) {
        self.signals.decided.notified().await;
    }

    /// The first cause given is the one that callers see.
    pub(crate) fn end(&self, cause: String) {
        self.signals.cause.get_or_init(|| cause);
        self.signals.ended.cancel();
    }

    pub(crate) async fn ended(&self) -> Error {
        self.signals.ended.cancelled().await;
        self.unavailable()
    }

    fn unavailable(&self) -> Error {
        let cause = self.signals.cause.get().map_or("the scheduler has failed", String::as_str);
        Error::new(ErrorCode::Unavailable, cause)
    }
}

async fn run(mut scheduler: Scheduler, mut inbox: mpsc::Receiver<Command>, decided: &Notify) {
    let mut idle = Some(Duration::ZERO);
    loop {
        let pause = async {
            match idle {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(idle) => tokio::time::sleep(idle).await,
                None => std::future::pending().await,
            }
        };
        let mut next = tokio::select! {
            biased;
            command = inbox.recv() => if command.is_some() { command } else { return },
            () = scheduler.turns.read_waits() => None,
            () = pause => None,
        };
        let began = Instant::now();
        scheduler.now = scheduler.clock.now();
        scheduler.turns.begin();
        while let Some(command) = next {
            command(&mut scheduler);
            next = if began.elapsed() < TURN { inbox.try_recv().ok() } else { None };
        }
        scheduler.serve_reads();
        idle = scheduler.advance();
        scheduler.metrics.held_by_changes(scheduler.turns.begin());
        scheduler.metrics.cycled(began.elapsed());
        if scheduler.has_decided() {
            decided.notify_one();
        }
    }
}
