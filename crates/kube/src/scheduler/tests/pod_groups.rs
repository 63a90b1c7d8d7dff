use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, node, object, pod};
use super::operators::{older_pod_group, volcano_group, volcano_pod};

/// As spark-operator makes it, for a driver and its executors.
fn spark_group(cpu: u32) -> Value {
    volcano_group("pi", json!({"minMember": 1, "minResources": {"cpu": cpu, "pods": 9}}))
}

fn executors(count: u32, cpu: u32) -> impl Iterator<Item = Value> {
    (0..count).map(move |index| volcano_pod(&format!("e{index}"), cpu, "pi"))
}

fn phase(cluster: &mut Cluster) -> String {
    cluster.wait("3s");
    let status = &cluster.objects["g"]["status"];
    format!("{} {}", status["phase"].as_str().unwrap(), status["running"])
}

#[test]
fn a_volcano_group_has_a_true_phase_throughout() {
    let mut cluster = Cluster::new("", &[2]);
    let pending = json!({"status": {"phase": "Pending"}});
    cluster.add([volcano_group("g", json!({"minMember": 2})).with(pending.clone())]);
    assert_eq!(phase(&mut cluster), "Inqueue 0");
    cluster.add(["a", "b"].map(|name| volcano_pod(name, 2, "g")));
    assert_eq!(phase(&mut cluster), "Inqueue 0");
    cluster.add([node("n1", 2)]);
    assert_eq!(phase(&mut cluster), "Running 2");
    cluster.change("g", pending);
    cluster.hand_over();
    assert_eq!(phase(&mut cluster), "Running 2");
    cluster.remove("b");
    assert_eq!(phase(&mut cluster), "Running 1");
    cluster.add([volcano_pod("c", 3, "g")]);
    assert_eq!(phase(&mut cluster), "Unknown 1");
    for name in ["c", "a"] {
        cluster.remove(name);
    }
    assert_eq!(phase(&mut cluster), "Completed 0");
}

#[test]
fn a_volcano_group_gives_the_queue_which_its_bound_pods_keep() {
    let mut cluster = Cluster::new("queues: [{name: default}, {name: a}, {name: b}]", &[1]);
    cluster.add([volcano_group("g", json!({"queue": "a"}))]);
    cluster.add(["first", "second"].map(|name| volcano_pod(name, 1, "g")));
    cluster.change("g", json!({"spec": {"queue": "b"}}));
    assert!(cluster.jobs().contains(&"default/second b default".to_owned()));
    cluster.hand_over();
    assert!(cluster.jobs().contains(&"default/g a default".to_owned()));
}

#[test]
fn other_schedulers_keys_name_a_queue() {
    let mut cluster = Cluster::new("queues: [{name: default}, {name: a}]", &[9]);
    cluster.add([
        pod("p", 1).annotate("scheduling.volcano.sh/queue-name", "a"),
        pod("q", 1).label("volcano.sh/queue-name", "a"),
        pod("r", 1).label("kueue.x-k8s.io/queue-name", "a"),
        pod("s", 1).label("kueue.x-k8s.io/queue-name", "only-kueues"),
        pod("t", 1).label("kai.scheduler/queue", "unknown"),
    ]);
    let expected = ["p a", "q a", "r a", "s default"].map(|it| format!("default/{it} default"));
    assert_eq!(cluster.jobs()[..4], expected);
    cluster.assert_waits("t", "Rejected", "`unknown`");
}

#[test]
fn a_volcano_group_gives_its_priority_and_the_least_of_each_role() {
    let mut cluster = Cluster::new("", &[]);
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 9}));
    let spec = json!({"minMember": 2, "minTaskMember": {"master": 1}, "priorityClassName": "high"});
    let member = |name, role| volcano_pod(name, 1, "g").annotate("volcano.sh/task-spec", role);
    cluster.add([class, pod("rival", 2), volcano_group("g", spec)]);
    cluster.add([member("a", "worker"), member("b", "worker")]);
    cluster.assert_waits("a", "WaitingForGang", "gang g");
    cluster.add([member("c", "master"), node("n0", 2)]);
    assert_eq!(cluster.done(), ["bind a n0", "bind c n0"]);
}

