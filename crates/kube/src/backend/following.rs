//! Streams of events, and how many may be open.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use allot_api::{Lines, Person, Sight};
use allot_model::Name;
use allot_model::api::{Error, ErrorCode, EventFilter, MAX_PAGE, NumberedEvent};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use super::turns::Turns;
use crate::access::tenant_of;
use crate::records::Found;
use crate::scheduler::Message;

/// Streams of all users together. The admin's do not count toward it.
const MAX_IN_ALL: usize = 1024;
/// The service accounts of one namespace count as one user.
const MAX_PER_USER: usize = 64;
/// The pause between two reads of one stream, so that its cost to the scheduler does not grow with
/// the rate of events.
const PAUSE: Duration = Duration::from_millis(200);

/// Each open stream holds a copy of its user's entry. The admin has no name here.
#[derive(Default)]
pub(super) struct Followers(Mutex<HashMap<Option<Name>, Arc<()>>>);

pub(super) struct Follower {
    pub(super) inbox: Weak<Sender<Message>>,
    pub(super) turns: Turns,
    pub(super) added: watch::Receiver<()>,
    pub(super) sight: Sight,
    pub(super) filter: EventFilter,
    pub(super) _place: Arc<()>,
}

impl Followers {
    pub(super) fn admit(&self, by: &Person) -> Result<Arc<()>, Error> {
        let user = (!by.is_admin).then(|| tenant_of(&by.user).into());
        let mut places = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let open = |place: &Arc<()>| Arc::strong_count(place) - 1;
        places.retain(|_, place| open(place) > 0);
        let (whose, most) = if places.get(&user).map_or(0, open) >= MAX_PER_USER {
            ("a user, or all service accounts of a namespace,", MAX_PER_USER)
        } else if !by.is_admin && places.values().map(open).sum::<usize>() >= MAX_IN_ALL {
            ("a server", MAX_IN_ALL)
        } else {
            return Ok(places.entry(user).or_default().clone());
        };
        let message = format!("{whose} may have at most {most} streams open at once");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_tenant_shuts_out_nobody_and_all_together_not_the_admin() {
        let followers = Followers::default();
        let admit = |user: &str, is_admin| {
            let (user, groups, sight) = (user.into(), Vec::new(), Sight::Everything);
            followers.admit(&Person { token: 0, user, groups, is_admin, task: None, sight }).ok()
        };
        let streams = |name: fn(usize) -> String| {
            Vec::from_iter((0..MAX_IN_ALL).map_while(|number| admit(&name(number), false)))
        };
        let of_one = streams(|number| format!("system:serviceaccount:one:{number}"));
        let of_others = streams(|number| format!("system:serviceaccount:{number}:reader"));
        assert_eq!([of_one.len(), of_others.len()], [MAX_PER_USER, MAX_IN_ALL - MAX_PER_USER]);
        assert!(admit("admin", false).is_none() && admit("admin", true).is_some());
    }
}
