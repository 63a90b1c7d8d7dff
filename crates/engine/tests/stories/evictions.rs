use allot_engine::{Input, Outcome, Steps, Thresholds};
use allot_model::{ReasonCode, Span};
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

fn with_queues(queues: Value) -> Value {
    json!({"scheduling": {"preemption_delay": 5, "grace_period": 10}, "queues": queues})
}

fn owner_and_borrower() -> Value {
    with_queues(json!([{"name": "a", "guaranteed": {"cpu": 4}}, {"name": "b"}]))
}

fn job(queue: &str, tasks: u32, cpu: u32) -> Value {
    json!({"queue": queue, "tasks": tasks, "resources": {"cpu": cpu}})
}

#[test]
fn the_claim_comes_first_and_the_freed_room_goes_to_the_claimant() {
    let mut cluster = Cluster::new(owner_and_borrower(), 1, json!({"cpu": 4}));
    cluster.submit("borrower", job("b", 3, 2));
    cluster.submit("owner", job("a", 1, 4));
    cluster.events();
    cluster.wait("5s");
    let evicting = ["evicting borrower/1 n0 guarantee", "evicting borrower/0 n0 guarantee"];
    assert_eq!(cluster.events(), [&["claimed owner n0"][..], &evicting].concat());
    cluster.end("borrower", 0, Outcome::Stopped);
    assert_eq!(cluster.events(), ["evicted borrower/0 n0"]);
    assert_eq!(cluster.code("owner"), ReasonCode::WaitingForEviction);
    cluster.end("borrower", 1, Outcome::Stopped);
    assert_eq!(cluster.events()[1..], ["started owner/0 n0", "released owner n0"]);
}

#[test]
fn a_claim_moves_when_its_victim_will_not_die() {
    let mut cluster = Cluster::new(owner_and_borrower(), 2, json!({"cpu": 4}));
    cluster.submit("old", job("b", 1, 4));
    cluster.wait("1m");
    cluster.submit("undying", job("b", 1, 4));
    cluster.submit("owner", job("a", 1, 4));
    cluster.wait("5s");
    assert_eq!(cluster.events()[2..], ["claimed owner n1", "evicting undying/0 n1 guarantee"]);
    cluster.wait("20s");
    let moved = ["released owner n1", "claimed owner n0", "evicting old/0 n0 guarantee"];
    assert_eq!(cluster.events(), moved);
    assert_eq!(cluster.engine.nodes()[1].running_tasks, 1);
}

#[test]
fn a_start_of_the_same_round_is_undone_and_not_evicted() {
    let mut cluster = Cluster::new(owner_and_borrower(), 1, json!({"cpu": 4}));
    cluster.submit("own", job("a", 1, 2));
    cluster.submit("borrower", job("b", 2, 2));
    cluster.submit("owner", job("a", 1, 4));
    cluster.wait("10s");
    cluster.events();
    cluster.end("own", 0, Outcome::Succeeded);
    assert_eq!(cluster.events()[2..], ["claimed owner n0", "evicting borrower/0 n0 guarantee"]);
}

#[test]
fn an_announced_start_is_evicted_a_millisecond_later() {
    let queues =
        json!([{"name": "a", "guaranteed": {"cpu": 4}, "preemption_delay": 0}, {"name": "b"}]);
    let mut cluster = Cluster::new(with_queues(queues), 1, json!({"cpu": 4}));
    cluster.submit("borrower", job("b", 1, 4));
    cluster.submit("owner", job("a", 1, 4));
    assert_eq!(cluster.events(), ["started borrower/0 n0"]);
    cluster.wait("1ms");
    assert_eq!(cluster.events(), ["claimed owner n0", "evicting borrower/0 n0 guarantee"]);
}

#[test]
fn a_fenced_queue_evicts_only_inside_its_subtree() {
    let children = json!([{"name": "a", "guaranteed": {"cpu": 8}}, {"name": "b"}]);
    let queues =
        json!([{"name": "team", "preemption_fence": true, "queues": children}, {"name": "c"}]);
    let mut cluster = Cluster::new(with_queues(queues), 2, json!({"cpu": 4}));
    cluster.submit("sibling", job("team.b", 1, 4));
    cluster.submit("outsider", job("c", 1, 4));
    cluster.submit("owner", job("team.a", 2, 4));
    cluster.wait("10s");
    assert_eq!(cluster.events()[2..], ["claimed owner n0", "evicting sibling/0 n0 guarantee"]);
}

