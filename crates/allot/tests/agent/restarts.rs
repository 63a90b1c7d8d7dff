//! Tasks outlive the agent, and nothing outlives a keeper.

use std::process::Command;

use allot_model::protocol::{Exit, Interruption, Start};
use allot_model::{OnDisconnect, Span};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::harness::{Node, wait_for};

#[test]
fn a_new_agent_adopts_running_tasks_and_the_ends_that_it_missed() {
    let mut node = Node::with(&[]);
    let script = |name| {
        format!(
            "echo before; echo $$ > {name}; {}; echo after; exit 7",
            wait_for(&format!("{name}.go"))
        )
    };
    let (short, long) = (node.start(&script("short")), node.start(&script("long")));
    node.process("short");
    node.process("long");

    node.end_agent(SIGKILL);
    node.touch("short.go");
    node.until("the short task's keeper leaves", |node| node.keepers().len() == 1);
    node.launch();
    let hello = node.server.welcome();

    assert_eq!(hello.running, [long]);
    let ended: Vec<_> = hello.ended.into_iter().map(|ended| (ended.attempt, ended.exit)).collect();
    assert_eq!(ended, [(short, Exit::Code(7))]);
    node.touch("long.go");
    assert_eq!(node.server.end_of(long).exit, Exit::Code(7));
    for attempt in [short, long] {
        assert_eq!(node.server.output(attempt), "before\nafter\n");
    }
}

#[test]
fn an_end_is_repeated_across_restarts_until_it_is_acknowledged() {
    let mut node = Node::with(&["--slots", "1"]);
    let acknowledged = node.start("");
    node.server.end_of(acknowledged);
    let unacknowledged = node.start("");
    let ended = node.server.unacknowledged_end_of(unacknowledged);

    assert!(node.end_agent(SIGTERM).success());
    node.launch();
    assert_eq!(node.server.welcome().ended, [ended]);
}

#[test]
fn an_agent_with_fewer_slots_still_adopts_and_stops_every_task() {
    let mut node = Node::with(&["--slots", "3"]);
    node.until("all slots are ready", |node| node.server.slots.ready == 3);
    let attempts = ["a", "b", "c"].map(|name| node.start(&format!("echo $$ > {name}; sleep 600")));
    let processes = ["a", "b", "c"].map(|name| node.process(name));

    node.end_agent(SIGTERM);
    node.flags[1] = "1".into();
    node.launch();
    let hello = node.server.welcome();

    assert_eq!((hello.running.len(), hello.slots.ready), (3, 1));
    for (attempt, process) in attempts.into_iter().zip(processes) {
        node.stop(attempt, "10m");
        assert_eq!(node.server.end_of(attempt).interruption, Some(Interruption::Stopped));
        assert!(!process.is_alive());
    }
}

#[test]
fn with_the_agent_dead_time_limits_and_on_disconnect_stop_still_hold() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.server.terms.node_timeout = Span::from_seconds(4);
    node.launch();
    node.server.welcome();
    let mut task = |name| node.task(&format!("trap '' TERM; echo $$ > {name}; exec sleep 600"));
    let tasks = [
        Start { on_disconnect: OnDisconnect::Stop, ..task("fenced") },
        Start { time_limit: Some(Span::from_seconds(3)), ..task("limited") },
        task("free"),
    ];
    let [fenced, limited, free] = tasks.map(|task| node.server.start(task));
    node.until("all run", |node| {
        ["fenced", "limited", "free"].iter().all(|name| node.path(name).exists())
    });

    node.end_agent(SIGKILL);
    node.until("two keepers have finished", |node| node.keepers().len() == 1);
    node.launch();
    let hello = node.server.welcome();

    let ended: Vec<_> =
        hello.ended.iter().map(|end| (end.attempt, end.interruption.unwrap())).collect();
    assert_eq!(ended, [(fenced, Interruption::Disconnected), (limited, Interruption::TimedOut)]);
    assert_eq!(hello.running, [free]);
}

