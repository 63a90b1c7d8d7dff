//! The requests that change something, and the lanes in which they go out.

use std::sync::Arc;
use std::time::Duration;

use allot_model::{EvictionReason, JobId, Labels, Name, Span, Window};
use futures_util::StreamExt;
use futures_util::stream::poll_fn;
use http::{Method, Request, header};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::object::{Condition, Meta, SELECTED_NODE, key};
use crate::scheduler::{NEXT_IN_GANG, ON_TRIAL, PodId};

/// How many requests of each sort are under way at once. Reports and Events have their own lanes,
/// so they never hold up a binding.
const ACTIONS: usize = 64;
const REPORTS: usize = 8;
const EVENTS: usize = 4;
/// Beyond this, Events are dropped.
const MAX_WAITING_EVENTS: usize = 20_000;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub(crate) struct Write {
    pub(crate) pod: PodId,
    pub(crate) target: Target,
    pub(crate) action: Action,
    /// For the pod, if the write succeeds.
    pub(crate) event: Option<Event>,
}

/// One object, and not another of the same name.
#[derive(Debug, Clone)]
pub(crate) struct Target {
    namespace: Name,
    pub(crate) name: Name,
    uid: Name,
    version: String,
}

#[derive(Debug, Clone)]
pub(crate) enum Action {
    Bind { node: Name, next: Option<Name>, on_trial: bool },
    MarkTrial(bool),
    Nominate(Option<Name>),
    Evict { claimant: Claimant, reason: EvictionReason, grace: Span },
    Delete,
    Fail { reason: &'static str, message: String },
    SelectNode { claim: Box<Target>, node: Name },
    KeepVolume { claim: Box<Target>, volume: Box<Target> },
    Report { condition: Condition, is_first: bool },
}

/// Whom a pod is evicted for.
#[derive(Debug, Clone)]
pub(crate) enum Claimant {
    Job(JobId),
    Window(Arc<Window>),
}

#[derive(Debug, Clone)]
pub(crate) struct Event {
    pub(crate) is_warning: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Refusal {
    /// The write has had no effect, and would have none if it were repeated now.
    pub(crate) is_final: bool,
    pub(crate) message: String,
}

impl Target {
    pub(crate) fn of(meta: &Meta) -> Self {
        let (namespace, name, uid) = (meta.namespace.clone(), meta.name.clone(), meta.uid.clone());
        Self { namespace, name, uid, version: meta.resource_version.0.clone() }
    }

    /// An object of the scheduler's own that has not been read.
    pub(crate) fn named(client: &Client, name: &str) -> Self {
        let (namespace, (uid, version)) = (client.default_namespace().into(), Default::default());
        Self { namespace, name: name.into(), uid, version }
    }

    pub(crate) fn key(&self) -> Name {
        key(&self.namespace, &self.name)
    }

    fn path(&self, plural: &str) -> String {
        format!("/api/v1/namespaces/{}/{plural}/{}", self.namespace, self.name)
    }

    fn reference(&self, kind: &str) -> Value {
        let Self { namespace, name, uid, .. } = self;
        let version = if kind == "Lease" { "coordination.k8s.io/v1" } else { "v1" };
        json!({"apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid})
    }
}

impl Action {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Bind { .. } => "bind",
            Self::MarkTrial(_) => "change the trial mark of",
            Self::Nominate(_) => "nominate a node for",
            Self::Evict { .. } => "evict",
            Self::Delete => "delete",
            Self::Fail { .. } | Self::Report { .. } => "set the status of",
            Self::SelectNode { .. } | Self::KeepVolume { .. } => "ask for a volume for",
        }
    }

    /// What it adds to the pod's annotations, if it is a binding.
    pub(crate) fn annotations(&self) -> Labels {
        let Self::Bind { next, on_trial, .. } = self else { return Labels::new() };
        let marks = [(NEXT_IN_GANG, next.as_deref()), (ON_TRIAL, on_trial.then_some("true"))];
        marks
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())))
            .collect()
    }

    fn request(&self, pod: &Target) -> (Method, String, Value) {
        let Target { name, uid, version, .. } = pod;
        let path = |part: &str| pod.path("pods") + part;
        let set_status = |metadata: Value, status: Value| {
            (Method::PATCH, path("/status"), json!({"metadata": metadata, "status": status}))
        };
        match self {
            Self::Bind { node, .. } => {
                let annotations = self.annotations();
                let metadata = json!({"name": name, "uid": uid, "annotations": annotations});
                let target = json!({"kind": "Node", "name": node});
                let body = json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target});
                (Method::POST, path("/binding"), body)
            }
            Self::MarkTrial(on_trial) => {
                // This route takes annotations too, so no right to patch a pod's spec is needed.
                let annotations = json!({ON_TRIAL: on_trial.then_some("true")});
                set_status(json!({"uid": uid, "annotations": annotations}), json!({}))
            }
            Self::Nominate(node) => {
                set_status(json!({"uid": uid}), json!({"nominatedNodeName": node}))
            }
            Self::Evict { grace, .. } => {
                let seconds = grace.milliseconds().div_ceil(1000).max(1);
                let body = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name},
                    "deleteOptions": {"gracePeriodSeconds": seconds, "preconditions": {"uid": uid}},
                });
                (Method::POST, path("/eviction"), body)
            }
            Self::Delete => (Method::DELETE, path(""), json!({"preconditions": {"uid": uid}})),
            Self::Fail { reason, message } => {
                let status = json!({"phase": "Failed", "reason": reason, "message": message});
                set_status(json!({"uid": uid}), status)
            }
            Self::SelectNode { claim, node } => {
                let annotations = json!({SELECTED_NODE: node});
                let metadata =
                    json!({"resourceVersion": claim.version, "annotations": annotations});
                (Method::PATCH, claim.path("persistentvolumeclaims"), json!({"metadata": metadata}))
            }
            Self::KeepVolume { claim, volume } => {
                let annotations = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
                let metadata =
                    json!({"resourceVersion": volume.version, "annotations": annotations});
                let spec = json!({"claimRef": claim.reference("PersistentVolumeClaim")});
                let path = format!("/api/v1/persistentvolumes/{}", volume.name);
                (Method::PATCH, path, json!({"metadata": metadata, "spec": spec}))
            }
            Self::Report { condition: Condition { reason, message }, is_first } => {
                let mut condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
                if *is_first {
                    condition["lastTransitionTime"] = json!(Timestamp::now());
                }
                // With the version, it cannot overwrite a binding that has overtaken it.
                set_status(json!({"resourceVersion": version}), json!({"conditions": [condition]}))
            }
        }
    }
}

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
