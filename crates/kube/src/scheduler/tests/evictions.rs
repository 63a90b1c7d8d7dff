use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, namespace, object, pod};
use super::placement::{foreign, with_port};

const CONFIG: &str = "scheduling: {preemption_delay: 5s}";

fn urgent(cpu: u32) -> Value {
    pod("urgent", cpu).spec(json!({"priority": 10}))
}

/// With these pods running, and what was done so far forgotten.
fn running(cpus: &[u32], pods: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::new(CONFIG, cpus);
    cluster.add(pods);
    cluster.done();
    cluster
}

#[test]
fn the_claim_is_recorded_first_and_survives_a_restart() {
    let mut cluster = running(&[4], [pod("a", 2), pod("b", 2)]);
    cluster.add([urgent(4)]);
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["nominate urgent n0", "evict a", "evict b"]);
    cluster.assert_waits("urgent", "WaitingForEviction", "n0");
    cluster.erase("a");
    cluster.store(pod("rival", 2).spec(json!({"priority": 20, "preemptionPolicy": "Never"})));
    cluster.restart();
    cluster.wait("10s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.remove("b");
    assert_eq!(cluster.done(), ["bind urgent n0"]);
}

#[test]
fn a_new_leader_evicts_those_whom_the_last_had_no_time_for() {
    let mut cluster = running(&[4], [pod("a", 4)]);
    cluster.wait("5s");
    cluster.store(urgent(4).with(json!({"status": {"nominatedNodeName": "n0"}})));
    cluster.restart();
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["evict a"]);
}

#[test]
fn nobody_is_evicted_while_the_claim_cannot_be_recorded() {
    let mut cluster = running(&[4], [pod("a", 4)]);
    cluster.forbidden.insert("nominate a node for urgent".to_owned());
    cluster.add([urgent(4)]);
    cluster.wait("5m");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn some_pods_never_evict_and_some_are_never_evicted() {
    let daemon = json!({"ownerReferences": [{"kind": "DaemonSet", "controller": true}]});
    for (resident, claimant) in [
        (pod("a", 4), urgent(4).spec(json!({"preemptionPolicy": "Never"}))),
        (foreign(pod("a", 4), "n0"), urgent(4)),
        (pod("a", 4).with(json!({"metadata": daemon})), urgent(4)),
        (pod("a", 4).spec(json!({"priority": 10})), urgent(4)),
    ] {
        let mut cluster = running(&[4], [resident]);
        cluster.add([claimant]);
        cluster.wait("5m");
        assert_eq!(cluster.done(), NOTHING);
    }
}

#[test]
fn a_pod_opts_out_only_where_its_queue_allows_that() {
    for (root, evictions) in [("{allow_non_preemptible: true}", 0), ("{}", 1)] {
        let mut cluster = Cluster::new(&format!("root: {root}"), &[4]);
        let class = object("scheduling.k8s.io/v1", "PriorityClass", "safe");
        cluster.add([class.annotate("yunikorn.apache.org/allow-preemption", "false")]);
        cluster.add([pod("a", 4).spec(json!({"priorityClassName": "safe"}))]);
        cluster.add([urgent(4)]);
        cluster.wait("1m");
        assert_eq!(cluster.done().iter().filter(|line| *line == "evict a").count(), evictions);
    }
}

#[test]
fn a_plan_keeps_within_disruption_budgets() {
    let allowing = |count: u32| json!({"status": {"disruptionsAllowed": count}});
    let mut cluster = running(&[4], ["a", "b"].map(|name| pod(name, 2).label("app", "db")));
    cluster.add([budget("db").with(allowing(1)), urgent(4)]);
    cluster.wait("1m");
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("db", allowing(2));
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["nominate urgent n0", "evict a", "evict b"]);
}

#[test]
fn a_refused_eviction_moves_the_claim() {
    let mut cluster = running(&[4, 4], [pod("a", 4).spec(json!({"priority": 1})), pod("b", 4)]);
    cluster.forbidden.insert("evict b".to_owned());
    cluster.add([urgent(4)]);
    cluster.wait("6s");
    assert_eq!(cluster.done(), ["nominate urgent n1", "nominate urgent n0", "evict a"]);
}

#[test]
fn the_victim_is_the_pod_that_is_in_the_way() {
    let mut cluster =
        running(&[4], [with_port(pod("a", 1).spec(json!({"priority": 1}))), pod("b", 1)]);
    cluster.add([with_port(urgent(1))]);
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["nominate urgent n0", "evict a"]);
    cluster.remove("a");
    assert_eq!(cluster.done(), ["bind urgent n0"]);
}

#[test]
fn a_guarantee_takes_a_whole_gang_back() {
    let mut cluster = running(&[2, 2], ["a", "b"].map(|name| pod(name, 2).in_gang("g", 2)));
    let guarantee = "yunikorn.apache.org/namespace.guaranteed";
    cluster.add([namespace("team").annotate(guarantee, r#"{"cpu": "2"}"#)]);
    cluster.add([pod("owner", 2).within("team")]);
    cluster.wait("5s");
    assert_eq!(cluster.done()[1..], ["evict a", "evict b"]);
    assert!(cluster.events.contains(&"a Preempted".to_owned()));
}

#[test]
fn a_victim_whose_binding_is_then_refused_waits_again() {
    let mut cluster = Cluster::new("scheduling: {preemption_delay: 1s}", &[2]);
    cluster.store(pod("victim", 2));
    let news = Vec::from_iter(cluster.changes.drain(..));
    cluster.step(news);
    let binding = cluster.writes.remove(0);
    cluster.add([pod("urgent", 2).spec(json!({"priority": 1}))]);
    cluster.wait("2s");
    cluster.forbidden.insert("bind victim".to_owned());
    cluster.writes.push(binding);
    cluster.wait("1m");
    cluster.assert_waits("victim", "Unschedulable", "2 cpu");
    cluster.forbidden.clear();
    cluster.remove("urgent");
    assert_eq!(cluster.done(), ["nominate urgent n0", "bind urgent n0", "bind victim n0"]);
}
