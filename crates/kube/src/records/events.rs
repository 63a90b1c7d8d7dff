//! The latest events of this leader.

use std::collections::VecDeque;

use allot_api::Sight;
use allot_model::api::{Error, ErrorCode, EventFilter, NumberedEvent};
use allot_model::{Event, EventKind, Time};
use tokio::sync::watch;

use super::Record;

const MAX_EVENTS: usize = 50_000;
/// A leader's numbers begin at its starting time times this. So they lie above all of an earlier
/// leader's, and a reader who resumes from one of those learns of the gap.
const NUMBERS_PER_MILLISECOND: u64 = 1000;

pub(crate) struct EventLog {
    events: VecDeque<Event>,
    /// The number of the one before the first that is kept.
    forgotten: u64,
    /// Every event since then is here.
    begins: Time,
    added: watch::Sender<()>,
}

pub(crate) struct Found {
    pub(crate) events: Vec<NumberedEvent>,
    /// The number of the last event that was looked at.
    pub(crate) reached: u64,
}

impl EventLog {
    pub(super) fn new(now: Time) -> Self {
        let forgotten = now.milliseconds() * NUMBERS_PER_MILLISECOND;
        Self { events: VecDeque::new(), forgotten, begins: now, added: watch::Sender::default() }
    }

    pub(super) fn begins(&self) -> Time {
        self.begins
    }

    /// What a new leader finds to have happened before its time is left out: it sees only a part.
    pub(super) fn add(&mut self, time: Time, job: &Record, kind: EventKind) {
        if time < self.begins {
            return;
        }
        if self.events.len() == MAX_EVENTS
            && let Some(oldest) = self.events.pop_front()
        {
            (self.forgotten, self.begins) = (self.forgotten + 1, oldest.time);
        }
        self.events.push_back(Event { time, kind, job: job.name().clone(), id: job.id() });
        self.added.send_replace(());
    }

    /// It is told of each new event, and closes when this leader's term ends.
    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.added.subscribe()
    }

    /// Fails if the reader would miss events without knowing.
    pub(crate) fn find(
        &self,
        sight: &Sight,
        filter: &EventFilter,
        limit: u32,
    ) -> Result<Found, Error> {
        let (after, last) =
            (filter.after.unwrap_or(self.forgotten), self.forgotten + self.events.len() as u64);
        if !(self.forgotten..=last).contains(&after) {
            let message = match after > last {
                true => format!("there is no event {after}: the last is {last}"),
                false => format!("the events up to {} are no longer kept", self.forgotten),
            };
            let path = Some("after".to_owned());
            return Err(Error { path, ..Error::new(ErrorCode::Conflict, message) });
        }
        let is_wanted = |(_, event): &(u64, &Event)| {
            filter.since.is_none_or(|since| since <= event.time)
                && filter.job.is_none_or(|job| job == event.id)
                && sight.covers_job(&event.job)
        };
        let later = (after + 1..).zip(self.events.range((after - self.forgotten) as usize..));
        let wanted = later.filter(is_wanted).take(limit as usize);
        let events = Vec::from_iter(
            wanted.map(|(sequence, event)| NumberedEvent { sequence, event: event.clone() }),
        );
        let cut_at = events.last().filter(|_| events.len() == limit as usize);
        Ok(Found { reached: cut_at.map_or(last, |event| event.sequence), events })
    }
}
