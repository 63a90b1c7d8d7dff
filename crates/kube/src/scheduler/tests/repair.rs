//! Gangs whose members finish or are lost.

use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, node, object, pod, pod_group};
use super::operators::kueue_pod;

const JOB_SET: &str = "jobset.sigs.k8s.io/jobset-name";
const TEAMS: &str =
    "{scheduling: {preemption_delay: 1s}, queues: [{name: default}, {name: other}]}";

fn member(name: &str, size: usize) -> Value {
    pod(name, 2).in_gang("g", size).controlled_by("StatefulSet", "set")
}

fn rival(name: &str, cpu: u32) -> Value {
    pod(name, cpu).label("allot/queue", "other")
}

/// A gang of three, with `a` on `n0`, `b` on `n1` and `c` on `n2`, and a rival that waits.
fn running(config: &str) -> Cluster {
    let mut cluster = Cluster::new(config, &[2, 2, 2]);
    cluster.add(["a", "b", "c"].map(|name| member(name, 3)));
    cluster.add([rival("rival", 2)]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n1", "bind c n2"]);
    cluster.wait("1m");
    cluster
}

fn lose(cluster: &mut Cluster, pod: &str) {
    let node = cluster.node_of(pod).unwrap().to_owned();
    cluster.remove(&node);
    cluster.remove(pod);
}

#[test]
fn a_job_needs_no_pods_for_what_has_succeeded_or_been_given_up() {
    let cases = [
        (4, json!({"succeeded": 3}), 1),
        (6, json!({"succeeded": 4}), 2),
        (6, json!({"succeeded": 1, "failedIndexes": "0,2-3"}), 2),
        (9, json!({"succeeded": 4}), 4),
    ];
    for (completions, status, left) in cases {
        let job = object("batch/v1", "Job", "job").within("default");
        let job = job.with(json!({"metadata": {"uid": "job"}}));
        let member =
            |index| pod(&format!("p{index}"), 1).in_gang("g", 4).controlled_by("Job", "job");
        let mut cluster = Cluster::new("", &[4]);
        cluster.add([job.spec(json!({"parallelism": 4, "completions": completions}))]);
        cluster.add((1..left).map(member));
        cluster.change("job", json!({"status": status}));
        assert_eq!(cluster.done(), NOTHING);
        cluster.add([member(0)]);
        assert_eq!(cluster.done().len(), left, "{status}");
    }
}

#[test]
fn a_gang_needs_no_pods_for_its_own_controllers_that_have_succeeded() {
    let of = |set: &str, name: &str| match set {
        "" => pod(name, 1).in_gang("g", 3),
        "jobs" => pod(name, 1).in_gang("g", 3).controlled_by("Job", name).label(JOB_SET, set),
        _ => pod(name, 1).in_gang("g", 3).controlled_by("PyTorchJob", set),
    };
    let cases = [
        (("one", 2), "one", true),
        (("one", 2), "other", false),
        (("jobs", 2), "jobs", true),
        (("", 2), "", true),
        (("", 3), "", false),
    ];
    for ((earlier, count), later, starts) in cases {
        let mut cluster = Cluster::new("", &[4]);
        let succeeded = json!({"spec": {"nodeName": "n0"}, "status": {"phase": "Succeeded"}});
        cluster.add((0..count).map(|n| of(earlier, &format!("p{n}")).with(succeeded.clone())));
        cluster.hand_over();
        cluster.add([of(later, "retried")]);
        assert_eq!(cluster.node_of("retried").is_some(), starts, "{count} of {earlier:?}");
    }
}

#[test]
fn a_new_node_goes_to_the_damaged_gang_whether_or_not_the_replacement_is_there() {
    for (comes_late, restarts) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut cluster = running(TEAMS);
        lose(&mut cluster, "c");
        cluster.add((!comes_late).then(|| member("d", 3)));
        if restarts {
            cluster.hand_over();
        }
        cluster.add([node("n3", 2)]);
        cluster.wait("1m");
        cluster.add(comes_late.then(|| member("d", 3)));
        assert_eq!(cluster.done(), ["bind d n3"]);
        assert_eq!(cluster.jobs(), ["default/rival other default", "default/g default default"]);
    }
}

