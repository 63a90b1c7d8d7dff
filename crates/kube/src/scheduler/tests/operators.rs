//! What operators make, for the stories here and for the tests on a real cluster.

use serde_json::{Value, json};

use super::objects::{Edit, object, pod};

pub(crate) const RACK: &str = "rack";

pub(crate) fn volcano_group(name: &str, spec: Value) -> Value {
    object("scheduling.volcano.sh/v1beta1", "PodGroup", name).within("default").spec(spec)
}

pub(crate) fn volcano_pod(name: &str, cpu: u32, group: &str) -> Value {
    let pod = pod(name, cpu).spec(json!({"schedulerName": "volcano"}));
    pod.annotate("scheduling.k8s.io/group-name", group)
}

pub(crate) fn older_pod_group(name: &str, spec: Value) -> Value {
    object("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", name).within("default").spec(spec)
}

pub(crate) fn kueue_pod(name: &str, size: u32) -> Value {
    let pod = pod(name, 2).label("kueue.x-k8s.io/pod-group-name", "admitted");
    pod.annotate("kueue.x-k8s.io/pod-group-total-count", &size.to_string())
}

/// Its workers have a limit of 2 CPUs, and so that request.
pub(crate) fn leader_worker_set(policy: &str) -> Value {
    let worker = json!({"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]});
    let templates = json!({"size": 3, "workerTemplate": {"spec": worker}});
    let spec = json!({"startupPolicy": policy, "leaderWorkerTemplate": templates});
    object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "serve").within("default").spec(spec)
}

/// One of a group of 3 of that set.
pub(crate) fn set_member(name: &str, cpu: u32, group: &str) -> Value {
    pod(name, cpu)
        .label("leaderworkerset.sigs.k8s.io/name", "serve")
        .label("leaderworkerset.sigs.k8s.io/group-index", group)
        .annotate("leaderworkerset.sigs.k8s.io/size", "3")
}

pub(crate) fn in_job_set(pod: Value, job: &str) -> Value {
    pod.label("jobset.sigs.k8s.io/jobset-name", "train").label("jobset.sigs.k8s.io/job-key", job)
}

pub(crate) fn exclusive(pod: Value) -> Value {
    pod.annotate("alpha.jobset.sigs.k8s.io/exclusive-topology", RACK)
}

/// What JobSet's webhook adds to the first pod of a Job that is to have a rack to itself.
pub(crate) fn with_rack_affinity(pod: Value, job: &str) -> Value {
    let rule = |expressions: Value| {
        let term = json!({"labelSelector": {"matchExpressions": expressions}, "topologyKey": RACK});
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]})
    };
    let key = "jobset.sigs.k8s.io/job-key";
    let test = |operator| json!({"key": key, "operator": operator, "values": [job]});
    pod.spec(json!({"affinity": {
        "podAffinity": rule(json!([test("In")])),
        "podAntiAffinity": rule(json!([{"key": key, "operator": "Exists"}, test("NotIn")])),
    }}))
}
