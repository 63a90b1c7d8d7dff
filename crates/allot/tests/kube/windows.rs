use serde_json::json;

use crate::harness::objects::{node, pod, replica};
use crate::harness::{Cluster, Release, assert_has, eventually};

const CONFIG_MAP: &str = "/api/v1/namespaces/allot/configmaps/allot";

#[test]
#[ignore = "needs Kubernetes"]
fn a_window_evicts_and_outlives_a_bad_edit_and_the_leader() {
    let cluster = Cluster::start();
    let window = |name: &str, from: &str| json!([{"name": name, "nodes": ["n0"], "from": from, "until": "2201-01-01T00:00Z"}]);
    let set =
        |windows: String| cluster.api.patch(CONFIG_MAP, json!({"data": {"windows": windows}}));
    let mut release =
        Release::install(&cluster, "allot", json!({"windows": window("far", "2200-01-01T00:00Z")}));
    let allot = release.lead(&cluster);
    cluster.api.create([node("n0", 4), replica("a", 1)]);
    cluster.node_of("a");
    assert_has(&allot.ask("window list"), "far");

    set(window("repair", "2020-01-01T00:00Z").to_string());
    allot.logs("it will evict default/a");
    assert_has(&cluster.event("allot", "WindowAdded"), "keeps");
    assert_has(&cluster.event("a", "Preempted"), "evicted for window repair");
    assert_has(&cluster.pod("a")["status"].to_string(), "EvictionByEvictionAPI");
    set(window("repair", "2h").to_string());
    assert_has(&cluster.event("allot", "InvalidWindows"), "from: 2h is not a date");
    allot.stop();

    let allot = release.lead(&cluster);
    cluster.api.create([pod("b", 1)]);
    assert_has(&cluster.waits_for("b", "WaitingForWindow"), "repair");
    set(String::new());
    cluster.node_of("b");
    allot.stop();

    cluster.write("windows.yaml", window("filed", "2020-01-01T00:00Z"));
    release.arguments = vec!["kube".to_owned(), "--windows=windows.yaml".to_owned()];
    let _allot = release.lead(&cluster);
    let events = "/api/v1/events?fieldSelector=involvedObject.kind=Lease,reason=WindowAdded";
    let events = eventually(|| cluster.api.list(events), |events| !events.is_empty());
    assert_has(&events[0].to_string(), "it cannot move default/b");
}
