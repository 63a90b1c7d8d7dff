//! Recent use, budgets, and the other rules that look at time or at users.

use allot_model::api::ConcernCode;
use allot_model::{JobId, Span};
use serde_json::{Value, json};

use super::cluster::{Cluster, NOTHING};
use super::objects::{Edit, namespace, node, pod};

const BUDGET: &str = "queues: [{name: default, budget: {cpu_hours: 8, per: day}}]";

#[track_caller]
fn assert_spent(cluster: &mut Cluster, hours: f64) {
    cluster.settle();
    let budget = cluster.scheduler.queues().remove(0).budget.unwrap();
    assert_eq!(budget.cpu_hours.unwrap().spent, hours);
}

fn shared(queue: &str) -> Cluster {
    let mut cluster = Cluster::new(&format!("queues: [{{name: default, {queue}}}]"), &[1]);
    cluster.change("default", json!({}).annotate("allot/users", "*"));
    cluster
}

fn of(user: &str, name: &str) -> Value {
    pod(name, 1).label("allot/user", user)
}

#[test]
fn a_spent_budget_outlives_the_leader_and_ends_with_its_period() {
    let mut cluster = Cluster::new(BUDGET, &[4]);
    cluster.add([pod("a", 4)]);
    cluster.wait("2h");
    cluster.remove("a");
    cluster.hand_over();
    cluster.add([pod("b", 1)]);
    cluster.assert_waits("b", "QueueLimit", "spent its budget of 8 cpu hours a day");
    cluster.wait("21h");
    assert_eq!(cluster.node_of("b"), None);
    cluster.wait("1h");
    assert_eq!(cluster.node_of("b"), Some("n0"));
}

#[test]
fn a_pod_is_charged_once_whatever_befalls_it() {
    let mut cluster = Cluster::new(BUDGET, &[4]);
    let other = pod("other", 1).spec(json!({"schedulerName": "other", "nodeName": "n0"}));
    cluster.add([pod("a", 1), other]);
    cluster.wait("1h");
    // Nothing was saved.
    cluster.restart();
    assert_spent(&mut cluster, 1.0);
    cluster.save();
    cluster.wait("1h");
    cluster.restart();
    assert_spent(&mut cluster, 2.0);
    cluster.wait("1h");
    cluster.remove("n0");
    cluster.add([node("n0", 4)]);
    assert_spent(&mut cluster, 3.0);
    cluster.wait("1h");
    cluster.change("a", json!({}).spec(pod("a", 2)["spec"].take()));
    assert_spent(&mut cluster, 4.0);
    cluster.wait("1h");
    cluster.hand_over();
    assert_spent(&mut cluster, 6.0);
}

#[test]
fn a_gang_that_a_new_leader_completes_is_charged_once() {
    let mut cluster = Cluster::new(BUDGET, &[4]);
    cluster.forbidden.insert("bind b".to_owned());
    cluster.add(["a", "b"].map(|name| pod(name, 1).in_gang("g", 2)));
    cluster.wait("36s");
    cluster.forbidden.clear();
    cluster.restart();
    assert_spent(&mut cluster, 0.01);
    assert_eq!(cluster.done(), ["bind a n0", "bind b n0"]);
}

#[test]
fn the_past_is_saved_only_while_it_changes() {
    let mut cluster = Cluster::new("", &[4]);
    cluster.add([pod("a", 1)]);
    let mut news = Vec::new();
    for turn in 0..4 {
        if turn == 2 {
            cluster.remove("a");
        }
        cluster.wait("5s");
        cluster.settle();
        news.push(cluster.scheduler.take_news_of_past());
    }
    assert_eq!(news, [true, true, true, false]);
}

#[test]
fn recent_use_decides_between_namespaces_under_the_next_leader() {
    let mut cluster = Cluster::new("scheduling: {fairness: past}", &[4]);
    cluster.add([namespace("team"), pod("a", 4)]);
    cluster.wait("1h");
    cluster.add([pod("older", 4), pod("newer", 4).within("team")]);
    cluster.hand_over();
    cluster.remove("a");
    assert_eq!(cluster.done(), ["bind a n0", "bind newer n0"]);

    // Now neither queue has a pod that a new leader could count.
    cluster.remove("older");
    cluster.remove("newer");
    cluster.save();
    cluster.store(pod("first", 4));
    cluster.store(pod("second", 4).within("team"));
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.done(), ["bind second n0"]);
}

#[test]
fn users_take_turns_and_have_budgets_of_their_own() {
    let mut cluster = shared("share_among_users: true, user_budget: {cpu_hours: 2, per: day}");
    cluster.add([of("ann", "a1"), of("ann", "a2"), of("ann", "a3"), of("bob", "b1")]);
    for name in ["a1", "b1", "a2"] {
        cluster.wait("1h");
        cluster.remove(name);
    }
    assert_eq!(cluster.done(), ["bind a1 n0", "bind b1 n0", "bind a2 n0"]);
    cluster.hand_over();
    cluster.assert_waits("a3", "QueueLimit", "ann has spent its budget");
    let users = cluster.scheduler.user_statuses();
    assert!(users[0].recent_use["default"] > users[1].recent_use["default"], "{users:?}");
}

#[test]
fn a_backlog_needs_attention_and_why_estimates_a_start() {
    let mut cluster = shared("order: fifo");
    cluster.add((0..30).map(|index| of("ann", &format!("a{index}"))));
    cluster.add([of("bob", "b")]);
    cluster.wait("10m");
    cluster.remove("a0");
    assert_eq!(cluster.scheduler.advice()[0].code, ConcernCode::UserBacklog);
    let why = cluster.scheduler.why(JobId(3)).unwrap().why;
    assert_eq!(why.estimated_start, Some(cluster.now + Span::from_seconds(600)));
}

#[test]
fn short_pods_go_first_where_the_queue_says_so() {
    let mut cluster = shared("order: short");
    let limited = |name, seconds: u32| pod(name, 1).spec(json!({"activeDeadlineSeconds": seconds}));
    cluster.add([pod("a", 1)]);
    cluster.add([limited("long", 36_000), limited("short", 10)]);
    cluster.remove("a");
    assert_eq!(cluster.done(), ["bind a n0", "bind short n0"]);
}

#[test]
fn a_minimum_run_time_counts_from_the_binding() {
    let mut cluster = Cluster::new("root: {min_run_time: 10m}", &[4]);
    cluster.add([pod("a", 4)]);
    cluster.add([pod("urgent", 4).spec(json!({"priority": 10}))]);
    cluster.done();
    cluster.wait("5m");
    cluster.restart();
    cluster.wait("299s");
    assert_eq!(cluster.done(), NOTHING);
    cluster.wait("2s");
    assert_eq!(cluster.done(), ["nominate urgent n0", "evict a"]);
}

#[test]
fn pods_that_opt_out_of_eviction_do_not_borrow() {
    let queue = "{name: default, guaranteed: {cpu: 1}, allow_non_preemptible: within_guarantee}";
    let mut cluster = Cluster::new(&format!("queues: [{queue}]"), &[4]);
    let protected = |name| pod(name, 1).label("allot/preemptible", "false");
    cluster.add([protected("a"), protected("b"), pod("c", 1)]);
    assert_eq!(cluster.done(), ["bind a n0", "bind c n0"]);
    cluster.assert_waits("b", "QueueLimit", "only within its guarantee");
}
