//! What a task is given, and what is reported of it.

use std::fs;
use std::process::Command;

use allot_model::protocol::{Exit, Gang, Order, Report, Start, Variables};
use allot_model::{AttemptId, Name};

use crate::harness::{Node, TOKEN, wait_for};

fn variables(pairs: &[(&str, &str)]) -> Variables {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn reports_the_exit_status_or_the_signal() {
    let mut node = Node::with(&[]);
    for (script, exit) in [("exit 3", Exit::Code(3)), ("kill -USR1 $$", Exit::Signal(10))] {
        let task = node.task(script);
        let ended = node.run(task);
        assert_eq!((ended.exit, ended.interruption), (exit, None));
    }
}

#[test]
fn the_jobs_variables_override_the_submitters_but_not_allots() {
    let mut node = Node::with(&[]);
    let submitter =
        variables(&[("A", "submitter"), ("B", "$(kept) as text"), ("ALLOT_GROUP", "x")]);
    node.server.send(Order::Environment { id: 4, variables: submitter });
    let task = node.task(
        "echo $A, $B, $ALLOT_JOB.$ALLOT_TASK.$ALLOT_ATTEMPT/$ALLOT_TASKS $ALLOT_NODE$ALLOT_GROUP",
    );
    let env = variables(&[("A", "job"), ("ALLOT_NODE", "forged")]);
    let output = node.output_of(Start { environment: Some(4), env, ..task });
    assert_eq!(output, "job, $(kept) as text, 1.0.1/1 n1\n");
}

#[test]
fn inherits_no_token_open_file_or_ignored_signal_from_the_agent() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    let mut careless = Command::new("sh");
    careless.args(["-c", r#"trap '' INT HUP; exec "$0" "$@" 7>left-open"#]);
    careless.arg(env!("CARGO_BIN_EXE_allot"));
    node.launch_through(careless);
    node.server.welcome();

    let task = node.task("env; cat /proc/$PPID/environ");
    assert!(!node.output_of(task).contains(TOKEN));
    let task = node.task("ls /proc/$$/fd; :");
    assert_eq!(node.output_of(task), "0\n1\n2\n");
    for (name, number) in [("HUP", 1), ("INT", 2), ("PIPE", 13)] {
        let task = node.task(&format!("kill -{name} $$"));
        assert_eq!(node.run(task).exit, Exit::Signal(number));
    }
}

#[test]
fn a_member_of_a_gang_learns_its_rank_and_peers() {
    let mut node = Node::with(&[]);
    let task = node.task(
        "echo $RANK/$WORLD_SIZE $MASTER_ADDR:$MASTER_PORT $ALLOT_HOSTS; cat $ALLOT_HOST_FILE",
    );
    let (first, second): (Name, Name) = ("n0".into(), "n1".into());
    let gang = Gang::new(task.attempt.job, [(&first, "h0"), (&second, "h1"), (&second, "h1")]);
    let attempt = AttemptId { task: 2, ..task.attempt };
    let output = node.output_of(Start { attempt, tasks: 3, gang: Some(gang.into()), ..task });
    assert_eq!(output, "2/3 h0:20001 h0,h1,h1\nh0\nh1\nh1\n");
}

#[test]
fn starts_in_a_gang_share_the_peers_that_came_last() {
    let mut node = Node::with(&[]);
    let name: Name = "n".into();
    let run = |node: &mut Node| {
        let task = node.task("echo $ALLOT_HOSTS");
        let attempt = task.attempt;
        node.server.send(Order::StartInGang(Box::new(task)));
        match node.server.end_of(attempt).exit {
            Exit::Code(0) => node.server.output(attempt),
            other => format!("{other:?}"),
        }
    };
    let on = |host| Gang::new(allot_model::JobId(1), [(&name, host)]);
    node.server.send(Order::Gang(on("h0")));
    node.server.send(Order::MorePeers(on("h1").peers));
    assert_eq!([run(&mut node), run(&mut node)], ["h0,h1\n"; 2]);
    node.server.send(Order::Gang(on("h2")));
    assert_eq!(run(&mut node), "h2\n");
    node.server.send_frame(serde_json::json!([{"gang": "unreadable"}]));
    assert_eq!(run(&mut node), r#"NodeFault("its gang's peers never arrived")"#);
}

#[test]
fn a_missing_command_or_folder_is_the_jobs_fault() {
    let mut node = Node::with(&[]);
    node.touch("data");
    for (program, cause) in [
        ("no-such-program", "command not found: no-such-program"),
        ("./data", "cannot run ./data: Permission denied"),
        ("a\0b", "NUL byte"),
    ] {
        let task = Start { command: vec![program.into()], ..node.task("") };
        let message = node.fault_of(task);
        assert!(message.contains(cause), "{message}");
    }
    let task = Start { workdir: Some("/no/such/folder".into()), ..node.task("") };
    assert!(node.fault_of(task).starts_with("cannot enter the folder /no/such/folder"));
    let task = Start { workdir: Some(".".into()), ..node.task("") };
    assert!(node.fault_of(task).contains("absolute"));
    let task = Start { resources: "memory=100B".parse().unwrap(), ..node.task("") };
    assert!(node.fault_of(task).contains("at least 1Mi"));
    let task = Start { image: Some("busybox".into()), ..node.task("") };
    assert!(node.fault_of(task).contains("the node runs no containers"));
}

#[test]
fn looks_for_the_command_in_the_tasks_own_path_as_a_shell_would() {
    let mut node = Node::with(&[]);
    let prepare =
        node.task("mkdir a b; touch a/tool a/data own; echo 'echo ran $1' >b/tool; chmod +x b/*");
    node.output_of(prepare);
    let env = variables(&[("PATH", "/no/such/folder:a:b")]);
    let command = vec!["tool".into(), "it".into()];
    let task = Start { command, env: env.clone(), ..node.task("") };
    assert_eq!(node.output_of(task), "ran it\n");
    for (program, cause) in [
        ("data", "Permission denied"),
        ("sh", "command not found"),
        ("own", "write ./own"),
        ("echo hi", "sh -c"),
    ] {
        let task = Start { command: vec![program.into()], env: env.clone(), ..node.task("") };
        assert!(node.fault_of(task).contains(cause));
    }
}

#[test]
fn a_scratch_folder_that_cannot_be_made_is_the_nodes_fault() {
    let mut node = Node::with(&[]);
    fs::remove_dir(node.path("scratch")).unwrap();
    let task = node.task("");
    assert!(matches!(node.run(task).exit, Exit::NodeFault(message) if message.contains("scratch")));

    fs::create_dir(node.path("scratch")).unwrap();
    let task = node.task("echo mended");
    assert_eq!(node.output_of(task), "mended\n");
}

#[test]
fn each_task_finds_its_scratch_folder_empty_and_leaves_none() {
    let mut node = Node::with(&["--slots", "1"]);
    for _ in 0..2 {
        let task = node.task("cd $ALLOT_SCRATCH; ls; mkdir -p a/b; touch a/b/c; chmod 0 a/b a");
        assert_eq!(node.output_of(task), "");
        assert_eq!(node.scratch_folders(), 0);
    }
}

#[test]
fn records_the_cpu_time_and_memory_of_all_its_processes() {
    let mut node = Node::with(&["--no-cgroups"]);
    // An orphan that holds 32 MiB, and works until it is killed for having used a second.
    let task = node.task("(ulimit -t 1; dd if=/dev/zero of=/dev/null bs=32M 3>&1 &) | cat");
    let usage = node.run(task).usage;
    assert!(usage.cpu_time.milliseconds() >= 500, "{usage:?}");
    assert!(usage.peak_memory >= 32 << 20, "{usage:?}");
}

#[test]
fn a_start_that_is_repeated_runs_once() {
    let mut node = Node::with(&[]);
    let task = node.task(&format!("echo ran >> runs; {}", wait_for("go")));
    node.server.start(task.clone());
    let attempt = node.server.start(task.clone());
    node.touch("go");
    node.server.unacknowledged_end_of(attempt);
    node.server.start(task);

    let later = node.task("cat runs");
    assert_eq!(node.output_of(later), "ran\n");
}

#[test]
fn a_script_that_exists_is_told_why_it_does_not_run() {
    let mut node = Node::with(&[]);
    let mut script = |text: &str| {
        let write = node.task(&format!("printf '{text}' > script; chmod +x script"));
        node.output_of(write);
        let task = Start { command: vec!["./script".into()], ..node.task("") };
        let ended = node.run(task);
        format!("{:?} {}", ended.exit, node.server.output(ended.attempt))
    };
    for (text, expected) in [
        (r"#!/bin/sh\r\necho ok\r\n", "cannot run ./script: it has Windows line ends"),
        (r"#!/usr/bin/env sh\r\necho ok\r\n", "allot: ./script has Windows line ends"),
        (r"true\r\nfalse\r\n", "allot: ./script has Windows line ends"),
        (
            r"#! /opt/gone/python -u\n",
            "names the interpreter /opt/gone/python, which does not exist",
        ),
    ] {
        let told = script(text);
        assert!(told.contains(expected), "{told}");
    }
}

#[test]
fn a_task_that_lasts_is_reported_to_have_begun() {
    let mut node = Node::with(&[]);
    let attempt = node.start(&wait_for("go"));
    node.until("it is reported", |node| node.server.reports == [Report::Began(attempt)]);
    node.touch("go");
    node.server.end_of(attempt);
}
