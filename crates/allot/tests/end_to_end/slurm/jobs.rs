//! What `sbatch` makes of its options, and how a job is shown and changed.

use super::Slurm;
use crate::harness::{User, assert_has};

#[test]
fn installing_changes_nothing_in_a_folder_that_has_a_real_slurm() {
    let user = User::new();
    user.write("squeue", "Slurm's own");
    user.attempt("slurm install .").failed(1, "squeue exists and is no link to allot");
    assert!(!user.path("sbatch").exists());
    assert_eq!(user.read("squeue"), "Slurm's own");
    for _ in 0..2 {
        assert_has(&user.attempt("slurm install bin").stderr, "are now allot");
    }
}

#[test]
fn a_flag_beats_a_variable_which_beats_a_directive_and_nothing_is_dropped_in_silence() {
    let slurm = Slurm::new("");
    slurm.write(
        "job.sh",
        "#!/bin/sh\r\n#SBATCH --job=line -t 10 --mem-per-cpu=1G --comment=line --hint=x\r\n\
         #PBS -l nodes=1:ppn=2,file=1gb\r\n",
    );
    let outcome =
        slurm.try_out("SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=20 sbatch -HQt30 --mem=64 job.sh");
    assert_has(&outcome.stderr, "sbatch: warning: line 2: --hint: allot has nothing like it");
    assert_has(&outcome.stderr, "line 3: #PBS -l file=1gb is ignored");
    assert_eq!(slurm.says("squeue -ho '%j %l %m %k %C'"), "variable 30:00 64M line 2");
    slurm.try_out("sbatch --licenses=matlab job.sh").failed(255, "--licenses: allot cannot honour");
    slurm.try_out("sbatch -A nobody job.sh").failed(1, "--account: unknown queue `nobody`");
}

#[test]
fn tasks_go_on_the_fewest_nodes_and_each_node_is_charged_only_its_own() {
    let slurm = Slurm::new("");
    let script =
        "echo $SLURM_JOB_NODELIST $SLURM_JOB_CPUS_PER_NODE $SLURM_MEM_PER_NODE ${RANK-none}";
    assert_eq!(slurm.batch("-n2 --mem=0 -w n2", script), "n2 2 4096 none\n");
    assert_eq!(slurm.batch("-n4 --mem=100", script), "n[1-2] 2(x2) 100 none\n");
    let job = slurm.sbatch("-n3 --mem-per-cpu=100", "sh hold go");
    slurm.until_it_says("sinfo -ho %C", "3/1/0/4");
    assert_eq!(slurm.says(&format!("squeue -hj {job} -O tres-alloc:")), "cpu=3,mem=300M,node=2");
}

#[test]
fn a_job_finds_the_commands_on_a_node_that_lacks_them_and_may_submit_and_look_around() {
    let slurm = Slurm::new("");
    let other = slurm.sbatch("--hold -J other", "true");
    let script = "
        unset ALLOT_HOME
        sinfo -ho %D | paste -sd+ | xargs -I@ bash -c 'echo $((@))'
        squeue -ho %j -t PD
        scancel $1 || echo refused
        sbatch -QW -o child --wrap 'echo ${SLURM_NTASKS-unset} ${KEPT}'
        scancel $SLURM_JOB_ID; sh hold never";
    slurm.write("job.sh", &format!("#!/bin/bash\n{script}"));
    let job = slurm.says(&format!(
        "KEPT=yes PATH=/usr/bin:/bin bin/sbatch --parsable -n1 -o out -e err job.sh {other}"
    ));
    slurm.until_it_says(&format!("sacct -nXP -j {job} -o state | cut -c-12"), "CANCELLED by");
    assert_eq!(
        (&*slurm.read("out"), &*slurm.read("child")),
        ("2\nother\nrefused\n", "unset yes\n")
    );
}

#[test]
fn where_jobs_may_not_submit_they_still_run_their_steps() {
    let slurm = Slurm::new("allow_may_submit: false");
    let script =
        "unset ALLOT_HOME; srun printenv SLURM_NODEID | sort; sbatch --wrap true || echo no";
    assert_eq!(slurm.batch("-N2", script), "0\n1\nno\n");
}

#[test]
fn an_update_outlasts_the_server() {
    let mut slurm = Slurm::new("");
    let job = slurm.sbatch("--begin=now+1day -t 10 -o out", "echo ran");
    slurm.says(&format!("scontrol update jobid={job} name=new comment='a b' timelimit+=5 nice=3"));
    slurm.crash_and_restart_server();
    assert_eq!(slurm.says("squeue -hn new -o '%k|%l|%y|%r'"), "a b|15:00|3|BeginTime");
    slurm.says(&format!("scontrol update jobid={job} starttime=now"));
    assert_eq!(slurm.until_written("out"), "ran\n");
}

