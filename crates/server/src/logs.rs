//! Relays a job's output from the nodes that keep it.

mod gaps;
mod source;
mod tail;

use std::sync::Arc;
use std::time::Duration;

use allot_api::Lines;
use allot_model::api::{Error, LogFilter, LogLine};
use allot_model::{JobId, Name};
use allot_store::AttemptRecord;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use self::source::Source;
use self::tail::Tail;
use crate::term::{Term, unreadable};
use crate::watch::Watcher;

const ATTEMPTS_PER_READ: u32 = 256;
/// Attempts past this many wait until others end. None of their output is lost by that.
const MAX_FOLLOWED: usize = 1024;
/// How long a reader that does not follow waits for an agent that is reconnecting.
const RECONNECT_WAIT: Duration = Duration::from_secs(3);
/// Between two reads for a tail, so that a job that prints or starts tasks without end costs little.
const TAIL_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
struct Relay {
    term: Arc<Term>,
    job: JobId,
    task: Option<u32>,
    tail: Option<u32>,
    lines: mpsc::Sender<LogLine>,
    /// Held by the one attempt that has a page in memory.
    turn: Arc<Mutex<()>>,
    pages: Arc<Semaphore>,
    /// Present when following. It changes with the job, and says whether that has settled.
    settled: Option<watch::Receiver<bool>>,
}

/// Each of `pages` is the right to hold a page in memory.
pub(crate) fn logs(
    term: Arc<Term>,
    job: JobId,
    filter: LogFilter,
    pages: Arc<Semaphore>,
) -> Lines<LogLine> {
    let (lines, mut receiver) = mpsc::channel(1);
    let LogFilter { task, follow, tail } = filter;
    let relay = Relay { term, job, task, tail, lines, turn: Arc::default(), pages, settled: None };
    tokio::spawn(async move {
        let all = async { if follow { relay.follow().await } else { relay.read().await } };
        tokio::select! {
            outcome = all => if outcome.is_ok() {
                relay.send(LogLine::End).await;
            },
            () = relay.lines.closed() => {}
        }
    });
    stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
}

impl Relay {
    async fn read(&self) -> Result<(), Error> {
        let (mut after, mut absent) = ((0, 0), Vec::new());
        if self.tail.is_some() {
            let attempts = Tail::default().next(self, MAX_FOLLOWED).await?;
            return self.copy_each(attempts, &mut absent).await;
        }
        loop {
            let attempts = self.term.store.attempts(self.job, self.task, after, ATTEMPTS_PER_READ);
            let attempts = attempts.await.map_err(unreadable)?;
            let Some(last) = attempts.last() else { return Ok(()) };
            after = (last.details.task, last.details.attempt);
            self.copy_each(attempts, &mut absent).await?;
        }
    }

    /// `absent` are the nodes that have been waited for in vain.
    async fn copy_each(
        &self,
        attempts: Vec<AttemptRecord>,
        absent: &mut Vec<Name>,
    ) -> Result<(), Error> {
        for attempt in attempts.into_iter().filter(|attempt| !attempt.is_silent()) {
            let node = attempt.details.node.clone();
            let mut source = Source::new(self.clone(), attempt).await?;
            if !absent.contains(&node)
                && tokio::time::timeout(RECONNECT_WAIT, source.until_decided()).await.is_err()
            {
                absent.push(node);
            }
            source.copy().await;
        }
        Ok(())
    }

    /// The next attempts to read, of those that started after `after`, which it moves past them.
    async fn starts(&self, after: &mut u64) -> Result<Vec<AttemptRecord>, Error> {
        let starts = self.term.store.starts(self.job, self.task, *after, ATTEMPTS_PER_READ).await;
        let starts = starts.map_err(unreadable)?;
        *after = starts.last().map_or(*after, |last| last.sequence);
        Ok(starts)
    }

    async fn follow(&self) -> Result<(), Error> {
        let (mut watcher, _) = Watcher::new(self.term.clone(), [self.job].into()).await?;
        let (announce, settled) = watch::channel(watcher.is_over());
        let watching = async {
            while !watcher.is_over() {
                watcher.changes().await?;
                announce.send_replace(watcher.is_over());
            }
            Ok(())
        };
        let relay = Self { settled: Some(settled.clone()), ..self.clone() };
        tokio::try_join!(watching, relay.follow_starts(settled)).map(drop)
    }

    async fn follow_starts(&self, mut settled: watch::Receiver<bool>) -> Result<(), Error> {
        let (mut after, mut followers, mut put_off) = (0, JoinSet::new(), Vec::<Source>::new());
        let mut tail = self.tail.map(|_| Tail::default());
        loop {
            let was_settled = *settled.borrow_and_update();
            while followers.try_join_next().is_some() {}
            let starts = match &mut tail {
                // A tail does not wait for room, since it would see no failure meanwhile.
                Some(tail) => tail.next(self, MAX_FOLLOWED - followers.len()).await?,
                None => self.starts(&mut after).await?,
            };
            if starts.is_empty() && (was_settled || settled.changed().await.is_err()) {
                followers.join_all().await;
                for source in put_off {
                    source.copy().await;
                }
                return Ok(());
            }
            for attempt in starts {
                if attempt.is_silent() {
                    continue;
                }
                let source = Source::new(self.clone(), attempt).await?;
                // Output that is complete and at hand goes out in order, unmixed.
                if source.is_at_hand() {
                    source.copy().await;
                    continue;
                } else if source.is_lost_in_a_range() {
                    // Otherwise so many attempts could wait for one node that no other would be
                    // followed.
                    put_off.push(source);
                    continue;
                } else if followers.len() == MAX_FOLLOWED {
                    followers.join_next().await;
                }
                followers.spawn(source.copy());
            }
        }
    }

    async fn send(&self, line: LogLine) {
        // When the reader is gone, `logs` stops the relay.
        let _ = self.lines.send(line).await;
    }
}
