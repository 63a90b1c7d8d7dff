use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::objects::{node, pod};
use crate::harness::{Cluster, Release, assert_has, eventually};

const PAST: &str = "/api/v1/namespaces/allot/configmaps/allot-past";
const ROLES: [&str; 2] = [
    "/apis/rbac.authorization.k8s.io/v1/namespaces/allot/roles/allot",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/allot:allot:allot",
];

#[test]
#[ignore = "needs Kubernetes"]
fn the_past_outlives_leaders_and_its_loss_stops_nothing() {
    let cluster = Cluster::start();
    let config = json!({
        "scheduling": {"usage_half_life": "1h"},
        "queues": [{"name": "default", "budget": {"cpu_hours": 0.1, "per": "year"}}],
    });
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    let allot = release.lead(&cluster);
    assert_has(&cluster.event("allot-past", "PastMissing"), "holds no past");
    let queue = |body: String| serde_json::from_str::<Value>(&body).unwrap()["items"][0].take();
    cluster.api.create([node("n0", 1000), pod("a", 1000)]);
    eventually(
        || queue(allot.fetch(&cluster, "/api/v1/queues").1),
        |queue| queue["budget"]["cpu_hours"]["left"] == 0.0,
    );
    let times = |body: String| serde_json::from_str::<Value>(&body).unwrap()["times"].take();
    let history = || times(allot.fetch(&cluster, "/api/v1/history").1);
    let first_sample = eventually(history, |times| times.get(1).is_some())[0].take();
    cluster.api.remove([pod("a", 1000)]);
    // An edit must not keep the leader from saving.
    cluster.api.patch(PAST, json!({"metadata": {"labels": {"edited": "yes"}}}));
    allot.stop();
    let version = cluster.api.get(PAST)["metadata"]["resourceVersion"].take();

    let allot = release.lead(&cluster);
    let late = json!({"metadata": {"resourceVersion": version}, "binaryData": null});
    assert_has(&cluster.api.call(Method::PATCH, PAST, &late).unwrap_err(), "Conflict");
    assert!(queue(allot.fetch(&cluster, "/api/v1/queues").1)["recent_use"].as_f64() > Some(0.0));
    assert_eq!(times(allot.fetch(&cluster, "/api/v1/history").1)[0], first_sample);
    cluster.api.create([pod("b", 1)]);
    assert_has(&cluster.waits_for("b", "QueueLimit"), "has spent its budget");
    allot.stop();

    // The rights of an installation from before there was a past.
    let rules = ROLES.map(|role| cluster.api.get(role)["rules"].take());
    for (role, rules) in ROLES.iter().zip(&rules) {
        let is_old = |rule: &&Value| {
            rule["resourceNames"][0] != "allot-past" && rule["resources"][0] != "jobs"
        };
        let old = Vec::from_iter(rules.as_array().unwrap().iter().filter(is_old));
        cluster.api.patch(role, json!({"rules": old}));
    }
    for right in ["patch configmaps/allot-past", "list jobs"] {
        let line = format!("kubectl --kubeconfig account auth can-i {right}");
        eventually(|| cluster.command(&line).output().unwrap().stdout, |answer| answer == b"no\n");
    }
    let allot = release.lead(&cluster);
    allot.logs("lacks the right to list and watch /apis/batch/v1/jobs");
    assert_has(
        &allot.fetch(&cluster, "/api/v1/overview").1,
        "lacks the rights to create and patch",
    );
    cluster.node_of("b");
    cluster.api.patch(ROLES[0], json!({"rules": rules[0]}));
    allot.logs("has found the past");
    cluster.api.create([pod("c", 1)]);
    cluster.waits_for("c", "QueueLimit");
    allot.stop();

    cluster.api.patch(PAST, json!({"binaryData": {"past.json.gz": "AAAA"}}));
    let allot = release.lead(&cluster);
    cluster.node_of("c");
    assert_has(&allot.fetch(&cluster, "/api/v1/overview").1, "allot-past was damaged");
    eventually(|| cluster.api.get(PAST), |past| past["binaryData"]["past.json.gz"] != "AAAA");
}