#[test]
fn an_exempt_queue_is_never_a_victim() {
    let exempt = json!({"name": "b", "preemption_exempt": true, "queues": [{"name": "x"}]});
    let queues = json!([{"name": "a", "guaranteed": {"cpu": 4}}, exempt]);
    let mut cluster = Cluster::new(with_queues(queues), 1, json!({"cpu": 4}));
    cluster.submit("borrower", job("b.x", 1, 4));
    cluster.submit("owner", job("a", 1, 4));
    cluster.events();
    cluster.wait("1h");
    assert_eq!(cluster.events(), NOTHING);
}

#[test]
fn victims_that_a_guarantee_forbids_together_are_chosen_another_way() {
    // `b` may lose one of its tasks. The younger is cheaper, but only the older is enough.
    let queues =
        json!([{"name": "a", "guaranteed": "100%"}, {"name": "b", "guaranteed": {"cpu": 3}}]);
    let mut cluster = Cluster::new(with_queues(queues), 1, json!({"cpu": 4}));
    cluster.submit("older", job("b", 1, 3));
    cluster.wait("1m");
    cluster.submit("younger", job("b", 1, 1));
    cluster.submit("owner", job("a", 1, 3));
    cluster.wait("5s");
    assert_eq!(cluster.events()[2..], ["claimed owner n0", "evicting older/0 n0 guarantee"]);
}

#[test]
fn lent_room_is_taken_back() {
    let config = json!({"partitions": [{"name": "fast", "exclusive": false}]});
    let mut cluster = Cluster::new(config, 0, json!({}));
    cluster.node(json!({"name": "f", "partition": "fast", "resources": {"cpu": 1}}));
    cluster.submit("guest", json!({}));
    cluster.submit("owner", json!({"partition": "fast"}));
    cluster.wait("30s");
    assert_eq!(
        cluster.events(),
        ["started guest/0 f", "claimed owner f", "evicting guest/0 f reclaim"]
    );
}

#[test]
fn a_claim_ends_with_its_right_and_outlives_other_changes() {
    let mut cluster = Cluster::new(owner_and_borrower(), 1, json!({"cpu": 4}));
    cluster.submit("borrower", job("b", 1, 4));
    cluster.submit("owner", job("a", 1, 4));
    cluster.wait("5s");
    cluster.events();
    cluster.configure(owner_and_borrower());
    cluster.tell(Input::SlotsReady { node: "n0", ready_slots: 1 });
    assert_eq!(cluster.events(), NOTHING);
    cluster.configure(with_queues(json!([{"name": "a"}, {"name": "b"}])));
    assert_eq!(cluster.events(), ["released owner n0"]);
}

#[test]
fn an_ousted_job_does_not_come_back_through_room_that_its_own_queue_won() {
    let queue =
        |name| json!({"name": name, "guaranteed": "50%", "preempt_for": ["guarantee", "priority"]});
    let mut cluster =
        Cluster::new(with_queues(json!([queue("a"), queue("b")])), 1, json!({"cpu": 4}));
    for queue in ["a", "b"] {
        cluster.submit(
            &format!("big-{queue}"),
            json!({"queue": queue, "priority": 1, "resources": {"cpu": 4}}),
        );
        cluster.submit(&format!("small-{queue}"), job(queue, 1, 2));
    }
    let evicted: Vec<_> = (0..10).map(|_| cluster.let_victims_go()).collect();
    assert!(evicted[0] > 0);
    assert_eq!(evicted[5..], [0; 5]);
}

