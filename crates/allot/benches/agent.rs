//! What a node costs: `cargo bench -p allot --bench agent [-- idle|measuring|sandboxes]`.
//!
//! `measuring` needs the right to make cgroups. `sandboxes` needs what `.ci/agent` installs, and root.

#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/agent"]
mod tests {
    pub(crate) mod harness;
}

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allot_model::protocol::{Exit, Start};
use procfs::process::{Process, all_processes};

use self::tests::harness::Node;
use self::tests::harness::containerd::ContainerNode;
use self::tests::harness::registry::REGISTRY;

const ROUNDS: usize = 3;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, measure) in
        [("idle", idle as fn()), ("measuring", measuring), ("sandboxes", sandboxes)]
    {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure();
        }
    }
}

/// Memory and CPU of an agent with 256 slots: all busy, and then all idle.
fn idle() {
    let mut node = Node::with(&["--slots", "256"]);
    let attempts: Vec<_> = (0..256).map(|_| node.start("echo >> begun; exec sleep 600")).collect();
    node.until("all run", |node| node.read("begun").len() == 256);
    println!("256 busy slots: {:.1} MiB, without the tasks", mebibytes(&node));
    for attempt in attempts {
        node.stop(attempt, "0s");
        node.server.end_of(attempt);
    }
    node.until("all are idle", |node| node.keepers().is_empty());

    let agent = Process::new(node.agent_id()).unwrap();
    let threads = || agent.tasks().unwrap().flatten();
    let nanoseconds =
        || threads().filter_map(|it| Some((it.tid, it.schedstat().ok()?.sum_exec_runtime)));
    let (began, before) = (Instant::now(), BTreeMap::from_iter(nanoseconds()));
    node.until("time passes", |_| began.elapsed() > Duration::from_secs(30));
    // Thread by thread, since those that were left from the tasks end meanwhile.
    let gains = nanoseconds().map(|(thread, now)| now - before.get(&thread).unwrap_or(&0));
    let used = Duration::from_nanos(gains.sum());
    let percent = used.div_duration_f64(began.elapsed()) * 100.0;
    println!("256 idle slots: {:.1} MiB, {percent:.3}% of a core", mebibytes(&node));
}

/// The CPU that looking at 256 tasks every 5 s takes, beyond that of looking once an hour.
fn measuring() {
    for (name, flags) in [("with cgroups", &[][..]), ("without cgroups", &["--no-cgroups"])] {
        let [often, seldom] = ["5s", "1h"].map(|every| {
            let flags = [flags, &["--slots", "256", "--measure-every", every]].concat();
            percent_of_a_core_at_256_tasks(Node::with(&flags))
        });
        let percent = often - seldom;
        println!("measuring 256 tasks {name}: {percent:.2}% of a core, on top of {seldom:.2}%");
    }
}

/// Of the agent and its keepers together. Each task has two processes.
fn percent_of_a_core_at_256_tasks(mut node: Node) -> f64 {
    for _ in 0..256 {
        node.start("echo >> begun; sleep 600; true");
    }
    node.until("all have begun", |node| node.server.reports.len() == 256);
    let (agent, keepers) = (Process::new(node.agent_id()).unwrap(), node.keepers());
    let seconds = || {
        // Only these ticks include the agent's threads that have ended.
        let ticks = agent.stat().map(|stat| stat.utime + stat.stime).unwrap();
        let nanoseconds = keepers.iter().map(|keeper| keeper.schedstat().unwrap().sum_exec_runtime);
        ticks as f64 / procfs::ticks_per_second() as f64 + nanoseconds.sum::<u64>() as f64 / 1e9
    };
    let (began, before) = (Instant::now(), seconds());
    node.until("time passes", |_| began.elapsed() > Duration::from_secs(40));
    (seconds() - before) / began.elapsed().as_secs_f64() * 100.0
}

/// The proportional set size of the agent, its keepers and their nursery.
fn mebibytes(node: &Node) -> f64 {
    let is_agent_or_child = |process: &Process| {
        process.stat().is_ok_and(|stat| [stat.pid, stat.ppid].contains(&node.agent_id()))
    };
    let processes =
        all_processes().unwrap().flatten().filter(is_agent_or_child).chain(node.keepers());
    let bytes = |process: Process| {
        process.smaps_rollup().unwrap().memory_map_rollup.0[0].extension.map["Pss"]
    };
    processes.map(bytes).sum::<u64>() as f64 / f64::from(1 << 20)
}

/// From the agent's start: until a task runs in a container, and until all 64 slots are ready.
fn sandboxes() {
    for _ in 0..ROUNDS {
        let ContainerNode { node, containerd } = &mut ContainerNode::unlaunched(&["--slots", "64"]);
        containerd.start();
        let began = Instant::now();
        node.launch();
        node.server.welcome();
        node.until("a slot is ready", |node| node.server.slots.ready > 0);
        let image = Some(format!("{}/busybox:1", *REGISTRY));
        let task = Start { image, workdir: None, ..node.task("touch /work/begun") };
        let attempt = node.server.start(task);
        node.until("the task runs", |node| node.path("begun").exists());
        let first = began.elapsed();
        node.until("all are ready", |node| node.server.slots.ready == 64);
        let all = began.elapsed();
        assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
        let percent = first.div_duration_f64(all) * 100.0;
        println!("64 sandboxes: first task after {first:.2?}, all after {all:.2?} ({percent:.0}%)");
    }
}
