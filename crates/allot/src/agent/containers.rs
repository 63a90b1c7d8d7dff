//! The agent's flags for containers.

use std::path::PathBuf;

use allot_agent::{ContainerOptions, Mount};

#[derive(clap::Args)]
#[command(next_help_heading = "Containers")]
pub(crate) struct ContainerArguments {
    /// Run jobs that name an image through the CRI runtime at this socket
    #[arg(long, value_name = "SOCKET")]
    cri: Option<PathBuf>,
    /// The cgroup, or systemd slice, under which the runtime puts containers
    #[arg(long, value_name = "PARENT", requires = "cri")]
    cri_cgroup: Option<String>,
    /// A path of this machine that every container sees
    #[arg(long, value_name = "SOURCE[:TARGET][:ro]", requires = "cri")]
    mount: Vec<Mount>,
}

impl ContainerArguments {
    pub(super) fn into_options(self) -> Option<ContainerOptions> {
        let Self { cri, cri_cgroup: cgroup_parent, mount: mounts } = self;
        cri.map(|socket| ContainerOptions { socket, cgroup_parent, mounts })
    }
}
