//! The requests that change something.

mod answer;
mod device_claim;
mod errand;
mod outbox;
mod pace;

use std::sync::Arc;

use allot_model::{EvictionReason, JobId, Labels, Name, Span, Window};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::names::{NEXT_IN_GANG, ON_TRIAL, PodId, QUEUE};
use crate::object::{Condition, Meta, SELECTED_NODE, key};
pub(crate) use device_claim::ClaimChange;
pub(crate) use errand::{Errand, Subject};
pub(crate) use outbox::{Outbox, post_event};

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
    Bind { node: Name, next: Option<Name>, on_trial: bool, queue: Option<String> },
    MarkTrial(bool),
    Nominate(Option<Name>),
    Evict { claimant: Claimant, reason: EvictionReason, grace: Span },
    Delete,
    Disrupt { reason: &'static str, grace: Option<Span> },
    Fail { reason: &'static str, message: String },
    SelectNode { claim: Box<Target>, node: Name },
    KeepVolume { claim: Box<Target>, volume: Box<Target> },
    ChangeClaim { claim: Box<Target>, change: Box<ClaimChange> },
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

impl Refusal {
    /// Whether a disruption budget forbids the eviction, or the pod has more than one.
    pub(crate) fn is_for_budget(&self) -> bool {
        answer::names_budget(&self.message)
    }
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
            Self::Delete | Self::Disrupt { .. } => "delete",
            Self::Fail { .. } | Self::Report { .. } => "set the status of",
            Self::SelectNode { .. } | Self::KeepVolume { .. } => "ask for a volume for",
            Self::ChangeClaim { .. } => "change a resource claim of",
        }
    }

    /// What it adds to the pod's annotations, if it is a binding.
    pub(crate) fn annotations(&self) -> Labels {
        let Self::Bind { next, on_trial, queue, .. } = self else { return Labels::new() };
        let marks = [
            (NEXT_IN_GANG, next.as_deref()),
            (ON_TRIAL, on_trial.then_some("true")),
            (QUEUE, queue.as_deref()),
        ];
        marks
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())))
            .collect()
    }

    /// What goes before its request. [`Self::Disrupt`] deletes a pod through no fault of its own,
    /// which a Job's `podFailurePolicy` learns from this condition.
    fn preparation(&self, pod: &Target) -> Option<(Method, String, Value)> {
        let Self::Disrupt { reason, .. } = self else { return None };
        let condition = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": reason,
            "lastTransitionTime": Timestamp::now(),
        });
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}});
        Some((Method::PATCH, pod.path("pods") + "/status", patch))
    }

    fn request(&self, pod: &Target) -> (Method, String, Value) {
        let Target { name, uid, version, .. } = pod;
        let path = |part: &str| pod.path("pods") + part;
        let set_status = |metadata: Value, status: Value| {
            (Method::PATCH, path("/status"), json!({"metadata": metadata, "status": status}))
        };
        // With no grace period, the pod's own applies.
        let deletion = |grace: Option<&Span>| {
            let seconds = grace.map(|grace| grace.milliseconds().div_ceil(1000).max(1));
            json!({"gracePeriodSeconds": seconds, "preconditions": {"uid": uid}})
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
                let body = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name},
                    "deleteOptions": deletion(Some(grace)),
                });
                (Method::POST, path("/eviction"), body)
            }
            Self::Delete => (Method::DELETE, path(""), deletion(None)),
            Self::Disrupt { grace, .. } => (Method::DELETE, path(""), deletion(grace.as_ref())),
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
            Self::ChangeClaim { claim, change } => change.request(claim),
            Self::Report { condition: Condition { reason, message }, is_first } => {
                let mut condition = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
                if *is_first {
                    condition["lastTransitionTime"] = json!(Timestamp::now());
                }
                // With the pod's version, the write cannot overwrite a binding that was made in the
                // meantime.
                set_status(json!({"resourceVersion": version}), json!({"conditions": [condition]}))
            }
        }
    }
}
