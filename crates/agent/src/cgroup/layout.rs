//! Finds where the agent may make cgroups. Each controller may be in either version, or in none.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::delegation::{self, hand_down};
use super::place::{Place, own_cgroup};
use super::{inherit_cpuset, scope};
use crate::Cgroups;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(super) hierarchies: Vec<Hierarchy>,
    /// A path from the root of each hierarchy, if the operator named one.
    #[serde(skip)]
    named: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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
    Cpuset,
    Devices,
}

/// The limits that tasks run without, by their names in the protocol.
pub(crate) struct Shortfall {
    pub(crate) limits: Vec<&'static str>,
    pub(crate) cause: anyhow::Error,
}

impl Layout {
    /// May move this process to a scope of its own. A limit that cannot be enforced is an error
    /// only if a cgroup was named.
    pub(crate) fn discover(wanted: &Cgroups) -> Result<(Self, Option<Shortfall>)> {
        match wanted {
            Cgroups::Off => {
                let limits = Controller::OF_LIMITS.map(|(_, limit)| limit).into();
                let cause = anyhow!("the agent has --no-cgroups");
                Ok((Self::default(), Some(Shortfall { limits, cause })))
            }
            Cgroups::Under(path) => match Self::under(path.strip_prefix("/").ok().or(Some(path))) {
                (_, Some(Shortfall { cause, .. })) => Err(cause.context("--cgroup")),
                whole => Ok(whole),
            },
            Cgroups::UnderOwn => Ok(match Self::under(None) {
                (layout, Some(shortfall)) if scope::would_help() => match scope::enter() {
                    Ok(()) => Self::under(None),
                    Err(cause) => (layout, Some(Shortfall { cause, ..shortfall })),
                },
                found => found,
            }),
        }
    }

    fn under(named: Option<&Path>) -> (Self, Option<Shortfall>) {
        let mut layout = Self { hierarchies: Vec::new(), named: named.map(Path::to_owned) };
        let mut shortfall = None;
        for (controller, limit) in Controller::OF_LIMITS {
            if let Err(cause) = layout.add(controller) {
                shortfall.get_or_insert(Shortfall { limits: Vec::new(), cause }).limits.push(limit);
            }
        }
        (layout, shortfall)
    }

    /// Lets [`Cgroup::pin`](super::Cgroup::pin) work.
    pub(crate) fn add_cpuset(&mut self) -> Result<()> {
        self.add(Controller::Cpuset)
    }

    /// Lets [`Cgroup::fence`](super::Cgroup::fence) work.
    pub(crate) fn add_devices(&mut self) -> Result<()> {
        self.add(Controller::Devices)
    }

    /// Where the cgroups called `name` are, or would be.
    pub(crate) fn folders(&self, name: &str) -> Vec<PathBuf> {
        self.hierarchies.iter().map(|hierarchy| hierarchy.parent.join(name)).collect()
    }

    /// The lowest memory limit on the cgroups above those of tasks.
    pub(crate) fn memory_limit(&self) -> Option<u64> {
        let hierarchy = self.with(Controller::Memory)?;
        lowest_memory_limit(hierarchy.version, &hierarchy.parent)
    }

    pub(super) fn with(&self, controller: Controller) -> Option<&Hierarchy> {
        self.hierarchies.iter().find(|hierarchy| hierarchy.controllers.contains(&controller))
    }

    fn add(&mut self, controller: Controller) -> Result<()> {
        let place = controller.place()?;
        let parent = match &self.named {
            Some(path) => place.mount.join(path),
            None if place.version == Version::V2 => delegation::above_leaf(place.folder()),
            None => place.folder(),
        };
        let probe = parent.join(format!("allot-probe-{:x}", fastrand::u64(..)));
        fs::create_dir_all(&probe)
            .and_then(|()| fs::remove_dir(&probe))
            .with_context(|| format!("cannot make a cgroup in {}", parent.display()))?;
        match (place.version, controller) {
            // In version 2 a program does this controller's work, and any cgroup can have one.
            (Version::V2, Controller::Devices) => {}
            (Version::V2, _) => hand_down(controller.name(), &parent, self.named.is_some())?,
            (Version::V1, Controller::Cpuset) => inherit_cpuset(&parent)?,
            (Version::V1, _) => {}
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

    #[cfg(test)]
    pub(super) fn of_version_2(controllers: Vec<Controller>) -> Self {
        let parent = own_cgroup(None).unwrap().folder();
        let hierarchy = Hierarchy { version: Version::V2, parent, controllers };
        Self { hierarchies: vec![hierarchy], named: None }
    }
}

impl Controller {
    /// Those that every task has, each with the name of the limit that it enforces.
    pub(super) const OF_LIMITS: [(Self, &str); 3] = [
        (Self::Cpu, allot_model::CPU),
        (Self::Memory, allot_model::MEMORY),
        (Self::Pids, allot_model::protocol::PROCESSES),
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpuset => "cpuset",
            Self::Devices => "devices",
        }
    }

    pub(super) fn place(self) -> Result<Place> {
        own_cgroup(Some(self.name())).or_else(|_| own_cgroup(None))
    }
}

/// The lowest memory limit on the agent's own cgroup and those above it.
pub(crate) fn own_memory_limit() -> Option<u64> {
    let place = Controller::Memory.place().ok()?;
    lowest_memory_limit(place.version, &place.folder())
}

fn lowest_memory_limit(version: Version, folder: &Path) -> Option<u64> {
    let file = if version == Version::V1 { "memory.limit_in_bytes" } else { "memory.max" };
    let limit = |cgroup: &Path| fs::read_to_string(cgroup.join(file)).ok()?.trim().parse().ok();
    folder.ancestors().filter_map(limit).min()
}
