//! Arrays, the ids of their elements, and what may wait for those.

use super::Slurm;

#[test]
fn an_element_has_an_id_that_no_job_gets_and_is_known_by_it() {
    let mut slurm = Slurm::new("");
    let array = slurm.sbatch("-a 0,7 -o %A-%3a-%j", "echo $SLURM_JOB_ID; sh hold go");
    assert_eq!([slurm.until_written("1-000-2"), slurm.until_written("1-007-9")], ["2\n", "9\n"]);
    slurm.crash_and_restart_server();
    assert_eq!(slurm.sbatch("--hold", "true"), "10");
    slurm.try_out("squeue -j 5").failed(1, "Invalid job id");
    assert_eq!(slurm.says("squeue -ho '%i %A' -j 9"), "1_7 9");
    slurm.says("scancel 2");
    slurm.until_it_says("squeue -ho %i -j 1", "1_7");
    slurm.open("go");
    slurm.until_it_says(
        &format!("sacct -nXP -j {array} -o state | cut -c-9 | xargs"),
        "CANCELLED COMPLETED",
    );
}

#[test]
fn every_element_of_a_large_array_of_short_tasks_is_accounted_for_at_all_times() {
    let slurm = Slurm::new("");
    let array = slurm.sbatch("-a 1-150 -o /dev/null", "((SLURM_ARRAY_TASK_ID % 50)) || srun false");
    let states = format!("sacct -nXP --array -j {array} -o state | sort | uniq -c | xargs");
    let is_done = |said: &String| {
        let counts = said.split(' ').filter_map(|word| word.parse::<u32>().ok());
        assert!(counts.sum::<u32>() == 150 && !said.contains("CANCELLED"), "{said}");
        said == "147 COMPLETED 3 FAILED"
    };
    crate::harness::eventually(|| slurm.says(&states), is_done);
    let steps = slurm.says(&format!("sacct -nP -j {array}_100 -o jobid,exitcode"));
    assert_eq!(steps, "1_100|1:0\n1_100.batch|1:0\n1_100.0|1:0");
}

#[test]
fn elements_of_several_nodes_are_one_array_to_the_user() {
    let slurm = Slurm::new("");
    let script = "srun printenv SLURM_ARRAY_JOB_ID SLURM_ARRAY_TASK_ID | xargs";
    slurm.sbatch("--hold", "true");
    let array = slurm.sbatch("-N2 -a 3-5 --hold -o %A_%a", script);
    slurm.says(&format!("scancel {array}_4"));
    let last = slurm.sbatch(&format!("-d afterany:{array} -o last"), "ls 2_*");
    assert_eq!(slurm.says(&format!("squeue -ho '%i %D' -j {array}")), "2_3 2\n2_5 2");
    slurm.says(&format!("scontrol release {array}_3,{array}_5"));
    slurm.until_states(&last, "COMPLETED");
    assert_eq!([slurm.read("last"), slurm.read("2_5")], ["2_3\n2_5\n", "2 5 2 5\n"]);
    slurm.try_out("sbatch -N2 -a 1-5%2 job.sh").failed(255, "cannot cap");
}

#[test]
fn a_job_that_follows_an_element_runs_only_if_that_ended_as_it_asks() {
    let slurm = Slurm::new("");
    let array = slurm.sbatch("-a 1-3 --hold", "((SLURM_ARRAY_TASK_ID != 2))");
    let followers = [
        (format!("-a 1-3 -d aftercorr:{array}"), "COMPLETED CANCELLED COMPLETED"),
        (format!("-d afterok:{array}_1"), "COMPLETED"),
        (format!("-d afterok:{array}_2"), "CANCELLED"),
        (format!("-d afternotok:{array}_2"), "COMPLETED"),
    ];
    let script = "echo >> ran";
    let followers = followers.map(|(options, states)| (slurm.sbatch(&options, script), states));
    slurm.says(&format!("scontrol release {array}"));
    for (job, states) in followers {
        slurm.until_it_says(&format!("sacct -nXP -j {job} -o state | cut -c-9 | xargs"), states);
    }
    assert_eq!(slurm.read("ran").len(), 4);
}

#[test]
fn one_failed_element_of_several_nodes_is_enough_for_a_job_that_awaits_failure() {
    let slurm = Slurm::new("");
    let array = slurm.sbatch("-N2 -a 1-2 --hold", "exit $((SLURM_ARRAY_TASK_ID - 1))");
    let rescue = slurm.sbatch(&format!("-d afternotok:{array}"), "true");
    slurm.says(&format!("scontrol release {array}"));
    slurm.until_states(&rescue, "COMPLETED");
}
