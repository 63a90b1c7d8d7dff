//! Joining a server, losing it and being turned away.

use allot_model::protocol::{Exit, Interruption, Order, Start};
use allot_model::{OnDisconnect, Span};
use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;

use crate::harness::{Node, TOKEN, eventually, wait_for};

#[test]
fn announces_what_it_detects_under_what_it_is_told() {
    let flags = ["--resources", "cpu=3,seat=2", "--label", "rack=r1", "--partition", "p"];
    let mut node = Node::unlaunched(&flags);
    node.launch();
    let spec = node.server.welcome().node;

    assert_eq!((spec.resources.get("cpu"), spec.resources.get("seat")), (Some(3000), Some(2)));
    assert!(spec.resources.get("memory") > Some(0));
    assert_eq!((spec.slots, &*spec.partition, &*spec.labels["rack"]), (Some(12), "p", "r1"));
}

#[test]
fn a_bad_flag_is_named() {
    for (flags, cause) in [
        (["--log-size", "5Gi"], "--log-size"),
        (["--measure-every", "10ms"], "--measure-every: must be from 100ms"),
        (["--slots", "99999"], "--slots"),
        (["--run-as", "no-such-user"], "--run-as"),
        (["--resources", "gpu=0.5"], "resources.gpu"),
        (["--label", "rack"], "rack=r1"),
    ] {
        let mut node = Node::unlaunched(&flags);
        node.launch();
        assert!(!node.agent_status().success());
        assert!(node.read("agent.log").contains(cause), "{flags:?}");
    }
}

#[test]
fn a_cut_off_node_keeps_its_work_except_what_must_not_run_twice() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.server.terms.node_timeout = Span::from_seconds(3);
    node.launch();
    node.server.welcome();
    let kept = node.start(&wait_for("go"));
    let task = node.task("echo $$ > fenced; exec sleep 600");
    let fenced = node.server.start(Start { on_disconnect: OnDisconnect::Stop, ..task });
    let process = node.process("fenced");

    // Answered heartbeats carry it past the timeout.
    let clock = node.task("sleep 4");
    node.output_of(clock);
    assert!(process.is_alive());

    // The connection stays open, and nothing is answered.
    eventually("the lease runs out", || (!process.is_alive()).then_some(()));
    let hello = node.server.welcome();
    let ended = hello.ended.into_iter().next().unwrap_or_else(|| node.server.end_of(fenced));
    assert_eq!((ended.attempt, ended.interruption), (fenced, Some(Interruption::Disconnected)));
    node.touch("go");
    assert_eq!(node.server.end_of(kept).exit, Exit::Code(0));
}

#[test]
fn takes_no_order_from_a_former_leader() {
    let mut node = Node::with(&[]);
    let task = node.task("");
    node.output_of(task);
    node.server.hang_up();
    node.server.terms.epoch -= 1;
    node.server.welcome();
    node.until("the agent hangs up", |node| !node.server.is_connected());
    node.until("it says why", |node| node.read("agent.log").contains("replaced as leader"));
}

#[test]
fn presents_its_own_credential_and_falls_back_on_the_token() {
    let mut node = Node::unlaunched(&[]);
    node.server.terms.credential = Some("of-its-own".into());
    node.launch();
    node.server.welcome();
    node.until("it has joined", |node| node.read("agent.log").contains("has joined"));
    node.end_agent(SIGTERM);

    node.server.token = "of-its-own";
    node.launch();
    assert!(node.server.accept());

    node.server.token = TOKEN;
    node.server.hang_up();
    assert_eq!([node.server.accept(), node.server.accept()], [false, true]);
}

#[test]
fn exits_when_its_token_is_refused() {
    let mut node = Node::unlaunched(&[]);
    node.server.token = "another";
    node.launch();
    node.server.accept();
    assert!(!node.agent_status().success());
    let log = node.read("agent.log");
    assert!(log.contains("cannot join") && !log.contains(TOKEN));
}

#[test]
fn dials_again_after_a_refusal_only_if_it_may() {
    let mut node = Node::unlaunched(&[]);
    node.launch();
    for (reason, retry) in [("starting", true), ("name-taken", false)] {
        node.server.hello();
        node.server.send(Order::Refuse { reason: reason.into(), retry, end_tasks: false });
    }
    assert!(!node.agent_status().success());
    assert!(node.read("agent.log").contains("name-taken"));
}

#[test]
fn an_unknown_order_is_skipped_or_refused_by_itself() {
    let mut node = Node::with(&[]);
    let (novel, plain) = (node.task("touch ran"), node.task("echo plain"));
    let mut unreadable = json!(novel);
    unreadable["on_disconnect"] = json!("hibernate");
    node.server.send_frame(json!([{"attach": {}}, {"start": unreadable}, {"start": plain}]));

    let refusal = node.server.end_of(novel.attempt).exit;
    assert!(
        matches!(&refusal, Exit::NodeFault(cause) if cause.contains("hibernate")),
        "{refusal:?}"
    );
    assert_eq!(node.server.output(plain.attempt), "plain\n");
    assert!(!node.path("ran").exists());
}

#[test]
fn an_agent_that_is_refused_as_a_twin_ends_its_tasks() {
    let mut node = Node::with(&[]);
    node.start("echo $$ > task; exec sleep 600");
    let task = node.process("task");
    node.server.hang_up();
    node.server.hello();
    node.server.send(Order::Refuse { reason: "a twin".into(), retry: false, end_tasks: true });
    assert!(!node.agent_status().success() && !task.is_alive());
}
