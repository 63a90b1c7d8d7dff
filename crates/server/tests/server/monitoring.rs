//! Events, hours of use, metrics and the overview.

use allot_model::api::{
    Attempt, ConcernCode, ErrorCode, Explanation, History, NumberedEvent, Overview, Page,
    QueueUsage,
};
use allot_model::protocol::{Ended, Exit, Hello, Interruption, Report};
use allot_model::{JobState, Span, Time};
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, ended, hello, interrupted};
use crate::cluster::{Client, Cluster, eventually};

async fn events(client: &Client, query: &str) -> Vec<NumberedEvent> {
    client.get::<Page<_>>(&format!("/events?{query}")).await.unwrap().items
}

fn names(events: &[NumberedEvent]) -> String {
    let name = |event| json!(event)["event"].as_str().unwrap().to_owned();
    events.iter().map(name).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn until_metric(client: &Client, line: &str) {
    let scrape =
        async || client.http.get(format!("{}/metrics", client.url)).send().await?.text().await;
    eventually(async || scrape().await.unwrap().lines().any(|own| own == line).then_some(())).await;
}

#[tokio::test]
async fn an_eviction_shows_in_the_events_and_the_metrics() {
    let queues = json!([{"name": "owner", "guaranteed": {"cpu": 1}}, {"name": "borrower"}]);
    let config = json!({"scheduling": {"preemption_delay": 0}, "queues": queues});
    let cluster = Cluster::with_config(config).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    agent.report(Report::SlotStarted(Span::from_seconds(2))).await;
    let victim = cluster.submit(json!({"queue": "borrower"})).await;
    agent.started().await;
    let claimant = cluster.submit(json!({"queue": "owner", "name": "urgent"})).await;
    let (stopped, _) = agent.stopped().await;
    agent.end(interrupted(stopped, Interruption::Stopped)).await;
    agent.started().await;

    let own = events(&cluster, &format!("job={victim}")).await;
    assert_eq!(names(&own), "submitted started evicting evicted");
    assert_eq!(json!(own[2])["for"], "urgent");
    let own = names(&events(&cluster, &format!("job={claimant}")).await);
    assert!(own.starts_with("submitted claimed") && own.contains("started"), "{own}");
    for line in [
        r#"allot_evictions_total{queue="borrower",reason="guarantee"} 1"#,
        r#"allot_task_wait_seconds_count{queue="owner"} 1"#,
        r#"allot_queue_used{depth="1",partition="default",queue="owner",resource="cpu"} 1"#,
        r#"allot_queue_waiting_tasks{depth="1",partition="default",queue="borrower"} 1"#,
        r#"allot_nodes{partition="default",state="up"} 1"#,
        "allot_slot_start_seconds_sum 2",
    ] {
        until_metric(&cluster, line).await;
    }
}

#[tokio::test]
async fn a_reservation_is_counted_as_made_and_used() {
    let cluster = Cluster::with_config(json!({"scheduling": {"reservation_delay": 0}})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    cluster.submit(json!({})).await;
    let small = agent.started().await.attempt;
    cluster.try_submit(json!([{"resources": {"cpu": 2}}, {}])).await.unwrap();
    until_metric(&cluster, "allot_reservations 1").await;
    agent.exit(small, 0).await;
    until_metric(&cluster, "allot_reservations_used_total 1").await;
    until_metric(&cluster, "allot_reservations_dropped_total 0").await;
}

#[tokio::test]
async fn events_are_numbered_without_a_gap_across_pages_restarts_and_streams() {
    let mut cluster = Cluster::start().await;
    cluster.try_submit(vec![json!({}); 300].into()).await.unwrap();
    cluster.restart().await;
    let mut stream = cluster.stream(Method::GET, "/events/stream?after=299", None).await;
    cluster.submit(json!({})).await;
    for expected in [300, 301] {
        assert_eq!(stream.next::<NumberedEvent>().await.unwrap().sequence, expected);
    }

    let first: Page<NumberedEvent> = cluster.get("/events?limit=200").await.unwrap();
    let second = events(&cluster, &format!("page={}", first.next.unwrap())).await;
    let all: Vec<_> = first.items.iter().chain(&second).collect();
    assert!(all.iter().map(|event| (event.sequence, event.event.id.0)).eq((1..=301).zip(1..)));
    let since = json!(all[300].event.time);
    assert_eq!(events(&cluster, &format!("since={since}")).await, [all[300].clone()]);
    let beyond = cluster.get::<Value>("/events?after=302").await;
    assert_eq!(beyond.unwrap_err().code, ErrorCode::Conflict);
}

#[tokio::test]
async fn a_reader_is_told_when_retention_has_taken_its_place() {
    let mut cluster = Cluster::start().await;
    cluster.try_submit(json!([{}, {}])).await.unwrap();
    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    let refusal = eventually(async || cluster.get::<Value>("/events?after=1").await.err()).await;
    assert_eq!(refusal.message, "the events up to 2 are past their retention");
    assert_eq!(events(&cluster, "after=2").await, []);
}

#[tokio::test]
async fn use_is_what_attempts_held_also_after_a_loss_and_an_adoption() {
    let mut cluster = Cluster::start().await;
    let node = |running| {
        let mut hello = Hello { running, ..hello("n1", 3600) };
        hello.node.resources.set("gpu", 1000);
        hello
    };
    let mut agent = Agent::join(&cluster, node(Vec::new())).await;
    let job = cluster.submit(json!({"resources": {"cpu": 3600, "gpu": 0.5}})).await;
    let attempt = agent.started().await.attempt;
    cluster.lose_all_nodes().await;
    let mut agent = Agent::join(&cluster, node(vec![attempt])).await;
    agent
        .end(Ended { time: "36500d".parse::<Time>().unwrap(), ..ended(attempt, Exit::Code(0)) })
        .await;
    cluster.until(job, JobState::Succeeded).await;

    let [Attempt { started, ended, .. }] = cluster.job(job).await.attempts[..] else { panic!() };
    let seconds = (ended.unwrap() - started).milliseconds() as f64 / 1000.0;
    let usage = async |query| cluster.get::<Page<QueueUsage>>(query).await.unwrap().items;
    let [QueueUsage { cpu_hours, gpu_hours, .. }] = usage("/usage").await[..] else { panic!() };
    assert_eq!(cpu_hours, seconds);
    assert!((gpu_hours - seconds / 7200.0).abs() < 1e-7);
    assert_eq!(usage("/usage?user=ada").await, []);
    assert_eq!(usage("/usage?queue=default&user=root").await.len(), 1);
}

#[tokio::test]
async fn the_overview_sums_up_and_names_a_job_that_cannot_start() {
    let cluster = Cluster::start().await;
    let _agents =
        (Agent::join(&cluster, hello("n1", 1)).await, Agent::join(&cluster, hello("n2", 2)).await);
    let jobs = cluster.try_submit(json!([{}, {"resources": {"cpu": 3}}])).await.unwrap();
    let overview = eventually(async || {
        let overview: Overview = cluster.get("/overview").await.unwrap();
        let sums = overview.partitions.first()?;
        ((sums.running_tasks, sums.waiting_tasks) == (1, 1)).then_some(overview)
    });
    let Overview { partitions, attention, .. } = overview.await;
    assert_eq!(
        (partitions[0].nodes_up, partitions[0].capacity.to_string()),
        (2, "cpu=3".to_owned())
    );
    let concerns: Vec<_> = attention.iter().map(|concern| (concern.code, concern.job)).collect();
    assert_eq!(concerns, [(ConcernCode::JobCannotStart, Some(jobs[1]))]);
}

#[tokio::test]
async fn a_job_that_a_limit_bars_needs_attention_and_one_beyond_its_guarantee_does_not() {
    let queues = json!([
        {"name": "capped", "max": "50%"},
        {"name": "each", "user_max": "25%"},
        {"name": "small", "guaranteed": {"cpu": 1}, "preempt_for": []},
        {"name": "rest"},
    ]);
    let scheduling = json!({"preemption_delay": 0, "grace_period": 0});
    let cluster = Cluster::with_config(json!({"scheduling": scheduling, "queues": queues})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 4)).await;
    let job =
        |queue: &str, cpu: u32| json!({"name": queue, "queue": queue, "resources": {"cpu": cpu}});
    cluster.submit(job("rest", 4)).await;
    agent.started().await;
    let waiting = [job("small", 2), job("capped", 3), job("capped", 2), job("each", 2)];
    cluster.try_submit(json!(waiting)).await.unwrap();
    // By the time this one is overdue, so are all the others.
    let covered = cluster.submit(job("small", 1)).await;
    let starved = "queue small waits, though under its guarantee".to_owned();
    eventually(async || cluster.attention().await.contains(&starved).then_some(())).await;

    cluster.act(&format!("/jobs/{covered}/cancel")).await;
    let attention = cluster.attention().await;
    let [max, user_max] = &attention[..] else { panic!("{attention:?}") };
    let never = "cannot start even on an idle cluster";
    assert!(
        max.starts_with(&format!("job 3 (capped) {never}: queue `capped` has a max of 2 cpu")),
        "{max}"
    );
    assert!(user_max.starts_with(&format!("job 5 (each) {never}: in queue `each`")), "{user_max}");
}

#[tokio::test]
async fn the_history_outlives_a_server() {
    let mut cluster = Cluster::start().await;
    cluster.submit(json!({"tasks": 3})).await;
    // A server takes a sample as it starts, and then only every few seconds.
    cluster.restart().await;
    let history = async |cluster: &Cluster| cluster.get::<History>("/history").await.unwrap();
    let stored = eventually(async || {
        let History { times, queues } = history(&cluster).await;
        let first = queues.first()?.waiting_tasks.iter().position(|tasks| *tasks == 3.0)?;
        // The last is never stored, and the one before it may not be yet.
        (first + 2 < times.len()).then(|| times[first])
    });
    let stored = stored.await;
    cluster.act("/jobs/1/cancel").await;

    cluster.restart().await;
    let History { times, queues } = history(&cluster).await;
    let at = times.iter().position(|time| *time == stored).unwrap();
    assert_eq!((queues[0].waiting_tasks[at], queues[0].waiting_tasks.last()), (3.0, Some(&0.0)));
}

#[tokio::test]
async fn why_estimates_a_start_only_for_a_job_that_waits() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let jobs = cluster.try_submit(json!([{"time_limit": "1h"}, {}])).await.unwrap();
    agent.started().await;
    for (job, waits) in jobs.into_iter().zip([false, true]) {
        let Explanation { why, .. } = cluster.get(&format!("/jobs/{job}/why")).await.unwrap();
        assert_eq!(why.estimated_start.is_some(), waits);
    }
}

