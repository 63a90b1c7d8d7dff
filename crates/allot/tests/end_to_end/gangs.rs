//! Jobs whose tasks belong together.

use allot_model::JobState;

use crate::harness::{Cluster, Process, sorted_lines};

#[test]
fn a_gang_across_two_agents_starts_together_and_knows_its_peers() {
    let mut cluster = Cluster::new("");
    cluster.join("n0", "--resources cpu=1 --slots 1 --host n0.test");
    let script = "echo $RANK $WORLD_SIZE $MASTER_ADDR $ALLOT_HOSTS $MASTER_PORT > rank-$RANK";
    let gang = cluster.submit("--gang --tasks 2", script);
    // A later job has come and gone, so the gang had its chance to take half of what it needs.
    cluster.allot("run -- true");
    assert_eq!(cluster.job(gang).attempts, []);

    cluster.join("n1", "--resources cpu=1 --slots 1 --host n1.test");
    let attempts = cluster.until(gang, JobState::Succeeded).attempts;
    let (first, second) = (&attempts[0].node, &attempts[1].node);
    assert_ne!(first, second);
    assert_eq!(attempts[0].started, attempts[1].started);
    let port: u16 = cluster.read("rank-0").trim().rsplit(' ').next().unwrap().parse().unwrap();
    for rank in 0..2 {
        let expected = format!("{rank} 2 {first}.test {first}.test,{second}.test {port}\n");
        assert_eq!(cluster.read(&format!("rank-{rank}")), expected);
    }
}

#[test]
fn a_gang_restarts_together_when_one_task_fails() {
    let mut cluster = Cluster::new("");
    for node in ["n0", "n1"] {
        cluster.join(node, "--resources cpu=1 --slots 1");
    }
    let script = r#"echo "rank $RANK, attempt $ALLOT_ATTEMPT"
        case $RANK.$ALLOT_ATTEMPT in
          0.1) touch started; sh hold never;;
          1.1) sh hold started; exit 1;;
        esac"#;
    let gang = cluster.submit("--gang --tasks 2 --retries 1", script);

    let attempts = cluster.until(gang, JobState::Succeeded).attempts;
    assert_eq!(attempts[1].started, attempts[3].started);
    assert_eq!(
        sorted_lines(&cluster.allot(&format!("logs {gang}"))),
        ["rank 0, attempt 1", "rank 0, attempt 2", "rank 1, attempt 1", "rank 1, attempt 2"]
    );
}

#[test]
fn each_group_has_its_own_count_resources_and_command() {
    let mut cluster = Cluster::new("");
    cluster.join("small", "--resources cpu=1 --slots 2");
    cluster.join("large", "--resources cpu=4 --slots 2");
    let [job] = cluster.submit_file(
        "gang: true\n\
         command: [sh, -c, 'echo $RANK $ALLOT_GROUP $ALLOT_NODE']\n\
         groups:\n\
         - {name: worker, tasks: 2, resources: {cpu: 2}}\n\
         - {name: leader, command: [sh, -c, 'echo $RANK leads on $ALLOT_NODE']}",
    );
    cluster.until(job, JobState::Succeeded);
    let output = cluster.allot(&format!("logs {job}"));
    assert_eq!(sorted_lines(&output), ["0 worker large", "1 worker large", "2 leads on small"]);
}

#[test]
fn a_job_that_a_gang_submits_is_no_rank_of_it() {
    let cluster = Cluster::with_cpus(3, "{}");
    let submit = format!("[ $RANK = 0 ] || {} run --quiet -- env", env!("CARGO_BIN_EXE_allot"));
    let gang = cluster.submit("--gang --tasks 2", &submit);
    cluster.until(gang, JobState::Succeeded);
    let variables = cluster.allot(&format!("logs {gang}"));
    assert!(variables.contains("ALLOT_TASKS=1\n"), "{variables}");
    for name in ["RANK=", "WORLD_SIZE=", "MASTER_", "ALLOT_HOST"] {
        assert!(!variables.contains(name), "{variables}");
    }

    let mut outside = cluster.command("run -- printenv RANK");
    let outcome = Process::start(outside.env("RANK", "7")).finish();
    assert_eq!(outcome.succeeded(), "7\n");
}