#[test]
fn kueues_group_is_repaired_too() {
    let member = |name| kueue_pod(name, 2).label("kueue.x-k8s.io/managed", "true");
    let mut cluster = Cluster::new(TEAMS, &[2, 2]);
    cluster.add(["a", "b"].map(member));
    lose(&mut cluster, "b");
    cluster.add([rival("rival", 2), member("c")]);
    cluster.add([node("n2", 2)]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n1", "bind c n2"]);
}

#[test]
fn a_pod_group_with_room_to_spare_in_its_total_is_repaired_too() {
    let member = |name| {
        pod(name, 2).label("scheduling.x-k8s.io/pod-group", "g").controlled_by("MPIJob", "g")
    };
    let mut cluster = Cluster::new(TEAMS, &[2, 2, 1]);
    cluster.add([pod_group("g", 2).spec(json!({"minResources": {"cpu": "5"}}))]);
    cluster.add(["a", "b"].map(member));
    cluster.add([rival("rival", 2)]);
    cluster.wait("1h");
    cluster.done();
    let node = cluster.node_of("b").unwrap().to_owned();
    cluster.remove("b");
    cluster.add([member("c")]);
    assert_eq!(cluster.done(), [format!("bind c {node}")]);
}

#[test]
fn a_replacement_brings_neither_another_queue_nor_a_larger_request_to_the_front() {
    let mut cluster = running("queues: [{name: default, max: {cpu: 7}}, {name: other}]");
    lose(&mut cluster, "c");
    let large = |name, cpu| pod(name, cpu).in_gang("g", 3).label("allot/queue", "other");
    cluster.add([large("d", 3)]);
    cluster.add([node("n3", 3)]);
    assert_eq!(cluster.done(), ["bind rival n3"]);
    cluster.remove("d");
    cluster.add([large("e", 4)]);
    cluster.add([node("n4", 4)]);
    cluster.assert_waits("e", "QueueLimit", "`default`");
}

#[test]
fn a_replacement_that_cannot_be_bound_takes_no_healthy_pod_with_it() {
    let mut cluster = running(TEAMS);
    cluster.forbidden.insert("bind d".to_owned());
    cluster.remove("c");
    cluster.add([member("d", 3)]);
    cluster.wait("10m");
    assert_eq!(cluster.done(), NOTHING);
    cluster.forbidden.clear();
    cluster.wait("1m");
    assert_eq!(cluster.done(), ["bind d n2"]);
}

#[test]
fn the_pod_that_follows_a_success_waits_its_turn_and_ends_nothing() {
    let job = object("batch/v1", "Job", "job").within("default");
    let job =
        job.with(json!({"metadata": {"uid": "job"}, "spec": {"parallelism": 2, "completions": 9}}));
    let member = |name| pod(name, 2).in_gang("g", 2).controlled_by("Job", "job");
    let mut cluster = Cluster::new(TEAMS, &[4]);
    cluster.add([job, member("a"), member("b")]);
    cluster.add([rival("rival", 2)]);
    cluster.change("a", json!({"status": {"phase": "Succeeded"}}));
    cluster.add([member("c")]);
    cluster.wait("1h");
    cluster.hand_over();
    cluster.wait("1h");
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0", "bind rival n0"]);
}

#[test]
fn room_is_kept_for_a_job_that_backs_off_and_why_says_so() {
    let job = object("batch/v1", "Job", "job").within("default");
    let job = job.with(json!({"metadata": {"uid": "job"}, "spec": {"parallelism": 2}}));
    let member = |name| pod(name, 2).in_gang("g", 2).controlled_by("Job", "job");
    let why = |cluster: &mut Cluster| {
        let gang = cluster.shown_jobs(false).into_iter().find(|job| &*job.name == "default/g");
        cluster.scheduler.why(gang.unwrap().id).unwrap().why.reasons.remove(0).remedy
    };
    let mut cluster = Cluster::new(TEAMS, &[2, 2]);
    cluster.add([job, member("a"), member("b")]);
    cluster.add([rival("rival", 2)]);
    lose(&mut cluster, "b");
    cluster.add([node("n2", 2)]);
    cluster.wait("12m");
    assert_eq!(why(&mut cluster), "free room is kept for them until 1970-01-01T00:31:40Z");
    cluster.add([member("c")]);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n1", "bind c n2"]);
    lose(&mut cluster, "c");
    cluster.add([member("d")]);
    assert!(why(&mut cluster).starts_with("unless they start by 1970-01-01T00:43:40Z"));
}

#[test]
fn a_members_room_is_kept_for_its_replacement_but_not_for_long() {
    let mut cluster = running(TEAMS);
    cluster.remove("c");
    cluster.wait("119s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["bind rival n2"]);
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn replacements_start_together_and_under_a_limit_on_running_jobs() {
    let mut cluster = running("queues: [{name: default, max_running_jobs: 1}, {name: other}]");
    cluster.remove("rival");
    lose(&mut cluster, "b");
    cluster.remove("c");
    cluster.add([member("d", 3)]);
    cluster.assert_waits("d", "WaitingForGang", "has lost 2 pods");
    cluster.add([member("e", 3)]);
    cluster.assert_waits("d", "Unschedulable", "");
    assert_eq!(cluster.done(), NOTHING);
    cluster.add([node("n3", 2)]);
    assert_eq!(cluster.done().len(), 2);
}

#[test]
fn a_replacement_is_evicted_with_its_gang() {
    let mut cluster = running("{scheduling: {preemption_delay: 1s}, queues: [{name: default}]}");
    cluster.remove("c");
    cluster.add([member("d", 3)]);
    cluster.add([pod("urgent", 2).spec(json!({"priority": 1}))]);
    cluster.wait("2s");
    let mut evicted = cluster.done();
    evicted.retain(|write| write.starts_with("evict"));
    assert_eq!(evicted, ["evict a", "evict b", "evict d"]);
}

#[test]
fn a_gang_that_cannot_be_repaired_lets_go_and_waits_as_a_whole() {
    let mut cluster = running(TEAMS);
    lose(&mut cluster, "c");
    cluster.add([member("d", 3)]);
    cluster.wait("899s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["delete a", "delete b"]);
    assert!(cluster.last_message("a").contains("no room for its replacements within 15m"));
    for (old, new) in [("a", "e"), ("b", "f")] {
        cluster.remove(old);
        cluster.add([member(new, 3)]);
    }
    cluster.wait("1h");
    assert_eq!(cluster.done(), ["bind rival n0"]);
}

#[test]
fn a_disruption_budget_keeps_a_damaged_gang_running_but_not_first() {
    let mut cluster = running(TEAMS);
    cluster.add([budget("db")]);
    cluster.change("a", json!({}).label("app", "db"));
    lose(&mut cluster, "c");
    cluster.add([member("d", 3)]);
    cluster.wait("1h");
    cluster.add([node("n3", 2)]);
    cluster.add([node("n4", 2)]);
    assert_eq!(cluster.done(), ["bind rival n3", "bind d n4"]);
}

#[test]
fn a_gang_that_grows_neither_goes_first_nor_lets_go() {
    for restarts in [false, true] {
        let member = |name| pod(name, 2).label("scheduling.x-k8s.io/pod-group", "g");
        let mut cluster = Cluster::new(TEAMS, &[4]);
        cluster.add([pod_group("g", 2), member("a"), member("b")]);
        cluster.change("g", json!({"spec": {"minMember": 3}}));
        cluster.add([member("c"), rival("rival", 2)]);
        cluster.done();
        if restarts {
            cluster.hand_over();
        }
        cluster.wait("1h");
        cluster.add([node("n1", 2)]);
        assert_eq!(cluster.done(), ["bind rival n1"]);
    }
}

#[test]
fn a_member_whose_node_returns_is_in_its_gang_again() {
    let mut cluster = running(TEAMS);
    cluster.remove("n2");
    cluster.add([node("n2", 2)]);
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
    assert_eq!(cluster.jobs(), ["default/rival other default", "default/g default default"]);
}
