//! No text of a user's can steer a terminal or reorder a line, wherever it is shown.

use allot_model::{JobState, printable, printable_json};
use serde_json::{Value, json};

use crate::harness::{Cluster, Process, User, assert_has, eventually};

/// What a name may hold.
const NAME: &str = "a\u{202e}b\u{200f}c\u{61c}";
/// What a command or a label may hold.
const TEXT: &str = "a\x1b[2Jb\x7f\u{9b}\r\u{2066}";

#[track_caller]
fn assert_safe(text: &str) {
    for line in text.split('\n') {
        assert_eq!(line, printable(line), "in {text:?}");
    }
}

/// All that the command prints, which must be safe and must show an escape.
#[track_caller]
fn shown(user: &User, line: &str) -> String {
    let outcome = user.attempt(line);
    let text = outcome.stdout + &outcome.stderr;
    assert_safe(&text);
    assert!(text.contains(r"\u"), "{line:?} shows no escape in:\n{text}");
    text
}

#[test]
fn every_view_of_a_cluster_shows_escapes_and_json_keeps_its_values() {
    let config = json!({"queues": [{"name": "default", "submitters": [NAME]}]});
    let mut cluster = Cluster::new(&config.to_string());
    cluster.join("n0", &format!("--resources cpu=1 --slots 1 --label 'note={TEXT}'"));
    cluster.allot(&format!("node set n0 --taint {NAME}"));
    let jobs = json!([
        {"name": NAME, "command": [TEXT], "tolerate": [NAME, TEXT]},
        {"name": NAME, "command": ["true"], "selector": {"note": format!("{TEXT}!")}},
    ]);
    cluster.write("jobs.json", &printable_json(&jobs.to_string()));
    let submitted = cluster.attempt("submit -f jobs.json");
    assert_safe(&submitted.stderr);
    let first = submitted.succeeded().lines().next().unwrap().parse().unwrap();
    let job = cluster.until(first, JobState::Failed);
    assert_eq!((&*job.summary.name, &*job.spec.command[0]), (NAME, TEXT));

    let views = "jobs --all, job 1, why 1, why 2, nodes, audit, config show, events";
    for view in views.split(", ") {
        shown(&cluster, view);
        shown(&cluster, &format!("{view} --json"));
    }
    for view in ["top", "wait 1"] {
        shown(&cluster, view);
    }
    cluster.write("shown.yaml", &cluster.allot("config show"));
    assert_eq!(
        cluster.json::<Value>("config show shown.yaml"),
        cluster.json::<Value>("config show")
    );

    cluster.write("history.yaml", &shown(&cluster, "export"));
    shown(&cluster, "sim history.yaml --events -");
    for flags in ["", "--json", "--report -", &format!("--why {NAME} --at 0")] {
        shown(&cluster, &format!("sim history.yaml --nodes gpu=1 {flags}"));
    }
}

#[test]
fn errors_escape_the_arguments_paths_and_lines_that_they_quote() {
    let user = User::new();
    user.write("bad.yaml", &format!("queues: [{{name: {NAME}, wieght: 2}}] # \x7f"));
    assert_has(&shown(&user, "config check bad.yaml"), r"name: a\u{202e}b");
    for line in ["'T'", "jobs '--T'", "job 'T'", "sim 'T'", "sim x --load 'T'", "submit -f 'T'"] {
        shown(&user, &line.replace('T', TEXT));
    }
    let mut server = user.command("server --listen 127.0.0.1:0");
    let failed = Process::start(server.arg(format!("--store=bad.yaml/{TEXT}"))).finish();
    assert_eq!(failed.status, Some(1));
    assert_safe(&failed.stderr);
}

#[test]
fn a_servers_log_shows_escapes_in_either_format() {
    for format in ["text", "json"] {
        let user = User::new();
        let mut server = user.command("server --listen 127.0.0.1:0");
        let server = Process::start(server.env("ALLOT_LOG_FORMAT", format));
        user.until_written("home/address");
        let _agent = user.start("agent --name n0 --allow-root --slots 1");
        let change = format!("node set n0 --taint {NAME}");
        eventually(|| user.attempt(&change), |outcome| outcome.status == Some(0));
        assert_safe(&eventually(|| server.stderr(), |log| log.contains("202e")));
    }
}

#[test]
fn a_tasks_own_output_stays_as_it_is() {
    let cluster = Cluster::with_cpus(1, "");
    assert_eq!(cluster.allot(&format!("run -- printf %s '{TEXT}'")), TEXT);
    assert_eq!(cluster.allot("logs 1"), TEXT);
}
