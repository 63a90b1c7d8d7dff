use allot_model::{JobSpec, YamlFile};

use super::*;
use crate::syntax::Origin;

fn read(directives: &[&str]) -> Result<(JobSpec, Vec<Remark>), Remark> {
    let lines: String = directives.iter().map(|line| format!("#SBATCH {line}\n")).collect();
    read_directives(&format!("#!/bin/bash\n{lines}true\n"), JobSpec::default())
}

#[track_caller]
fn check(directives: &[&str], expected: &str) {
    let expected = YamlFile::read("job", expected.as_bytes()).unwrap().jobs().unwrap();
    assert_eq!(read(directives).unwrap().0, expected[0]);
}

#[test]
fn a_bare_time_is_minutes_and_bare_memory_is_mebibytes() {
    for (written, meant) in [
        ("30", "30m"),
        ("10:01", "11m"),
        ("1-0", "1d"),
        ("0-01:00", "1h"),
        ("5-30:30:30", "6d6h31m"),
    ] {
        check(&[&format!("-t {written}")], &format!("time_limit: {meant}"));
    }
    check(&["--time=0"], "tasks: 1");
    for (written, meant) in [("64000", "64000Mi"), ("32Gb", "32Gi"), ("1K", "1Mi")] {
        check(&[&format!("--mem={written}")], &format!("resources: {{memory: {meant}}}"));
    }
}

#[test]
fn a_nodes_tasks_add_up_to_one_room() {
    check(
        &["-N2 --tasks-per-node 4 -c 3", "--gpus-per-task=a100:1", "--mem-per-cpu=1G"],
        "{tasks: 2, gang: true, first_only: true, max_per_node: 1,
          resources: {cpu: 12, gpu: 4, memory: 12Gi}, selector: {gpu-model: [A100, a100]}}",
    );
    check(&["--gres=gpu:4,nvme:2 --ntasks-per-gpu=1 -c2"], "resources: {cpu: 8, gpu: 4, nvme: 2}");
    check(
        &["-w a,b"],
        "{tasks: 2, gang: true, first_only: true, max_per_node: 1, only_nodes: [a, b]}",
    );
    check(&["--gres gpu"], "resources: {gpu: 1}");
}

#[test]
fn names_may_be_cut_short_and_the_last_repeat_wins() {
    check(
        &["--job 'a b'#c", "--no-reque", "-p x -p y"],
        "{name: a b, restart: false, partition: y}",
    );
    check(&["--no-requeue", "--requeue"], "restart: true");
}

#[test]
fn arrays_order_signals_and_files_are_carried_over() {
    check(
        &[
            "-J fit -a [0-32:2]%4 -o logs/%x-%A_%3a.out -e %j.err",
            "-d afterok:1:2,afternotok:3 -H --begin=now+2hours",
            "--signal=B:USR2@90 --mail-type=fail,BEGIN --exclusive -N1 -w n[08-10],m -x a[1-2]b[3,5]",
        ],
        "{name: fit, indexes: '0-32:2', max_running: 4, output: 'logs/{name}-{job}_{task:3}.out',
          errors: '{job}_{task}.err', after: [1, 2], after_failure: [3], held: true,
          not_before: 2h, warn_signal: USR2, warn_before: 90s, warn_to: main,
          notify: [started, failed], whole_node: true, only_nodes: [n08, n09, n10, m],
          avoid_nodes: [a1b3, a1b5, a2b3, a2b5]}",
    );
}

#[test]
fn what_would_change_the_job_is_refused_with_its_line() {
    for (directive, cause) in [
        ("--cpus=2", "could be"),
        ("--workdir=x", "has no --workdir"),
        ("stray", "is no option"),
        ("--mem=3.75G", "not an amount"),
        ("--mem=1G --mem-per-cpu=1G", "cannot go with --mem"),
        ("--gres=lscratch:100G", "a plain count"),
        ("-N2 -w a", "name them all"),
        ("--reservation=x", "cannot honour"),
        ("-d singleton", "afterok"),
        ("-J 'x", "quote"),
        ("-t", "needs a value"),
        ("-w n[1-99999999]", "more than"),
        ("-w n[1-200][1-200]", "more than"),
    ] {
        let fault = read(&["-J x", directive]).unwrap_err();
        assert!(
            fault.origin == Origin::Line(3) && fault.message.contains(cause),
            "{directive}: {fault}"
        );
    }
}

#[test]
fn nothing_is_passed_over_in_silence() {
    let script = "#SBATCH --qos=high\n  #SBATCH -c 2\n##SBATCH -c 3\ntrue\n#SBATCH -c 4\n";
    let (job, warnings) = read_directives(script, JobSpec::default()).unwrap();
    assert_eq!(job, JobSpec::default());
    assert_eq!(
        Vec::from_iter(warnings.into_iter().map(|it| it.origin)),
        [1, 2, 5].map(Origin::Line)
    );
    for directive in
        ["--mem=0", "--tmp=1G", "-N2 -G3", "--exclusive --mem-per-cpu=1", "--signal=2 -t 1"]
    {
        assert_eq!(read(&[directive]).unwrap().1.len(), 1, "{directive}");
    }
    assert!(read(&[&format!("-w n[{}1]", "0".repeat(70_000))]).is_ok());
}
