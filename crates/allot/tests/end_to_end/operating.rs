//! An operator changes nodes and the configuration under running work.

use allot_model::api::AttemptState;
use allot_model::{Config, JobState, NodeState, QueueStatus, ReasonCode};

use crate::harness::{Cluster, assert_has, eventually};

#[test]
fn a_node_moves_to_another_partition_and_its_task_runs_on() {
    let cluster = Cluster::with_cpus(2, "partitions: [{name: special}]");
    let resident = cluster.submit("", "sh hold end");
    cluster.until_running(resident, 1);
    let newcomer = cluster.submit("--partition special", "true");
    cluster.until_blocked(newcomer, ReasonCode::NoMatchingNode);

    cluster.allot("node set n0 --partition special");
    cluster.until(newcomer, JobState::Succeeded);
    cluster.until_blocked(cluster.submit("", "true"), ReasonCode::NoMatchingNode);
    cluster.open("end");
    assert_eq!(cluster.until(resident, JobState::Succeeded).attempts.len(), 1);
}

#[test]
fn labels_and_taints_steer_jobs() {
    let cluster = Cluster::with_cpus(1, "");
    cluster.allot("node set n0 --taint repair");
    let plain = cluster.submit("", "true");
    let choosy = cluster.submit("--tolerate repair --selector rack=r1", "true");
    cluster.until_blocked(choosy, ReasonCode::NoMatchingNode);

    cluster.allot("node set n0 --label rack=r1");
    cluster.until(choosy, JobState::Succeeded);
    cluster.until_blocked(plain, ReasonCode::NoMatchingNode);
    cluster.allot("node set n0 --remove-taint repair --remove-label rack");
    cluster.until(plain, JobState::Succeeded);
    assert!(!cluster.node("n0").unwrap().status.spec.labels.contains_key("rack"));
}

#[test]
fn a_draining_node_finishes_its_work_and_takes_no_more_until_resumed() {
    let cluster = Cluster::with_cpus(2, "");
    let resident = cluster.submit("", "sh hold end");
    cluster.until_running(resident, 1);
    cluster.allot("node drain n0");
    let later = cluster.submit("", "true");
    cluster.open("end");
    cluster.until(resident, JobState::Succeeded);
    assert_eq!(cluster.node("n0").unwrap().status.state, NodeState::Draining);
    assert_eq!(cluster.job(later).summary.state, JobState::Pending);

    cluster.allot("node resume n0");
    cluster.until(later, JobState::Succeeded);
    assert_has(&cluster.allot("audit"), "drained node n0");
    cluster.attempt("node drain n9").failed(1, "n9");
}

#[test]
fn the_task_of_a_removed_node_runs_again_elsewhere() {
    let mut cluster = Cluster::with_cpus(1, "");
    let job = cluster.submit("", "sh hold end");
    cluster.until_running(job, 1);
    cluster.join("n1", "--resources cpu=1 --slots 1");
    cluster.allot("node remove n0");
    assert_eq!(cluster.node("n0"), None);

    cluster.open("end");
    let attempts = cluster.until(job, JobState::Succeeded).attempts;
    let history: Vec<_> = attempts.iter().map(|attempt| (&*attempt.node, attempt.state)).collect();
    assert_eq!(history, [("n0", AttemptState::Lost), ("n1", AttemptState::Succeeded)]);
}

#[test]
fn a_queue_that_leaves_the_configuration_drains() {
    let cluster = Cluster::with_cpus(1, "queues: [{name: old}]");
    let job = cluster.submit("--queue old --tasks 2", "sh hold end");
    cluster.until_running(job, 1);

    cluster.write("new.yaml", "queues: [{name: new}, {name: shut, stopped: true}]");
    assert_has(&cluster.attempt("config apply new.yaml").stderr, "old takes no new job");
    assert_has(&cluster.allot("queues"), "old (draining)");
    assert_has(&cluster.allot("queues"), "shut (stopped)");
    cluster.attempt("submit --queue old -- true").failed(1, "old");

    cluster.open("end");
    assert_eq!(cluster.until(job, JobState::Succeeded).attempts.len(), 2);
    let queues = || cluster.json::<Vec<QueueStatus>>("queues");
    eventually(queues, |queues| queues.iter().all(|queue| *queue.name != *"old"));
    cluster.allot("run --queue new -- true");
}

#[test]
fn a_faulty_configuration_changes_nothing_and_the_shown_one_applies_again() {
    let cluster = Cluster::new("queues: [{name: team, guaranteed: 25%, max: {memory: 4Gi}}]");
    let before: Config = cluster.json("config show");
    cluster.write("faulty.yaml", "queues:\n  - name: twice\n  - name: twice\n");
    cluster.attempt("config apply faulty.yaml").failed(1, "faulty.yaml:3");
    cluster.attempt("config apply -").failed(1, "the file is empty");

    cluster.write("shown.yaml", &cluster.allot("config show"));
    cluster.allot("config apply shown.yaml");
    assert_eq!(cluster.json::<Config>("config show"), before);
}

#[test]
fn a_removed_node_ends_its_tasks() {
    let cluster = Cluster::with_cpus(1, "");
    cluster.submit("", "echo $$ > task; sh hold gate");
    let task = format!("/proc/{}", cluster.until_written("task").trim());
    cluster.allot("node remove n0");
    eventually(|| std::fs::exists(&task).unwrap(), |exists| !exists);
}
