//! Idle GPUs, and jobs that ask for far more than they use.

use allot_model::api::{AttemptState, ConcernCode, Overview};
use allot_model::protocol::{AttemptMeasure, Ended, Exit, Interruption, Order};
use allot_model::{AttemptId, JobId, JobState, Span};
use serde_json::{Value, json};

use crate::agent::{Agent, ended, interrupted};
use crate::cluster::Cluster;
use crate::measures::{SELDOM, last_look, look, node, over_time, report, two_starts};

const ENDED: &str = "its GPUs were idle for 20m, which is its queue's max_gpu_idle_time";

/// Its GPU has done nothing for so many minutes of the two hours that it has run.
fn idle(attempt: AttemptId, minutes: u64) -> AttemptMeasure {
    let gpus_idle_for = Some(Span::from_seconds(minutes * 60)).filter(|_| minutes > 0);
    AttemptMeasure { gpus_idle_for, ..look(attempt, [7200, 60, 60], 1 << 20) }
}

fn job(queue: &str) -> Value {
    json!({"name": "notebook", "queue": queue, "resources": {"gpu": 1}})
}

async fn all_run(cluster: &Cluster, job: JobId) -> bool {
    cluster.job(job).await.attempts.iter().all(|attempt| attempt.state == AttemptState::Running)
}

async fn cluster() -> (Cluster, Agent) {
    let strict = json!({"name": "strict", "max_gpu_idle_time": "20m", "template": {}});
    let placement = json!([{"queue": "$requested", "create": true}]);
    let config = json!({"queues": [strict, {"name": "lax"}], "placement_rules": placement});
    let cluster = Cluster::with_config(config).await;
    let agent = Agent::join(&cluster, node("n1", &[])).await;
    (cluster, agent)
}

#[tokio::test]
async fn an_idle_gpu_needs_attention_and_its_task_ends_only_where_its_queue_says_so() {
    let (mut cluster, mut agent) = cluster().await;
    let jobs = cluster.try_submit(json!([job("strict.made"), job("lax")])).await.unwrap();
    let [strict, lax] = two_starts(&mut agent).await;
    let user = cluster.job(jobs[0]).await.summary.user;
    let limit = over_time(&cluster, jobs[0], "").await.max_gpu_idle_time;
    assert_eq!(limit, Some(Span::from_seconds(1200)));

    report(&mut agent, SELDOM, &[idle(strict, 9), idle(lax, 14)]).await;
    assert_eq!(cluster.attention().await, [""; 0]);
    report(&mut agent, SELDOM, &[idle(strict, 19), idle(lax, 90)]).await;
    let expected = [
        format!("job 2 (notebook) of {user} has left 1 GPU idle for 1h30m"),
        format!(
            "job 1 (notebook) of {user} has left 1 GPU idle for 19m; its queue ends a task at 20m"
        ),
    ];
    assert_eq!(cluster.attention().await, expected);
    let old: Overview = cluster.of_first_release().get("/overview").await.unwrap();
    assert_eq!(old.attention[0].code, ConcernCode::LongWait);
    assert_eq!(old.partitions[0].measured.map(|it| (it.tasks, it.gpus_idle_for)), Some((2, None)));
    assert!(all_run(&cluster, jobs[0]).await);

    // The order is given again by the next server, which still knows what it was for.
    report(&mut agent, SELDOM, &[idle(strict, 20), idle(lax, 91)]).await;
    assert_eq!(agent.stopped().await.0, strict);
    cluster.restart().await;
    let mut agent = Agent::join(&cluster, node("n1", &[strict, lax])).await;
    let stop = agent.take(|order| match order {
        Order::Stop { attempt, remark, .. } => Some((*attempt, remark.clone())),
        _ => None,
    });
    let (stopped, remark) = stop.await;
    assert!(stopped == strict && remark.as_ref().unwrap().ends_with(ENDED), "{remark:?}");
    agent.end(interrupted(strict, Interruption::Stopped)).await;
    let message = cluster.until(jobs[0], JobState::Failed).await.message.unwrap();
    assert!(message.ends_with(ENDED), "{message}");
    assert!(all_run(&cluster, jobs[1]).await);
}

