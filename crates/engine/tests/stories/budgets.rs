//! Hours that may be spent in a period.

use allot_engine::{Input, Outcome};
use allot_model::ReasonCode;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NOTHING};

fn hours(count: u32) -> Value {
    json!({"cpu_hours": count, "per": "day"})
}

fn left(cluster: &Cluster) -> f64 {
    cluster.engine.queues(cluster.now)[0].budget.clone().unwrap().cpu_hours.unwrap().left
}

#[test]
fn each_user_has_a_budget_and_a_named_one_their_own() {
    let root = json!({"user_budget": hours(1), "limits": {"bo": {"budget": hours(2)}}});
    let mut cluster = Cluster::new(json!({"root": root}), 1, json!({"cpu": 8}));
    for user in ["ann", "bo"] {
        cluster.submit(user, json!({"user": user}));
    }
    cluster.wait("1h");
    cluster.events();
    for (name, user) in [("more", "ann"), ("other", "bo")] {
        cluster.submit(name, json!({"user": user}));
    }
    assert_eq!(cluster.events(), ["started other/0 n0"]);
    let reason = &cluster.why("more").reasons[0];
    assert_eq!(reason.message, "in queue `root`, ann has spent its budget of 1 cpu hours a day");
    assert_eq!((reason.code, cluster.estimate("more")), (ReasonCode::Budget, Some(23 * 3600)));
    let users = cluster.engine.users(cluster.now).into_iter();
    assert_eq!(
        Vec::from_iter(users.map(|it| it.budget.unwrap().cpu_hours.unwrap().left)),
        [0.0, 1.0]
    );
    cluster.wait("23h");
    assert_eq!(cluster.events(), ["started more/0 n0"]);
}

#[test]
fn one_that_is_set_later_finds_what_the_period_has_used() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 8}));
    cluster.submit("job", json!({"resources": {"cpu": 2}}));
    cluster.wait("25h");
    cluster.configure(json!({"queues": [{"name": "default", "budget": hours(10)}]}));
    assert_eq!(left(&cluster), 8.0);
    let weekly = json!({"cpu_hours": 60, "per": "week"});
    cluster.configure(json!({"queues": [{"name": "default", "budget": weekly}]}));
    assert_eq!(left(&cluster), 10.0);
}

#[test]
fn a_reservation_ends_when_the_budget_does() {
    let queues = json!([{"name": "default"}, {"name": "lab", "budget": hours(4)}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 8}));
    cluster.submit("base", json!({"queue": "lab", "resources": {"cpu": 2}}));
    cluster.submit("more", json!({"resources": {"cpu": 4}}));
    cluster.submit("wide", json!({"queue": "lab", "resources": {"cpu": 8}}));
    cluster.wait("1m");
    cluster.submit("small", json!({}));
    assert_eq!(cluster.events()[2..], ["reserved wide n0"]);
    cluster.wait("118m59s");
    assert_eq!(cluster.events(), NOTHING);
    cluster.wait("1s");
    assert_eq!(cluster.events(), ["released wide n0", "started small/0 n0"]);
}

#[test]
fn a_claim_that_was_made_is_served() {
    let budget = json!({"cpu_hours": 0.01, "per": "day"});
    let queues =
        json!([{"name": "default"}, {"name": "lab", "guaranteed": "100%", "budget": budget}]);
    let mut cluster = Cluster::new(json!({"queues": queues}), 1, json!({"cpu": 2}));
    cluster.submit("guest", json!({}));
    cluster.submit("owner", json!({"queue": "lab", "tasks": 2}));
    cluster.wait("60s");
    cluster.end("guest", 0, Outcome::Stopped);
    assert!(cluster.events().contains(&"started owner/1 n0".to_owned()));
}

#[test]
fn a_queue_that_goes_with_its_last_job_has_still_spent_it() {
    let rules = json!([{"queue": "$user", "create": true}]);
    let config = json!({"root": {"template": {"budget": hours(1)}}, "placement_rules": rules});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 8}));
    cluster.teach("first", json!({}), "1h");
    assert!(cluster.engine.queues(cluster.now).iter().all(|queue| &*queue.name != "user"));
    cluster.submit("second", json!({}));
    assert_eq!(cluster.code("second"), ReasonCode::Budget);
}

#[test]
fn what_is_handed_over_with_each_batch_loses_under_a_second() {
    let config = json!({"queues": [{"name": "default", "budget": hours(10)}]});
    let mut cluster = Cluster::new(config.clone(), 1, json!({"cpu": 8}));
    cluster.submit("long", json!({}));
    let mut stored = cluster.engine.take_past(cluster.now);
    cluster.wait("3h");
    cluster.end("long", 0, Outcome::Succeeded);
    stored.extend(cluster.engine.take_past(cluster.now));
    cluster.teach("brief", json!({}), "500ms");
    assert_eq!(cluster.engine.take_past(cluster.now), []);
    assert!(cluster.engine.has_unsaved_past());

    let mut restarted = Cluster::new(config, 1, json!({"cpu": 8}));
    restarted.now = cluster.now;
    stored.iter().for_each(|past| restarted.tell(Input::Recall(past)));
    assert_eq!(left(&restarted), 7.0);
}
