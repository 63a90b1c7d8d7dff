use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, node, object, pod, pod_group};
use super::operators::{
    RACK, exclusive, in_job_set, kueue_pod, leader_worker_set, set_member, with_rack_affinity,
};

fn job(name: &str, size: u32) -> Value {
    let job = object("batch/v1", "Job", name).within("default");
    job.with(json!({"metadata": {"uid": name}, "spec": {"parallelism": size}}))
}

fn of_job(name: &str, job: &str) -> Value {
    in_job_set(pod(name, 2), job).controlled_by("Job", job)
}

/// The stand-in's other objects were made long ago.
fn just_made(cluster: &Cluster, pod: Value) -> Value {
    let now = k8s_openapi::jiff::Timestamp::from_millisecond(cluster.now.milliseconds() as i64);
    let uid = pod["metadata"]["name"].clone();
    pod.with(json!({"metadata": {"uid": uid, "creationTimestamp": now.unwrap()}}))
}

#[test]
fn kueues_group_starts_whole_unless_its_pods_come_in_turn_or_have_finished() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([kueue_pod("a", 2)]);
    cluster.assert_waits("a", "WaitingForGang", "fewer than 2 pods");
    cluster.add([kueue_pod("b", 2)]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);

    for edit in [
        json!({}).annotate("kueue.x-k8s.io/pod-group-fast-admission", "true"),
        json!({}).label("kueue.x-k8s.io/managed", "true"),
    ] {
        let mut cluster = Cluster::new("", &[4]);
        cluster.add([kueue_pod("a", 2).with(edit)]);
        assert_eq!(cluster.done(), ["bind a n0"]);
    }
}

#[test]
fn kueues_group_waits_for_its_last_gate() {
    let mut cluster = Cluster::new("", &[4]);
    let managed = |name| kueue_pod(name, 2).label("kueue.x-k8s.io/managed", "true");
    let gates = json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]});
    cluster.add(["a", "b"].map(|name| managed(name).spec(gates.clone())));
    for (name, bound) in [("a", 0), ("b", 2)] {
        cluster.change(name, json!({"spec": {"schedulingGates": []}}));
        assert_eq!(cluster.done().len(), bound);
    }
}

#[test]
fn each_job_of_a_job_set_is_a_gang() {
    let mut cluster = Cluster::new("", &[6]);
    cluster.add([job("one", 2), job("two", 2)]);
    cluster.add([of_job("a", "one"), of_job("c", "two"), of_job("b", "one"), of_job("d", "two")]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
    cluster.change("c", json!({}).label("allot/gang-size", "1"));
    assert_eq!(cluster.done(), ["bind c n0"]);
}

#[test]
fn a_pod_waits_only_briefly_for_a_job_that_is_out_of_sight() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([just_made(&cluster, of_job("a", "one"))]);
    cluster.assert_waits("a", "WaitingForGang", "size is not known yet");
    cluster.wait("4s");
    assert_eq!(cluster.done(), ["bind a n0"]);
}

#[test]
fn an_exclusive_jobs_first_pod_goes_to_a_rack_with_room_for_all() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new("", &[]);
        let racks = [("a1", "a", 4), ("b1", "b", 2), ("b2", "b", 4), ("c1", "c", 4)];
        cluster.add(racks.map(|(name, rack, cpu)| node(name, cpu).label(RACK, rack)));
        // Its PodGroup would wait for pods that are made only once the first is bound.
        let member =
            |name| exclusive(of_job(name, "one")).label("scheduling.x-k8s.io/pod-group", "g");
        cluster.add([job("one", 3), pod_group("g", 3), with_rack_affinity(member("first"), "one")]);
        assert!(cluster.node_of("first").unwrap().starts_with('b'));
        if restarts {
            cluster.hand_over();
        }
        let in_rack = json!({"nodeSelector": {RACK: "b"}});
        cluster.add([pod("rival", 2).spec(in_rack.clone())]);
        cluster.add(["second", "third"].map(|name| member(name).spec(in_rack.clone())));
        assert_eq!(cluster.done().len(), 3);
        assert_eq!(cluster.node_of("rival"), None);
    }
}

#[test]
fn exclusive_topology_is_not_honoured_without_its_webhook() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([job("one", 2), exclusive(of_job("a", "one"))]);
    cluster.assert_waits("a", "Unsupported", "alpha.jobset.sigs.k8s.io/exclusive-topology");
}

#[test]
fn a_leader_and_its_workers_start_together() {
    for set in [Some(leader_worker_set("LeaderCreated")), None] {
        let mut cluster = Cluster::new("", &[4]);
        cluster.add(set);
        cluster.add([just_made(&cluster, set_member("leader", 1, "0"))]);
        cluster.add(["a", "b"].map(|name| set_member(name, 2, "0")));
        cluster.wait("1h");
        assert_eq!(cluster.done(), NOTHING);
        cluster.add([node("n1", 1)]);
        assert_eq!(cluster.done().len(), 3);
    }
}

#[test]
fn a_leader_that_has_to_be_ready_first_starts_with_room_for_its_workers() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new("", &[4]);
        cluster.add([leader_worker_set("LeaderReady")]);
        cluster.add([set_member("leader", 1, "0"), set_member("next", 1, "1")]);
        cluster.wait("1h");
        assert_eq!(cluster.done(), NOTHING);
        cluster.change("n0", json!({"status": {"allocatable": {"cpu": "6"}}}));
        if restarts {
            cluster.hand_over();
        }
        cluster.add([pod("rival", 2)]);
        for name in ["a", "b"] {
            cluster.add([set_member(name, 2, "0")]);
        }
        assert_eq!(cluster.done(), ["bind leader n0", "bind a n0", "bind b n0"]);
    }
}

#[test]
fn workers_that_are_larger_than_guessed_get_the_kept_room_all_the_same() {
    let mut cluster = Cluster::new("", &[5]);
    cluster.add([just_made(&cluster, set_member("leader", 1, "0"))]);
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["bind leader n0"]);
    cluster.add(["a", "b"].map(|name| set_member(name, 2, "0")));
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
}
