//! Holding, releasing, requeuing, signalling, retrying and updating jobs.

use allot_model::api::{AttemptState, Identity, IssuedToken, JobSummary};
use allot_model::{JobId, JobState, ReasonCode, Span};

use crate::harness::{Cluster, Terminal, assert_has, eventually, sorted_lines};

/// Each change is in the job's events and in the audit log.
#[track_caller]
fn assert_recorded(cluster: &Cluster, job: JobId, event: &str, action: &str) {
    assert_has(&cluster.allot(&format!("events --job {job} --json")), &format!("\"{event}\""));
    assert_has(&cluster.allot("audit"), action);
}

#[test]
fn held_jobs_and_tasks_stay_held_across_a_restart() {
    let mut cluster = Cluster::with_cpus(1, "");
    let blocker = cluster.submit("", "sh hold go");
    let [whole, part] = [(); 2].map(|()| cluster.submit("--tasks 4", "echo $ALLOT_TASK"));
    cluster.allot(&format!("hold {whole}"));
    cluster.allot(&format!("hold {part} --task 1-2"));
    cluster.allot(&format!("cancel {part} --task 3"));
    cluster.crash_and_restart_server();
    cluster.open("go");
    cluster.until(blocker, JobState::Succeeded);
    eventually(|| cluster.job(part).summary.counts.succeeded, |done| *done == 1);
    assert_eq!(cluster.until_blocked(whole, ReasonCode::Held).attempts, []);
    assert_eq!(cluster.until_blocked(part, ReasonCode::Held).attempts.len(), 1);

    cluster.allot(&format!("release {whole} {part}"));
    cluster.until(whole, JobState::Succeeded);
    cluster.until(part, JobState::Cancelled);
    assert_eq!(sorted_lines(&cluster.allot(&format!("logs {part}"))), ["0", "1", "2"]);
    assert_recorded(&cluster, whole, "held", &format!("held job {whole}"));
    assert_recorded(&cluster, part, "unheld", &format!("released jobs {whole}, {part}"));
    assert_recorded(&cluster, part, "tasks_cancelled", &format!("tasks 3 of job {part}"));
}

#[test]
fn chosen_tasks_get_a_signal_or_run_again() {
    let mut cluster = Cluster::with_cpus(2, "");
    let script = r#"trap 'echo $ALLOT_TASK >> signalled' USR1
        echo > up-$ALLOT_TASK-$ALLOT_ATTEMPT; sh hold go & while ! wait; do :; done; sh hold go"#;
    let job = cluster.submit("--tasks 2", script);
    cluster.until_written("up-0-1");
    cluster.until_written("up-1-1");
    cluster.crash_and_restart_server();

    cluster.allot(&format!("signal USR1 {job} --task 1 --main-only"));
    assert_eq!(cluster.until_written("signalled"), "1\n");
    cluster.allot(&format!("requeue {job} --task 0"));
    cluster.until_written("up-0-2");
    cluster.open("go");
    assert_eq!(cluster.until(job, JobState::Succeeded).attempts.len(), 3);
    assert_recorded(&cluster, job, "signalled", &format!("sent SIGUSR1 to tasks 1 of job {job}"));
    assert_recorded(&cluster, job, "requeued", &format!("requeued tasks 0 of job {job}"));
    cluster.attempt(&format!("signal USR1 {job}")).failed(1, "has ended");
}

#[test]
fn a_retry_runs_just_the_failed_tasks_and_lets_a_pipeline_go_on() {
    let mut cluster = Cluster::with_cpus(2, "");
    let script = "echo $ALLOT_TASK/$ALLOT_TASKS; [ -e mended ] || [ $((ALLOT_TASK % 3)) != 1 ]";
    let sweep = cluster.submit("--tasks 6", script);
    let report = cluster.submit(&format!("--after {sweep}"), "true");
    cluster.until(sweep, JobState::Failed);
    cluster.until(report, JobState::Cancelled);
    cluster.crash_and_restart_server();
    cluster.open("mended");

    let ids = cluster.allot(&format!("retry {sweep} {report}"));
    let [again, report]: [JobId; 2] =
        Vec::from_iter(ids.lines().map(|id| id.parse().unwrap())).try_into().unwrap();
    let started = cluster.until(report, JobState::Succeeded).summary.started;
    let summary = cluster.until(again, JobState::Succeeded).summary;
    assert!(summary.retry_of == Some(sweep) && summary.ended <= started, "{summary:?}");
    assert_eq!(sorted_lines(&cluster.allot(&format!("logs {again}"))), ["1/6", "4/6"]);
    assert_recorded(&cluster, again, "retried", "retried jobs");
    cluster.attempt(&format!("retry {again}")).failed(1, "has no task that failed");
}

