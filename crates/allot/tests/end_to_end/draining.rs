//! Draining several nodes, with a reason, and waiting until they are idle.

use allot_model::{JobId, JobState, NodeState};

use crate::harness::{Cluster, Process, assert_has, eventually};

fn two_nodes(config: &str) -> Cluster {
    let mut cluster = Cluster::new(config);
    for name in ["n0", "n1"] {
        cluster.join(name, &format!("--resources cpu=1 --slots 1 --label at={name}"));
    }
    cluster
}

/// The task ends when the gate with the node's name is opened.
fn occupy(cluster: &Cluster, node: &str) -> JobId {
    let script = format!("echo > {node}.began; sh hold {node}");
    let job = cluster.submit(&format!("--selector at={node}"), &script);
    cluster.until_written(&format!("{node}.began"));
    job
}

fn states(cluster: &Cluster) -> [NodeState; 2] {
    ["n0", "n1"].map(|name| cluster.node(name).unwrap().status.state)
}

#[track_caller]
fn until_said(process: &Process, words: &str) {
    eventually(|| process.stderr(), |said| said.contains(words));
}

#[test]
fn a_reason_is_shown_as_text_until_the_nodes_are_resumed() {
    let cluster = two_nodes("");
    let reason = "bad DIMM\x1b[2J\n\u{202e}";
    cluster.allot(&format!("node drain n0 n1 --reason '{reason}'"));
    assert_eq!(states(&cluster), [NodeState::Draining; 2]);
    let drain = cluster.node("n1").unwrap().drain.unwrap();
    assert_eq!(drain.reason.as_deref(), Some(reason));
    let (table, shown) = (cluster.allot("nodes"), r"bad DIMM\u{1b}[2J\n\u{202e}");
    assert_has(&table, &format!("drained by {} ", drain.user));
    assert_has(&table, &format!(" ago: {shown}"));
    assert_has(&cluster.allot("audit"), &format!("drained node n1: {shown}"));

    cluster.allot("node resume n0 n1");
    assert_eq!(states(&cluster), [NodeState::Up; 2]);
    assert!(!cluster.allot("nodes").contains("drained"));
    cluster.allot("node remove n0 n1 n0");
    assert_eq!([cluster.node("n0"), cluster.node("n1")], [None, None]);
}

#[test]
fn a_wrong_name_or_reason_changes_no_node() {
    let cluster = two_nodes("");
    for command in ["drain", "remove"] {
        let refused = cluster.attempt(&format!("node {command} n0 n11 n1 gpu"));
        refused.failed(1, "there is no node `n11` or `gpu`, so no node was changed");
        assert_has(&refused.stderr, "did you mean `n1`");
    }
    for reason in [" ".to_owned(), "x".repeat(501)] {
        cluster.attempt(&format!("node drain n0 --reason '{reason}'")).failed(2, "from 1 to 500");
    }
    let token = cluster.allot("token create --user ada");
    let mut as_user = cluster.command("node drain n0 n1");
    let refused = Process::start(as_user.env("ALLOT_TOKEN", token)).finish();
    refused.failed(1, "failed at node n0, and did not try n1");
    assert_has(&refused.stderr, "admin");
    assert_eq!(states(&cluster), [NodeState::Up; 2]);
}

#[test]
fn waiting_names_what_runs_and_outlasts_a_restart_of_the_server() {
    let mut cluster = two_nodes("");
    let [first, second] = ["n0", "n1"].map(|node| occupy(&cluster, node));
    let waiting = cluster.start("node drain n0 n1 --reason repair --wait");
    until_said(&waiting, &format!("2 tasks: 1 on n0 (job {first}), 1 on n1 (job {second})"));
    cluster.open("n0");
    until_said(&waiting, "node n0 runs no task");

    cluster.kill_server();
    until_said(&waiting, "the server is away");
    cluster.restart_server();
    until_said(&waiting, "the server is back");
    assert!(!waiting.stderr().contains("node n1 runs no task"));
    cluster.open("n1");
    until_said(&waiting, "node n1 runs no task");
    waiting.finish().succeeded();
    assert_eq!(cluster.job(second).summary.state, JobState::Succeeded);
}

#[test]
fn waiting_fails_if_a_node_is_resumed_even_one_that_was_idle() {
    let cluster = two_nodes("");
    occupy(&cluster, "n1");
    let waiting = cluster.start("node drain n0 n1 --wait");
    until_said(&waiting, "node n0 runs no task");
    cluster.allot("node resume n0");
    waiting.finish().failed(1, "node n0 was resumed");
    assert_eq!(states(&cluster), [NodeState::Up, NodeState::Draining]);
}

#[test]
fn waiting_ends_when_the_nodes_are_down_or_removed() {
    let mut cluster = two_nodes("scheduling: {node_timeout: 5s}");
    for node in ["n0", "n1"] {
        occupy(&cluster, node);
    }
    let waiting = cluster.start("node drain n0 n1 --wait");
    until_said(&waiting, "waiting for 2 tasks");
    cluster.kill_last_agent();
    until_said(&waiting, "node n1 is down");
    cluster.allot("node remove n0");
    until_said(&waiting, "node n0 has been removed");
    waiting.finish().succeeded();
}

#[test]
fn waiting_fails_if_a_node_is_resumed_while_it_is_down() {
    let mut cluster = two_nodes("scheduling: {node_timeout: 5s}");
    occupy(&cluster, "n0");
    cluster.kill_last_agent();
    let waiting = cluster.start("node drain n0 n1 --wait");
    until_said(&waiting, "node n1 is down");
    cluster.allot("node resume n1");
    waiting.finish().failed(1, "node n1 was resumed");
}