#[tokio::test]
async fn the_store_and_a_list_in_memory_select_the_same_jobs() {
    let queues =
        json!([{"name": "a", "queues": [{"name": "x"}]}, {"name": "ab"}, {"name": "ärzte"}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let jobs = [("Train", "a.x"), ("100%", "ab"), ("retrain", "ab"), ("a_b", "a.x")];
    let jobs = jobs.map(|(name, queue)| json!({"name": name, "queue": queue}));
    cluster.try_submit(json!(jobs)).await.unwrap();
    cluster.submit(json!({"name": "ÜBER οδος", "queue": "ärzte"})).await;
    cluster.user("émile").await.submit(json!({"name": "his", "queue": "ab"})).await;
    cluster.act("/jobs/3/cancel").await;
    let all = cluster.get::<Page<_>>("/jobs?all=true").await.unwrap().items;
    for (filter, expected) in [
        (json!({"search": "RAIN"}), &[1][..]),
        (json!({"search": "rain", "all": true, "newest_first": true}), &[3, 1]),
        (json!({"search": "%"}), &[2]),
        (json!({"search": "_"}), &[4]),
        (json!({"queue": "root.a", "search": ""}), &[1, 4]),
        (json!({"state": "cancelled"}), &[3]),
        (json!({"search": "über"}), &[5]),
        (json!({"search": "ΟΔΟΣ"}), &[5]),
        (json!({"search": "οδοσ", "queue_search": "ÄRZ"}), &[5]),
        (json!({"search": String::from_iter('À'..'֏')}), &[]),
        (json!({"queue_search": "X"}), &[1, 4]),
        (json!({"queue": "x"}), &[]),
        (json!({"user_search": "Émi"}), &[6]),
        (json!({"user": "Émile"}), &[]),
    ] {
        let answer = cluster.request(Method::GET, "/jobs").query(&filter).send().await.unwrap();
        let stored = answer.json::<Page<allot_model::api::JobSummary>>().await.unwrap().items;
        let start = allot_model::JobId(if filter["newest_first"] == true { u64::MAX } else { 0 });
        let selected =
            allot_api::select_jobs(&crate::cluster::parse(filter), start, 9, all.clone());
        assert_eq!(Vec::from_iter(stored.iter().map(|job| job.id.0)), expected);
        assert_eq!(selected, stored);
    }
    assert_eq!(cluster.ids("newest_first=true&page=4&limit=1").await[0].0, 2);
}
