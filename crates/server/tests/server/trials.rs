//! Starts in reserved room.

use allot_model::api::{Attempt, Explanation};
use allot_model::protocol::{Hello, Interruption};
use allot_model::{AttemptId, EvictionReason, JobId};
use serde_json::json;

use crate::agent::{Agent, hello, interrupted};
use crate::cluster::{Client, Cluster, eventually};
use crate::monitoring::until_metric;

/// A node of two CPUs is reserved for the job `large`, and runs an ordinary attempt and a trial.
struct Scene {
    cluster: Cluster,
    /// A node that is away has no slot in which a trial could be promoted.
    _agent: Agent,
    large: JobId,
    ordinary: AttemptId,
    trial: AttemptId,
}

impl Scene {
    async fn new(order: &str) -> Self {
        let scheduling = json!({"backfill": "evictable", "reservation_delay": 0});
        let queues = json!([{"name": "default", "order": order}]);
        let cluster =
            Cluster::with_config(json!({"scheduling": scheduling, "queues": queues})).await;
        let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
        cluster.submit(json!({})).await;
        let ordinary = agent.started().await.attempt;
        // By its time limit, the second has more work than the first.
        let jobs = json!([{"resources": {"cpu": 2}, "time_limit": "1m"}, {"time_limit": "1h"}]);
        let large = cluster.try_submit(jobs).await.unwrap()[0];
        let trial = agent.started().await.attempt;
        assert!(first_attempt(&cluster, trial).await.on_trial);
        until_metric(&cluster, "allot_trials_started_total 1").await;
        Self { cluster, _agent: agent, large, ordinary, trial }
    }

    async fn replace_server(&mut self, running: Vec<AttemptId>) -> Agent {
        self.cluster.replace_server().await;
        Agent::join(&self.cluster, Hello { running, ..hello("n1", 2) }).await
    }
}

async fn first_attempt(client: &Client, id: AttemptId) -> Attempt {
    client.job(id.job).await.attempts.remove(0)
}

#[tokio::test]
async fn a_trial_outlives_its_server_and_so_does_its_loss() {
    let mut scene = Scene::new("fifo").await;
    let Scene { large, ordinary, trial, .. } = scene;
    let mut agent = scene.replace_server(vec![ordinary, trial]).await;
    assert!(agent.is_idle().await);
    assert!(first_attempt(&scene.cluster, trial).await.on_trial);
    agent.exit(ordinary, 0).await;
    assert_eq!(agent.stopped().await.0, trial);
    agent.end(interrupted(trial, Interruption::Stopped)).await;
    let started = agent.started().await.attempt;
    assert_eq!(started.job, large);

    let eviction = first_attempt(&scene.cluster, trial).await.eviction.unwrap();
    assert_eq!((eviction.job, eviction.reason), (Some(large), EvictionReason::Backfill));
    let worded = first_attempt(&scene.cluster.of_first_release(), trial).await;
    let remark = format!("evicted from a trial, to make room for job {large} of queue default");
    assert_eq!((worded.eviction, worded.message), (None, Some(remark)));
    until_metric(&scene.cluster, r#"allot_evictions_total{queue="default",reason="backfill"} 1"#)
        .await;

    // The node is reserved again, for a job that goes before the loser.
    scene.cluster.replace_server().await;
    let small = json!({"priority": 2});
    let large = json!({"priority": 1, "resources": {"cpu": 2}});
    let small = scene.cluster.try_submit(json!([small, large])).await.unwrap()[0];
    let mut agent =
        Agent::join(&scene.cluster, Hello { running: vec![started], ..hello("n1", 2) }).await;
    agent.exit(started, 0).await;
    assert_eq!(agent.started().await.attempt.job, small);
    let why: Explanation = scene.cluster.get(&format!("/jobs/{}/why", trial.job)).await.unwrap();
    assert!(json!(why).to_string().contains("it has lost a trial after"), "{why:#?}");
}

#[tokio::test]
async fn a_trial_that_has_earned_its_place_still_delays_no_reservation_after_a_restart() {
    let mut scene = Scene::new("short").await;
    let Scene { ordinary, trial, .. } = scene;
    let mut agent = scene.replace_server(vec![ordinary, trial]).await;
    assert!(agent.is_idle().await);
    assert!(first_attempt(&scene.cluster, trial).await.on_trial);
}

#[tokio::test]
async fn a_promotion_outlives_its_server() {
    let mut scene = Scene::new("fifo").await;
    let Scene { large, ordinary, trial, .. } = scene;
    scene.cluster.act(&format!("/jobs/{large}/cancel")).await;
    eventually(async || (!first_attempt(&scene.cluster, trial).await.on_trial).then_some(())).await;

    let mut agent = scene.replace_server(vec![ordinary, trial]).await;
    scene.cluster.submit(json!({"resources": {"cpu": 2}})).await;
    agent.exit(ordinary, 0).await;
    assert!(agent.is_idle().await);
    assert_eq!(first_attempt(&scene.cluster, trial).await.eviction, None);
}
