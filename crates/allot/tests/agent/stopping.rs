//! However a task ends, none of its processes is left. These need no cgroup.

use allot_model::protocol::{Exit, Interruption, Start};
use allot_model::{AttemptId, JobId};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Node, wait_for};

/// A daemon in a session of its own, with no environment, that ignores SIGTERM.
const DAEMON: &str = r#"(env -i setsid sh -c 'trap "" TERM; echo $$ > daemon; exec sleep 600' &)"#;

#[test]
fn a_task_that_exits_takes_its_daemons_with_it() {
    let mut node = Node::with(&["--no-cgroups"]);
    let attempt = node.start(&format!("{DAEMON}; {}", wait_for("go")));
    let daemon = node.process("daemon");
    node.touch("go");
    let ended = node.server.end_of(attempt);
    assert_eq!((ended.exit, ended.interruption), (Exit::Code(0), None));
    assert!(!daemon.is_alive());
}

#[test]
fn children_get_the_grace_period_although_their_shell_dies_at_once() {
    let mut node = Node::with(&["--no-cgroups"]);
    let save = format!("echo $$ > saving; {}; echo saved; exit", wait_for("go"));
    let worker = format!(r#"trap "{save}" TERM; echo $$ > worker; sleep 600 & wait"#);
    let attempt = node.start(&format!("echo $$ > shell; setsid sh -c '{worker}'; :"));
    let shell = node.process("shell");
    node.process("worker");

    node.stop(attempt, "10m");
    node.process("saving");
    node.until("the shell dies", |_| !shell.is_alive());
    node.touch("go");

    let ended = node.server.end_of(attempt);
    assert_eq!((ended.exit, ended.interruption), (Exit::Signal(15), Some(Interruption::Stopped)));
    assert_eq!(node.server.output(attempt), "saved\n");
}

#[test]
fn room_stays_charged_until_the_last_process_is_killed() {
    let mut node = Node::with(&["--no-cgroups"]);
    let attempt = node.start(&format!("{DAEMON}; echo $$ > leader; exec sleep 600"));
    let (daemon, leader) = (node.process("daemon"), node.process("leader"));

    node.stop(attempt, "10m");
    node.until("the leader dies", |_| !leader.is_alive());
    node.server.hang_up();
    assert_eq!(node.server.welcome().running, [attempt]);

    node.stop(attempt, "0s");
    assert_eq!(node.server.end_of(attempt).interruption, Some(Interruption::Stopped));
    assert!(!daemon.is_alive());
}

#[test]
fn a_time_limit_ends_a_task_that_ignores_sigterm_and_prints_without_end() {
    let mut node = Node::with(&["--no-cgroups", "--log-size", "1Mi"]);
    let task = node.task("trap '' TERM; yes");
    let (time_limit, grace) = ("300ms".parse().ok(), "100ms".parse().unwrap());
    let ended = node.run(Start { time_limit, grace, ..task });
    assert!(matches!(ended.exit, Exit::Signal(_) | Exit::Code(137)), "{ended:?}");
    assert_eq!(ended.interruption, Some(Interruption::TimedOut));
}

#[test]
fn a_task_that_waits_for_a_slot_is_stopped_without_running() {
    let mut node = Node::with(&["--slots", "1"]);
    let first = node.start(&wait_for("go"));
    let second = node.start("touch ran");
    node.stop(second, "10m");
    assert_eq!(node.server.end_of(second).interruption, Some(Interruption::Stopped));

    node.touch("go");
    node.server.end_of(first);
    let check = node.task("test ! -e ran");
    node.output_of(check);
}

#[test]
fn a_stop_for_an_unknown_attempt_is_answered() {
    let mut node = Node::with(&[]);
    let stranger = AttemptId { job: JobId(99), task: 0, attempt: 1 };
    node.stop(stranger, "0s");
    assert!(matches!(node.server.end_of(stranger).exit, Exit::Lost(_)));
}

#[test]
fn only_a_stopped_process_gets_sigcont() {
    let mut node = Node::with(&["--no-cgroups"]);
    let listen = |name| {
        let traps = format!("trap 'echo {name} continued' CONT; trap 'sleep 0.2; exit' TERM");
        format!(
            "sh -c \"{traps}; echo \\$\\$ > {name}; while :; do sleep 0.01; done\" 2>/dev/null &"
        )
    };
    let attempt = node.start(&format!("{} {} wait", listen("awake"), listen("asleep")));
    node.process("awake");
    let asleep = node.process("asleep");
    kill(Pid::from_raw(asleep.pid), Signal::SIGSTOP).unwrap();
    node.until("it has stopped", |_| asleep.stat().unwrap().state == 'T');

    node.stop(attempt, "10m");
    node.server.end_of(attempt);
    assert!(!node.server.output(attempt).contains("awake continued"));
}

#[test]
#[ignore = "needs root and the freezer of cgroups version 1; .ci/agent runs it"]
fn a_process_that_outlives_sigkill_is_reported_also_to_the_next_agent() {
    let mut node = Node::with(&["--no-cgroups"]);
    let attempt = node.start(&format!("{DAEMON}; {}", wait_for("go")));
    let freezer =
        tempfile::Builder::new().prefix("allot-test").tempdir_in("/sys/fs/cgroup/freezer");
    let freezer = freezer.unwrap().keep();
    let set = |file, value: &str| std::fs::write(freezer.join(file), value).unwrap();
    set("cgroup.procs", &node.process("daemon").pid.to_string());
    set("freezer.state", "FROZEN");
    node.touch("go");

    node.until("it is reported", |node| node.server.slots.lingering == [attempt]);
    node.end_agent(Signal::SIGKILL);
    node.launch();
    node.server.welcome();
    node.until("it is reported again", |node| node.server.slots.lingering == [attempt]);
    set("freezer.state", "THAWED");
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
    assert_eq!(node.server.slots.lingering, []);
    std::fs::remove_dir(freezer).unwrap();
}
