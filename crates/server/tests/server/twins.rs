//! Two agents that have one node's state.

use allot_model::JobState;
use allot_model::protocol::{Exit, Hello, LogPage, Order, Report};
use serde_json::json;

use crate::agent::{Agent, ended, hello};
use crate::cluster::{Cluster, eventually};

fn clone_of(original: Hello) -> Hello {
    Hello { place: Some("another machine".into()), host: "clone.example".into(), ..original }
}

#[tokio::test]
async fn the_second_is_refused_for_good_and_the_first_keeps_its_task() {
    // The second may be a copy of the whole running machine, or of the first release.
    for twin in [clone_of(hello("n1", 1)), hello("n1", 1), Hello { place: None, ..hello("n1", 1) }]
    {
        let cluster = Cluster::start().await;
        let id = cluster.submit(json!({"on_disconnect": "stop"})).await;
        let mut original = Agent::join(&cluster, hello("n1", 1)).await;
        let attempt = original.started().await.attempt;

        let mut second = Agent::dial(&cluster).await.unwrap();
        second.report(Report::Hello(Box::new(twin))).await;
        original.answer_read(LogPage::default()).await;
        let answer = second.take(|order| Some(order.clone())).await;
        assert!(
            matches!(answer, Order::Refuse { retry: false, end_tasks: true, .. }),
            "{answer:?}"
        );
        assert!(cluster.attention().await[0].contains("has a copy of its state and was refused"));

        original.exit(attempt, 0).await;
        let job = cluster.job(id).await;
        assert_eq!((job.summary.state, job.attempts.len()), (JobState::Succeeded, 1));
    }
}

#[tokio::test]
async fn a_copy_waits_until_the_tasks_of_an_absent_original_must_have_stopped() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"on_disconnect": "stop"})).await;
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    cluster.restart().await;

    let swept = vec![ended(attempt, Exit::Lost("the machine restarted".into()))];
    let copy = Hello { ended: swept, ..clone_of(hello("n1", 1)) };
    let refusal = Agent::try_join(&cluster, copy.clone()).await.err().unwrap();
    assert!(refusal.contains("waits for node_timeout"), "{refusal}");
    assert_eq!(cluster.state(id).await, JobState::Running);

    cluster.lose_all_nodes().await;
    assert_eq!(Agent::join(&cluster, copy).await.started().await.attempt.attempt, 2);
}

#[tokio::test]
async fn a_hello_that_was_held_up_does_not_undo_what_came_after_it() {
    let cluster = Cluster::start().await;
    let mut early = Agent::dial(&cluster).await.unwrap();
    let id = cluster.submit(json!({})).await;
    Agent::join(&cluster, hello("n1", 1)).await.started().await;
    eventually(async || (!cluster.nodes().await[0].connected).then_some(())).await;

    early.report(Report::Hello(Box::new(hello("n1", 1)))).await;
    let answer = early.take(|order| Some(order.clone())).await;
    assert!(matches!(answer, Order::Refuse { retry: true, end_tasks: false, .. }), "{answer:?}");
    assert_eq!(cluster.job(id).await.attempts[0].ended, None);
}

#[tokio::test]
async fn a_rebooted_node_with_nothing_in_doubt_joins_at_once() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    eventually(async || (!cluster.nodes().await[0].connected).then_some(())).await;
    let ended = vec![ended(attempt, Exit::Code(0))];
    Agent::join(&cluster, Hello { ended, ..clone_of(hello("n1", 1)) }).await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
}
