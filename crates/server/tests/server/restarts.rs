//! What outlives the server, and a store that fails.

use allot_model::api::{ErrorCode, Job};
use allot_model::protocol::{Exit, Hello, Interruption};
use allot_model::{Config, JobState, ReasonCode, Span};
use allot_server::Server;
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, ConnectOptions, Connection};

use crate::agent::{Agent, ended, hello, interrupted};
use crate::cluster::{Cluster, eventually, parse};
use crate::scheduling::owner_and_guest;

#[tokio::test]
async fn a_restart_brings_everything_back_and_runs_nothing_twice() {
    let config = json!({"queues": [{"name": "default", "weight": 3}]});
    let mut cluster = Cluster::with_config(config.clone()).await;
    let token = cluster.token.clone();
    let ids =
        cluster.try_submit(json!([{"name": "a", "tasks": 4}, {"after": ["a"]}])).await.unwrap();
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    agent.run_one().await;
    let (running, finished) = (agent.started().await.attempt, agent.started().await.attempt);
    let before = cluster.job(ids[0]).await;

    cluster.restart().await;
    assert_eq!(cluster.token, token);
    assert_eq!(cluster.get::<Config>("/config").await.unwrap(), parse(config));
    let after = cluster.job(ids[0]).await;
    let unexplained = |mut job: Job| (job.summary.reason.take().is_some(), job);
    assert_eq!(unexplained(after), unexplained(before));

    let ended = vec![ended(finished, Exit::Code(0))];
    let mut agent =
        Agent::join(&cluster, Hello { running: vec![running], ended, ..hello("n1", 2) }).await;
    assert_eq!(agent.run_one().await.task, 3);
    assert!(agent.is_idle().await);
    agent.exit(running, 0).await;
    assert_eq!(agent.run_one().await.job, ids[1]);
    assert_eq!(cluster.job(ids[0]).await.attempts.len(), 4);
}

#[tokio::test]
async fn retries_used_and_dependencies_met_are_remembered() {
    let mut cluster = Cluster::start().await;
    let jobs = json!([{"name": "a"}, {"after": ["a"], "retries": 1}]);
    let id = cluster.try_submit(jobs).await.unwrap()[1];
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    agent.run_one().await;
    let first = agent.started().await.attempt;
    agent.exit(first, 1).await;
    agent.started().await;

    cluster.restart().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let third = agent.started().await.attempt;
    agent.exit(third, 1).await;
    assert_eq!((third.attempt, cluster.state(id).await), (3, JobState::Failed));
}

#[tokio::test]
async fn a_claim_survives_a_restart() {
    let mut cluster = Cluster::with_config(owner_and_guest()).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    cluster.submit(json!({"queue": "guest", "tasks": 2})).await;
    let victim = agent.started().await.attempt;
    let owner = cluster.submit(json!({"queue": "owner"})).await;
    agent.stopped().await;

    cluster.restart().await;
    assert_eq!(cluster.nodes().await[0].status.claimed_for, [owner]);
    let mut agent = Agent::join(&cluster, Hello { running: vec![victim], ..hello("n1", 1) }).await;
    assert_eq!(agent.stopped().await.0, victim);
    assert_eq!(cluster.job(owner).await.summary.reason, Some(ReasonCode::WaitingForEviction));
    agent.end(interrupted(victim, Interruption::Stopped)).await;
    assert_eq!(agent.started().await.attempt.job, owner);
}

#[tokio::test]
async fn a_cancelled_job_still_holds_its_room_after_a_restart() {
    let mut cluster = Cluster::start().await;
    let ids = cluster.try_submit(json!([{"tasks": 2}, {}])).await.unwrap();
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;
    cluster.act(&format!("/jobs/{}/cancel", ids[0])).await;

    cluster.restart().await;
    let mut agent = Agent::join(&cluster, Hello { running: vec![attempt], ..hello("n1", 1) }).await;
    assert_eq!(agent.stopped().await.0, attempt);
    assert!(agent.is_idle().await);
    agent.end(interrupted(attempt, Interruption::Stopped)).await;
    assert_eq!(agent.started().await.attempt.job, ids[1]);
}

