//! Nodes that go away, come back, fail and are changed.

use allot_model::api::{AttemptState, Overview};
use allot_model::protocol::{Ended, Exit, Hello, Interruption, Order, Report, Slots};
use allot_model::{JobState, NodeState, Span};
use reqwest::Method;
use serde_json::json;

use crate::agent::{Agent, ended, hello, interrupted};
use crate::cluster::{Cluster, eventually};

#[tokio::test]
async fn a_heartbeat_is_answered_with_a_promise() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    agent.report(Report::Heartbeat { sequence: 7 }).await;
    let promise = Order::Heartbeat { sequence: 7, node_timeout: Span::from_seconds(120) };
    assert_eq!(agent.take(|order| Some(order.clone())).await, promise);
}

#[tokio::test]
async fn a_silent_node_goes_down_though_its_connection_stays_open() {
    let cluster = Cluster::with_config(json!({"scheduling": {"node_timeout": "200ms"}})).await;
    let mut agent = Agent::dial(&cluster).await.unwrap();
    agent.report(Report::Hello(Box::new(hello("n1", 1)))).await;
    let state = async || cluster.nodes().await.pop().map(|node| node.status.state);
    eventually(async || state().await.filter(|state| *state == NodeState::Down)).await;
}

#[tokio::test]
async fn a_node_says_who_holds_each_gpu_and_since_when_it_is_down() {
    let mut cluster = Cluster::start().await;
    let mut with_gpus = hello("n1", 8);
    with_gpus.node.resources = "cpu=8,gpu=5".parse().unwrap();
    with_gpus.node.withdrawn_gpus = vec![1];
    let mut agent = Agent::join(&cluster, with_gpus.clone()).await;
    for (tasks, gpu) in [(2, 0.6), (2, 0.2), (1, 2.0)] {
        cluster.submit(json!({"tasks": tasks, "resources": {"gpu": gpu}})).await;
        for _ in 0..tasks {
            agent.started().await;
        }
    }
    let gpus = cluster.nodes().await.remove(0).gpus.into_iter();
    let held = gpus.map(|it| (it.gpu, it.held, Vec::from_iter(it.jobs.iter().map(|job| job.0))));
    let (shared, whole) =
        ([(0, 1000, vec![1, 2]), (2, 600, vec![1])], [3, 4].map(|gpu| (gpu, 1000, vec![3])));
    assert_eq!(Vec::from_iter(held), [&shared[..], &whole, &[(5, 0, vec![])]].concat());

    drop(agent);
    cluster.lose_all_nodes().await;
    let since = cluster.nodes().await[0].down_since.unwrap();
    cluster.restart().await;
    assert_eq!(cluster.nodes().await[0].down_since, Some(since));
    let _back = Agent::join(&cluster, with_gpus).await;
    assert_eq!(cluster.nodes().await[0].down_since, None);
}

#[tokio::test]
async fn a_node_that_is_away_keeps_its_tasks_and_gets_its_orders_on_return() {
    let cluster = Cluster::start().await;
    let kept = cluster.submit(json!({})).await;
    let attempt = Agent::join(&cluster, hello("n1", 2)).await.started().await.attempt;
    eventually(async || (!cluster.nodes().await[0].connected).then_some(())).await;
    let waiting = cluster.submit(json!({})).await;
    assert_eq!(cluster.state(kept).await, JobState::Running);
    cluster.act(&format!("/jobs/{kept}/cancel")).await;
    assert_eq!(cluster.state(waiting).await, JobState::Pending);

    let mut agent = Agent::join(&cluster, Hello { running: vec![attempt], ..hello("n1", 2) }).await;
    assert_eq!(agent.stopped().await.0, attempt);
    assert_eq!(agent.started().await.attempt.job, waiting);
}

#[tokio::test]
async fn an_attempt_that_never_arrived_runs_again_at_no_cost() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"retries": 0})).await;
    let _half_open = Agent::join(&cluster, hello("n1", 1)).await;
    cluster.until(id, JobState::Running).await;
    assert_eq!(Agent::join(&cluster, hello("n1", 1)).await.run_one().await.attempt, 2);
    assert_eq!(cluster.job(id).await.attempts[0].state, AttemptState::Lost);
}

#[tokio::test]
async fn a_node_that_was_down_has_its_running_and_finished_work_adopted() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let (running, finished) = (agent.started().await.attempt, agent.started().await.attempt);
    cluster.lose_all_nodes().await;
    assert_eq!(cluster.job(id).await.summary.counts.waiting, 2);
    cluster.restart().await;

    let ended = vec![ended(finished, Exit::Code(0))];
    let mut agent =
        Agent::join(&cluster, Hello { running: vec![running], ended, ..hello("n1", 2) }).await;
    assert!(agent.is_idle().await);
    let states: Vec<_> =
        cluster.job(id).await.attempts.iter().map(|attempt| attempt.state).collect();
    assert_eq!(states, [AttemptState::Running, AttemptState::Succeeded]);
    agent.exit(running, 0).await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
}

