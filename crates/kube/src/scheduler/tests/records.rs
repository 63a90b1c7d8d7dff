//! Ended jobs, events and usage.

use allot_api::Sight;
use allot_model::api::{AttemptState, ErrorCode, EventFilter, JobSummary, UsageFilter};
use allot_model::{JobState, Span, TaskCounts};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::{Edit, namespace, node, pod};
use crate::names::PodId;

/// As the kubelet writes it.
fn finished(cluster: &Cluster, code: i32) -> Value {
    let at = Timestamp::from_millisecond(cluster.now.milliseconds() as i64).unwrap();
    let state = json!({"terminated": {"exitCode": code, "reason": "Error", "finishedAt": at}});
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    json!({"status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}})
}

fn finish(cluster: &mut Cluster, pod: &str, code: i32) {
    cluster.change(pod, finished(cluster, code));
}

#[track_caller]
fn job(cluster: &mut Cluster, name: &str) -> JobSummary {
    let mut jobs = cluster.shown_jobs(true);
    jobs.retain(|job| job.name.ends_with(&format!("/{name}")));
    assert_eq!(jobs.len(), 1, "{jobs:?}");
    jobs.remove(0)
}

#[track_caller]
fn assert_ended(
    cluster: &mut Cluster,
    name: &str,
    state: JobState,
    status: Option<i32>,
    words: &str,
) {
    let job = job(cluster, name);
    assert_eq!((job.state, job.exit_status), (state, status), "{job:?}");
    assert!(job.message.as_deref().unwrap_or_default().contains(words), "{job:?}");
}

/// Each as `JOB EVENT`.
fn events(cluster: &Cluster) -> Vec<String> {
    let log = cluster.scheduler.records().events();
    let found = log.find(&Sight::Everything, &EventFilter::default(), 1000).unwrap().events;
    let events = found.iter().map(|event| json!(event));
    events
        .map(|it| format!("{} {}", it["job"], it["event"]).replace('"', "").replace("default/", ""))
        .collect()
}

fn cpu_hours(cluster: &mut Cluster) -> f64 {
    cluster.settle();
    let usage = cluster.scheduler.usage(&Sight::Everything, &UsageFilter::default());
    (usage.iter().map(|row| row.cpu_hours).sum::<f64>() * 1e3).round() / 1e3
}

#[test]
fn each_end_is_told_as_what_it_was() {
    let mut cluster = Cluster::new("queues: [{name: default}]", &[7]);
    let names = ["good", "bad", "late", "deleted", "drained", "polite", "unseen"];
    cluster.add(names.map(|name| pod(name, 1)).into_iter().chain([pod("waiting", 9)]));
    finish(&mut cluster, "good", 0);
    finish(&mut cluster, "bad", 3);
    cluster.change("late", json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}}));
    let mark = json!({"type": "DisruptionTarget", "status": "True", "message": "a drain"});
    cluster.change("drained", json!({"status": {"conditions": [mark]}}));
    cluster.change("polite", json!({"metadata": {"deletionTimestamp": "1970-01-02T00:00:00Z"}}));
    finish(&mut cluster, "polite", 0);
    for name in ["good", "deleted", "drained", "waiting"] {
        cluster.remove(name);
    }
    cluster.objects.remove("unseen");
    cluster.relist();
    cluster.settle();

    assert_eq!(cluster.shown_jobs(false), []);
    assert_eq!(cluster.scheduler.nodes()[0].status.running_tasks, 0);
    assert_ended(&mut cluster, "good", JobState::Succeeded, Some(0), "");
    assert_ended(&mut cluster, "bad", JobState::Failed, Some(3), "exited with status 3");
    assert_ended(&mut cluster, "late", JobState::Failed, Some(124), "activeDeadlineSeconds");
    assert_ended(&mut cluster, "drained", JobState::Failed, Some(1), "evicted: a drain");
    assert_ended(&mut cluster, "unseen", JobState::Failed, Some(1), "was not seen");
    for name in ["deleted", "polite", "waiting"] {
        assert_ended(&mut cluster, name, JobState::Cancelled, None, "it was deleted");
    }
}

#[test]
fn an_eviction_names_its_claimant_only_to_the_same_namespace_and_only_once_it_is_accepted() {
    let config = "{scheduling: {preemption_delay: 0s}, queues: [{name: default}]}";
    let mut cluster = Cluster::new(config, &[1]);
    cluster.add([namespace("lab"), pod("low", 1)]);
    cluster.forbidden.insert("evict low".to_owned());
    cluster.wait("1s");
    cluster.add([pod("high", 1).within("lab").spec(json!({"priority": 9}))]);
    cluster.wait("1s");
    assert!(!events(&cluster).contains(&"low evicting".to_owned()));
    cluster.forbidden.clear();
    cluster.wait("1m");
    assert!(cluster.last_message("low").starts_with("evicted for a job of queue `default`"));
    finish(&mut cluster, "low", 0);

    assert_ended(&mut cluster, "low", JobState::Failed, Some(1), "to make room for job 2");
    let id = job(&mut cluster, "low").id;
    let evicted = cluster.scheduler.why(id).unwrap().evicted;
    assert_eq!(&*evicted[0].eviction.as_ref().unwrap().name, "lab/high");
    let mut own = events(&cluster);
    assert!(own.contains(&"lab/high claimed".to_owned()));
    own.retain(|event| event.starts_with("low"));
    assert_eq!(own, ["low submitted", "low started", "low evicting", "low evicted"]);
}

