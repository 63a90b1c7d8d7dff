//! Fairness to people and over time, protected work, and short work first.

use allot_engine::Outcome;
use allot_model::ReasonCode;
use allot_model::api::ConcernCode;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

fn with_queue(mut queue: Value, cpus: u32) -> Cluster {
    queue["name"] = json!("default");
    Cluster::new(json!({"queues": [queue]}), 1, json!({"cpu": cpus}))
}

fn running(cluster: &Cluster, name: &str) -> u32 {
    cluster.engine.task_counts(cluster.id(name)).unwrap().running
}

#[test]
fn jobs_that_wait_already_are_reordered_when_short_work_comes_to_go_first() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 1}));
    for (name, time_limit) in [("running", "1h"), ("long", "10h"), ("brief", "1m")] {
        cluster.submit(name, json!({"time_limit": time_limit}));
    }
    cluster.configure(json!({"queues": [{"name": "default", "order": "short"}]}));
    cluster.end("running", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "started brief/0 n0");
}

#[test]
fn recent_use_is_a_half_after_one_half_life_of_everything() {
    let mut cluster =
        Cluster::new(json!({"scheduling": {"usage_half_life": "1h"}}), 1, json!({"cpu": 2}));
    let recent = |cluster: &Cluster| cluster.engine.queues(cluster.now)[0].recent_use;
    cluster.teach("all", json!({"resources": {"cpu": 2}}), "1h");
    assert_eq!(recent(&cluster), 0.5);
    cluster.wait("2h");
    assert_eq!(recent(&cluster), 0.125);
}

#[test]
fn a_tie_goes_to_the_queue_that_has_had_less_however_long_ago_it_was_ranked() {
    let mut cluster =
        Cluster::new(json!({"queues": [{"name": "a"}, {"name": "b"}]}), 1, json!({"cpu": 3}));
    cluster.submit("b", json!({"queue": "b"}));
    cluster.submit("b2", json!({"queue": "b", "resources": {"cpu": 2}, "held": true}));
    cluster.wait("10s");
    cluster.submit("a", json!({"queue": "a", "tasks": 2}));
    cluster.submit("b3", json!({"queue": "b"}));
    cluster.submit("a2", json!({"queue": "a"}));
    // By then `a` has had 18 CPU seconds, and `b` 19.
    cluster.wait("9s");
    cluster.events();
    cluster.end("a", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "started a2/0 n0");
}

#[test]
fn four_users_get_a_quarter_each() {
    let mut cluster = with_queue(json!({"share_among_users": true}), 100);
    let users = ["ann", "bo", "cy", "di"];
    for user in users {
        cluster.offer(user, json!({"user": user, "tasks": 100})).unwrap();
    }
    cluster.settle();
    assert_eq!(users.map(|user| running(&cluster, user)), [25; 4]);
}

#[test]
fn between_users_a_fair_share_evicts_and_a_priority_does_not() {
    for (reason, evictions) in [("priority", 0), ("fair_share", 2)] {
        let queue =
            json!({"share_among_users": true, "preempt_for": [reason], "preemption_fence": true});
        let mut cluster = with_queue(queue, 4);
        cluster.submit("ann", json!({"user": "ann", "tasks": 4}));
        cluster.submit("bo", json!({"user": "bo", "tasks": 4, "priority": 9}));
        cluster.wait("30s");
        let events = cluster.events();
        assert_eq!(events.iter().filter(|it| it.starts_with("evicting")).count(), evictions);
    }
}

#[test]
fn a_backlog_names_the_key_that_would_help_and_that_works_at_once() {
    let mut cluster = with_queue(json!({}), 2);
    cluster.submit("many", json!({"user": "ann", "tasks": 1000}));
    cluster.submit("one", json!({"user": "bo"}));
    cluster.wait("10m");
    let [concern] = &cluster.engine.concerns(cluster.now)[..] else { panic!("not one concern") };
    assert_eq!(concern.code, ConcernCode::UserBacklog);
    assert!(concern.message.contains("behind 998 tasks of ann; `share_among_users: true`"));
    cluster.configure(json!({"root": {"share_among_users": true}}));
    assert_eq!(cluster.engine.concerns(cluster.now), []);
    cluster.end("many", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "one"), 1);
}

#[test]
fn a_victim_first_gets_its_minimum_run_time() {
    let queues = json!([{"name": "a", "min_run_time": "10m"}, {"name": "b", "guaranteed": "100%"}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 1}));
    cluster.submit("guest", json!({"queue": "a"}));
    cluster.submit("owner", json!({"queue": "b"}));
    cluster.events();
    cluster.wait("9m");
    assert_eq!(cluster.events(), NOTHING);
    assert!(cluster.why("owner").reasons[0].remedy.contains("min_run_time, the first for 1m more"));
    cluster.wait("1m");
    assert_eq!(cluster.events(), ["claimed owner n0", "evicting guest/0 n0 guarantee"]);
}

#[test]
fn protected_work_waits_for_its_own_kind() {
    let mut cluster = with_queue(
        json!({"guaranteed": {"cpu": 2}, "allow_non_preemptible": "within_guarantee"}),
        8,
    );
    cluster.submit("free", json!({"tasks": 3}));
    cluster.submit("fixed", json!({"preemptible": false, "tasks": 3}));
    assert_eq!(
        (running(&cluster, "fixed"), cluster.code("fixed")),
        (2, ReasonCode::BeyondGuarantee)
    );
    cluster.end("fixed", 0, Outcome::Succeeded);
    assert_eq!(running(&cluster, "fixed"), 2);
    cluster.submit("large", json!({"preemptible": false, "resources": {"cpu": 3}}));
    assert!(cluster.engine.warning(cluster.id("large")).unwrap().contains("guarantee of 2 cpu"));
}

#[test]
fn short_work_goes_first_but_not_for_ever() {
    for (age, first) in [("29h", "brief"), ("31h", "long")] {
        let mut cluster = with_queue(json!({"order": "short"}), 1);
        cluster.teach("slow", json!({"user": "ann"}), "10h");
        cluster.teach("quick", json!({"user": "bo"}), "1s");
        cluster.submit("base", json!({}));
        cluster.submit("long", json!({"user": "ann"}));
        cluster.wait(age);
        cluster.submit("brief", json!({"user": "bo"}));
        cluster.end("base", 0, Outcome::Succeeded);
        assert_eq!(running(&cluster, first), 1, "after {age}");
    }
}

#[test]
fn a_start_is_estimated_once_run_times_have_been_learnt() {
    let mut cluster = with_queue(json!({}), 2);
    cluster.submit("many", json!({"tasks": 7}));
    cluster.submit("last", json!({}));
    assert_eq!(cluster.estimate("last"), None);
    cluster.wait("100s");
    cluster.end("many", 0, Outcome::Succeeded);
    cluster.end("many", 1, Outcome::Succeeded);
    cluster.wait("40s");
    // Two tasks have 60 s left. Two more follow, and then the seventh runs beside it.
    assert_eq!((cluster.estimate("last"), cluster.why("last").latest_start), (Some(160), None));
}
