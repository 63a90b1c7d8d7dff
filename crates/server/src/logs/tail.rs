//! Chooses the attempts of which a stream with a `tail` sends the end.

use std::collections::{BTreeMap, VecDeque};

use allot_model::api::{Error, LATEST_ATTEMPTS, LogLine};
use allot_store::{AttemptRecord, Latest};
use tokio::time::sleep;

use super::{Relay, TAIL_PAUSE};
use crate::term::unreadable;

const PLACES: usize = LATEST_ATTEMPTS as usize;
/// However many attempts run, they leave these places to failures.
const PLACES_FOR_FAILURES: usize = 16;
/// An attempt that fails after so many others were taken is sent again, with the same offsets.
const REMEMBERED: usize = 4096;

/// Attempts are known by their [`AttemptRecord::sequence`].
#[derive(Default)]
pub(super) struct Tail {
    /// The last start that has been looked at.
    after: u64,
    taken: VecDeque<u64>,
}

impl Tail {
    /// The next attempts to read, in the order of their starts: of new starts, and of new failures
    /// that were left out while they ran. At most `room` of them run.
    pub(super) async fn next(
        &mut self,
        relay: &Relay,
        room: usize,
    ) -> Result<Vec<AttemptRecord>, Error> {
        if self.after > 0 {
            sleep(TAIL_PAUSE).await;
        }
        // The one beyond the places shows whether any are left out.
        let latest =
            relay.term.store.latest(relay.job, relay.task, self.after, LATEST_ATTEMPTS + 1);
        let Latest { mut failed, mut running, ended, is_partial, last } =
            latest.await.map_err(unreadable)?;
        let mut is_cut = is_partial || running.len() > room;
        self.after = last;
        failed.truncate(PLACES_FOR_FAILURES);
        failed.retain(|attempt| !self.taken.contains(&attempt.sequence));
        running.truncate(room);

        let mut chosen = BTreeMap::new();
        for attempt in failed.into_iter().chain(running).chain(ended) {
            if chosen.len() < PLACES {
                chosen.insert(attempt.sequence, attempt);
            } else if !chosen.contains_key(&attempt.sequence) {
                is_cut = true;
            }
        }
        if is_cut {
            relay.send(LogLine::Cut).await;
        }
        self.taken.extend(chosen.keys());
        self.taken.drain(..self.taken.len().saturating_sub(REMEMBERED));
        Ok(chosen.into_values().collect())
    }
}
