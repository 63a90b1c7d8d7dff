use allot_engine::{Input, Outcome};
use allot_model::{AttemptId, ReasonCode, Span};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

fn at_once(queues: Value) -> Value {
    json!({"scheduling": {"reservation_delay": 0, "reservation_timeout": "1h"}, "queues": queues})
}

fn cpus(cpu: u32) -> Value {
    json!({"resources": {"cpu": cpu}})
}

fn timed(cpu: u32, limit: &str) -> Value {
    json!({"resources": {"cpu": cpu}, "time_limit": limit})
}

#[test]
fn a_job_reserves_only_when_it_would_be_overtaken() {
    let mut cluster = Cluster::new(at_once(json!([])), 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("large", cpus(8));
    assert_eq!(cluster.events(), ["started base/0 n0"]);
    cluster.submit("small", cpus(1));
    assert_eq!(cluster.events(), ["reserved large n0"]);
    assert_eq!(cluster.code("small"), ReasonCode::ReservedForOther);
}

#[test]
fn backfill_ends_in_time_or_uses_spare_room() {
    let mut cluster = Cluster::new(at_once(json!([])), 1, json!({"cpu": 10}));
    cluster.submit("base", timed(4, "100s"));
    cluster.submit("wide", cpus(9));
    cluster.events();
    cluster.submit("late", timed(2, "101s"));
    cluster.submit("prompt", timed(2, "100s"));
    cluster.submit("spare", cpus(1));
    assert_eq!(cluster.events(), ["reserved wide n0", "started prompt/0 n0", "started spare/0 n0"]);
    assert_eq!(cluster.why("wide").latest_start, Some(cluster.now + Span::from_seconds(100)));
}

#[test]
fn a_reservation_moves_to_a_node_that_will_serve_it_sooner() {
    let mut cluster = Cluster::new(at_once(json!([])), 2, json!({"cpu": 8}));
    cluster.submit("slow", timed(4, "900s"));
    cluster.submit("quick", timed(4, "100s"));
    cluster.submit("steady", timed(6, "500s"));
    cluster.submit("large", cpus(8));
    cluster.submit("small", cpus(1));
    assert!(cluster.events().ends_with(&["reserved large n1".to_owned()]));
    cluster.end("slow", 0, Outcome::Succeeded);
    let moved = ["reserved large n0", "released large n1", "started small/0 n1"];
    assert_eq!(cluster.events()[2..], moved);
}

#[test]
fn a_reservation_that_gains_nothing_is_dropped_and_tried_later() {
    let mut cluster = Cluster::new(at_once(json!([])), 1, json!({"cpu": 8}));
    cluster.submit("endless", json!({"tasks": 2}));
    cluster.submit("large", cpus(8));
    cluster.submit("small", cpus(1));
    cluster.wait("30m");
    cluster.end("endless", 1, Outcome::Succeeded);
    cluster.events();
    cluster.wait("59m");
    assert_eq!(cluster.events(), NOTHING);
    cluster.wait("1m");
    assert_eq!(cluster.events(), ["released large n0", "started small/0 n0"]);
    cluster.wait("1h");
    cluster.submit("later", cpus(1));
    assert_eq!(cluster.events(), ["reserved large n0"]);
}

#[test]
fn a_reservation_yields_to_a_higher_priority_in_its_queue() {
    let mut cluster = Cluster::new(at_once(json!([])), 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("large", cpus(8));
    cluster.submit("small", cpus(1));
    cluster.events();
    cluster.submit("urgent", json!({"priority": 1}));
    assert_eq!(cluster.events(), ["started urgent/0 n0"]);
    cluster.submit("urgent-large", json!({"priority": 1, "resources": {"cpu": 7}}));
    cluster.submit("urgent-small", json!({"priority": 1, "resources": {"cpu": 2}}));
    assert_eq!(cluster.events(), ["released large n0", "reserved urgent-large n0"]);
}

#[test]
fn nobody_behind_a_gang_reserves_the_nodes_that_it_waits_to_reserve() {
    let mut cluster = Cluster::new(at_once(json!([])), 2, json!({"cpu": 8}));
    cluster.submit("base", json!({"tasks": 2, "resources": {"cpu": 5}}));
    cluster.submit("first", cpus(8));
    cluster.submit("gang", json!({"gang": true, "tasks": 2, "resources": {"cpu": 8}}));
    cluster.submit("behind", cpus(7));
    cluster.events();
    cluster.submit("small", cpus(1));
    assert_eq!(cluster.events(), ["reserved first n0", "started small/0 n1"]);
    cluster.submit("another", cpus(3));
    cluster.tell(Input::Cancel(cluster.id("first")));
    assert_eq!(cluster.events()[2..], ["reserved gang n0", "reserved gang n1"]);
}

#[test]
fn room_under_a_max_is_reserved_and_backfilled() {
    let queues = json!([{"name": "default", "max": {"cpu": 8}}]);
    let mut cluster = Cluster::new(at_once(queues), 4, json!({"cpu": 8}));
    cluster.submit("base", timed(4, "100s"));
    cluster.submit("large", cpus(8));
    cluster.submit("long", cpus(1));
    cluster.submit("prompt", timed(1, "50s"));
    assert_eq!(cluster.events()[1..], ["reserved large", "started prompt/0 n0"]);
    cluster.end("prompt", 0, Outcome::Succeeded);
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.events()[4..], ["started large/0 n0", "released large"]);
}

#[test]
fn a_job_too_large_for_any_node_holds_nothing() {
    let mut cluster = Cluster::new(at_once(json!([])), 1, json!({"cpu": 8}));
    cluster.submit("huge", cpus(9));
    cluster.submit("small", cpus(1));
    assert_eq!(cluster.events(), ["started small/0 n0"]);
    assert!(cluster.engine.warning(cluster.id("huge")).unwrap().contains("cpu=9"));
    cluster.node(json!({"name": "big", "resources": {"cpu": 16}}));
    assert_eq!(cluster.events(), ["started huge/0 big"]);
}

#[test]
fn a_reserved_node_comes_with_room_under_the_max() {
    let queues = json!([{"name": "default", "max": {"cpu": 14}}, {"name": "other"}]);
    let mut cluster = Cluster::new(at_once(queues), 1, json!({"cpu": 8}));
    cluster.node(json!({"name": "small", "resources": {"cpu": 7}}));
    cluster.submit("base", json!({"queue": "other", "resources": {"cpu": 8}}));
    cluster.submit("large", cpus(8));
    cluster.submit("too-much", cpus(7));
    cluster.submit("spare", cpus(6));
    assert_eq!(cluster.events()[1..], ["reserved large n0", "started spare/0 small"]);
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.events()[2], "started large/0 n0");
}

