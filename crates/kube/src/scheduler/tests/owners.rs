//! Applications whose pods are evicted one by one.

use serde_json::json;

use super::cluster::Cluster;
use super::gangs::{driver, spark};
use super::objects::{Edit, node, pod};

const CONFIG: &str = "scheduling: {preemption_delay: 1s}";

/// The writes for a pod of one CPU that outranks all others.
fn take_one_cpu(cluster: &mut Cluster) -> Vec<String> {
    cluster.wait("1m");
    cluster.done();
    cluster.add([pod("urgent", 1).spec(json!({"priority": 1}))]);
    cluster.wait("2s");
    cluster.done()
}

#[test]
fn one_executor_goes_and_not_the_driver_or_the_application() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new(CONFIG, &[5]);
        cluster.add([driver("")]);
        cluster.add(["a", "b"].map(|name| spark(name, "executor", 2)));
        if restarts {
            cluster.hand_over();
        }
        assert_eq!(take_one_cpu(&mut cluster), ["nominate urgent n0", "evict b"]);
        cluster.remove("b");
        assert_eq!(cluster.done(), ["bind urgent n0"]);
    }
}

#[test]
fn room_that_is_only_kept_goes_before_any_pod() {
    let mut cluster = Cluster::new(CONFIG, &[5]);
    cluster.add([driver("")]);
    cluster.add([spark("a", "executor", 2)]);
    assert_eq!(take_one_cpu(&mut cluster), ["nominate urgent n0", "bind urgent n0"]);
}

#[test]
fn an_owner_goes_last_and_of_two_the_one_that_takes_less_with_it() {
    let mut cluster = Cluster::new(CONFIG, &[3]);
    cluster.add(["plain", "small", "large"].map(|name| pod(name, 1)));
    cluster.add([node("far", 3).label("allot/partition", "far")]);
    for (owner, cpu) in [("small", 1), ("large", 2)] {
        let uid = cluster.objects[owner]["metadata"]["uid"].as_str().unwrap().to_owned();
        let owned = pod(&format!("of-{owner}"), cpu).controlled_by("Pod", &uid);
        cluster.add([owned.spec(json!({"nodeName": "far", "priority": 5}))]);
    }
    assert_eq!(take_one_cpu(&mut cluster), ["nominate urgent n0", "evict plain"]);
    cluster.remove("plain");
    cluster.add([pod("next", 1).spec(json!({"priority": 1}))]);
    cluster.wait("2s");
    assert_eq!(cluster.done(), ["bind urgent n0", "nominate next n0", "evict small"]);
}

#[test]
fn executors_that_ask_for_less_than_was_declared_leave_the_rest() {
    let mut cluster = Cluster::new("", &[5]);
    cluster.add([driver("")]);
    cluster.add([pod("rival", 2)]);
    cluster.add(["a", "b"].map(|name| spark(name, "executor", 1)));
    assert_eq!(cluster.done(), ["bind driver n0", "bind a n0", "bind b n0", "bind rival n0"]);
}
