//! The agent's own work in the runtime: it readies slots' sandboxes, and has old images removed.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::images::{Shelf, remove_old_images};
use super::{ContainerFinding, Runtime, Sandbox, examine_containers, kernel};
use crate::ContainerOptions;
use crate::folder::Folder;

pub(crate) struct Steward {
    /// The node's, which marks its sandboxes.
    identity: String,
    logs: PathBuf,
    options: ContainerOptions,
    runtime: Runtime,
    /// The slots below this number keep a sandbox. In the others, each attempt makes its own.
    warm_slots: u32,
    _removal: JoinSet<()>,
}

impl Steward {
    pub(crate) fn start(mut options: ContainerOptions, folder: &Folder) -> Result<Self> {
        // Keepers work in another folder.
        options.socket = absolute(&options.socket)?;
        options.registry_auth = options.registry_auth.map(absolute).transpose()?;
        let runtime = Runtime::at(&options.socket).context("--cri")?;
        let warm_slots = options.warm_sandboxes.unwrap_or_else(|| warm(kernel::inotify_limit()));
        let (identity, logs) = (folder.identity.clone(), folder.containers());
        let (shelf, mut removal) = (Shelf::beside(&logs), JoinSet::new());
        removal.spawn(remove_old_images(runtime.clone(), shelf, options.clone()));
        Ok(Self { identity, logs, options, runtime, warm_slots, _removal: removal })
    }

    pub(crate) async fn check(&self) -> Result<()> {
        self.runtime.version(&self.options.socket).await.map(drop)
    }

    pub(crate) async fn log_findings(&self) {
        for finding in examine_containers(&self.options).await {
            match finding {
                ContainerFinding::Fact(fact) => info!(fact, "this node runs containers"),
                ContainerFinding::Problem { problem, mend } => {
                    warn!(problem, mend, "containers may not work as they should");
                }
            }
        }
    }

    /// The runtime is asked anew each time, since it may have restarted with another cgroup driver.
    pub(crate) async fn prepare(&self, slot: u32) -> Result<Sandbox> {
        let profile = self.runtime.profile(&self.options.socket).await?;
        let cgroup_parent = profile.cgroup_parent(&self.options).map(str::to_owned);
        let options = ContainerOptions { cgroup_parent, ..self.options.clone() };
        let sandbox = Sandbox::new(&self.identity, slot, self.logs.clone(), options);
        if slot < self.warm_slots { self.runtime.run_sandbox(sandbox).await } else { Ok(sandbox) }
    }

    pub(crate) async fn remove_sandboxes(
        &self,
        chosen: impl Fn(u32) -> bool,
        at_once: usize,
    ) -> Result<()> {
        let runtime = &self.runtime;
        let mut sandboxes = runtime.sandboxes(&self.identity).await?;
        sandboxes.retain(|(slot, _)| chosen(*slot));
        let remove = |(_, id): (u32, String)| async move { runtime.remove_sandbox(&id).await };
        Ok(stream::iter(sandboxes).map(Ok).try_for_each_concurrent(at_once, remove).await?)
    }
}

/// With a container in each, warm sandboxes take half of root's inotify instances.
fn warm(inotify_limit: Option<u32>) -> u32 {
    inotify_limit.map_or(u32::MAX, |limit| limit / kernel::INOTIFY_PER_TASK / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warm_sandboxes_take_a_quarter_of_the_inotify_instances_where_they_take_any() {
        assert_eq!([Some(128), Some(8192), None].map(warm), [32, 2048, u32::MAX]);
    }
}
