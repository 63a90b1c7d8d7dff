//! What one job and one user may take of the server.

use allot_model::api::{ErrorCode, JobSummary, PREFIX, Page, Submitted};
use allot_model::{DryRun, JobState, ReasonCode};
use futures_util::future::join_all;
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::{Cluster, eventually};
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

#[tokio::test]
async fn a_repeated_submission_gets_the_warnings_of_the_first() {
    let mut cluster = Cluster::start().await;
    let _agent = Agent::join(&cluster, hello("n1", 1)).await;
    let job = |cpus: u32| json!({"command": ["a"], "resources": {"cpu": cpus}});
    let request = json!({"jobs": [job(1), job(2)], "idempotency_key": "k"});
    let first: Submitted = cluster.post("/jobs", request.clone()).await.unwrap();
    assert_eq!(Vec::from_iter(first.jobs.iter().map(|job| job.warnings.len())), [0, 1]);
    cluster.restart().await;
    assert_eq!(cluster.post("/jobs", request).await, Ok(first));
}

#[tokio::test]
async fn each_job_of_a_long_listing_has_its_own_reason() {
    let cluster = Cluster::start().await;
    let _agent = Agent::join(&cluster, hello("n1", 1)).await;
    let job = |index| match index % 3 {
        0 => json!({"selector": {"rack": "none"}}),
        _ => json!({"after": ["1"]}),
    };
    cluster.submit(job(0)).await;
    cluster.try_submit((1..100).map(job).collect()).await.unwrap();
    let page: Page<JobSummary> = cluster.get("/jobs").await.unwrap();
    let expected = [ReasonCode::NoMatchingNode, ReasonCode::Dependency, ReasonCode::Dependency];
    let expected = expected.into_iter().map(Some).cycle().take(100);
    assert_eq!(Vec::from_iter(page.items.iter().map(|job| job.reason)), Vec::from_iter(expected));
}

#[tokio::test]
async fn the_metrics_count_how_long_the_scheduler_is_held() {
    let cluster = Cluster::start().await;
    let stretches = async |by: &str| {
        let answer = cluster.http.get(format!("{}/metrics", cluster.url)).send().await.unwrap();
        let (text, name) = (
            answer.text().await.unwrap(),
            format!("allot_scheduler_held_seconds_count{{by=\"{by}\"}} "),
        );
        text.lines().find_map(|line| line.strip_prefix(&name)).unwrap().parse::<u64>().unwrap()
    };
    let before = [stretches("changes").await, stretches("reads").await];
    cluster.job(cluster.submit(json!({})).await).await;
    assert!(stretches("changes").await > before[0] && stretches("reads").await > before[1]);
}

#[tokio::test]
async fn a_flood_of_costly_reads_is_told_when_to_ask_again() {
    let cluster = Cluster::start().await;
    let (ada, body) =
        (cluster.user("ada").await, json!({"jobs": vec![json!({"command": ["a"]}); 100]}));
    let refusal = eventually(async || {
        let flood = (0..20).map(|_| ada.request(Method::POST, "/jobs/dry-run").json(&body).send());
        join_all(flood).await.into_iter().flatten().find(|answer| !answer.status().is_success())
    });
    let refusal = refusal.await;
    assert_eq!(refusal.status(), StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(refusal.headers()["retry-after"], "1");

    let document: Value = cluster.get("/openapi.json").await.unwrap();
    let is_limited = |route: &Value| {
        let mut methods = route.as_object().unwrap().values();
        methods.any(|method| method["responses"]["429"]["headers"]["Retry-After"].is_object())
    };
    let routes = document["paths"].as_object().unwrap().iter();
    let mut limited: Vec<_> = routes
        .filter(|(_, route)| is_limited(route))
        .map(|(path, _)| path.trim_start_matches(PREFIX))
        .collect();
    limited.sort_unstable();
    assert_eq!(
        limited,
        [
            "/config/dry-run",
            "/jobs",
            "/jobs/change",
            "/jobs/details",
            "/jobs/dry-run",
            "/jobs/{id}/measures",
            "/jobs/{id}/why"
        ]
    );
}
