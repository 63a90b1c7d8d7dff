//! Devices in gangs, reservations and preemption, and what is undone when a pod is not bound.

use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::device_objects::*;
use super::device_server::reserved_for;
use super::devices::{asking, with_gpus};
use super::objects::{Edit, pod};

const SOON: &str = "scheduling: {preemption_delay: 1s}";

fn gang(size: usize) -> Vec<Value> {
    let member = |index| {
        let [claim, pod] = asking(&format!("m{index}"), some_gpus(1));
        [claim, pod.in_gang("g", size)]
    };
    (0..size).flat_map(member).collect()
}

fn urgent(exactly: Value) -> [Value; 2] {
    let [claim, pod] = asking("urgent", exactly);
    [claim, pod.spec(json!({"priority": 10}))]
}

impl Cluster {
    fn allocated_claims(&self) -> usize {
        self.objects.values().filter(|object| !devices_of(object).is_empty()).count()
    }

    fn evictions(&mut self) -> Vec<String> {
        self.done().into_iter().filter(|line| line.starts_with("evict")).collect()
    }
}

#[test]
fn a_gang_of_200_with_a_claim_each_is_one_kind_and_gets_all_or_nothing() {
    let mut cluster = with_gpus("", &[&["H100"; 8][..]; 25]);
    cluster.add(asking("first", some_gpus(1)));
    cluster.add(gang(200));
    assert_eq!(cluster.allocated_claims(), 1);
    assert!(cluster.scheduler.jobs.values().all(|job| job.groups.len() == 1));
    cluster.done();
    cluster.finish("first");
    let done = cluster.done();
    assert_eq!(done.len(), 600);
    assert!(done[400..].iter().all(|line| line.starts_with("bind")));
}

#[test]
fn a_gang_shares_one_claim() {
    let mut cluster = with_gpus("queues: [{name: default, max: {gpu: 1}}]", &[&[], &["T4"]]);
    cluster.add([device_claim("one", some_gpus(1))]);
    cluster.add(["a", "b", "c"].map(|name| using(pod(name, 1), "one").in_gang("g", 3)));
    let binds = ["bind a n1", "bind b n1", "bind c n1"];
    assert_eq!(cluster.done(), [&["protect one", "allocate one n1/gpu-0"][..], &binds].concat());
}

#[test]
fn a_pod_that_cannot_be_bound_gives_its_devices_back() {
    let mut cluster = with_gpus("", &[&["T4"]]);
    cluster.forbidden.insert("bind a".to_owned());
    cluster.add([asking("a", some_gpus(1)), asking("b", some_gpus(1))].concat());
    assert_eq!(cluster.devices("b"), "n0/gpu-0");
    assert_eq!(cluster.allocated_claims(), 1);

    cluster.forbidden.insert("bind c".to_owned());
    cluster.add([using(pod("c", 1), "b-c")]);
    assert!(cluster.done().ends_with(&["reserve b-c".to_owned(), "release b-c".to_owned()]));
    assert_eq!((reserved_for(&cluster.objects["b-c"]).len(), cluster.allocated_claims()), (1, 1));
}

#[test]
fn no_member_is_bound_while_one_claim_cannot_be_written() {
    let mut cluster = with_gpus("", &[&["T4"; 3]]);
    cluster.forbidden.insert("change a resource claim of m2".to_owned());
    cluster.add(gang(3));
    assert_eq!(cluster.allocated_claims(), 0);
    cluster.assert_waits("m2", "SchedulerError", "cannot reserve claim default/m2-c for it");
    cluster.wait("100s");
    assert!(cluster.done().iter().all(|line| !line.starts_with("bind")));
    cluster.forbidden.clear();
    cluster.wait("30s");
    assert!(["m0", "m1", "m2"].iter().all(|pod| cluster.node_of(pod).is_some()));
}

#[test]
fn a_new_leader_completes_a_large_gang_whose_claims_were_written() {
    let mut cluster = with_gpus("", &[&["H100"; 8][..]; 10]);
    cluster.forbidden.extend((5..80).map(|index| format!("bind m{index}")));
    cluster.add(gang(80));
    assert_eq!(cluster.allocated_claims(), 80);
    cluster.forbidden.clear();
    for object in asking("rival", some_gpus(1)) {
        cluster.store(object);
    }
    cluster.hand_over();
    assert!((0..80).all(|index| cluster.node_of(&format!("m{index}")).is_some()));
    assert_eq!(cluster.node_of("rival"), None);
}

#[test]
fn only_the_pod_with_the_right_device_is_evicted_however_late_its_claim_is_freed() {
    let mut cluster = with_gpus(SOON, &[&["T4", "H100", "T4"], &["H100"]]);
    cluster.add([asking("a", of_model("T4", 1)), asking("b", of_model("H100", 1))].concat());
    cluster.add([asking("c", of_model("H100", 1)), asking("d", of_model("T4", 1))].concat());
    cluster.wait("1s");
    cluster.add(urgent(of_model("H100", 1)));
    cluster.wait("2s");
    let evicted = cluster.evictions();
    let victim = if evicted == ["evict b"] { "b" } else { "c" };
    assert_eq!(evicted, [format!("evict {victim}")]);
    let devices = cluster.devices(victim);
    cluster.remove(victim);
    cluster.wait("20s");
    cluster.hand_over();
    cluster.wait("20s");
    assert_eq!((cluster.evictions(), cluster.node_of("urgent")), (Vec::new(), None));
    cluster.clean_claims();
    cluster.settle();
    assert_eq!(cluster.devices("urgent"), devices);
}