#[test]
fn a_job_does_not_reserve_a_node_that_its_own_task_bars() {
    let mut cluster = Cluster::new(at_once(json!([])), 2, json!({"cpu": 8}));
    cluster.submit("base", cpus(6));
    cluster.submit("wide", json!({"tasks": 2, "max_per_node": 1, "resources": {"cpu": 4}}));
    cluster.submit("small", cpus(1));
    assert_eq!(
        cluster.events()[1..],
        ["started wide/0 n1", "reserved wide n0", "started small/0 n1"]
    );
}

#[test]
fn a_gang_moves_its_reservation_to_each_node_that_empties() {
    let mut cluster = Cluster::new(at_once(json!([])), 4, json!({"cpu": 4}));
    cluster.submit("base", json!({"tasks": 4, "resources": {"cpu": 3}}));
    cluster.submit("gang", json!({"gang": true, "tasks": 2, "resources": {"cpu": 4}}));
    cluster.submit("small", cpus(1));
    cluster.submit("stream", json!({"tasks": 9, "resources": {"cpu": 3}}));
    assert_eq!(cluster.events()[4..6], ["reserved gang n0", "reserved gang n1"]);
    cluster.end("base", 3, Outcome::Succeeded);
    assert_eq!(cluster.events()[1..], ["reserved gang n3", "released gang n1"]);
}

#[test]
fn a_reservation_does_not_follow_a_node_into_another_partition() {
    let mut cluster = Cluster::new(at_once(json!([])), 2, json!({"cpu": 8}));
    let elsewhere =
        |name: &str| json!({"name": name, "partition": "other", "resources": {"cpu": 8}});
    // In a partition this large, a reservation moves to a freed node with no search.
    (0..1001).for_each(|index| cluster.node(elsewhere(&format!("o{index}"))));
    cluster.submit("long", timed(7, "1000s"));
    cluster.submit("short", timed(4, "500s"));
    cluster.submit("endless", cpus(4));
    cluster.submit("large", cpus(8));
    cluster.submit("small", cpus(1));
    assert_eq!(cluster.events().last().unwrap(), "reserved large n0");

    let attempt = AttemptId { job: cluster.id("endless"), task: 0, attempt: 1 };
    let end = Input::Ended { attempt, outcome: Outcome::Succeeded };
    cluster.engine.handle(cluster.now, end).unwrap();
    cluster.node(elsewhere("n1"));
    assert_eq!(cluster.events(), ["finished endless/0 n1", "succeeded endless"]);
}

