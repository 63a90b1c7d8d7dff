//! Finds the cgroups that a process is in.

use std::path::PathBuf;

use anyhow::{Context, Result};
use procfs::process::{MountInfo, Process};

use super::Version;

/// Where a process is in one hierarchy.
pub(super) struct Place {
    pub(super) version: Version,
    pub(super) mount: PathBuf,
    pub(super) below_mount: PathBuf,
}

impl Place {
    pub(super) fn folder(&self) -> PathBuf {
        self.mount.join(&self.below_mount).components().collect()
    }
}

pub(super) fn own_cgroup(controller: Option<&str>) -> Result<Place> {
    cgroup_of(&Process::myself()?, controller)
}

/// Looks in the version 1 hierarchy of `controller`, or with none in that of version 2.
pub(super) fn cgroup_of(process: &Process, controller: Option<&str>) -> Result<Place> {
    let own = process.cgroups()?.into_iter().find(|cgroup| match controller {
        Some(name) => cgroup.controllers.iter().any(|each| each == name),
        None => cgroup.hierarchy == 0,
    });
    let own = PathBuf::from(own.context("the agent is in no cgroup")?.pathname);
    let place = |mount: MountInfo| {
        let version = match (mount.fs_type.as_str(), controller) {
            ("cgroup", Some(name)) if mount.super_options.contains_key(name) => Version::V1,
            ("cgroup2", None) => Version::V2,
            _ => return None,
        };
        let below_mount = own.strip_prefix(&mount.root).ok()?.to_owned();
        Some(Place { version, mount: mount.mount_point, below_mount })
    };
    let mounts = Process::myself()?.mountinfo()?;
    mounts.into_iter().find_map(place).context("the agent's cgroup is not mounted")
}
