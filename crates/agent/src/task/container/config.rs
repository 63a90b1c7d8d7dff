//! What a task's container is made of.

use std::collections::HashMap;
use std::path::Path;

use allot_model::protocol::Variables;

use super::workdir::without_detours;
use crate::cgroup::{CPU_PERIOD, Limits};
use crate::cri::images::Image;
use crate::cri::messages::{
    CdiDevice, ContainerConfig, Device, Int64Value, KeyValue, LinuxContainerConfig,
    LinuxContainerResources, LinuxContainerSecurityContext, Mount, NamespaceMode, NamespaceOption,
    SecurityProfile, Signal,
};
use crate::cri::{Sandbox, kernel};
use crate::task::allocation::Setting;
use crate::task::input::Source;
use crate::task::trace::ContainerTrace;
use crate::task::user::User;
use crate::task::{Launch, script, variables};

const SCRATCH: &str = "/scratch";
const SHARED_MEMORY: &str = "/dev/shm";
const IDLE: &str = "trap exit TERM; while :; do sleep 86400 & wait; done";
const TERMINAL: &str = "/dev/console";
/// A runtime hides and protects nothing of the kernel's unless it is asked to.
const MASKED_PATHS: &str = "/proc/acpi /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware";
const READ_ONLY_PATHS: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";

pub(super) fn configure(
    Setting { launch, trace, user, source, .. }: Setting<'_>,
    image: &Image,
    sandbox: &Sandbox,
    paths: &ContainerTrace,
    cdi_devices: Vec<String>,
) -> ContainerConfig {
    let variables = environment(launch, image, user, !cdi_devices.is_empty()).into_iter();
    let workdir = without_detours(launch.start.workdir.as_deref().unwrap_or_default());
    let controllers = kernel::version_2_controllers().unwrap_or_default();
    ContainerConfig {
        image: Some(image.spec()),
        command: reading_from(source, &command(launch)),
        working_dir: workdir.display().to_string(),
        envs: variables.map(|(key, value)| KeyValue { key, value: value.into() }).collect(),
        mounts: mounts(sandbox, &trace.scratch, &paths.shared_memory, source),
        devices: kernel::rdma_devices().iter().map(|path| device(path)).collect(),
        cdi_devices: cdi_devices.into_iter().map(|name| CdiDevice { name }).collect(),
        stop_signal: Signal::Sigterm.into(),
        log_path: trace.name.clone(),
        linux: Some(LinuxContainerConfig {
            resources: Some(LinuxContainerResources {
                cpuset_cpus: launch
                    .grant
                    .cpus
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default(),
                ..resources(&launch.limits(), &controllers)
            }),
            security_context: Some(security_context(user)),
        }),
        ..ContainerConfig::default()
    }
}

/// A container lasts as long as its main process, so a room needs one.
fn command(launch: &Launch) -> Vec<String> {
    if launch.start.is_room() {
        with_shell(IDLE, "sh", &[])
    } else {
        script::command(&launch.start, SCRATCH)
    }
}

/// A runtime's own streams lose what comes before a client attaches, and end when it restarts. So
/// the image's shell connects the command to the keeper's. Opening a terminal makes it the
/// controlling one, since a container's first process leads a session.
pub(super) fn reading_from(source: Option<&Source>, command: &[String]) -> Vec<String> {
    let redirection = match source {
        Some(Source::Terminal(_)) => format!("<>{TERMINAL} >&0 2>&0"),
        Some(Source::Fifo(name)) => format!("<{SHARED_MEMORY}/{name}"),
        Some(Source::Pipe(_)) | None => return command.to_vec(),
    };
    with_shell(&format!(r#"exec "$@" {redirection}"#), "sh", command)
}

/// The script has `zeroth` as `$0`, and `command` as its arguments.
pub(super) fn with_shell(script: &str, zeroth: &str, command: &[String]) -> Vec<String> {
    ["/bin/sh", "-c", script, zeroth]
        .map(String::from)
        .into_iter()
        .chain(command.to_vec())
        .collect()
}

fn environment(launch: &Launch, image: &Image, user: &User, has_cdi_devices: bool) -> Variables {
    let mut variables = variables::for_container(launch, user, SCRATCH);
    // A user whom the image lacks would get `/`, where no program can keep its cache.
    if !image.may_have_home_for(user.uid) {
        variables.entry("HOME".into()).or_insert_with(|| SCRATCH.into());
    }
    // NVIDIA's runtime may be there as well, and would add the devices a second time.
    if has_cdi_devices {
        variables.insert("NVIDIA_VISIBLE_DEVICES".into(), "void".into());
    }
    variables
}

fn mounts(
    sandbox: &Sandbox,
    scratch: &Path,
    shared_memory: &Path,
    stdin: Option<&Source>,
) -> Vec<Mount> {
    let allowed = sandbox.options.mounts.iter().map(|each| Mount {
        container_path: each.target.clone(),
        host_path: each.source.clone(),
        readonly: each.read_only,
        selinux_relabel: false,
    });
    let terminal = stdin.and_then(Source::as_terminal).map(|terminal| (terminal.path(), TERMINAL));
    let own = [(scratch, SCRATCH), (shared_memory, SHARED_MEMORY)].into_iter().chain(terminal).map(
        |(source, target)| Mount {
            container_path: target.to_owned(),
            host_path: source.to_string_lossy().into_owned(),
            readonly: false,
            selinux_relabel: true,
        },
    );
    allowed.chain(own).collect()
}

fn device(path: &Path) -> Device {
    let path = path.to_string_lossy().into_owned();
    Device { container_path: path.clone(), host_path: path, permissions: "rw".into() }
}

/// `controllers` are those of version 2. A runtime refuses a file of any other.
fn resources(limits: &Limits, controllers: &[String]) -> LinuxContainerResources {
    let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
    let has = |controller: &str| controllers.iter().any(|each| each == controller);
    let mut unified = HashMap::new();
    if has("memory") && limits.memory.is_some() {
        unified.insert("memory.oom.group".into(), "1".into());
    }
    if has("pids") {
        unified.insert("pids.max".into(), limits.processes.to_string());
    }
    LinuxContainerResources {
        cpu_period: signed(CPU_PERIOD),
        cpu_quota: limits.cpu_quota().map_or(0, signed),
        cpu_shares: signed(limits.cpu_shares()),
        cpuset_cpus: String::new(),
        memory_limit_in_bytes: limits.memory.map_or(0, signed),
        memory_swap_limit_in_bytes: limits.memory.map_or(0, signed),
        unified,
    }
}

fn security_context(user: &User) -> LinuxContainerSecurityContext {
    LinuxContainerSecurityContext {
        namespace_options: Some(NamespaceOption { network: NamespaceMode::Node.into() }),
        run_as_user: Some(Int64Value { value: user.uid.into() }),
        run_as_group: Some(Int64Value { value: user.gid.into() }),
        supplemental_groups: user.groups.iter().map(|group| group.as_raw().into()).collect(),
        no_new_privs: true,
        masked_paths: MASKED_PATHS.split(' ').map(str::to_owned).collect(),
        readonly_paths: READ_ONLY_PATHS.split(' ').map(str::to_owned).collect(),
        seccomp: Some(SecurityProfile {}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_version_2_is_asked_for_its_own_files() {
        let limits = Limits { cpu: 1000, cpu_is_capped: true, memory: Some(1 << 30), processes: 9 };
        let unified = resources(&limits, &["memory".into(), "pids".into()]).unified;
        assert_eq!((&*unified["memory.oom.group"], &*unified["pids.max"]), ("1", "9"));
        assert!(resources(&limits, &[]).unified.is_empty());
    }
}
