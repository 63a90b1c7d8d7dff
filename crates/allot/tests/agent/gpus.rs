//! Finding GPUs, and handing them to tasks.

use std::fs;
use std::process::Command;

use allot_model::protocol::{Exit, Start};
use nix::sys::signal::Signal::SIGKILL;

use crate::harness::{Node, wait_for};

const PRINT: &str = "echo $CUDA_VISIBLE_DEVICES";

fn on_gpus(node: &mut Node, gpus: &[u16], script: &str) -> Start {
    Start { gpus: gpus.into(), ..node.task(script) }
}

fn visible(node: &mut Node, gpus: &[u16]) -> String {
    let task = on_gpus(node, gpus, PRINT);
    node.output_of(task).trim().to_owned()
}

fn on_an_instance(node: &mut Node, script: &str) -> Start {
    Start { resources: "mig-3g.40gb=1".parse().unwrap(), ..node.task(script) }
}

#[test]
fn a_task_sees_only_its_own_gpus() {
    let mut node = Node::with(&["--resources", "gpu=4"]);
    for (gpus, visible) in [(vec![1, 3], "[1,3]\n"), (vec![], "[]\n")] {
        let task = node.task("echo [${CUDA_VISIBLE_DEVICES-unset}]");
        let env = [("CUDA_VISIBLE_DEVICES".into(), "0,1,2,3".into())].into();
        assert_eq!(node.output_of(Start { gpus, env, ..task }), visible);
    }
}

#[test]
fn an_agent_offers_the_devices_that_nvml_lists_and_it_may_see() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.set_gpus("ggg");
    let mut agent = node.with_driver(Command::new(env!("CARGO_BIN_EXE_allot")));
    agent.env("CUDA_VISIBLE_DEVICES", "1,2");
    node.launch_through(agent);

    let spec = node.server.welcome().node;
    assert_eq!((spec.resources.get("gpu"), &*spec.labels["gpu-model"]), (Some(2000), "H100"));
    assert_eq!(spec.labels["gpu-memory"], "80Gi");
    assert_eq!(visible(&mut node, &[1]), "2");
}

#[test]
fn a_gpu_that_fails_is_withdrawn_and_the_others_keep_their_numbers() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.launch_with_gpus("glgg");
    let hello = node.server.welcome();
    assert_eq!((hello.node.resources.get("gpu"), hello.node.withdrawn_gpus), (Some(3000), vec![1]));
    assert!(hello.slots.problems[0].starts_with("GPU 1 is withdrawn: device fell off the bus"));

    let bystander = on_gpus(&mut node, &[3], &wait_for("go"));
    let bystander = node.server.start(bystander);
    node.set_gpus("ggeg");
    let victim = on_gpus(&mut node, &[2], "exit 1");
    node.run(victim);
    node.until("it hangs up to tell the news", |node| !node.server.is_connected());
    let hello = node.server.welcome();
    assert_eq!((hello.node.withdrawn_gpus, hello.running), (vec![2], vec![bystander]));
    assert!(hello.slots.problems[0].contains("uncorrected error"), "{:?}", hello.slots);

    assert_eq!(visible(&mut node, &[0, 1]), "0,1");
    let late = on_gpus(&mut node, &[2], PRINT);
    let Exit::NodeFault(cause) = node.run(late).exit else { panic!("it ran") };
    assert!(cause.starts_with("GPU 2 is withdrawn"), "{cause}");
}

#[test]
fn gpus_are_found_when_the_driver_comes_late_and_its_crash_spares_the_agent() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.launch_with_gpus("gc");
    let hello = node.server.welcome();
    assert_eq!(hello.node.resources.get("gpu"), None);
    assert!(hello.slots.problems[0].contains("SIGABRT"), "{:?}", hello.slots);

    node.set_gpus("gg");
    node.until("it hangs up to tell the news", |node| !node.server.is_connected());
    let hello = node.server.welcome();
    assert_eq!((hello.node.resources.get("gpu"), hello.slots.problems), (Some(2000), vec![]));
}

