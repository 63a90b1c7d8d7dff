//! Who is blamed when a task cannot start, and how a task runs again.

use allot_model::JobState;
use allot_model::api::{AttemptState, Explanation};
use allot_model::protocol::{Exit, Report, Slots};
use serde_json::json;

use crate::agent::{Agent, ended, hello};
use crate::cluster::{Cluster, eventually};

fn no_folder() -> Exit {
    Exit::JobFault("cannot enter the folder /shared".into())
}

fn stale_mount() -> Exit {
    Exit::NodeFault("stale file handle".into())
}

#[tokio::test]
async fn a_node_that_lacks_the_folder_fails_no_task_of_an_array() {
    let cluster = Cluster::start().await;
    let mut bad = Agent::join(&cluster, hello("bad", 1)).await;
    let mut good = Agent::join(&cluster, hello("good", 1)).await;
    let id = cluster.submit(json!({"tasks": 5})).await;
    bad.fail_launch(no_folder()).await;
    for _ in 0..5 {
        good.run_one().await;
    }
    assert!(bad.is_idle().await);
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
    let problem = "job 1 starts elsewhere and not here: cannot enter the folder /shared";
    assert_eq!(cluster.nodes().await[0].problems, [problem]);

    let other = cluster.submit(json!({"tasks": 2})).await;
    assert_eq!(bad.started().await.attempt.job, other);
}

#[tokio::test]
async fn a_folder_that_no_node_has_fails_the_job_and_blames_no_node() {
    let cluster = Cluster::start().await;
    let mut first = Agent::join(&cluster, hello("n1", 1)).await;
    let mut second = Agent::join(&cluster, hello("n2", 1)).await;
    let id = cluster.submit(json!({})).await;
    first.fail_launch(no_folder()).await;
    second.fail_launch(no_folder()).await;
    let job = cluster.until(id, JobState::Failed).await;
    assert_eq!(job.message.unwrap(), "task 0 failed: cannot enter the folder /shared");
    assert_eq!(cluster.attention().await, [""; 0]);
}

#[tokio::test]
async fn jobs_whose_faults_look_like_the_nodes_fail_and_set_no_node_aside() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let ids = cluster.try_submit(json!([{}, {}])).await.unwrap();
    for _ in 0..10 {
        agent.fail_launch(stale_mount()).await;
        assert_eq!(cluster.nodes().await[0].problems, [""; 0]);
    }
    for id in ids {
        assert_eq!(cluster.state(id).await, JobState::Failed);
    }
}

#[tokio::test]
async fn a_node_is_set_aside_once_two_jobs_start_elsewhere_and_is_tried_again() {
    let cluster = Cluster::start().await;
    let mut bad = Agent::join(&cluster, hello("bad", 1)).await;
    let mut good = Agent::join(&cluster, hello("good", 1)).await;
    for _ in 0..2 {
        let id = cluster.submit(json!({})).await;
        bad.fail_launch(stale_mount()).await;
        good.run_one().await;
        assert_eq!(cluster.state(id).await, JobState::Succeeded);
    }
    let node = cluster.nodes().await.remove(0);
    assert!(node.problems[0].starts_with("set aside") && node.problems[0].contains("stale file"));
    assert_eq!(node.status.ready_slots, 0);

    cluster.submit(json!({"tasks": 2})).await;
    bad.run_one().await;
    assert_eq!(cluster.nodes().await[0].problems, [""; 0]);
}

#[tokio::test]
async fn a_node_that_finds_itself_unfit_costs_a_task_no_try() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let id = cluster.submit(json!({})).await;
    for _ in 0..6 {
        let attempt = agent.started().await.attempt;
        let unfit = Slots { problems: vec!["its disk is full".into()], ..Slots::default() };
        agent.report(Report::Slots(unfit)).await;
        agent.end(ended(attempt, stale_mount())).await;
        assert_eq!(cluster.nodes().await[0].problems, ["its disk is full"]);
        agent.report(Report::Slots(hello("n1", 1).slots)).await;
    }
    agent.run_one().await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
}

#[tokio::test]
async fn a_job_that_waits_for_an_unfit_node_is_told_where_to_look() {
    let cluster = Cluster::start().await;
    let mut starting = hello("n1", 1);
    starting.slots.ready = 0;
    let mut agent = Agent::join(&cluster, starting).await;
    let id = cluster.submit(json!({})).await;
    let remedy = async || {
        let why: Explanation = cluster.get(&format!("/jobs/{id}/why")).await.unwrap();
        why.why.reasons[0].remedy.clone()
    };
    assert_eq!(remedy().await, "a slot has to come up or be vacated");
    let unfit = Slots { problems: vec!["its disk is full".into()], ..Slots::default() };
    agent.report(Report::Slots(unfit)).await;
    let hint = "`allot nodes` shows which nodes take no work, and why";
    eventually(async || Some(remedy().await).filter(|remedy| remedy.ends_with(hint))).await;
}

#[tokio::test]
async fn a_retry_waits_longer_each_time_also_across_a_restart() {
    let mut cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let id = cluster.submit(json!({"retries": 9})).await;
    for _ in 0..3 {
        let attempt = agent.started().await.attempt;
        agent.exit(attempt, 1).await;
    }
    cluster.restart().await;
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    let attempts = cluster.job(id).await.attempts;
    for (pair, least) in attempts.windows(2).zip([500, 1000, 2000]) {
        assert_eq!(pair[0].state, AttemptState::Failed);
        assert!((pair[1].started - pair[0].started).milliseconds() >= least, "{attempts:?}");
    }
}

#[tokio::test]
async fn a_retry_prefers_another_node() {
    let cluster = Cluster::start().await;
    let mut first = Agent::join(&cluster, hello("n1", 1)).await;
    let mut second = Agent::join(&cluster, hello("n2", 1)).await;
    cluster.submit(json!({"retries": 1})).await;
    let attempt = first.started().await.attempt;
    first.exit(attempt, 1).await;
    assert_eq!(second.started().await.attempt.attempt, 2);
}

#[tokio::test]
async fn an_array_waits_for_the_node_that_it_runs_on_while_that_drains() {
    let cluster = Cluster::start().await;
    let mut good = Agent::join(&cluster, hello("good", 1)).await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    let running = good.started().await.attempt;
    good.report(Report::Began(running)).await;
    good.is_idle().await;
    cluster.act("/nodes/good/drain").await;

    let mut bad = Agent::join(&cluster, hello("bad", 1)).await;
    bad.fail_launch(no_folder()).await;
    cluster.act("/nodes/good/resume").await;
    good.exit(running, 0).await;
    good.run_one().await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
}