#[test]
fn a_drained_node_is_shown_with_its_reason_and_text_stays_text() {
    let slurm = Slurm::new("");
    slurm.says("scontrol update nodename=n2 state=drain reason='bad DIMM'");
    assert_eq!(
        slurm.says("sinfo -ho '%N %t %E %G'"),
        "n2 drain bad DIMM gpu:2\nn1 idle none gpu:2"
    );
    slurm.says("scontrol update nodename=n[1-2] state=resume");
    assert_eq!(slurm.says("sinfo -ho '%N %t'"), "n[1-2] idle");
    let job = slurm.sbatch(r"-H --comment=$'a\n\e[2Jb'", "true");
    for line in ["squeue -ho %k".to_owned(), format!("scontrol show job {job}")] {
        assert_has(&slurm.says(&line), r"a\n\u{1b}[2Jb");
    }
}

#[test]
fn a_job_of_allots_own_is_listed_and_can_be_cancelled() {
    let slurm = Slurm::new("");
    let job = slurm.submit("--tasks 6 --name own", "sh hold go");
    slurm.until_running(job, 4);
    slurm.says("scancel -t PD -n own");
    assert_eq!(slurm.says("squeue -ho %i | xargs"), "1_0 1_1 1_2 1_3");
    slurm.open("go");
    slurm.until_it_says(
        "sacct -nXP -o jobid,state | cut -c-16 | tail -2",
        "1_3|COMPLETED\n1_[4-5]|CANCELLE",
    );
}

#[test]
fn a_filter_that_is_empty_or_has_a_comma_cancels_no_other_job() {
    let slurm = Slurm::new("");
    for name in ["a", "b", "a,b"] {
        slurm.sbatch(&format!("--hold -J {name}"), "true");
    }
    for flag in ["--name", "--user", "--partition", "--account"] {
        slurm.try_out(&format!("scancel {flag} \"$UNSET\"")).failed(1, "is empty");
    }
    slurm.says("scancel -n a,b");
    assert_eq!(slurm.says("squeue -ho %j"), "a\nb");
}

#[test]
fn a_job_that_may_not_be_requeued_keeps_running() {
    let slurm = Slurm::new("");
    let job = slurm.sbatch("--no-requeue -o out", "echo begun; sh hold go");
    slurm.until_written("out");
    slurm.try_out(&format!("scontrol requeue {job}")).failed(1, "disabled for job");
    slurm.open("go");
    slurm.until_states(&job, "COMPLETED");
}

#[test]
fn a_range_of_nodes_takes_the_most_that_are_free_and_too_many_tasks_wait_for_more_nodes() {
    let slurm = Slurm::new("");
    assert_eq!(slurm.batch("-N1-4", "echo $SLURM_NNODES"), "2\n");
    let wide = slurm.sbatch("--hold -n6", "true");
    assert_eq!(slurm.says(&format!("squeue -ho %D -j {wide}")), "3");
}

#[test]
fn a_listing_is_the_same_whether_or_not_it_needs_what_the_jobs_asked_for() {
    let slurm = Slurm::new("");
    slurm.write("site.yaml", "partitions: {batch: default}");
    slurm.sbatch("-p default -t 5 -o out", "echo begun; sh hold go");
    slurm.until_written("out");
    for options in
        ["", "-p batch --nice=3 -t 1", "-a 0", "-a 1-5%2", "-N2", "-N2 -a 1-2", "-n2 -N1"]
    {
        slurm.sbatch(&format!("--hold {options}"), "true");
    }
    slurm.says("scontrol update job 1 TimeLimit=7; scontrol update job 3 TimeLimit=9");
    slurm.allot("submit --held --tasks 3 -- true");
    // Over a page of them, so that several threads read the answer.
    slurm.write("many.yaml", &"- {command: [x], held: true}\n".repeat(1500));
    slurm.allot("submit --file many.yaml");
    let format = "%i,%A,%F,%K,%j,%u,%U,%g,%G,%P,%t,%T,%r,%R,%N,%B,%D,%l,%e,%V,%p,%Q,%y";
    let brief = slurm.says(&format!("squeue -ho {format}"));
    assert_eq!(brief.lines().count(), 1510);
    assert_eq!(brief, slurm.says(&format!("squeue -ho '{format}|%Z' | cut -d'|' -f1")));
    assert_eq!(slurm.says("squeue -hu nobody; squeue -h --me | wc -l"), "1510");
    slurm.says("scancel --me");
    slurm.until_it_says("squeue -h", "");
}
