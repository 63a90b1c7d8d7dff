use serde_json::{Value, json};

use crate::harness::objects::{Edit, claim, local_volume, node, pod, waiting_class};
use crate::harness::{Cluster, Process, Release, assert_has, eventually};

#[test]
#[ignore = "needs Kubernetes"]
fn pods_are_bound_or_told_why_not_and_the_commands_show_them() {
    let cluster = Cluster::start();
    let config = json!({"queues": [{"name": "default"}, {"name": "small", "max": {"cpu": 1}}]});
    let allot = Release::install(&cluster, "allot", json!({"config": config})).lead(&cluster);
    let resident = pod("resident", 2).spec(json!({"schedulerName": "other", "nodeName": "n0"}));
    cluster.api.create([node("n0", 4), resident]);
    let small = |name| pod(name, 1).label("allot/queue", "small");
    cluster.api.create([small("first"), pod("large", 3)]);
    assert_eq!(cluster.node_of("first"), "n0");
    assert_eq!(cluster.event("first", "Scheduled"), "Successfully assigned default/first to n0");
    let devices = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let gate = json!({"schedulingGates": [{"name": "example.com/wait"}]});
    cluster.api.create([
        small("second"),
        pod("devices", 0).spec(devices),
        pod("gated", 0).spec(gate),
    ]);

    assert_has(&cluster.waits_for("large", "Unschedulable"), "3 cpu");
    assert_has(&cluster.event("large", "FailedScheduling"), "3 cpu");
    assert_has(&cluster.waits_for("second", "QueueLimit"), "queue `small` has a max of 1 cpu");
    assert_has(&cluster.waits_for("devices", "WaitingForDevices"), "default/gpu does not exist");

    assert_has(&allot.ask("why default/second"), "queue `small` has a max of 1 cpu");
    assert_has(&allot.ask("why default/gated"), "scheduling gate");
    assert_has(&allot.ask("jobs"), "default/large");
    assert_has(&allot.ask("job default/first"), "n0");
    assert_has(&allot.ask("queues"), "small");
    assert_has(&allot.ask("nodes"), "n0");
    for (path, words) in
        [("/", "<title>"), ("/api/v1/overview", "{"), ("/metrics", "queue=\"small\"")]
    {
        let (status, body) = allot.fetch(&cluster, path);
        assert_eq!(status, 200, "{path}");
        assert_has(&body, words);
    }

    cluster
        .api
        .patch("/api/v1/namespaces/default/pods/gated", json!({"spec": {"schedulingGates": []}}));
    assert_eq!(cluster.node_of("gated"), "n0");
    cluster.api.patch(
        "/api/v1/namespaces/default/pods/first/status",
        json!({"status": {"phase": "Succeeded"}}),
    );
    assert_eq!(cluster.node_of("second"), "n0");
    cluster.api.remove([pod("resident", 2)]);
    assert_eq!(cluster.node_of("large"), "n0");

    for rights in [
        "get secrets",
        "list configmaps",
        "create configmaps",
        "patch configmaps/allot",
        "create pods",
        "patch pods",
        "patch nodes",
    ] {
        let line = format!("kubectl --kubeconfig account auth can-i {rights}");
        assert_eq!(Process::start(&mut cluster.command(&line)).finish().stdout, "no\n", "{rights}");
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn claims_that_wait_for_their_first_consumer_get_volumes() {
    let cluster = Cluster::start();
    let _binder = cluster.start_controllers("persistentvolume-binder");
    let _allot = Release::install(&cluster, "allot", json!({})).lead(&cluster);
    cluster.api.create([node("n0", 4), node("n1", 4), node("n2", 4)]);
    cluster.api.create([
        waiting_class("local", "kubernetes.io/no-provisioner"),
        local_volume("disk", "local", "n2"),
        waiting_class("fast", "csi.example.com"),
    ]);
    cluster.api.create([claim("old", "local"), claim("new", "fast")]);
    cluster.api.create([pod("a", 1).mounting("old"), pod("b", 1).mounting("new")]);
    assert_eq!(cluster.node_of("a"), "n2");

    // The test is the provisioner.
    assert_has(&cluster.waits_for("b", "WaitingForVolumes"), "claim default/new");
    let selected = |claim: &Value| {
        claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"]
            .as_str()
            .map(str::to_owned)
    };
    let path = "/api/v1/namespaces/default/persistentvolumeclaims/new";
    let asking = eventually(|| cluster.api.get(path), |claim| selected(claim).is_some());
    let (node, uid) = (selected(&asking).unwrap(), &asking["metadata"]["uid"]);
    let reference = json!({"claimRef": {"namespace": "default", "name": "new", "uid": uid}});
    cluster.api.create([local_volume("made", "fast", &node).spec(reference)]);
    assert_eq!(cluster.node_of("b"), node);

    let names = || (0..70).map(|index| format!("own-{index}"));
    cluster.api.create(names().map(|name| local_volume(&name, "local", "n0")));
    cluster.api.create(names().map(|name| claim(&name, "local")));
    cluster.api.create(names().map(|name| pod(&name, 0).in_gang("many", 70).mounting(&name)));
    assert!(names().all(|name| cluster.node_of(&name) == "n0"));
}
