//! Agents that are older or newer than the server, or that can do less than others.

use allot_model::protocol::{Gang, Hello, Order, Usage};
use allot_model::{Capabilities, Capability, JobState, Name, ReasonCode};
use serde_json::json;

use crate::agent::{Agent, hello};
use crate::cluster::{Cluster, parse};

/// As the first release says it.
fn first_hello(name: &str, labels: serde_json::Value) -> Hello {
    let node =
        json!({"name": name, "partition": "default", "resources": {"cpu": 1}, "labels": labels});
    parse(json!({"version": 1, "node": node, "identity": name, "host": name,
        "slots": {"ready": 1}, "running": [], "ended": []}))
}

#[tokio::test]
async fn each_node_shows_its_version_also_while_it_is_away() {
    let mut cluster = Cluster::start().await;
    Agent::join(&cluster, first_hello("n1", json!({}))).await;
    Agent::join(&cluster, hello("n2", 1)).await;
    cluster.restart().await;
    let versions = cluster.nodes().await.into_iter().map(|node| node.version.unwrap());
    assert_eq!(Vec::from_iter(versions), ["0.1.0", "9.8.7"]);
}

#[tokio::test]
async fn an_unknown_report_is_skipped_and_an_unknown_end_is_a_failure() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let attempt = agent.started().await.attempt;
    let end =
        json!({"attempt": attempt, "time": 0, "exit": {"novel": 0}, "usage": Usage::default()});
    agent
        .send(json!([{"sample": [1, 2]}, "ping", {"ended": end}, {"heartbeat": {"sequence": 7}}]))
        .await;
    agent.take(|order| matches!(order, Order::Heartbeat { sequence: 7, .. }).then_some(())).await;
    let message = cluster.until(id, JobState::Failed).await.message.unwrap();
    assert_eq!(message, r#"task 0 failed: only a later allot knows this end: {"novel":0}"#);
}

#[tokio::test]
async fn a_container_job_waits_for_a_node_that_runs_containers() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"image": "busybox", "tasks": 2})).await;
    cluster.restart().await;
    let mut plain = Agent::join(&cluster, hello("n1", 2)).await;
    assert!(plain.is_idle().await);
    assert_eq!(cluster.job(id).await.summary.reason, Some(ReasonCode::NoMatchingNode));

    let capabilities = Some(Capabilities::BUILT_IN.with(Capability::Containers));
    let mut new = Agent::join(&cluster, Hello { capabilities, ..hello("n2", 1) }).await;
    let mut old = Agent::join(&cluster, first_hello("n3", json!({"containers": "true"}))).await;
    assert!(new.started().await.stamp.is_some());
    assert!(old.started().await.stamp.is_none());
}

#[tokio::test]
async fn a_gangs_peers_go_once_to_a_node_and_in_each_start_to_the_first_release() {
    let cluster = Cluster::start().await;
    let capabilities = Some(Capabilities::OF_AGENT);
    let mut new = Agent::join(&cluster, Hello { capabilities, ..hello("n1", 2) }).await;
    let mut old = Agent::join(&cluster, Hello { capabilities: None, ..hello("n2", 3) }).await;
    let (n1, n2): (Name, Name) = ("n1".into(), "n2".into());
    for _ in 0..2 {
        let id = cluster.submit(json!({"gang": true, "tasks": 5})).await;
        let is_of_gang = |order: &Order| matches!(order, Order::Gang(_) | Order::StartInGang(_));
        let mut next = async || new.take(|order| is_of_gang(order).then(|| order.clone())).await;
        let orders = [next().await, next().await, next().await];
        let [Order::Gang(gang), Order::StartInGang(one), Order::StartInGang(two)] = orders else {
            panic!("{orders:?}");
        };
        let is_on_n1 = |task| [one.attempt.task, two.attempt.task].contains(&task);
        let place = |task| if is_on_n1(task) { (&n1, "n1.example") } else { (&n2, "n2.example") };
        assert_eq!(gang, Gang::new(id, (0..5).map(place)));
        assert_eq!((one.gang, two.gang), (None, None));
        for _ in 0..3 {
            let start = old.started().await;
            assert_eq!(start.gang.as_deref(), Some(&gang));
            old.exit(start.attempt, 0).await;
        }
        new.exit(one.attempt, 0).await;
        new.exit(two.attempt, 0).await;
    }
    assert!(old.orders.iter().all(|order| matches!(order, Order::Environment { .. })));
}
