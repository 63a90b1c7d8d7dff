use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, node, pod, pod_group};
use super::placement::foreign;

fn trio() -> [Value; 3] {
    ["a", "b", "c"].map(|name| pod(name, 2).in_gang("g", 3))
}

pub(super) fn spark(name: &str, role: &str, cpu: u32) -> Value {
    let pod = pod(name, cpu).label("spark-app-selector", "pi");
    pod.annotate("yunikorn.apache.org/task-group-name", role)
}

/// It asks for 1 CPU, and for two executors of 2.
pub(super) fn driver(parameters: &str) -> Value {
    let groups = json!([
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"name": "executor", "minMember": 2, "minResource": {"cpu": "2"}},
    ]);
    spark("driver", "driver", 1)
        .annotate("yunikorn.apache.org/task-groups", &groups.to_string())
        .annotate("yunikorn.apache.org/schedulingPolicyParameters", parameters)
}

#[test]
fn a_gang_waits_for_all_its_pods_and_for_room_for_all() {
    let mut cluster = Cluster::new("", &[4]);
    let [a, b, c] = trio();
    cluster.add([a, b]);
    cluster.assert_waits("a", "WaitingForGang", "fewer than 3 pods");
    cluster.add([c]);
    cluster.assert_waits("a", "Unschedulable", "its 3 tasks need");
    assert_eq!(cluster.done(), NOTHING);
    cluster.add([node("n1", 4), pod("extra", 2).in_gang("g", 3)]);
    assert_eq!(cluster.done().len(), 4);
}

#[test]
fn a_gang_is_found_by_its_own_name_or_by_a_pods() {
    let mut cluster = Cluster::new("", &[4]);
    let [a, b, c] = trio();
    cluster.add([a, b]);
    for more in [None, Some(c)] {
        cluster.add(more);
        for name in ["default/g", "default/b"] {
            assert_eq!(&*cluster.scheduler.resolve_name(name).unwrap(), "default/g");
        }
    }
}

#[test]
fn a_pod_group_gives_the_size() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add(["a", "b"].map(|name| pod(name, 1).label("scheduling.x-k8s.io/pod-group", "g")));
    cluster.assert_waits("a", "WaitingForGang", "PodGroup g does not exist");
    cluster.add([pod_group("g", 3)]);
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("g", json!({"spec": {"minMember": 2}}));
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
}

#[test]
fn a_binding_that_fails_for_a_while_is_completed() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new("", &[6]);
        cluster.forbidden.insert("bind c".to_owned());
        cluster.add(trio());
        cluster.add([pod("rival", 2).spec(json!({"priority": 1, "preemptionPolicy": "Never"}))]);
        cluster.wait("30s");
        assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
        cluster.forbidden.clear();
        if restarts {
            cluster.restart();
        }
        cluster.wait("5m");
        assert_eq!(cluster.done(), ["bind c n0"]);
        assert_eq!(cluster.jobs().iter().filter(|job| job.starts_with("default/g ")).count(), 1);
    }
}

#[test]
fn a_binding_that_keeps_failing_is_rolled_back() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new("", &[6]);
        cluster.forbidden.insert("bind c".to_owned());
        cluster.add(trio());
        if restarts {
            cluster.restart();
        }
        cluster.wait("59s");
        assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
        cluster.wait("1s");
        assert_eq!(cluster.done(), ["delete a", "delete b"]);
    }
}

#[test]
fn a_gang_whose_pods_have_finished_in_part_is_not_rolled_back() {
    let mut cluster = Cluster::new("", &[6]);
    cluster.add(trio());
    cluster.remove("b");
    cluster.done();
    cluster.restart();
    cluster.wait("1h");
    assert_eq!(cluster.done(), NOTHING);
}

#[test]
fn room_is_kept_for_executors_until_the_timeout() {
    for restarts in [false, true] {
        let mut cluster = Cluster::new("", &[5]);
        cluster.add([driver("placeholderTimeoutInSeconds=100")]);
        cluster.add([pod("rival", 2)]);
        cluster.wait("50s");
        if restarts {
            cluster.restart();
        }
        cluster.add([spark("executor", "executor", 2)]);
        cluster.wait("49s");
        assert_eq!(cluster.done(), ["bind driver n0", "bind executor n0"]);
        cluster.wait("1s");
        assert_eq!(cluster.done(), ["bind rival n0"], "restarts: {restarts}");
    }
}

#[test]
fn the_room_is_freed_when_the_driver_goes() {
    let mut cluster = Cluster::new("", &[5]);
    cluster.add([driver("")]);
    cluster.add([pod("rival", 5)]);
    cluster.remove("driver");
    assert_eq!(cluster.done(), ["bind driver n0", "bind rival n0"]);
}

