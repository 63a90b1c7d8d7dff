//! No operator runs here. The tests make the objects that each makes, in its order.

use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, object, pod};
use crate::harness::operators::{
    RACK, exclusive, in_job_set, kueue_pod, leader_worker_set, older_pod_group, set_member,
    volcano_group, volcano_pod, with_rack_affinity,
};
use crate::harness::{Cluster, Release, assert_has, eventually, path};

/// Installs the kinds of these objects, with no schema and no subresource.
fn install_kinds_of(cluster: &Cluster, examples: &[Value]) {
    for example in examples {
        let (group, version) = example["apiVersion"].as_str().unwrap().split_once('/').unwrap();
        let plural = format!("{}s", example["kind"].as_str().unwrap().to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let name = format!("{plural}.{group}");
        let kind = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name)
            .annotate("api-approved.kubernetes.io", "unapproved, for a test")
            .spec(json!({
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": example["kind"], "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
            }));
        cluster.api.create([kind.clone()]);
        let status = || cluster.api.get(&path(&kind))["status"].to_string();
        eventually(status, |status| status.contains("InitialNamesAccepted"));
    }
}

fn on(node: &str, pod: Value) -> Value {
    pod.spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
}

#[test]
#[ignore = "needs Kubernetes"]
fn yunikorns_applications_keep_their_queue_and_count_as_there() {
    let cluster = Cluster::start();
    let queues = json!([
        {"name": "etl", "resources": {"max": {"vcore": 2}}},
        {"name": "default", "maxapplications": 2},
    ]);
    let root = json!({"name": "root", "submitacl": "*", "queues": queues});
    let config = json!({"partitions": [{"name": "default", "queues": [root]}]});
    let values = json!({"config": config, "otherSchedulerNames": ["yunikorn"]});
    let release = Release::install(&cluster, "allot", values);
    cluster.api.create([node("n0", 32)]);
    let allot = release.lead(&cluster);
    let spark = |name| {
        pod(name, 1).label("spark-app-selector", "pi").spec(json!({"schedulerName": "yunikorn"}))
    };
    cluster.api.create([spark("driver").label("queue", "root.etl")]);
    for name in ["e1", "e2", "e3"] {
        cluster.api.create([spark(name)]);
    }
    cluster.node_of("e1");
    assert_has(&cluster.waits_for("e2", "QueueLimit"), "queue `etl` has a max");

    allot.stop();
    cluster.api.remove([spark("driver")]);
    let _allot = release.lead(&cluster);
    cluster.node_of("e2");
    let plain = ["a", "b", "c", "d"];
    cluster.api.create(plain.map(|name| pod(name, 1)));
    assert_eq!(plain.map(|name| cluster.node_of(name)), ["n0"; 4]);
    assert!(cluster.pod("e3")["spec"]["nodeName"].is_null());

    let unique = |name| pod(name, 1).label("applicationId", "default-uniqueautogen");
    cluster.api.create([unique("second")]);
    cluster.node_of("second");
    cluster.api.create([unique("third"), pod("share", 1).annotate("gpu-fraction", "0.5")]);
    assert_has(&cluster.waits_for("third", "QueueLimit"), "max_running_jobs is 2");
    assert_has(&cluster.waits_for("share", "Unsupported"), "gpu-fraction");
}

