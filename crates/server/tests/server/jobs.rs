//! Submitting, listing, watching and cancelling.

use allot_model::api::{Attempt, AttemptState, ErrorCode, JobSummary, Page, Submitted};
use allot_model::protocol::{Exit, Interruption, Order};
use allot_model::{DryRun, JobId, JobState, ReasonCode, Span};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::agent::{Agent, ended, hello, interrupted};
use crate::cluster::{Cluster, eventually};

#[tokio::test]
async fn a_job_reaches_its_node_with_all_it_needs_and_is_watched_to_its_end() {
    let cluster = Cluster::start().await;
    let job =
        json!({"command": ["/bin/train", "-v"], "tasks": 2, "env": {"A": "1"}, "output": "o"});
    let environment = json!({"HOME": "/home/ada", "ALLOT_TOKEN": "secret"});
    let request = json!({"jobs": [job], "environment": environment, "workdir": "/home/ada"});
    let submitted: Submitted = cluster.user("ada").await.post("/jobs", request).await.unwrap();
    let id = submitted.jobs[0].id;
    assert_eq!((&*submitted.jobs[0].name, submitted.jobs[0].warnings.len()), ("train", 1));
    let mut watch = cluster.watch(&[id]).await;
    assert_eq!(watch.next::<JobSummary>().await.unwrap().state, JobState::Pending);

    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let (first, second) = (agent.started().await, agent.started().await);
    assert_eq!((&*first.user, first.tasks, first.command.len()), ("ada", 2, 2));
    assert_eq!((first.workdir.as_deref(), first.output.as_deref()), (Some("/home/ada"), Some("o")));
    assert_eq!(first.env["A"], "1");
    let variables = [("HOME".to_owned(), "/home/ada".to_owned())].into();
    assert_eq!(agent.orders, [Order::Environment { id: first.environment.unwrap(), variables }]);
    assert_eq!(watch.next::<JobSummary>().await.unwrap().counts.running, 2);

    agent.exit(first.attempt, 0).await;
    assert_eq!(watch.next::<JobSummary>().await.unwrap().counts.succeeded, 1);
    agent.exit(second.attempt, 0).await;
    let last: JobSummary = watch.next().await.unwrap();
    assert_eq!((last.state, last.exit_status), (JobState::Succeeded, Some(0)));
    assert_eq!(watch.next::<JobSummary>().await, None);
}

#[tokio::test]
async fn each_way_to_fail_has_its_status_and_message() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let out_of_memory = Some(Interruption::OutOfMemory { limit: Some(1 << 30) });
    for (exit, interruption, status, message) in [
        (Exit::Code(3), None, 3, "exited with status 3"),
        (Exit::Signal(11), None, 139, "killed by signal 11"),
        (Exit::Code(0), Some(Interruption::TimedOut), 124, "time limit"),
        (Exit::Signal(9), out_of_memory, 137, "its limit was 1Gi"),
        (Exit::JobFault("no such command".into()), None, 1, "no such command"),
    ] {
        let id = cluster.submit(json!({"retries": 1})).await;
        for _ in 0..2 {
            let mut end = ended(agent.started().await.attempt, exit.clone());
            end.interruption = interruption;
            agent.end(end).await;
        }
        let job = cluster.job(id).await;
        assert_eq!((job.summary.state, job.summary.exit_status), (JobState::Failed, Some(status)));
        assert!(job.summary.message.unwrap().contains(message), "{message}");
        assert_eq!(job.attempts.len(), 2);
    }
}

