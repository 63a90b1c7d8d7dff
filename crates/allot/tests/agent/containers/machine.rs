//! What containers need of the machine: sandboxes, a cgroup and devices.

use std::os::unix::fs::symlink;

use allot_model::protocol::{Exit, Start};
use nix::sys::signal::Signal::SIGKILL;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::{begin, contained};
use crate::harness::containerd::{ContainerNode, after_mounting};

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_slot_with_no_warm_sandbox_makes_one_for_each_attempt_and_leaves_none() {
    let flags = ["--slots", "2", "--warm-sandboxes", "1"];
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&flags);
    node.until("both slots are ready", |node| node.server.slots.ready == 2);
    assert_eq!(containerd.containers().len(), 1);
    begin(node, ":", ":");
    let warm = containerd.containers();
    let first_keeper = node.keepers()[0].pid;

    let task = contained(node, "echo cold");
    assert_eq!(node.output_of(task), "cold\n");
    let task = Start { command: vec!["absent".into()], ..contained(node, "") };
    assert!(node.fault_of(task).contains("executable file not found"));
    assert_eq!(containerd.containers(), warm);

    let attempt = begin(node, ":", ":");
    assert_eq!(containerd.containers().len(), 4);
    let keeper = node.keepers().into_iter().find(|keeper| keeper.pid != first_keeper).unwrap();
    kill(Pid::from_raw(keeper.pid), SIGKILL).unwrap();
    assert!(matches!(node.server.end_of(attempt).exit, Exit::Lost(_)));
    assert_eq!(containerd.containers(), warm);
}

/// systemd is hidden from runc, so this goes only as far as the slice that is asked for.
#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn the_systemd_driver_gets_a_slice_and_its_error_names_the_flag() {
    let ContainerNode { node, containerd } = &mut ContainerNode::unlaunched(&["--slots", "1"]);
    let flag = node.flags.iter().position(|flag| flag == "--cri-cgroup").unwrap();
    node.flags.drain(flag..=flag + 1);
    containerd.set_option("SystemdCgroup = true");
    containerd.mount("[ ! -d /run/systemd ] || mount -t tmpfs tmpfs /run/systemd");
    containerd.start();
    node.launch();
    node.server.welcome();

    node.until("the slot fails", |node| !node.server.slots.failures.is_empty());
    let message = &node.server.slots.failures[0].message;
    assert!(message.contains("`allot.slice`; --cri-cgroup must"), "{message}");
    assert!(message.contains("systemd not running"), "{message}");
    assert!(node.read("agent.log").contains("driver is systemd, and containers go in allot.slice"));
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_task_is_told_if_nothing_is_known_to_give_it_its_gpu() {
    for has_nvidia_runtime in [false, true] {
        let flags = ["--slots", "1", "--resources", "gpu=2"];
        let ContainerNode { node, containerd } = &mut ContainerNode::unlaunched(&flags);
        if has_nvidia_runtime {
            let stand_in = node.path("nvidia-container-runtime");
            symlink("/usr/sbin/runc", &stand_in).unwrap();
            containerd.set_option(&format!("BinaryName = {stand_in:?}"));
        }
        containerd.start();
        node.launch();
        node.server.welcome();

        let task = contained(node, "echo $NVIDIA_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES");
        let output = node.output_of(Start { gpus: vec![1], ..task });
        assert_eq!(output.lines().last(), Some("1 0"));
        let is_told = output.starts_with("allot: this container may have no GPU");
        assert_eq!(is_told, !has_nvidia_runtime, "{output}");
    }
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_container_has_the_rdma_devices() {
    // The stand-in has the numbers of `/dev/null`.
    let private_devices = "mkdir dev; mount -t tmpfs tmpfs dev
        cp -a /dev/null /dev/zero /dev/urandom dev
        mkdir -p dev/shm dev/infiniband/by-path; mount --bind /dev/shm dev/shm
        mknod -m 666 dev/infiniband/uverbs0 c 1 3
        mount --no-mtab --move dev /dev";
    let ContainerNode { node, containerd } = &mut ContainerNode::unlaunched(&["--slots", "1"]);
    containerd.mount(private_devices);
    containerd.start();
    node.launch_through(after_mounting(private_devices, env!("CARGO_BIN_EXE_allot")));
    node.server.welcome();

    let task = contained(node, "ls /dev/infiniband && : >> /dev/infiniband/uverbs0");
    assert_eq!(node.output_of(Start { user: "nobody".into(), ..task }), "uverbs0\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_container_has_its_own_cpu_and_one_that_shares_moves_away_with_its_limits() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "2", "--pin-cpus"]);
    let limits =
        "cat /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/cpu/cpu.cfs_quota_us";
    let script = format!(
        "all=$(nproc); touch begun; while [ $(nproc) = $all ]; do sleep 0.05; done; \
         echo $((all - $(nproc))) $({limits})"
    );
    let resources = "cpu=0.5,memory=64Mi".parse().unwrap();
    let sharer = Start { resources, ..contained(node, &script) };
    let sharer = node.server.start(sharer);
    node.until("it begins", |node| std::fs::remove_file(node.path("begun")).is_ok());

    let owner = super::begin(node, "nproc", "true");
    node.server.end_of(sharer);
    node.touch("go");
    node.server.end_of(owner);

    assert_eq!(node.server.output(sharer), "1 67108864 50000\n");
    assert_eq!(node.server.output(owner), "1\n");
}