#[tokio::test]
async fn a_million_tasks_are_stored_as_one_job_and_an_environment_once() {
    let cluster = Cluster::start().await;
    for tasks in [1, 1_000_000] {
        let request =
            json!({"jobs": [{"command": ["a"], "tasks": tasks}], "environment": {"A": "1"}});
        cluster.post::<serde_json::Value>("/jobs", request).await.unwrap();
    }
    let count = "SELECT (SELECT count(*) FROM jobs), (SELECT count(*) FROM attempts), \
        (SELECT count(*) FROM environments)";
    let rows = sqlx::query_as(count).fetch_one(&mut connect(&cluster).await).await.unwrap();
    assert_eq!((2i64, 0i64, 1i64), rows);
}

#[tokio::test]
async fn retention_leaves_no_row_behind() {
    let mut cluster = Cluster::start().await;
    let request = json!({"jobs": [{"command": ["a"]}], "idempotency_key": "k"});
    cluster.post::<serde_json::Value>("/jobs", request).await.unwrap();
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    let count = "SELECT count(*) FROM (SELECT record FROM jobs \
        UNION ALL SELECT record FROM launches UNION ALL SELECT record FROM environments \
        UNION ALL SELECT record FROM attempts UNION ALL SELECT record FROM receipts) AS records";
    let rows = async |cluster: &Cluster| -> i64 {
        sqlx::query_scalar(count).fetch_one(&mut connect(cluster).await).await.unwrap()
    };
    assert_eq!(rows(&cluster).await, 5);
    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    eventually(async || (rows(&cluster).await == 0).then_some(())).await;
}

#[tokio::test]
async fn a_store_that_fails_refuses_new_work_and_the_server_recovers_by_itself() {
    let cluster = Cluster::start().await;
    let kept = cluster.submit(json!({})).await;
    let attempt = Agent::join(&cluster, hello("n1", 1)).await.started().await.attempt;

    execute(&cluster, "ALTER TABLE launches RENAME TO hidden").await;
    let error = cluster.try_submit(json!([{}])).await.unwrap_err();
    assert_eq!(error.code, ErrorCode::Unavailable);
    assert!(error.message.starts_with("the store cannot be written"), "{error}");

    execute(&cluster, "ALTER TABLE hidden RENAME TO launches").await;
    eventually(async || cluster.get::<Job>(&format!("/jobs/{kept}")).await.ok()).await;
    assert_eq!(cluster.ids("all=true").await, [kept]);
    let mut agent = Agent::join(&cluster, Hello { running: vec![attempt], ..hello("n1", 1) }).await;
    agent.exit(attempt, 0).await;
    assert_eq!(cluster.state(kept).await, JobState::Succeeded);
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused_by_name() {
    let mut cluster = Cluster::start().await;
    cluster.stop().await;
    execute(&cluster, "INSERT INTO versions VALUES (999, '9.1.0')").await;
    let error = Server::start(cluster.options()).await.err().unwrap();
    assert!(error.to_string().contains("written by allot 9.1.0"), "{error}");
}

#[tokio::test]
async fn a_backup_of_a_store_in_use_brings_the_cluster_back() {
    let mut cluster = Cluster::start().await;
    let (store, copy) =
        (cluster.folder.path().join("store.db"), cluster.folder.path().join("copy.db"));
    cluster.restart_with(|options| options.store = store.display().to_string()).await;
    let saved = cluster.submit(json!({})).await;
    allot_server::backup(store.to_str().unwrap(), &copy).await.unwrap();
    cluster.submit(json!({})).await;

    cluster.restart_with(|options| options.store = copy.display().to_string()).await;
    assert_eq!(cluster.ids("all=true").await, [saved]);
    assert_eq!(Agent::join(&cluster, hello("n1", 1)).await.run_one().await.job, saved);
}

pub(crate) async fn execute(cluster: &Cluster, statement: &'static str) {
    sqlx::raw_sql(statement).execute(&mut connect(cluster).await).await.unwrap();
}

/// The number of rows that `FROM rows` gives.
pub(crate) async fn count(cluster: &Cluster, rows: &str) -> i64 {
    let query = sqlx::AssertSqlSafe(format!("SELECT COUNT(*) FROM {rows}"));
    sqlx::query_scalar(query).fetch_one(&mut connect(cluster).await).await.unwrap()
}

async fn connect(cluster: &Cluster) -> AnyConnection {
    let url = if cluster.store.contains("://") {
        cluster.store.clone()
    } else {
        SqliteConnectOptions::new().filename(&cluster.store).to_url_lossy().into()
    };
    sqlx::any::install_default_drivers();
    AnyConnection::connect(&url).await.unwrap()
}
