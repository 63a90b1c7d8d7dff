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

pub(crate) use api::path;
pub(crate) use cluster::Cluster;
pub(crate) use expect::{assert_has, eventually};
pub(crate) use process::Process;
pub(crate) use release::Release;

pub(crate) const ALLOT: &str = env!("CARGO_BIN_EXE_allot");
pub(crate) const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Its stdout.
#[track_caller]
pub(crate) fn run(command: &mut Command) -> String {
    Process::start(command).finish().succeeded()
}
