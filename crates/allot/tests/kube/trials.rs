use serde_json::json;

use crate::harness::objects::{Edit, node, object, pod, replica};
use crate::harness::{Cluster, Release, assert_has, eventually, path};

const MARK: &str = "/metadata/annotations/allot~1on-trial";

#[test]
#[ignore = "needs Kubernetes"]
fn a_trial_outlives_the_leader_and_is_evicted_or_promoted() {
    let cluster = Cluster::start();
    let config = json!({"scheduling": {"backfill": "evictable", "reservation_delay": "0s"}});
    let release = Release::install(&cluster, "allot", json!({"config": config}));
    let allot = release.lead(&cluster);
    cluster.api.create([node("n0", 4), pod("a", 2)]);
    cluster.node_of("a");
    cluster.api.create([pod("large", 4)]);
    let template = json!({"spec": pod("tried", 2)["spec"]}).spec(json!({"restartPolicy": "Never"}));
    let job =
        object("batch/v1", "Job", "batch").within("default").spec(json!({"template": template}));
    cluster.api.create([job.clone()]);
    let uid = cluster.api.get(&path(&job))["metadata"]["uid"].take();
    let mut tried = pod("tried", 2).controlled_by("Job", "batch");
    tried["metadata"]["ownerReferences"][0]["uid"] = uid;
    cluster.api.create([tried.clone()]);
    assert_eq!(cluster.field("tried", MARK), "true");
    allot.stop();

    let _allot = release.lead(&cluster);
    cluster.api.remove([pod("a", 2)]);
    assert_has(&cluster.event("tried", "Preempted"), "the room that this pod had on trial");
    cluster.api.remove([tried]);
    assert_eq!(cluster.node_of("large"), "n0");

    cluster.api.remove([pod("large", 4)]);
    cluster.api.create([pod("b", 2)]);
    cluster.node_of("b");
    cluster.api.create([pod("next", 4)]);
    cluster.api.create([replica("lucky", 2)]);
    assert_eq!(cluster.field("lucky", MARK), "true");
    cluster.api.remove([pod("next", 4)]);
    eventually(|| cluster.pod("lucky"), |pod| pod.pointer(MARK).is_none());
}
