//! Output on its way from nodes to clients.

use allot_model::api::{LATEST_ATTEMPTS, LogLine, OutputStream};
use allot_model::protocol::{Ended, Exit, Hello, LogChunk, LogPage, Order, Printed, Report};
use allot_model::{AttemptId, JobId, Time};
use reqwest::Method;
use serde_json::json;

use crate::agent::{Agent, ended, hello};
use crate::cluster::{Cluster, Lines};

const STREAM: OutputStream = OutputStream::Stdout;

async fn logs(cluster: &Cluster, id: JobId, query: &str) -> Lines {
    cluster.stream(Method::GET, &format!("/jobs/{id}/logs?{query}"), None).await
}

/// Answers the next read, which must be of `attempt`, and gives the line that should follow.
async fn serve(
    agent: &mut Agent,
    attempt: AttemptId,
    data: &[u8],
    complete: bool,
) -> Option<LogLine> {
    let read = agent.take(|order| match *order {
        Order::ReadLog { request, attempt, cursor, .. } => Some((request, attempt, cursor)),
        _ => None,
    });
    let (request, asked, offset) = read.await;
    assert_eq!(asked, attempt);
    let chunks = vec![LogChunk { stream: STREAM, offset, data: data.to_vec(), time: None }];
    let cursor = offset + data.len() as u64;
    let page = LogPage { chunks, cursor, caught_up: true, complete, ..LogPage::default() };
    agent.report(Report::Log { request, page: Ok(page) }).await;
    let AttemptId { task, attempt, .. } = attempt;
    Some(LogLine::Output { task, attempt, stream: STREAM, offset, data: data.to_vec(), time: None })
}

#[tokio::test]
async fn output_so_far_is_read_for_one_task_or_all() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let attempts = [agent.started().await.attempt, agent.started().await.attempt];
    for (query, expected) in [("", &attempts[..]), ("task=1", &attempts[1..])] {
        let mut lines = logs(&cluster, id, query).await;
        for attempt in expected {
            assert_eq!(serve(&mut agent, *attempt, b"\xff\0", false).await, lines.next().await);
        }
        assert_eq!(lines.next().await, Some(LogLine::End));
    }
    let error = cluster.get::<()>(&format!("/jobs/{id}/logs?task=2")).await.unwrap_err();
    assert_eq!(error.to_string(), format!("task: job {id} has tasks 0 to 1"));
}

#[tokio::test]
async fn following_covers_later_attempts_and_outlasts_a_reconnect() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"retries": 1})).await;
    let mut lines = logs(&cluster, id, "follow=true").await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let first = agent.started().await.attempt;
    assert_eq!(serve(&mut agent, first, b"one", false).await, lines.next().await);

    drop(agent);
    let mut agent = Agent::join(&cluster, Hello { running: vec![first], ..hello("n1", 1) }).await;
    let resumed = serve(&mut agent, first, b"two", true).await;
    assert!(matches!(resumed, Some(LogLine::Output { offset: 3, .. })));
    assert_eq!(resumed, lines.next().await);

    agent.exit(first, 1).await;
    let second = agent.run_one().await;
    assert_eq!(serve(&mut agent, second, b"again", true).await, lines.next().await);
    assert_eq!(lines.next().await, Some(LogLine::End));
}

#[tokio::test]
async fn a_tail_has_the_attempts_that_ended_last_with_times_that_are_possible() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": LATEST_ATTEMPTS + 2, "restart": false})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let longest = agent.started().await.attempt;
    for _ in 0..=LATEST_ATTEMPTS {
        agent.run_one().await;
    }
    let printed = Some(Printed { bytes: 9000, fault: None });
    agent.end(Ended { printed, ..ended(longest, Exit::Code(1)) }).await;

    let attempts = cluster.job(id).await.attempts;
    let mut lines = logs(&cluster, id, "tail=100").await;
    assert_eq!(lines.next().await, Some(LogLine::Cut));
    for own in attempts.iter().filter(|own| ![1, 2].contains(&own.task)) {
        // A clock that is far behind, and then agents of the first release.
        let (given, time) = match own.task {
            0 => (Some(Time::ZERO), Some(own.started)),
            _ => (None, own.ended),
        };
        let (stream, offset, data) = (STREAM, 10, b"end".to_vec());
        let chunks = vec![LogChunk { stream, offset, data: data.clone(), time: given }];
        let page = LogPage { chunks, caught_up: true, complete: true, ..LogPage::default() };
        assert!(matches!(agent.answer_read(page).await, Order::ReadLog { tail: Some(100), .. }));
        let line = LogLine::Output { task: own.task, attempt: 1, stream, offset, data, time };
        assert_eq!(lines.next().await, Some(line));
    }
    assert_eq!(lines.next().await, Some(LogLine::End));
}

