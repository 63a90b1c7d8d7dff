//! Measures a large cluster. `docs/performance.md` has the command and the figures.

use std::time::{Duration, Instant};

use allot_model::api::Page;
use allot_model::{JobId, QueueStatus};
use serde_json::{Value, json};

use crate::agent::{Agent, hello};
use crate::cluster::Cluster;

const AGENTS: u64 = 1000;
const USERS: u64 = 10;
const JOBS_PER_REQUEST: u64 = 10_000;
const READS: u64 = 200;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement, for a release build"]
async fn a_thousand_agents_and_a_million_waiting_jobs() {
    let waiting = std::env::var("ALLOT_TEST_JOBS").map_or(1_000_000, |jobs| jobs.parse().unwrap());
    let queues: Vec<_> = (0..USERS).map(|team| json!({"name": format!("team{team}")})).collect();
    let config = json!({"scheduling": {"node_timeout": "1d"}, "queues": queues});
    let mut cluster = Cluster::with_config(config).await;

    cluster.try_submit(json!([{"queue": "team0", "tasks": 8 * AGENTS}])).await.unwrap();
    let mut agents = Vec::new();
    for index in 0..AGENTS {
        agents.push(Agent::join(&cluster, hello(&format!("n{index}"), 8)).await);
    }
    println!("memory before the jobs: {}", memory("VmRSS:"));
    let began = Instant::now();
    for request in 0..waiting / JOBS_PER_REQUEST {
        let team = format!("team{}", request % USERS);
        let job = |seed: u64| {
            let resources = json!({"cpu": 1 + seed % 4});
            json!({"command": ["python", "train.py", seed.to_string()], "queue": team, "resources": resources})
        };
        cluster
            .user(&team)
            .await
            .try_submit((0..JOBS_PER_REQUEST).map(job).collect())
            .await
            .unwrap();
    }
    println!("submitted {waiting} jobs in {:.1?}", began.elapsed());

    for route in
        ["/jobs/ID", "/jobs/ID/why", "/jobs?limit=100&page=ID", "/queues", "/nodes", "/overview"]
    {
        let mut times = Vec::new();
        for read in 0..READS {
            let id = JobId(1 + read * waiting / READS).to_string();
            let began = Instant::now();
            let answer = cluster.call(reqwest::Method::GET, &route.replace("ID", &id), None).await;
            answer.unwrap().bytes().await.unwrap();
            times.push(began.elapsed());
        }
        println!("{route}: p99 {:.1?}", percentile(times, 99));
    }
    println!("peak memory: {}", memory("VmHWM:"));

    let began = Instant::now();
    cluster.restart().await;
    cluster.get::<Value>("/jobs?limit=1").await.unwrap();
    println!("restarted in {:.1?}", began.elapsed());
    let queues = cluster.get::<Page<QueueStatus>>("/queues").await.unwrap().items;
    let count = |tasks: fn(&QueueStatus) -> u64| queues.iter().map(tasks).sum::<u64>();
    assert_eq!(count(|queue| queue.waiting_tasks), waiting);
    assert_eq!(count(|queue| queue.running_tasks), 8 * AGENTS);
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[times.len() * percent / 100]
}

/// Of this process, so with the stand-ins and the client.
fn memory(key: &str) -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().to_owned()
}
