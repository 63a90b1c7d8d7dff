//! A stored record that is of no use costs only itself, and what a restart reads stays small.

use allot_model::api::{Action, ErrorCode, Page, QueueUsage};
use allot_model::protocol::Hello;
use allot_model::{JobId, JobState, NodeState, Span};
use allot_store::{Changes, Counters, Holding, Store};
use reqwest::Method;
use serde_json::json;

use crate::agent::{Agent, hello};
use crate::cluster::{Client, Cluster, eventually};
use crate::restarts::execute;

async fn restart_after(cluster: &mut Cluster, statement: &'static str) {
    cluster.stop().await;
    execute(cluster, statement).await;
    cluster.restart().await;
}

#[tokio::test]
async fn a_job_that_cannot_be_restored_fails_alone_and_takes_its_dependents() {
    for statement in [
        "UPDATE jobs SET record = '{\t' WHERE id = 1",
        "UPDATE launches SET record = 'garbage' WHERE job = 1",
        "DELETE FROM launches WHERE job = 1",
        "UPDATE launches SET record = replace(record, '\"tasks\":1', '\"tasks\":0') WHERE job = 1",
        "UPDATE attempts SET record = '[]' WHERE job = 1",
    ] {
        let mut cluster = Cluster::start().await;
        let jobs = json!([{"name": "a"}, {"after": ["a"]}, {}]);
        let ids = cluster.try_submit(jobs).await.unwrap();
        let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
        restart_after(&mut cluster, statement).await;

        let summary = cluster.job(ids[0]).await.summary;
        assert_eq!((summary.state, summary.counts.running), (JobState::Failed, 0), "{statement}");
        assert!(summary.message.unwrap().starts_with("the server could not restore it"));
        assert_eq!(cluster.state(ids[1]).await, JobState::Cancelled);
        assert!(cluster.attention().await[0].starts_with("set aside the record of"));
        let audit: Page<Action> = cluster.get("/audit").await.unwrap();
        assert!(audit.items[0].action.contains("job 1"), "{audit:?}");

        let usage = async || cluster.get::<Page<QueueUsage>>("/usage").await.unwrap().items;
        let charged = usage().await;
        let mut agent =
            Agent::join(&cluster, Hello { running: vec![attempt], ..hello("n1", 1) }).await;
        assert_eq!(agent.stopped().await, (attempt, Span::ZERO));
        assert_eq!(usage().await, charged);
        agent.exit(attempt, 0).await;
        assert_eq!(agent.run_one().await.job, ids[2]);

        cluster.restart().await;
        assert_eq!(cluster.attention().await, ["node n1 is not connected"]);
    }
}

#[tokio::test]
async fn a_node_whose_record_is_lost_keeps_its_tasks_and_drains() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    let (mut agent, welcome) = Agent::try_join(&cluster, hello("n1", 1)).await.unwrap();
    let attempt = agent.started().await.attempt;
    restart_after(&mut cluster, "UPDATE nodes SET record = ''").await;

    let node = Client::new(&cluster.url, &welcome.credential.unwrap());
    let mut agent = Agent::join(&node, Hello { running: vec![attempt], ..hello("n1", 1) }).await;
    agent.exit(attempt, 0).await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
    assert_eq!(cluster.nodes().await[0].status.state, NodeState::Draining);
}

#[tokio::test]
async fn a_configuration_that_is_lost_opens_no_queue() {
    for statement in [
        "UPDATE settings SET record = '{\"novel\": 1}' WHERE name = 'config'",
        "UPDATE settings SET record = '{\"queues\": [{\"name\": \"a b.\"}]}' WHERE name = 'config'",
    ] {
        let mut cluster = Cluster::start().await;
        let waiting = cluster.submit(json!({})).await;
        restart_after(&mut cluster, statement).await;
        assert!(cluster.attention().await[0].contains("the configuration"));
        assert!(cluster.try_submit(json!([{}])).await.unwrap_err().message.contains("stopped"));
        cluster.call(Method::PUT, "/config", Some(json!({}))).await.unwrap();
        cluster.submit(json!({})).await;
        assert_eq!(cluster.state(waiting).await, JobState::Pending);
    }
}