#[tokio::test]
async fn a_tail_of_many_running_tasks_has_the_lowest_and_each_that_fails() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 128})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 128)).await;
    for _ in 0..128 {
        agent.started().await;
    }
    let of = |task| AttemptId { job: id, task, attempt: 1 };
    agent.exit(of(100), 1).await;

    let mut lines = logs(&cluster, id, "tail=100&follow=true").await;
    assert_eq!(lines.next().await, Some(LogLine::Cut));
    let all = LogPage { caught_up: true, complete: true, ..LogPage::default() };
    let read = async |agent: &mut Agent| match agent.answer_read(all.clone()).await {
        Order::ReadLog { attempt, .. } => attempt.task,
        other => panic!("{other:?}"),
    };
    let mut tasks = Vec::new();
    for _ in 0..LATEST_ATTEMPTS {
        tasks.push(read(&mut agent).await);
    }
    tasks.sort_unstable();
    assert_eq!(tasks, Vec::from_iter((0..LATEST_ATTEMPTS - 1).chain([100])));

    // Task 0 has been sent already.
    agent.exit(of(0), 1).await;
    agent.exit(of(90), 1).await;
    assert_eq!(read(&mut agent).await, 90);
}

#[tokio::test]
async fn output_on_a_node_that_is_down_is_reported_missing() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    cluster.lose_all_nodes().await;
    for query in ["", "follow=true"] {
        let mut lines = logs(&cluster, id, query).await;
        let message = "its node, n1, is not connected".to_owned();
        assert_eq!(lines.next().await, Some(LogLine::Missing { task: 0, attempt: 1, message }));
        assert_eq!(lines.next().await, Some(LogLine::End));
    }
}

async fn missing(lines: &mut Lines) -> Vec<String> {
    let mut causes = Vec::new();
    loop {
        match lines.next().await.unwrap() {
            LogLine::Missing { message, .. } => causes.push(message),
            LogLine::Output { .. } | LogLine::Cut => {}
            LogLine::End => return causes,
        }
    }
}

#[tokio::test]
async fn output_that_is_missing_is_said_to_be_with_its_cause() {
    let printed =
        |bytes, fault: Option<&str>| Some(Printed { bytes, fault: fault.map(str::to_owned) });
    let empty = LogPage { caught_up: true, complete: true, ..LogPage::default() };
    let expired = LogPage { removal: Some("--log-retention of 7d".into()), ..empty.clone() };
    let chunks = vec![LogChunk { stream: STREAM, offset: 0, data: b"abc".to_vec(), time: None }];
    let three = LogPage { chunks, ..empty.clone() };
    for (printed, page, causes) in [
        (printed(3, None), &three, &[][..]),
        (None, &empty, &[]),
        (printed(9, Some("the disk was full")), &three, &["the disk was full"]),
        (printed(9, None), &three, &["its node, n1, no longer has the rest of its output"]),
        (printed(9, None), &empty, &["its node, n1, no longer has its output"]),
        (
            printed(9, None),
            &expired,
            &["its output was removed under the --log-retention of 7d on n1"],
        ),
        (
            None,
            &expired,
            &["any output that it had was removed under the --log-retention of 7d on n1"],
        ),
    ] {
        let cluster = Cluster::start().await;
        let id = cluster.submit(json!({})).await;
        let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
        let start = agent.started().await;
        // One reader has been there since before the end, and the other comes after it.
        let early = logs(&cluster, id, "follow=true").await;
        agent.end(Ended { printed, ..ended(start.attempt, Exit::Code(0)) }).await;
        let read = async |agent: &mut Agent, mut lines: Lines| {
            let read = agent.answer_read(page.clone()).await;
            assert!(matches!(read, Order::ReadLog { stamp, .. } if stamp == start.stamp));
            assert_eq!(missing(&mut lines).await, causes);
        };
        read(&mut agent, early).await;
        read(&mut agent, logs(&cluster, id, "").await).await;
    }
}

#[tokio::test]
async fn the_node_is_not_asked_about_an_attempt_that_printed_nothing_or_never_ran() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 2})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let silent = ended(agent.started().await.attempt, Exit::Code(0));
    agent.end(Ended { printed: Some(Printed::default()), ..silent }).await;
    agent.fail_launch(Exit::JobFault("no such user".into())).await;
    cluster.lose_all_nodes().await;
    assert_eq!(logs(&cluster, id, "").await.next().await, Some(LogLine::End));
}

#[tokio::test]
async fn a_node_that_was_installed_anew_is_not_believed_to_have_had_no_output() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({})).await;
    Agent::join(&cluster, hello("n1", 1)).await.started().await;
    cluster.lose_all_nodes().await;
    cluster.act(&format!("/jobs/{id}/cancel")).await;
    let mut agent = Agent::join(&cluster, Hello { identity: "new".into(), ..hello("n1", 1) }).await;
    let mut lines = logs(&cluster, id, "").await;
    agent.answer_read(LogPage { caught_up: true, complete: true, ..LogPage::default() }).await;
    assert_eq!(missing(&mut lines).await, ["its node, n1, has been installed anew since it ran"]);
}
