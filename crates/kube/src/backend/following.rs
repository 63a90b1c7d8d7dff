//! Streams of events, and how many may be open.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use allot_api::{Lines, Sight};
use allot_model::Name;
use allot_model::api::{Error, ErrorCode, EventFilter, MAX_PAGE, NumberedEvent};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use super::turns::Turns;
use crate::records::Found;
use crate::term::Message;

const MAX_IN_ALL: usize = 1024;
const MAX_PER_USER: usize = 64;
/// Between two reads of one stream, so that its cost to the scheduler does not follow the pods'.
const PAUSE: Duration = Duration::from_millis(200);

/// Each open stream holds a copy of its user's entry.
#[derive(Default)]
pub(super) struct Followers(Mutex<HashMap<Name, Arc<()>>>);

pub(super) struct Follower {
    pub(super) inbox: Weak<Sender<Message>>,
    pub(super) turns: Turns,
    pub(super) added: watch::Receiver<()>,
    pub(super) sight: Sight,
    pub(super) filter: EventFilter,
    pub(super) _place: Arc<()>,
}

impl Followers {
    pub(super) fn admit(&self, user: &Name) -> Result<Arc<()>, Error> {
        let mut places = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let open = |place: &Arc<()>| Arc::strong_count(place) - 1;
        places.retain(|_, place| open(place) > 0);
        let (whose, most) = if places.get(user).map_or(0, open) >= MAX_PER_USER {
            ("a user", MAX_PER_USER)
        } else if places.values().map(open).sum::<usize>() >= MAX_IN_ALL {
            ("a server", MAX_IN_ALL)
        } else {
            return Ok(places.entry(user.clone()).or_default().clone());
        };
        let message = format!("{whose} has at most {most} streams open at once");
        Err(Error::new(ErrorCode::LimitReached, message))
    }
}

impl Follower {
    /// It ends with the leader's term, or if its reader falls behind the events that are kept.
    pub(super) fn follow(mut self) -> Lines<NumberedEvent> {
        self.added.mark_changed();
        let batches = stream::unfold(self, |mut follower| async {
            let events = follower.next().await?;
            Some((stream::iter(events), follower))
        });
        batches.flatten().boxed()
    }

    async fn next(&mut self) -> Option<Vec<NumberedEvent>> {
        self.added.changed().await.ok()?;
        tokio::time::sleep(PAUSE).await;
        let (sight, filter) = (self.sight.clone(), self.filter.clone());
        let found = self
            .turns
            .ask(&self.inbox, move |it| it.records().events().find(&sight, &filter, 10 * MAX_PAGE));
        let Found { events, reached } = found.await.ok()?.ok()?;
        self.filter.after = Some(reached);
        // There may be more.
        if !events.is_empty() {
            self.added.mark_changed();
        }
        Some(events)
    }
}