#[test]
#[ignore = "needs Kubernetes"]
fn pod_groups_of_volcano_coscheduling_and_kueue_are_gangs() {
    let cluster = Cluster::start();
    let training = volcano_group("training", json!({"minMember": 2, "queue": "ml"}));
    let spark = older_pod_group("pi", json!({"minMember": 1, "minResources": {"cpu": "5"}}));
    install_kinds_of(&cluster, &[training.clone(), spark.clone()]);
    let config = json!({"queues": [{"name": "default"}, {"name": "ml"}]});
    let values = json!({"config": config, "otherSchedulerNames": ["volcano"]});
    let allot = Release::install(&cluster, "allot", values).lead(&cluster);
    let has_phase = |phase: &str| {
        eventually(|| cluster.api.get(&path(&training)), |it| it["status"]["phase"] == phase);
    };

    // training-operator makes no pod before this.
    cluster.api.create([node("n0", 4), training.clone(), spark]);
    has_phase("Inqueue");
    cluster.api.create([volcano_pod("master", 2, "training")]);
    cluster.waits_for("master", "WaitingForGang");
    cluster.api.create([volcano_pod("worker", 2, "training")]);
    has_phase("Running");
    assert_has(&allot.ask("job default/worker"), "ml");

    let of_spark = |name, cpu| pod(name, cpu).label("pod-group.scheduling.sigs.k8s.io", "pi");
    cluster.api.create([node("n1", 1), of_spark("driver", 1)]);
    assert_has(&cluster.waits_for("driver", "Unschedulable"), "its 5 tasks");
    cluster.api.create([node("n2", 4)]);
    assert_eq!(cluster.node_of("driver"), "n1");
    cluster.api.create([pod("rival", 1)]);
    cluster.waits_for("rival", "Unschedulable");
    cluster.api.create([of_spark("e1", 2), of_spark("e2", 2)]);
    assert_eq!([cluster.node_of("e1"), cluster.node_of("e2")], ["n2", "n2"]);

    cluster.api.remove(["rival", "master", "worker"].map(|name| pod(name, 0)));
    has_phase("Completed");
    let of_kueue = |name| kueue_pod(name, 2).label("kueue.x-k8s.io/queue-name", "ml");
    cluster.api.create([of_kueue("a")]);
    assert_has(&cluster.waits_for("a", "WaitingForGang"), "fewer than 2 pods");
    cluster.api.create([of_kueue("b")]);
    assert_eq!([cluster.node_of("a"), cluster.node_of("b")], ["n0", "n0"]);
    assert_has(&allot.ask("job default/a"), "ml");
}

#[test]
#[ignore = "needs Kubernetes"]
fn job_sets_and_leader_worker_sets_start_whole_and_do_not_deadlock() {
    let cluster = Cluster::start();
    let set = leader_worker_set("LeaderReady");
    install_kinds_of(&cluster, std::slice::from_ref(&set));
    let _controllers = cluster.start_controllers("job");
    cluster.api.create([set, node("n0", 4)]);
    let _allot = Release::install(&cluster, "allot", json!({})).lead(&cluster);

    cluster.api.create([set_member("leader", 1, "0")]);
    assert_has(&cluster.waits_for("leader", "Unschedulable"), "its 3 tasks need");
    cluster.api.create([node("n1", 1)]);
    assert_eq!(cluster.node_of("leader"), "n1");
    cluster.api.create([on("n0", pod("rival", 1))]);
    cluster.waits_for("rival", "Unschedulable");
    cluster.api.create(["w1", "w2"].map(|name| set_member(name, 2, "0")));
    assert_eq!([cluster.node_of("w1"), cluster.node_of("w2")], ["n0", "n0"]);

    let job = |name: &str, fields: Value| {
        let template = in_job_set(pod("", 2), name).spec(json!({"restartPolicy": "Never"}));
        let template = json!({"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]});
        let spec = json!({"parallelism": 2, "completions": 2, "template": template}).with(fields);
        object("batch/v1", "Job", name).within("default").spec(spec)
    };
    cluster.api.create([node("n2", 2), job("plain", json!({}))]);
    let selected = "/api/v1/namespaces/default/pods?labelSelector=job-name%3Dplain";
    let pods = eventually(|| cluster.api.list(selected), |pods| pods.len() == 2);
    let names = Vec::from_iter(pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()));
    assert_has(&cluster.waits_for(names[0], "Unschedulable"), "its 2 tasks");
    cluster.api.create([node("n3", 2)]);
    assert_ne!(cluster.node_of(names[0]), cluster.node_of(names[1]));

    // JobSet's webhook would refuse the second pod until the first is bound.
    let held = job("held", json!({"managedBy": "example.com/test"}));
    let racks = [("a1", "a"), ("b1", "b"), ("b2", "b")];
    cluster.api.create(racks.map(|(name, rack)| node(name, 2).label(RACK, rack)));
    cluster.api.create([held.clone()]);
    let uid = cluster.api.get(&path(&held))["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "held", "uid": uid, "controller": true});
    let member = |name| {
        exclusive(in_job_set(pod(name, 2), "held"))
            .with(json!({"metadata": {"ownerReferences": [owner]}}))
    };
    cluster.api.create([with_rack_affinity(member("first"), "held")]);
    assert!(cluster.node_of("first").starts_with('b'));
    cluster.api.create([member("second").spec(json!({"nodeSelector": {RACK: "b"}}))]);
    cluster.node_of("second");
}
