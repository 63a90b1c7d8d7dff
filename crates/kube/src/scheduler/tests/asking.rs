use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::{Edit, node, pod};
use super::placement::foreign;

fn twenty() -> impl Iterator<Item = Value> {
    (0..20).map(|index| pod(&format!("p{index:02}"), 1))
}

/// The pods for which an autoscaler would add nodes.
fn asking(cluster: &mut Cluster) -> Vec<String> {
    cluster.wait("2s");
    let asks = |pod: &Value| pod["status"]["conditions"][0]["reason"] == "Unschedulable";
    cluster.objects.iter().filter(|(_, pod)| asks(pod)).map(|(name, _)| name.clone()).collect()
}

#[test]
fn no_more_pods_ask_for_nodes_than_a_limit_would_let_run() {
    for (queues, words) in [
        ("{name: default, max: {cpu: 2}}", "max of 2 cpu, with 0 cpu taken and 2 cpu waiting"),
        ("{name: default, user_max: {cpu: 2}}", "`default`, default has a max of 2 cpu"),
        ("{name: default, max_running_jobs: 2}", "may run 2 jobs, with 0 running and 2 waiting"),
    ] {
        let mut cluster = Cluster::new(&format!("queues: [{queues}]"), &[]);
        cluster.add(twenty());
        assert_eq!(asking(&mut cluster), ["p00", "p01"]);
        cluster.assert_waits("p02", "QueueLimit", words);
        cluster.hand_over();
        assert_eq!(asking(&mut cluster), ["p00", "p01"]);
        cluster.remove("p00");
        cluster.wait("1m");
        assert_eq!(asking(&mut cluster), ["p01", "p02"]);
        cluster.add([node("n0", 1)]);
        assert_eq!(asking(&mut cluster), ["p02"]);
    }
}

#[test]
fn queues_share_their_parents_max_and_a_gang_asks_whole() {
    let config = "queues: [{name: top, max: {cpu: 3}, queues: [{name: a}, {name: b}]}]";
    let mut cluster = Cluster::new(config, &[]);
    let to = |name, queue| pod(name, 1).label("allot/queue", queue);
    cluster.add(["a1", "a2"].map(|name| to(name, "top.a").in_gang("a", 2)));
    cluster.add(["b1", "b2"].map(|name| to(name, "top.b").in_gang("b", 2)));
    cluster.add([to("c", "top.b"), to("d", "top.b")]);
    assert_eq!(asking(&mut cluster), ["a1", "a2", "c"]);
}

#[test]
fn a_pod_stops_asking_when_other_work_takes_its_part_of_the_max() {
    let config = "{scheduling: {reservation_delay: 1h}, queues: [{name: default, max: {cpu: 4}}]}";
    let mut cluster = Cluster::new(config, &[2]);
    cluster.add([pod("large", 3)]);
    cluster.wait("10m");
    assert_eq!(asking(&mut cluster), ["large"]);
    cluster.add([pod("small", 2)]);
    cluster.wait("1s");
    cluster.assert_waits("large", "QueueLimit", "max of 4 cpu");
}

#[test]
fn under_a_percentage_those_ask_that_would_then_run() {
    const HALF: &str = "queues: [{name: default, max: {cpu: 50%}}]";
    let mut cluster = Cluster::new(HALF, &[4]);
    cluster.add([foreign(pod("other", 2), "n0")]);
    cluster.add(twenty());
    // Half of the 2 CPUs that are left is taken, and a node like that would raise the max by 1.
    assert_eq!(cluster.done(), ["bind p00 n0"]);
    assert_eq!(asking(&mut cluster), ["p01"]);
    cluster.assert_waits("p01", "Unschedulable", "more nodes would raise that max");

    for nodes in [&[][..], &[4]] {
        let mut cluster = Cluster::new(HALF, nodes);
        cluster.add([pod("a", 3), pod("b", 4)]);
        assert_eq!(asking(&mut cluster), ["a"]);
    }
}

#[test]
fn pods_for_which_no_node_comes_give_others_a_turn() {
    let mut cluster = Cluster::new("queues: [{name: default, max: {cpu: 1}}]", &[]);
    let on = |name, pool| pod(name, 1).spec(json!({"nodeSelector": {"pool": pool}}));
    cluster.add([on("a1", "a"), on("a2", "a")]);
    cluster.wait("1h");
    assert_eq!(asking(&mut cluster), ["a1"]);
    cluster.add([on("b", "b"), on("c", "c")]);
    for pool in ["b", "c", "c", "a"] {
        cluster.wait("2m");
        let pods = asking(&mut cluster);
        assert!(matches!(&pods[..], [one] if one.starts_with(pool)), "{pods:?} for {pool}");
        cluster.wait("14m");
    }
}

#[test]
fn why_names_the_max_that_keeps_a_pod_from_asking() {
    let mut cluster = Cluster::new("queues: [{name: default, max: {cpu: 2}}]", &[1]);
    cluster.add([pod("a", 2), pod("b", 2)]);
    cluster.assert_waits("b", "QueueLimit", "waiting for nodes");
    let names_it = cluster.shown_jobs(false).into_iter().map(|job| {
        let reasons = cluster.scheduler.why(job.id).unwrap().why.reasons;
        reasons.iter().any(|reason| reason.message.contains("has a max of 2 cpu"))
    });
    assert_eq!(Vec::from_iter(names_it), [false, true]);
}
