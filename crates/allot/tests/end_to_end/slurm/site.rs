//! A site's own names.

use allot_model::api::Identity;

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

#[test]
fn under_an_imported_configuration_scripts_keep_their_accounts_and_partitions() {
    let slurm = Slurm::new("{}");
    let me = slurm.json::<Identity>("whoami").user;
    slurm.write(
        "slurm.conf",
        "PartitionName=batch Nodes=n1 Default=YES\nPartitionName=gpu Nodes=n2",
    );
    let accounts = format!(
        "Parent - root\nAccount - lab\nParent - lab\nAccount - vision\nUser - {me}\n\
         Parent - vision\nUser - {me}:DefaultAccount=vision"
    );
    slurm.write("hpc.cfg", &accounts);
    slurm.write("ours.yaml", &slurm.allot("config import slurm.conf hpc.cfg"));
    for line in
        ["config apply ours.yaml", "node set n1 --partition batch", "node set n2 --partition gpu"]
    {
        slurm.allot(line);
    }
    let cases = [
        ("", "n1", "lab.vision"),
        ("-A lab", "n1", "lab.lab"),
        ("-A vision -p gpu", "n2", "lab.vision"),
    ];
    for (id, (options, node, queue)) in (1..).zip(cases) {
        assert_eq!(slurm.batch(options, "echo $SLURMD_NODENAME").trim(), node, "{options}");
        assert_eq!(&*slurm.job(allot_model::JobId(id)).summary.queue, queue, "{options}");
    }
}
