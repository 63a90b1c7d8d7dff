//! Who is evicted of an application, and what becomes of a victim that was never bound.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::{Cluster, Release, assert_has, eventually};

fn teams() -> Value {
    let queues = json!([{"name": "default"}, {"name": "owner", "guaranteed": {"cpu": 2}}]);
    json!({"config": {"scheduling": {"preemption_delay": "0s"}, "queues": queues}})
}

fn claimant(name: &str) -> Value {
    pod(name, 1).label("allot/queue", "owner")
}

fn is_going(cluster: &Cluster, pod: &str) -> bool {
    cluster.pod(pod)["metadata"]["deletionTimestamp"].is_string()
}

#[test]
#[ignore = "needs Kubernetes"]
fn taking_back_one_cpu_costs_an_application_one_executor() {
    let cluster = Cluster::start();
    let _allot = Release::install(&cluster, "allot", teams()).lead(&cluster);
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": 2, "minResource": {"cpu": "2"}},
    ]);
    let mut executors = Vec::new();
    // The first has task groups, and the second only its owner.
    for (app, host) in [("grouped", "n0"), ("plain", "n1")] {
        let member = |name: &str, role, cpu| {
            let pod = pod(name, cpu).label("spark-app-selector", app);
            let in_group = json!({}).annotate("yunikorn.apache.org/task-group-name", role);
            if app == "grouped" { pod.with(in_group) } else { pod }
        };
        let mut driver = member(app, "driver", 1);
        if app == "grouped" {
            driver = driver.annotate("yunikorn.apache.org/task-groups", &groups.to_string());
        }
        cluster.api.create([node(host, 5), driver]);
        assert_eq!(cluster.node_of(app), host);
        let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": app, "controller": true});
        let owner = owner.with(json!({"uid": cluster.field(app, "/metadata/uid")}));
        for name in [format!("{app}-1"), format!("{app}-2")] {
            let owned = json!({"metadata": {"ownerReferences": [owner]}});
            cluster.api.create([member(&name, "executor", 2).with(owned)]);
            assert_eq!(cluster.node_of(&name), host);
            executors.push(name);
        }
    }
    for (count, host) in [(1, "n0"), (2, "n1")] {
        let there = json!({"nodeSelector": {"kubernetes.io/hostname": host}});
        cluster.api.create([claimant(&format!("for-{host}")).spec(there)]);
        let going = || executors.iter().filter(|name| is_going(&cluster, name)).count();
        eventually(going, |going| *going == count);
    }
    cluster.api.remove(
        executors
            .iter()
            .filter(|it| is_going(&cluster, it))
            .map(|it| pod(it, 2))
            .collect::<Vec<_>>(),
    );
    assert_eq!([cluster.node_of("for-n0"), cluster.node_of("for-n1")], ["n0", "n1"]);
    let left = cluster.api.list("/api/v1/namespaces/default/pods");
    assert_eq!(left.len(), 6);
    assert!(left.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
}

/// Makes the API server hold each binding of this pod for as long as the listener holds its call.
fn hold_bindings(cluster: &Cluster, pod: &str) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let webhook = json!({
        "name": "hold.example.com",
        "clientConfig": {"url": format!("https://{}/", listener.local_addr().unwrap())},
        "rules": [rule],
        "matchConditions": [{"name": "one", "expression": format!("request.name == '{pod}'")}],
        "failurePolicy": "Ignore",
        "timeoutSeconds": 25,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let hooks = object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hold");
    cluster.api.create([hooks.with(json!({"webhooks": [webhook]}))]);
    listener
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_victim_whose_binding_is_under_way_and_then_refused_is_not_lost() {
    let cluster = Cluster::start();
    let ban = cluster.forbid_binding("victim");
    let listener = hold_bindings(&cluster, "victim");
    let allot = Release::install(&cluster, "allot", teams()).lead(&cluster);
    cluster.api.create([node("n0", 1), pod("victim", 1)]);
    let call = listener.accept().unwrap();
    cluster.api.create([claimant("urgent")]);
    assert_eq!(cluster.field("urgent", "/status/nominatedNodeName"), "n0");
    drop((call, listener));

    assert_eq!(cluster.node_of("urgent"), "n0");
    cluster.waits_for("victim", "Unschedulable");
    assert_has(&allot.ask("why default/victim"), "1 cpu");
    cluster.api.remove([ban, claimant("urgent")]);
    assert_eq!(cluster.node_of("victim"), "n0");
}
