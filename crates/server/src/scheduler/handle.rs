//! The scheduler's thread, and the way to it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_api::Metrics;
use allot_model::api::{Error, ErrorCode};
use allot_store::Counters;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::Scheduler;
use crate::clock::Clock;

/// Senders wait when this many commands do.
const INBOX_SIZE: usize = 1024;
/// Scheduling gets its turn after at most this many commands.
const COMMANDS_PER_ROUND: usize = 256;

type Command = Box<dyn FnOnce(&mut Scheduler) + Send>;

/// Every call fails as `unavailable` once the scheduler has ended.
pub(crate) struct Handle {
    inbox: mpsc::Sender<Command>,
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
        let signals = Arc::new(Signals::default());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let shared = signals.clone();
        std::thread::Builder::new().name("scheduler".to_owned()).spawn(move || {
            // A panic ends the term like any other fault, and the next starts from the store.
            let _end = shared.ended.clone().drop_guard();
            let work =
                run(Scheduler::new(counters, clock, metrics.clone()), commands, &shared.decided);
            runtime.block_on(shared.ended.run_until_cancelled(work));
            metrics.forget_reservations();
        })?;
        Ok(Self { inbox, signals })
    }

    /// Returns once the command is in line.
    pub(crate) async fn tell(
        &self,
        command: impl FnOnce(&mut Scheduler) + Send + 'static,
    ) -> Result<(), Error> {
        self.inbox.send(Box::new(command)).await.map_err(|_| self.unavailable())
    }

    /// The answer comes at once, so it may show what is not yet stored.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.tell(move |scheduler| drop(reply.send(question(scheduler)))).await?;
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
    let mut commands = Vec::new();
    loop {
        let idle = scheduler.advance();
        if scheduler.has_decided() {
            decided.notify_one();
        }
        let pause = async {
            match idle {
                Some(Duration::ZERO) => tokio::task::yield_now().await,
                Some(idle) => tokio::time::sleep(idle).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            count = inbox.recv_many(&mut commands, COMMANDS_PER_ROUND) => if count == 0 {
                return;
            },
            () = pause => {}
        }
        scheduler.now = scheduler.clock.now();
        commands.drain(..).for_each(|command| command(&mut scheduler));
    }
}
