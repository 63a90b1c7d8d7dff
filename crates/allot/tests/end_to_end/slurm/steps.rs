//! `srun` and `salloc`.

use nix::sys::signal::Signal;

use super::Slurm;
use crate::harness::{Process, Terminal, assert_has, eventually};

#[test]
fn a_step_outlives_the_server_and_an_agent_and_loses_no_output() {
    let mut slurm = Slurm::new("");
    let task = "echo >> began; sh hold go; seq 50000; echo >> printed; sh hold on; exit 3";
    let job = slurm.sbatch("-N2 -o out -e err", &format!("srun -l sh -c '{task}'"));
    eventually(|| slurm.read("began"), |began| began.len() == 2);
    slurm.kill_server();
    slurm.open("go");
    eventually(|| slurm.read("printed"), |printed| printed.len() == 2);
    slurm.restart_server();
    slurm.kill_last_agent();
    slurm.join("n2", Slurm::NODE);
    slurm.open("on");
    slurm.until_states(&job, "FAILED");
    for label in ["0: ", "1: "] {
        let out = slurm.read("out");
        let numbers = out.lines().filter_map(|line| line.strip_prefix(label)?.parse::<u32>().ok());
        assert!(numbers.eq(1..=50_000), "{}", slurm.read("err"));
    }
    assert_has(&slurm.read("err"), "srun: error: n2: task 1: Exited with exit code 3");
    assert_eq!(slurm.says(&format!("sacct -nP -j {job}.0 -o exitcode,nodelist")), "3:0|n[1-2]");
}

#[test]
fn stdin_reaches_every_task_whole_and_one_that_ignores_it_holds_nothing_up() {
    let slurm = Slurm::new("");
    let said =
        slurm.says("head -c 3000000 /dev/urandom | tee data | srun -N2 -n3 cksum; cksum <data");
    assert_eq!(said.lines().count(), 4);
    assert!(said.lines().all(|line| Some(line) == said.lines().last()), "{said}");
    slurm.says("yes | srun -N2 true");
    assert_eq!(slurm.says("srun -N2 yes | head -1; echo ${PIPESTATUS[0]}"), "y\n141");
    slurm.try_out("srun echo full >/dev/full").failed(1, "No space left");
    assert_eq!(slurm.says("squeue -h"), "");
}

#[test]
fn steps_side_by_side_share_no_gpu_and_wait_for_each_other() {
    let slurm = Slurm::new("");
    let script = r#"
        export CUDA_VISIBLE_DEVICES=9
        step='echo $SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES >> seen; sh hold go'
        for _ in 1 2 3 4 5; do srun -N1 -n1 --exact --gres=gpu:1 sh -c "$step" & done
        until grep -q 'temporarily disabled' err && [ $(wc -l <seen) = 4 ]; do sleep 0.05; done
        sort seen; touch go; wait; wc -l <seen
        srun -l -n4 --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort | xargs"#;
    let out = slurm.batch("-N2 -n4 --gpus-per-node=2", script);
    assert_eq!(out, "n1:0\nn1:1\nn2:0\nn2:1\n5\n0: 0 1: 1 2: 0 3: 1\n");
}

#[test]
fn a_step_has_its_sruns_limits_and_functions_and_ends_with_it() {
    let slurm = Slurm::new("");
    let script = r#"
        ulimit -Ss 4321; umask 027; module() { echo loaded; }; export -f module
        srun -n1 -w n2 bash -c 'ulimit -s; umask; module'
        srun -n1 sh -c 'echo $$ > id; exec sh hold never' &
        until [ -s id ]; do sleep 0.05; done
        kill -KILL $!
        srun -N2 echo free
        while kill -0 $(cat id); do sleep 0.05; done"#;
    assert_eq!(slurm.batch("-N2", script), "4321\n0027\nloaded\nfree\nfree\n");
}

#[test]
fn tasks_on_different_nodes_exchange_what_they_have_put_and_an_abort_ends_them_all() {
    let slurm = Slurm::new("");
    slurm.write(
        "rank",
        r#"ask() { echo "cmd=$*" >&$PMI_FD; read -r -u $PMI_FD answer; }
        ask init pmi_version=1 pmi_subversion=1
        ask put kvsname=x key=of$PMI_RANK value=$SLURMD_NODENAME
        ask barrier_in
        for key in of$(((PMI_RANK + 1) % PMI_SIZE)) PMI_process_mapping; do
            ask get kvsname=x key=$key; printf '%s ' "${answer##*=}"
        done; echo
        ask barrier_in
        ((PMI_RANK != 3)) || { until [ $(wc -l <out) = 4 ]; do sleep 0.05; done; ask abort exitcode=7; }
        sh hold never"#,
    );
    assert_eq!(slurm.try_out("srun -l -N2 -n4 bash rank >out").status, Some(7));
    let expected = ["0: n1", "1: n2", "2: n2", "3: n1"].map(|it| format!("{it} (vector,(0,2,2)) "));
    assert_eq!(crate::harness::sorted_lines(&slurm.read("out")), expected);
}

#[test]
fn a_terminal_has_its_size_and_keys() {
    let slurm = Slurm::new("");
    let mut shell = Terminal::start(&mut slurm.shell("exec srun --pty -w n2 sh"));
    shell.ask("stty size; echo on-$SLURMD_NODENAME", "30 100\r\non-n2");
    shell.resize(41, 111);
    shell.ask("until [ \"$(stty size)\" != '30 100' ]; do :; done; stty size", "41 111");
    shell.ask("sh -c 'echo $((6 * 7)); exec sleep 600'", "42\r\n");
    shell.press("\x03");
    shell.ask("echo status $?", "status 130");
    shell.press("exit 3\r");
    assert_eq!(shell.finish(), Some(3));
    assert_eq!(slurm.says("sacct -nXP -o state,exitcode"), "FAILED|3:0");
}

#[test]
fn an_srun_that_waits_says_why_and_takes_its_job_with_it() {
    let slurm = Slurm::new("");
    slurm.says("salloc --no-shell -N2 --exclusive");
    let waiting = Process::start(&mut slurm.shell("exec srun true"));
    eventually(|| waiting.stderr(), |said| said.lines().count() == 2);
    assert_has(&waiting.stderr(), "srun: job 2 queued and waiting for resources");
    waiting.signal(Signal::SIGINT);
    waiting.finish().failed(1, "Job allocation 2 has been revoked");
    slurm.try_out("srun -I true").failed(1, "Requested nodes are busy");
    assert_eq!(
        slurm.says("squeue -ho %i; srun --jobid=1 -w n2 -n1 printenv SLURMD_NODENAME"),
        "1\nn2"
    );
}

#[test]
fn a_dead_task_is_reported_while_the_others_still_run() {
    let slurm = Slurm::new("");
    let job =
        slurm.sbatch("-N1 -n2 -o out", "srun sh -c '[ $SLURM_PROCID = 1 ] && exit 3; sh hold go'");
    eventually(|| slurm.read("out"), |out| out.contains("task 1: Exited with exit code 3"));
    slurm.open("go");
    slurm.until_states(&job, "FAILED");
}

#[test]
fn tasks_may_save_their_work_when_anothers_failure_ends_them() {
    let slurm = Slurm::new("");
    let script = "[ $SLURM_PROCID = 1 ] && sh hold ready && exit 3
        trap 'echo saved; exit 0' TERM; touch ready; while sleep 0.1; do :; done";
    slurm.write("task", script);
    let out = slurm.batch("-N2", "srun -K sh task; echo $?");
    assert_eq!(out, "saved\n3\n");
}
