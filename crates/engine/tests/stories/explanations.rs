use allot_engine::Submission;
use allot_model::{JobId, ReasonCode, Span};
use serde_json::json;

use crate::cluster::{Cluster, NOTHING};

#[test]
fn the_funnel_accounts_for_every_node() {
    let config = json!({"scheduling": {"reservation_delay": 0}});
    let mut cluster = Cluster::new(config, 2, json!({"cpu": 8, "gpu": 4}));
    cluster.node(json!({"name": "far", "partition": "other", "resources": {"cpu": 8}}));
    cluster.node(json!({"name": "plain", "resources": {"cpu": 8}}));
    cluster
        .node(json!({"name": "broken", "taints": ["repair"], "resources": {"cpu": 8, "gpu": 4}}));
    cluster.submit("three", json!({"resources": {"gpu": 3}}));
    cluster.submit("two", json!({"resources": {"gpu": 2}}));
    cluster.submit("whole", json!({"resources": {"gpu": 4}}));
    cluster.submit("pair", json!({"resources": {"gpu": 2}}));
    assert_eq!(
        cluster.why("pair").funnel.unwrap(),
        "5 nodes: 1 in another partition, 1 tainted repair, 1 too small for 2 gpu, \
         1 without 2 gpu free, 1 reserved for job 2"
    );
}

#[test]
fn a_limit_is_explained_with_its_figures() {
    let queues = json!([{"name": "default", "max": {"memory": "10Gi"}}]);
    let mut cluster =
        Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 8, "memory": "64Gi"}));
    cluster.submit("job", json!({"tasks": 3, "resources": {"memory": "4Gi"}}));
    let [reason] = &cluster.why("job").reasons[..] else { panic!("not one reason") };
    assert_eq!(reason.code, ReasonCode::QueueMax);
    assert_eq!(
        reason.message,
        "queue `default` has a max of 10Gi memory, with 8Gi memory taken and 4Gi memory asked for"
    );
    assert_eq!(reason.remedy, "the queue's work has to free 2Gi memory, or the max be raised");
}

#[test]
fn a_dry_run_names_nodes_and_victims_and_leaves_no_trace() {
    let queues = json!([{"name": "a", "guaranteed": {"cpu": 3}}, {"name": "b"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 4}));
    cluster.submit("borrower", json!({"queue": "b", "tasks": 3}));
    cluster.wait("1m");
    cluster.events();
    let later = cluster.now + Span::from_seconds(3600);
    let before = (cluster.engine.nodes(), cluster.engine.queues(later));
    let spec = serde_json::from_value(json!({"queue": "a", "tasks": 4})).unwrap();
    let job = Submission::new(JobId(9), "user", &spec);
    let plan = cluster.engine.dry_run(cluster.now, job).unwrap();
    assert_eq!((plan.starts[0].tasks, plan.claims[0].tasks), (1, 2));
    assert_eq!(plan.evictions.iter().map(|victim| victim.task).collect::<Vec<_>>(), [2, 1]);
    cluster.wait("1h");
    assert_eq!(cluster.events(), NOTHING);
    assert_eq!((cluster.engine.nodes(), cluster.engine.queues(cluster.now)), before);
}

#[test]
fn max_per_node_is_named_where_it_is_the_obstacle() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 8}));
    cluster.submit("wide", json!({"gang": true, "tasks": 3, "max_per_node": 1}));
    cluster.submit("many", json!({"tasks": 3, "max_per_node": 1}));
    cluster.submit("filler", json!({"resources": {"cpu": 7}}));
    cluster.submit("pair", json!({"gang": true, "tasks": 2, "max_per_node": 1}));
    let messages = ["wide", "many", "pair"].map(|job| cluster.why(job).reasons.remove(0).message);
    assert_eq!(
        messages,
        [
            "its max_per_node of 1 spreads its 3 tasks over more nodes than could serve them",
            "the nodes with room are at its max_per_node of 1",
            "its max_per_node of 1 leaves room for 1 of its 2 tasks",
        ]
    );
}

#[test]
fn the_cap_on_reservations_and_those_ahead_are_named() {
    let scheduling = json!({"reservation_delay": 0, "max_reservations": 1});
    let config = json!({"scheduling": scheduling, "queues": [{"name": "a"}, {"name": "b"}]});
    let mut cluster = Cluster::new(config, 2, json!({"cpu": 4}));
    cluster.submit("base", json!({"queue": "a", "tasks": 2, "resources": {"cpu": 3}}));
    for (name, queue) in [("other", "b"), ("one", "a"), ("two", "a"), ("three", "a"), ("four", "a")]
    {
        cluster.submit(name, json!({"queue": queue, "resources": {"cpu": 4}}));
    }
    cluster.submit("small", json!({"queue": "a"}));
    assert_eq!(
        cluster.why("other").reasons[0].remedy,
        "running work has to end; it has reserved n0"
    );
    assert_eq!(
        cluster.why("three").reasons[0].remedy,
        "running work has to end; it cannot reserve, since max_reservations is 1 and all are taken; \
         it waits behind 2 jobs in queue `a`, and behind the work of 1 other queue"
    );
}

#[test]
fn a_guarantee_that_is_too_small_to_claim_by_is_named() {
    let queues = json!([{"name": "a", "guaranteed": {"gpu": 4}}, {"name": "b"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 8, "gpu": 8}));
    cluster.submit("own", json!({"queue": "a", "resources": {"gpu": 3}}));
    cluster.submit("borrower", json!({"queue": "b", "tasks": 5, "resources": {"gpu": 1}}));
    cluster.submit("large", json!({"queue": "a", "resources": {"gpu": 5}}));
    cluster.submit("late", json!({"queue": "a", "priority": 1, "resources": {"gpu": 2}}));
    assert_eq!(
        ["large", "late"].map(|job| cluster.why(job).reasons.remove(0).remedy),
        [
            "running work has to end; no guarantee lets it claim room: it asks for 5 gpu, and \
             queue `a` is guaranteed 4 gpu; it waits behind 1 job in queue `a`",
            "running work has to end; no guarantee lets it claim room: queue `a` is guaranteed \
             4 gpu, with 3 gpu taken and 2 gpu asked for",
        ]
    );
}
