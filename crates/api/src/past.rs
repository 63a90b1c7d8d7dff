//! The routes about what has happened: events, and who has used the cluster.

use std::sync::Arc;
use std::time::Duration;

use allot_model::Invalid;
use allot_model::api::{EventFilter, NumberedEvent, Page, QueueUsage, UsageFilter};
use axum::extract::State;
use axum::{Extension, Json};
use futures_util::{StreamExt, future};

use crate::access::Bearer;
use crate::page::Cursor;
use crate::request::Query;
use crate::session::is_session;
use crate::stream::Streamed;
use crate::vintage::Vintage;
use crate::{Caller, Context, Failure, Person, Sight, View, now};

/// How long a stream may outlast its reader's rights, where Kubernetes decides those.
const RECHECK: Duration = Duration::from_secs(15);

pub(crate) async fn list_events<B: View>(
    State(backend): State<Arc<B>>,
    Person { sight, .. }: Person,
    vintage: Vintage,
    Query(filter): Query<EventFilter>,
) -> Result<Json<Page<NumberedEvent>>, Failure> {
    let cursor = Cursor::new(filter.page.as_deref(), filter.limit)?;
    let mut filter = EventFilter { after: cursor.after.or(filter.after), ..filter };
    let (mut events, reach) = (Vec::new(), cursor.reach() as usize);
    loop {
        let more = backend.events(&sight, filter.clone(), cursor.reach()).await?;
        let is_last = more.len() < reach;
        filter.after = more.last().map(|event| event.sequence);
        let readable = more.into_iter().filter(|event| vintage.can_read(event));
        events.extend(readable.map(|event| sight.hide_claimant(event)));
        if is_last || events.len() >= reach {
            break;
        }
    }
    events.truncate(reach);
    Ok(Json(cursor.cut(vintage.suit(events), |event| event.sequence)))
}

pub(crate) async fn stream_events<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    person: Person,
    Bearer(token): Bearer,
    vintage: Vintage,
    Query(filter): Query<EventFilter>,
) -> Result<Streamed<NumberedEvent>, Failure> {
    if filter.page.is_some() || filter.limit.is_some() {
        return Err(
            Invalid::new("a stream has no `page` or `limit`; resume it with `after`").into()
        );
    }
    let events = backend.follow_events(&person, filter).await?;
    let readable = events.filter(move |event| future::ready(vintage.can_read(event)));
    let sight = person.sight.clone();
    let shown = readable.map(move |event| vintage.suit(sight.hide_claimant(event)));
    if !context.read_only {
        return Ok(Streamed(shown.boxed()));
    }
    Ok(Streamed(shown.take_until(change_of_sight(backend, context, token, person.sight)).boxed()))
}

/// Ends when the token gives another sight, or none. The reader then comes again.
async fn change_of_sight<B: View>(
    backend: Arc<B>,
    context: Arc<Context>,
    shown: String,
    sight: Sight,
) {
    loop {
        tokio::time::sleep(RECHECK).await;
        let token = if is_session(&shown) {
            context.sessions.token(&shown, now())
        } else {
            Ok(shown.clone())
        };
        let Ok(token) = token else { return };
        match backend.authenticate(&token).await {
            Ok(Caller::Person(person)) if person.sight == sight => {}
            _ => return,
        }
    }
}

pub(crate) async fn list_usage<B: View>(
    State(backend): State<Arc<B>>,
    Person { sight, .. }: Person,
    Query(filter): Query<UsageFilter>,
) -> Result<Json<Page<QueueUsage>>, Failure> {
    let cursor = Cursor::new(filter.page.as_deref(), filter.limit)?;
    Ok(Json(cursor.cut_by_position(&backend.usage(&sight, &filter).await?)))
}