#[tokio::test]
async fn a_stale_attempt_is_ended_before_its_node_gets_new_work() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    let stale = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    cluster.lose_all_nodes().await;
    let mut other = Agent::join(&cluster, hello("n2", 1)).await;
    assert_eq!(other.started().await.attempt.attempt, 2);

    let next = cluster.submit(json!({})).await;
    let mut agent = Agent::join(&cluster, Hello { running: vec![stale], ..hello("n1", 1) }).await;
    assert_eq!(agent.stopped().await, (stale, Span::ZERO));
    assert!(agent.is_idle().await);
    agent.exit(stale, 0).await;
    assert_eq!(agent.started().await.attempt.job, next);
    assert_eq!(cluster.state(id).await, JobState::Running);
}

#[tokio::test]
async fn a_task_that_its_node_stopped_on_losing_the_server_uses_no_retry() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({"on_disconnect": "stop"})).await;
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    let ended = vec![interrupted(attempt, Interruption::Disconnected)];
    let mut agent = Agent::join(&cluster, Hello { ended, ..hello("n1", 1) }).await;
    assert_eq!(agent.started().await.attempt.attempt, 2);
}

#[tokio::test]
async fn a_task_that_outlives_sigkill_needs_attention() {
    let cluster = Cluster::start().await;
    cluster.submit(json!({})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let attempt = agent.started().await.attempt;
    agent
        .report(Report::Slots(Slots { ready: 4, lingering: vec![attempt], ..Slots::default() }))
        .await;
    let expected = "node n1: job 1, task 0 has outlived SIGKILL, and still holds its room";
    eventually(async || (cluster.attention().await == [expected]).then_some(())).await;
}

#[tokio::test]
async fn no_date_of_a_nodes_changes_how_long_a_task_ran() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let (heard, unheard) = (agent.started().await.attempt, agent.started().await.attempt);
    let ran_for = Span::from_milliseconds(20);
    let now = async || cluster.get::<Overview>("/overview").await.unwrap().time;
    let later = cluster.job(id).await.attempts[1].started + ran_for + ran_for;
    eventually(async || (now().await > later).then_some(())).await;

    // This stand-in's date is 1970.
    agent.exit(heard, 0).await;
    drop(agent);
    let ended = vec![Ended { ran_for: Some(ran_for), ..ended(unheard, Exit::Code(0)) }];
    Agent::join(&cluster, Hello { ended, ..hello("n1", 2) }).await;
    let attempts = cluster.job(id).await.attempts;
    assert!(attempts[0].ended.unwrap() > later);
    assert_eq!(attempts[1].ended.unwrap() - attempts[1].started, ran_for);
}

#[tokio::test]
async fn what_an_operator_sets_outlives_reconnects_and_restarts() {
    let mut cluster = Cluster::with_config(json!({"partitions": [{"name": "gpu"}]})).await;
    let mut announced = hello("n1", 1);
    announced.node.labels = [("old".into(), "1".into()), ("kept".into(), "1".into())].into();
    Agent::join(&cluster, announced.clone()).await;
    for change in
        [json!({"partition": "gpu"}), json!({"labels": {"old": null}, "taints": {"t": true}})]
    {
        cluster.call(Method::PATCH, "/nodes/n1", Some(change)).await.unwrap();
    }
    cluster.act("/nodes/n1/drain").await;
    cluster.restart().await;

    let mut agent = Agent::join(&cluster, announced).await;
    let node = cluster.nodes().await.remove(0).status;
    assert_eq!((&*node.spec.partition, node.state), ("gpu", NodeState::Draining));
    assert_eq!((node.spec.labels.len(), node.spec.taints), (1, vec!["t".to_owned()]));
    let id = cluster.submit(json!({"partition": "gpu", "tolerate": ["t"]})).await;
    assert!(agent.is_idle().await);
    cluster.act("/nodes/n1/resume").await;
    assert_eq!(agent.started().await.attempt.job, id);
}

#[tokio::test]
async fn a_removed_node_is_sent_away_and_its_tasks_run_elsewhere() {
    let mut cluster = Cluster::start().await;
    cluster.submit(json!({})).await;
    let mut removed = Agent::join(&cluster, hello("n1", 1)).await;
    let attempt = removed.started().await.attempt;
    cluster.call(Method::DELETE, "/nodes/n1", None).await.unwrap();
    assert_eq!(removed.stopped().await.0, attempt);
    removed.take(|order| matches!(order, Order::Refuse { retry: false, .. }).then_some(())).await;
    cluster.restart().await;
    assert_eq!(cluster.nodes().await, []);
    assert_eq!(Agent::join(&cluster, hello("n2", 1)).await.started().await.attempt.attempt, 2);
}