#[tokio::test]
async fn a_bad_job_is_refused_with_its_place_and_takes_its_request_with_it() {
    let cluster = Cluster::start().await;
    for (job, place, cause) in [
        (json!({"queue": "nowhere"}), "jobs[1].queue", "nowhere"),
        (json!({"command": []}), "jobs[1].command", "needs a command"),
        (json!({"command": ["a\0b"]}), "jobs[1].command", "zero byte"),
        (json!({"tasks": 0}), "jobs[1].tasks", "from 1 to"),
        (json!({"taks": 2}), "jobs[1].taks", "did you mean `tasks`?"),
        (json!({"resources": {"cpu": "1e99"}}), "jobs[1].resources.cpu", "amount"),
        (json!({"indexes": "0-99999999:2"}), "jobs[1].indexes", "stretches"),
        (json!({"not_before": "360000d"}), "jobs[1].not_before", "too far ahead"),
        (json!({"time_limit": "1m", "warn_before": "1m"}), "jobs[1].warn_before", "shorter"),
        (json!({"after": ["nobody"]}), "jobs[1].after", "`nobody` is no id"),
        (json!({"after": [99]}), "jobs[1].after", "no job 99"),
        (json!({"name": "a", "after": ["a"]}), "jobs[1].after", "circle"),
        (json!({"name": "good", "after": ["good"]}), "jobs[1].after", "several"),
        (json!({"env": {"A": "x".repeat(1 << 20)}}), "jobs[1]", "larger than 1 MiB"),
    ] {
        let error = cluster.try_submit(json!([{"name": "good"}, job])).await.unwrap_err();
        assert_eq!((error.code, error.path.as_deref()), (ErrorCode::Invalid, Some(place)));
        assert!(error.message.contains(cause), "{error}");
    }
    assert_eq!(cluster.ids("all=true").await, []);
}

#[tokio::test]
async fn requests_past_a_limit_or_beside_a_route_get_the_same_shape_of_error() {
    let cluster = Cluster::start().await;
    let many = json!({"jobs": vec![json!({}); 10_001]});
    for (method, route, body, code) in [
        (Method::POST, "/jobs", Some(many), ErrorCode::Invalid),
        (Method::POST, "/jobs", Some(json!("x".repeat(16 << 20))), ErrorCode::TooLarge),
        (Method::POST, "/jobs", None, ErrorCode::Invalid),
        (Method::GET, "/jobs?limit=1001", None, ErrorCode::Invalid),
        (Method::GET, "/jobs?page=first", None, ErrorCode::Invalid),
        (Method::GET, "/jobs?colour=red", None, ErrorCode::Invalid),
        (Method::GET, "/jobs/seven", None, ErrorCode::Invalid),
        (Method::GET, "/jobs/18446744073709551615", None, ErrorCode::NotFound),
        (Method::POST, "/jobs/watch", Some(json!({"jobs": [7]})), ErrorCode::NotFound),
        (Method::POST, "/nodes/n9/drain", None, ErrorCode::NotFound),
        (Method::DELETE, "/jobs", None, ErrorCode::MethodNotAllowed),
        (Method::GET, "/nothing", None, ErrorCode::NotFound),
    ] {
        assert_eq!(cluster.call(method, route, body).await.unwrap_err().code, code, "{route}");
    }
}

#[tokio::test]
async fn a_repeated_submission_makes_no_second_job() {
    let mut cluster = Cluster::start().await;
    let request =
        |tasks| json!({"jobs": [{"command": ["a"], "tasks": tasks}], "idempotency_key": "k"});
    let answers = join_all((0..8).map(|_| cluster.post::<Submitted>("/jobs", request(1)))).await;
    assert!(answers.iter().all(|answer| answer.is_ok() && *answer == answers[0]));
    cluster.restart().await;
    assert_eq!(cluster.post("/jobs", request(1)).await, answers[0]);
    let reused = cluster.post::<Submitted>("/jobs", request(2)).await.unwrap_err();
    assert_eq!(reused.code, ErrorCode::Conflict);
    assert_eq!(cluster.ids("all=true").await.len(), 1);

    cluster.user("ada").await.post::<Submitted>("/jobs", request(1)).await.unwrap();
    assert_eq!(cluster.ids("all=true").await.len(), 2, "keys are each user's own");
}

