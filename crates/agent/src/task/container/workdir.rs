//! Keeps the runtime from making folders on the node for a task's `workdir`.

use std::path::{Component, Path, PathBuf};

use tokio::sync::oneshot;

use crate::cri::Sandbox;
use crate::task::user::User;
use crate::task::{Fault, Launch};

/// The runtime makes a working folder that is missing, as root. Within a mount that would be on the
/// node, so there the user must be able to reach it already.
pub(super) async fn check_workdir(
    launch: &Launch,
    sandbox: &Sandbox,
    user: &User,
) -> Result<(), Fault> {
    let Some(workdir) = &launch.start.workdir else { return Ok(()) };
    let inside = without_detours(workdir);
    let mounts = sandbox.options.mounts.iter();
    let within = mounts.filter_map(|mount| Some((mount, inside.strip_prefix(&mount.target).ok()?)));
    let Some((mount, rest)) = within.max_by_key(|(mount, _)| mount.target.len()) else {
        return Ok(());
    };
    let (on_node, user) = (Path::new(&mount.source).join(rest), user.clone());
    let (answer, looked) = oneshot::channel();
    // A link is left to the runtime, since it may lead elsewhere in the container.
    let look = move || user.act_in_this_thread().and_then(|()| on_node.symlink_metadata());
    std::thread::Builder::new().spawn(move || answer.send(look().map(drop)))?;
    looked.await?.map_err(|error| Fault::Job(format!("cannot enter the folder {workdir}: {error}")))
}

/// The runtime would also make the folders that a path leaves again by `..`.
pub(super) fn without_detours(path: &str) -> PathBuf {
    let mut direct = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir => _ = direct.pop(),
            part => direct.push(part),
        }
    }
    direct
}
