use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, object, pod, replica};
use crate::names::ON_TRIAL;

/// Half of `n0` is idle, and reserved for these pods until `a` ends.
fn reserved_for(waiting: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = Cluster::new("scheduling: {backfill: evictable}", &[4]);
    cluster.add([pod("a", 2).spec(json!({"priority": 1}))]);
    cluster.add(waiting);
    cluster.wait("1m");
    cluster.done();
    cluster
}

/// The same for `large`, with these pods on trial for the last minute.
fn trying(pods: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = reserved_for([pod("large", 4)]);
    cluster.add(pods);
    cluster.wait("1m");
    cluster.done();
    cluster
}

fn is_marked(cluster: &Cluster, pod: &str) -> bool {
    cluster.objects[pod]["metadata"]["annotations"][ON_TRIAL] == "true"
}

fn job(backoff_limit: u32) -> Value {
    let job = object("batch/v1", "Job", "batch").with(json!({"metadata": {"uid": "batch"}}));
    job.within("default").spec(json!({"backoffLimit": backoff_limit}))
}

#[test]
fn a_trial_outlives_the_leader_and_is_evicted_for_the_reserved_pod() {
    let never = json!({"preemptionPolicy": "Never"});
    for (large, is_leader_lost) in [(pod("large", 4), false), (pod("large", 4).spec(never), true)] {
        let mut cluster = reserved_for([large]);
        cluster.add([replica("tried", 2)]);
        assert_eq!(cluster.done(), ["bind tried n0"]);
        if is_leader_lost {
            cluster.restart();
        }
        cluster.wait("1m");
        assert!(is_marked(&cluster, "tried"));
        cluster.remove("a");
        assert_eq!(cluster.done(), ["nominate large n0", "evict tried"]);
        assert!(
            cluster
                .last_message("tried")
                .contains("for default/large of queue `default`, which needs the room")
        );
        cluster.remove("tried");
        assert_eq!(cluster.done(), ["bind large n0"]);
        assert!(!is_marked(&cluster, "large"));
    }
}

#[test]
fn a_new_leader_promotes_no_trial_in_the_room_of_a_gang() {
    let mut cluster = reserved_for(["g1", "g2"].map(|name| pod(name, 2).in_gang("g", 2)));
    cluster.add([replica("tried", 2)]);
    cluster.restart();
    cluster.wait("1m");
    assert_eq!(cluster.done(), ["bind tried n0"]);
    cluster.remove("a");
    assert_eq!(cluster.done(), ["nominate g1 n0", "nominate g2 n0", "evict tried"]);
}

#[test]
fn a_gang_is_tried_and_evicted_as_a_whole() {
    let mut cluster = trying(["g1", "g2"].map(|name| replica(name, 1).in_gang("g", 2)));
    cluster.restart();
    cluster.wait("1s");
    assert!(is_marked(&cluster, "g1") && is_marked(&cluster, "g2"));
    cluster.remove("a");
    assert_eq!(cluster.done(), ["nominate large n0", "evict g1", "evict g2"]);
}

#[test]
fn a_promotion_takes_the_mark_off_and_its_owner_cannot() {
    let mut cluster = trying([replica("tried", 2)]);
    cluster.change("tried", json!({}).annotate(ON_TRIAL, "").label("allot/restart", "false"));
    assert_eq!(cluster.done(), ["mark tried"]);
    cluster.forbidden.insert("change the trial mark of tried".to_owned());
    cluster.remove("large");
    cluster.forbidden.clear();
    cluster.wait("9s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["unmark tried"]);
}

#[test]
fn only_a_pod_that_would_be_replaced_is_tried() {
    let small = || pod("small", 2);
    for (objects, is_tried) in [
        (vec![small()], false),
        (vec![small().controlled_by("Workflow", "flow")], false),
        (vec![small().controlled_by("Workflow", "flow").label("allot/restart", "true")], true),
        (vec![small().controlled_by("StatefulSet", "db")], true),
        (vec![replica("small", 2).annotate("allot/restart", "false")], false),
        (vec![small().controlled_by("Job", "batch")], false),
        (vec![budget("db"), replica("small", 2).label("app", "db")], false),
        (vec![budget("db"), replica("small", 2).label("app", "web")], true),
        (vec![job(0), small().controlled_by("Job", "batch")], false),
        (vec![job(1), small().controlled_by("Job", "batch")], true),
        (vec![replica("small", 1).in_gang("g", 2), pod("bare", 1).in_gang("g", 2)], false),
    ] {
        let cluster = trying(objects.clone());
        assert_eq!(cluster.node_of("small").is_some(), is_tried, "{objects:?}");
    }
}

#[test]
fn a_pod_is_tried_once_its_job_is_in_sight() {
    let mut cluster = trying([pod("small", 2).controlled_by("Job", "batch")]);
    cluster.add([job(1)]);
    assert_eq!(cluster.done(), ["bind small n0"]);
}

#[test]
fn a_replacement_inherits_a_lost_trial_under_any_leader() {
    for is_leader_lost in [false, true] {
        let mut cluster = trying([replica("tried", 2)]);
        cluster.wait("10h");
        cluster.remove("a");
        for name in ["tried", "large"] {
            cluster.remove(name);
        }
        cluster.add([pod("b", 2).spec(json!({"activeDeadlineSeconds": 3600})), pod("next", 4)]);
        cluster.wait("1m");
        if is_leader_lost {
            cluster.hand_over();
            cluster.wait("1m");
        }
        cluster.done();
        cluster.add([replica("again", 2), pod("fresh", 2).controlled_by("ReplicaSet", "other")]);
        assert_eq!(cluster.done(), ["bind fresh n0"]);
    }
}

#[test]
fn a_trial_that_a_disruption_budget_comes_to_cover_is_not_evicted() {
    let mut cluster = trying([replica("tried", 2).label("app", "db")]);
    cluster.add([budget("db")]);
    cluster.remove("a");
    cluster.wait("5m");
    assert_eq!(cluster.done(), ["unmark tried"]);
}

#[test]
fn a_new_leader_evicts_a_trial_that_seems_to_have_only_just_begun() {
    let mut cluster = reserved_for([pod("large", 4).spec(json!({"priority": 1}))]);
    cluster.add([replica("tried", 2)]);
    cluster.erase("a");
    cluster.restart();
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["bind tried n0", "nominate large n0", "evict tried"]);
}
