//! Making, deleting and keeping windows.

use allot_model::api::{Action, Error, ErrorCode, NumberedEvent, WindowStatus};
use allot_model::protocol::{Ended, Exit, Hello, Interruption, Order};
use allot_model::{Capabilities, EvictionReason, ReasonCode, Span, WindowedJob};
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, ended, hello, interrupted};
use crate::cluster::{Client, Cluster, eventually};
use crate::monitoring::until_metric;

/// By default it is `repair`, and keeps `n1` for an hour from now.
async fn create(client: &Client, keys: Value) -> Result<WindowStatus, Error> {
    let mut window = json!({"name": "repair", "nodes": ["n1"], "from": "0s", "for": "1h"});
    window.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    client.post("/windows", window).await
}

async fn delete(client: &Client, name: &str) -> Result<(), Error> {
    client.call(Method::DELETE, &format!("/windows/{name}"), None).await.map(drop)
}

async fn count(client: &Client, query: &str) -> usize {
    client.list::<WindowStatus>(&format!("/windows?{query}")).await.len()
}

#[tokio::test]
async fn a_window_and_its_eviction_outlive_their_server() {
    let mut cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let jobs = cluster.try_submit(json!([{}, {"restart": false}])).await.unwrap();
    let [victim, fixed] = [agent.started().await.attempt, agent.started().await.attempt];
    let made = create(&cluster, json!({})).await.unwrap();
    let ids = |jobs: &[WindowedJob]| Vec::from_iter(jobs.iter().map(|it| it.job));
    assert_eq!([ids(&made.effect.evicts), ids(&made.effect.cannot_move)], [[jobs[0]], [jobs[1]]]);
    assert_eq!(agent.stopped().await.0, victim);

    cluster.replace_server().await;
    assert_eq!(cluster.list::<WindowStatus>("/windows").await[0].window, made.window);
    let back = Hello { running: vec![victim, fixed], ..hello("n1", 2) };
    let mut agent = Agent::join(&cluster, back).await;
    assert_eq!(agent.stopped().await.0, victim);
    agent.end(interrupted(victim, Interruption::Stopped)).await;
    assert!(agent.is_idle().await);
    let mut job = cluster.job(victim.job).await;
    let eviction = job.attempts.remove(0).eviction.unwrap();
    assert_eq!(job.summary.reason, Some(ReasonCode::Window));
    assert_eq!(
        (eviction.job, &*eviction.name, eviction.reason),
        (None, "repair", EvictionReason::Window)
    );
    until_metric(&cluster, r#"allot_evictions_total{queue="default",reason="window"} 1"#).await;

    delete(&cluster, "repair").await.unwrap();
    assert_eq!(agent.started().await.attempt.job, victim.job);
    cluster.replace_server().await;
    assert_eq!((count(&cluster, "").await, count(&cluster, "all=true").await), (0, 1));
}

#[tokio::test]
async fn a_restored_window_evicts_what_was_restored_with_it() {
    let config = |grace| json!({"scheduling": {"grace_period": grace}});
    let mut cluster = Cluster::with_config(config("1s")).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    cluster.submit(json!({})).await;
    let victim = agent.started().await.attempt;
    create(&cluster, json!({"from": "1h"})).await.unwrap();

    // With a longer grace period, the time to evict has come.
    cluster.restart_with(|options| options.config = crate::cluster::parse(config("2h"))).await;
    let mut agent = Agent::join(&cluster, Hello { running: vec![victim], ..hello("n1", 1) }).await;
    assert_eq!(agent.stopped().await.0, victim);
}

#[tokio::test]
async fn a_new_window_recalls_the_ranges_on_its_nodes() {
    let cluster = Cluster::start().await;
    let capabilities = Some(Capabilities::OF_AGENT);
    let mut agent = Agent::join(&cluster, Hello { capabilities, ..hello("n1", 1) }).await;
    cluster.submit(json!({"tasks": 1000})).await;
    let mut start = agent.started().await;
    while start.followers.is_empty() {
        let ran_for = Some(Span::from_milliseconds(1));
        agent.end(Ended { ran_for, ..ended(start.attempt, Exit::Code(0)) }).await;
        start = agent.started().await;
    }
    create(&cluster, json!({"from": "1h"})).await.unwrap();
    let recalled = agent.take(|order| match order {
        Order::Recall { attempt } => Some(*attempt),
        _ => None,
    });
    assert_eq!(recalled.await, start.attempt);
}

#[tokio::test]
async fn a_client_of_the_first_release_gets_only_its_own_words() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let id = cluster.submit(json!({})).await;
    let victim = agent.started().await.attempt;
    create(&cluster, json!({})).await.unwrap();
    agent.stopped().await;
    agent.end(interrupted(victim, Interruption::Stopped)).await;

    let first = cluster.of_first_release();
    let dry_run = first.post("/jobs/dry-run", json!({"jobs": [{"command": ["a"]}]}));
    let mut answers: Vec<Value> = vec![dry_run.await.unwrap()];
    for route in ["/jobs", "/jobs/1", "/jobs/1/attempts", "/jobs/1/why", "/events"] {
        answers.push(first.get(route).await.unwrap());
    }
    let mut stream = first.stream(Method::GET, "/events/stream?after=2", None).await;
    answers.push(json!(stream.next::<NumberedEvent>().await));
    assert_eq!(answers[6]["reason"], "reclaim");
    for answer in answers {
        assert!(!answer.to_string().contains(r#""window""#), "{answer}");
    }
    let message = first.job(id).await.attempts.remove(0).message.unwrap();
    assert_eq!(message, "evicted, to clear its node for window repair");
}

#[tokio::test]
async fn a_wrong_window_is_refused_with_the_place_and_the_cause() {
    let queues = json!([{"name": "course"}, {"name": "people", "template": {}}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let _agent = Agent::join(&cluster, hello("n1", 1)).await;
    create(&cluster, json!({"name": "taken", "queues": ["root.course", "people.new"]}))
        .await
        .unwrap();
    for (keys, expected) in [
        (json!({"nodes": ["n11"]}), "nodes: there is no node `n11`; did you mean `n1`?"),
        (json!({"queues": ["corse"]}), "queues: there is no queue `corse`; did you mean `course`?"),
        (json!({"name": "taken"}), "name: there is already a window `taken`"),
        (json!({"from": "2020-01-01T00:00Z"}), "from: the window would have ended already"),
        (json!({"for": "0s"}), "for: must be more than 0s"),
        (json!({"for": "4000d"}), "the window would end over ten years from now"),
        (json!({"nodes": []}), "a window has either `nodes` or a `selector`"),
    ] {
        assert_eq!(create(&cluster, keys).await.unwrap_err().to_string(), expected);
    }
    assert_eq!(delete(&cluster, "token").await.unwrap_err().code, ErrorCode::NotFound);
    create(&cluster, json!({"dry_run": true})).await.unwrap();
    assert_eq!(count(&cluster, "all=true").await, 1);
    let actions: Vec<Action> = cluster.list("/audit").await;
    let expected =
        "created window taken, which opens in 0s and keeps 1 node for course, people.new for 1h";
    assert_eq!(Vec::from_iter(actions.iter().map(|it| &*it.action)), [expected]);
}

#[tokio::test]
async fn a_name_is_free_once_its_window_has_ended_and_retention_takes_that() {
    let mut cluster = Cluster::start().await;
    let _agent = Agent::join(&cluster, hello("n1", 1)).await;
    create(&cluster, json!({"for": "1ms"})).await.unwrap();
    eventually(async || create(&cluster, json!({"from": "1h"})).await.ok()).await;
    create(&cluster, json!({"name": "called-off", "from": "1h"})).await.unwrap();
    delete(&cluster, "called-off").await.unwrap();
    cluster.restart().await;
    assert_eq!((count(&cluster, "").await, count(&cluster, "all=true").await), (1, 2));

    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    eventually(async || (count(&cluster, "all=true").await == 1).then_some(())).await;
    assert_eq!(count(&cluster, "").await, 1);
}
