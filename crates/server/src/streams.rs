//! Limits how many streams are open, so that no user can take them all.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use allot_api::Lines;
use allot_model::Name;
use allot_model::api::{Error, ErrorCode};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::term::Term;

const MAX_IN_ALL: usize = 8192;
const MAX_PER_USER: usize = 2048;
/// A watch counts as one more stream for each this many jobs.
const JOBS_PER_STREAM: usize = 100;
/// A channel has two connections, and far larger buffers.
const STREAMS_PER_CHANNEL: usize = 4;
/// Pages of logs that are in memory for one user, however many streams they have.
const PAGES_PER_USER: usize = 32;

pub(crate) struct Streams {
    all: Arc<Semaphore>,
    by_user: Mutex<HashMap<Name, Allowance>>,
}

struct Allowance {
    streams: Arc<Semaphore>,
    pages: Arc<Semaphore>,
}

pub(crate) struct Permit {
    places: [OwnedSemaphorePermit; 2],
    pages: Arc<Semaphore>,
}

impl Streams {
    pub(crate) fn new() -> Self {
        Self { all: Arc::new(Semaphore::new(MAX_IN_ALL)), by_user: Mutex::default() }
    }

    pub(crate) fn admit(&self, user: Name, jobs: usize) -> Result<Permit, Error> {
        self.admit_as(user, 1 + jobs / JOBS_PER_STREAM)
    }

    pub(crate) fn admit_channel(&self, user: Name) -> Result<Permit, Error> {
        self.admit_as(user, STREAMS_PER_CHANNEL)
    }

    fn admit_as(&self, user: Name, streams: usize) -> Result<Permit, Error> {
        let weight = u32::try_from(streams).unwrap_or(u32::MAX);
        let take = |room: &Arc<Semaphore>, whose, most| {
            room.clone().try_acquire_many_owned(weight).map_err(|_| {
                let message = format!("{whose} has at most {most} streams open at once");
                Error::new(ErrorCode::LimitReached, message)
            })
        };
        let mut by_user = self.by_user.lock().unwrap_or_else(PoisonError::into_inner);
        let own = by_user.entry(user).or_insert_with(|| Allowance {
            streams: Arc::new(Semaphore::new(MAX_PER_USER)),
            pages: Arc::new(Semaphore::new(PAGES_PER_USER)),
        });
        let places =
            [take(&own.streams, "a user", MAX_PER_USER)?, take(&self.all, "a server", MAX_IN_ALL)?];
        Ok(Permit { places, pages: own.pages.clone() })
    }
}

impl Permit {
    pub(crate) fn pages(&self) -> Arc<Semaphore> {
        self.pages.clone()
    }

    /// Keeps the permit for as long as the stream is open, and cuts the stream off when its term
    /// ends.
    pub(crate) fn cover<T: 'static>(self, term: Arc<Term>, lines: Lines<T>) -> Lines<T> {
        let over = async move {
            term.scheduler.ended().await;
            drop(self.places);
        };
        lines.take_until(over).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_their_limit_leaves_room_for_others_and_regains_their_own() {
        let streams = Streams::new();
        let admit = |user: &str, jobs| streams.admit(user.into(), jobs).map_err(|error| error.code);
        let large = admit("ada", (MAX_PER_USER - 1) * JOBS_PER_STREAM).unwrap();
        assert_eq!(admit("ada", 1).err(), Some(ErrorCode::LimitReached));
        assert!(admit("bob", 1).is_ok());
        drop(large);
        assert!(admit("ada", 1).is_ok());
    }
}
