//! Under API Priority and Fairness, and what a rollback means to a Job.

use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, gang_job, path};

const PODS: &str = "/api/v1/namespaces/default/pods";
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";

fn bound(cluster: &Cluster) -> Vec<Value> {
    cluster.api.list(&format!("{PODS}?fieldSelector=spec.nodeName!="))
}

/// Leaves all of allot's writes, those to its Lease included, one seat and no queue.
fn throttle(cluster: &Cluster) -> Value {
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = object(FLOW_CONTROL, "PriorityLevelConfiguration", "narrow")
        .spec(json!({"type": "Limited", "limited": limited}));
    let verbs = ["create", "update", "patch", "get"];
    let rule = json!({
        "subjects": [{"kind": "Group", "group": {"name": "system:serviceaccounts"}}],
        "resourceRules": [{"verbs": verbs, "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]}],
    });
    let flow = object(FLOW_CONTROL, "FlowSchema", "narrow").spec(json!({
        "priorityLevelConfiguration": {"name": "narrow"},
        "matchingPrecedence": 50,
        "rules": [rule],
    }));
    cluster.api.create([level, flow.clone()]);
    let status = || cluster.api.get(&path(&flow))["status"].to_string();
    eventually(status, |status| status.contains("\"Found\""));
    flow
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_throttled_gang_is_only_slow_and_full_speed_returns() {
    let cluster = Cluster::start();
    let _controllers = cluster.start_controllers("job");
    let release = Release::install(&cluster, "allot", json!({"extraArgs": ["--bind-timeout=1s"]}));
    let allot = release.lead(&cluster);
    cluster.api.create([gang_job("train", 40)]);
    eventually(|| cluster.api.list(PODS).len(), |pods| *pods == 40);

    let metrics = cluster.api.get("/metrics");
    for (schema, level) in [("allot.lease", "leader-election"), ("allot", "workload-high")] {
        let labels = format!("flow_schema=\"allot.allot.{schema}\",priority_level=\"{level}\"");
        let series = format!("apiserver_flowcontrol_dispatched_requests_total{{{labels}}}");
        assert!(metrics.as_str().unwrap().contains(&series), "there is no {series}");
    }

    let full_speed = allot.metric(&cluster, "allot_kube_write_concurrency");
    let narrow = throttle(&cluster);
    cluster.api.create([node("n0", 100)]);
    eventually(|| bound(&cluster).len(), |bound| *bound == 40);
    assert!(allot.metric(&cluster, "allot_kube_throttled_writes_total") > 0.0);
    assert!(allot.metric(&cluster, "allot_kube_write_concurrency") < full_speed);
    assert!(bound(&cluster).iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
    let log = allot.process.stderr();
    assert!(!log.contains("cannot bind") && !log.contains("lost the lease"), "{log}");

    cluster.api.remove([narrow]);
    let mut names = (0..).map(|index| format!("later{index}"));
    let concurrency = || {
        cluster.api.create(names.by_ref().take(2).map(|name| pod(&name, 0)));
        allot.metric(&cluster, "allot_kube_write_concurrency")
    };
    eventually(concurrency, |writes| *writes == full_speed);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_job_that_ignores_disruptions_survives_a_rollback() {
    let cluster = Cluster::start();
    let _controllers = cluster.start_controllers("job");
    let release = Release::install(&cluster, "allot", json!({"extraArgs": ["--bind-timeout=1s"]}));
    let job = gang_job("pair", 2);
    cluster.api.create([job.clone()]);
    let pods = eventually(|| cluster.api.list(PODS), |pods| pods.len() == 2);
    let [first, second] = [0, 1].map(|index| pods[index]["metadata"]["name"].as_str().unwrap());
    let ban = cluster.forbid_binding(second);
    cluster.api.create([node("n0", 2)]);
    let _allot = release.lead(&cluster);

    cluster.field(first, "/metadata/deletionTimestamp");
    assert_has(&cluster.pod(first)["status"]["conditions"].to_string(), "GangRolledBack");
    cluster.api.remove([ban]);
    // What its kubelet would do.
    cluster.api.patch(&format!("{PODS}/{first}/status"), json!({"status": {"phase": "Failed"}}));
    cluster.api.remove([pod(first, 1)]);
    let is_ignored = |pods: &Vec<Value>| pods.iter().all(|pod| pod["metadata"]["name"] != first);
    eventually(|| cluster.api.list(PODS), is_ignored);
    let status = cluster.api.get(&path(&job))["status"].take();
    assert!(status["failed"].is_null() && status["conditions"].is_null(), "{status}");
    assert!(status["uncountedTerminatedPods"]["failed"].is_null(), "{status}");
}
