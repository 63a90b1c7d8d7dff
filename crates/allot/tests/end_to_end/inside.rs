//! Ways into a running task that need no terminal: stdin, `exec` and `forward`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Stdio};

use allot_model::{JobId, JobState};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{Cluster, Process, assert_has, eventually};

fn piped(cluster: &Cluster, line: &str) -> Child {
    let stdout = File::create(cluster.path("out")).unwrap();
    cluster
        .command(line)
        .stdin(Stdio::piped())
        .stdout(stdout)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

#[test]
fn stdin_arrives_whole_and_once_across_a_restart_of_the_server() {
    let (mut cluster, data) = (Cluster::with_cpus(1, ""), noise(30 << 20));
    let mut run = piped(
        &cluster,
        "run --stdin -- sh -c 'head -c 1000000 > in; echo > half; sh hold go; cat >> in'",
    );
    let (mut stdin, sent) = (run.stdin.take().unwrap(), data.clone());
    let writer = std::thread::spawn(move || stdin.write_all(&sent).unwrap());
    cluster.until_written("half");
    cluster.kill_server();
    cluster.restart_server();
    assert!(!writer.is_finished(), "somebody holds in memory what the task has not read");
    cluster.open("go");
    assert!(run.wait().unwrap().success());
    assert!(std::fs::read(cluster.path("in")).unwrap() == data);
}

#[test]
fn a_task_that_begins_again_does_not_go_on_with_half_of_its_stdin() {
    let cluster = Cluster::with_cpus(1, "");
    let mut run = piped(&cluster, "run --stdin -- sh -c 'cat > in'");
    let mut stdin = run.stdin.take().unwrap();
    stdin.write_all(b"first\n").unwrap();
    cluster.until_written("in");
    cluster.allot("requeue 1");
    let output = run.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&output.stderr), "cancelled");
    cluster.attempt("run --stdin --tasks 2 -- cat").failed(2, "has one task");
}

#[test]
fn exec_runs_as_the_task_does_and_exits_as_its_command_did() {
    let cluster = Cluster::with_cpus(2, "");
    let look = r#"echo "$ALLOT_TASK $MINE $PWD $ALLOT_SCRATCH $(id -u)"; cat /proc/self/cgroup"#;
    cluster.write("look", look);
    let id = cluster.submit(
        "--tasks 2 --env MINE=yes",
        "sh look > draft-$ALLOT_TASK; mv draft-$ALLOT_TASK own-$ALLOT_TASK; sh hold go",
    );
    assert_eq!(
        cluster.until_written("own-1"),
        cluster.allot(&format!("exec {id} --task 1 -- sh look"))
    );
    assert_eq!(cluster.until_written("own-0"), cluster.allot(&format!("exec {id} -- sh look")));

    cluster.attempt(&format!("exec {id} -- sh -c 'cat; echo bad >&2; exit 9'")).failed(9, "bad");
    cluster.attempt(&format!("exec {id} -- missing")).failed(1, "command not found: missing");
    cluster.attempt(&format!("exec {id} --task 2 -- true")).failed(1, "has no task 2 running");
    let (mut copy, data) = (piped(&cluster, &format!("exec {id} --stdin -- cat")), noise(5 << 20));
    copy.stdin.take().unwrap().write_all(&data).unwrap();
    assert!(copy.wait().unwrap().success());
    assert!(std::fs::read(cluster.path("out")).unwrap() == data);

    let left = cluster
        .start(&format!("exec {id} -- sh -c 'trap \"\" HUP; echo $$ > guest; exec sleep 600'"));
    let guest = format!("/proc/{}", cluster.until_written("guest").trim());
    left.signal(Signal::SIGKILL);
    eventually(|| std::fs::exists(&guest).unwrap(), |exists| !exists);
    assert_has(&cluster.allot("audit"), r#"ran ["sh", "look"] in job 1, task 1"#);
    cluster.open("go");
    cluster.until(id, JobState::Succeeded);
}

#[test]
fn a_job_whose_stdin_cannot_be_read_is_cancelled() {
    let cluster = Cluster::with_cpus(1, "");
    let mut command = cluster.command("run --stdin -- cat");
    let output = command.stdin(File::open("/").unwrap()).output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), "cannot read stdin");
    cluster.until(JobId(1), JobState::Cancelled);
}