#[tokio::test]
async fn a_task_that_is_adopted_is_judged_anew() {
    let (mut cluster, mut agent) = cluster().await;
    let job = cluster.submit(job("strict.made")).await;
    let attempt = agent.started().await.attempt;
    report(&mut agent, SELDOM, &[idle(attempt, 20)]).await;
    cluster.lose_all_nodes().await;
    let mut agent = Agent::join(&cluster, node("n1", &[attempt])).await;
    report(&mut agent, SELDOM, &[idle(attempt, 0)]).await;
    assert!(all_run(&cluster, job).await);
    // Had the old order been kept, this would be a failure.
    agent.end(interrupted(attempt, Interruption::Stopped)).await;
    assert_eq!(agent.started().await.attempt.attempt, 2);
}

#[tokio::test]
async fn a_gang_ends_only_when_all_its_tasks_are_seen_to_be_idle() {
    let (cluster, mut agent) = cluster().await;
    let mut gang = job("strict.made");
    (gang["gang"], gang["tasks"]) = (json!(true), json!(2));
    let gang = cluster.submit(gang).await;
    let [first, second] = two_starts(&mut agent).await;
    for reported in [
        &[idle(first, 60)][..],
        &[idle(first, 60), idle(second, 0)],
        &[idle(first, 60), idle(second, 19)],
    ] {
        report(&mut agent, SELDOM, reported).await;
        assert!(all_run(&cluster, gang).await, "{reported:?}");
    }
    report(&mut agent, SELDOM, &[idle(first, 61), idle(second, 20)]).await;
    for _ in 0..2 {
        let (stopped, _) = agent.stopped().await;
        agent.end(interrupted(stopped, Interruption::Stopped)).await;
    }
    assert!(cluster.until(gang, JobState::Failed).await.message.unwrap().ends_with(ENDED));
}

#[tokio::test]
async fn a_job_is_told_what_would_have_done_while_it_runs_and_afterwards() {
    let (cluster, mut agent) = cluster().await;
    let resources = json!({"cpu": 4, "gpu": 2, "memory": "32Gi"});
    let job = cluster.submit(json!({"queue": "lax", "resources": resources})).await;
    let attempt = agent.started().await.attempt;
    let advice = async || {
        Vec::from_iter(over_time(&cluster, job, "").await.advice.into_iter().map(|it| it.message))
    };
    report(&mut agent, SELDOM, &[look(attempt, [60, 54, 60], 1 << 30)]).await;
    assert_eq!(advice().await, [""; 0]);

    let expected = [
        "gpu=1 would have done in place of 2: no task was seen to compute on more than 1 of its GPUs",
        "cpu=1 would have done in place of 4: no task used more than 0.9",
        "memory=3Gi would have done in place of 32Gi: no task used more than 2048Mi",
    ];
    let later = look(attempt, [3600, 1800, 3600], 1 << 30);
    report(&mut agent, SELDOM, std::slice::from_ref(&later)).await;
    let so_far = advice().await;
    assert_eq!(so_far[..2], expected.map(|message| format!("so far, {message}"))[..2]);
    assert!(so_far[2].ends_with("a brief peak can be missed"), "{so_far:?}");
    agent.end(last_look(later)).await;
    cluster.until(job, JobState::Succeeded).await;
    assert_eq!(advice().await, expected);
}

#[tokio::test]
async fn no_advice_rests_on_what_the_looks_have_missed() {
    let (cluster, mut agent) = cluster().await;
    let seen = |attempt| last_look(look(attempt, [3600, 60, 60], 1 << 30));
    let peak_between_looks = |attempt| {
        let mut end = seen(attempt);
        (end.usage.peak_memory, end.usage.largest_process) = (30 << 30, Some(30 << 30));
        end
    };
    let gpus_unseen = |attempt| {
        let mut end = seen(attempt);
        end.usage.working_gpus = None;
        end
    };
    let of_first_release = |attempt| ended(attempt, Exit::Code(0));
    let seconds: [&dyn Fn(AttemptId) -> Ended; 3] =
        [&peak_between_looks, &gpus_unseen, &of_first_release];
    for (second, expected) in
        seconds.into_iter().zip([&["gpu", "cpu"][..], &["cpu", "memory"], &[]])
    {
        let resources = json!({"cpu": 4, "gpu": 2, "memory": "32Gi"});
        let job = cluster.submit(json!({"queue": "lax", "tasks": 2, "resources": resources})).await;
        for end in [&seen, second] {
            let attempt = agent.started().await.attempt;
            agent.end(end(attempt)).await;
        }
        cluster.until(job, JobState::Succeeded).await;
        let advice = over_time(&cluster, job, "").await.advice;
        assert_eq!(Vec::from_iter(advice.iter().map(|it| &*it.resource)), expected);
    }
}
