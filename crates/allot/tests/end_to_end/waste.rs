//! Seeing who holds what without using it, from a real agent to the terminal.

#[path = "../agent/harness/stand_in.rs"]
mod stand_in;

use allot_model::JobState;
use serde_json::Value;

use self::stand_in::StandIn;
use crate::harness::{Cluster, Process, assert_has, eventually};

#[test]
fn use_shows_in_each_view_and_a_task_whose_gpus_stay_idle_is_ended() {
    let cluster = Cluster::new("queues: [{name: lab, max_gpu_idle_time: 2s}]");
    let folder = cluster.path("");
    let driver = StandIn(&folder);
    driver.set_gpus("gg");
    driver.set_use("gpu 0 100 2048");
    let mut agent = cluster.command(
        "agent --name n1 --allow-root --resources cpu=8,memory=64Gi --measure-every 100ms",
    );
    driver.show_to(&mut agent);
    let _agent = Process::start(&mut agent);

    let asked = "--queue lab --cpu 4 --memory 16Gi --gpu 2";
    let job = cluster.submit(&format!("--name train {asked}"), "sh hold trained");
    let show =
        |line: &str, part: &str| eventually(|| cluster.allot(line), |shown| shown.contains(part));
    let shown = show("job train", "1 of 2 now");
    assert_has(&shown, " of 16Gi now, ");
    assert_has(&shown, "2Gi of 159.3Gi now, ");
    show("top", " 1 of 2\n");
    show("jobs --wide", "▅  50%");
    show("nodes", "1 GPU held and idle");
    let gpu_time = || cluster.job(job).attempts[0].gpu_time.map(|time| time.milliseconds());
    eventually(gpu_time, |time| *time > Some(2500));
    cluster.open("trained");
    cluster.until(job, JobState::Succeeded);

    let shown = cluster.allot("job train");
    for enough in ["gpu=1", "cpu=1", "memory=256Mi"] {
        assert_has(&shown, &format!("advice      {enough} would have done"));
    }
    assert_has(&shown, " of 2 on average");
    assert_has(&shown, "on average; a full bar is 2Gi");
    let hours = cluster.json::<Value>("usage")[0]["measured_gpu_hours"].take();
    let part = hours["busy"].as_f64().unwrap() / hours["held"].as_f64().unwrap();
    assert!((0.3..0.7).contains(&part), "{hours}");
    assert_has(&cluster.allot("usage"), "GPU USED");

    driver.set_use("");
    let outcome = cluster.attempt(&format!("run {asked} -- sh hold never"));
    outcome.failed(143, "task 0 of job 2 was stopped because its GPUs were idle for 2s");
}
