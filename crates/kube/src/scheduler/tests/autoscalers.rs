use serde_json::{Value, json};

use super::cluster::Cluster;
use super::gangs::driver;
use super::objects::{Edit, HOST, node, pod};
use crate::object::SPARE_NODE;

fn with_autoscaler(config: &str, cpus: &[u32]) -> Cluster {
    let mut cluster = Cluster::new(config, cpus);
    cluster.has_autoscaler = true;
    cluster.hand_over();
    cluster.wait("5s");
    cluster
}

fn placeholders(cluster: &mut Cluster) -> Vec<Value> {
    cluster.wait("10s");
    let all = cluster.objects.values().filter(|object| object["metadata"]["namespace"] == "allot");
    all.cloned().collect()
}

/// The nodes that both autoscalers would leave.
fn spared(cluster: &mut Cluster) -> Vec<String> {
    cluster.wait("7s");
    let is_spared =
        |node: &Value| SPARE_NODE.iter().all(|key| node["metadata"]["annotations"][key] == "true");
    cluster.objects.iter().filter(|(_, it)| is_spared(it)).map(|(name, _)| name.clone()).collect()
}

#[test]
fn placeholders_stand_for_missing_members_while_their_gang_waits() {
    let mut cluster = with_autoscaler("", &[1]);
    cluster.add([driver("")]);
    let made = placeholders(&mut cluster);
    assert_eq!(made.len(), 2);
    for pod in &made {
        assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "2000m"}));
        assert_eq!(pod["status"]["conditions"][0]["reason"], "Unschedulable");
    }
    cluster.hand_over();
    assert_eq!(placeholders(&mut cluster), made);
    cluster.remove(made[0]["metadata"]["name"].as_str().unwrap());
    assert_eq!(placeholders(&mut cluster).len(), 2);
    cluster.add([node("n1", 4)]);
    assert_eq!(cluster.done(), ["bind driver n0"]);
    assert!(placeholders(&mut cluster).is_empty());
}

#[test]
fn a_gang_that_its_queue_holds_back_has_no_placeholders() {
    let mut cluster = with_autoscaler("queues: [{name: default, max: {cpu: 5}}]", &[1]);
    cluster.add([pod("first", 1)]);
    cluster.add([driver("")]);
    assert!(placeholders(&mut cluster).is_empty());
    cluster.remove("first");
    cluster.wait("1m");
    assert_eq!(placeholders(&mut cluster).len(), 2);
}

#[test]
fn placeholders_keep_apart_as_their_members_would() {
    let apart = |app| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOST});
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    let groups = json!([{
        "name": "executor",
        "minMember": 4_000,
        "minResource": {"nvidia.com/gpu": 1},
        "labels": {"app": "pi"},
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"podAntiAffinity": {required: [apart("pi"), apart("other")]}},
    }]);
    let mut cluster = with_autoscaler("", &[1]);
    cluster.add([driver("").annotate("yunikorn.apache.org/task-groups", &groups.to_string())]);
    let made = placeholders(&mut cluster);
    assert_eq!(made.len(), 1000);
    let (labels, spec) = (&made[0]["metadata"]["labels"], &made[0]["spec"]);
    let term = json!({"labelSelector": {"matchLabels": labels}, "topologyKey": HOST});
    assert_eq!(spec["affinity"]["podAntiAffinity"][required], json!([term]));
    assert_eq!(spec["nodeSelector"]["pool"], "gpu");
    assert_eq!(spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "1");
}

#[test]
fn a_node_is_spared_while_it_keeps_a_seat_a_reservation_or_a_claim() {
    let mut cluster = with_autoscaler("", &[1, 4]);
    cluster.add([driver("placeholderTimeoutInSeconds=100")]);
    assert_eq!(spared(&mut cluster), ["n1"]);
    cluster.hand_over();
    let requests = cluster.requests;
    assert_eq!(spared(&mut cluster), ["n1"]);
    assert_eq!(cluster.requests, requests);
    cluster.wait("100s");
    assert!(spared(&mut cluster).is_empty());
    assert_eq!(cluster.objects["n1"]["metadata"]["annotations"], json!({}));

    for priority in [0, 1] {
        let mut cluster = with_autoscaler("", &[1, 4]);
        cluster.add([pod("resident", 3)]);
        cluster.add([pod("large", 4).spec(json!({"priority": priority}))]);
        cluster.wait("5m");
        cluster.add([pod("small", 1).spec(json!({"nodeSelector": {HOST: "n1"}}))]);
        assert_eq!(spared(&mut cluster), ["n1"], "priority {priority}");
        cluster.remove("resident");
        assert!(spared(&mut cluster).is_empty());
    }
}

#[test]
fn a_leader_with_both_turned_off_clears_up_only_what_allot_has_made() {
    let [of_cluster_autoscaler, of_karpenter] = SPARE_NODE;
    let mut cluster = with_autoscaler("", &[3, 2]);
    cluster.change("n0", json!({}).annotate(of_karpenter, "true"));
    cluster.add([driver("")]);
    assert_eq!(spared(&mut cluster), ["n0", "n1"]);
    cluster.change("n1", json!({}).annotate(of_cluster_autoscaler, "false"));
    let second = json!({"metadata": {"name": "second"}}).label("spark-app-selector", "e");
    cluster.add([driver("").with(second)]);
    assert_eq!(placeholders(&mut cluster).len(), 2);

    cluster.has_autoscaler = false;
    cluster.hand_over();
    assert!(placeholders(&mut cluster).is_empty());
    let annotations = |node: &str| cluster.objects[node]["metadata"]["annotations"].clone();
    assert_eq!(annotations("n0"), json!({of_karpenter: "true"}));
    assert_eq!(annotations("n1"), json!({of_cluster_autoscaler: "false"}));
}

#[test]
fn a_write_that_is_refused_is_tried_ever_less_often() {
    let mut cluster = with_autoscaler("", &[5]);
    cluster.forbidden.insert("annotate node n0".to_owned());
    cluster.add([driver("")]);
    let requests = cluster.requests;
    cluster.wait("5m");
    assert_eq!(cluster.requests - requests, 10);
    cluster.forbidden.clear();
    cluster.wait("1m");
    assert_eq!(spared(&mut cluster), ["n0"]);
}
