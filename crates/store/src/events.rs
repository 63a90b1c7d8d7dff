//! The cluster's events. Many go into one row, since a row costs more than its text.

use allot_model::api::NumberedEvent;
use allot_model::{Event, Time};

use crate::sql::{Sql, insert, json, number, record};
use crate::{Error, Store};

const EVENTS_PER_ROW: usize = 128;
const ROWS_PER_READ: u32 = 32;

/// `last` is the number of the last of `events`.
pub(crate) fn statements(events: &[Event], last: u64) -> Result<Vec<Sql>, Error> {
    let mut sequence = last - events.len() as u64;
    let row = |run: &[Event]| {
        sequence += run.len() as u64;
        Ok([sequence.into(), run.last().map(|event| event.time).into(), json(&run)?])
    };
    insert("INSERT INTO events", events.chunks(EVENTS_PER_ROW), row, "")
}

impl Store {
    /// Some of the events that follow the one numbered `after`. It is empty only if there are no
    /// more.
    pub async fn events(&self, after: u64) -> Result<Vec<NumberedEvent>, Error> {
        let query = Sql::new("SELECT record, last FROM events").bind("WHERE last >", after);
        let mut events = Vec::new();
        for row in query.bind("ORDER BY last LIMIT", ROWS_PER_READ).rows(&self.readers).await? {
            let run: Vec<Event> = record(&row, 0)?;
            let first = (number(&row, 1)? + 1).saturating_sub(run.len() as u64);
            let numbered = (first..).zip(run).filter(|(sequence, _)| *sequence > after);
            events.extend(numbered.map(|(sequence, event)| NumberedEvent { sequence, event }));
        }
        Ok(events)
    }

    /// The number of an event that comes before `time`, and not long before.
    pub async fn event_before(&self, time: Time) -> Result<Option<u64>, Error> {
        let query = Sql::new("SELECT last FROM events").bind("WHERE time <", time);
        query.push("ORDER BY time DESC, last DESC LIMIT 1").number(&self.readers).await
    }
}
