use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, pod};

const ETL: &str = "queues: [{name: default}, {name: etl, max: {cpu: 2}}]";
const TWO_AT_ONCE: &str = "queues: [{name: default, max_running_jobs: 2}]";

fn spark(name: &str) -> Value {
    pod(name, 1).label("spark-app-selector", "pi")
}

#[test]
fn executors_take_their_drivers_queue_under_any_leader() {
    let mut cluster = Cluster::new(ETL, &[9]);
    cluster.add([spark("driver").label("queue", "root.etl")]);
    cluster.add([spark("a"), spark("b").label("queue", "default")]);
    assert_eq!(cluster.done(), ["bind driver n0", "bind a n0"]);
    cluster.hand_over();
    cluster.assert_waits("b", "QueueLimit", "queue `etl` has a max");
    cluster.remove("driver");
    cluster.hand_over();
    assert_eq!(cluster.jobs(), ["default/a etl default", "default/b etl default"]);
}

#[test]
fn executors_follow_when_their_drivers_queue_is_corrected() {
    let mut cluster = Cluster::new(ETL, &[9]);
    cluster.add([spark("driver").label("queue", "elt"), spark("a")]);
    cluster.assert_waits("a", "Rejected", "`elt`");
    cluster.change("driver", json!({}).label("queue", "etl"));
    assert_eq!(cluster.jobs(), ["default/driver etl default", "default/a etl default"]);
}

#[test]
fn executors_take_their_drivers_user() {
    let mut cluster = Cluster::new("placement_rules: [{queue: $user, create: true}]", &[9]);
    cluster.change("default", json!({}).annotate("allot/users", "*"));
    let by = |name, user: &str| {
        spark(name).annotate("yunikorn.apache.org/user.info", &json!({"user": user}).to_string())
    };
    cluster.add([by("driver", "alice"), by("a", "robot")]);
    assert_eq!(cluster.jobs(), ["default/driver alice alice", "default/a alice alice"]);
}

#[test]
fn allots_own_keys_leave_each_pod_its_queue() {
    let mut cluster = Cluster::new(ETL, &[9]);
    let own = |name| pod(name, 1).label("allot/application", "one");
    cluster.add([own("a").label("allot/queue", "etl"), own("b")]);
    cluster.add([spark("c").label("queue", "etl"), spark("d").label("allot/queue", "default")]);
    let queues = Vec::from_iter(cluster.jobs().iter().map(|job| job.contains(" etl ")));
    assert_eq!(queues, [true, false, true, false]);
}

#[test]
fn pods_with_no_id_are_one_application_only_to_yunikorn() {
    for (edit, bound) in [
        (json!({}), 2),
        (json!({}).spec(json!({"schedulerName": "yunikorn"})), 4),
        (json!({}).label("yunikorn.apache.org/queue", "default"), 4),
        (json!({}).label("applicationId", "one"), 4),
        (json!({}).label("applicationId", "default-uniqueautogen"), 2),
    ] {
        let mut cluster = Cluster::new(TWO_AT_ONCE, &[9]);
        cluster.add(["a", "b", "c", "d"].map(|name| pod(name, 1).with(edit.clone())));
        assert_eq!(cluster.done().len(), bound, "{edit}");
    }
    let yunikorns = "partitions: [{name: default, queues: [{name: root, submitacl: '*', \
        queues: [{name: default, maxapplications: 2}]}]}]";
    let mut cluster = Cluster::new(yunikorns, &[9]);
    cluster.add(["a", "b", "c", "d"].map(|name| pod(name, 1)));
    assert_eq!(cluster.done().len(), 4);
}

#[test]
fn another_schedulers_key_is_named_unless_it_asks_for_nothing() {
    let mut cluster = Cluster::new("", &[9]);
    let numa = "volcano.sh/numa-topology-policy";
    cluster.add([
        pod("a", 1).annotate("gpu-fraction", "0.5"),
        pod("b", 1).annotate(numa, "single-numa-node"),
    ]);
    cluster.assert_waits("a", "Unsupported", "the annotation gpu-fraction");
    cluster.assert_waits("b", "Unsupported", numa);
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("b", json!({}).annotate(numa, "none").label("gpu-memory", "large"));
    assert_eq!(cluster.done(), ["bind b n0"]);
}
