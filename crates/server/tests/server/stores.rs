//! What a client and a monitor see of a store that is lost or held up, and of the longest names.

use allot_model::JobState;
use allot_model::api::{ErrorCode, Page, QueueUsage, Submitted};
use allot_model::protocol::Hello;
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Cluster, eventually};
use crate::restarts::execute;

/// Waits until `/healthz` fails for this cause.
pub(crate) async fn until_unhealthy(cluster: &Cluster, cause: &str) {
    eventually(async || {
        let health = cluster.http.get(format!("{}/healthz", cluster.url)).send().await.unwrap();
        (health.status() == 503 && health.text().await.unwrap().contains(cause)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn an_idle_server_says_that_its_file_is_gone() {
    let mut cluster = Cluster::start().await;
    let store = cluster.folder.path().join("store.db");
    cluster.restart_with(|options| options.store = store.display().to_string()).await;
    std::fs::remove_file(store).unwrap();
    until_unhealthy(&cluster, "store.db has been deleted").await;
    assert_eq!(cluster.try_submit(json!([{}])).await.unwrap_err().code, ErrorCode::Unavailable);
}

#[tokio::test]
async fn an_idle_server_says_that_its_jobs_are_gone_and_goes_on_once_they_are_back() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    execute(&cluster, "CREATE TABLE saved AS SELECT * FROM jobs; DELETE FROM jobs").await;
    until_unhealthy(&cluster, "cannot use the store: its table `jobs` has been emptied").await;

    execute(&cluster, "INSERT INTO jobs SELECT * FROM saved").await;
    eventually(async || cluster.get::<Value>("/jobs").await.ok()).await;
    assert_eq!(Agent::join(&cluster, hello("n1", 1)).await.run_one().await.job, id);
}

#[tokio::test]
async fn the_longest_names_and_zero_bytes_are_stored() {
    // Of hashes, since PostgreSQL would compress a repeated letter to fit its indexes.
    let name = |seed: u8| {
        let hash = |part| ring::digest::digest(&ring::digest::SHA512, &[seed, part]);
        let bytes = (0..4).flat_map(|part| hash(part).as_ref().to_vec());
        String::from_iter(bytes.take(253).map(|byte| char::from(b'a' + byte % 26)))
    };
    let rules = json!({"placement_rules": [{"queue": "$requested", "create": true}]});
    let mut cluster = Cluster::with_config(rules).await;
    let queue = Vec::from_iter((0..16).map(name)).join(".");
    let job = json!({"name": name(16), "queue": queue, "command": ["a"]});
    let request = json!({"jobs": [job], "idempotency_key": name(17)[..128]});
    let submitted: Submitted = cluster.user(&name(18)).await.post("/jobs", request).await.unwrap();

    let mut agent =
        Agent::join(&cluster, Hello { host: "a\0b".into(), ..hello(&name(19), 1) }).await;
    let attempt = agent.started().await.attempt;
    let used = async || cluster.get::<Page<QueueUsage>>("/usage").await.unwrap().items.pop();
    assert_eq!(*eventually(used).await.queue, queue);
    agent.exit(attempt, 0).await;
    cluster.restart().await;
    assert_eq!(cluster.state(submitted.jobs[0].id).await, JobState::Succeeded);
    assert_eq!(cluster.ids("all=true&search=%00&name=%00&user=%00").await, []);
}
