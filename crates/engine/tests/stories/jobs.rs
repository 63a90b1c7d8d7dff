use allot_engine::{Input, Outcome};
use serde_json::json;

use crate::cluster::Cluster;

#[test]
fn a_hundred_million_tasks_are_held_as_a_range() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 2}));
    cluster.submit("sweep", json!({"tasks": 100_000_000}));
    cluster.end("sweep", 0, Outcome::Succeeded);
    let counts = cluster.engine.task_counts(cluster.id("sweep")).unwrap();
    assert_eq!((counts.waiting, counts.running, counts.succeeded), (99_999_997, 2, 1));
}

#[test]
fn a_failure_uses_a_retry_and_a_loss_does_not() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 1}));
    cluster.submit("job", json!({"retries": 1}));
    cluster.submit("next", json!({"after": ["job"]}));
    cluster.submit("last", json!({"after": ["next"]}));
    cluster.end("job", 0, Outcome::Lost);
    cluster.end("job", 0, Outcome::Failed);
    cluster.events();
    cluster.end("job", 0, Outcome::TimedOut);
    assert_eq!(cluster.events()[1..], ["failed job", "cancelled next", "cancelled last"]);
}

#[test]
fn a_gang_restarts_together_and_shares_its_retries() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 1}));
    cluster.submit("gang", json!({"gang": true, "tasks": 2, "retries": 1}));
    cluster.events();
    cluster.end("gang", 0, Outcome::Failed);
    assert_eq!(cluster.events(), ["failed gang/0 n0", "stop gang/1"]);
    cluster.end("gang", 1, Outcome::Stopped);
    assert_eq!(cluster.events()[1..], ["started gang/0 n0", "started gang/1 n1"]);
    cluster.end("gang", 1, Outcome::Failed);
    cluster.end("gang", 0, Outcome::Stopped);
    assert_eq!(cluster.events().last().unwrap(), "failed gang");
}

#[test]
fn unlike_groups_are_seated_where_first_fit_would_fail() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 4, "memory": "8Gi"}));
    cluster.node(json!({"name": "lean", "resources": {"cpu": 5, "memory": "1Gi"}}));
    let groups = json!([
        {"name": "worker", "resources": {"cpu": 4}},
        {"name": "cache", "resources": {"cpu": 2, "memory": "8Gi"}},
    ]);
    cluster.submit("gang", json!({"gang": true, "groups": groups}));
    assert_eq!(cluster.events(), ["started gang/0 lean", "started gang/1 n0"]);
}

#[test]
fn a_job_shrinks_from_its_highest_task_and_grows_again() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 4}));
    cluster.submit("job", json!({"tasks": 3}));
    cluster.end("job", 2, Outcome::Succeeded);
    cluster.events();
    cluster.tell(Input::Scale { job: cluster.id("job"), tasks: 1 });
    cluster.end("job", 1, Outcome::Stopped);
    cluster.tell(Input::Scale { job: cluster.id("job"), tasks: 4 });
    assert_eq!(cluster.events(), ["stop job/1", "started job/1 n0", "started job/3 n0"]);
}

#[test]
fn a_removed_queue_drains() {
    let mut cluster = Cluster::new(json!({"queues": [{"name": "old"}]}), 1, json!({"cpu": 1}));
    cluster.submit("job", json!({"queue": "old", "tasks": 2}));
    cluster.configure(json!({"queues": [{"name": "new"}]}));
    let refusal = cluster.offer("late", json!({"queue": "old"})).unwrap_err();
    assert!(refusal.to_string().contains("takes no new jobs"), "{refusal}");
    cluster.end("job", 0, Outcome::Succeeded);
    assert_eq!(cluster.engine.queues(cluster.now).len(), 2);
    cluster.end("job", 1, Outcome::Succeeded);
    assert_eq!(cluster.engine.queues(cluster.now).len(), 1);
}

#[test]
fn a_stopped_queue_runs_what_it_has_and_takes_no_more() {
    let team =
        |stopped| json!({"queues": [{"name": "a", "stopped": stopped, "queues": [{"name": "x"}]}]});
    let mut cluster = Cluster::new(team(false), 0, json!({}));
    cluster.submit("job", json!({"queue": "a.x"}));
    cluster.configure(team(true));
    let refusal = cluster.offer("late", json!({"queue": "a.x"})).unwrap_err();
    assert_eq!(refusal.to_string(), "queue: queue `a.x` is stopped, and takes no new jobs");
    cluster.node(json!({"name": "n", "resources": {"cpu": 1}}));
    assert_eq!(cluster.events(), ["started job/0 n"]);
}

#[test]
fn a_rejection_says_what_to_do() {
    let team = json!({"name": "team", "max": {"cpu": 4}, "queues": [{"name": "vision"}]});
    let mut cluster = Cluster::new(json!({"queues": [team]}), 0, json!({}));
    for (spec, expected) in [
        (
            json!({}),
            "queue: the job names no queue, and there is no `default`; choose one of team.vision",
        ),
        (json!({"queue": "vision"}), "queue: unknown queue `vision`; did you mean `team.vision`?"),
        (
            json!({"queue": "root.team.vision", "gang": true, "tasks": 5}),
            "resources: the gang needs 5 cpu, and queue `team` has a max of 4 cpu",
        ),
    ] {
        assert_eq!(cluster.offer("job", spec).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_queue_has_its_own_default_partition() {
    let queues = json!([{"name": "default", "default_partition": "gpu"}]);
    let config = json!({"partitions": [{"name": "gpu"}], "queues": queues});
    let mut cluster = Cluster::new(config, 1, json!({"cpu": 4}));
    cluster.node(json!({"name": "g", "partition": "gpu", "resources": {"cpu": 4}}));
    cluster.submit("job", json!({}));
    assert_eq!(cluster.events(), ["started job/0 g"]);
}
