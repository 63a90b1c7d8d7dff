//! Mistakes get a message that says where they are, or what to do next.

use std::fs::File;
use std::process::Stdio;

use allot_model::Config;

use crate::harness::{Cluster, User, assert_has};

#[test]
fn bad_usage_exits_with_2_and_names_the_fault() {
    let user = User::new();
    for (line, complaint) in [
        ("sbumit", "'submit'"),
        ("submit", "<COMMAND>"),
        ("submit --gpus 1 -- true", "'--gpu'"),
        ("submit --memory 512 -- true", "add a unit"),
        ("submit --memory 4096m -- true", "thousandths"),
        ("up --listen 7421", "127.0.0.1:7420"),
        ("submit --cpu -1 -- true", "is not an amount"),
        ("submit --time-limit 1:00:00 -- true", "1h30m"),
        ("submit --tasks 0 -- true", "--tasks: "),
        ("submit --gpu 1.5 -- true", "--gpu: "),
        ("submit --same rack -- true", "add --gang"),
        ("submit --env A -- true", "KEY=VALUE"),
        ("submit job.yaml", "-f job.yaml"),
        ("run --config cluster.yaml -- true", "--local"),
        ("usage --since 01/02/2026", "2026-01-31"),
        ("usage --since 1d --until 2d", "must be after --since"),
        ("node set n0", "--partition"),
        ("node remove ../config", "a node's name"),
        ("token create", "--user"),
    ] {
        user.attempt(line).failed(2, complaint);
    }
}

#[test]
fn with_no_server_each_client_says_how_to_start_one() {
    let user = User::new();
    for line in ["jobs", "submit -- true", "run -- true", "wait 1", "logs --follow 1"] {
        user.attempt(line).failed(1, "no server is running: start one with `allot up`");
    }
}

#[test]
fn a_fault_in_a_file_is_shown_at_its_line() {
    let user = User::new();
    user.write("job.yaml", "command: [echo]\nretrys: 2\n");
    let outcome = user.attempt("submit -f job.yaml");
    outcome.failed(1, "job.yaml:2:1");
    outcome.failed(1, "did you mean `retries`");
    user.attempt("config check absent.yaml").failed(1, "absent.yaml");
}

#[test]
fn a_common_slip_in_a_job_file_gets_the_right_form() {
    let user = User::new();
    for (text, advice) in [
        ("command: echo hi", "[echo, hi]"),
        ("{command: [echo], cpu: 2}", "resources: {cpu"),
        ("queues: [{name: a}]", "a key of a configuration"),
    ] {
        user.write("job.yaml", text);
        user.attempt("submit -f job.yaml").failed(1, advice);
    }
}

#[test]
fn a_filter_that_matches_nothing_says_so() {
    let cluster = Cluster::with_cpus(1, "");
    let job = cluster.submit("--cpu 2", "true");
    assert_has(&cluster.attempt("jobs --queue typo").stderr, "no job matches");
    assert_has(&cluster.attempt("usage --queue typo").stderr, "no use matches");
    assert_has(&cluster.attempt("nodes --partition typo").stderr, "partition named typo");
    assert_has(&cluster.attempt("queues --partition typo").stderr, "partition named typo");
    cluster.attempt(&format!("job {job} --task 1")).failed(1, "has no task 1");
}

#[test]
fn the_servers_refusal_is_shown_at_its_line_or_flag_and_no_job_is_kept() {
    let cluster = Cluster::new("queues: [{name: research}]");
    let job = "- command: [echo]\n  queue: research\n";
    cluster.write("jobs.yaml", &(job.to_owned() + &job.replace("research", "reserch")));
    cluster.attempt("submit -f jobs.yaml").failed(1, "jobs.yaml:4");
    cluster.attempt("submit --queue reserch -- true").failed(1, "--queue: ");
    cluster.attempt("submit -- true").failed(1, "name a queue with --queue");
    assert_eq!(cluster.allot("jobs --all --json"), "[]\n");
}

#[test]
fn a_users_text_cannot_steer_the_terminal() {
    let cluster = Cluster::new("");
    let job = cluster.submit("--name 'a\u{202e}b'", "echo \x1b[2J");
    let shown = cluster.allot(&format!("job {job}")) + &cluster.allot("jobs");
    assert_has(&shown, r"\u{1b}[2J");
    assert!(!shown.contains(['\x1b', '\u{202e}']), "{shown:?}");
    assert!(!cluster.attempt("submit --queue \x1b[2J -- true").stderr.contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let user = User::new();
    user.write("empty.yaml", "");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut show = user.command("config show empty.yaml");
    let output = show.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn like_warnings_are_given_once() {
    let cluster = Cluster::new("");
    cluster.write("jobs.yaml", &"- command: [echo]\n".repeat(3));
    let outcome = cluster.attempt("submit -f jobs.yaml");
    assert_has(&outcome.stderr, "job 1 (echo) and 2 more: ");
    assert_eq!(outcome.stderr.lines().count(), 1);
}

#[test]
fn config_check_reads_stdin_unless_it_is_a_terminal() {
    let user = User::new();
    user.write("two.yaml", "queues: [{name: a}, {name: b}]");
    let check = |stdin: File| user.command("config check").stdin(stdin).output().unwrap();
    let piped = check(File::open(user.path("two.yaml")).unwrap());
    assert_has(str::from_utf8(&piped.stdout).unwrap(), "<stdin> is valid: 2 queues");
    let typed = check(File::open("/dev/ptmx").unwrap());
    assert_eq!(typed.status.code(), Some(2));
    assert_has(str::from_utf8(&typed.stderr).unwrap(), "name a file");
}

#[test]
fn config_check_takes_the_files_of_allot_kube_and_a_server_does_not() {
    let cluster = Cluster::new("");
    let window = "[{name: w, nodes: [n0], from: 2027-01-31T14:00Z, until: 2027-01-31T17:00Z}]";
    cluster.write("windows.yaml", window);
    cluster.write("gpus.yaml", "queues: [{name: a, max: {nvidia.com/gpu: 1}}]");
    cluster.write("queues.yaml", "partitions: [{name: default, queues: [{name: a}, {name: b}]}]");
    let check = |flags: &str| cluster.attempt(&format!("config check {flags}"));
    assert_has(&check("--windows windows.yaml").succeeded(), "for `allot kube`: 1 window");
    let both = check("queues.yaml --windows windows.yaml").succeeded();
    assert_has(&both, "2 queues, 1 partition, 1 window");
    check("--kube gpus.yaml").failed(1, "write `gpu`");
    cluster.attempt("config apply --dry-run queues.yaml").failed(1, "not for a server");
}

#[test]
fn config_check_and_apply_print_the_configuration_as_json() {
    let cluster = Cluster::new("");
    cluster.write("two.yaml", "queues: [{name: a}, {name: b}]");
    let checked: Config = cluster.json("config check two.yaml");
    assert_eq!(checked.queues.len(), 2);
    assert_eq!(cluster.json::<Config>("config apply two.yaml"), checked);
    assert_eq!(cluster.json::<Config>("config show"), checked);
}
