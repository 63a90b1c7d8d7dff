//! The lanes in which writes go out.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use http::{Method, Request, header};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Action, Event, Refusal, Target, Write};

/// How many requests of each sort are under way at once. Reports and Events have their own lanes,
/// so they never hold up a binding.
const ACTIONS: usize = 64;
const REPORTS: usize = 8;
const EVENTS: usize = 4;
/// Beyond this, Events are dropped.
const MAX_WAITING_EVENTS: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(30);

async fn send(
    client: &Client,
    (method, path, body): (Method, String, Value),
) -> Result<(), Refusal> {
    let format = match method {
        Method::PATCH => "application/strategic-merge-patch+json",
        _ => "application/json",
    };
    let for_now = |message: String| Refusal { is_final: false, message };
    let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, format);
    let request = request.body(body.to_string().into_bytes());
    let answer = client.request_text(request.map_err(|error| for_now(error.to_string()))?);
    match tokio::time::timeout(TIMEOUT, answer).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(status))) => {
            // The watch will show what became of an object that is gone or has changed.
            let is_final = (400..500).contains(&status.code)
                && ![401, 404, 408, 409, 429].contains(&status.code)
                || ["disruption budget", "PodDisruptionBudget"]
                    .iter()
                    .any(|it| status.message.contains(it));
            Err(Refusal { is_final, message: status.message })
        }
        Ok(Err(error)) => Err(for_now(error.to_string())),
        Err(_) => Err(for_now("the API server did not answer".to_owned())),
    }
}

/// An Event that cannot be written is only logged.
pub(crate) async fn post_event(
    client: &Client,
    by: &str,
    kind: &str,
    about: &Target,
    event: Event,
) {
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
    let path = format!("/api/v1/namespaces/{}/events", about.namespace);
    if let Err(Refusal { message, .. }) = send(client, (Method::POST, path, body)).await {
        tracing::warn!("cannot record an Event for {}: {message:?}", about.key());
    }
}

pub(crate) struct Outbox {
    actions: mpsc::UnboundedSender<Write>,
    reports: mpsc::UnboundedSender<Write>,
    /// Each with the kind of its object.
    events: mpsc::Sender<(&'static str, Target, Event)>,
}

impl Outbox {
    /// The future sends the writes, and ends once the outbox has been dropped. No pod has more than
    /// one write in either lane, which bounds them.
    pub(crate) fn new(
        client: Client,
        scheduler: String,
        tell: impl Fn(Write, Result<(), Refusal>) + Send + Sync,
    ) -> (Self, impl Future<Output = ()> + Send) {
        let (actions, waiting_actions) = mpsc::unbounded_channel();
        let (reports, waiting_reports) = mpsc::unbounded_channel();
        let (events, mut waiting_events) = mpsc::channel(MAX_WAITING_EVENTS);
        let outbox = Self { actions, reports, events: events.clone() };
        let work = async move {
            let (client, scheduler, events, tell) = (&client, &scheduler, &events, &tell);
            let lane = |mut waiting: mpsc::UnboundedReceiver<Write>, width: usize| {
                let writes = poll_fn(move |context| waiting.poll_recv(context));
                writes.for_each_concurrent(width, move |mut write| async move {
                    let outcome = send(client, write.action.request(&write.target)).await;
                    if let Some(event) = write.event.take().filter(|_| outcome.is_ok()) {
                        _ = events.try_send(("Pod", write.target.clone(), event));
                    }
                    tell(write, outcome);
                })
            };
            let waiting_events = poll_fn(|context| waiting_events.poll_recv(context));
            let record =
                waiting_events.for_each_concurrent(EVENTS, |(kind, about, event)| async move {
                    post_event(client, scheduler, kind, &about, event).await;
                });
            tokio::select! {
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

    /// After the term has ended, a write is dropped.
    pub(crate) fn send(&self, write: Write) {
        let is_report = matches!(write.action, Action::Report { .. });
        _ = if is_report { &self.reports } else { &self.actions }.send(write);
    }
}