#[test]
fn nobody_is_evicted_whose_claim_would_stay_allocated() {
    let mut cluster = with_gpus(SOON, &[&["T4"], &["T4"]]);
    // The first lacks the finalizer, and the second is shared with a pod that cannot be evicted.
    cluster.add([device_claim("kept", some_gpus(1)).with(allocated("n0", &[0]))]);
    cluster.add([device_claim("shared", some_gpus(1))]);
    cluster.add([using(pod("a", 1), "kept"), using(pod("b", 1), "shared")]);
    cluster.add([using(pod("c", 1), "shared").spec(json!({"priority": 20}))]);
    cluster.done();
    cluster.add(urgent(some_gpus(1)));
    cluster.wait("30s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.finish("c");
    cluster.wait("2s");
    assert_eq!(cluster.evictions(), ["evict b"]);
}

#[test]
fn a_claim_that_nobody_deallocates_counts_as_taken_after_a_minute() {
    let mut cluster = with_gpus("", &[&["T4"], &["T4"]]);
    cluster.add(asking("a", some_gpus(1)));
    cluster.add([device_claim("theirs", some_gpus(1)).with(allocated("n1", &[0]))]);
    cluster.remove("a");
    cluster.add(asking("d", some_gpus(1)));
    cluster.assert_waits("d", "WaitingForDevices", "it has room on n0");
    cluster.remove("theirs");
    cluster.wait("62s");
    assert_eq!(cluster.devices("d"), "n1/gpu-0");
}

#[test]
fn a_large_claim_reserves_a_node_and_is_not_starved() {
    let mut cluster = with_gpus("scheduling: {reservation_delay: 0s}", &[&["T4"; 2]]);
    cluster.add([asking("a", some_gpus(1)), asking("b", some_gpus(1))].concat());
    cluster.add(asking("large", some_gpus(2)));
    cluster.add(asking("small", some_gpus(1)));
    cluster.finish("a");
    assert_eq!(cluster.node_of("small"), None);
    cluster.finish("b");
    assert_eq!(cluster.devices("large"), "n0/gpu-0 n0/gpu-1");
}

#[test]
fn sharing_a_claim_keeps_no_borrowed_device() {
    let config = "{scheduling: {preemption_delay: 1s}, \
        queues: [{name: default}, {name: owner, guaranteed: {gpu: 1}}]}";
    for cpus in [[1, 2, 3], [3, 2, 1], [2, 1, 3]] {
        let mut cluster = with_gpus(config, &[&["T4"]]);
        cluster.add([device_claim("shared", some_gpus(1)), pod("bystander", 1)]);
        for (name, cpu) in ["a", "b", "c"].into_iter().zip(cpus) {
            cluster.add([using(pod(name, cpu), "shared")]);
            cluster.wait("1s");
        }
        cluster.add(asking("owner", some_gpus(1)).map(|it| it.label("allot/queue", "owner")));
        cluster.wait("2s");
        let mut evictions = cluster.evictions();
        evictions.sort();
        assert_eq!(evictions, ["evict a", "evict b", "evict c"]);
        for victim in ["a", "b", "c"] {
            cluster.finish(victim);
        }
        assert_eq!((&*cluster.devices("owner"), cluster.evictions()), ("n0/gpu-0", Vec::new()));
    }
}

#[test]
fn a_gang_runs_on_when_the_member_that_is_charged_for_its_claim_succeeds() {
    let mut cluster = with_gpus("", &[&["T4"]]);
    cluster.add([device_claim("one", some_gpus(1))]);
    cluster.add(["a", "b", "c"].map(|name| using(pod(name, 1), "one").in_gang("g", 3)));
    cluster.done();
    cluster.patch("a", json!({"status": {"phase": "Succeeded"}}));
    cluster.wait("1h");
    assert_eq!((cluster.done(), cluster.used("gpu")), (Vec::new(), 1000));
    cluster.hand_over();
    cluster.wait("1h");
    assert_eq!((cluster.done(), cluster.used("gpu")), (Vec::new(), 1000));
}

#[test]
fn a_gangs_replacement_gets_the_lost_members_device_before_an_older_pod() {
    let mut cluster = with_gpus("", &[&["T4"; 2]]);
    cluster.add(gang(2).into_iter().map(|object| object.controlled_by("StatefulSet", "set")));
    cluster.add(asking("rival", some_gpus(1)));
    cluster.finish("m0");
    cluster.add(asking("m2", some_gpus(1)).map(|object| object.in_gang("g", 2)));
    assert_eq!((&*cluster.devices("m2"), cluster.node_of("rival")), ("n0/gpu-0", None));
}

#[test]
fn a_task_groups_seats_keep_gpus_for_pods_that_bring_claims() {
    let mut cluster = with_gpus("", &[&["T4"; 2]]);
    let groups =
        json!([{"name": "work", "minMember": 2, "minResource": {"cpu": 1, "nvidia.com/gpu": 1}}]);
    let member = |name| {
        asking(name, some_gpus(1)).map(|object| {
            let object = object.label("applicationId", "train");
            let object = object.annotate("yunikorn.apache.org/task-groups", &groups.to_string());
            object.annotate("yunikorn.apache.org/task-group-name", "work")
        })
    };
    cluster.add(member("first"));
    cluster.add(asking("rival", some_gpus(1)));
    cluster.add(member("second"));
    assert_eq!([cluster.devices("first"), cluster.devices("second")], ["n0/gpu-0", "n0/gpu-1"]);
    assert_eq!((cluster.used("gpu"), cluster.node_of("rival")), (2000, None));
}
