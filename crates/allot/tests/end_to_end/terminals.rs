//! Shells and other jobs with a terminal, through a real one.

use allot_model::{JobId, JobState};
use nix::sys::signal::Signal;

use crate::harness::{Cluster, Terminal, assert_has, eventually};

const FIRST: JobId = JobId(1);

fn open(cluster: &Cluster, line: &str) -> Terminal {
    Terminal::start(cluster.command(line).env("SHELL", "/bin/bash").env("HOME", cluster.path("")))
}

#[test]
fn a_shell_has_the_size_keys_and_job_control_of_a_real_terminal() {
    let cluster = Cluster::with_cpus(1, "");
    let mut shell = open(&cluster, "shell");
    shell.expect("job 1 is on n0");
    shell.ask("stty size; echo $TERM-$ALLOT_JOB", "30 100\r\nxterm-1");
    shell.resize(41, 111);
    shell.ask("until [ \"$(stty size)\" != '30 100' ]; do :; done; stty size", "41 111");

    shell.ask("sh -c 'echo $((6 * 7)); exec sleep 600'", "42\r\n");
    shell.press("\x1a");
    shell.expect("Stopped");
    shell.ask("fg", "exec sleep 600'");
    let is_back = || cluster.allot("exec 1 -- sh -c 'cat /proc/[0-9]*/stat 2>&-; true'");
    eventually(is_back, |all| !all.contains("(sleep) T"));
    shell.press("\x03");
    shell.ask("echo status $?", "status 130");

    shell.press("exit 3\r");
    assert_eq!(shell.finish(), Some(3));
    assert_has(&cluster.allot("logs 1"), "status 130");
}

#[test]
fn a_shell_outlives_restarts_of_server_and_agent_and_loses_no_output() {
    let mut cluster = Cluster::with_cpus(1, "");
    let mut shell = open(&cluster, "shell");
    shell.ask("kept=yes; sh hold go; echo $((100 + 1)); touch printed", "printed");
    cluster.kill_server();
    shell.expect("lost the connection to job 1");
    shell.press("echo $((110 + 1))\r");
    cluster.open("go");
    eventually(|| cluster.path("printed").exists(), |exists| *exists);
    cluster.restart_server();
    shell.expect("101");
    shell.expect("111");

    cluster.kill_last_agent();
    shell.expect("lost the connection to job 1");
    cluster.join("n0", "--resources cpu=1 --slots 2");
    assert!(!shell.ask("echo $kept-$ALLOT_ATTEMPT", "yes-1").contains("101"), "output came twice");
    shell.press("\x04");
    assert_eq!(shell.finish(), Some(0));
}

#[test]
fn while_the_server_is_away_the_escape_detaches_and_ctrl_c_cancels_nothing() {
    let mut cluster = Cluster::with_cpus(1, "");
    let mut shell = open(&cluster, "run --tty -- sh");
    shell.ask("echo $((120 + 1))", "121");
    cluster.kill_server();
    shell.expect("lost the connection to job 1");
    shell.press("\x03\x04\r~d");
    assert_eq!(shell.finish(), Some(0));
    cluster.restart_server();
    assert_eq!(cluster.job(FIRST).summary.state, JobState::Running);
}

#[test]
fn every_way_out_restores_the_terminal_and_attach_returns_with_recent_output() {
    let cluster = Cluster::with_cpus(1, "");
    let mut shell = open(&cluster, "shell");
    shell.ask(r"printf '\033[?1049h'; echo $((200 + 2))", "202");
    shell.press("\r~d");
    assert_has(&shell.expect("`allot attach 1` returns to it within 1h"), "\x1b[?1047l");
    assert_eq!(shell.finish(), Some(0));

    for signal in [Signal::SIGHUP, Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT] {
        let mut again = open(&cluster, "attach shell");
        again.expect("202");
        again.signal(signal);
        assert_eq!(again.finish(), Some(128 + signal as i32));
    }

    let mut first = open(&cluster, "attach 1");
    first.expect("202");
    let mut second = open(&cluster, "attach 1");
    first.expect("another client has attached");
    assert_eq!(first.finish(), Some(1));
    second.ask("echo $((300 + 3))", "303");
    cluster.allot("cancel 1");
    second.expect("cancelled");
    assert_eq!(second.finish(), Some(1));
    // A shell ignores SIGTERM, and would otherwise keep its room for all of the grace period.
    assert_eq!(cluster.job(FIRST).attempts[0].signal, Some(Signal::SIGHUP as i32));
}

#[test]
fn a_shell_that_waits_says_why_and_one_that_is_left_alone_ends() {
    let cluster = Cluster::with_cpus(1, "");
    let mut left = open(&cluster, "shell --detached-limit 2s");
    left.ask("echo $((400 + 4))", "404");
    let mut waiting = open(&cluster, "shell");
    waiting.expect("job 2 waits: ");
    waiting.press("\x03");
    assert_eq!(waiting.finish(), Some(130));
    cluster.until(JobId(2), JobState::Cancelled);

    left.signal(Signal::SIGHUP);
    let message = cluster.until(FIRST, JobState::Failed).summary.message.unwrap();
    assert_has(&message, "no client was attached for its detached_limit");
}

#[test]
fn run_and_exec_give_a_terminal_only_when_asked() {
    let cluster = Cluster::with_cpus(2, "");
    let mut quick = open(&cluster, "run --tty -- sh -c 'stty size; exit 4'");
    quick.expect("30 100");
    assert_eq!(quick.finish(), Some(4));
    let mut plain = open(&cluster, "run -- sh -c 'cat; tty'");
    plain.expect("not a tty");
    assert_eq!(plain.finish(), Some(1));
    assert_eq!(cluster.allot("run --tty -- seq 100000").lines().count(), 100_000);

    let id = cluster.submit("", "sh hold go");
    cluster.until_running(id, 1);
    let mut inside = open(&cluster, &format!("exec {id} --tty -- bash --norc"));
    inside.ask("stty size; echo $TERM-$ALLOT_JOB", &format!("30 100\r\nxterm-{id}"));
    cluster.open("go");
    assert_eq!(inside.finish(), Some(128 + 9), "it ends with its task");
    cluster.attempt(&format!("attach {id}")).failed(1, "succeeded");
}
