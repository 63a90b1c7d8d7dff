//! What a machine lacks: as `allot doctor` says beforehand, and as nodes and jobs say afterwards.

use std::net::TcpListener;

use allot_model::JobState;
use serde_json::Value;

use crate::harness::{Cluster, User, assert_has};

/// Each verdict on a subject, with its message and its mend.
fn said(user: &User, flags: &str, subject: &str) -> String {
    let line = format!("doctor --json --no-cgroups {flags}");
    let outcome = user.attempt(&line);
    let findings: Vec<Value> = serde_json::from_str(&outcome.stdout).unwrap();
    let has_problem = findings.iter().any(|finding| finding["verdict"] == "problem");
    assert_eq!(outcome.status, Some(has_problem.into()));
    for finding in &findings {
        assert_eq!(finding["verdict"] == "ok", finding["mend"].is_null(), "{finding}");
    }
    let line = |finding: &Value| format!("{} {}\n", finding["verdict"], finding["message"]);
    findings.iter().filter(|finding| finding["subject"] == subject).map(line).collect()
}

#[test]
fn the_doctor_knocks_at_the_server_as_an_agent_would_and_does_not_join() {
    let cluster = Cluster::new("{}");
    assert_has(&said(&cluster, "", "server"), "lets this token join a node");
    assert_has(&said(&cluster, "", "clock"), r#""ok" "it agrees with the server's""#);
    assert_eq!(cluster.allot("nodes --json"), "[]\n");

    let stranger = User::new();
    let mut doctor = stranger.command(&format!("doctor --server {}", cluster.address));
    doctor.env("ALLOT_TOKEN", cluster.allot("token create --user ada"));
    let answer = doctor.output().unwrap();
    assert_eq!(answer.status.code(), Some(1));
    let printed = String::from_utf8(answer.stdout).unwrap();
    assert_has(&printed, "does not let this token join a node");
    assert_has(&printed, "→ have an admin run `allot token create --agent`");
}

#[test]
fn the_doctor_names_a_server_out_of_reach() {
    let (user, silent) = (User::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    assert_has(&said(&user, "", "server"), r#""warning" "none is named"#);

    let mut doctor = user.command(&format!("doctor --server {}", silent.local_addr().unwrap()));
    let answer = doctor.env("ALLOT_TOKEN", "secret").output().unwrap();
    assert_eq!(answer.status.code(), Some(1));
    assert_has(&String::from_utf8(answer.stdout).unwrap(), "it does not answer");
}

#[test]
fn the_doctor_judges_the_flags_that_it_is_given() {
    let user = User::new();
    for (flags, subject, expected) in [
        ("", "limits", r#""warning" "not enforced: cpu, memory, processes"#),
        ("--scratch /dev/shm", "scratch", r#""warning" "/dev/shm is in memory"#),
        ("--scratch /proc", "scratch", r#""problem" "cannot write to /proc"#),
        ("--keep-back cpu=9000", "node", r#""problem" "the agent would not start: --keep-back"#),
        ("--cri none.sock", "containers", r#""problem""#),
        ("--health-command true", "health", r#""ok""#),
        ("--health-command 'echo no fan; false'", "health", "exit status: 1: no fan"),
    ] {
        assert_has(&said(&user, flags, subject), expected);
    }
}

#[test]
fn a_limit_that_is_not_enforced_shows_on_the_node_and_the_job() {
    let mut cluster = Cluster::new("{}");
    cluster.join("lax", "--no-cgroups --scratch /dev/shm");
    let warning = "limits on cpu, memory and processes are not enforced";
    assert_has(
        &cluster.allot("nodes"),
        &format!("{warning}, scratch in /dev/shm counts as memory"),
    );

    let job = cluster.submit("", "true");
    cluster.until(job, JobState::Succeeded);
    cluster.kill_server();
    cluster.restart_server();
    assert_has(&cluster.allot(&format!("job {job}")), &format!("{warning} on lax"));

    let run = |flags| cluster.attempt(&format!("run {flags} -- true")).stderr;
    assert_has(&run("--memory 64Mi"), "the limit on memory is not enforced on lax");
    assert!(!run("").contains("not enforced"));
}
