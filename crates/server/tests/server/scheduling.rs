//! The engine's decisions, as agents and clients meet them.

use allot_model::api::{AttemptState, ErrorCode, Explanation, JobSummary};
use allot_model::protocol::{Hello, Interruption, Order, Report, Slots};
use allot_model::{Config, EvictionReason, JobState, ReasonCode};
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, hello, interrupted};
use crate::cluster::Cluster;

/// `owner` is guaranteed the one CPU that the tests' node has.
pub(crate) fn owner_and_guest() -> Value {
    let queues = json!([{"name": "owner", "guaranteed": {"cpu": 1}}, {"name": "guest"}]);
    json!({"scheduling": {"preemption_delay": 0, "grace_period": "1h"}, "queues": queues})
}

#[tokio::test]
async fn work_starts_on_the_first_slot_that_is_ready() {
    let cluster = Cluster::start().await;
    let mut slow = hello("n1", 4);
    slow.slots.ready = 0;
    let mut agent = Agent::join(&cluster, slow).await;
    let id = cluster.submit(json!({"tasks": 4})).await;
    assert_eq!(cluster.job(id).await.summary.reason, Some(ReasonCode::NoReadySlot));
    agent.report(Report::Slots(Slots { ready: 1, ..Slots::default() })).await;
    agent.started().await;
    assert!(agent.is_idle().await);
}

#[tokio::test]
async fn a_victim_shows_who_evicted_it_and_why() {
    let cluster = Cluster::with_config(owner_and_guest()).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let guest = cluster.submit(json!({"queue": "guest"})).await;
    let victim = agent.started().await.attempt;
    let owner = cluster.submit(json!({"queue": "owner", "name": "urgent"})).await;
    assert_eq!(agent.stopped().await.0, victim);
    assert_eq!(cluster.job(owner).await.summary.reason, Some(ReasonCode::WaitingForEviction));

    agent.end(interrupted(victim, Interruption::Stopped)).await;
    let claimant = agent.started().await.attempt;
    let why: Explanation = cluster.get(&format!("/jobs/{guest}/why")).await.unwrap();
    assert_eq!((why.state, why.evicted[0].state), (JobState::Pending, AttemptState::Evicted));
    let eviction = why.evicted[0].eviction.as_ref().unwrap();
    assert_eq!((eviction.job, &*eviction.name), (Some(claimant.job), "urgent"));
    assert_eq!(eviction.reason, EvictionReason::Guarantee);

    agent.exit(claimant, 0).await;
    assert_eq!(agent.run_one().await.attempt, 2);
}

#[tokio::test]
async fn a_gang_learns_its_peers_and_restarts_together() {
    let cluster = Cluster::start().await;
    let mut one = Agent::join(&cluster, hello("n1", 1)).await;
    let groups = json!([{"name": "chief", "command": ["lead"]}, {"name": "worker", "resources": {"cpu": 2}}]);
    let id = cluster.submit(json!({"gang": true, "groups": groups, "retries": 1})).await;
    assert!(one.is_idle().await);

    let mut two = Agent::join(&cluster, hello("n2", 2)).await;
    let (chief, worker) = (one.started().await, two.started().await);
    assert_eq!((chief.group.as_deref(), &*chief.command[0]), (Some("chief"), "lead"));
    assert_eq!((worker.resources.get("cpu"), &*worker.command[0]), (Some(2000), "/bin/work"));
    assert_eq!(chief.gang, worker.gang);
    let hosts: Vec<_> = chief.gang.unwrap().peers.iter().map(|peers| peers.host.clone()).collect();
    assert_eq!(hosts, ["n1.example", "n2.example"]);

    for is_last in [false, true] {
        let mut attempts = (chief.attempt, worker.attempt);
        if is_last {
            attempts = (one.started().await.attempt, two.started().await.attempt);
        }
        two.exit(attempts.1, 7).await;
        assert_eq!(one.stopped().await.0, attempts.0);
        assert!(two.is_idle().await);
        one.end(interrupted(attempts.0, Interruption::Stopped)).await;
    }
    assert_eq!(cluster.until(id, JobState::Failed).await.exit_status, Some(7));
}

