//! The routes about what has happened: events, and who has used the cluster.

use std::sync::Arc;

use allot_model::Invalid;
use allot_model::api::{EventFilter, NumberedEvent, Page, QueueUsage, UsageFilter};
use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, future};

use crate::page::Window;
use crate::request::Query;
use crate::stream::Streamed;
use crate::vintage::Vintage;
use crate::{Control, Failure, Person};

pub(crate) async fn list_events<B: Control>(
    State(backend): State<Arc<B>>,
    _: Person,
    vintage: Vintage,
    Query(filter): Query<EventFilter>,
) -> Result<Json<Page<NumberedEvent>>, Failure> {
    let window = Window::new(filter.page.as_deref(), filter.limit)?;
    let mut filter = EventFilter { after: window.after.or(filter.after), ..filter };
    let (mut events, reach) = (Vec::new(), window.reach() as usize);
    loop {
        let more = backend.events(filter.clone(), window.reach()).await?;
        let is_last = more.len() < reach;
        filter.after = more.last().map(|event| event.sequence);
        events.extend(more.into_iter().filter(|event| vintage.can_read(event)));
        if is_last || events.len() >= reach {
            break;
        }
    }
    events.truncate(reach);
    Ok(Json(window.cut(vintage.suit(events), |event| event.sequence)))
}

pub(crate) async fn stream_events<B: Control>(
    State(backend): State<Arc<B>>,
    person: Person,
    vintage: Vintage,
    Query(filter): Query<EventFilter>,
) -> Result<Streamed<NumberedEvent>, Failure> {
    if filter.page.is_some() || filter.limit.is_some() {
        return Err(
            Invalid::new("a stream has no `page` or `limit`; resume it with `after`").into()
        );
    }
    let events = backend.follow_events(person.user, filter).await?;
    let readable = events.filter(move |event| future::ready(vintage.can_read(event)));
    Ok(Streamed(readable.map(move |event| vintage.suit(event)).boxed()))
}

pub(crate) async fn list_usage<B: Control>(
    State(backend): State<Arc<B>>,
    _: Person,
    Query(filter): Query<UsageFilter>,
) -> Result<Json<Page<QueueUsage>>, Failure> {
    let window = Window::new(filter.page.as_deref(), filter.limit)?;
    Ok(Json(window.cut_by_position(&backend.usage(&filter).await?)))
}
