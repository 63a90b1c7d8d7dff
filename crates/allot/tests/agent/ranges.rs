//! Tasks that follow each other in one allocation.

use allot_model::protocol::{Ended, Exit, Interruption, Order, Report, Start};
use allot_model::{AttemptId, Span};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Node, wait_for};

/// Task 0, and four that are to follow it.
fn start_range(node: &mut Node, script: &str, change: fn(&mut Start)) -> AttemptId {
    let mut task = Start { followers: 1..5, tasks: 5, ..node.task(script) };
    change(&mut task);
    node.server.start(task)
}

fn ends_from(node: &mut Node, first: AttemptId) -> Vec<Ended> {
    let mut ends = vec![node.server.end_of(first)];
    while let Some(next) = ends.last().and_then(Ended::successor) {
        ends.push(node.server.end_of(next));
    }
    ends
}

/// A busy machine may find any range slow and give it back, so this tries until one is not.
fn until_as_long_as(
    length: usize,
    mut tell: impl FnMut(&mut Node) -> Vec<Ended>,
) -> (Node, Vec<Ended>) {
    let mut node = Node::with(&["--slots", "1"]);
    let ends = crate::harness::eventually("a range is not cut short", || {
        Some(tell(&mut node)).filter(|ends| ends.len() >= length)
    });
    (node, ends)
}

#[test]
fn each_task_has_its_own_status_and_output_and_meets_no_file_of_the_one_before() {
    let script = r#"ls -A "$ALLOT_SCRATCH"; echo "task $ALLOT_TASK"
        mkdir "$ALLOT_SCRATCH/left"; exit "$ALLOT_TASK""#;
    let (mut node, ends) = until_as_long_as(5, |node| {
        let first = start_range(node, script, |_| {});
        ends_from(node, first)
    });
    for (task, ended) in (0..).zip(ends) {
        assert_eq!(ended.exit, Exit::Code(task));
        assert_eq!(node.server.output(ended.attempt), format!("task {task}\n"));
    }
    assert_eq!(node.scratch_folders(), 0);
}

#[test]
fn no_task_follows_one_that_leaves_a_process_or_reaches_its_time_limit() {
    let mut node = Node::with(&["--slots", "1"]);
    let first = start_range(&mut node, "sleep 600 & echo $! > left", |_| {});
    assert_eq!(ends_from(&mut node, first).len(), 1);
    assert!(procfs::process::Process::new(node.read("left").trim().parse().unwrap()).is_err());

    let limit = |task: &mut Start| task.time_limit = Some(Span::from_milliseconds(50));
    let first = start_range(&mut node, "exec sleep 600", limit);
    let [only] = &ends_from(&mut node, first)[..] else { panic!("the range went on") };
    assert_eq!(only.interruption, Some(Interruption::TimedOut));
}

#[test]
fn a_slow_range_is_given_back_while_its_task_runs_on() {
    let mut node = Node::with(&["--slots", "1"]);
    let first = start_range(&mut node, &wait_for("go"), |_| {});
    node.until("it is given back", |node| node.server.reports.contains(&Report::Returned(first)));
    node.server.hang_up();
    let hello = node.server.welcome();
    assert_eq!((hello.running, hello.ranges), (vec![first], vec![]));
    node.touch("go");
    assert_eq!(ends_from(&mut node, first).len(), 1);
}

const HANGS_IN_TASK_2: &str =
    r#"[ "$ALLOT_TASK" != 2 ] || { touch "hangs-$ALLOT_JOB"; exec sleep 600; }"#;

/// Returns whether task 2 runs. If not, the range was given back before that.
fn until_it_hangs(node: &mut Node, first: AttemptId) -> bool {
    let hangs = |node: &Node| node.path(&format!("hangs-{}", first.job)).exists();
    let is_last = |report: &Report| matches!(report, Report::Ended(Ended { follower: None, .. }));
    node.until("it hangs", |node| hangs(node) || node.server.reports.iter().any(is_last));
    hangs(node)
}

#[test]
fn an_order_to_stop_befalls_the_task_to_which_the_range_has_moved_on() {
    let (_, ends) = until_as_long_as(3, |node| {
        let first = start_range(node, HANGS_IN_TASK_2, |_| {});
        until_it_hangs(node, first);
        node.server.send(Order::Stop {
            remark: None,
            is_eviction: false,
            attempt: first,
            grace: Span::ZERO,
        });
        ends_from(node, first)
    });
    let interruptions = Vec::from_iter(ends.iter().map(|ended| ended.interruption));
    assert_eq!(interruptions, [None, None, Some(Interruption::Stopped)]);
}

#[test]
fn a_keeper_that_is_killed_loses_only_the_task_that_it_was_running() {
    let (_, ends) = until_as_long_as(3, |node| {
        let first = start_range(node, HANGS_IN_TASK_2, |_| {});
        if until_it_hangs(node, first) {
            kill(Pid::from_raw(node.keepers()[0].pid), Signal::SIGKILL).unwrap();
        }
        ends_from(node, first)
    });
    let exits = Vec::from_iter(ends.into_iter().map(|ended| ended.exit));
    assert!(matches!(exits[..], [Exit::Code(0), Exit::Code(0), Exit::Lost(_)]), "{exits:?}");
}
