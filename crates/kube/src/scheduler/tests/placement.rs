use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, HOST, node, pod};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub(super) fn toward(kind: &str, app: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST});
    json!({"affinity": {kind: {REQUIRED: [term]}}})
}

pub(super) fn with_port(mut pod: Value) -> Value {
    pod["spec"]["containers"][0]["ports"] = json!([{"hostPort": 80, "protocol": "TCP"}]);
    pod
}

pub(super) fn foreign(pod: Value, node: &str) -> Value {
    pod.spec(json!({"schedulerName": "other", "nodeName": node}))
}

#[test]
fn nothing_is_bound_until_every_list_has_come() {
    for late in 0..crate::scheduler::SOURCES {
        let mut cluster = Cluster::new("", &[4]);
        cluster.store(pod("a", 1));
        cluster.restart();
        let list = cluster.changes.remove(late);
        cluster.wait("1m");
        assert_eq!(cluster.done(), NOTHING);
        cluster.changes.extend(list);
        cluster.settle();
        assert_eq!(cluster.done(), ["bind a n0"]);
    }
}

#[test]
fn other_schedulers_pods_take_room_and_are_left_alone() {
    let mut cluster = Cluster::new("", &[4]);
    let theirs = pod("theirs", 1).spec(json!({"schedulerName": "other"}));
    cluster.add([foreign(pod("resident", 3), "n0"), theirs, pod("a", 2)]);
    cluster.assert_waits("a", "Unschedulable", "2 cpu");
    cluster.remove("resident");
    assert_eq!(cluster.done(), ["bind a n0"]);
    assert_eq!(cluster.events, ["a FailedScheduling", "a Scheduled"]);
}

#[test]
fn a_node_takes_only_so_many_pods() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.change("n0", json!({"status": {"allocatable": {"pods": "2"}}}));
    cluster.add([foreign(pod("resident", 0), "n0"), pod("a", 0), pod("b", 0)]);
    assert_eq!(cluster.done(), ["bind a n0"]);
    cluster.assert_waits("b", "Unschedulable", "slot");
}

