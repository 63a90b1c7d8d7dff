//! The operator's health command, and what else a node says of itself.

use std::fs;

use allot_model::protocol::Exit;

use crate::harness::{Node, wait_for};

#[test]
fn while_the_health_command_fails_the_node_takes_no_work_and_says_why() {
    let check = format!("{}; ! grep . sick", wait_for("begun"));
    let mut node =
        Node::with(&["--slots", "2", "--health-command", &check, "--health-interval", "10ms"]);
    let attempt = node.start(&format!("echo $$ > id; {}", wait_for("go")));
    node.process("id");
    node.server.attend();
    assert_eq!((node.server.slots.ready, node.server.slots.problems.len()), (0, 0));

    node.touch("begun");
    node.until("it passes", |node| node.server.slots.ready == 2);
    fs::write(node.path("sick"), "checking\n/home is not mounted\n").unwrap();
    node.until("it fails", |node| node.server.slots.ready == 0);
    let expected =
        "takes no work: --health-command ended with exit status: 1: /home is not mounted";
    assert_eq!(node.server.slots.problems, [expected]);

    node.touch("go");
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
    fs::remove_file(node.path("sick")).unwrap();
    node.until("it passes again", |node| node.server.slots.ready == 2);
    assert!(node.server.slots.problems.is_empty());
}

#[test]
fn a_health_command_that_hangs_fails_and_is_killed() {
    let check = "sleep 600 & echo $! > child; wait";
    let mut node = Node::with(&["--health-command", check, "--health-timeout", "2s"]);
    let child = node.process("child");

    node.until("it fails", |node| !node.server.slots.problems.is_empty());

    assert!(node.server.slots.problems[0].ends_with("--health-command did not end within 2s"));
    node.until("its child is gone", |_| !child.is_alive());
}

#[test]
fn a_node_names_the_limits_that_it_cannot_enforce() {
    let node = Node::with(&["--no-cgroups"]);
    assert_eq!(node.server.slots.unenforced, ["cpu", "memory", "processes"]);
    assert!(node.server.slots.problems.is_empty());
}
