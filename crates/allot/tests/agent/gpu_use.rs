//! What running tasks use of their GPUs.

use std::time::SystemTime;

use allot_model::protocol::{AttemptMeasure, Exit, GpuMeasure, Start};
use allot_model::{AttemptId, Span};
use nix::sys::signal::Signal::SIGKILL;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::harness::{Node, eventually};
use crate::measures::OFTEN;

const MEBIBYTE: u64 = 1 << 20;

fn node_with(letters: &str) -> Node {
    let mut node = Node::unlaunched(&[&OFTEN[..], &["--allow-root"]].concat());
    node.launch_with_gpus(letters);
    node.server.welcome();
    node
}

/// Also gives the id of a process of the task that is not its first.
fn hold(node: &mut Node, resources: &str, gpus: &[u16]) -> (AttemptId, i32) {
    let task = node.task("sleep 600 & echo $! > id-$ALLOT_JOB; wait");
    let task = Start { resources: resources.parse().unwrap(), gpus: gpus.into(), ..task };
    let attempt = node.server.start(task);
    (attempt, node.process(&format!("id-{}", attempt.job)).pid)
}

fn is_idle(measure: &AttemptMeasure) -> bool {
    measure.gpus_idle_for.is_some()
}

fn microseconds() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros()
}

#[test]
fn all_that_whole_gpus_do_is_their_holders_and_the_totals_outlive_the_agent() {
    let mut node = node_with("ggg");
    node.set_gpu_use("gpu 0 100 1000\ngpu 1 50 500\ngpu 2 7 1");
    let look = node.server.look("GPUs that nobody holds are measured", |look| {
        look.gpus.first().is_some_and(|gpu| gpu.busy_percent == Some(100))
    });
    let (memory, total_memory) = (Some(500 * MEBIBYTE), Some(81_559 * MEBIBYTE));
    assert_eq!(look.gpus[1], GpuMeasure { gpu: 1, busy_percent: Some(50), memory, total_memory });
    assert_eq!(look.gpus[2].busy_percent, Some(7));

    let (attempt, process) = hold(&mut node, "gpu=2", &[0, 1]);
    let mut timed = |least: u64| {
        let is_enough =
            |it: &AttemptMeasure| it.usage.gpu_time > Some(Span::from_milliseconds(least));
        let measure = node.server.measure_of(attempt, "they compute", is_enough);
        (measure.usage.gpu_time.unwrap().milliseconds(), measure)
    };
    let (gpu_time, measure) = timed(750);
    assert!(gpu_time <= measure.ran_for.milliseconds() * 3 / 2 + 2, "{measure:?}");
    assert_eq!((measure.gpu_memory, measure.gpus_idle_for), (Some(1500 * MEBIBYTE), None));
    timed(gpu_time);
    assert_eq!(measure.usage.working_gpus, Some(2));

    node.end_agent(SIGKILL);
    node.set_gpu_use("");
    node.launch_with_gpus("ggg");
    node.server.welcome();
    let adopted = node.server.measure_of(attempt, "it is idle", is_idle);
    assert!(adopted.usage.gpu_time >= measure.usage.gpu_time, "{adopted:?}");
    assert_eq!((adopted.gpu_memory, adopted.usage.peak_gpu_memory), (Some(0), measure.gpu_memory));

    node.end_agent(SIGKILL);
    kill(Pid::from_raw(process), SIGKILL).unwrap();
    eventually("it ends with no agent", || node.keepers().is_empty().then_some(()));
    node.launch_with_gpus("ggg");
    let usage = node.server.welcome().ended[0].usage;
    assert_eq!(
        (usage.gpu_time, usage.peak_gpu_memory),
        (adopted.usage.gpu_time, measure.gpu_memory)
    );
}

#[test]
fn gpus_are_idle_only_while_each_is_seen_to_do_nothing() {
    let mut node = node_with("gg");
    let (attempt, _) = hold(&mut node, "gpu=2", &[0, 1]);
    let long = Some(Span::from_milliseconds(300));
    for doubt in ["gpu 1 1 0", "decoding 0", "burst 1", "pause 0", "failing 1", "hanging 0"] {
        let idle = node.server.measure_of(attempt, "it is idle", |it| it.gpus_idle_for > long);
        // A time just ahead falls between two looks, or leaves a span with no sample.
        node.set_gpu_use(&format!("{doubt} {}", microseconds() + 500_000));
        let doubted = node.server.measure_of(attempt, doubt, |it| !is_idle(it));
        if doubt.starts_with("hanging") {
            let task = node.task("true");
            assert_eq!(node.run(task).exit, Exit::Code(0));
            let later = node.server.measure_of(attempt, "looks go on", |_| true);
            assert_eq!((later.usage.gpu_time, later.gpu_memory), (None, None));
        }
        node.set_gpu_use("");
        let again = node.server.measure_of(attempt, "it is idle again", is_idle);
        assert!(again.gpus_idle_for < Some(again.ran_for - idle.ran_for), "{doubted:?} {again:?}");
    }
}

#[test]
fn a_shared_gpu_is_told_apart_by_process_unless_there_is_doubt() {
    let mut node = node_with("g");
    let [(busy, worker), (idle, idler)] = [(); 2].map(|()| hold(&mut node, "gpu=0.5", &[0]));
    let plain = format!("process 0 80 700 {worker}\nprocess 0 0 300 {idler}\ngpu 0 80 1000");
    node.set_gpu_use(&plain);
    let working =
        node.server.measure_of(busy, "one works", |it| it.usage.gpu_time > Some(Span::ZERO));
    assert_eq!((working.gpu_memory, working.gpus_idle_for), (Some(700 * MEBIBYTE), None));

    let stranger = format!("process 0 5 0 {}", std::process::id());
    for doubt in [&stranger, "mps 0", "gpu 0 100 1000"] {
        node.set_gpu_use(&plain);
        let idling = node.server.measure_of(idle, "the other is idle", is_idle);
        assert_eq!(
            (idling.gpu_memory, idling.usage.gpu_time),
            (Some(300 * MEBIBYTE), Some(Span::ZERO))
        );
        node.set_gpu_use(&format!("{doubt}\n{plain}"));
        node.server.measure_of(idle, doubt, |it| !is_idle(it));
    }

    // As when each process that works is gone by the next look.
    node.set_gpu_use("gpu 0 80 1000");
    node.server.measure_of(busy, "its memory is given back", |it| {
        it.gpu_memory == Some(0) && it.usage.gpu_time.is_none()
    });

    // As when the driver counts processes in another namespace than the agent.
    node.set_gpu_use(&format!("gpu 0 80 1000\n{stranger}"));
    let blind = node.server.measure_of(busy, "it cannot be told", |it| it.gpu_memory.is_none());
    assert_eq!((blind.usage.gpu_time, blind.gpus_idle_for), (None, None));
}

#[test]
fn a_mig_instance_has_memory_and_is_never_idle() {
    let mut node = node_with("m");
    node.set_gpu_use("gpu 0 0 64");
    let (attempt, _) = hold(&mut node, "mig-3g.40gb=1", &[]);
    for _ in 0..3 {
        let measure =
            node.server.measure_of(attempt, "it is measured", |it| it.gpu_memory.is_some());
        assert_eq!(measure.gpu_memory, Some(64 * MEBIBYTE));
        assert_eq!((measure.usage.gpu_time, measure.gpus_idle_for), (None, None));
    }
}
