//! The lanes in which writes go out.

use std::sync::Arc;
use std::time::Duration;

use allot_api::Metrics;
use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use http::Method;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::answer::{Answer, send};
use super::pace::Pace;
use super::{Action, Errand, Event, Refusal, Subject, Target, Write};
use crate::lease::Freshness;

/// How many requests of each sort are under way at once. Reports, Events and errands have their own
/// lanes, so they never hold up a binding.
const ACTIONS: usize = 64;
const REPORTS: usize = 8;
const EVENTS: usize = 4;
const ERRANDS: usize = 4;
/// Beyond this, Events are dropped.
const MAX_WAITING_EVENTS: usize = 20_000;
/// The wait after a 429 that names none.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// An Event that cannot be written is only logged.
pub(crate) async fn post_event(
    client: &Client,
    by: &str,
    kind: &str,
    about: &Target,
    event: Event,
) {
    log_if_lost(about, send(client, &event_request(by, kind, about, event)).await);
}

fn log_if_lost(about: &Target, answer: Answer) {
    if let Err(Refusal { message, .. }) = answer.outcome() {
        tracing::warn!("cannot record an Event for {}: {message:?}", about.key());
    }
}

fn event_request(by: &str, kind: &str, about: &Target, event: Event) -> (Method, String, Value) {
    let now = Timestamp::now();
    let stem = about.name[..about.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let body = json!({
        "metadata": {"name": format!("{stem}.{:x}", now.as_nanosecond())},
        "involvedObject": about.reference(kind),
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": by},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    (Method::POST, format!("/api/v1/namespaces/{}/events", about.namespace), body)
}

/// What the lanes share.
struct Courier {
    client: Client,
    pace: Pace,
}

impl Courier {
    async fn deliver(&self, Write { action, target, .. }: &Write) -> Result<(), Refusal> {
        if let Some(preparation) = action.preparation(target) {
            match self.send_until_served(&preparation).await {
                // If the preparation is refused for good, the pod still has to go.
                Ok(()) | Err(Refusal { is_final: true, .. }) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        let request = action.request(target);
        match action {
            // The scheduler asks again, if the room is still needed by then.
            Action::Evict { .. } => self.send_once(&request).await.outcome(),
            _ => self.send_until_served(&request).await,
        }
    }

    /// Repeats a throttled write, so that the scheduler sees it only as slow.
    async fn send_until_served(&self, request: &(Method, String, Value)) -> Result<(), Refusal> {
        loop {
            match self.send_once(request).await {
                Answer::Throttled(_) => {}
                answer => return answer.outcome(),
            }
        }
    }

    /// After a 429, it returns only when the request may be sent again.
    async fn send_once(&self, request: &(Method, String, Value)) -> Answer {
        let answer = self.send_in_turn(request).await;
        if let Answer::Throttled(retry_after) = answer {
            tokio::time::sleep(retry_after.unwrap_or(RETRY_AFTER)).await;
        }
        answer
    }

    async fn send_in_turn(&self, request: &(Method, String, Value)) -> Answer {
        let turn = self.pace.turn().await;
        let answer = send(&self.client, request).await;
        match answer {
            Answer::Throttled(retry_after) => turn.throttled(retry_after),
            _ => turn.served(),
        }
        answer
    }

    /// A 429 for one namespace's Events names no time to wait, and must not hold up the Events of
    /// others.
    async fn record(&self, request: &(Method, String, Value)) -> Answer {
        loop {
            match self.send_in_turn(request).await {
                Answer::Throttled(Some(wait)) => tokio::time::sleep(wait).await,
                answer => return answer,
            }
        }
    }
}

pub(crate) struct Outbox {
    actions: mpsc::UnboundedSender<Write>,
    reports: mpsc::UnboundedSender<Write>,
    errands: mpsc::UnboundedSender<Errand>,
    /// Each with the kind of its object.
    events: mpsc::Sender<(&'static str, Target, Event)>,
}

impl Outbox {
    /// The future sends the writes, and ends once the outbox has been dropped. No pod has more than
    /// one write in either lane, which bounds them.
    pub(crate) fn new(
        client: Client,
        scheduler: String,
        lease: Freshness,
        metrics: Arc<Metrics>,
        tell: impl Fn(Write, Result<(), Refusal>) + Send + Sync,
        tell_of_errand: impl Fn(Subject, Result<(), Refusal>) + Send + Sync,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (actions, waiting_actions) = mpsc::unbounded_channel();
        let (reports, waiting_reports) = mpsc::unbounded_channel();
        let (events, mut waiting_events) = mpsc::channel(MAX_WAITING_EVENTS);
        let (errands, mut waiting_errands) = mpsc::unbounded_channel();
        let outbox = Self { actions, reports, errands, events: events.clone() };
        let courier = Courier {
            client,
            pace: Pace::new(ACTIONS + REPORTS + EVENTS + ERRANDS, lease, metrics),
        };
        let work = async move {
            let (courier, scheduler, events, tell) = (&courier, &scheduler, &events, &tell);
            let lane = |mut waiting: mpsc::UnboundedReceiver<Write>, width: usize| {
                let writes = poll_fn(move |context| waiting.poll_recv(context));
                writes.for_each_concurrent(width, move |mut write| async move {
                    let outcome = courier.deliver(&write).await;
                    if let Some(event) = write.event.take().filter(|_| outcome.is_ok()) {
                        _ = events.try_send(("Pod", write.target.clone(), event));
                    }
                    tell(write, outcome);
                })
            };
            let waiting_events = poll_fn(|context| waiting_events.poll_recv(context));
            let record =
                waiting_events.for_each_concurrent(EVENTS, |(kind, about, event)| async move {
                    let request = event_request(scheduler, kind, &about, event);
                    log_if_lost(&about, courier.record(&request).await);
                });
            let tell_of_errand = &tell_of_errand;
            let waiting_errands = poll_fn(|context| waiting_errands.poll_recv(context));
            let run = waiting_errands.for_each_concurrent(ERRANDS, |errand: Errand| async move {
                tell_of_errand(errand.subject, courier.send_until_served(&errand.request).await);
            });
            tokio::select! {
                () = run => {}
                () = lane(waiting_actions, ACTIONS) => {}
                () = lane(waiting_reports, REPORTS) => {}
                () = record => {}
            }
        };
        (outbox, work)
    }

    pub(crate) fn announce(&self, kind: &'static str, about: Target, event: Event) {
        _ = self.events.try_send((kind, about, event));
    }

    pub(crate) fn run(&self, errand: Errand) {
        _ = self.errands.send(errand);
    }

    /// After the term has ended, a write is dropped.
    pub(crate) fn send(&self, write: Write) {
        let is_report = matches!(write.action, Action::Report { .. });
        _ = if is_report { &self.reports } else { &self.actions }.send(write);
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tokio::time::{Instant, timeout};

    use super::*;

    #[tokio::test]
    async fn an_event_beyond_its_namespaces_limit_is_dropped_without_a_wait() {
        let routes: axum::Router = axum::Router::new().fallback(StatusCode::TOO_MANY_REQUESTS);
        let (_renewals, lease) = tokio::sync::watch::channel(Instant::now() + 1000 * RETRY_AFTER);
        let pace = Pace::new(EVENTS, lease.into(), Arc::default());
        let courier = Courier { client: Client::new(routes, "allot"), pace };
        let request = (Method::POST, "/api/v1/namespaces/a/events".to_owned(), json!({}));
        let record_many = async {
            for _ in 0..30 {
                assert!(matches!(courier.record(&request).await, Answer::Throttled(None)));
            }
        };
        timeout(20 * RETRY_AFTER, record_many).await.unwrap();
    }
}
