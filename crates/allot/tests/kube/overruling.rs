//! Who gets past a disruption budget: a guarantee after its timeout, and a critical DaemonSet.

use serde_json::{Value, json};

use crate::harness::objects::{Edit, budget, namespace, node, object, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, path};

/// Creates pods on a node, and reports them ready as its kubelet would.
fn run_on(cluster: &Cluster, node: &str, pods: &[Value]) {
    cluster.api.create(pods.iter().map(|pod| pod.clone().spec(json!({"nodeName": node}))));
    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    for pod in pods {
        cluster.api.patch(&(path(pod) + "/status"), json!({"status": running}));
    }
}

fn is_deleted(cluster: &Cluster, pod: &str) -> bool {
    !cluster.pod(pod)["metadata"]["deletionTimestamp"].is_null()
}

/// Waits until the pod is being deleted, and gives the reason of its `DisruptionTarget`.
fn disruption_of(cluster: &Cluster, pod: &str) -> Value {
    cluster.field(pod, "/metadata/deletionTimestamp");
    let conditions = cluster.pod(pod)["status"]["conditions"].take();
    let is_it = |condition: &&Value| condition["type"] == "DisruptionTarget";
    conditions.as_array().unwrap().iter().find(is_it).unwrap()["reason"].clone()
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_borrowers_budget_delays_a_guarantee_only_until_its_timeout() {
    let cluster = Cluster::start();
    let _controller = cluster.start_controllers("disruption");
    let config = json!({
        "scheduling": {"preemption_delay": "1s", "grace_period": "20s"},
        "queues": [{"name": "default"}, {"name": "team", "guaranteed": {"cpu": 8}}],
    });
    let values = json!({"config": config, "disruptionBudgetTimeout": "10m"});
    let mut release = Release::install(&cluster, "allot", values);
    let second = budget("twice").with(json!({"metadata": {"name": "second"}}));
    cluster.api.create([node("n0", 4), node("n1", 4), budget("db"), budget("twice"), second]);
    let stubborn = json!({"terminationGracePeriodSeconds": 86400});
    let borrower = |app| pod(app, 2).label("app", app).spec(stubborn.clone());
    run_on(&cluster, "n0", &[borrower("db"), borrower("twice")]);
    run_on(
        &cluster,
        "n1",
        &[pod("vip", 4).spec(json!({"priorityClassName": "system-cluster-critical"}))],
    );
    eventually(|| cluster.api.get(&path(&budget("db"))), |db| db["status"]["currentHealthy"] == 1);

    let allot = release.lead(&cluster);
    let owner = |name| pod(name, 4).label("allot/queue", "team");
    cluster.api.create([owner("owner")]);
    let budgets = "default/db, disruption budget default/second, disruption budget default/twice";
    assert_has(&cluster.waits_for("owner", "Unschedulable"), &format!("{budgets} until 20"));
    assert_has(&allot.ask("why default/owner"), "disruption budget default/db");
    assert!(!is_deleted(&cluster, "db"));
    allot.stop();

    release.arguments.retain(|argument| !argument.starts_with("--disruption-budget-timeout"));
    release.arguments.push("--disruption-budget-timeout=2s".to_owned());
    let allot = release.lead(&cluster);
    for victim in ["db", "twice"] {
        assert_eq!(disruption_of(&cluster, victim), "PreemptionByScheduler");
        assert_eq!(cluster.pod(victim)["metadata"]["deletionGracePeriodSeconds"], 20);
        assert_has(&cluster.event(victim, "Preempted"), "despite its disruption budget");
    }
    cluster.api.remove([borrower("db"), borrower("twice")]);
    assert_eq!(cluster.node_of("owner"), "n0");

    cluster.api.create([owner("next")]);
    let class = "the priority class system-cluster-critical of a pod on n1";
    assert_has(&cluster.waits_for("next", "Unschedulable"), class);
    assert_has(&allot.ask("why default/next"), "system-cluster-critical");
}

fn daemon_set(scheduler: &str, node: &str) -> Value {
    let spec = json!({
        "schedulerName": scheduler,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"kubernetes.io/hostname": node},
    });
    let labels = json!({"app": scheduler});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("", 2).spec(spec)["spec"]});
    let set = object("apps/v1", "DaemonSet", scheduler).within("system");
    set.spec(json!({"selector": {"matchLabels": labels}, "template": template}))
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_critical_daemon_set_gets_its_node_from_either_scheduler() {
    let cluster = Cluster::start();
    let _controllers = cluster.start_controllers("daemonset");
    let config = json!({
        "root": {"preempt_for": []},
        "placement_rules": [{"queue": "$tag(namespace)"}],
        "queues": [
            {"name": "default", "guaranteed": {"cpu": 100}},
            {"name": "system", "max": {"cpu": 1}},
        ],
    });
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    cluster.api.create([node("n0", 6), node("n1", 2), namespace("system")]);
    run_on(&cluster, "n0", &[pod("large", 4), pod("small", 2)]);
    run_on(&cluster, "n1", &[pod("only", 2)]);
    let (allot, _other) = (release.lead(&cluster), cluster.start_kube_scheduler());
    cluster.api.create([pod("rival", 2)]);
    cluster.waits_for("rival", "Unschedulable");
    let wait_for = |scheduler: &str, field: &str, node: &str| {
        let path = format!("/api/v1/namespaces/system/pods?labelSelector=app={scheduler}");
        let has_it = |pod: &Value| pod.pointer(field) == Some(&json!(node));
        eventually(|| cluster.api.list(&path), |pods| pods.iter().any(has_it));
    };

    cluster.api.create([daemon_set("allot", "n0")]);
    assert_has(&cluster.event("small", "Preempted"), "of queue `system`");
    cluster.api.remove([pod("small", 2)]);
    wait_for("allot", "/spec/nodeName", "n0");
    assert!(!is_deleted(&cluster, "large"));

    cluster.api.create([daemon_set("default-scheduler", "n1")]);
    assert_eq!(disruption_of(&cluster, "only"), "PreemptionByScheduler");
    wait_for("default-scheduler", "/status/nominatedNodeName", "n1");
    cluster.api.remove([pod("only", 2)]);
    wait_for("default-scheduler", "/spec/nodeName", "n1");
    // Once allot has dealt with a later pod, it has seen the room come free.
    cluster.api.create([pod("later", 0)]);
    cluster.node_of("later");
    assert!(cluster.pod("rival")["spec"]["nodeName"].is_null(), "{}", allot.ask("nodes"));
}
