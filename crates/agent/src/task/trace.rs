//! All that an attempt may leave on the machine, named before any of it is made.
//!
//! No process id is among it. An orphan is known by its cgroup or its environment.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

use allot_model::AttemptId;
use anyhow::{Context, Result};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use super::removal::remove_tree;
use super::user::User;
use super::variables::SCRATCH;
use super::{Launch, family};
use crate::cgroup;
use crate::complaint::complain;
use crate::cri::{Failure, Runtime};
use crate::folder::gone;
use crate::waiting::Pauses;

const PRIVATE: u32 = 0o700;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trace {
    /// In a range, the one that runs now.
    pub(crate) attempt: AttemptId,
    /// Never used twice. Its folders, cgroups and container all bear it.
    pub(super) name: String,
    pub(super) scratch: PathBuf,
    cgroups: Vec<PathBuf>,
    pub(super) container: Option<ContainerTrace>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ContainerTrace {
    socket: PathBuf,
    pub(super) log: PathBuf,
    /// In place of the sandbox's `/dev/shm`, which would pass files on to the next task.
    pub(super) shared_memory: PathBuf,
    /// The slot keeps no sandbox warm, so the attempt makes one.
    #[serde(default)]
    has_own_sandbox: bool,
}

impl Trace {
    pub(super) fn plan(launch: &Launch) -> Self {
        let attempt @ AttemptId { job, task, .. } = launch.start.attempt;
        let name = format!("allot-{job}.{task}-{:016x}", fastrand::u64(..));
        let sandbox = launch.start.image.as_ref().and(launch.sandbox.as_ref());
        let container = sandbox.map(|sandbox| ContainerTrace {
            socket: sandbox.options.socket.clone(),
            log: sandbox.logs.join(&name),
            shared_memory: Path::new("/dev/shm").join(format!("{name}-shared")),
            has_own_sandbox: !sandbox.is_running(),
        });
        let cgroups = launch.settings.cgroups.folders(&name);
        Self { attempt, scratch: launch.settings.scratch.join(&name), name, cgroups, container }
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.container.iter().map(|container| &container.shared_memory).chain([&self.scratch])
    }

    pub(super) fn make_folders(&self, user: &User) -> Result<()> {
        self.folders().try_for_each(|folder| {
            DirBuilder::new()
                .mode(PRIVATE)
                .create(folder)
                .and_then(|()| user.own(folder))
                .with_context(|| format!("cannot make {}", folder.display()))
        })
    }

    /// Most short tasks leave it as it was, and looking costs far less than making it anew.
    pub(super) fn empty_scratch(&self, user: &User) -> Result<()> {
        let is_as_made = |found: fs::Metadata| found.is_dir() && found.mode() & 0o7777 == PRIVATE;
        if fs::symlink_metadata(&self.scratch).is_ok_and(is_as_made)
            && fs::read_dir(&self.scratch)?.next().is_none()
        {
            return Ok(());
        }
        gone(remove_tree(&self.scratch))?;
        self.make_folders(user)
    }

    /// Returns when no process of the attempt is left, however long that takes.
    pub(super) async fn kill_orphans(&self) {
        self.cgroups.iter().for_each(|folder| cgroup::seal(folder));
        let mut pauses = Pauses::polling();
        while family::kill_all(|process| self.is_ours(process)) > 0 {
            pauses.wait().await;
        }
    }

    fn is_ours(&self, process: &Process) -> bool {
        let cgroups = process.cgroups().into_iter().flatten();
        let environment = || process.environ().unwrap_or_default();
        cgroups.map(|cgroup| cgroup.pathname).any(|path| path.contains(&self.name))
            || environment().get(OsStr::new(SCRATCH)).is_some_and(|path| *path == self.scratch)
    }

    /// The container may still be running, so this waits for a runtime that is away.
    pub(super) async fn remove_container(&self) {
        let Some(container) = &self.container else { return };
        let Ok(runtime) = Runtime::at(&container.socket) else { return };
        let mut pauses = Pauses::polling();
        while self.try_removing_container(&runtime).await.is_err() {
            pauses.wait().await;
        }
    }

    pub(super) async fn try_removing_container(&self, runtime: &Runtime) -> Result<(), Failure> {
        runtime.remove_containers(&self.name).await?;
        if self.container.as_ref().is_some_and(|container| container.has_own_sandbox) {
            runtime.remove_sandbox_of(&self.name).await?;
        }
        Ok(())
    }

    /// Removes its cgroups and files, once nothing runs.
    pub(super) fn erase(&self) {
        let tidy = |path: &Path, removal| {
            if let Err(error) = gone(removal) {
                complain(format_args!("cannot remove {}: {error}", path.display()));
            }
        };
        if let Some(container) = &self.container {
            tidy(&container.log, fs::remove_file(&container.log));
        }
        self.cgroups.iter().for_each(|folder| tidy(folder, cgroup::remove(folder)));
        self.folders().for_each(|folder| tidy(folder, remove_tree(folder)));
    }
}

impl User {
    fn own(&self, path: &Path) -> io::Result<()> {
        if self.is_the_agent() { Ok(()) } else { lchown(path, Some(self.uid), Some(self.gid)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_in_a_ledger_of_the_first_release_is_in_its_slots_sandbox() {
        let written = r#"{"attempt": {"job": 1, "task": 0, "attempt": 1}, "name": "allot-1.0-0",
            "scratch": "/tmp/a", "cgroups": [],
            "container": {"socket": "/run/c", "log": "/b", "shared_memory": "/dev/shm/a"}}"#;
        let trace: Trace = serde_json::from_str(written).unwrap();
        assert!(!trace.container.unwrap().has_own_sandbox);
    }
}
