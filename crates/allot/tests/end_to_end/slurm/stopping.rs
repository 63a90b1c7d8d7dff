//! Who gets which signal when a job is evicted, warned or cancelled.

use super::Slurm;
use crate::harness::{assert_has, eventually, sorted_lines};

const QUEUES: &str = "{scheduling: {preemption_delay: 0s, grace_period: 5m},
    queues: [{name: owner, guaranteed: {cpu: 4}}, {name: default}]}";

/// Notes each signal under its first argument, and ends on it.
fn write_listener(slurm: &Slurm) {
    let script = r#"for name in USR2 TERM; do trap "echo $1 $name >> got; exit" $name; done
        echo >> ready; while [ -e hold ]; do sleep 0.1 & wait; done"#;
    slurm.write("listen", script);
}

#[test]
fn an_eviction_sends_the_jobs_own_signal_to_its_steps_and_a_cancel_does_not() {
    let slurm = Slurm::new(QUEUES);
    write_listener(&slurm);
    let script =
        "trap 'echo script USR2 >> got' USR2; echo ${SLURM_RESTART_COUNT-0}; srun sh listen step";
    let job = slurm.sbatch("-N2 -c2 --signal=USR2@60 --open-mode=append -o out -e err", script);
    eventually(|| slurm.read("ready"), |ready| ready.len() == 2);
    slurm.says("srun -A owner -N2 -c2 true");
    // The script has exited with 0, and runs again all the same.
    eventually(|| slurm.read("ready"), |ready| ready.len() == 4);
    assert_eq!([slurm.read("got"), slurm.read("out")], ["step USR2\nstep USR2\n", "0\n1\n"]);
    assert_has(&slurm.read("err"), "was evicted");
    assert_eq!(slurm.says(&format!("sacct -nXPD -j {job} -o state | xargs")), "PREEMPTED RUNNING");

    slurm.says(&format!("scancel {job}"));
    slurm.until_it_says("squeue -h", "");
    assert_eq!(sorted_lines(&slurm.read("got"))[..2], ["step TERM", "step TERM"]);
    assert_eq!(slurm.read("got").lines().count(), 4);
}

#[test]
fn an_evicted_script_with_no_step_to_warn_is_stopped_at_once() {
    let slurm = Slurm::new(QUEUES);
    write_listener(&slurm);
    let job = slurm.sbatch("-c2 -w n1 --signal=USR2 --no-requeue", "exec sh listen script");
    slurm.until_written("ready");
    slurm.says("srun -A owner -w n1 -c2 true");
    assert_eq!(slurm.read("got"), "script TERM\n");
    slurm.until_states(&job, "PREEMPTED");
}

#[test]
fn a_cancelled_job_is_listed_until_its_steps_have_saved_their_work() {
    let slurm = Slurm::new(QUEUES);
    slurm
        .write("save", "trap 'sh hold saved; echo saved; exit' TERM; echo >> ready; sh hold never");
    let job = slurm.sbatch("-N2 -o out -e err", "srun sh -c 'sh save; true'");
    eventually(|| slurm.read("ready"), |ready| ready.len() == 2);
    slurm.says(&format!("scancel {job}"));
    assert_eq!(slurm.says("squeue -ho %t"), "CG");
    slurm.open("saved");
    slurm.until_it_says("squeue -h", "");
    assert_eq!(slurm.read("out"), "saved\nsaved\n");
}

#[test]
fn one_step_can_be_signalled_and_the_script_goes_on() {
    let slurm = Slurm::new("");
    write_listener(&slurm);
    let script = "srun --overlap sh listen first & until [ -s ready ]; do sleep 0.05; done
        srun --overlap sh listen second; echo $?; wait";
    let job = slurm.sbatch("-N2 -o out -e err", script);
    eventually(|| slurm.read("ready"), |ready| ready.len() == 4);
    slurm.says(&format!("scancel {job}.1"));
    assert_eq!(slurm.until_written("out"), "137\n");
    slurm.says(&format!("scancel -s USR2 {job}.0"));
    slurm.until_states(&job, "COMPLETED");
    assert_eq!(slurm.read("got"), "first USR2\nfirst USR2\n");
}

#[test]
fn a_signal_for_the_whole_job_reaches_each_task_once() {
    let slurm = Slurm::new("");
    let script = "trap 'echo USR1 >> got' USR1; trap 'exit' USR2; echo >> ready
        while :; do sleep 0.1 & wait; done";
    slurm.write("count", script);
    let job = slurm.sbatch("-N2", "trap : USR1 USR2; srun sh count & until wait; do :; done");
    eventually(|| slurm.read("ready"), |ready| ready.len() == 2);
    slurm.says(&format!("scancel --full -s USR1 {job}"));
    eventually(|| slurm.read("got"), |got| got.lines().count() >= 2);
    slurm.says(&format!("scancel -s USR2 {job}"));
    slurm.until_states(&job, "COMPLETED");
    assert_eq!(slurm.read("got"), "USR1\nUSR1\n");
}
