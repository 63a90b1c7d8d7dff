//! Tasks that have CPUs of their own. These tests need a machine with two.

use allot_model::protocol::Start;
use nix::sys::signal::Signal::SIGKILL;
use procfs::process::Process;

use crate::harness::Node;

fn cpus_of(process: &Process) -> Vec<u32> {
    let ranges = process.status().unwrap().cpus_allowed_list.unwrap();
    ranges.into_iter().flat_map(|(first, last)| first..=last).collect()
}

fn hold(node: &mut Node, name: &str, cpu: &str) -> (allot_model::AttemptId, Process) {
    let task = node.task(&format!("sleep 600 & echo $! > {name}; wait"));
    let resources = format!("cpu={cpu}").parse().unwrap();
    (node.server.start(Start { resources, ..task }), node.process(name))
}

fn others_keep_off_a_tasks_own_cpu(flags: &[&str]) {
    let mut node = Node::with(&[flags, &["--pin-cpus", "--resources", "cpu=2"]].concat());
    let all = cpus_of(&Process::myself().unwrap());
    let (_, sharer) = hold(&mut node, "sharer", "0.5");
    assert_eq!(cpus_of(&sharer), all);

    let (first, owner) = hold(&mut node, "owner", "1");
    let [own] = cpus_of(&owner)[..] else { panic!("{:?}", cpus_of(&owner)) };
    let rest = Vec::from_iter(all.iter().copied().filter(|cpu| *cpu != own));
    node.until("the sharer moves away", |_| cpus_of(&sharer) == rest);

    node.end_agent(SIGKILL);
    node.launch();
    node.server.welcome();
    let (second, other) = hold(&mut node, "other", "1");
    assert!(cpus_of(&other).len() == 1 && cpus_of(&other) != [own]);

    for attempt in [first, second] {
        node.stop(attempt, "0s");
        node.server.end_of(attempt);
    }
    node.until("the sharer has them all again", |_| cpus_of(&sharer) == all);
}

#[test]
fn an_affinity_gives_a_task_of_whole_cpus_its_own() {
    others_keep_off_a_tasks_own_cpu(&["--no-cgroups"]);
}

#[test]
#[ignore = "needs root and cgroups; .ci/agent runs it"]
fn a_cpuset_gives_a_task_of_whole_cpus_its_own() {
    others_keep_off_a_tasks_own_cpu(&[]);
}

#[test]
#[ignore = "needs root and cgroups; .ci/agent runs it"]
fn a_task_is_near_its_gpu_and_cannot_leave() {
    let mut node = Node::unlaunched(&["--allow-root", "--pin-cpus"]);
    node.launch_with_gpus("gg");
    node.server.welcome();
    for gpu in [1, 0] {
        let task =
            node.task("taskset -c 0,1 sh -c 'nproc; grep Cpus_allowed_list /proc/self/status'");
        let output = node.output_of(Start { gpus: vec![gpu], ..task });
        assert_eq!(output, format!("1\nCpus_allowed_list:\t{gpu}\n"));
    }
}

#[test]
fn no_task_runs_on_a_cpu_that_is_kept_back() {
    let mut node = Node::unlaunched(&["--allow-root", "--pin-cpus", "--keep-back", "cpu=1"]);
    node.launch();
    let offered = node.server.welcome().node.resources.get("cpu").unwrap();
    assert_eq!(offered / 1000 + 1, std::thread::available_parallelism().unwrap().get() as u64);

    let (_, sharer) = hold(&mut node, "sharer", "0");
    assert_eq!(cpus_of(&sharer), cpus_of(&Process::myself().unwrap())[1..]);
}

#[test]
fn a_node_cannot_pin_more_cpus_than_it_has() {
    let mut node = Node::unlaunched(&["--pin-cpus", "--resources", "cpu=2000"]);
    node.launch();
    assert!(!node.agent_status().success());
    assert!(node.read("agent.log").contains("--pin-cpus: the node offers 2000 CPUs of"));
}
