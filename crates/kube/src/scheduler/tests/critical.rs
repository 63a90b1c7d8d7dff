use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, namespace, node, pod};
use super::placement::{foreign, with_port};

const CONFIG: &str = "
root: {preempt_for: [], allow_non_preemptible: true, min_run_time: 1h}
placement_rules: [{queue: '$tag(namespace)'}]
queues:
  - {name: default, guaranteed: {cpu: 8}, preemption_exempt: true}
  - {name: system, max: {cpu: 1}}";

/// As its controller makes it for this node.
pub(super) fn daemon(name: &str, cpu: u32, node: &str) -> Value {
    let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let terms = json!({"nodeSelectorTerms": [{"matchFields": [field]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let spec = json!({"affinity": affinity, "priority": 2_000_001_000});
    pod(name, cpu).within("system").controlled_by("DaemonSet", "network").spec(spec)
}

fn running(cpus: &[u32], objects: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::new(CONFIG, cpus);
    cluster.add([namespace("system")]);
    cluster.add(objects);
    cluster.wait("1m");
    cluster.done();
    cluster
}

#[test]
fn it_evicts_the_least_at_once_and_keeps_the_room_under_a_new_leader() {
    let firm = |name, cpu| pod(name, cpu).label("allot/preemptible", "false");
    let mut cluster = running(&[8], [firm("large", 5), firm("small", 2), firm("tiny", 1)]);
    cluster.add([pod("rival", 2), daemon("d", 2, "n0")]);
    assert_eq!(cluster.done(), ["nominate d n0", "evict small"]);
    cluster.hand_over();
    cluster.wait("10s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.remove("small");
    assert_eq!(cluster.done(), ["bind d n0"]);
    assert!(cluster.jobs().contains(&"system/d system system".to_owned()));
}

#[test]
fn it_needs_both_a_daemon_set_and_a_system_priority() {
    let ordinary = daemon("ordinary", 1, "n0").spec(json!({"priority": 1_000_000_000}));
    let stray = daemon("stray", 1, "n0").controlled_by("ReplicaSet", "set");
    let mut cluster = running(&[4], [pod("a", 4)]);
    cluster.add([ordinary, stray]);
    cluster.wait("2h");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn no_queue_partition_or_window_keeps_it_off() {
    let mut cluster = running(&[], [namespace("queueless")]);
    cluster.declare("[{name: repair, nodes: [big], from: 1s, until: 9h}]");
    cluster.add([daemon("d", 2, "big").within("queueless")]);
    cluster.add([node("big", 4).label("allot/partition", "big")]);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["bind d big"]);
}

#[test]
fn it_takes_a_port_and_breaks_a_budget_only_if_it_must() {
    let db = with_port(pod("a", 1)).label("app", "db");
    let mut cluster = running(&[4], [budget("db"), db, pod("b", 3)]);
    cluster.guarded.insert("a".to_owned());
    cluster.add([daemon("d", 1, "n0")]);
    assert_eq!(cluster.done(), ["nominate d n0", "evict b"]);
    cluster.remove("b");
    cluster.add([with_port(daemon("e", 1, "n0"))]);
    assert_eq!(cluster.done(), ["bind d n0", "nominate e n0", "delete a"]);
    assert!(cluster.last_message("a").ends_with("does not bind a critical pod"));
}

#[test]
fn it_evicts_nobody_in_vain_and_tries_again() {
    let residents = [foreign(pod("theirs", 2), "n0"), daemon("first", 1, "n0"), pod("a", 1)];
    let mut cluster = running(&[4], residents);
    cluster.add([daemon("d", 3, "n0")]);
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
    cluster.remove("theirs");
    cluster.wait("32s");
    assert_eq!(cluster.done(), ["nominate d n0", "evict a"]);
}

#[test]
fn a_port_that_another_scheduler_has_cleared_is_left_to_it() {
    let theirs = with_port(daemon("d", 1, "n0")).spec(json!({"schedulerName": "other"}));
    let mut cluster = running(&[4], [with_port(pod("a", 1)), with_port(pod("b", 1))]);
    cluster.add([theirs.with(json!({"status": {"nominatedNodeName": "n0"}}))]);
    cluster.remove("a");
    assert_eq!(cluster.done(), NOTHING);
    cluster.remove("d");
    assert_eq!(cluster.done(), ["bind b n0"]);
}