#[test]
fn a_gang_is_one_job_from_its_first_pod_to_its_last() {
    let mut cluster = Cluster::new("", &[1]);
    let member = |name| pod(name, 1).in_gang("g", 2);
    cluster.add([member("a")]);
    let id = job(&mut cluster, "g").id;
    assert!(cluster.scheduler.why(id).unwrap().why.reasons[0].message.contains("fewer than 2"));
    cluster.add([member("b")]);
    // Each of these makes the scheduler submit the gang anew.
    cluster.change("b", json!({}).label("colour", "red"));
    cluster.change("default", json!({}).label("colour", "red"));
    cluster.add([node("n1", 1)]);
    finish(&mut cluster, "b", 7);
    assert_eq!(
        job(&mut cluster, "g").counts,
        TaskCounts { running: 1, failed: 1, ..Default::default() }
    );
    cluster.add([member("c")]);
    finish(&mut cluster, "a", 0);
    finish(&mut cluster, "c", 0);

    let ended = cluster.shown_jobs(true);
    assert_eq!((ended.len(), ended[0].id, ended[0].state), (1, id, JobState::Succeeded));
    assert_eq!((ended[0].tasks, ended[0].counts.succeeded, ended[0].counts.failed), (2, 2, 0));
    let attempts = cluster.scheduler.attempts(id);
    let attempts = Vec::from_iter(attempts.iter().map(|it| (it.task, it.attempt, it.state)));
    use AttemptState::{Failed, Succeeded};
    assert_eq!(attempts, [(0, 1, Succeeded), (1, 1, Failed), (1, 2, Succeeded)]);
    let told = ["submitted", "started", "started", "failed", "started", "finished", "finished"];
    assert_eq!(events(&cluster), told.map(|event| format!("g {event}")));
    assert_eq!(&*cluster.scheduler.resolve_name("default/b").unwrap(), "default/g");
}

#[test]
fn a_pod_that_is_relabelled_while_it_waits_goes_over_to_its_new_gang() {
    let mut cluster = Cluster::new("", &[1]);
    cluster.add([pod("a", 2).in_gang("g", 2), pod("b", 2).in_gang("g", 2), pod("c", 2)]);
    cluster.change("a", json!({}).label("allot/gang", "h"));
    cluster.change("c", json!({}).in_gang("g", 2));
    let jobs = cluster.shown_jobs(true);
    let shown = Vec::from_iter(jobs.iter().map(|job| (&*job.name, job.counts.waiting)));
    assert_eq!(shown, [("default/g", 2), ("default/h", 1)]);
}

#[test]
fn usage_counts_each_hour_once_whatever_befalls_pods_and_leaders() {
    let mut cluster = Cluster::new("", &[9]);
    let other = pod("other", 1).spec(json!({"schedulerName": "other", "nodeName": "n0"}));
    cluster.add([pod("a", 1), pod("b", 2), other]);
    let began = cluster.scheduler.records().begin().usage;
    cluster.wait("1h");
    cluster.hand_over();
    assert_eq!(cpu_hours(&mut cluster), 3.0);
    // No leader sees these two hours, or the end of `b` between them.
    cluster.now = cluster.now + Span::from_seconds(3600);
    cluster.patch("b", finished(&cluster, 2));
    cluster.now = cluster.now + Span::from_seconds(3600);
    cluster.restart();
    assert_eq!(cpu_hours(&mut cluster), 7.0);
    assert_ended(&mut cluster, "b", JobState::Failed, Some(2), "exited with status 2");
    cluster.remove("n0");
    cluster.add([node("n0", 9)]);
    cluster.change("a", json!({"spec": pod("a", 4)["spec"]}));
    cluster.wait("1h");
    cluster.remove("a");
    cluster.wait("1h");
    cluster.hand_over();
    assert_eq!((cpu_hours(&mut cluster), cluster.scheduler.records().begin().usage), (11.0, began));
}

#[test]
fn a_new_leader_has_no_events_from_before_its_time_and_says_so() {
    let mut cluster = Cluster::new("", &[1]);
    cluster.add([pod("a", 1)]);
    let find = |cluster: &Cluster, after| {
        let filter = EventFilter { after, ..EventFilter::default() };
        cluster.scheduler.records().events().find(&Sight::Everything, &filter, 9)
    };
    let last = find(&cluster, None).unwrap().reached;
    cluster.wait("1s");
    cluster.hand_over();
    finish(&mut cluster, "a", 0);
    assert_eq!(events(&cluster), ["a finished"]);
    assert_eq!(cluster.scheduler.records().begin().events, cluster.now);
    assert_eq!(find(&cluster, Some(last)).err().unwrap().code, ErrorCode::Conflict);
}

#[test]
fn a_pod_that_is_deleted_at_its_queues_time_limit_has_timed_out() {
    let mut cluster = Cluster::new("queues: [{name: default, max_time_limit: 1h}]", &[1]);
    cluster.add([pod("a", 1)]);
    cluster.wait("1h");
    finish(&mut cluster, "a", 143);
    assert_ended(&mut cluster, "a", JobState::Failed, Some(124), "its time limit of 1h");
}

impl PodId {
    pub(crate) fn numbered(number: u64) -> Self {
        Self(number)
    }
}
