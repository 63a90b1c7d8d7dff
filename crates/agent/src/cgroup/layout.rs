//! Finds where the agent may make cgroups. Each controller may be in either version, or in none.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::place::{Place, own_cgroup};
use super::write;
use crate::Cgroups;

/// In version 2 a cgroup holds processes or hands controllers down, never both. So the agent lives
/// in a child of this name, beside its tasks.
const AGENT_LEAF: &str = "agent";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(super) hierarchies: Vec<Hierarchy>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hierarchy {
    pub(super) version: Version,
    pub(super) parent: PathBuf,
    pub(super) controllers: Vec<Controller>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Version {
    V1,
    V2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Controller {
    Cpu,
    Memory,
    Pids,
}

impl Layout {
    /// Warns once of what cannot be enforced. That is an error only if a cgroup was named.
    pub(crate) fn discover(wanted: &Cgroups) -> Result<Self> {
        let named = match wanted {
            Cgroups::Off => return Ok(Self::default()),
            Cgroups::UnderOwn => None,
            Cgroups::Under(path) => Some(path.strip_prefix("/").unwrap_or(path)),
        };
        let mut layout = Self::default();
        let mut missing = Vec::new();
        let mut cause = None;
        for controller in Controller::ALL {
            if let Err(error) = layout.add(controller, named) {
                missing.push(controller.limit());
                cause.get_or_insert(error);
            }
        }
        match cause {
            Some(cause) if named.is_some() => return Err(cause.context("--cgroup")),
            Some(cause) => warn!(
                limits = missing.join(", "),
                cause = format!("{cause:#}"),
                "limits are not enforced"
            ),
            None => {}
        }
        Ok(layout)
    }

    /// Where the cgroups called `name` are, or would be.
    pub(crate) fn folders(&self, name: &str) -> Vec<PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.parent.join(name)).collect()
    }

    pub(super) fn with(&self, controller: Controller) -> Option<&Hierarchy> {
        self.hierarchies.iter().find(|hierarchy| hierarchy.controllers.contains(&controller))
    }

    fn add(&mut self, controller: Controller, named: Option<&Path>) -> Result<()> {
        let place = controller.place()?;
        let mut parent = named.map_or_else(|| place.folder(), |path| place.mount.join(path));
        if named.is_none() && place.version == Version::V2 && parent.ends_with(AGENT_LEAF) {
            parent.pop();
        }
        let probe = parent.join(format!("allot-probe-{:x}", fastrand::u64(..)));
        fs::create_dir_all(&probe)
            .and_then(|()| fs::remove_dir(&probe))
            .with_context(|| format!("cannot make a cgroup in {}", parent.display()))?;
        if place.version == Version::V2 {
            hand_down(controller, &parent)?;
        }
        match self.hierarchies.iter_mut().find(|hierarchy| hierarchy.parent == parent) {
            Some(shared) => shared.controllers.push(controller),
            None => {
                let controllers = vec![controller];
                self.hierarchies.push(Hierarchy { version: place.version, parent, controllers });
            }
        }
        Ok(())
    }
}

/// Makes a version 2 controller work in the children of `parent`.
fn hand_down(controller: Controller, parent: &Path) -> Result<()> {
    let (name, shown) = (controller.name(), parent.display());
    let available = fs::read_to_string(parent.join("cgroup.controllers"))?;
    ensure!(
        available.split_whitespace().any(|each| each == name),
        "{shown} has no {name} controller"
    );
    // Only the true root, which has no type, may hold processes too.
    if parent.join("cgroup.type").exists() {
        let members = fs::read_to_string(parent.join("cgroup.procs"))?;
        if members.trim() == std::process::id().to_string() {
            fs::create_dir_all(parent.join(AGENT_LEAF))?;
            write(&parent.join(AGENT_LEAF).join("cgroup.procs"), "0")?;
        } else if !members.is_empty() {
            bail!("{shown} holds other processes; run the agent as a service with Delegate=yes");
        }
    }
    write(&parent.join("cgroup.subtree_control"), &format!("+{name}"))
        .with_context(|| format!("cannot enable the {name} controller in {shown}"))
}

impl Controller {
    pub(super) const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Pids];

    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }

    fn limit(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Memory => "memory",
            Self::Pids => "process",
        }
    }

    fn place(self) -> Result<Place> {
        own_cgroup(Some(self.name())).or_else(|_| own_cgroup(None))
    }
}

/// The lowest memory limit on the agent's own cgroup and those above it.
pub(crate) fn own_memory_limit() -> Option<u64> {
    let place = Controller::Memory.place().ok()?;
    let file = if place.version == Version::V1 { "memory.limit_in_bytes" } else { "memory.max" };
    let limit = |cgroup: &Path| {
        fs::read_to_string(place.mount.join(cgroup).join(file)).ok()?.trim().parse().ok()
    };
    place.below_mount.ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A plain folder with the files that the kernel shows in a delegated cgroup.
    fn delegated(members: &str) -> tempfile::TempDir {
        let parent = tempfile::tempdir().unwrap();
        fs::create_dir(parent.path().join(AGENT_LEAF)).unwrap();
        for (file, text) in [
            ("cgroup.type", "domain\n"),
            ("cgroup.controllers", "cpuset memory pids\n"),
            ("cgroup.subtree_control", ""),
            ("cgroup.procs", members),
            ("agent/cgroup.procs", ""),
        ] {
            fs::write(parent.path().join(file), text).unwrap();
        }
        parent
    }

    #[test]
    fn an_agent_alone_in_its_cgroup_steps_down_into_a_leaf() {
        let parent = delegated(&format!("{}\n", std::process::id()));
        hand_down(Controller::Memory, parent.path()).unwrap();
        let read = |file| fs::read_to_string(parent.path().join(file)).unwrap();
        assert_eq!(read("agent/cgroup.procs"), "0");
        assert_eq!(read("cgroup.subtree_control"), "+memory");
    }

    #[test]
    fn names_what_keeps_a_controller_from_being_used() {
        let parent = delegated("7\n8\n");
        let cause = |controller| hand_down(controller, parent.path()).unwrap_err().to_string();
        assert!(cause(Controller::Cpu).contains("has no cpu controller"));
        assert!(cause(Controller::Pids).contains("holds other processes"));
    }
}
