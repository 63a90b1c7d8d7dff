//! What running tasks use of CPU and memory.

use std::time::{Duration, Instant};

use allot_model::Capabilities;
use allot_model::api::channel::{Control, Exec, Purpose};
use allot_model::protocol::{Exit, Start};
use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{Node, eventually};

pub(crate) const OFTEN: [&str; 2] = ["--measure-every", "100ms"];
const MEBIBYTE: u64 = 1 << 20;
/// Shell that holds 32 MiB until it is killed, since nobody reads what `dd` writes.
const HOLD: &str = "dd if=/dev/zero bs=32M count=1 | sleep 600";
/// Shell that uses at least 200 ms of CPU time, by its own count.
const WORK: &str = r#"until read -r stat < /proc/self/stat; set -- $stat; [ $((${14} + ${15})) -ge 20 ]
    do :; done"#;

/// Its scratch folder must be on a disk.
pub(crate) fn tells_what_a_task_uses(node: &mut Node, task: impl Fn(&mut Node, &str) -> Start) {
    let script = format!(
        "head -c 40000000 /dev/zero > $ALLOT_SCRATCH/cached; sh -c '{WORK}'; touch worked
        exec sleep 600"
    );
    let task = task(node, &script);
    let attempt = node.server.start(task);
    node.until("it has worked", |node| node.path("worked").exists());
    let worked = node.server.measure_of(attempt, "a child that is gone counts", |measure| {
        measure.usage.cpu_time.milliseconds() >= 180
    });
    assert!(worked.memory < 16 * MEBIBYTE, "{worked:?}");
    assert_eq!(
        (worked.usage.gpu_time, worked.gpu_memory, worked.gpus_idle_for),
        (None, None, None)
    );

    let command = ["sh", "-c", &format!("{HOLD} & {WORK}; read -r _; kill $!; wait")];
    let command = command.map(String::from).into();
    let exec = Exec { keep: false, command, stdin: true, terminal: None, size: None };
    let mut guest = node.server.open(attempt, Purpose::Exec(exec));
    node.server.measure_of(attempt, "a guest counts", |measure| {
        measure.memory >= 32 * MEBIBYTE && measure.usage.cpu_time.milliseconds() >= 380
    });
    guest.send("\n");
    assert_eq!(guest.last_word(), Control::Exited { status: 0 });
    let before = node.server.measure_of(attempt, "it has left", |it| it.memory < 16 * MEBIBYTE);

    node.end_agent(SIGKILL);
    node.launch();
    node.server.welcome();
    let after = node.server.measure_of(attempt, "it is adopted", |_| true);
    assert!(after.ran_for > before.ran_for, "{after:?}");
    assert!(after.usage.peak_working_memory >= Some(32 * MEBIBYTE), "{after:?}");
    let cpu_time = before.usage.cpu_time.milliseconds();
    let unchanged = cpu_time..cpu_time + 150;
    assert!(unchanged.contains(&after.usage.cpu_time.milliseconds()), "{before:?} {after:?}");

    node.stop(attempt, "0s");
    let usage = node.server.end_of(attempt).usage;
    assert!(unchanged.contains(&usage.cpu_time.milliseconds()), "{usage:?}");
    assert_eq!(usage.peak_working_memory, after.usage.peak_working_memory);
}

#[test]
fn without_cgroups_all_of_a_tasks_processes_are_measured_through_a_restart() {
    let mut node = Node::with(&[&OFTEN[..], &["--no-cgroups"]].concat());
    tells_what_a_task_uses(&mut node, Node::task);
}

#[test]
#[ignore = "needs root and cgroups; .ci/agent runs it"]
fn a_cgroup_is_measured_without_its_file_cache_through_a_restart() {
    tells_what_a_task_uses(&mut Node::with(&OFTEN), Node::task);
}

#[test]
fn a_task_is_not_charged_for_those_before_it_in_its_slot_or_range() {
    let mut node = Node::with(&[&OFTEN[..], &["--slots", "1"]].concat());
    // A busy machine may find any range slow and give it back.
    let follower = eventually("a range goes on", || {
        let script = format!("[ $ALLOT_TASK = 0 ] || exec sleep 600; {}", WORK.replace("20", "8"));
        let task = Start { followers: 1..2, tasks: 2, ..node.task(&script) };
        node.run(task).successor()
    });
    let measure = node.server.measure_of(follower, "it is measured", |_| true);
    assert!(measure.usage.cpu_time.milliseconds() < 50, "{measure:?}");
}

#[test]
fn measures_go_only_to_a_server_that_knows_them_and_stop_with_the_last_task() {
    let mut node = Node::unlaunched(&[&OFTEN[..], &["--allow-root", "--resources=gpu=1"]].concat());
    let knowing = std::mem::replace(&mut node.server.terms.capabilities, Capabilities::BUILT_IN);
    node.launch();
    node.server.welcome();
    let task = node.task("sleep 1");
    let unreported = node.run(task);
    assert_eq!(unreported.exit, Exit::Code(0));
    assert!(node.server.looks.is_empty(), "{:?}", node.server.looks);

    node.server.hang_up();
    node.server.terms.capabilities = knowing;
    node.server.welcome();
    let task = Start { gpus: vec![0], ..node.task("exec sleep 600") };
    let attempt = node.server.start(task);
    let look = node.server.look("it is measured", |look| !look.attempts.is_empty());
    let look_interval = Duration::from(look.interval);
    assert_eq!((look_interval.as_millis(), look.gpus), (100, vec![]));
    let later = node.server.measure_of(attempt, "it is measured again", |_| true);
    assert_eq!((later.usage.gpu_time, later.gpus_idle_for), (None, None), "it has no driver");

    node.stop(attempt, "0s");
    node.server.look("nothing is left", |look| look.attempts.is_empty());
    let quiet = Instant::now();
    node.until("several looks would have come", |_| quiet.elapsed() > look_interval * 4);
    assert!(node.server.looks.is_empty(), "{:?}", node.server.looks);
}