#[tokio::test]
async fn a_task_that_has_finished_keeps_its_rank_when_the_rest_of_its_gang_restarts() {
    let mut cluster = Cluster::start().await;
    cluster.submit(json!({"gang": true, "tasks": 2})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let (first, second) = (agent.started().await, agent.started().await);
    agent.exit(first.attempt, 0).await;

    cluster.restart().await;
    let again = Agent::join(&cluster, hello("n1", 2)).await.started().await;
    assert_eq!((again.attempt.task, again.gang), (1, second.gang));
}

#[tokio::test]
async fn a_job_grows_and_shrinks_and_keeps_its_size_over_a_restart() {
    let mut cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 4)).await;
    let id = cluster.submit(json!({})).await;
    let first = agent.started().await.attempt;
    let route = format!("/jobs/{id}/scale");
    let grown: JobSummary = cluster.post(&route, json!({"tasks": 3})).await.unwrap();
    let (second, third) = (agent.started().await, agent.started().await);
    assert_eq!((grown.tasks, third.tasks), (3, 3));
    cluster.post::<JobSummary>(&route, json!({"tasks": 2})).await.unwrap();
    assert_eq!(agent.stopped().await.0, third.attempt);
    agent.end(interrupted(third.attempt, Interruption::Stopped)).await;

    cluster.restart().await;
    let mut back = hello("n1", 4);
    back.running = vec![first, second.attempt];
    let mut agent = Agent::join(&cluster, back).await;
    agent.exit(first, 0).await;
    agent.exit(second.attempt, 0).await;
    assert_eq!(cluster.state(id).await, JobState::Succeeded);
    let late = cluster.post::<JobSummary>(&route, json!({"tasks": 5})).await.unwrap_err();
    assert_eq!(late.code, ErrorCode::Conflict);
}

#[tokio::test]
async fn a_configuration_applies_at_once_and_a_bad_one_not_at_all() {
    let limited = |cpus: u32| json!({"queues": [{"name": "default", "max": {"cpu": cpus}}]});
    let cluster = Cluster::with_config(limited(1)).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    agent.started().await;
    assert_eq!(cluster.job(id).await.summary.reason, Some(ReasonCode::QueueMax));

    let twice = json!({"queues": [{"name": "a"}, {"name": "a"}]});
    let error = cluster.call(Method::PUT, "/config", Some(twice)).await.unwrap_err();
    assert_eq!(error.path.as_deref(), Some("queues[1].name"));
    cluster.call(Method::PUT, "/config", Some(limited(2))).await.unwrap();
    assert_eq!(agent.started().await.attempt.task, 1);
    assert_eq!(cluster.get::<Config>("/config").await.unwrap(), crate::cluster::parse(limited(2)));
}

/// Each queue's small job would win room by its guarantee, and its large job take that by priority.
#[tokio::test]
async fn restarts_do_not_keep_a_circle_of_evictions_going() {
    let queue =
        |name| json!({"name": name, "guaranteed": "50%", "preempt_for": ["guarantee", "priority"]});
    let config = json!({"scheduling": {"preemption_delay": 0}, "queues": [queue("a"), queue("b")]});
    let mut cluster = Cluster::with_config(config).await;
    let large = |queue| json!({"queue": queue, "priority": 1, "resources": {"cpu": 4}});
    let small = |queue| json!({"queue": queue, "resources": {"cpu": 2}});
    let mut agent = Agent::join(&cluster, hello("n1", 4)).await;
    cluster.submit(large("a")).await;
    let mut running = vec![agent.started().await.attempt];
    cluster.try_submit(json!([small("a"), large("b"), small("b")])).await.unwrap();

    let mut evictions = Vec::new();
    for _ in 0..12 {
        cluster.restart().await;
        agent = Agent::join(&cluster, Hello { running: running.clone(), ..hello("n1", 4) }).await;
        let mut stopped = 0;
        for _ in 0..2 {
            agent.is_idle().await;
            for order in std::mem::take(&mut agent.orders) {
                match order {
                    Order::Start(start) => running.push(start.attempt),
                    Order::Stop { attempt, .. } if running.contains(&attempt) => {
                        running.retain(|other| *other != attempt);
                        agent.end(interrupted(attempt, Interruption::Stopped)).await;
                        stopped += 1;
                    }
                    _ => {}
                }
            }
        }
        evictions.push(stopped);
    }
    assert!(evictions.iter().sum::<u32>() > 0 && evictions[6..] == [0; 6], "{evictions:?}");
}