#[test]
fn one_young_victim_goes_before_several_that_have_done_more_in_all() {
    let mut cluster = Cluster::new(owner_and_borrower(), 1, json!({"cpu": 8}));
    cluster.submit("small", job("b", 4, 1));
    cluster.wait("700s");
    cluster.submit("large", job("b", 1, 4));
    cluster.wait("300s");
    cluster.submit("owner", job("a", 1, 4));
    cluster.wait("5s");
    assert_eq!(cluster.events()[5..], ["claimed owner n0", "evicting large/0 n0 guarantee"]);
}

#[test]
fn a_victim_is_spared_if_the_next_tasks_victim_is_enough_for_both() {
    let mut cluster = Cluster::new(owner_and_borrower(), 1, json!({"cpu": 6}));
    cluster.submit("large", job("b", 1, 4));
    cluster.submit("small", job("b", 1, 2));
    cluster.submit("owner", job("a", 2, 2));
    cluster.wait("5s");
    assert_eq!(cluster.events()[2..], ["claimed owner n0", "evicting large/0 n0 guarantee"]);
    cluster.end("large", 0, Outcome::Stopped);
    assert_eq!(cluster.engine.task_counts(cluster.id("owner")).unwrap().running, 2);
}

#[test]
fn a_guarantee_passes_its_own_queues_reservation_while_borrowers_run_there() {
    let mut config = owner_and_borrower();
    config["scheduling"]["reservation_delay"] = json!(0);
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 8}));
    cluster.submit("borrower", job("b", 6, 1));
    cluster.submit("oversized", job("a", 1, 8));
    cluster.submit("owed", job("a", 1, 2));
    assert_eq!(cluster.events()[6..], ["reserved oversized n0"]);
    cluster.wait("5s");
    assert_eq!(cluster.events(), ["claimed owed n0", "started owed/0 n0", "released owed n0"]);
}

#[test]
fn a_claim_yields_with_its_victim_to_a_job_that_could_evict_its_holder() {
    let config =
        json!({"scheduling": {"preemption_delay": 0}, "root": {"preempt_for": ["priority"]}});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 1}));
    cluster.submit("low", json!({}));
    cluster.wait("1s");
    cluster.submit("middle", json!({"priority": 1}));
    cluster.events();
    cluster.submit("high", json!({"priority": 2}));
    assert_eq!(cluster.events(), ["released middle n0", "claimed high n0"]);
    cluster.end("low", 0, Outcome::Stopped);
    assert_eq!(cluster.events(), ["evicted low/0 n0", "started high/0 n0", "released high n0"]);
}

#[test]
fn a_job_claims_before_work_behind_it_starts() {
    let config =
        json!({"scheduling": {"preemption_delay": 0}, "root": {"preempt_for": ["priority"]}});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 4}));
    cluster.submit("low", json!({"resources": {"cpu": 2}}));
    cluster.wait("1s");
    cluster.events();
    cluster.offer("wide", json!({"priority": 1, "resources": {"cpu": 4}})).unwrap();
    cluster.submit("small", json!({"priority": 1}));
    assert_eq!(cluster.events(), ["claimed wide n0", "evicting low/0 n0 priority"]);
}

#[test]
fn a_scan_for_claimants_outlasts_a_queue_that_it_has_judged() {
    let users = json!({"name": "users", "template": {"guaranteed": {"cpu": 1}}});
    let queues = json!([users, {"name": "fixed", "allow_non_preemptible": true}]);
    let rules = json!([{"queue": "$requested"}, {"queue": "users.$user", "create": true}]);
    let mut cluster =
        Cluster::new(json!({"queues": queues, "placement_rules": rules}), 1, json!({"cpu": 1}));
    cluster.engine = cluster.engine.with_thresholds(Thresholds::TINY);
    cluster.submit("fixed", json!({"queue": "fixed", "preemptible": false}));
    for user in 0..60 {
        cluster.submit(&format!("job{user}"), json!({"user": format!("u{user}")}));
    }
    let (first, now) = (cluster.id("job0"), cluster.now + Span::from_seconds(60));
    assert!(cluster.engine.schedule(now, Steps(1)).unfinished);
    cluster.engine.handle(now, Input::Cancel(first)).unwrap();
    cluster.engine.schedule(now, Steps(0));
    assert_eq!(cluster.engine.schedule(now, Steps(u64::MAX)).decisions, []);
}
