//! Tells an operator how containers would run on this machine, and what stands in their way.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use self::ContainerFinding::Fact;
use super::credentials::Credentials;
use super::gpus::Passage;
use super::profile::Profile;
use super::{Runtime, kernel};
use crate::ContainerOptions;

const PATIENCE: Duration = Duration::from_secs(5);
/// For systemd and whatever else root runs.
const SPARE_INOTIFY: u32 = 32;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ContainerFinding {
    Fact(String),
    Problem { problem: String, mend: String },
}

/// Changes nothing, and starts no container.
pub(crate) async fn examine_containers(options: &ContainerOptions) -> Vec<ContainerFinding> {
    let mut findings = Vec::new();
    match ask(&options.socket).await {
        Ok(profile) => {
            findings.push(Fact(format!("{profile} answers at {}", options.socket.display())));
            findings.extend(driver(&profile, options));
            if let Some(limit) = kernel::inotify_limit().filter(|_| profile.is_containerd()) {
                let cpus = std::thread::available_parallelism().map_or(1, |count| count.get());
                findings.push(inotify(limit, cpus));
            }
            if kernel::has_nvidia_driver() {
                findings.push(gpus(&profile));
            }
        }
        Err(error) => findings.push(problem(
            format!("{error:#}"),
            "start the runtime, and run as root. For containerd, take `cri` out of \
             disabled_plugins in /etc/containerd/config.toml",
        )),
    }
    findings.extend(options.registry_auth.as_deref().map(credentials));
    findings
}

async fn ask(socket: &Path) -> Result<Profile> {
    let runtime = Runtime::at(&std::path::absolute(socket)?)?;
    let profile = timeout(PATIENCE, runtime.profile(socket)).await;
    profile.with_context(|| format!("the runtime at {} does not answer", socket.display()))?
}

fn driver(profile: &Profile, options: &ContainerOptions) -> Option<ContainerFinding> {
    Some(match (profile.uses_systemd()?, profile.cgroup_parent(options)) {
        (true, Some(slice)) if slice.ends_with(".slice") => {
            Fact(format!("its cgroup driver is systemd, and containers go in {slice}"))
        }
        (true, _) => problem(
            "its cgroup driver is systemd, and --cri-cgroup names no slice".into(),
            "leave --cri-cgroup out, or name a slice such as allot.slice",
        ),
        (false, _) => Fact("its cgroup driver is cgroupfs".into()),
    })
}

fn inotify(limit: u32, cpus: usize) -> ContainerFinding {
    let room = limit.saturating_sub(SPARE_INOTIFY) / kernel::INOTIFY_PER_TASK;
    let fact = format!("root's {limit} inotify instances are enough for {room} containers at once");
    if room as usize >= cpus {
        return Fact(fact);
    }
    problem(
        format!("{fact}, and the machine has {cpus} CPUs"),
        "put fs.inotify.max_user_instances=8192 in a file in /etc/sysctl.d, and run \
         `sysctl --system`",
    )
}

fn gpus(profile: &Profile) -> ContainerFinding {
    match Passage::choose(profile, &[]) {
        Passage::Cdi(_) => Fact("containers get GPUs as CDI devices".into()),
        Passage::Variable => Fact("containers get GPUs from NVIDIA's runtime".into()),
        Passage::Doubtful => problem(
            "nothing is known to put GPUs into containers".into(),
            if profile.cdi_folders().is_empty() {
                "run `nvidia-ctk runtime configure --runtime=containerd --set-as-default` and \
                 restart containerd, or use a runtime with CDI enabled"
            } else {
                "run `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
            },
        ),
    }
}

fn credentials(path: &Path) -> ContainerFinding {
    let shown = path.display();
    let is_public = path.metadata().is_ok_and(|file| file.permissions().mode() & 0o004 != 0);
    match Credentials::read(path).and_then(|credentials| credentials.registries()) {
        Err(error) => problem(
            format!("{error:#}"),
            "write the file with `docker --config FOLDER login` or `podman login --authfile FILE`",
        ),
        Ok(_) if is_public => {
            problem(format!("every user may read {shown}"), &format!("run `chmod 600 {shown}`"))
        }
        Ok(registries) => Fact(format!("{shown} has credentials for {}", registries.join(", "))),
    }
}

fn problem(problem: String, mend: &str) -> ContainerFinding {
    ContainerFinding::Problem { problem, mend: mend.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inotify_must_have_room_for_a_container_on_each_cpu() {
        let is_enough = |(limit, cpus)| matches!(inotify(limit, cpus), Fact(_));
        assert_eq!([(128, 48), (128, 49), (8192, 512)].map(is_enough), [true, false, true]);
    }
}
