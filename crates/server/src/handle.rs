//! The scheduler's thread, and the way to it.

mod turns;

use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allot_api::Metrics;
use allot_model::api::{Error, ErrorCode};
use allot_store::Counters;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::turns::{Read, TURN, Turns};
use crate::clock::Clock;
use crate::scheduler::{Observation, Round, Scheduler};

/// Senders wait when this many commands, or reads, do.
const INBOX_SIZE: usize = 1024;

type Command = Box<dyn FnOnce(&mut Worker) + Send>;
/// Gives a client its answer.
pub(crate) type Answer = Box<dyn FnOnce() + Send>;

/// What the scheduler's thread owns.
struct Worker {
    scheduler: Scheduler,
    /// To be given once the current round is stored.
    answers: Vec<Answer>,
    turns: Rc<Turns>,
    clock: Arc<Clock>,
    metrics: Arc<Metrics>,
}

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
            let turns = Rc::new(Turns::new(to_read, TURN, metrics.clone()));
            let scheduler = Scheduler::new(counters, turns.clone().interlude());
            let worker =
                Worker { scheduler, answers: Vec::new(), turns, clock, metrics: metrics.clone() };
            let work = worker.run(commands, &shared.decided);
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
        self.send(Box::new(|worker| command(&mut worker.scheduler))).await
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

    /// As [`Self::ask`], for a question that changes nothing. It overtakes commands, and may see
    /// one half done.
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
        let command = move |worker: &mut Worker| {
            let outcome = change(&mut worker.scheduler);
            worker.answers.push(Box::new(move || drop(reply.send(outcome))));
        };
        self.send(Box::new(command)).await?;
        answer.await.map_err(|_| self.unavailable())?
    }

    /// Also gives the answers that wait for this round to be stored.
    pub(crate) async fn take_round(&self) -> Result<(Round, Vec<Answer>), Error> {
        let (reply, round) = oneshot::channel();
        self.send(Box::new(|worker| drop(reply.send(worker.take_round())))).await?;
        round.await.map_err(|_| self.unavailable())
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

    async fn send(&self, command: Command) -> Result<(), Error> {
        self.inbox.send(command).await.map_err(|_| self.unavailable())
    }

    fn unavailable(&self) -> Error {
        let cause = self.signals.cause.get().map_or("the scheduler has failed", String::as_str);
        Error::new(ErrorCode::Unavailable, cause)
    }
}

impl Worker {
    async fn run(mut self, mut inbox: mpsc::Receiver<Command>, decided: &Notify) {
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
                () = self.turns.read_waits() => None,
                () = pause => None,
            };
            let began = Instant::now();
            self.scheduler.set_time(self.clock.read());
            self.turns.begin();
            while let Some(command) = next {
                command(&mut self);
                next = if began.elapsed() < TURN { inbox.try_recv().ok() } else { None };
            }
            self.turns.serve_reads(&mut self.scheduler);
            idle = self.advance();
            self.metrics.held_by_changes(self.turns.begin());
            self.metrics.cycled(began.elapsed());
            if self.scheduler.has_decided() || !self.answers.is_empty() {
                decided.notify_one();
            }
        }
    }

    fn advance(&mut self) -> Option<Duration> {
        let began = Instant::now();
        self.scheduler.set_time(self.clock.read());
        let advance = self.scheduler.advance();
        // Every request ends in a round. Counting the empty ones would hide the real ones.
        if advance.was_busy {
            self.metrics.round(began.elapsed());
        }
        advance.idle
    }

    fn take_round(&mut self) -> (Round, Vec<Answer>) {
        let mut round = self.scheduler.take_round();
        for observation in std::mem::take(&mut round.observations) {
            match observation {
                Observation::Events(batch) => self.metrics.observe(&round.changes.events[batch]),
                Observation::FirstStart { queue, waited } => self.metrics.started(&queue, waited),
                Observation::Eviction { held, reason, ran } => {
                    self.metrics.evicted(&held.queue, reason, held.cpu, held.gpu, ran);
                }
                Observation::RecordSetAside => self.metrics.set_aside(),
                Observation::Disagreement => self.metrics.disagreed(),
            }
        }
        (round, std::mem::take(&mut self.answers))
    }
}
