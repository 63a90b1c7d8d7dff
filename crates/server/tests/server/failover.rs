//! Several servers on one PostgreSQL. `.ci/postgres` starts one and runs these.

use allot_model::JobState;
use allot_model::api::ErrorCode;
use allot_model::protocol::Hello;
use allot_server::Server;
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Client, Cluster, eventually};
use crate::restarts::execute;

async fn standby(cluster: &Cluster) -> (Server, Client) {
    let server = Server::start(cluster.options()).await.unwrap();
    let client = Client::new(&server.url(), &cluster.token);
    let refusal = client.get::<Value>("/jobs").await.unwrap_err();
    assert_eq!(refusal.message, "this server stands by while another leads");
    (server, client)
}

#[tokio::test]
#[ignore = "needs ALLOT_TEST_POSTGRES"]
async fn a_standby_takes_over_and_restarts_no_task() {
    let mut cluster = Cluster::start().await;
    let (_server, next) = standby(&cluster).await;
    let id = cluster.submit(json!({})).await;
    let (mut agent, before) = Agent::try_join(&cluster, hello("n1", 1)).await.unwrap();
    let attempt = agent.started().await.attempt;

    cluster.stop().await;
    eventually(async || next.get::<Value>("/jobs").await.ok()).await;
    let back = Hello { running: vec![attempt], ..hello("n1", 1) };
    let (mut agent, after) = Agent::try_join(&next, back).await.unwrap();
    assert!(after.epoch > before.epoch);
    agent.exit(attempt, 0).await;
    let job = next.job(id).await;
    assert_eq!((job.summary.state, job.attempts.len()), (JobState::Succeeded, 1));
}

#[tokio::test]
#[ignore = "needs ALLOT_TEST_POSTGRES"]
async fn a_leader_that_has_been_replaced_unawares_stores_nothing() {
    let cluster = Cluster::start().await;
    execute(&cluster, "UPDATE cluster SET epoch = epoch + 1, leased_until = 2 * leased_until")
        .await;
    assert_eq!(cluster.try_submit(json!([{}])).await.unwrap_err().code, ErrorCode::Unavailable);
    standby(&cluster).await.0.shutdown().await;

    execute(&cluster, "UPDATE cluster SET leased_until = 0").await;
    eventually(async || cluster.get::<Value>("/jobs").await.ok()).await;
    assert_eq!(cluster.ids("all=true").await, []);
}
