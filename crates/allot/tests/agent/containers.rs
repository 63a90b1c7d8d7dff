//! Tasks in containers, against a real containerd.

mod channels;
mod images;
mod machine;

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use allot_model::api::channel::Purpose;
use allot_model::protocol::{Exit, Interruption, Order, Rooms, Start, Stopping};
use allot_model::{AttemptId, Signal, Span};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use procfs::process::{Process, all_processes};

use crate::harness::containerd::ContainerNode;
use crate::harness::registry::REGISTRY;
use crate::harness::{Node, nobody, wait_for};
use crate::measures::{OFTEN, tells_what_a_task_uses};

fn contained(node: &mut Node, script: &str) -> Start {
    let image = Some(format!("{}/busybox:1", *REGISTRY));
    Start { image, workdir: Some("/work".into()), ..node.task(script) }
}

/// Returns once `script` has run, and the task waits for the file `go` before it runs `then`.
fn begin(node: &mut Node, script: &str, then: &str) -> AttemptId {
    let task = contained(node, &format!("{script}; touch begun; {}; {then}", wait_for("go")));
    let attempt = node.server.start(task);
    node.until("it begins", |node| fs::remove_file(node.path("begun")).is_ok());
    attempt
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn runs_in_the_image_as_the_submitter_and_sees_only_what_the_operator_mounts() {
    let ContainerNode { node, .. } =
        &mut ContainerNode::with(&["--slots", "1", "--mount", "/usr:/host:ro"]);
    let script = "echo $(id -u) $FROM $ALLOT_JOB $NVIDIA_VISIBLE_DEVICES; \
        ls -d /usr /host/bin 2>&-; touch $ALLOT_SCRATCH/a shared; exit 5";
    let task = Start { user: "nobody".into(), ..contained(node, script) };
    let ended = node.run(task);

    assert_eq!(ended.exit, Exit::Code(5));
    let expected = format!("{} image 1 void\n/host/bin\n", nobody().uid);
    assert_eq!(node.server.output(ended.attempt), expected);
    assert!(node.path("shared").exists());
    let task = contained(node, "cat /proc/mounts");
    assert!(
        node.output_of(task).lines().any(|line| line.contains(" /host ") && line.contains(" ro,"))
    );
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_script_gets_its_signals_alone_or_with_its_children() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let script = "#!/bin/sh\n\
        sh -c 'trap \"echo child; exit\" USR1 USR2; touch begun; while :; do sleep 1; done' 2>&- &\n\
        trap 'echo warned $1; touch warned' USR1\n\
        trap 'wait; echo stopped; exit 7' USR2\n\
        while :; do wait; done";
    let stopping = Stopping { signal: "USR2".parse().unwrap(), ..Stopping::default() };
    let task = Start {
        script: Some(script.into()),
        command: vec!["once".into()],
        stopping: Some(stopping),
        ..contained(node, "")
    };
    let attempt = node.server.start(task);
    node.until("it begins", |node| node.path("begun").exists());
    let signal = "USR1".parse().unwrap();
    node.server.send(Order::Signal {
        attempt,
        signal,
        audience: Some(allot_model::Audience::Main),
    });
    node.until("it is warned", |node| node.path("warned").exists());
    node.stop(attempt, "10m");
    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(7));
    assert_eq!(node.server.output(attempt), "warned once\nchild\nstopped\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_room_runs_no_command_outlives_signals_and_gives_its_guests_their_grace() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    let mut task =
        Start { rooms: vec![Rooms { tasks: 2, cpu: 1000 }], ..contained(node, "touch ran") };
    task.attempt.task = 1;
    let attempt = node.server.start(task);
    let guest =
        "trap 'echo told' TERM; echo $ALLOT_TASK; until [ -e go ]; do sleep 0.1; done; touch saved";
    let mut channel = node.server.open(attempt, Purpose::Exec(channels::exec(guest)));
    channel.expect("1\n");
    node.server.send(Order::Signal { attempt, signal: Signal::TERM, audience: None });
    channel.expect("told");
    node.stop(attempt, "10m");
    channel.expect("told");
    node.touch("go");
    assert_eq!(node.server.end_of(attempt).interruption, Some(Interruption::Stopped));
    assert!(node.path("saved").exists() && !node.path("ran").exists());
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn the_sandbox_stays_warm_and_passes_nothing_on() {
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    let sandbox = containerd.containers();

    let first = contained(node, "touch /dev/shm/a /scratch/b /c; setsid sleep 54321 &");
    node.output_of(first);
    let second = contained(node, "ls /dev/shm/* /scratch/* /c 2>&-; cat /proc/[0-9]*/cmdline");
    let seen = node.output_of(second);

    assert!(seen.starts_with("/bin/sleep") && !seen.contains("54321"), "{seen}");
    assert_eq!(containerd.containers(), sandbox);
    node.end_agent(SIGTERM);
    assert_eq!(containerd.containers().len(), 0);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn pulls_an_image_that_it_lacks_and_blames_the_job_for_one_that_nobody_has() {
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    let images = containerd.ctr(&["images", "list", "--quiet"]);
    containerd.ctr(&[vec!["images", "remove"], images.lines().collect()].concat());
    let task = contained(node, "echo pulled");
    assert_eq!(node.output_of(task), "pulled\n");

    for image in [format!("{}/absent:1", *REGISTRY), "Not An Image".into()] {
        let task = Start { image: Some(image), ..contained(node, "") };
        assert!(node.fault_of(task).starts_with("cannot pull the image"));
    }
    let task = Start { command: vec!["absent".into()], ..contained(node, "") };
    assert!(node.fault_of(task).contains("executable file not found"));
    let task = Start { workdir: Some("/bin/busybox/below".into()), ..contained(node, "") };
    assert!(node.fault_of(task).contains("not a directory"));
    let task = Start { resources: "memory=1Mi".parse().unwrap(), ..contained(node, "") };
    assert!(node.fault_of(task).contains("at least 16Mi"));
    let task = Start { resources: "memory=16Mi".parse().unwrap(), ..contained(node, "echo fits") };
    assert_eq!(node.output_of(task), "fits\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_container_is_measured_without_its_file_cache_through_a_restart() {
    let ContainerNode { node, .. } =
        &mut ContainerNode::with(&[&OFTEN[..], &["--slots", "1"]].concat());
    tells_what_a_task_uses(node, contained);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_containers_share_of_a_gpu_is_measured() {
    let ContainerNode { node, containerd } =
        &mut ContainerNode::unlaunched(&[&OFTEN[..], &["--slots", "1"]].concat());
    containerd.start();
    node.launch_with_gpus("g");
    node.server.welcome();
    let script = format!("touch begun; {} # {}", wait_for("go"), node.path("mark").display());
    let task =
        Start { resources: "gpu=0.5".parse().unwrap(), gpus: vec![0], ..contained(node, &script) };
    let attempt = node.server.start(task);
    node.until("it begins", |node| node.path("begun").exists());
    let is_the_task =
        |process: &Process| process.cmdline().is_ok_and(|words| words.contains(&script));
    let id = all_processes().unwrap().flatten().filter(is_the_task).map(|it| it.pid).min().unwrap();

    node.set_gpu_use(&format!("gpu 0 40 900\nprocess 0 40 700 {id}"));

    let measure =
        node.server.measure_of(attempt, "it computes", |it| it.usage.gpu_time > Some(Span::ZERO));
    assert_eq!(measure.gpu_memory, Some(700 << 20));
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn enforces_memory_and_cpu_limits() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let task = contained(node, "dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 1");
    let ended = node.run(Start { resources: "memory=32Mi".parse().unwrap(), ..task });
    assert_eq!(ended.interruption, Some(Interruption::OutOfMemory { limit: Some(32 << 20) }));

    let task = contained(node, "touch begun; while :; do :; done");
    let began = Instant::now();
    let (resources, time_limit) = ("cpu=0.2".parse().unwrap(), "5s".parse().ok());
    let ended = node.run(Start { resources, time_limit, ..task });
    let fraction = ended.usage.cpu_time.milliseconds() as f64 / began.elapsed().as_millis() as f64;
    assert_eq!(ended.interruption, Some(Interruption::TimedOut));
    assert!(fraction > 0.0 && fraction < 0.25, "{fraction}");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_child_that_runs_out_of_memory_ends_the_attempt() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let task = contained(node, "dd if=/dev/zero of=/dev/null bs=100M count=1; sleep 100000");
    let ended = node.run(Start { resources: "memory=32Mi".parse().unwrap(), ..task });
    assert_eq!(ended.interruption, Some(Interruption::OutOfMemory { limit: Some(32 << 20) }));
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_stop_sends_sigterm_and_then_sigkill() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let attempt = begin(node, "trap 'touch warned' TERM", ":");
    node.stop(attempt, "10m");
    node.until("it is warned", |node| node.path("warned").exists());
    node.stop(attempt, "0s");
    let ended = node.server.end_of(attempt);
    assert_eq!((ended.exit, ended.interruption), (Exit::Code(137), Some(Interruption::Stopped)));
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn output_is_whole_across_rotations_of_the_runtimes_file() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let copy = node.path("copy");
    let script = format!("seq 400000; head -c 100000 /dev/zero; echo end; {}", wait_for("go"));
    let task = Start { output: Some(copy.display().to_string()), ..contained(node, &script) };
    let attempt = node.server.start(task);
    // Before 1.6.22, containerd drops what is still in a container's pipes when it exits.
    node.until("the end arrives", |_| fs::read(&copy).is_ok_and(|all| all.ends_with(b"end\n")));
    node.touch("go");

    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
    let numbers: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    let (output, expected) =
        (node.server.output(attempt), numbers + &"\0".repeat(100_000) + "end\n");
    let alike = output.bytes().zip(expected.bytes()).take_while(|(one, other)| one == other);
    assert_eq!((alike.count(), output.len()), (expected.len(), expected.len()));
    assert_eq!(fs::read_dir(node.path("home/nodes/n1/containers")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn what_the_runtime_writes_after_it_reports_the_exit_is_kept() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let attempt = begin(node, "echo early", ":");
    let log = fs::read_dir(node.path("home/nodes/n1/containers")).unwrap().next().unwrap();
    let log = log.unwrap().path();
    let mut slow_runtime = File::options().append(true).open(&log).unwrap();
    node.touch("go");
    node.until("the keeper has seen the exit", |_| !log.exists());
    slow_runtime.write_all(b"TIME stdout P late\n").unwrap();
    drop(slow_runtime);

    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(0));
    assert_eq!(node.server.output(attempt), "early\nlate");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_container_outlives_both_the_agent_and_the_runtime() {
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&["--slots", "2"]);
    let attempt = begin(node, "echo before", "echo after; exit 4");
    node.server.page(attempt, 0);

    node.end_agent(SIGKILL);
    containerd.kill();
    containerd.start();
    node.launch();
    assert_eq!(node.server.welcome().running, [attempt]);
    node.touch("go");

    assert_eq!(node.server.end_of(attempt).exit, Exit::Code(4));
    assert_eq!(node.server.output(attempt), "before\nafter\n");
    node.until("both slots are ready", |node| node.server.slots.ready == 2);
    assert_eq!(containerd.containers().len(), 2);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn the_container_of_a_killed_keeper_is_removed() {
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&["--slots", "1"]);
    let attempt = begin(node, ":", ":");
    kill(Pid::from_raw(node.keepers()[0].pid), SIGKILL).unwrap();
    assert!(matches!(node.server.end_of(attempt).exit, Exit::Lost(_)));
    assert_eq!(containerd.containers().len(), 1);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn slots_wait_for_the_runtime_and_replace_a_sandbox_that_dies() {
    let ContainerNode { node, containerd } = &mut ContainerNode::unlaunched(&["--slots", "1"]);
    node.launch();
    node.server.welcome();
    node.until("the slot fails", |node| !node.server.slots.failures.is_empty());
    assert!(node.server.slots.failures[0].message.starts_with("no CRI runtime answers"));
    containerd.start();
    node.until("the slot is ready", |node| node.server.slots.ready == 1);

    containerd.ctr(&["tasks", "delete", "--force", &containerd.containers()[0]]);
    let unlucky = contained(node, ":");
    assert!(matches!(node.run(unlucky).exit, Exit::NodeFault(_)));
    let next = contained(node, "echo replaced");
    assert_eq!(node.output_of(next), "replaced\n");
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn a_task_sent_while_the_runtime_is_down_is_handed_back_at_once() {
    let ContainerNode { node, containerd } = &mut ContainerNode::with(&["--slots", "1"]);
    node.until("the slot is ready", |node| node.server.slots.ready == 1);
    containerd.kill();
    let task = contained(node, ":");
    let exit = node.run(task).exit;
    let ready = node.server.slots.ready;
    containerd.start();

    assert!(matches!(exit, Exit::NodeFault(_)), "{exit:?}");
    assert_eq!(ready, 0);
    node.until("the slot recovers", |node| node.server.slots.ready == 1);
}

#[test]
#[ignore = "needs root and containerd; .ci/agent runs it"]
fn the_runtime_makes_no_working_folder_in_a_mount() {
    let ContainerNode { node, .. } = &mut ContainerNode::with(&["--slots", "1"]);
    let task = contained(node, ":");
    let workdir = task.workdir.as_ref().map(|folder| format!("{folder}/typo"));
    let fault = node.fault_of(Start { workdir, ..task });
    assert!(fault.starts_with("cannot enter the folder") && !node.path("typo").exists(), "{fault}");

    let detour = Start { workdir: Some("/work/new/..".into()), ..contained(node, "pwd") };
    assert_eq!(node.output_of(detour), "/work\n");
    assert!(!node.path("new").exists());
}
