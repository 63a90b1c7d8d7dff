//! What one job and one user may take of the server.

use allot_model::api::ErrorCode;
use allot_model::{DryRun, JobState};
use serde_json::{Map, Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::Cluster;
use crate::restarts::execute;

fn hosts(count: u32) -> Value {
    json!({"host": Vec::from_iter((0..count).map(|index| format!("n{index}")))})
}

#[tokio::test]
async fn a_job_that_takes_too_much_memory_is_refused_with_the_cause() {
    let cluster = Cluster::start().await;
    let jobs = json!([{"command": ["a"]}, {"command": ["a"], "selector": hosts(40_000)}]);
    let refusal = cluster.try_submit(jobs.clone()).await.unwrap_err();
    assert_eq!((refusal.code, refusal.path.as_deref()), (ErrorCode::Invalid, Some("jobs[1]")));
    assert!(refusal.message.starts_with("would take 6 MiB of the server's memory"), "{refusal}");
    let dry_run = cluster.post::<Vec<DryRun>>("/jobs/dry-run", json!({"jobs": jobs})).await;
    assert_eq!(dry_run, Err(refusal));
    assert_eq!(cluster.ids("all=true").await, []);
    cluster.submit(json!({"selector": hosts(25_000)})).await;
}

#[tokio::test]
async fn a_stored_job_is_restored_whatever_its_size() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tolerate": ["marker"]})).await;
    cluster.stop().await;
    let taints = vec![r#""t""#; 40_000].join(",");
    let grow = format!(r#"UPDATE launches SET record = replace(record, '"marker"', '{taints}')"#);
    execute(&cluster, grow.leak()).await;
    cluster.restart().await;
    assert_eq!(cluster.job(id).await.spec.tolerate.len(), 40_000);
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    cluster.until(id, JobState::Succeeded).await;
}

#[tokio::test]
async fn jobs_that_together_take_too_much_memory_are_refused_whole() {
    let cluster = Cluster::start().await;
    // Each group counts the job's resources again, so a short request is large in memory.
    let resources = Map::from_iter((0..64).map(|index| (format!("r{index:0252}"), json!(1))));
    let groups = Vec::from_iter((0..64).map(|index| json!({"name": format!("g{index}")})));
    let job = |most: u32| json!({"resources": resources, "groups": groups, "max_per_node": most});
    let refusal = cluster.try_submit((1..=700).map(job).collect()).await.unwrap_err();
    assert_eq!(refusal.code, ErrorCode::LimitReached, "{refusal}");
    assert!(refusal.message.starts_with("a user's unfinished jobs may take 1024 MiB"));
    assert_eq!(cluster.ids("all=true").await, []);
}
