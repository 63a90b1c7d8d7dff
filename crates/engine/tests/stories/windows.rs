//! Nodes that are kept for a span of time.

use allot_engine::{Input, Outcome, Requester, Update};
use allot_model::{ReasonCode, Window, WindowedJob};
use serde_json::{from_value, json};

use crate::cluster::{Cluster, NOTHING};

fn cluster(nodes: usize) -> Cluster {
    let queues = json!([{"name": "default", "allow_non_preemptible": true}, {"name": "course"}]);
    let config = json!({"scheduling": {"reservation_delay": 0}, "queues": queues});
    Cluster::new(config, nodes, json!({"cpu": 4}))
}

#[test]
fn it_names_what_it_will_evict_and_what_it_cannot_move() {
    let mut cluster = cluster(1);
    cluster.submit("endless", json!({}));
    cluster.submit("fixed", json!({"preemptible": false}));
    cluster.submit("brief", json!({"time_limit": "1h"}));
    cluster.submit("class", json!({"queue": "course"}));
    let window =
        json!({"name": "w", "nodes": ["n0"], "from": "1h", "until": "2h", "queues": ["course"]});
    let effect = cluster.engine.window_effect(&from_value::<Window>(window.clone()).unwrap());
    let ids = |jobs: &[WindowedJob]| Vec::from_iter(jobs.iter().map(|it| it.job));
    assert_eq!(
        (ids(&effect.evicts), ids(&effect.cannot_move)),
        (vec![cluster.id("endless")], vec![cluster.id("fixed")])
    );
    cluster.window(window);
    cluster.events();
    cluster.wait("59m29s");
    assert_eq!(cluster.events(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.events(), ["evicting endless/0 n0 window"]);
}

#[test]
fn a_node_that_is_booked_and_full_is_explained_by_its_window() {
    let mut cluster = cluster(1);
    let window =
        json!({"name": "w", "nodes": ["n0"], "from": 0, "until": "2h", "queues": ["course"]});
    cluster.window(window);
    cluster.submit("class", json!({"queue": "course", "tasks": 4}));
    cluster.submit("other", json!({}));
    assert_eq!(cluster.code("other"), ReasonCode::Window);
    let [reason] = &cluster.why("other").reasons[..] else { panic!("not one reason") };
    assert_eq!(reason.message, "a window is in its way: 1 kept by the window w");
}

#[test]
fn a_window_on_one_node_of_a_busy_cluster_is_the_lesser_reason() {
    let mut cluster = cluster(2);
    cluster.window(json!({"name": "w", "nodes": ["n0"], "from": 0, "until": "2h"}));
    cluster.submit("many", json!({"tasks": 5}));
    let codes = Vec::from_iter(cluster.why("many").reasons.iter().map(|reason| reason.code));
    assert_eq!(codes, [ReasonCode::InsufficientResources, ReasonCode::Window]);
}

#[test]
fn work_starts_when_it_is_deleted() {
    let mut cluster = cluster(1);
    cluster.window(json!({"name": "w", "nodes": ["n0"], "from": "1h", "until": "2h"}));
    cluster.submit("long", json!({"time_limit": "61m"}));
    assert_eq!((cluster.code("long"), cluster.estimate("long")), (ReasonCode::Window, Some(7200)));
    cluster.tell(Input::RemoveWindow("w"));
    assert_eq!(cluster.events(), ["started long/0 n0"]);
}

#[test]
fn a_selector_keeps_a_node_that_joins_later() {
    let mut cluster = cluster(0);
    cluster.window(json!({"name": "w", "selector": {"rack": "a"}, "from": 0, "until": "1h"}));
    cluster.node(json!({"name": "late", "resources": {"cpu": 4}, "labels": {"rack": "a"}}));
    cluster.submit("job", json!({}));
    assert_eq!(cluster.events(), NOTHING);
    cluster.wait("1h");
    assert_eq!(cluster.events(), ["started job/0 late"]);
    assert_eq!(cluster.engine.windows(cluster.now).count(), 0);
}

#[test]
fn a_reservation_allows_for_it_and_lets_work_in_that_it_will_evict() {
    let mut cluster = cluster(1);
    cluster.submit("base", json!({"resources": {"cpu": 2}}));
    cluster.window(json!({"name": "w", "nodes": ["n0"], "from": "1h", "until": "2h"}));
    cluster.submit("wide", json!({"resources": {"cpu": 4}}));
    cluster.submit("small", json!({}));
    assert_eq!(cluster.events()[1..], ["reserved wide n0", "started small/0 n0"]);
    assert_eq!(cluster.why("wide").latest_start, Some("2h".parse().unwrap()));
}

#[test]
fn its_queues_have_the_nodes_whoever_has_reserved_them() {
    let mut cluster = cluster(1);
    cluster.window(
        json!({"name": "w", "nodes": ["n0"], "from": "1h", "until": "2h", "queues": ["course"]}),
    );
    cluster.submit("wide", json!({"resources": {"cpu": 4}, "time_limit": "5h"}));
    cluster.teach("brief", json!({"time_limit": "1m"}), "1s");
    cluster.submit("class", json!({"queue": "course", "tasks": 2}));
    assert_eq!(cluster.code("class"), ReasonCode::ReservedForOther);
    cluster.wait("1h");
    assert_eq!(cluster.events(), ["started class/0 n0", "started class/1 n0"]);
}

#[test]
fn a_gang_leaves_whole() {
    let mut cluster = cluster(2);
    cluster.submit("gang", json!({"gang": true, "tasks": 2, "resources": {"cpu": 4}}));
    cluster.wait("1s");
    cluster.events();
    cluster.window(json!({"name": "w", "nodes": ["n1"], "from": 1, "until": "2h"}));
    assert_eq!(cluster.events(), ["evicting gang/0 n0 window", "evicting gang/1 n1 window"]);
    cluster.end("gang", 0, Outcome::Stopped);
    cluster.end("gang", 1, Outcome::Stopped);
    assert_eq!(cluster.code("gang"), ReasonCode::Window);
}

#[test]
fn a_longer_limit_is_no_way_in_for_what_cannot_be_evicted() {
    let mut cluster = cluster(1);
    cluster.window(json!({"name": "w", "nodes": ["n0"], "from": "1h", "until": "2h"}));
    cluster.submit("fixed", json!({"preemptible": false, "time_limit": "10m"}));
    let by = Requester { user: "user", groups: &[], is_admin: false, is_task: false };
    let mut extend = |limit: &str| {
        let time_limit = limit.parse().ok();
        let update = Update { by, priority: None, time_limit, max_running: None, moved: None };
        cluster.engine.handle(cluster.now, Input::Update(cluster.id("fixed"), update))
    };
    assert!(extend("1h").is_ok());
    assert!(extend("61m").unwrap_err().to_string().contains("the window `w`"));
}
