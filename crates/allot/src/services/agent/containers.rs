//! The agent's flags for containers.

use std::path::PathBuf;

use allot_agent::{ContainerOptions, Mount};
use allot_model::Span;
use clap::value_parser;

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
pub(crate) struct ContainerArguments {
    /// Run jobs that name an image through the CRI runtime at this socket
    #[arg(long, value_name = "SOCKET")]
    cri: Option<PathBuf>,
    /// The cgroup, or systemd slice, under which the runtime puts containers [default: allot.slice
    /// with the systemd cgroup driver, else the runtime's choice]
    #[arg(long, value_name = "PARENT", requires = "cri")]
    cri_cgroup: Option<String>,
    /// A path of this machine that every container sees
    #[arg(long, value_name = "SOURCE[:TARGET][:ro]", requires = "cri")]
    mount: Vec<Mount>,
    /// How many slots keep a pod sandbox ready. In the others each container starts its own
    /// [default: all, or with cgroups version 2 a quarter of fs.inotify.max_user_instances]
    #[arg(long, value_name = "N", requires = "cri")]
    warm_sandboxes: Option<u32>,
    /// A Docker config.json with credentials for registries. It is read at each pull
    #[arg(long, value_name = "FILE", requires = "cri")]
    registry_auth: Option<PathBuf>,
    /// How long a pull is tried again while the registry is busy or failing
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "cri")]
    pull_patience: Span,
    /// Pull a tag again if its last pull was longer ago than this [default: never]
    #[arg(long, value_name = "DURATION", requires = "cri")]
    image_refresh: Option<Span>,
    /// Remove an image that this node pulled when it has been unused for this long [default: never]
    #[arg(long, value_name = "DURATION", requires = "cri")]
    image_retention: Option<Span>,
    /// Remove unused images that this node pulled while their disk is fuller than this
    #[arg(long, value_name = "PERCENT", default_value = "90", requires = "cri")]
    #[arg(value_parser = value_parser!(u8).range(..=100))]
    image_disk_limit: u8,
}

impl ContainerArguments {
    pub(super) fn into_options(self) -> Option<ContainerOptions> {
        Some(ContainerOptions {
            socket: self.cri?,
            cgroup_parent: self.cri_cgroup,
            mounts: self.mount,
            warm_sandboxes: self.warm_sandboxes,
            registry_auth: self.registry_auth,
            pull_patience: self.pull_patience.into(),
            image_refresh: self.image_refresh.map(Into::into),
            image_retention: self.image_retention.map(Into::into),
            image_disk_limit: Some(self.image_disk_limit),
        })
    }
}
