//! Copies one attempt's output from its node to a reader.
//!
//! A page is kept only while the reader takes it. One that stalls costs a few lines of memory, and
//! the page is fetched again when it reads on.

use std::time::Duration;

use allot_model::api::{Error, LogLine};
use allot_model::protocol::{LogChunk, LogPage, Printed};
use allot_model::{AttemptId, Span, Time};
use allot_store::AttemptRecord;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, watch};
use tokio::time::{sleep, timeout};

use super::gaps::Gaps;
use super::{Relay, TAIL_PAUSE};
use crate::link::LogRequest;
use crate::scheduler::Presence;

const LINE_BYTES: usize = 16 << 10;
/// A page of no more bytes waits for its reader without a turn.
const SMALL_PAGE_BYTES: usize = 1 << 10;
const STALL: Duration = Duration::from_millis(250);
/// An attempt's end is dated by how long it ran, which leaves out the time that its start took.
const CLOCK_SLACK: Span = Span::from_seconds(2);

pub(super) struct Source {
    relay: Relay,
    id: AttemptId,
    record: AttemptRecord,
    presence: watch::Receiver<Presence>,
    cursor: u64,
    /// How far stdout and stderr have been passed on.
    reached: [u64; 2],
    gaps: Gaps,
}

/// The stream's turn, and one of its user's pages.
type Turn = (OwnedMutexGuard<()>, OwnedSemaphorePermit);

impl Source {
    pub(super) async fn new(relay: Relay, record: AttemptRecord) -> Result<Self, Error> {
        let (node, task, attempt) =
            (record.details.node.clone(), record.details.task, record.details.attempt);
        // Going through a commit puts this reader behind the order that starts the attempt.
        relay.term.scheduler.decide(|_| Ok(())).await?;
        let (presence, id) =
            (relay.term.switchboard.presence(&node), AttemptId { job: relay.job, task, attempt });
        Ok(Self { relay, id, record, presence, cursor: 0, reached: [0; 2], gaps: Gaps::default() })
    }

    /// The attempt has ended, and its node is connected.
    pub(super) fn is_at_hand(&self) -> bool {
        self.record.fate.is_some() && self.presence.borrow().connection().is_some()
    }

    pub(super) fn is_lost_in_a_range(&self) -> bool {
        self.record.range_of.is_some() && matches!(*self.presence.borrow(), Presence::Down)
    }

    /// Waits until its node is connected or down.
    pub(super) async fn until_decided(&mut self) {
        let _ = self.presence.wait_for(|now| !matches!(now, Presence::Awaited)).await;
    }

    pub(super) async fn copy(mut self) {
        let causes = match self.copy_pages().await {
            Ok(last) => {
                let (printed, reached) = (self.printed(&last).await, self.reached.iter().sum());
                let node = self.record.details.node.clone();
                if reached == 0 && self.is_node_newer().await {
                    vec![format!("its node, {node}, has been installed anew since it ran")]
                } else {
                    // A tail may have skipped all of one stream, and then the sum says nothing.
                    let is_comparable = self.relay.tail.is_none() || reached == 0;
                    let reached = is_comparable.then_some(reached);
                    self.gaps.after(&node, &last, reached, printed.as_ref())
                }
            }
            Err(cause) => vec![cause],
        };
        for cause in causes {
            self.relay.send(self.missing(cause)).await;
        }
    }

    /// Gives the last page, without its output.
    async fn copy_pages(&mut self) -> Result<LogPage, String> {
        let follows = self.relay.settled.is_some();
        let mut wait = follows && self.record.fate.is_none();
        loop {
            // Output may be long in coming, and waiting for it must keep no other attempt out.
            let mut turn = if wait { None } else { Some(self.turn().await?) };
            let Some(mut page) = self.page(wait).await? else {
                drop(turn);
                self.await_node().await?;
                continue;
            };
            let bytes: usize = page.chunks.iter().map(|chunk| chunk.data.len()).sum();
            let is_small = bytes <= SMALL_PAGE_BYTES;
            turn = if is_small { None } else { turn.or_else(|| self.try_turn()) };
            wait = false;
            if (is_small || turn.is_some()) && self.pass_on(&mut page, turn).await {
                if page.complete || (page.caught_up && !follows) {
                    return Ok(page);
                }
                (self.cursor, wait) = (page.cursor, page.caught_up);
                if wait && self.relay.tail.is_some() {
                    sleep(TAIL_PAUSE).await;
                }
            }
        }
    }

