//! Each test has a control plane of its own. Its nodes are only objects: a bound pod stays until
//! the test removes it.

mod api;
mod cluster;
#[path = "../../../kube/src/scheduler/tests/device_objects.rs"]
pub(crate) mod device_objects;
#[path = "../end_to_end/harness/expect.rs"]
mod expect;
#[path = "../../../kube/src/scheduler/tests/objects.rs"]
pub(crate) mod objects;
#[path = "../../../kube/src/scheduler/tests/operators.rs"]
pub(crate) mod operators;
#[allow(dead_code)]
#[path = "../end_to_end/harness/process.rs"]
mod process;
mod release;

use std::process::Command;

use serde_json::{Value, json};

pub(crate) use api::path;
pub(crate) use cluster::Cluster;
pub(crate) use expect::{assert_has, eventually};
use objects::{Edit, object, pod};
pub(crate) use process::{Outcome, Process};
pub(crate) use release::Release;

pub(crate) const ALLOT: &str = env!("CARGO_BIN_EXE_allot");
pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A Job whose pods of one CPU are a gang. It fails with its first pod, unless that was disrupted.
pub(crate) fn gang_job(name: &str, size: usize) -> Value {
    let member = pod("", 1).in_gang(name, size).spec(json!({"restartPolicy": "Never"}));
    let ignore = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    object("batch/v1", "Job", name).within("default").spec(json!({
        "parallelism": size,
        "completions": size,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [ignore]},
        "template": {"metadata": {"labels": member["metadata"]["labels"]}, "spec": member["spec"]},
    }))
}

/// Its stdout.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    Process::start(command).finish().succeeded()
}