#[test]
fn gpus_are_counted_whoever_holds_them_and_across_a_restart() {
    let asking = |name: &str| {
        let containers = json!([{"resources": {"requests": {"nvidia.com/gpu": "1"}}}]);
        pod(name, 0).spec(json!({"containers": containers}))
    };
    let mut cluster = Cluster::new("", &[4]);
    cluster.change("n0", json!({"status": {"allocatable": {"nvidia.com/gpu": "3"}}}));
    cluster.add([asking("a"), asking("b")]);
    cluster.remove("a");
    cluster.add([foreign(asking("resident"), "n0")]);
    cluster.restart();
    cluster.add([asking("c"), asking("d")]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0", "bind c n0"]);
    cluster.remove("b");
    assert_eq!(cluster.done(), ["bind d n0"]);
}

#[test]
fn a_label_puts_a_node_in_a_partition() {
    let mut cluster = Cluster::new("", &[]);
    cluster.add([node("big", 4).label("allot/partition", "big"), pod("plain", 1)]);
    let selector = json!({"nodeSelector": {"allot/partition": "big"}});
    cluster
        .add([pod("named", 1).label("allot/partition", "big"), pod("selects", 1).spec(selector)]);
    assert_eq!(cluster.done(), ["bind named big", "bind selects big"]);
    cluster.assert_waits("plain", "Unschedulable", "1 in another partition");
}

#[test]
fn a_node_is_down_since_it_ceased_to_be_ready() {
    let mut cluster = Cluster::new("", &[1]);
    for (status, since) in [("Unknown", Some(60_000)), ("True", None)] {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": "1970-01-01T00:01:00Z"});
        cluster.change("n0", json!({"status": {"conditions": [ready]}}));
        assert_eq!(cluster.scheduler.nodes()[0].down_since.map(|time| time.milliseconds()), since);
    }
}

#[test]
fn a_pod_starts_as_soon_as_its_obstacle_goes() {
    let mut cluster = Cluster::new("", &[9]);
    cluster.change("n0", json!({"spec": {"unschedulable": true}}));
    cluster.add([with_port(pod("a", 1))]);
    cluster.assert_waits("a", "Unschedulable", "1 cordoned");
    cluster.change("n0", json!({"spec": {"unschedulable": false}}));
    assert_eq!(cluster.done(), ["bind a n0"]);

    cluster.add([with_port(pod("b", 1)), pod("friend", 1).spec(toward("podAffinity", "db"))]);
    cluster.assert_waits("b", "Unschedulable", "1 with port 80 taken");
    cluster.remove("a");
    assert_eq!(cluster.done(), ["bind b n0"]);
    cluster.change("b", json!({}).label("app", "db"));
    assert_eq!(cluster.done(), ["bind friend n0"]);

    cluster.add([pod("gated", 1).spec(json!({"schedulingGates": [{"name": "wait"}]}))]);
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("gated", json!({"spec": {"schedulingGates": []}}));
    assert_eq!(cluster.done(), ["bind gated n0"]);
}

#[test]
fn pods_of_one_round_heed_each_other() {
    let mut cluster = Cluster::new("", &[9, 9]);
    let loner = |name| pod(name, 1).label("app", "web").spec(toward("podAntiAffinity", "web"));
    cluster.add(["a", "b", "c"].map(loner));
    assert_eq!(cluster.done(), ["bind a n0", "bind b n1"]);
    cluster.assert_waits("c", "Unschedulable", "2 near a pod that it has to avoid");
}

#[test]
fn a_requirement_that_is_not_implemented_is_named() {
    let mut cluster = Cluster::new("", &[4]);
    let grouped = pod("grouped", 1).spec(json!({"workloadRef": {"name": "w"}}));
    let disk = pod("disk", 1).spec(json!({"volumes": [{"name": "v", "iscsi": {}}]}));
    let novel = pod("novel", 1).spec(json!({"tolerations": [{"key": "k", "operator": "Gt"}]}));
    cluster.add([grouped, disk, novel]);
    cluster.assert_waits("grouped", "Unsupported", "spec.workloadRef");
    cluster.assert_waits("disk", "Unsupported", "iscsi");
    cluster.assert_waits("novel", "Unsupported", "the operator Gt");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn a_refused_binding_frees_the_room_and_is_tried_again() {
    let mut cluster = Cluster::new("", &[1]);
    cluster.forbidden.insert("bind a".to_owned());
    cluster.add([pod("a", 1), pod("b", 1)]);
    assert_eq!(cluster.done(), ["bind b n0"]);
    cluster.forbidden.clear();
    cluster.remove("b");
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["bind a n0"]);
}

#[test]
fn pods_count_again_when_their_node_returns() {
    let mut cluster = Cluster::new("", &[2]);
    cluster.add([pod("a", 2), pod("b", 2)]);
    cluster.remove("n0");
    cluster.add([node("n0", 2)]);
    assert_eq!(cluster.done(), ["bind a n0"]);
}

#[test]
fn a_long_wait_is_told_once() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([pod("huge", 9)]);
    for index in 0..20 {
        cluster.add([node(&format!("more{index}"), 4)]);
        cluster.wait("10s");
    }
    assert_eq!(cluster.events, ["huge FailedScheduling"]);
    cluster.wait("1h");
    cluster.assert_waits("huge", "Unschedulable", "21 matching nodes");
    assert_eq!(cluster.events.len(), 2);
}

#[test]
fn huge_requests_of_pods_that_name_their_node_leave_no_trace() {
    let asking = |name: &str, memory: &str| {
        let containers = json!([{"resources": {"requests": {"memory": memory}}}]);
        pod(name, 0).spec(json!({"containers": containers}))
    };
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([asking("resident", "200Gi")]);
    let names = Vec::from_iter((0..20).map(|index| format!("huge{index}")));
    cluster.add(names.iter().map(|name| asking(name, "1Ei").spec(json!({"nodeName": "n0"}))));
    for name in &names {
        cluster.remove(name);
    }
    assert_eq!(cluster.scheduler.nodes()[0].status.used.get("memory"), Some(200 << 30));
    cluster.add([asking("large", "57Gi"), asking("small", "56Gi")]);
    assert_eq!(cluster.done(), ["bind resident n0", "bind small n0"]);
}

#[test]
fn room_that_another_scheduler_has_made_for_a_pod_is_left_to_it() {
    let nominated = |node: Option<&str>| json!({"status": {"nominatedNodeName": node}});
    let theirs = |name| pod(name, 2).spec(json!({"schedulerName": "other"}));
    let mut cluster = Cluster::new("", &[2, 2, 2]);
    cluster.add([theirs("x").with(nominated(Some("n0"))), theirs("y").with(nominated(Some("n1")))]);
    cluster.add(["a", "b", "c"].map(|name| pod(name, 2)));
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.done(), ["bind a n2"]);
    cluster.change("x", json!({"spec": {"nodeName": "n0"}}).with(nominated(None)));
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("y", nominated(Some("n0")));
    assert_eq!(cluster.done(), ["bind b n1"]);
    cluster.remove("x");
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("y", nominated(None));
    assert_eq!(cluster.done(), ["bind c n0"]);
}