#[test]
fn exec_ends_on_a_signal_while_its_reader_stalls_and_when_its_token_is_revoked() {
    let cluster = Cluster::with_cpus(1, "");
    let id = cluster.submit("", "sh hold go");
    cluster.until_running(id, 1);
    let mut command =
        cluster.command("exec 1 -- sh -c 'head -c 300000 /dev/zero; echo > full; sleep 600'");
    let mut stalled = command.stdout(Stdio::piped()).spawn().unwrap();
    cluster.until_written("full");
    kill(Pid::from_raw(stalled.id() as i32), Signal::SIGTERM).unwrap();
    let status = eventually(|| stalled.try_wait().unwrap(), Option::is_some);
    assert_eq!(status.unwrap().code(), Some(128 + 15));

    let token: serde_json::Value = cluster.json("token create --user grace --admin");
    let mut command = cluster.command("exec 1 -- sh -c 'echo > inside; sleep 600'");
    let inside = Process::start(command.env("ALLOT_TOKEN", token["token"].as_str().unwrap()));
    cluster.until_written("inside");
    cluster.allot(&format!("token revoke {}", token["id"]));
    assert_eq!(inside.finish().status, Some(1));
    cluster.attempt(&format!("exec 1 -- echo {}", "x".repeat(20_000))).failed(1, "may have 16384");
    cluster.attempt("forward 1 --task 9 0:80").failed(1, "job 1 has 1 task");
    let array = cluster.submit("--indexes 100-101", "sh hold never");
    cluster.attempt(&format!("forward {array} --task 0 0:80")).failed(1, "its tasks are 100-101");
    let forwarding = cluster.start(&format!("forward {array} --task 100 0:80"));
    eventually(|| forwarding.stderr(), |said| said.contains("that leads to port 80"));
}

fn forward(cluster: &Cluster, job: impl std::fmt::Display, port: u16) -> (Process, String) {
    let forward = cluster.start(&format!("forward {job} 0:{port}"));
    let address = eventually(|| forward.stdout(), |line| line.ends_with('\n'));
    (forward, address.trim().to_owned())
}

#[test]
fn a_forwarded_port_carries_both_ways_and_a_stalled_connection_holds_up_nothing() {
    let (cluster, port) = (Cluster::with_cpus(2, ""), TcpListener::bind("127.0.0.1:0").unwrap());
    let id = cluster.submit("", "sh hold go");
    cluster.until_running(id, 1);
    let (forwarding, address) = forward(&cluster, id, port.local_addr().unwrap().port());

    let _stalled = TcpStream::connect(&address).unwrap();
    let (mut flooding, chunk) = (port.accept().unwrap().0, noise(1 << 20));
    flooding.set_write_timeout(Some(std::time::Duration::from_millis(500))).unwrap();
    let mebibytes = (0..200).take_while(|_| flooding.write_all(&chunk).is_ok()).count();
    assert!(mebibytes < 100, "{mebibytes} MiB are on their way to a reader that does not read");
    assert_eq!(cluster.allot("run -- echo meanwhile"), "meanwhile\n");

    let (mut near, data) = (TcpStream::connect(&address).unwrap(), noise(10 << 20));
    let (mut far, _) = port.accept().unwrap();
    let echo = std::thread::spawn(move || {
        let mut all = Vec::new();
        far.read_to_end(&mut all).unwrap();
        far.write_all(&all).unwrap();
    });
    near.write_all(&data).unwrap();
    near.shutdown(Shutdown::Write).unwrap();
    let mut back = Vec::new();
    near.read_to_end(&mut back).unwrap();
    assert!(back == data && echo.join().is_ok());

    let (refused, address) = forward(&cluster, id, 1);
    assert_eq!(TcpStream::connect(address).unwrap().read(&mut [0]).unwrap(), 0);
    eventually(|| refused.stderr(), |said| said.contains("cannot connect to port 1 on n0"));
    cluster.open("go");
    forwarding.finish().succeeded();
}