#[test]
fn a_queue_takes_over_the_newest_reservation_of_one_that_holds_two_more() {
    let scheduling = json!({"reservation_delay": 0, "max_reservations": 2});
    let config = json!({"scheduling": scheduling, "queues": [{"name": "a"}, {"name": "b"}]});
    let mut cluster = Cluster::new(config, 3, json!({"cpu": 8}));
    let job = |queue, cpu| json!({"queue": queue, "resources": {"cpu": cpu}});
    cluster.submit("base", json!({"queue": "a", "tasks": 3, "resources": {"cpu": 5}}));
    for (name, spec) in [("first", job("a", 8)), ("second", job("a", 8)), ("small", job("a", 1))] {
        cluster.submit(name, spec);
    }
    let holders = |cluster: &Cluster| {
        Vec::from_iter(cluster.engine.nodes().iter().filter_map(|node| node.reserved_for))
    };
    assert_eq!(holders(&cluster), ["first", "second"].map(|job| cluster.id(job)));
    for (name, spec) in [("wide", job("b", 8)), ("wider", job("b", 8)), ("next", job("a", 1))] {
        cluster.submit(name, spec);
    }
    assert_eq!(holders(&cluster), ["first", "wide"].map(|job| cluster.id(job)));
}

#[test]
fn a_job_that_a_max_hid_finds_the_room_that_was_freed_meanwhile() {
    let queues = json!([{"name": "a", "max": {"cpu": 5}}, {"name": "b"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 4}));
    cluster.node(json!({"name": "small", "resources": {"cpu": 2}}));
    let job = |queue, cpu| json!({"queue": queue, "resources": {"cpu": cpu}});
    for (name, spec) in [("other", job("b", 4)), ("wide", job("a", 4)), ("own", job("a", 2))] {
        cluster.submit(name, spec);
    }
    cluster.end("other", 0, Outcome::Succeeded);
    assert_eq!(cluster.code("wide"), ReasonCode::QueueMax);
    cluster.events();
    cluster.end("own", 0, Outcome::Succeeded);
    assert_eq!(cluster.events(), ["finished own/0 small", "succeeded own", "started wide/0 n0"]);
}

#[test]
fn a_higher_priority_starts_in_room_that_is_reserved_under_a_max() {
    let mut cluster = Cluster::new(
        at_once(json!([{"name": "default", "max": {"cpu": 6}}])),
        1,
        json!({"cpu": 16}),
    );
    cluster.submit("base", json!({"tasks": 5}));
    cluster.submit("wide", cpus(6));
    cluster.submit("small", cpus(1));
    cluster.submit("urgent", json!({"priority": 1, "resources": {"cpu": 2}}));
    assert_eq!(cluster.code("small"), ReasonCode::ReservedForOther);
    cluster.events();
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.events(), ["finished base/0 n0", "started urgent/0 n0"]);
}

#[test]
fn a_job_that_goes_first_passes_the_order_and_reservations_and_keeps_what_comes_free() {
    let config =
        json!({"scheduling": {"reservation_delay": 0}, "queues": [{"name": "a"}, {"name": "b"}]});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 4}));
    let of = |queue: &str, cpu: u32| json!({"queue": queue, "resources": {"cpu": cpu}});
    let first = |cpu: u32| json!({"queue": "a", "resources": {"cpu": cpu}, "goes_first": true});
    cluster.submit("base", json!({"queue": "a", "tasks": 3}));
    cluster.submit("large", of("b", 4));
    cluster.submit("small", of("b", 1));
    assert_eq!(cluster.events().last().unwrap(), "reserved large n0");
    cluster.submit("fitting", first(1));
    assert_eq!(cluster.events(), ["started fitting/0 n0"]);

    cluster.submit("lacking", first(2));
    cluster.end("base", 0, Outcome::Succeeded);
    cluster.end("base", 1, Outcome::Succeeded);
    cluster.submit("hopeless", first(5));
    cluster.submit("homeless", first(4));
    cluster.node(json!({"name": "n1", "resources": {"cpu": 4}}));
    let mut events = cluster.events();
    events.retain(|event| event.starts_with("started"));
    assert_eq!(events, ["started lacking/0 n0", "started homeless/0 n1"]);
}
