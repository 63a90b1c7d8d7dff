//! When and where a task runs again, and which nodes a job keeps off.

use allot_engine::{Input, Outcome};
use allot_model::{Capabilities, Capability, ReasonCode};
use serde_json::json;

use crate::cluster::{Cluster, NOTHING};

#[test]
fn a_task_that_backs_off_holds_up_no_other_task_of_its_job() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 1}));
    cluster.submit("sweep", json!({"tasks": 2, "retries": 1}));
    cluster.fail("sweep", 0, "n0", "10s");
    assert_eq!(cluster.events(), ["failed sweep/0 n0", "started sweep/1 n0"]);
    cluster.end("sweep", 1, Outcome::Succeeded);
    cluster.wait("9s");
    assert_eq!(cluster.events(), ["finished sweep/1 n0"]);
    assert_eq!(cluster.why("sweep").reasons[0].remedy, "it is tried again in 1s");
    cluster.wait("1s");
    assert_eq!(cluster.events(), ["started sweep/0 n0"]);
}

#[test]
fn a_retry_goes_to_every_other_node_before_it_goes_back() {
    let mut cluster = Cluster::new(json!({}), 3, json!({"cpu": 4}));
    cluster.submit("job", json!({"retries": 9}));
    for (failed_on, next) in [("n0", "n1"), ("n1", "n2"), ("n2", "n0")] {
        cluster.fail("job", 0, failed_on, "0s");
        assert_eq!(cluster.events()[1], format!("started job/0 {next}"));
    }
}

#[test]
fn a_retry_takes_the_same_node_if_no_other_has_room() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 1}));
    cluster.submit("job", json!({"retries": 1}));
    cluster.submit("other", json!({}));
    cluster.fail("job", 0, "n0", "0s");
    assert_eq!(cluster.events()[1], "started job/0 n0");
}

#[test]
fn a_gang_backs_off_whole() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 2}));
    cluster.submit("gang", json!({"tasks": 2, "gang": true, "retries": 1}));
    cluster.fail("gang", 1, "n0", "5s");
    cluster.end("gang", 0, Outcome::Stopped);
    assert_eq!(cluster.events(), ["failed gang/1 n0", "stop gang/0", "lost gang/0 n0"]);
    cluster.wait("5s");
    assert_eq!(cluster.events(), ["started gang/0 n1", "started gang/1 n1"]);
}

#[test]
fn a_task_that_is_scaled_away_while_it_backs_off_stays_away() {
    let mut cluster = Cluster::new(json!({}), 1, json!({"cpu": 2}));
    cluster.submit("job", json!({"tasks": 2, "retries": 1}));
    cluster.fail("job", 1, "n0", "5s");
    cluster.tell(Input::Scale { job: cluster.id("job"), tasks: 1 });
    cluster.wait("5s");
    cluster.end("job", 0, Outcome::Succeeded);
    assert_eq!(cluster.events(), ["failed job/1 n0", "finished job/0 n0", "succeeded job"]);
}

#[test]
fn a_job_keeps_off_a_node_until_it_is_told_otherwise() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 1}));
    cluster.submit("sweep", json!({"tasks": 3}));
    let job = cluster.id("sweep");
    cluster.tell(Input::Avoid { job, nodes: vec!["n0".into()] });
    cluster.events();
    cluster.end("sweep", 0, Outcome::Lost);
    assert_eq!(cluster.events(), ["lost sweep/0 n0"]);
    let funnel = cluster.why("sweep").funnel.unwrap();
    assert_eq!(funnel, "2 nodes: 1 where it could not start, 1 without 1 cpu free");

    assert!(cluster.engine.fits_without(job, vec!["n1".into()]));
    assert!(!cluster.engine.fits_without(job, vec!["n1".into(), "n0".into()]));
    cluster.tell(Input::Avoid { job, nodes: Vec::new() });
    assert_eq!(cluster.events(), ["started sweep/0 n0"]);
}

#[test]
fn a_job_goes_only_to_a_node_that_can_do_what_it_asks() {
    let mut cluster = Cluster::new(json!({}), 2, json!({"cpu": 1}));
    cluster.submit("boxed", json!({"image": "busybox"}));
    assert_eq!(cluster.events(), NOTHING);
    assert_eq!(cluster.code("boxed"), ReasonCode::NoMatchingNode);
    assert_eq!(cluster.why("boxed").funnel.unwrap(), "2 nodes: 2 without support for containers");
    let capabilities = Capabilities::NONE.with(Capability::Containers);
    cluster.tell(Input::NodeCapabilities { node: "n1", capabilities });
    assert_eq!(cluster.events(), ["started boxed/0 n1"]);
}
