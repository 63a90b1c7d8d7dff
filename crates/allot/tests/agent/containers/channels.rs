//! Terminals, stdin and commands of clients, in containers.

use allot_model::Span;
use allot_model::api::channel::{AttachQuery, Control, Exec, Purpose, Size};
use allot_model::protocol::{Console, Exit, Start};

use super::{begin, contained};
use crate::harness::containerd::ContainerNode;

const SIZE: Size = Size { rows: 31, columns: 99 };

fn console(is_terminal: bool) -> Option<Console> {
    Some(Console { is_terminal, detached_limit: Span::from_seconds(600) })
}

pub(super) fn exec(script: &str) -> Exec {
    let command = ["sh", "-c", script].map(String::from).into();
    Exec { keep: false, command, stdin: false, terminal: None, size: None }
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_shell_has_a_terminal_with_a_size_and_ctrl_c() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    let task = Start { console: console(true), ..contained(node, "exec sh") };
    let attempt = node.server.start(task);
    let query = AttachQuery {
        rows: Some(SIZE.rows),
        columns: Some(SIZE.columns),
        ..AttachQuery::default()
    };
    let mut channel = node.server.open(attempt, Purpose::Attach(query));
    channel.send("stty size; echo $FROM\r");
    channel.expect("31 99\r\nimage");
    channel.tell(&Control::Resize(Size { rows: 40, columns: 120 }));
    channel.send("until stty size | grep 120; do :; done\r");
    channel.expect("40 120");
    channel.send("sh -c 'echo $((6 * 7)); exec sleep 600'\r");
    channel.expect("42\r\n");
    channel.send("\x03");
    channel.expect("^C");
    channel.send("exit $?\r");
    assert_eq!(channel.last_word(), Control::Closed);
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(130));
    assert!(node.server.output(attempt).contains("40 120"));
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn stdin_arrives_and_ends() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    let task = contained(node, "touch begun; wc -c");
    let task = Start { console: console(false), user: "nobody".into(), ..task };
    let attempt = node.server.start(task);
    let mut channel = node.server.open(attempt, Purpose::Attach(AttachQuery::default()));
    node.until("it begins before any input", |node| node.path("begun").exists());
    channel.send(&"x".repeat(100_000));
    channel.tell(&Control::End);
    assert_eq!(channel.last_word(), Control::Closed);
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
    assert_eq!(node.server.output(attempt), "100000\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_command_runs_in_the_container_and_ends_with_it() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let attempt = begin(node, "echo private > /own", "true");
    let mut open = |exec| node.server.open(attempt, Purpose::Exec(exec));

    let mut plain = open(exec("cat - /own; echo $ALLOT_JOB $PWD; exit 7"));
    plain.expect("private\n1 /work\n");
    assert_eq!(plain.last_word(), Control::Exited { status: 7 });

    let mut fed = open(Exec { stdin: true, ..exec("echo ready; tr a-z A-Z") });
    fed.expect("ready");
    fed.send("shout");
    fed.tell(&Control::End);
    fed.expect("SHOUT");
    assert_eq!(fed.last_word(), Control::Exited { status: 0 });

    let script = "until stty size 2>&- | grep 99; do :; done; echo $TERM; cat";
    let mut typed = open(Exec { terminal: Some("vt100".into()), size: Some(SIZE), ..exec(script) });
    typed.expect("31 99\r\nvt100");
    node.touch("go");
    typed.last_word();
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
}