#[tokio::test]
async fn lost_tokens_and_counters_keep_no_server_from_leading() {
    let mut cluster = Cluster::start().await;
    let ada = cluster.user("ada").await.token;
    cluster.submit(json!({})).await;
    restart_after(
        &mut cluster,
        "UPDATE tokens SET record = '7'; UPDATE cluster SET counters = '7'",
    )
    .await;
    let refused = Client::new(&cluster.url, &ada).try_submit(json!([{}])).await.unwrap_err();
    assert_eq!(refused.code, ErrorCode::Unauthenticated);
    assert_eq!(cluster.submit(json!({})).await, JobId(2));
}

#[tokio::test]
async fn a_lost_environment_fails_its_job_and_costs_no_connection() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    restart_after(&mut cluster, "UPDATE environments SET record = '7'").await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    assert!(cluster.until(id, JobState::Failed).await.message.unwrap().contains("environment"));
    assert!(agent.is_idle().await);
}

#[tokio::test]
async fn a_finished_job_whose_record_is_lost_spoils_no_list() {
    let mut cluster = Cluster::start().await;
    let ids = cluster.try_submit(json!([{}, {}])).await.unwrap();
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    restart_after(&mut cluster, "UPDATE jobs SET record = '' WHERE id = 1").await;
    assert_eq!(cluster.ids("all=true").await, ids);
    let job = cluster.job(ids[0]).await.summary;
    assert_eq!(
        (job.state, job.message.unwrap().as_str()),
        (JobState::Succeeded, "its stored record cannot be read")
    );
}

#[tokio::test]
async fn a_restart_reads_no_attempt_of_a_finished_task() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 6, "retries": 1})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let (running, failing) = (agent.started().await.attempt, agent.started().await.attempt);
    agent.exit(failing, 1).await;
    for _ in 0..5 {
        agent.run_one().await;
    }
    restart_after(&mut cluster, "UPDATE attempts SET record = '' WHERE task > 0").await;

    let mut agent = Agent::join(&cluster, Hello { running: vec![running], ..hello("n1", 2) }).await;
    assert!(agent.is_idle().await);
    agent.exit(running, 0).await;
    assert_eq!(cluster.until(id, JobState::Succeeded).await.counts.succeeded, 6);
    eventually(async || cluster.attention().await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_term_that_began_at_a_wrong_date_leaves_no_mark_on_the_next() {
    const YEAR: u64 = 365 * 24 * 3_600_000;
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    let began = cluster.job(id).await.summary.submitted;
    cluster.stop().await;

    // As if the task had been started in a term that was a year ahead.
    let store = Store::open(&cluster.store).await.unwrap();
    let lease = eventually(async || store.lease(began).await.unwrap()).await;
    let ahead = began + Span::from_milliseconds(YEAR);
    let counters =
        Counters { time: ahead, certain_time: Some(began), ..store.counters().await.unwrap() };
    let mut changes = Changes { counters, ..Changes::default() };
    let mut record = store.attempts(id, None, (0, 0), 1).await.unwrap().remove(0);
    let holding = Holding { queue: "default".into(), user: "root".into(), cpu: 1000, gpu: 0 };
    changes.usage.end(record.details.started, holding.clone());
    changes.usage.begin(ahead, holding);
    record.details.started = ahead;
    changes.attempts.insert(attempt, record);
    lease.commit(&changes).await.unwrap();
    lease.release().await;
    store.close().await;

    cluster.restart().await;
    let mut agent = Agent::join(&cluster, Hello { running: vec![attempt], ..hello("n1", 1) }).await;
    agent.exit(attempt, 0).await;
    let attempt = cluster.job(id).await.attempts.remove(0);
    let ran = attempt.ended.unwrap() - attempt.started;
    assert!(attempt.ended.unwrap() - began < Span::from_seconds(3600), "{attempt:?}");
    let usage = cluster.get::<Page<QueueUsage>>("/usage").await.unwrap().items;
    let charged = usage.first().map_or(0.0, |usage| usage.cpu_hours * 3_600_000.0);
    assert!(charged >= ran.milliseconds() as f64 - 1.0 && charged < 3_600_000.0, "{usage:?}");
}
