use serde_json::json;

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, budget, namespace, object, pod, replica};

/// It opens 10 minutes after a cluster begins, and lasts as long.
const REPAIR: &str = "[{name: repair, nodes: [n0], from: 1600s, until: 2200s}]";

fn notices(cluster: &mut Cluster) -> Vec<String> {
    cluster.scheduler.take_notices().into_iter().map(|event| event.message).collect()
}

fn with_replica_on_n0() -> Cluster {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([replica("a", 1).label("app", "db")]);
    cluster.declare(REPAIR);
    cluster.done();
    cluster
}

#[test]
fn a_window_names_its_pods_evicts_in_time_and_keeps_its_nodes() {
    let mut cluster = Cluster::new("", &[4]);
    let brief = pod("brief", 1).spec(json!({"activeDeadlineSeconds": 60}));
    cluster.add([replica("a", 1), pod("bare", 1), brief]);
    cluster.declare(&REPAIR.replace("n0", "n0, n9"));
    assert_eq!(
        notices(&mut cluster),
        ["window repair keeps 1 node from 1970-01-01T00:26:40Z until 1970-01-01T00:36:40Z; \
          there is no node n9; it cannot move default/bare; it will evict default/a"]
    );
    cluster.done();
    cluster.wait("569s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["evict a"]);
    assert!(cluster.last_message("a").starts_with("evicted for window repair"));
    cluster.remove("a");
    cluster.add([replica("b", 1)]);
    cluster.assert_waits("b", "WaitingForWindow", "repair");
    cluster.wait("630s");
    assert_eq!(cluster.done(), ["bind b n0"]);
}

#[test]
fn a_window_lets_its_own_queues_in_and_all_others_once_it_is_withdrawn() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.declare(&format!(
        "[{{name: class, selector: {{{}: n0}}, from: 0s, until: 1d, queues: [course]}}]",
        super::objects::HOST
    ));
    cluster.add([namespace("course"), pod("a", 1), pod("b", 1).within("course")]);
    assert_eq!(cluster.done(), ["bind b n0"]);
    cluster.declare("[]");
    assert_eq!(cluster.done(), ["bind a n0"]);
}

#[test]
fn a_new_leader_keeps_the_windows_even_if_it_cannot_read_them() {
    for is_readable in [true, false] {
        let mut cluster = with_replica_on_n0();
        cluster.windows.take_if(|_| !is_readable);
        cluster.hand_over();
        assert_eq!(notices(&mut cluster), NOTHING);
        assert_eq!(cluster.scheduler.windows()[0].effect.evicts.len(), 1);
        cluster.wait("10m");
        assert_eq!(cluster.done(), ["evict a"]);
    }
}

#[test]
fn a_window_that_is_put_off_evicts_later() {
    let mut cluster = with_replica_on_n0();
    cluster.declare(&REPAIR.replace("1600s", "2000s"));
    cluster.wait("969s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.done(), ["evict a"]);
}

#[test]
fn a_refused_eviction_is_asked_for_again_only_now_and_then() {
    let mut cluster = with_replica_on_n0();
    cluster.forbidden.insert("evict a".to_owned());
    cluster.requests = 0;
    cluster.wait("870s");
    assert!((5..=11).contains(&cluster.requests), "{} requests in 5 minutes", cluster.requests);
    cluster.forbidden.clear();
    cluster.wait("40s");
    assert_eq!(cluster.done(), ["evict a"]);
}

#[test]
fn a_window_waits_for_a_disruption_budget() {
    let mut cluster = with_replica_on_n0();
    cluster.add([budget("db")]);
    cluster.wait("12m");
    assert_eq!(cluster.done(), NOTHING);
    cluster.change("db", json!({"status": {"disruptionsAllowed": 1}}));
    cluster.wait("5s");
    assert_eq!(cluster.done(), ["evict a"]);
}

#[test]
fn a_pod_that_was_bound_before_its_job_was_seen_is_evicted_too() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([pod("a", 1).controlled_by("Job", "batch")]);
    let job = object("batch/v1", "Job", "batch").with(json!({"metadata": {"uid": "batch"}}));
    cluster.add([job.within("default")]);
    cluster.declare(REPAIR);
    assert!(notices(&mut cluster)[0].ends_with("it will evict default/a"));
    cluster.wait("10m");
    assert_eq!(cluster.done(), ["bind a n0", "evict a"]);
}
