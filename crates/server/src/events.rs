//! Reads events from the store, and follows them as they are stored.

use std::sync::Arc;

use allot_api::Lines;
use allot_model::api::{Error, ErrorCode, EventFilter, NumberedEvent};
use allot_model::{JobId, Time};
use futures_util::{StreamExt, stream};

use crate::term::{Term, unreadable};

pub(crate) struct Cursor {
    term: Arc<Term>,
    /// The number of the last event that has been looked at.
    after: u64,
    since: Time,
    job: Option<JobId>,
    /// No later event can be wanted.
    until: Time,
}

impl Cursor {
    /// Fails if the reader would miss events without knowing.
    pub(crate) async fn new(term: Arc<Term>, filter: EventFilter) -> Result<Self, Error> {
        if let Some(after) = filter.after {
            check_place(&term, after).await?;
        }
        let (mut since, mut until) = (filter.since.unwrap_or_default(), Time::NEVER);
        if let Some(job) = filter.job {
            let job = term.job(job).await?;
            since = since.max(job.summary.submitted);
            until = term.store.settled(job.summary.id).await.map_err(unreadable)?.unwrap_or(until);
        }
        let skipped = term.store.event_before(since).await.map_err(unreadable)?;
        Ok(Self {
            after: filter.after.max(skipped).unwrap_or(0),
            term,
            since,
            job: filter.job,
            until,
        })
    }

    pub(crate) async fn list(mut self, limit: u32) -> Result<Vec<NumberedEvent>, Error> {
        let (mut events, last) = (Vec::new(), *self.term.last_event.borrow());
        while events.len() < limit as usize
            && self.after < last
            && let Some(more) = self.read().await?
        {
            events.extend(more);
        }
        events.truncate(limit as usize);
        Ok(events)
    }

    pub(crate) fn follow(self) -> Lines<NumberedEvent> {
        let batches = stream::unfold(self, |mut cursor| async {
            let mut stored = cursor.term.last_event.subscribe();
            loop {
                stored.mark_unchanged();
                match cursor.read().await.ok()? {
                    Some(events) => return Some((stream::iter(events), cursor)),
                    None => stored.changed().await.ok()?,
                }
            }
        });
        batches.flatten().boxed()
    }

    /// The next few events, less those that the filter leaves out. `None` if there are no more for
    /// now.
    async fn read(&mut self) -> Result<Option<Vec<NumberedEvent>>, Error> {
        let mut events = self.term.store.events(self.after).await.map_err(unreadable)?;
        events.retain(|numbered| numbered.event.time <= self.until);
        let Some(last) = events.last() else { return Ok(None) };
        self.after = last.sequence;
        events.retain(|NumberedEvent { event, .. }| {
            event.time >= self.since && self.job.is_none_or(|job| job == event.id)
        });
        Ok(Some(events))
    }
}

async fn check_place(term: &Term, after: u64) -> Result<(), Error> {
    let last = term.store.counters().await.map_err(unreadable)?.last_event;
    let next =
        term.store.events(after).await.map_err(unreadable)?.first().map(|next| next.sequence);
    let next = next.unwrap_or(last + 1);
    let message = if after > last {
        format!("there is no event {after}: the last is {last}")
    } else if next > after + 1 {
        format!("the events up to {} are past their retention", next - 1)
    } else {
        return Ok(());
    };
    Err(Error { path: Some("after".to_owned()), ..Error::new(ErrorCode::Conflict, message) })
}