#[tokio::test]
async fn a_job_follows_others_by_name_or_id_and_shares_their_failure() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 4)).await;
    let ids = cluster.try_submit(json!([{"after": ["first"]}, {"name": "first"}])).await.unwrap();
    assert_eq!(cluster.job(ids[0]).await.summary.reason, Some(ReasonCode::Dependency));
    assert_eq!(agent.run_one().await.job, ids[1]);

    let second = agent.started().await.attempt;
    let third = cluster.submit(json!({"after": ids})).await;
    agent.exit(second, 1).await;
    let message = cluster.until(third, JobState::Cancelled).await.message.unwrap();
    assert!(message.contains(&format!("job {}", ids[0])), "{message}");

    let late = json!([{"name": "late", "after": [ids[0]]}, {"after": ["late"]}]);
    for id in cluster.try_submit(late).await.unwrap() {
        assert_eq!(cluster.state(id).await, JobState::Cancelled);
    }
    assert!(agent.is_idle().await);
}

#[tokio::test]
async fn lists_are_filtered_and_paged() {
    let queues = json!([{"name": "a", "queues": [{"name": "x"}]}, {"name": "ab"}]);
    let cluster = Cluster::with_config(json!({"queues": queues})).await;
    let jobs = json!([{"queue": "a.x"}, {"queue": "ab", "name": "100%'"}, {"queue": "root.a.x"}]);
    let mut ids = cluster.try_submit(jobs).await.unwrap();
    ids.push(cluster.user("ada").await.submit(json!({"queue": "ab"})).await);
    cluster.act(&format!("/jobs/{}/cancel", ids[0])).await;
    for (query, expected) in [
        ("", &[1, 2, 3][..]),
        ("all=true&queue=a", &[0, 2]),
        ("queue=root.ab", &[1, 3]),
        ("state=cancelled", &[0]),
        ("user=ada", &[3]),
        ("name=100%25'", &[1]),
        ("name=%00", &[]),
    ] {
        let expected: Vec<_> = expected.iter().map(|index| ids[*index]).collect();
        assert_eq!(cluster.ids(query).await, expected, "{query}");
    }

    for (route, count) in [("/jobs?all=true&", 4), ("/queues?", 3)] {
        let mut page: Page<Value> = cluster.get(&format!("{route}limit=1")).await.unwrap();
        let mut items = page.items;
        while let Some(next) = page.next {
            page = cluster.get(&format!("{route}limit=1&page={next}")).await.unwrap();
            items.extend(page.items);
        }
        assert_eq!(items.len(), count, "{route}");
        assert_eq!(items, cluster.get::<Page<Value>>(route).await.unwrap().items);
    }
}

#[tokio::test]
async fn attempts_are_paged_by_task() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 3})).await;
    Agent::join(&cluster, hello("n1", 3)).await.started().await;
    let first: Page<Attempt> = cluster.get(&format!("/jobs/{id}/attempts?limit=2")).await.unwrap();
    let route = format!("/jobs/{id}/attempts?limit=2&page={}", first.next.unwrap());
    let rest: Page<Attempt> = cluster.get(&route).await.unwrap();
    assert_eq!((first.items.len(), rest.items[0].task, rest.next), (2, 2, None));
}

#[tokio::test]
async fn a_gangs_failure_is_listed_apart_from_the_tasks_that_were_stopped_for_it() {
    let mut cluster = Cluster::start().await;
    let id = cluster.submit(json!({"tasks": 3, "gang": true})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 3)).await;
    let mut attempts = Vec::new();
    for _ in 0..3 {
        attempts.push(agent.started().await.attempt);
    }
    agent.exit(attempts[1], 3).await;
    agent.end(interrupted(attempts[0], Interruption::Stopped)).await;
    drop(agent);
    cluster.lose_all_nodes().await;

    let route = format!("/jobs/{id}/attempts?failed=true");
    let failed: Page<Attempt> = cluster.get(&route).await.unwrap();
    assert_eq!(Vec::from_iter(failed.items.iter().map(|own| own.task)), [1]);
    let ends = cluster.job(id).await.attempts.into_iter().map(|own| (own.state, own.stopped));
    let (lost, failed) = (AttemptState::Lost, AttemptState::Failed);
    assert_eq!(Vec::from_iter(ends), [(lost, true), (failed, false), (lost, false)]);
}

