//! Whose rights a retry has.

use allot_model::JobId;
use allot_model::api::{Changed, ErrorCode};
use serde_json::{Value, json};

use crate::cluster::{Client, Cluster};

async fn change(by: &Client, request: Value) -> Result<JobId, ErrorCode> {
    let Changed { jobs, refused } = by.post("/jobs/change", request).await.unwrap();
    jobs.first().map(|job| job.id).ok_or_else(|| refused[0].error.code)
}

#[tokio::test]
async fn a_cancel_and_a_retry_do_not_get_round_an_admins_hold() {
    let cluster = Cluster::start().await;
    let ada = cluster.user("ada").await;
    for tasks in [Value::Null, json!("0")] {
        let job = ada.submit(json!({"tasks": 2})).await;
        let of_tasks = |name| json!({"change": name, "jobs": [job], "tasks": tasks});
        let of_job = |name| json!({"change": name, "jobs": [job]});
        change(&cluster, of_tasks("hold")).await.unwrap();
        change(&ada, of_tasks("cancel")).await.unwrap();
        if !tasks.is_null() {
            change(&ada, of_job("cancel")).await.unwrap();
        }
        assert_eq!(change(&ada, of_job("retry")).await, Err(ErrorCode::Forbidden));

        let new = change(&cluster, of_job("retry")).await.unwrap();
        for (by, name) in
            [(&*cluster, "hold"), (&*cluster, "release"), (&ada, "cancel"), (&ada, "retry")]
        {
            change(by, json!({"change": name, "jobs": [new]})).await.unwrap();
        }
    }
}

#[tokio::test]
async fn an_admins_retry_has_the_rights_of_the_jobs_owner() {
    let cluster = Cluster::start().await;
    let job = cluster.user("ada").await.submit(json!({})).await;
    let own = cluster.submit(json!({})).await;
    change(&cluster, json!({"change": "cancel", "jobs": [job, own]})).await.unwrap();
    let retry = async |job| change(&cluster, json!({"change": "retry", "jobs": [job]})).await;
    assert!(!cluster.job(retry(job).await.unwrap()).await.by_admin);

    let config = json!({"queues": [{"name": "default", "submitters": ["bob"]}]});
    cluster.call(reqwest::Method::PUT, "/config", Some(config)).await.unwrap();
    assert_eq!(retry(job).await, Err(ErrorCode::Forbidden));
    assert!(cluster.job(retry(own).await.unwrap()).await.by_admin);
}
