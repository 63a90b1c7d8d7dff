//! The changes to a resource claim that go before a binding, and the one that undoes them.

use http::Method;
use serde_json::{Value, json};

use super::Target;
use crate::object::FINALIZER;

#[derive(Debug, Clone)]
pub(crate) enum ClaimChange {
    AddFinalizer,
    /// With the allocation, if the claim has none yet.
    Reserve {
        pods: Vec<Target>,
        allocation: Option<Value>,
    },
    Release {
        pods: Vec<Target>,
        deallocates: bool,
    },
}

impl ClaimChange {
    /// It names the claim's version, so it has no effect on one that has changed since.
    pub(crate) fn patch(&self, claim: &Target) -> Value {
        let mut patch = json!({"metadata": {"resourceVersion": claim.version}});
        match self {
            Self::AddFinalizer => patch["metadata"]["finalizers"] = json!([FINALIZER]),
            Self::Reserve { pods, allocation } => {
                let entry =
                    |pod: &Target| json!({"resource": "pods", "name": pod.name, "uid": pod.uid});
                patch["status"]["reservedFor"] = pods.iter().map(entry).collect();
                if let Some(allocation) = allocation {
                    patch["status"]["allocation"] = allocation.clone();
                }
            }
            Self::Release { deallocates: true, .. } => {
                patch["status"] = json!({"reservedFor": null, "allocation": null, "devices": null});
            }
            Self::Release { pods, .. } => {
                let entry = |pod: &Target| json!({"$patch": "delete", "uid": pod.uid});
                patch["status"]["reservedFor"] = pods.iter().map(entry).collect();
            }
        }
        patch
    }

    pub(super) fn request(&self, claim: &Target) -> (Method, String, Value) {
        let Target { namespace, name, .. } = claim;
        let part = if matches!(self, Self::AddFinalizer) { "" } else { "/status" };
        let path =
            format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}{part}");
        (Method::PATCH, path, self.patch(claim))
    }
}
