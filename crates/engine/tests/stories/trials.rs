//! Reserved room is used on trial, and given back when it is needed.

use allot_engine::{Input, Outcome};
use allot_model::ReasonCode;
use allot_model::api::ConcernCode;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

fn cpus(count: u32) -> Value {
    json!({"resources": {"cpu": count}})
}

fn limited(count: u32, time_limit: &str) -> Value {
    json!({"resources": {"cpu": count}, "time_limit": time_limit})
}

fn config(queue: Value) -> Value {
    let scheduling =
        json!({"backfill": "evictable", "reservation_delay": 0, "grace_period": "10s"});
    json!({"scheduling": scheduling, "queues": [queue]})
}

/// On one node of 8 CPUs, `base` runs and `wide` waits for all of it.
fn behind(base: Value) -> Cluster {
    let queue = json!({"name": "default", "allow_non_preemptible": true});
    let mut cluster = Cluster::new(config(queue), 1, json!({"cpu": 8}));
    cluster.submit("base", base);
    cluster.submit("wide", cpus(8));
    cluster.events();
    cluster
}

#[test]
fn a_trial_costs_the_reserved_job_only_the_grace_period() {
    let mut cluster = behind(limited(4, "100s"));
    cluster.submit("guest", cpus(4));
    assert_eq!(cluster.events(), ["reserved wide n0", "started guest/0 n0 on trial"]);
    assert_eq!(cluster.why("wide").latest_start, Some("110s".parse().unwrap()));
    cluster.wait("100s");
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.events()[2..], ["claimed wide n0", "evicting guest/0 n0 backfill"]);
    cluster.end("guest", 0, Outcome::Stopped);
    assert_eq!(cluster.events()[1], "started wide/0 n0");
}

#[test]
fn a_claimant_waits_a_moment_for_a_trial_that_has_only_just_begun() {
    let mut config = config(json!({"name": "default", "guaranteed": "100%"}));
    config["queues"].as_array_mut().unwrap().push(json!({"name": "other"}));
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("wide", cpus(8));
    cluster.wait("1m");
    cluster.submit("guest", json!({"queue": "other"}));
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.code("wide"), ReasonCode::WaitingForEviction);
    cluster.events();
    cluster.wait("1s");
    assert_eq!(cluster.events().last().unwrap(), "evicting guest/0 n0 backfill");
}

#[test]
fn a_safe_backfill_evicts_the_fewest_trials_and_moves_no_forecast() {
    let mut cluster = behind(limited(4, "1000s"));
    cluster.submit("old", cpus(2));
    cluster.wait("50s");
    cluster.submit("young", cpus(2));
    cluster.wait("1s");
    cluster.events();
    cluster.submit("safe", limited(2, "100s"));
    assert_eq!(cluster.events(), ["claimed safe n0", "evicting young/0 n0 backfill"]);
    assert_eq!(cluster.why("wide").latest_start, Some("1010s".parse().unwrap()));
    // It would end in time only if it had no grace period to wait for.
    cluster.submit("late", limited(2, "945s"));
    assert_eq!(cluster.events(), NOTHING);
    assert!(cluster.why("late").reasons[0].message.starts_with("work on trial has its room"));
}

#[test]
fn a_start_takes_free_room_before_that_of_a_trial() {
    let mut cluster =
        Cluster::new(config(json!({"name": "default"})), 1, json!({"cpu": 8, "gpu": 2}));
    cluster.submit("base", limited(4, "1000s"));
    cluster.submit("wide", cpus(8));
    cluster.submit("guest", json!({"resources": {"gpu": 1}}));
    cluster.wait("1s");
    cluster.events();
    cluster.submit("safe", json!({"resources": {"gpu": 1}, "time_limit": "10s"}));
    assert_eq!(cluster.events(), ["started safe/0 n0"]);
}

#[test]
fn a_trial_that_would_have_started_by_now_stays() {
    let mut cluster = behind(cpus(4));
    cluster.submit("guest", cpus(4));
    cluster.wait("1s");
    cluster.submit("later", cpus(4));
    cluster.events();
    cluster.tell(Input::Cancel(cluster.id("wide")));
    assert_eq!(cluster.events(), ["released wide n0", "cancelled wide", "promoted guest/0"]);
}

#[test]
fn a_task_that_lost_a_trial_gets_another_only_in_a_longer_gap() {
    let mut cluster = behind(cpus(4));
    cluster.submit("next", cpus(8));
    cluster.submit("guest", cpus(4));
    cluster.wait("100s");
    cluster.end("base", 0, Outcome::Succeeded);
    cluster.end("guest", 0, Outcome::Stopped);
    cluster.submit("small", json!({"resources": {"cpu": 4}, "priority": 1}));
    cluster.end("wide", 0, Outcome::Succeeded);
    // This user's jobs of 4 CPUs have taken 100 s, and it has lost a trial of that length.
    assert_eq!(cluster.events().last().unwrap(), "reserved next n0");
    assert!(cluster.why("guest").reasons[0].remedy.contains("lost a trial after 1m40s"));
    cluster.wait("300s");
    cluster.teach("fresh", cpus(4), "1s");
    cluster.submit("probe", cpus(8));
    assert_eq!(cluster.engine.task_counts(cluster.id("guest")).unwrap().running, 1);
}

