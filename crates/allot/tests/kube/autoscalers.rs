//! No autoscaler runs here. The test reads what they read, and adds nodes as they would.

use serde_json::{Value, json};

use crate::harness::objects::{Edit, node, pod};
use crate::harness::{Cluster, Release, assert_has, eventually, path};

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The pods of a namespace for which Cluster Autoscaler and Karpenter would both add nodes.
fn asking(cluster: &Cluster, namespace: &str) -> Vec<Value> {
    let mut pods = cluster.api.list(&format!("/api/v1/namespaces/{namespace}/pods"));
    pods.retain(|pod| {
        let condition = &pod["status"]["conditions"][0];
        [&pod["spec"]["nodeName"], &pod["status"]["nominatedNodeName"]]
            .iter()
            .all(|it| it.is_null())
            && condition["type"] == "PodScheduled"
            && condition["status"] == "False"
            && condition["reason"] == "Unschedulable"
    });
    pods
}

#[test]
#[ignore = "needs Kubernetes"]
fn only_pods_that_would_then_run_ask_for_nodes() {
    let cluster = Cluster::start();
    let queues =
        json!([{"name": "default", "max": {"cpu": 2}}, {"name": "half", "max": {"cpu": "50%"}}]);
    let release = Release::install(&cluster, "allot", json!({"config": {"queues": queues}}));
    let _allot = release.lead(&cluster);
    let names = Vec::from_iter((0..20).map(|index| format!("p{index}")));
    cluster.api.create(names.iter().map(|name| pod(name, 1)));
    for name in &names {
        cluster.field(name, "/status/conditions/0/reason");
    }
    assert_eq!(asking(&cluster, "default").len(), 2);

    cluster.api.remove(names.iter().map(|name| pod(name, 1)));
    cluster.api.create([node("n0", 4)]);
    // Two more nodes would hold both, and raise the max to only 6 CPUs.
    for (name, cpu) in [("a", 3), ("b", 4)] {
        cluster.api.create([pod(name, cpu).label("allot/queue", "half")]);
    }
    assert_has(&cluster.waits_for("a", "Unschedulable"), "more nodes would raise that max");
    cluster.waits_for("b", "QueueLimit");
    cluster.api.create([node("n1", 4)]);
    cluster.node_of("a");
}

#[test]
#[ignore = "needs Kubernetes"]
fn autoscalers_see_a_gangs_missing_pods_and_its_kept_room_under_any_leader() {
    let cluster = Cluster::start();
    let values = json!({"autoscaler": {"placeholderPods": true, "annotateNodes": true}});
    let release = Release::install(&cluster, "allot", values);
    cluster.kubectl("label namespace allot pod-security.kubernetes.io/enforce=restricted");
    cluster.api.create([node("small", 1)]);
    let allot = release.lead(&cluster);
    let in_pool = json!({"matchExpressions": [{"key": "pool", "operator": "Exists"}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [in_pool]}});
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {
            "name": "executor",
            "minMember": 2,
            "minResource": {"cpu": "2", "memory": "1Gi"},
            "affinity": {"nodeAffinity": required},
            "tolerations": [{"key": "spot", "operator": "Exists"}],
        },
    ]);
    let member = |name, role, cpu| {
        let pod = pod(name, cpu).label("applicationId", "pi");
        pod.annotate("yunikorn.apache.org/task-group-name", role)
    };
    let driver = member("driver", "driver", 1);
    cluster.api.create([driver.annotate("yunikorn.apache.org/task-groups", &groups.to_string())]);
    let placeholders = eventually(|| asking(&cluster, "allot"), |pods| pods.len() == 2);
    let spec = &placeholders[0]["spec"];
    assert_eq!(
        spec["containers"][0]["resources"]["requests"],
        json!({"cpu": "2", "memory": "1073741824"})
    );
    assert_eq!(spec["affinity"]["nodeAffinity"], required);
    assert_eq!(spec["tolerations"][0]["key"], "spot");

    allot.stop();
    let _allot = release.lead(&cluster);
    let large = node("large", 4).label("pool", "spot").annotate(DO_NOT_DISRUPT, "true");
    cluster.api.create([large.clone()]);
    cluster.node_of("driver");
    let annotations = || cluster.api.get(&path(&large))["metadata"]["annotations"].take();
    eventually(annotations, |annotations| annotations[SCALE_DOWN_DISABLED] == "true");
    eventually(|| cluster.api.list("/api/v1/namespaces/allot/pods"), Vec::is_empty);
    cluster.api.create(["a", "b"].map(|name| member(name, "executor", 2)));
    eventually(annotations, |annotations| *annotations == json!({DO_NOT_DISRUPT: "true"}));
}