#[test]
fn a_running_tasks_gpu_keeps_its_number_through_a_restart() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.launch_with_gpus("mg");
    node.server.welcome();
    let task = on_gpus(&mut node, &[0], &format!("echo $$ > id; {}", wait_for("go")));
    node.server.start(task);
    node.process("id");

    node.end_agent(SIGKILL);
    node.launch_with_gpus("gg");
    node.server.welcome();

    assert_eq!([visible(&mut node, &[0]), visible(&mut node, &[1])], ["1", "0"]);
}

#[test]
fn no_two_tasks_get_one_mig_instance_even_across_a_restart() {
    let mut node = Node::unlaunched(&["--allow-root"]);
    node.launch_with_gpus("gm");
    let offered = node.server.welcome().node.resources;
    assert_eq!((offered.get("gpu"), offered.get("mig-3g.40gb")), (Some(1000), Some(2)));
    let hold = |node: &mut Node, file: &str| {
        let task = on_an_instance(node, &format!("{PRINT} > {file}; {}", wait_for("go")));
        let attempt = node.server.start(task);
        node.until("it runs", |node| node.read(file).ends_with('\n'));
        attempt
    };
    let first = hold(&mut node, "first");

    node.end_agent(SIGKILL);
    node.launch_with_gpus("gm");
    node.server.welcome();
    hold(&mut node, "second");
    assert_eq!([node.read("first"), node.read("second")], ["MIG-00000102\n", "MIG-00000202\n"]);
    let third = on_an_instance(&mut node, PRINT);
    assert_eq!(node.run(third).exit, Exit::NodeFault("no mig-3g.40gb is free".into()));

    node.stop(first, "0s");
    node.server.end_of(first);
    let fourth = on_an_instance(&mut node, PRINT);
    assert_eq!(node.output_of(fourth), node.read("first"));
}

/// No driver is behind these files, so opening one fails in any case, but not for lack of the right.
#[test]
#[ignore = "needs root and cgroups; .ci/agent runs it"]
fn a_fenced_task_can_open_only_its_own_devices() {
    let mut node = Node::unlaunched(&["--allow-root", "--fence-gpus"]);
    node.set_gpus("ggm");
    fs::write(node.path("devices"), "Character devices:\n500 nvidia-caps\n").unwrap();
    let minors =
        "gpu0/gi1/access 12\ngpu0/gi1/ci0/access 13\ngpu0/gi2/access 21\ngpu0/gi2/ci0/access 22";
    fs::create_dir_all(node.path("driver/nvidia-caps")).unwrap();
    fs::write(node.path("driver/nvidia-caps/mig-minors"), minors).unwrap();
    let set_up = r#"mount --bind devices /proc/devices; mount --bind driver /proc/driver
        mkdir dev; mount -t tmpfs tmpfs dev
        for minor in 0 1 2 9 255; do mknod dev/gpu$minor c 195 $minor; done
        for minor in 12 13 21 22; do mknod dev/mig$minor c 500 $minor; done
        exec "$0" "$@""#;
    let mut agent = Command::new("unshare");
    agent.args(["--mount", "sh", "-ec", set_up, env!("CARGO_BIN_EXE_allot")]);
    node.launch_through(node.with_driver(agent));
    node.server.welcome();

    let script = r#"cd dev; echo "[$CUDA_VISIBLE_DEVICES]" $(for file in *; do
        LC_ALL=C cat $file 2>&1 | grep -q 'not permitted' || echo $file; done)"#;
    for (task, expected) in [
        (on_gpus(&mut node, &[], script), "[] gpu255\n"),
        (on_gpus(&mut node, &[1], script), "[0] gpu1 gpu255\n"),
        (on_gpus(&mut node, &[0], script), "[0] gpu2 gpu255\n"),
        (on_gpus(&mut node, &[0, 1], script), "[0,1] gpu1 gpu2 gpu255\n"),
        (on_an_instance(&mut node, script), "[MIG-00000103] gpu0 gpu255 mig12 mig13\n"),
    ] {
        assert_eq!(node.output_of(task), expected);
    }
}
