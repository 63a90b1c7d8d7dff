//! What a task's container is made of.

use std::path::Path;

use super::workdir::without_detours;
use crate::cgroup::CPU_PERIOD;
use crate::cri::Sandbox;
use crate::cri::messages::{
    ContainerConfig, KeyValue, LinuxContainerConfig, LinuxContainerResources,
    LinuxContainerSecurityContext, Mount, NAMESPACE_OF_NODE, NamespaceOption, Number,
};
use crate::task::trace::ContainerTrace;
use crate::task::user::User;
use crate::task::{Launch, Trace, variables};

const SCRATCH: &str = "/scratch";
/// A runtime hides and protects nothing of the kernel's unless it is asked to.
const MASKED_PATHS: &str = "/proc/acpi /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware";
const READ_ONLY_PATHS: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

pub(super) fn configure(
    launch: &Launch,
    image: &str,
    sandbox: &Sandbox,
    (trace, paths): (&Trace, &ContainerTrace),
    user: &User,
) -> ContainerConfig {
    let mount = |source: &Path, target: &str, readonly| Mount {
        container_path: target.to_owned(),
        host_path: source.to_string_lossy().into_owned(),
        readonly,
    };
    let allowed = sandbox.options.mounts.iter();
    let allowed = allowed.map(|each| mount(each.source.as_ref(), &each.target, each.read_only));
    let own =
        [mount(&trace.scratch, SCRATCH, false), mount(&paths.shared_memory, "/dev/shm", false)];
    let variables = variables::for_container(launch, user, SCRATCH).into_iter();
    let limits = launch.limits();
    let resources = LinuxContainerResources {
        cpu_period: CPU_PERIOD,
        cpu_quota: limits.cpu_quota().unwrap_or(0),
        cpu_shares: limits.cpu_shares(),
        memory_limit_in_bytes: limits.memory.unwrap_or(0),
        memory_swap_limit_in_bytes: limits.memory.unwrap_or(0),
    };
    let security_context = LinuxContainerSecurityContext {
        namespace_options: Some(NamespaceOption { network: NAMESPACE_OF_NODE }),
        run_as_user: Some(Number { value: user.uid.into() }),
        run_as_group: Some(Number { value: user.gid.into() }),
        supplemental_groups: user.groups.iter().map(|group| group.as_raw().into()).collect(),
        no_new_privs: true,
        masked_paths: MASKED_PATHS.split(' ').map(str::to_owned).collect(),
        readonly_paths: READ_ONLY_PATHS.split(' ').map(str::to_owned).collect(),
        seccomp: Some(()),
    };
    ContainerConfig {
        image: Some(image.into()),
        command: launch.start.command.clone(),
        working_dir: without_detours(launch.start.workdir.as_deref().unwrap_or_default())
            .display()
            .to_string(),
        envs: variables.map(|(key, value)| KeyValue { key, value }).collect(),
        mounts: allowed.chain(own).collect(),
        log_path: trace.name.clone(),
        linux: Some(LinuxContainerConfig {
            resources: Some(resources),
            security_context: Some(security_context),
        }),
        ..ContainerConfig::default()
    }
}