#[test]
fn a_gang_that_finds_no_room_in_time_fails_or_dissolves() {
    for (style, outcome) in
        [("Hard", "fail driver ResourceReservationTimeout"), ("Soft", "bind driver n0")]
    {
        let mut cluster = Cluster::new("", &[4]);
        cluster
            .add([driver(&format!("placeholderTimeoutInSeconds=60 gangSchedulingStyle={style}"))]);
        cluster.wait("59s");
        assert_eq!(cluster.done(), NOTHING);
        cluster.wait("1s");
        assert_eq!(cluster.done(), [outcome]);
    }
}

#[test]
fn a_gang_that_cannot_be_read_is_refused_with_the_cause() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([driver("").annotate("yunikorn.apache.org/task-groups", r#"[{"name": "x"}]"#)]);
    cluster.assert_waits("driver", "Rejected", "task-groups: missing field `minMember`");
    cluster.add([pod("a", 1).label("allot/gang", "g")]);
    cluster.assert_waits("a", "Rejected", "needs allot/gang-size");
    let size = 1025;
    cluster.add((0..size).map(|cpu| pod(&format!("p{cpu}"), cpu).in_gang("odd", size as usize)));
    cluster.assert_waits("p0", "Rejected", "at most 1024 kinds of pod");
}

#[test]
fn a_gang_whose_pods_are_replaced_in_turn_goes_on() {
    let member = |name| pod(name, 2).in_gang("g", 2);
    let mut cluster = Cluster::new("", &[4]);
    cluster.add(["a", "b"].map(member));
    cluster.done();
    for (old, new) in [("a", "c"), ("b", "d")] {
        cluster.remove(old);
        cluster.add([member(new)]);
        assert_eq!(cluster.done(), [format!("bind {new} n0")]);
    }

    // The second replacement comes while the first still waits.
    cluster.change("n0", json!({"spec": {"unschedulable": true}}));
    for (old, new) in [("c", "e"), ("d", "f")] {
        cluster.remove(old);
        cluster.add([member(new)]);
    }
    cluster.change("n0", json!({"spec": {"unschedulable": false}}));
    assert_eq!(cluster.done(), ["bind e n0", "bind f n0"]);
}

#[test]
fn executors_follow_a_driver_that_was_bound_outside_its_gang() {
    let mut cluster = Cluster::new("", &[3]);
    cluster.add([driver("").spec(json!({"nodeName": "n0"})), spark("executor", "executor", 2)]);
    assert_eq!(cluster.done(), ["bind executor n0"]);
}

#[test]
fn an_executor_is_not_bound_to_room_that_another_scheduler_has_filled() {
    for (cpu, pods) in [(2, "110"), (0, "3")] {
        let mut cluster = Cluster::new("", &[5]);
        cluster.change("n0", json!({"status": {"allocatable": {"pods": pods}}}));
        cluster.add([driver("")]);
        cluster.add([foreign(pod("intruder", cpu), "n0")]);
        cluster.add(["a", "b"].map(|name| spark(name, "executor", 2)));
        assert_eq!(cluster.done(), ["bind driver n0", "bind a n0"]);
        cluster.add([node("n1", 2)]);
        assert_eq!(cluster.done(), ["bind b n1"]);
    }
}

#[test]
fn a_gang_has_its_pods_time_limit_if_all_have_one() {
    let member = |name, gang, seconds: Option<u32>| {
        pod(name, 1).in_gang(gang, 2).spec(json!({"activeDeadlineSeconds": seconds}))
    };
    for restarts in [false, true] {
        let mut cluster = Cluster::new("root: {default_time_limit: 1h}", &[4]);
        cluster.add([member("a", "g", Some(9000)), member("b", "g", Some(5000))]);
        cluster.add([member("c", "mixed", Some(9000)), member("d", "mixed", None)]);
        cluster.done();
        if restarts {
            cluster.restart();
        }
        cluster.wait("3h");
        assert_eq!(cluster.done(), ["delete c", "delete d"]);
    }
}

#[test]
fn an_executor_with_no_time_limit_has_its_gangs() {
    let mut cluster = Cluster::new("root: {default_time_limit: 1h}", &[5]);
    cluster.add([driver("").spec(json!({"activeDeadlineSeconds": 7200}))]);
    cluster.add([spark("executor", "executor", 2)]);
    cluster.wait("119m");
    assert_eq!(cluster.done(), ["bind driver n0", "bind executor n0"]);
    cluster.wait("1m");
    assert_eq!(cluster.done(), ["delete executor"]);
}

#[test]
fn no_room_is_kept_for_a_gang_that_was_rolled_back() {
    let mut cluster = Cluster::new("", &[6]);
    for pod in trio() {
        cluster.store(pod);
    }
    let news = Vec::from_iter(cluster.changes.drain(..));
    cluster.step(news);
    // One binding gets no answer, so its pod is to be deleted though it is not bound.
    cluster.writes.retain(|write| &*write.target.name != "c");
    cluster.forbidden.insert("bind b".to_owned());
    cluster.wait("60s");
    assert_eq!(cluster.done(), ["bind a n0", "delete a"]);
    for pod in ["a", "b", "c"] {
        cluster.remove(pod);
    }
    cluster.add([pod("rival", 6)]);
    assert_eq!(cluster.done(), ["bind rival n0"]);
}
