//! Gangs of real Jobs, whose pods finish or are lost.

use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, gang_job, path};

fn job(name: &str, size: usize, completions: usize) -> Value {
    let spec = json!({"completions": completions, "completionMode": "Indexed", "backoffLimit": 6});
    gang_job(name, size).spec(spec)
}

/// Waits until a Job has so many pods that are bound and stay, and gives them.
#[track_caller]
fn bound(cluster: &Cluster, job: &str, count: usize) -> Vec<Value> {
    let query =
        format!("labelSelector=job-name={job}&fieldSelector=spec.nodeName!=,status.phase=Pending");
    let list = || {
        let mut pods = cluster.api.list(&format!("/api/v1/namespaces/default/pods?{query}"));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    };
    let pods = eventually(list, |pods| pods.len() == count);
    pods.into_iter().map(|pod| pod.with(json!({"apiVersion": "v1", "kind": "Pod"}))).collect()
}

fn name(pod: &Value) -> &str {
    pod["metadata"]["name"].as_str().unwrap()
}

fn finish(cluster: &Cluster, pods: &[Value], phase: &str) {
    for pod in pods {
        cluster.api.patch(&(path(pod) + "/status"), json!({"status": {"phase": phase}}));
    }
}

/// As Kubernetes does, a minute later, with the pods of a node that is gone.
fn lose_node_of(cluster: &Cluster, pod: &Value) {
    cluster.api.remove([node(pod["spec"]["nodeName"].as_str().unwrap(), 0)]);
    finish(cluster, std::slice::from_ref(pod), "Failed");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_gang_job_completes_with_fewer_pods_than_it_began_with() {
    let cluster = Cluster::start();
    let _controller = cluster.start_controllers("job");
    let release = Release::install(&cluster, "allot", json!({}));
    cluster.api.create([node("n0", 8), job("retried", 4, 4), job("longer", 4, 6)]);
    let allot = release.lead(&cluster);
    let (retried, longer) = (bound(&cluster, "retried", 4), bound(&cluster, "longer", 4));
    // With no leader, none of the later pods can slip in beside an earlier one.
    allot.stop();
    finish(&cluster, &retried[..3], "Succeeded");
    finish(&cluster, &retried[3..], "Failed");
    finish(&cluster, &longer, "Succeeded");
    let _allot = release.lead(&cluster);
    for (name, left) in [("longer", 2), ("retried", 1)] {
        finish(&cluster, &bound(&cluster, name, left), "Succeeded");
        let status = || cluster.api.get(&path(&job(name, 0, 0)))["status"].take();
        eventually(status, |status| status["completionTime"].is_string());
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_damaged_gang_goes_first_takes_in_its_replacement_and_at_last_lets_go() {
    let cluster = Cluster::start();
    let _controller = cluster.start_controllers("job");
    let values = json!({"extraArgs": ["--repair-timeout=2s"]});
    let _allot = Release::install(&cluster, "allot", values).lead(&cluster);
    cluster.api.create([object("v1", "Namespace", "other")]);
    cluster.api.create([node("n0", 1), node("n1", 1), job("train", 2, 2)]);
    let first = bound(&cluster, "train", 2);
    // Its queue has nothing, so it is ahead of the gang in the order.
    let younger = pod("younger", 1).within("other");
    cluster.api.create([younger.clone()]);
    cluster.event("younger", "FailedScheduling");

    lose_node_of(&cluster, &first[0]);
    cluster.api.create([node("n2", 1)]);
    let second = bound(&cluster, "train", 2);
    let replacement = second.iter().find(|pod| name(pod) != name(&first[1])).unwrap();
    assert_eq!(replacement["spec"]["nodeName"], "n2");

    // The replacement is now all that is left of the gang, and no node comes for the next.
    cluster.api.remove([node(first[1]["spec"]["nodeName"].as_str().unwrap(), 0)]);
    let member = pod("by-hand", 1).in_gang("train", 2);
    cluster.api.create([member]);
    assert_has(&cluster.event(name(replacement), "GangDamaged"), "within 2s");
    assert_has(&cluster.pod(name(replacement))["status"].to_string(), "DisruptionTarget");
    finish(&cluster, std::slice::from_ref(replacement), "Failed");
    eventually(|| cluster.api.get(&path(&younger)), |pod| pod["spec"]["nodeName"] == "n2");
}