    /// Comes only once the reader has room for a line.
    async fn turn(&self) -> Result<Turn, String> {
        let turn = self.relay.turn.clone().lock_owned().await;
        drop(self.relay.lines.reserve().await);
        let page = self.relay.pages.clone().acquire_owned().await;
        Ok((turn, page.map_err(|closed| closed.to_string())?))
    }

    fn try_turn(&self) -> Option<Turn> {
        let turn = self.relay.turn.clone().try_lock_owned().ok()?;
        Some((turn, self.relay.pages.clone().try_acquire_owned().ok()?))
    }

    /// `None` if its node is not connected.
    async fn page(&mut self, wait: bool) -> Result<Option<LogPage>, String> {
        let connection = self.presence.borrow_and_update().connection();
        let link = connection.and_then(|connection| self.relay.term.switchboard.link(connection));
        let Some(link) = link else { return Ok(None) };
        let (attempt, cursor, stamp) = (self.id, self.cursor, self.record.stamp);
        let age = self.record.details.ended.map(|ended| self.relay.term.clock.now() - ended);
        let tail = self.relay.tail;
        link.read_log(LogRequest { attempt, cursor, wait, stamp, age, tail }).await.transpose()
    }

    /// Even a node that is down may return with the attempt, until the job is over.
    async fn await_node(&mut self) -> Result<(), String> {
        let away = format!("its node, {}, is not connected", self.record.details.node);
        let Some(mut settled) = self.relay.settled.clone() else { return Err(away) };
        let is_down = matches!(*self.presence.borrow(), Presence::Down);
        tokio::select! {
            changed = self.presence.changed() => changed.map_err(|_removed| away),
            _ = settled.wait_for(|settled| *settled), if is_down => Err(away),
        }
    }

    /// Returns whether the reader took all of it. With a `turn`, it gives up on one that stalls.
    async fn pass_on(&mut self, page: &mut LogPage, turn: Option<Turn>) -> bool {
        let patience = if turn.is_some() { STALL } else { Duration::MAX };
        let (lines, AttemptId { task, attempt, .. }) = (self.relay.lines.clone(), self.id);
        let room = async || timeout(patience, lines.reserve()).await.ok()?.ok();
        if page.skipped {
            let Some(room) = room().await else { return false };
            if let Some(cause) = self.gaps.before(page) {
                room.send(self.missing(cause));
            }
        }
        for LogChunk { stream, offset, data, time } in std::mem::take(&mut page.chunks) {
            let time = self.relay.tail.map(|_| self.within_attempt(time));
            let reached = &mut self.reached[stream as usize];
            let repeated = reached.saturating_sub(offset).min(data.len() as u64);
            let mut offset = offset + repeated;
            for piece in data[repeated as usize..].chunks(LINE_BYTES) {
                let Some(room) = room().await else { return false };
                let data = piece.to_vec();
                room.send(LogLine::Output { task, attempt, stream, offset, data, time });
                offset = offset.saturating_add(piece.len() as u64);
                *reached = offset;
            }
        }
        true
    }

    /// A node's clock may be wrong, and then must not put its output before or after all other.
    fn within_attempt(&self, time: Option<Time>) -> Time {
        let end = self.record.details.ended.unwrap_or_else(|| self.relay.term.clock.now());
        let Some(time) = time else { return end };
        let nearest = time.max(self.record.details.started).min(end);
        if time.max(nearest) - time.min(nearest) > CLOCK_SLACK { nearest } else { time }
    }

    /// What the attempt printed. The node forgets that only once the store has it.
    async fn printed(&mut self, last: &LogPage) -> Option<Printed> {
        let is_counted = self.record.stamp.is_some();
        if is_counted && last.complete && last.printed.is_none() && self.record.printed.is_none() {
            let AttemptId { job, task, attempt } = self.id;
            let stored = self.relay.term.store.attempts(job, Some(task), (task, attempt - 1), 1);
            if let Some(stored) = stored.await.ok().and_then(|mut stored| stored.pop()) {
                self.record = stored;
            }
        }
        let fault = self.record.log_fault.clone();
        self.record.printed.map(|bytes| Printed { bytes, fault }).or_else(|| last.printed.clone())
    }

    async fn is_node_newer(&self) -> bool {
        if self.record.fate.is_none() {
            return false;
        }
        let (node, started) = (self.record.details.node.clone(), self.record.details.started);
        let scheduler = &self.relay.term.scheduler;
        scheduler.read(move |scheduler| scheduler.is_newer_than(&node, started)).await == Ok(true)
    }

    fn missing(&self, message: String) -> LogLine {
        LogLine::Missing { task: self.id.task, attempt: self.id.attempt, message }
    }
}
