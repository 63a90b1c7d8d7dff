//! Arrays of tasks that are short enough to be granted in ranges.

use std::collections::BTreeSet;

use allot_model::JobState;

use crate::harness::{Cluster, eventually};

/// Tasks of one range have the same scratch folder.
const NOTE: &str = r#"echo "$ALLOT_JOB $ALLOT_TASK $ALLOT_SCRATCH" >> ran"#;

fn column(cluster: &Cluster, index: usize) -> Vec<String> {
    cluster.read("ran").lines().map(|line| line.split(' ').nth(index).unwrap().to_owned()).collect()
}

#[test]
fn each_task_runs_once_with_its_own_output_and_status_across_a_restart_of_the_server() {
    let mut cluster = Cluster::with_cpus(2, "");
    let script = format!("{NOTE}; echo $ALLOT_TASK; [ $ALLOT_TASK != 450 ]");
    let id = cluster.submit("--tasks 600", &script);
    eventually(|| cluster.read("ran").lines().count(), |count| *count > 100);
    cluster.kill_server();
    cluster.restart_server();
    let summary = cluster.until(id, JobState::Failed).summary;
    assert_eq!((summary.counts.succeeded, summary.counts.failed), (599, 1));
    assert_eq!(summary.message.unwrap(), "task 450 exited with status 1");

    let tasks = column(&cluster, 1);
    assert_eq!((tasks.len(), BTreeSet::from_iter(&tasks).len()), (600, 600));
    assert!(BTreeSet::from_iter(column(&cluster, 2)).len() < 300, "there were few ranges");
    let printed = String::from_iter((0..600).map(|task| format!("{task}\n")));
    assert_eq!(cluster.allot(&format!("logs {id}")), printed);
}

#[test]
fn two_busy_queues_share_by_their_weights_and_a_cancel_leaves_nothing_running() {
    let config = "queues: [{name: heavy, weight: 3}, {name: light, weight: 1}]";
    let cluster = Cluster::with_cpus(4, config);
    let ids = ["heavy", "light"]
        .map(|queue| cluster.submit(&format!("--tasks 1000000 --queue {queue}"), NOTE));
    let has_both = |jobs: &Vec<String>| jobs.contains(&ids[1].to_string());
    let before = eventually(|| column(&cluster, 0), has_both).len();
    // The light queue's ranges are as long as the other's only once it has been seen for a while.
    let jobs = eventually(|| column(&cluster, 0), |jobs| jobs.len() > before + 3000);
    let light = jobs[before + 1000..before + 3000].iter().filter(|job| **job == ids[1].to_string());
    let light = light.count();
    assert!((200..800).contains(&light), "{light} of 2000, where a quarter is fair");

    for id in ids {
        cluster.allot(&format!("cancel {id}"));
        assert_eq!(cluster.until(id, JobState::Cancelled).summary.counts.running, 0);
    }
}