#[test]
fn a_new_priority_and_queue_are_stored_and_heeded() {
    let queues = "queues: [{name: default}, {name: short, max_time_limit: 1h}]";
    let mut cluster = Cluster::with_cpus(1, queues);
    cluster.until_running(cluster.submit("", "sh hold go"), 1);
    let [first, second] = [(); 2].map(|()| cluster.submit("", "echo $ALLOT_JOB >> order"));
    let moved = cluster.submit("--held -t 2h", "true");
    cluster.allot(&format!("update {second} --priority 5"));
    cluster.attempt(&format!("update {moved} --to-queue short")).failed(1, "max_time_limit");
    cluster.allot(&format!("update {moved} --to-queue short -t 1h"));
    cluster.crash_and_restart_server();

    cluster.open("go");
    cluster.until(first, JobState::Succeeded);
    assert_eq!(cluster.read("order"), format!("{second}\n{first}\n"));
    let job = cluster.job(moved);
    assert_eq!((&*job.summary.queue, job.spec.time_limit), ("short", "1h".parse().ok()));
    assert_recorded(&cluster, moved, "updated", "time limit 1h, queue short");
}

#[test]
fn only_an_admin_raises_a_running_jobs_limit_and_its_node_learns_of_it() {
    let mut cluster = Cluster::with_cpus(2, "");
    let me = cluster.json::<Identity>("whoami").user;
    let IssuedToken { token, .. } = cluster.json(&format!("token create --user {me}"));
    let [raised, witness] =
        ["8s", "9s"].map(|it| cluster.submit(&format!("-t {it}"), "sh hold go"));
    cluster.until_running(witness, 1);
    let raise = format!("update {raised} -t 1h");
    cluster.attempt_as(&token, &raise).failed(1, "only admins of `default` may raise");
    cluster.allot(&raise);
    cluster.crash_and_restart_server();

    cluster.until(witness, JobState::Failed);
    let listed = cluster.json::<Vec<JobSummary>>("jobs").remove(0);
    let deadline = listed.allocation.unwrap().deadline.unwrap();
    assert_eq!(deadline - listed.started.unwrap(), Span::from_seconds(3600));
    cluster.attempt_as(&token, &format!("update {raised} -t 2s")).succeeded();
    assert_eq!(cluster.until(raised, JobState::Failed).attempts[0].state, AttemptState::TimedOut);
}

#[test]
fn a_choice_by_filter_asks_on_a_terminal_and_touches_only_what_the_user_may_change() {
    let mut cluster = Cluster::new("");
    let IssuedToken { token, .. } = cluster.json("token create --user guest");
    let own = [(); 2].map(|()| cluster.submit("--name sweep", "true"));
    let guests = cluster.attempt_as(&token, "submit --name sweep -- true").succeeded();

    cluster.attempt_as(&token, &format!("hold {}", own[0])).failed(1, "belongs to");
    let held = cluster.attempt_as(&token, "hold --name sweep --json").succeeded();
    let held: Vec<JobSummary> = serde_json::from_str(&held).unwrap();
    assert_eq!(Vec::from_iter(held.iter().map(|job| job.id.to_string())), [guests.trim()]);

    let release = format!("release {guests}");
    cluster.attempt_as(&token, &release).succeeded();
    cluster.allot("hold --user guest");
    cluster.crash_and_restart_server();
    cluster.attempt_as(&token, &release).failed(1, "only an admin may release it");
    assert_has(&cluster.allot(&format!("why {guests}")), "→ an admin held it, so only an admin");

    let unfinished = || cluster.json::<Vec<JobSummary>>("jobs").len();
    for (answer, status, left) in [("\r", 1, 4), ("y\r", 0, 1)] {
        let count = unfinished();
        let mut terminal = Terminal::start(&mut cluster.command("cancel --name sweep"));
        terminal.expect(&format!("cancel {count} jobs? [y/N]"));
        // What was not shown is not cancelled.
        cluster.submit("--name sweep", "true");
        terminal.press(answer);
        assert_eq!((terminal.finish(), unfinished()), (Some(status), left));
    }
}