#[test]
fn a_group_that_cannot_be_read_or_honoured_holds_up_only_its_pods() {
    let mut cluster = Cluster::new("", &[9]);
    cluster.add([
        volcano_group("bad", json!({"minResources": {"cpu": "1e1.5"}})),
        volcano_group("near", json!({"networkTopology": {"highestTierAllowed": 1}})),
        older_pod_group("old", json!({"minMember": 2})),
    ]);
    let of_old = |name| pod(name, 1).label("pod-group.scheduling.sigs.k8s.io", "old");
    cluster.add([volcano_pod("a", 1, "bad"), volcano_pod("b", 1, "near"), of_old("c")]);
    cluster.assert_waits("a", "Rejected", "PodGroup bad cannot be read: spec.minResources");
    cluster.assert_waits("b", "Unsupported", "spec.networkTopology");
    cluster.assert_waits("c", "WaitingForGang", "fewer than 2 pods");
    let apart = json!({"podGroupAntiAffinity": {"required": [{"topologyTier": 1}]}});
    cluster.add([
        volcano_group("far", json!({"topologyAffinity": apart})),
        volcano_pod("e", 1, "far"),
    ]);
    cluster.assert_waits("e", "Unsupported", "spec.topologyAffinity");
    cluster.add([of_old("d")]);
    assert_eq!(cluster.done(), ["bind c n0", "bind d n0"]);
}

#[test]
fn min_resources_keeps_room_for_executors_of_any_size() {
    for (driver, count, cpu) in [(1, 2, 4), (4, 8, 1), (3, 4, 2)] {
        for restarts in [false, true] {
            let mut cluster = Cluster::new("", &[driver + 7]);
            cluster.add([spark_group(driver + 8), volcano_pod("driver", driver, "pi")]);
            cluster.assert_waits("driver", "Unschedulable", "tasks need");
            let room = json!({"status": {"allocatable": {"cpu": driver + 8}}});
            cluster.change("n0", room);
            cluster.add([pod("rival", 1)]);
            assert_eq!(cluster.done(), ["bind driver n0"]);
            for executor in executors(count, cpu) {
                if restarts {
                    cluster.hand_over();
                }
                cluster.add([executor]);
            }
            let expected = Vec::from_iter((0..count).map(|index| format!("bind e{index} n0")));
            assert_eq!(cluster.done(), expected, "driver of {driver}, restarts: {restarts}");
        }
    }
}

#[test]
fn room_that_was_kept_in_the_wrong_place_is_in_no_executors_way() {
    let mut cluster = Cluster::new("queues: [{name: default, max: {cpu: 5}}]", &[]);
    let in_pool = |object: Value, pool| object.spec(json!({"nodeSelector": {"pool": pool}}));
    let taints = json!({"taints": [{"key": "spot", "effect": "NoSchedule"}]});
    cluster.add([node("small", 2).label("pool", "drivers")]);
    cluster.add([node("large", 4).label("pool", "spot").spec(taints)]);
    cluster.add([spark_group(5), in_pool(volcano_pod("driver", 1, "pi"), "drivers")]);
    let tolerant = json!({"tolerations": [{"key": "spot", "operator": "Exists"}]});
    cluster.add(executors(2, 2).map(|pod| in_pool(pod, "spot").spec(tolerant.clone())));
    assert_eq!(cluster.done(), ["bind driver small", "bind e0 large", "bind e1 large"]);
}

#[test]
fn kept_room_takes_no_executor_past_its_queues_max() {
    let mut cluster = Cluster::new("queues: [{name: default, max: {memory: 1Gi}}]", &[5]);
    cluster.add([spark_group(5), volcano_pod("driver", 1, "pi")]);
    let mut greedy = volcano_pod("greedy", 2, "pi");
    greedy["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!("2Gi");
    cluster.add([greedy]);
    cluster.assert_waits("greedy", "Rejected", "max");
}

#[test]
fn executors_are_evicted_one_by_one() {
    let mut cluster = Cluster::new("", &[5]);
    cluster.add([spark_group(5), volcano_pod("driver", 1, "pi")]);
    cluster.add(executors(4, 1));
    cluster.done();
    cluster.add([pod("urgent", 1).spec(json!({"priority": 1}))]);
    cluster.wait("1m");
    let evicted = Vec::from_iter(cluster.done().into_iter().filter(|it| it.starts_with("evict")));
    assert!(matches!(&evicted[..], [one] if one.starts_with("evict e")), "{evicted:?}");
}

#[test]
fn a_group_that_finds_no_room_for_its_total_still_starts_its_members_together() {
    let mut cluster = Cluster::new("", &[2]);
    cluster.add([volcano_group("g", json!({"minMember": 2, "minResources": {"cpu": 99}}))]);
    cluster.add(["a", "b"].map(|name| volcano_pod(name, 2, "g")));
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
    cluster.add([node("n1", 2)]);
    assert_eq!(cluster.done().len(), 2);
}
