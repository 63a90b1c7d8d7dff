//! A job's life from `submit` to its end.

use allot_model::api::{AttemptState, JobSummary};
use allot_model::{JobState, ReasonCode};

use crate::harness::{Cluster, Process, assert_has, eventually, sorted_lines};

#[test]
fn each_task_of_an_array_knows_its_place() {
    let cluster = Cluster::with_cpus(2, "");
    let job = cluster.submit("--tasks 3", "echo $ALLOT_JOB $ALLOT_TASK/$ALLOT_TASKS $ALLOT_NODE");
    cluster.until(job, JobState::Succeeded);
    let expected = [0, 1, 2].map(|task| format!("{job} {task}/3 n0"));
    assert_eq!(sorted_lines(&cluster.allot(&format!("logs {job}"))), expected);
    assert_eq!(cluster.allot(&format!("logs {job} --task 1 --prefix")), "sh[1]: 1 1/3 n0\n");
    cluster.attempt(&format!("logs {job} --task 3")).failed(1, "has 3 tasks");
}

#[test]
fn a_task_has_the_submitters_folder_and_environment_but_not_the_token() {
    let cluster = Cluster::with_cpus(1, "");
    cluster.write("input", "here\n");
    let mut run =
        cluster.command("run -e B=flag -- sh -c 'cat input; echo $A $B ${ALLOT_TOKEN:-no}'");
    run.env("A", "own").env("B", "own").env("ALLOT_TOKEN", cluster.read("home/token"));
    assert_eq!(Process::start(&mut run).finish().succeeded(), "here\nown flag no\n");
}

#[test]
fn output_also_goes_to_the_users_file() {
    let cluster = Cluster::with_cpus(2, "");
    let job = cluster.submit("--tasks 2 --output {job}-{task}.log", "echo task $ALLOT_TASK");
    cluster.until(job, JobState::Succeeded);
    assert_eq!(cluster.read(&format!("{job}-1.log")), "task 1\n");
}

#[test]
fn a_failed_task_runs_again_until_its_retries_are_used_up() {
    let cluster = Cluster::with_cpus(2, "");
    let script = "[ $ALLOT_ATTEMPT = 3 ] || exit 7";
    let enough = cluster.submit("--retries 2", script);
    let too_few = cluster.submit("--retries 1", script);
    assert_eq!(cluster.until(enough, JobState::Succeeded).attempts.len(), 3);
    let failed = cluster.until(too_few, JobState::Failed);
    assert_eq!((failed.attempts.len(), failed.summary.exit_status), (2, Some(7)));
    cluster.attempt(&format!("wait {enough} {too_few}")).failed(1, "(sh) failed");
}

#[test]
fn a_task_is_ended_at_its_time_limit() {
    let cluster = Cluster::with_cpus(1, "");
    let job = cluster.submit("--time-limit 200ms", "sh hold never");
    let job = cluster.until(job, JobState::Failed);
    assert_eq!(
        (job.attempts[0].state, job.summary.exit_status),
        (AttemptState::TimedOut, Some(124))
    );
}

#[test]
fn a_job_runs_after_a_success_and_is_cancelled_after_a_failure() {
    let cluster = Cluster::with_cpus(2, "");
    let [first, second] = cluster.submit_file(
        "- {name: first, command: [sh, hold, end]}\n- {after: [first], command: ['false']}",
    );
    let third = cluster.submit(&format!("--after {second}"), "true");
    cluster.until_running(first, 1);
    cluster.until_blocked(second, ReasonCode::Dependency);

    cluster.open("end");
    cluster.until(second, JobState::Failed);
    assert_eq!(cluster.until(third, JobState::Cancelled).attempts, []);
    assert_has(&cluster.allot(&format!("why {third}")), &format!("job {second}"));
}

#[test]
fn a_running_job_grows_and_shrinks() {
    let cluster = Cluster::with_cpus(4, "");
    let job = cluster.submit("--tasks 2", "sh hold end");
    cluster.until_running(job, 2);
    cluster.allot(&format!("scale {job} 4"));
    cluster.until_running(job, 4);
    cluster.allot(&format!("scale {job} 1"));
    assert_eq!(cluster.until_running(job, 1).attempts[0].state, AttemptState::Running);

    cluster.open("end");
    assert_eq!(cluster.until(job, JobState::Succeeded).summary.counts.succeeded, 1);
    let gang = cluster.submit("--gang --tasks 2", "sh hold never");
    cluster.attempt(&format!("scale {gang} 3")).failed(1, "gang");
}

#[test]
fn cancel_goes_on_past_an_unknown_id() {
    let cluster = Cluster::with_cpus(1, "");
    let job = cluster.submit("", "sh hold never");
    cluster.until_running(job, 1);
    cluster.attempt(&format!("cancel 999 {job}")).failed(1, "no job 999");
    cluster.until(job, JobState::Cancelled);
    for command in ["job", "wait", "logs", "why"] {
        cluster.attempt(&format!("{command} 999")).failed(1, "no job 999");
    }
}

#[test]
fn logs_tells_a_job_that_waits_from_one_that_will_never_start() {
    let cluster = Cluster::with_cpus(1, "");
    let job = cluster.submit("--cpu 8", "true");
    assert_has(&cluster.attempt(&format!("logs {job}")).stderr, "has not started");
    cluster.allot(&format!("cancel {job}"));
    assert_has(&cluster.attempt(&format!("logs {job}")).stderr, "ended before it started");
}

#[test]
fn a_job_too_large_for_todays_nodes_waits_with_a_warning() {
    let mut cluster = Cluster::with_cpus(1, "");
    let submitted = cluster.attempt("submit --cpu 8 -- true");
    assert_has(&submitted.stderr, "warning");
    let job = submitted.succeeded().parse().unwrap();
    cluster.until_blocked(job, ReasonCode::NoNodeLargeEnough);
    cluster.join("large", "--resources cpu=8 --slots 1");
    cluster.until(job, JobState::Succeeded);
}

#[test]
fn listings_cover_every_page_and_obey_filters() {
    let cluster = Cluster::new("queues: [{name: many}, {name: few}]");
    let many = "- {queue: many, command: ['true']}\n".repeat(1200);
    cluster.write("jobs.yaml", &(many + "- {queue: few, command: ['true']}"));
    let ids = cluster.allot("submit -f jobs.yaml");
    let count = |filter| cluster.json::<Vec<JobSummary>>(&format!("jobs {filter}")).len();
    assert_eq!([count(""), count("--queue few"), count("--state failed")], [1201, 1, 0]);

    cluster.allot(&format!("cancel {ids}"));
    eventually(|| [count(""), count("--all")], |counts| *counts == [0, 1201]);
}