#[test]
fn what_may_not_be_evicted_or_would_not_restart_gets_no_trial() {
    for key in ["preemptible", "restart"] {
        let mut cluster = behind(cpus(4));
        cluster.submit("fixed", json!({"resources": {"cpu": 4}, key: false}));
        assert_eq!(cluster.events(), ["reserved wide n0"]);
        assert!(cluster.why("fixed").reasons[0].remedy.contains("no trial"));
    }
}

#[test]
fn room_that_is_reserved_under_a_max_is_used_too() {
    let queue = json!({"name": "default", "max": {"cpu": 8}});
    let mut cluster = Cluster::new(config(queue), 2, json!({"cpu": 16}));
    cluster.submit("base", cpus(4));
    cluster.submit("wide", cpus(8));
    cluster.submit("guest", cpus(4));
    assert_eq!(cluster.events()[1..], ["reserved wide", "started guest/0 n0 on trial"]);
    cluster.submit("more", cpus(4));
    cluster.wait("1s");
    cluster.end("guest", 0, Outcome::Succeeded);
    assert_eq!(cluster.events()[2..], ["started more/0 n0 on trial"]);
    cluster.wait("1s");
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(cluster.events().last().unwrap(), "evicting more/0 n0 backfill");
    cluster.end("more", 0, Outcome::Stopped);
    assert_eq!(cluster.events()[1], "started wide/0 n0");
}

#[test]
fn trials_leave_half_the_places_under_a_limit_on_running_jobs() {
    let queue = json!({"name": "default", "max_running_jobs": 5});
    let mut cluster = Cluster::new(config(queue), 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("wide", cpus(8));
    cluster.submit("first", cpus(1));
    cluster.submit("second", cpus(1));
    assert_eq!(cluster.events()[1..], ["reserved wide n0", "started first/0 n0 on trial"]);
}

#[test]
fn a_borrower_neither_evicts_a_lenders_trial_nor_makes_it_ordinary() {
    let mut config = config(json!({"name": "default"}));
    config["partitions"] = json!([{"name": "lender", "exclusive": false}]);
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 1}));
    cluster.node(json!({"name": "lent", "partition": "lender", "resources": {"cpu": 8}}));
    for (name, mut spec) in [("base", limited(4, "1h")), ("wide", cpus(8)), ("guest", cpus(4))] {
        spec["partition"] = json!("lender");
        cluster.submit(name, spec);
    }
    assert_eq!(cluster.events().last().unwrap(), "started guest/0 lent on trial");
    cluster.wait("1s");
    cluster.submit("borrower", limited(2, "10s"));
    assert_eq!(cluster.events(), NOTHING);
    assert_eq!(cluster.code("borrower"), ReasonCode::InsufficientResources);
}

#[test]
fn a_gang_goes_on_trial_and_gives_way_whole() {
    let mut cluster = Cluster::new(config(json!({"name": "default"})), 3, json!({"cpu": 4}));
    let gang = |tasks| json!({"gang": true, "tasks": tasks, "resources": {"cpu": 4}});
    cluster.submit("base", cpus(4));
    cluster.submit("wide", gang(3));
    cluster.submit("pair", gang(2));
    assert_eq!(cluster.events()[4..], ["started pair/0 n1 on trial", "started pair/1 n2 on trial"]);
    cluster.wait("1s");
    cluster.end("base", 0, Outcome::Succeeded);
    assert_eq!(
        cluster.events()[5..],
        ["evicting pair/0 n1 backfill", "evicting pair/1 n2 backfill"]
    );
}

#[test]
fn a_guarantee_gets_room_for_good_and_no_trial() {
    let mut config = config(json!({"name": "default"}));
    config["queues"] = json!([{"name": "default"}, {"name": "owner", "guaranteed": {"cpu": 4}}]);
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("wide", cpus(8));
    cluster.submit("guest", cpus(2));
    cluster.events();
    cluster.submit("owed", json!({"queue": "owner", "resources": {"cpu": 2}}));
    assert_eq!(cluster.events(), NOTHING);
    cluster.wait("30s");
    assert_eq!(cluster.events()[..2], ["claimed owed n0", "started owed/0 n0"]);
}

#[test]
fn idle_reserved_room_names_the_key_that_would_use_it() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 8}));
    cluster.submit("base", cpus(4));
    cluster.submit("wide", cpus(8));
    cluster.wait("1m");
    cluster.submit("fixed", json!({"resources": {"cpu": 4}, "restart": false}));
    cluster.submit("guest", cpus(4));
    assert_eq!(cluster.code("guest"), ReasonCode::ReservedForOther);
    assert_eq!(cluster.engine.concerns(cluster.now), []);
    cluster.wait("10m");
    let [concern] = &cluster.engine.concerns(cluster.now)[..] else { panic!("not one concern") };
    assert_eq!(concern.code, ConcernCode::IdleReservation);
    assert!(
        concern.message.contains("for 10m, and has cpu=4 idle")
            && concern.message.contains("`backfill: evictable`"),
        "{concern:?}"
    );
    cluster.configure(json!({"scheduling": {"backfill": "evictable"}}));
    assert_eq!(cluster.events().last().unwrap(), "started guest/0 n0 on trial");
    assert_eq!(cluster.engine.concerns(cluster.now), []);
}