#[test]
fn the_orphans_of_a_killed_keeper_are_swept_before_the_attempt_is_reported() {
    let mut node = Node::with(&["--no-cgroups", "--slots", "1"]);
    let attempt = node.start("setsid sleep 600 & echo $! > orphan; echo $PPID > keeper; wait");
    let (orphan, keeper) = (node.process("orphan"), node.process("keeper"));

    kill(Pid::from_raw(keeper.pid), SIGKILL).unwrap();

    assert!(matches!(node.server.end_of(attempt).exit, Exit::Lost(_)));
    assert!(!orphan.is_alive());
    assert_eq!(node.scratch_folders(), 0);
    let next = node.task("echo works");
    assert_eq!(node.output_of(next), "works\n");
}

#[test]
fn a_new_agent_sweeps_up_after_both_agent_and_keeper_were_killed() {
    let mut node = Node::with(&["--no-cgroups"]);
    let attempt = node.start("setsid sleep 600 & echo $! > orphan; echo $PPID > keeper; wait");
    let (orphan, keeper) = (node.process("orphan"), node.process("keeper"));

    node.end_agent(SIGKILL);
    kill(Pid::from_raw(keeper.pid), SIGKILL).unwrap();
    node.launch();
    let ended = node.server.welcome().ended.pop().unwrap_or_else(|| node.server.end_of(attempt));

    assert!(matches!(ended.exit, Exit::Lost(_)));
    assert!(!orphan.is_alive());
}

#[test]
fn a_second_agent_for_the_same_node_is_refused() {
    let mut first = Node::with(&[]);
    let mut second = Node::unlaunched(&[]);
    std::os::unix::fs::symlink(first.path("home"), second.path("home")).unwrap();
    second.launch();

    assert!(!second.agent_status().success());
    assert!(second.read("agent.log").contains("another agent"));
    let task = first.task("echo unharmed");
    assert_eq!(first.output_of(task), "unharmed\n");
}

#[test]
fn a_copy_of_the_state_is_in_another_place_and_leaves_the_originals_task_alone() {
    let mut original = Node::with(&["--no-cgroups"]);
    let attempt = original.start(&format!("echo $$ > task; {}", wait_for("go")));
    original.process("task");
    original.server.hang_up();
    let first = original.server.welcome();

    let mut copy = Node::unlaunched(&["--no-cgroups"]);
    let mut copying = Command::new("cp");
    assert!(
        copying
            .arg("-a")
            .args([original.path("home"), copy.path("home")])
            .status()
            .unwrap()
            .success()
    );
    copy.launch();
    let second = copy.server.welcome();
    assert_eq!((second.identity, second.running, second.ended), (first.identity, vec![], vec![]));
    assert_ne!(second.place, first.place);

    original.touch("go");
    assert_eq!(original.server.end_of(attempt).exit, Exit::Code(0));
}

/// Starts an agent with no `--name`, on a host of this name.
fn launch_on_host(node: &mut Node, host: &str) {
    let mut command = Command::new("unshare");
    let script =
        format!("echo {host} > /proc/sys/kernel/hostname; shift 3; exec \"$0\" agent \"$@\"");
    command.args(["--uts", "sh", "-c", &script, env!("CARGO_BIN_EXE_allot")]);
    node.launch_through(command);
}

#[test]
#[ignore = "needs root; .ci/agent runs it"]
fn a_renamed_host_stays_the_old_node_while_that_has_tasks() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    launch_on_host(&mut node, "n1");
    node.server.welcome();
    let attempt = node.start(&format!("echo $$ > task; {}", wait_for("go")));
    node.process("task");
    node.end_agent(SIGTERM);

    launch_on_host(&mut node, "renamed");
    let hello = node.server.welcome();
    assert_eq!((&*hello.node.name, hello.running), ("n1", vec![attempt]));
    node.touch("go");
    node.server.end_of(attempt);
    node.until("its keeper retires", |node| node.keepers().is_empty());
    node.end_agent(SIGTERM);

    launch_on_host(&mut node, "renamed");
    assert_eq!(&*node.server.welcome().node.name, "renamed");
}

#[test]
fn tasks_that_another_name_has_left_on_the_machine_are_reported() {
    let mut node = Node::with(&[]);
    node.start("echo $$ > task; exec sleep 600");
    node.process("task");
    node.end_agent(SIGTERM);

    let mut command = Command::new("sh");
    command.args(["-c", r#"shift 3; exec "$0" agent --name n2 "$@""#, env!("CARGO_BIN_EXE_allot")]);
    node.launch_through(command);
    assert_eq!(node.server.welcome().running, []);
    node.until("it tells", |node| node.server.slots.problems.concat().contains("--name n1"));
}