#[tokio::test]
async fn a_failure_that_is_retried_is_not_for_good() {
    let cluster = Cluster::start().await;
    let id = cluster.submit(json!({"retries": 1})).await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let route = format!("/jobs/{id}/attempts?failed_for_good=true");
    for expected in [&[][..], &[2]] {
        let attempt = agent.started().await.attempt;
        agent.exit(attempt, 1).await;
        let failed: Page<Attempt> = cluster.get(&route).await.unwrap();
        assert_eq!(Vec::from_iter(failed.items.iter().map(|own| own.attempt)), expected);
    }
}

#[tokio::test]
async fn a_nodes_jobs_are_those_that_run_there_or_with_all_those_that_ever_did() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let over = cluster.submit(json!({})).await;
    agent.run_one().await;
    let ids = cluster.try_submit(json!([{}, {}, {}])).await.unwrap();
    cluster.until(ids[1], JobState::Running).await;
    assert_eq!(cluster.ids("node=n1").await, ids[..2]);
    assert_eq!(cluster.ids("node=n1&all=true").await, [over, ids[0], ids[1]]);
    assert_eq!(cluster.ids("node=n2").await, []);
    let newest: Page<JobSummary> =
        cluster.get("/jobs?node=n1&newest_first=true&limit=1").await.unwrap();
    assert_eq!((newest.items[0].id, newest.next.is_some()), (ids[1], true));
}

#[tokio::test]
async fn a_cancelled_job_holds_its_room_until_its_processes_are_gone() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 1)).await;
    let ids = cluster.try_submit(json!([{}, {}])).await.unwrap();
    let attempt = agent.started().await.attempt;
    cluster.act(&format!("/jobs/{}/cancel", ids[0])).await;
    assert_eq!(agent.stopped().await, (attempt, Span::from_seconds(30)));
    assert_eq!(cluster.state(ids[0]).await, JobState::Cancelled);
    assert!(agent.is_idle().await);

    agent.end(interrupted(attempt, Interruption::Stopped)).await;
    assert_eq!(agent.run_one().await.job, ids[1]);
    assert_eq!(cluster.job(ids[0]).await.attempts[0].state, AttemptState::Cancelled);
    cluster.act(&format!("/jobs/{}/cancel", ids[1])).await;
    assert_eq!(cluster.state(ids[1]).await, JobState::Succeeded);
}

#[tokio::test]
async fn a_dry_run_stores_nothing() {
    let cluster = Cluster::start().await;
    let mut agent = Agent::join(&cluster, hello("n1", 2)).await;
    let request = json!({"jobs": [{"command": ["a"], "tasks": 3}]});
    let runs: Vec<DryRun> = cluster.post("/jobs/dry-run", request).await.unwrap();
    assert_eq!((&*runs[0].starts[0].node, runs[0].starts[0].tasks), ("n1", 2));
    assert!(agent.is_idle().await);
    assert_eq!(cluster.submit(json!({})).await, JobId(1));
}

#[tokio::test]
async fn a_job_that_is_over_is_forgotten_after_the_retention_time_and_its_id_is_not_reused() {
    let mut cluster = Cluster::start().await;
    let ids = cluster.try_submit(json!([{"resources": {"cpu": 9}}, {}])).await.unwrap();
    Agent::join(&cluster, hello("n1", 1)).await.run_one().await;
    cluster.restart_with(|options| options.retention = Span::from_milliseconds(1)).await;
    eventually(async || (cluster.ids("all=true").await == ids[..1]).then_some(())).await;
    cluster.restart().await;
    assert!(cluster.submit(json!({})).await > ids[1]);
    assert_eq!(Agent::join(&cluster, hello("n1", 9)).await.started().await.attempt.job, ids[0]);
}
