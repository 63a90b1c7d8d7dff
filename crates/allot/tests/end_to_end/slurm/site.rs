//! A site's own names.

use super::Slurm;

#[test]
fn a_sites_names_are_read_and_shown_in_place_of_allots() {
    let slurm = Slurm::new("queues: [{name: lab, queues: [{name: vision}]}, {name: default}]");
    slurm.allot("node set n2 --label gpu-model=A100 --label cpu=amd");
    slurm.write(
        "site.yaml",
        "cluster: hpc
accounts: {cv: lab.vision, '*': default}
partitions: {batch: default}
qos: {high: {priority: 5, time_limit: 1h}}
gpus: {ampere: [A100, A30]}
features: {rome: {cpu: amd}, skylake: {cpu: intel}}",
    );
    let script =
        "echo $SLURMD_NODENAME $SLURM_JOB_ACCOUNT $SLURM_JOB_PARTITION $SLURM_CLUSTER_NAME";
    let out = slurm.batch("-A cv -p batch -q high --gres=gpu:ampere:1 -C 'rome|skylake'", script);
    assert_eq!(out, "n2 cv batch hpc\n");
    let job = slurm.job(allot_model::JobId(1));
    assert_eq!((&*job.summary.queue, job.summary.priority), ("lab.vision", 5));
    assert_eq!(slurm.says("sacct -nXP -A cv -o partition,qos,timelimit"), "batch|high|01:00:00");
    assert_eq!(slurm.says("sinfo -hn n2 -o '%P %G %f'"), "batch* gpu:ampere:2 rome");
    assert_eq!(slurm.says("sacctmgr -nP show assoc format=account | xargs"), "default cv");
    assert_eq!(slurm.says("sbatch -H --parsable -M hpc -A any job.sh"), "2;hpc");
    slurm.try_out("sbatch -q low job.sh").failed(255, "no QOS `low`, only high");
    slurm.try_out("sbatch -C 'rome|ib' job.sh").failed(255, "values of one label");

    slurm.write("site.yaml", "acounts: {}");
    slurm.try_out("squeue").failed(1, "site.yaml:1:1");
}
